"""The depth-wall study's published records."""

from collections.abc import Iterator
from pathlib import Path

from prereg import Lab, Published, Row, row
from prereg.induction.published import Experiment, reader, samples
from substrates import Task
from substrates.lists import list23

from .auditing import audit_tasks

THINKING_CAP = 512
NOT_RECORDED = dict.fromkeys(["mass", "runnable", "chose_a", "score"])
SETS = {
    "m1": ("neurosymbolic_repl_substrate", "data/tasks.jsonl"),
    "m2": ("neurosymbolic_repl_substrate", "data/repl_tasks.jsonl"),
    "c12": ("decompose_compose_frontier", "data/search_tasks.jsonl"),
}

RUN = Published(
    model="Qwen/Qwen3.5-4B",
    credit="Eric Florenzano",
    reference=Path(__file__).with_name("reference.json"),
    faults={
        "depth was verified only to 3, so some depth-5 tasks have a depth-4 equivalent": "P1 P3",
        "the prompts skipped the chat template, and nearly every greedy thought was capped": "P1 P2 P3 P5 P6",
        "labels were scored after a trailing space, where they held almost no probability": "P4 P9 P11",
        'the first capital A or B was taken as the answer, so "Answer: B" read as A': "P12",
        "the glossary explained only the true pipeline, which gives most items away": "P11 P12",
        "conditions that are compared showed different numbers of examples": "P8",
    },
)


def _open_experiment(lab: Lab, name: str) -> Experiment:
    return Experiment(lab, f"experiments/qwen35_4b_{name}")


def _load_task_set(lab: Lab, name: str) -> tuple[Experiment, dict[str | int, Task]]:
    experiment = _open_experiment(lab, SETS[name][0])
    return experiment, experiment.tasks(SETS[name][1], f"{name}-")


@reader
def audits(lab: Lab) -> list[Row]:
    return [
        record | {"set": name}
        for name in SETS
        for record in audit_tasks(lab, _load_task_set(lab, name)[1].values())
    ]


@reader
def nominal(lab: Lab) -> Iterator[Row]:
    collapsed = {record["task"]: record["collapsed"] for record in audits(lab)}

    def make_row(name: str, task: Task, condition: str, success: bool) -> Row:
        steps = list23.count_destructive(task.target)
        return row(
            task, condition, success=success, set=name, collapsed=collapsed[task.task_id], destructive=steps
        )

    experiment, tasks = _load_task_set(lab, "m1")
    for published_row in experiment.rows("data/baseline_records.jsonl"):
        yield make_row("m1", tasks[published_row["task_id"]], "greedy", published_row["greedy"])
        yield make_row("m1", tasks[published_row["task_id"]], "bare", published_row["passk"]) | {"best_of": 6}
    experiment, tasks = _load_task_set(lab, "m2")
    for published_row in experiment.rows("data/repl_records.jsonl"):
        yield make_row("m2", tasks[published_row["task_id"]], "hidden_pass", published_row["hidden_pass"])
    experiment, tasks = _load_task_set(lab, "c12")
    solved = {published_row["task_id"] for published_row in experiment.rows("data/found_solutions.jsonl")}
    yield from (
        make_row("c12", task, "guided_or_brute", task_id in solved) for task_id, task in tasks.items()
    )


def _read_anatomy_rows(lab: Lab, file: str) -> Iterator[tuple[Row, Row]]:
    """Each published row, with the columns that place its task in the grid."""
    experiment = _open_experiment(lab, "depth_wall_anatomy")
    experiment.tasks("data/grid_tasks.jsonl")
    for published_row in experiment.rows(f"data/{file}_records.jsonl"):
        depth, k = published_row["depth"], published_row["n_destr"]
        yield (
            published_row,
            {
                "task": str(published_row["task_id"]),
                "sample": 0,
                "depth": depth,
                "destructive": k,
                "transparent": depth - k,
                **NOT_RECORDED,
            },
        )


@reader
def grid(lab: Lab) -> Iterator[Row]:
    yield from audit_tasks(
        lab, _open_experiment(lab, "depth_wall_anatomy").tasks("data/grid_tasks.jsonl").values()
    )
    for published_row, base_row in _read_anatomy_rows(lab, "grid"):
        thought = published_row["greedy_nthink"]
        yield base_row | {
            "condition": "greedy",
            "success": published_row["greedy_full"],
            "visible_pass": published_row["greedy_vis"],
            "thinking_tokens": thought,
            "forced": thought >= THINKING_CAP,
        }
        for sample, (visible, full) in enumerate(
            zip(published_row["cand_vis"], published_row["cand_full"], strict=True)
        ):
            yield base_row | {
                "condition": "bare",
                "sample": sample,
                "success": full,
                "visible_pass": visible,
                "thinking_tokens": published_row["mean_nthink"],
            }
        yield base_row | {
            "condition": "first_type",
            "rank": published_row["first_op_rank"],
            "success": published_row["first_op_rank"] <= 3,
        }


@reader
def discriminator(lab: Lab) -> Iterator[Row]:
    for published_row, base_row in _read_anatomy_rows(lab, "discriminator"):
        for condition in ("bare", "plan_given", "intermediates"):
            yield from samples(
                base_row | {"condition": condition}, 4, success=published_row[condition]["n_ok"]
            )


@reader
def segments(lab: Lab) -> Iterator[Row]:
    for published_row, base_row in _read_anatomy_rows(lab, "probe"):
        yield base_row | {"condition": "segmented", "success": published_row["segmented_passk"], "best_of": 4}


@reader
def choices(lab: Lab) -> Iterator[Row]:
    for published_row, base_row in _read_anatomy_rows(lab, "probe"):
        yield base_row | {"condition": "2afc", "success": published_row["twoafc_correct"]}
        yield base_row | {"condition": "length_alone"}
    for published_row, base_row in _read_anatomy_rows(lab, "twoafc_think"):
        yield base_row | {
            "condition": "2afc_thinking",
            "success": published_row["correct"],
            "parsed": published_row["parsed"],
        }
