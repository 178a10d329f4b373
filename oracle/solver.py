"""Operations on a whole task: `solve`, `audit` and `fill`."""

from dataclasses import dataclass

from oracle.budget import DEFAULT_BUDGET, DEFAULT_MAX_DEPTH, Budget, Undecided
from oracle.fits import Fits
from oracle.search import Search
from oracle.selectors import SELECTORS, Pool, unlabelled_inputs
from substrates import DepthwallError, Pipeline, Skeleton, Substrate, Task


@dataclass(frozen=True)
class Solution:
    fits: Fits
    selected: Pipeline | None
    undecided: Undecided | None = None
    """Set when the fits were found, but the budget ran out while choosing among them."""


@dataclass(frozen=True)
class Audit:
    min_depth: int | None
    """None when nothing fits at any depth that was searched."""
    witness: Pipeline | None
    """A fit shorter than the task claims to need."""
    exhausted_depth: int
    """Nothing fits at this depth or below."""


def solve(
    substrate: Substrate,
    task: Task,
    *,
    max_depth: int = DEFAULT_MAX_DEPTH,
    selector: str | None = None,
    budget: Budget = DEFAULT_BUDGET,
) -> Solution:
    """Find every pipeline that fits the visible examples, and select one.

    Args:
        substrate: The task's substrate.
        task: Its `depth` is the depth searched. Without one, the shortest fits are found.
        max_depth: The depth limit for a task that has no `depth`.
        selector: By default `prior`, or the registered `plurality` for a task with label probes.
        budget: The time and memory limits. Exceeding one raises `Undecided`.

    Returns:
        The fits and the selected pipeline.
    """
    selector = selector or ("plurality" if task.label_probe else "prior")
    if selector not in SELECTORS:
        raise DepthwallError(f"Unknown selector {selector!r}; expected one of {list(SELECTORS)}")
    search, inputs = Search(substrate, task.visible, budget), unlabelled_inputs(substrate, task.task_id)
    fits = (
        search.find_shortest_fits(max_depth, inputs)
        if task.depth is None
        else search.fits(task.depth, inputs)
    )
    try:
        return Solution(fits, SELECTORS[selector](Pool(search, fits, inputs)) if fits else None)
    except Undecided as undecided:
        # It may come from a selector's own search, whose depths do not apply to this task.
        exhausted_depth = fits.depth - 1 if task.depth is None else None
        return Solution(fits, None, Undecided(undecided.reason, fits.depth, exhausted_depth))


def audit(
    substrate: Substrate, task: Task, *, max_depth: int = DEFAULT_MAX_DEPTH, budget: Budget = DEFAULT_BUDGET
) -> Audit:
    """Find the minimum depth that fits all of a task's examples, without trusting its receipt.

    Args:
        substrate, task, max_depth, budget: As in `solve`.

    Returns:
        The minimum depth, and a witness if the task claims a greater one.
    """
    search, target = Search(substrate, task.examples, budget), task.target_ops
    claimed_depth = len(target) if task.depth is None and target is not None else task.depth
    if claimed_depth and target is not None and len(target) == claimed_depth and search.accepts(target):
        shorter_fits = search.find_shortest_fits(claimed_depth - 1)
        min_depth = shorter_fits.depth if shorter_fits else claimed_depth
        return Audit(min_depth, shorter_fits.one() if shorter_fits else None, min_depth - 1)
    fits = search.find_shortest_fits(max_depth if claimed_depth is None else claimed_depth)
    if not fits:
        return Audit(None, None, fits.depth)
    return Audit(fits.depth, None if fits.depth == claimed_depth else fits.one(), fits.depth - 1)


def fill(substrate: Substrate, skeleton: Skeleton, task: Task) -> list[Pipeline]:
    """Return each pipeline with the operation types of `skeleton` that fits the task's visible examples."""
    return list(filter(Search(substrate, task.visible).accepts, substrate.fills(skeleton)))
