"""Searching over skeletons: a beam proposes some, they are filled in order, and one fit is selected."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from oracle import Budget, Search, solve
from oracle.selectors import select_among
from prereg import Lab, Row, row
from substrates import Skeleton, Task, skeleton_of
from substrates.lists import list16

from .recognition import TYPES, Node
from .splits import find_live_fits

WIDTH = 4
MAX_FILLS = 4096
Scorer = Callable[[list[Node]], Sequence[float]]


class ArmProposal(NamedTuple):
    arm: str
    task: Task
    skeletons: list[Skeleton]
    columns: Row


def search_beam(
    tasks: Sequence[Task], score: Scorer, width: int, tie: Callable[[Node], float]
) -> list[list[Skeleton]]:
    """Each task's leaves, best first. A whole layer of all tasks is scored in one call."""
    beams: dict[str | int, list[Skeleton]] = {task.task_id: [()] for task in tasks}
    for _ in range(max((task.depth or 0 for task in tasks), default=0)):
        nodes = [
            Node(task, (*parent, name)) for task in tasks for parent in beams[task.task_id] for name in TYPES
        ]
        ranked_nodes = sorted(
            zip(score(nodes), nodes, strict=True), key=lambda pair: (-pair[0], tie(pair[1]), pair[1].prefix)
        )
        beams = {task.task_id: [] for task in tasks}
        for _score, (task, prefix) in ranked_nodes:
            if len(beams[task.task_id]) < width:
                beams[task.task_id].append(prefix)
    return list(beams.values())


def fill_and_grade(proposal: ArmProposal) -> list[Row]:
    """Hidden examples come in only here, and only to grade what has been chosen."""
    task, skeletons = proposal.task, list(dict.fromkeys(proposal.skeletons))
    fills = list(islice(chain.from_iterable(map(list16.fills, skeletons)), MAX_FILLS))
    fits = list(filter(Search(list16, task.visible).accepts, fills))
    selected_pipeline = select_among(list16, task.task_id, fits)
    success = selected_pipeline is not None and list16.fits(selected_pipeline, task.hidden)
    is_covered = any(list16.fits(pipeline, task.hidden) for pipeline in fits)
    return [
        row(
            task,
            proposal.arm,
            success=success,
            covered=is_covered,
            fills=len(fills),
            skeletons=len(skeletons),
            **proposal.columns,
        )
    ]


def _run_oracle_beam(budget: Budget, split: str, width: int, task: Task) -> list[Row]:
    """Ranked by the skeletons that complete a prefix and, among equals, by the pipelines that do."""
    fits, lengths = find_live_fits(task, budget), range(1, (task.depth or 0) + 1)
    counts, fills = fits.completions(), Counter(skeleton_of(fit[:n]) for fit in fits for n in lengths)
    [leaves] = search_beam(
        [task], lambda nodes: [counts[node.prefix] for node in nodes], width, lambda node: -fills[node.prefix]
    )
    density = {f"density{n}": sum(len(prefix) == n for prefix in counts) / len(TYPES) ** n for n in lengths}
    columns = {"split": split, "compression": len(TYPES) ** len(lengths) / len(leaves), **density}
    return fill_and_grade(ArmProposal("oracle_live", task, leaves, columns))


def run_oracle_beams(lab: Lab, split: str, tasks: Sequence[Task], width: int) -> list[Row]:
    return lab.measure(partial(_run_oracle_beam, lab.budget, split, width), tasks)


def run_full_brute(budget: Budget, task: Task) -> list[Row]:
    is_covered = bool(Search(list16, task.visible + task.hidden, budget).fits(task.depth or 0))
    solution = solve(list16, task, selector="plurality", budget=budget)
    if solution.undecided:
        raise solution.undecided
    success = solution.selected is not None and list16.fits(solution.selected, task.hidden)
    return [row(task, "full_brute", success=success, covered=is_covered)]


def draw_random_skeletons(lab: Lab, task: Task) -> Iterator[Skeleton]:
    """Distinct skeletons, until they hold as many fills as any arm may try."""
    rng, seen_skeletons, fills = lab.random("truncated brute", task.task_id), set(), 0
    while fills < MAX_FILLS:
        skeleton = tuple(rng.choices(TYPES, k=task.depth or 0))
        if skeleton not in seen_skeletons:
            seen_skeletons.add(skeleton)
            fills += sum(1 for _ in list16.fills(skeleton))
            yield skeleton
