"""The depth wall, on `list23`: collapsed tasks, the grid, and the capability ladder."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from model_arms import prompts
from model_arms.questions import Thinking
from oracle import Cell
from prereg import Ask, Lab, Row, Simulation, Subject, evidence, row
from substrates import Pipeline, Task, skeleton_of
from substrates.lists import list23

from . import figures, published
from .auditing import audit_tasks
from .design import GRID, LADDER

CELL = ("depth", "destructive")
PROMPTS = {
    "bare": prompts.bare,
    "plan_given": prompts.plan_given,
    "intermediates": prompts.intermediates,
    "segmented": prompts.segmented,
}


def _draw_cells(lab: Lab, cells: list[tuple[int, int]], count: int) -> list[Task]:
    return [
        task for depth, k in cells for task in lab.tasks(list23, Cell(depth, k, visible=10, hidden=8), count)
    ]


def _draw_nominal_tasks(lab: Lab) -> list[Task]:
    return lab.tasks(
        list23, Cell(3, visible=10, hidden=8, verified=False, name="nominal"), lab.size(100, smoke=6)
    )


def _draw_ladder_tasks(lab: Lab) -> list[Task]:
    return _draw_cells(lab, LADDER, lab.size(20, smoke=2))


def _count_steps(task: Task) -> Row:
    destructive = list23.count_destructive(task.target)
    return {"destructive": destructive, "transparent": len(task.target) - destructive}


def _sample_programs(
    model: Subject, condition: str, tasks: list[Task], samples: int, greedy: str | None = None
) -> list[Row]:
    prompt = partial(PROMPTS[condition], list23)
    return model.write_code(
        condition, tasks, prompt, samples=samples, greedy=greedy, describe=lambda task, _: _count_steps(task)
    )


@evidence(published=published.audits, figures=figures.audits)
def audits(lab: Lab) -> list[Row]:
    """The true depth of tasks that were drawn with no check."""
    return [record | {"set": "fresh"} for record in audit_tasks(lab, _draw_nominal_tasks(lab))]


@evidence(published=published.nominal, figures=figures.nominal)
def nominal(lab: Lab, model: Subject) -> list[Row]:
    """The model on those tasks."""
    tasks = _draw_nominal_tasks(lab)
    is_collapsed = {record["task"]: record["collapsed"] for record in audit_tasks(lab, tasks)}
    return [
        record | {"set": "fresh", "collapsed": is_collapsed.get(record["task"])}
        for record in _sample_programs(model, "bare", tasks, 6)
    ]


def _rank_first_types(model: Subject, tasks: list[Task]) -> Iterator[Row]:
    letters = dict(zip(list23.type_names, prompts.LETTERS, strict=False))
    asks = [Ask(task, prompts.first_type(list23, task.visible)) for task in tasks]
    for task, readout in zip(tasks, model.read_out("first_type", asks, letters.values()), strict=True):
        rank = readout.ranking.index(letters[skeleton_of(task.target)[0]]) + 1
        yield row(task, "first_type", rank=rank, success=rank <= 3, **_count_steps(task), **readout.columns)


def _simulate_grid(simulation: Simulation) -> None:
    success = simulation.records["success"].astype(bool)
    draw = partial(simulation.rng.integers, size=len(simulation.records))
    simulation.replace("rank", np.where(success, draw(1, 4), draw(4, len(list23.types) + 1)))
    simulation.replace("visible_pass", success | simulation.draw("false_pass"))
    simulation.assume("mass", 1)


@evidence(published=published.grid, figures=figures.grid, simulate=_simulate_grid, strata=CELL)
def grid(lab: Lab, model: Subject) -> list[Row]:
    """Depth by destructive steps: greedy@1, six samples, and the rank of the true first type."""
    tasks = _draw_cells(lab, GRID, lab.size(25, smoke=1))
    return [
        *audit_tasks(lab, tasks),
        *_sample_programs(model, "bare", tasks, 6, greedy="greedy"),
        *_rank_first_types(model, tasks),
    ]


@evidence(published=published.discriminator, figures=figures.discriminator, strata=CELL)
def discriminator(lab: Lab, model: Subject) -> list[Row]:
    """The same tasks bare, with the plan, and with each example's chain of states."""
    tasks = _draw_ladder_tasks(lab)
    return [
        record
        for name in ("bare", "plan_given", "intermediates")
        for record in _sample_programs(model, name, tasks, 4)
    ]


@evidence(published=published.segments, figures=figures.segments, strata=CELL)
def segments(lab: Lab, model: Subject) -> list[Row]:
    """Each step's inputs and outputs as a block of its own."""
    return _sample_programs(model, "segmented", _draw_ladder_tasks(lab), 4)


def draw_decoy(lab: Lab, task: Task) -> Pipeline:
    """The true pipeline with one step's type replaced, such that it fails a shown example."""
    rng = lab.random("decoy", task.task_id)
    while True:
        position = rng.randrange(len(task.target))
        kind = rng.choice([name for name in list23.type_names if name != skeleton_of(task.target)[position]])
        pipeline = (*task.target[:position], rng.choice(list23.choices[kind]), *task.target[position + 1 :])
        if not list23.fits(pipeline, task.visible):
            return pipeline


def _score_by_length(task: Task, decoy_pipeline: Pipeline) -> float:
    """The score of a judge who compares only the lengths of outputs, and guesses when they agree."""
    outputs: list[tuple[Any, Any]] = [
        (list23.run(decoy_pipeline, input_value), expected) for input_value, expected in task.visible
    ]
    same_lengths = all(output is not None and len(output) == len(expected) for output, expected in outputs)
    return 0.5 if same_lengths else 1.0


def _simulate_choices(simulation: Simulation) -> None:
    simulation.assume("mass", 1)
    simulation.assume("chose_a", 0.5)


@evidence(published=published.choices, figures=figures.choices, simulate=_simulate_choices, strata=CELL)
def choices(lab: Lab, model: Subject) -> Iterator[Row]:
    """The true pipeline against a decoy, without and with thinking, on the same items."""
    tasks = _draw_ladder_tasks(lab)
    decoys = [draw_decoy(lab, task) for task in tasks]
    correct_labels = ["AB"[index % 2] for index in range(len(tasks))]  # cells are of even size
    asks = []
    for task, decoy_pipeline, correct_label in zip(tasks, decoys, correct_labels, strict=True):
        options = (task.target, decoy_pipeline) if correct_label == "A" else (decoy_pipeline, task.target)
        asks.append(Ask(task, prompts.two_pipelines(list23, task, *options)))
    modes: dict[str, Thinking] = {"2afc": "off", "2afc_thinking": "always"}
    for condition, thinking in modes.items():
        readouts = model.read_out(condition, asks, "AB", thinking=thinking)
        for task, correct_label, readout in zip(tasks, correct_labels, readouts, strict=True):
            top_label = readout.ranking[0]
            outcome = {"success": top_label == correct_label, "chose_a": top_label == "A"}
            yield row(task, condition, **outcome, **_count_steps(task), **readout.columns)
    for task, decoy_pipeline in zip(tasks, decoys, strict=True):
        yield row(task, "length_alone", score=_score_by_length(task, decoy_pipeline), **_count_steps(task))
