"""The gated study's three splits, their receipts and their live labels."""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from functools import partial

from depthwall.seeds import digest, stream
from oracle import Budget, Cell, Fits, Search, Undecided, audit
from oracle.selectors import behaviour
from prereg import Lab, Row, row
from substrates import Integers, Skeleton, Task
from substrates.lists import list16

SPLITS = {"calibration": (4, 48), "development": (5, 12), "primary": (5, 60)}
INPUTS = Integers(lengths=(5, 8))
_bank_stream = stream(0)
BANK = [INPUTS.draw(_bank_stream) for _ in range(64)]


def make_gated_cell(name: str, depth: int) -> Cell:
    return Cell(depth, visible=8, label_probe=6, hidden=6, variety=Fraction(1, 3), inputs=INPUTS, name=name)


def _hash_behaviour(task: Task) -> str:
    return digest(behaviour(list16, task.target, BANK))[:16]


def draw_splits(lab: Lab, last_split: str) -> dict[str, list[Task]]:
    """The splits up to `last_split`. A task that behaves like an earlier one is skipped."""
    seen_hashes: set[str] = set()

    def is_new(task: Task) -> bool:
        previous_count = len(seen_hashes)
        seen_hashes.add(_hash_behaviour(task))
        return len(seen_hashes) > previous_count

    splits = {}
    for name, (depth, count) in SPLITS.items():
        splits[name] = lab.tasks(list16, make_gated_cell(name, depth), lab.size(count, smoke=2), is_new)
        if name == last_split:
            break
    return splits


def _check_receipt(budget: Budget, task: Task) -> list[Row]:
    try:
        is_exact = audit(list16, task, budget=budget).min_depth == task.depth
    except Undecided:
        return [row(task, "receipt", decided=False, success=None, behaviour=_hash_behaviour(task))]
    return [row(task, "receipt", decided=True, success=is_exact, behaviour=_hash_behaviour(task))]


def check_receipts(lab: Lab, splits: Mapping[str, list[Task]]) -> list[Row]:
    tasks_with_split = [(name, task) for name, tasks in splits.items() for task in tasks]
    records = lab.measure(partial(_check_receipt, lab.budget), [task for _, task in tasks_with_split])
    behaviour_counts = Counter(record["behaviour"] for record in records)
    return [
        record | {"split": name, "distinct": behaviour_counts[record["behaviour"]] == 1}
        for (name, _), record in zip(tasks_with_split, records, strict=False)
    ]


def find_live_fits(task: Task, budget: Budget) -> Fits:
    """The pipelines that make a prefix live. Hidden examples play no part."""
    return Search(list16, task.visible + task.label_probe, budget).fits(task.depth or 0)


def count_completions(task: Task, budget: Budget) -> Counter[Skeleton]:
    """Each live prefix, with its completion count."""
    return find_live_fits(task, budget).completions()
