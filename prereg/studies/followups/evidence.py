"""Evidence on the write-ups' open questions."""

import time
from collections.abc import Iterator
from fractions import Fraction
from functools import partial

import numpy as np

from model_arms import prompts
from oracle import Budget, Cell, Search, Undecided
from oracle.selectors import SELECTORS, Pool, plurality, unlabelled_inputs
from prereg import Estimate, Lab, Records, Row, Simulation, Subject, evidence, row
from prereg.stats import plain
from substrates import Integers, Task
from substrates.lists import list16, list23

from . import stepwise
from .scale import MODELS

SEARCH_BUDGET = Budget(seconds=60, gigabytes=1)


def _make_gated_cell(name: str, depth: int) -> Cell:
    """Tasks of the kind that the published search was run on."""
    inputs = Integers(lengths=(5, 8))
    return Cell(depth, visible=8, label_probe=6, hidden=6, variety=Fraction(1, 3), inputs=inputs, name=name)


def _search_pool(task: Task, budget: Budget) -> Pool:
    search, inputs = Search(list16, task.visible, budget), unlabelled_inputs(list16, task.task_id)
    return Pool(search, search.fits(task.depth or 0, inputs), inputs)


def _measure_exact_search(task: Task) -> list[Row]:
    Search(list16, task.visible)  # loading the compiled search is no part of a task's cost
    start_time = time.process_time()
    try:
        pool = _search_pool(task, SEARCH_BUDGET)
        selected = plurality(pool)
    except Undecided:
        empty_columns = dict.fromkeys(["covered", "seconds", "megabytes", "fits"])
        return [row(task, "exact", decided=False, success=False, **empty_columns)]
    cost = {
        "seconds": time.process_time() - start_time,
        "megabytes": pool.search.peak_bytes / 1e6,
        "fits": pool.fits.count,
    }
    covered = any(list16.fits(pipeline, task.hidden) for pipeline in pool.fits)
    return [
        row(task, "exact", decided=True, success=list16.fits(selected, task.hidden), covered=covered, **cost)
    ]


def _compute_frontier_figures(records: Records) -> Iterator[Estimate]:
    for depth in records.levels("depth"):
        label, subset = f"d{depth}", records.where(depth=depth)
        yield subset.rate("covered").named(f"frontier.{label}.coverage")
        yield subset.rate().named(f"frontier.{label}.selected")
        for cost in ("seconds", "megabytes", "fits"):
            yield subset.median(cost).named(f"frontier.{label}.median_{cost}")
            yield plain(f"frontier.{label}.most_{cost}", max(subset.levels(cost), default=None))


@evidence(figures=_compute_frontier_figures, strata=["depth"])
def frontier(lab: Lab) -> list[Row]:
    """The cost and the yield of exact search as depth grows."""
    count = lab.size(200, smoke=1)
    return lab.measure(
        _measure_exact_search,
        [
            task
            for depth in (5, 6, 7)
            for task in lab.tasks(list16, _make_gated_cell("frontier", depth), count)
        ],
    )


def _run_selectors(budget: Budget, task: Task) -> list[Row]:
    pool = _search_pool(task, budget)
    return [
        row(task, name, success=list16.fits(selector(pool), task.hidden))
        for name, selector in SELECTORS.items()
    ]


@evidence
def selections(lab: Lab) -> list[Row]:
    """Each selector on the same pools of fits."""
    return lab.measure(
        partial(_run_selectors, lab.budget),
        lab.tasks(list16, _make_gated_cell("selectors", 5), lab.size(2000, smoke=4)),
    )


@evidence(simulate=lambda simulation: simulation.assume("forced", 0), strata=["depth"])
def budgets(lab: Lab, model: Subject) -> Iterator[Row]:
    """The same tasks at the wall, under two thinking budgets."""
    cells = [Cell(depth, visible=10, hidden=8, name="budget") for depth in (2, 3)]
    tasks = [task for cell in cells for task in lab.tasks(list23, cell, lab.size(50, smoke=1))]
    for budget in (512, 2048):
        prompt = partial(prompts.bare, list23)
        yield from model.write_code(
            f"think_{budget}", tasks, prompt, samples=6, thinking="always", thinking_budget=budget
        )


@evidence(strata=["depth", "substrate"])
def slopes(lab: Lab, model: Subject) -> Iterator[Row]:
    """Depths 1 to 4 on each substrate, with `list16` always among them."""
    for substrate in dict.fromkeys([list16, *lab.substrates]):
        cells = [Cell(depth, name=f"slope-{substrate.name}") for depth in range(1, 5)]
        tasks = [task for cell in cells for task in lab.tasks(substrate, cell, lab.size(50, smoke=1))]
        records = model.write_code("bare", tasks, partial(prompts.bare, substrate), samples=6)
        yield from (record | {"substrate": substrate.name} for record in records)


def _simulate_calls(simulation: Simulation) -> None:
    call_counts = simulation.rng.integers(1, stepwise.MAX_CALLS, len(simulation.records))
    simulation.replace(
        "calls", np.where(simulation.records["success"].astype(bool), call_counts, stepwise.MAX_CALLS)
    )


@evidence(simulate=_simulate_calls, strata=["depth"])
def walks(lab: Lab, model: Subject) -> list[Row]:
    """Step-by-step search, ranked by the model and unranked."""
    cells = [Cell(depth, visible=10, hidden=8, name="stepwise") for depth in (2, 3)]
    tasks = [task for cell in cells for task in lab.tasks(list23, cell, lab.size(40, smoke=1))]
    return [
        *stepwise.search_guided(lab, model, tasks),
        *lab.measure(partial(stepwise.search_unguided, lab.seed), tasks),
    ]


def _build_searched_plan_prompt(budget: Budget, task: Task) -> str:
    return prompts.with_plan(list16, task, plurality(_search_pool(task, budget)))


@evidence(strata=["depth"])
def compilations(lab: Lab, model: Subject) -> Iterator[Row]:
    """The model alone, and the model given the plan that exact search selects from the visible examples."""
    tasks = [
        task
        for depth in (3, 4, 5)
        for task in lab.tasks(list16, Cell(depth, name="compile"), lab.size(40, smoke=1))
    ]
    yield from model.write_code("bare", tasks, partial(prompts.bare, list16), samples=4)
    yield from model.write_code(
        "searched_plan",
        tasks,
        partial(_build_searched_plan_prompt, lab.budget),
        samples=4,
    )


@evidence(sequential=True, strata=["depth"])
def searched_plans(lab: Lab) -> list[Row]:
    """F7's two conditions on the largest model, with one greedy reply each, until the claim is decided."""
    cells = [Cell(depth, visible=6, name="searched-plan") for depth in (3, 4, 5)]
    tasks = [task for cell in cells for task in lab.tasks(list16, cell, lab.size(200, smoke=1))]
    conditions = {
        "bare": partial(prompts.bare, list16),
        "searched_plan": partial(_build_searched_plan_prompt, lab.budget),
    }
    model = lab.model(MODELS["3B"])
    with model.batch_conditions() as rows:
        for condition, prompt in conditions.items():
            model.write_code(condition, tasks, prompt, samples=0, greedy=condition, thinking="off")
    return rows
