"""The gated study's published tasks and scores. Labels and receipts are recomputed, never read."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from prereg import Lab, Published, Row
from prereg.induction.published import Experiment, reader
from substrates import Task

from . import beams, recognition
from .splits import SPLITS, check_receipts, count_completions

TOKENS = ("requests", "prefill_tokens", "sampled_tokens")

RUN = Published(
    model="Qwen/Qwen3.5-4B",
    credit="Eric Florenzano",
    reference=Path(__file__).with_name("reference.json"),
    faults={
        "labels were scored after a trailing space, where they held almost no probability": "G3",
        "some calibration parents were drawn twice": "G3",
    },
)


def _open_experiment(lab: Lab) -> Experiment:
    return Experiment(lab, "experiments/qwen35_4b_partial_structure_search")


def _load_split(lab: Lab, name: str) -> list[Task]:
    return list(_open_experiment(lab).tasks(f"data/{name}_tasks.jsonl").values())


@reader
def receipts(lab: Lab) -> list[Row]:
    return check_receipts(lab, {name: _load_split(lab, name) for name in SPLITS})


@reader
def oracle_beams(lab: Lab) -> list[Row]:
    return [
        record
        for name in ("calibration", "development")
        for record in beams.run_oracle_beams(lab, name, _load_split(lab, name), beams.WIDTH)
    ]


@reader
def calibration(lab: Lab) -> Iterator[Row]:
    experiment, tasks = (
        _open_experiment(lab),
        {task.task_id: task for task in _load_split(lab, "calibration")},
    )
    counts = {task_id: count_completions(task, lab.budget) for task_id, task in tasks.items()}
    children = {}
    for published_row in experiment.rows("data/calibration_candidates.jsonl"):
        task, prefix = tasks[published_row["task_id"]], tuple(published_row["candidate_prefix"])
        children[published_row["id"]] = recognition.Child(
            task, prefix, published_row["parent_group"], prefix in counts[task.task_id], published_row["id"]
        )

    def get_token_counts(published_row: Row) -> Row:
        return {name: published_row["accounting"][name] for name in TOKENS} | {"mass": None}

    for condition, file in (("thinking", "thinking"), ("nothink", "nothink"), ("canary", "task_shuffled")):
        for published_row in experiment.rows(f"runs/calibration_{file}.jsonl"):
            child = children[published_row["id"].removeprefix("shuffle:")]
            yield (
                child.build_record(condition, published_row["p_viable"])
                | get_token_counts(published_row)
                | {"forced": published_row["forced_close"]}
            )
    groups = {
        published_row["id"]: published_row
        for published_row in experiment.rows("runs/calibration_nextop.jsonl")
    }
    uncounted_tokens = {group: get_token_counts(published_row) for group, published_row in groups.items()}
    for child in children.values():
        score = groups[child.group]["choice_probabilities"][child.prefix[-1]]
        yield child.build_record("nextop", score) | uncounted_tokens.pop(child.group, {})
    yield from recognition.score_without_model(lab, list(children.values()))


@reader
def searches(lab: Lab) -> list[Row]:
    """The authors never reached the primary search, so full brute force is the only arm there is."""
    return lab.measure(partial(beams.run_full_brute, lab.budget), _load_split(lab, "primary"))
