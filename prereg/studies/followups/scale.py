"""The same tasks, bare and with the plan, on four models of growing size."""

from collections.abc import Iterator
from functools import partial

from model_arms import prompts
from oracle import Cell
from prereg import Estimate, Lab, Records, Row, evidence
from substrates.lists import list16

MODELS = {
    "135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360M": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7B": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "3B": "HuggingFaceTB/SmolLM3-3B",
}
PROMPTS = {"bare": prompts.bare, "plan_given": prompts.plan_given}
DEPTHS = (1, 2, 3)
TASKS_PER_DEPTH = 12


def _compute_figures(records: Records) -> Iterator[Estimate]:
    for size, name in MODELS.items():
        for condition in PROMPTS:
            replies = records.where(condition, model=name)
            yield replies.rate().named(f"scale.{size}.{condition}")
            for depth in DEPTHS:
                yield replies.where(depth=depth).rate().named(f"scale.{size}.{condition}.d{depth}")


@evidence(figures=_compute_figures, strata=["depth"])
def sizes(lab: Lab) -> Iterator[Row]:
    """One greedy reply to each task, with no thought."""
    tasks = []
    for depth in DEPTHS:
        tasks += lab.tasks(list16, Cell(depth, visible=6, name="scale"), lab.size(TASKS_PER_DEPTH, smoke=1))
    for name in MODELS.values():
        model = lab.model(name)
        with model.batch_conditions() as rows:
            for condition, prompt in PROMPTS.items():
                model.write_code(
                    condition, tasks, partial(prompt, list16), samples=0, greedy=condition, thinking="off"
                )
        yield from rows
