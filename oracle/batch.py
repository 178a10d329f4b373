"""Batch processing of task files: one result per task, in order, with errors isolated per task."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from depthwall.jsonl import read_lines
from oracle.behaviours import BehaviourFilter
from oracle.budget import DEFAULT_BUDGET, DEFAULT_MAX_DEPTH, Budget, Undecided
from oracle.cells import Cell
from oracle.generate import generate_task
from oracle.parallel import map_in_order
from oracle.solver import Audit, Solution, audit, solve
from substrates import DepthwallError, Problem, Substrate, Task, load_substrate
from substrates.files import parse_task_line
from substrates.loading import resolve_task_substrate

SubstrateSource = str | Path | Substrate


@dataclass(frozen=True)
class Result[Answer]:
    task_id: str | int
    substrate: str
    answer: Answer | Undecided


def _process_line[Answer](
    operation: Callable[[Substrate, Task], Answer],
    path: Path,
    loaded_substrate: Substrate | None,
    line: tuple[int, bytes],
) -> Result[Answer] | Problem:
    task = parse_task_line(path, *line, exact=loaded_substrate.domain.exact if loaded_substrate else None)
    if isinstance(task, Problem):
        return task
    try:
        substrate = loaded_substrate or resolve_task_substrate(task)
        try:
            return Result(task.task_id, substrate.name, operation(substrate, task))
        except Undecided as undecided:
            return Result(task.task_id, substrate.name, undecided)
    except DepthwallError as error:
        return Problem(path, line[0], str(error), task.task_id)


def _process_file[Answer](
    operation: Callable[[Substrate, Task], Answer],
    path: str | Path,
    source: SubstrateSource | None,
    workers: int,
    scheduler: str | None,
) -> Iterator[Result[Answer] | Problem]:
    job = partial(_process_line, operation, Path(path), None if source is None else load_substrate(source))
    return map_in_order(job, read_lines(Path(path)), workers, scheduler)


def solve_file(
    path: str | Path,
    substrate: SubstrateSource | None = None,
    *,
    max_depth: int = DEFAULT_MAX_DEPTH,
    selector: str | None = None,
    budget: Budget = DEFAULT_BUDGET,
    workers: int = 1,
    scheduler: str | None = None,
) -> Iterator[Result[Solution] | Problem]:
    """Solve each task of a file.

    Args:
        path: The task file.
        substrate: Overrides the substrate that each task names.
        max_depth, selector, budget: As in `solve`.
        workers: The number of local processes.
        scheduler: The address of a Dask scheduler, used instead of local processes.

    Returns:
        A `Result` for each task, or a `Problem` for an invalid line, in file order.
    """
    operation = partial(solve, max_depth=max_depth, selector=selector, budget=budget)
    return _process_file(operation, path, substrate, workers, scheduler)


def audit_file(
    path: str | Path,
    substrate: SubstrateSource | None = None,
    *,
    max_depth: int = DEFAULT_MAX_DEPTH,
    budget: Budget = DEFAULT_BUDGET,
    workers: int = 1,
    scheduler: str | None = None,
) -> Iterator[Result[Audit] | Problem]:
    """Audit each task of a file. The arguments and the result are as in `solve_file`."""
    return _process_file(
        partial(audit, max_depth=max_depth, budget=budget), path, substrate, workers, scheduler
    )


def generate_tasks(
    substrate: SubstrateSource,
    *,
    depth: int,
    count: int,
    seed: int | str = 0,
    destructive: int | None = None,
    visible: int = 8,
    hidden: int = 6,
    unambiguous: bool = False,
    split: str | None = None,
    exclude: str | Path | Iterable[str | Path] = (),
    budget: Budget = DEFAULT_BUDGET,
    workers: int = 1,
    scheduler: str | None = None,
) -> Iterator[Task]:
    """Generate verified tasks. Each depends only on the seed, the cell, its index and the exclusions.

    Args:
        substrate: A substrate, its name, or the path of a file that defines it.
        depth: The number of steps in each pipeline.
        count: The number of tasks.
        seed: The seed of the random streams.
        destructive: The exact number of destructive steps, if it is fixed.
        visible, hidden: The number of examples of each kind.
        unambiguous: Keep only tasks on which every visible fit passes the hidden examples.
        split: "train" or "test". The two splits share no behaviour.
        exclude: Task files whose behaviours are left out.
        budget: The limits of each task's search.
        workers, scheduler: As in `solve_file`.

    Returns:
        The tasks, in index order.
    """
    loaded_substrate = load_substrate(substrate)
    cell = Cell(depth, destructive, visible, hidden, unambiguous=unambiguous)
    cell.check_feasibility(loaded_substrate)
    behaviour_filter = BehaviourFilter.from_options(
        loaded_substrate, split, [exclude] if isinstance(exclude, str | Path) else exclude
    )
    job = partial(
        generate_task, loaded_substrate, cell, seed, budget=budget, behaviour_filter=behaviour_filter
    )
    return map_in_order(job, range(count), workers, scheduler)
