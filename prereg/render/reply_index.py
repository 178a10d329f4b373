"""The replies of one or more runs, grouped by task, so that models and conditions can be compared."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, combinations
from statistics import fmean
from typing import NamedTuple

from model_arms.store import Store
from prereg.render.cells import assign_cells
from prereg.render.labels import shorten_model_names
from prereg.render.run_groups import RunGroup
from prereg.runs.opening import OpenRun
from prereg.runs.replies import LOOKUP_BATCH_SIZE, LoadedReply, ReplyRecord, list_reply_records, load_replies


class Arm(NamedTuple):
    """One model in one condition."""

    evidence: str
    model: str
    condition: str


class IndexedReply(NamedTuple):
    id: int
    """Unique among the replies of the given runs."""
    run: OpenRun
    record: ReplyRecord
    arm: Arm
    cell: str


@dataclass(eq=False)
class TaskReplies:
    task: str
    fingerprint: str
    replies: list[IndexedReply]

    @cached_property
    def success_rates(self) -> dict[Arm, float]:
        """The share of graded samples that succeeded, for each arm that has any."""
        successes: dict[Arm, list[bool]] = {}
        for reply in self.replies:
            if reply.record.success is not None:
                successes.setdefault(reply.arm, []).append(reply.record.success)
        return {arm: fmean(values) for arm, values in successes.items()}

    @property
    def has_disagreement(self) -> bool:
        return len(set(self.success_rates.values())) > 1


def index_replies(groups: Sequence[RunGroup]) -> list[IndexedReply]:
    replies: list[IndexedReply] = []
    for group in groups:
        seen_evidence: set[str] = set()  # two runs of a group may have read the same evidence
        for run in group.runs:
            cells = assign_cells(run.document)
            for record in list_reply_records(run.document):
                if record.evidence not in seen_evidence:
                    model = group.get_model_label(record.model, len(groups) > 1)
                    arm = Arm(record.evidence, model, record.condition)
                    cell = cells[record.evidence][record.row]
                    replies.append(IndexedReply(len(replies), run, record, arm, cell))
            seen_evidence.update(run.document.evidence)
    return replies


def group_by_task(replies: Iterable[IndexedReply]) -> list[TaskReplies]:
    """Tasks are equal if both id and content are, since unrelated datasets may share ids."""
    tasks: dict[tuple[str, str], list[IndexedReply]] = {}
    for reply in replies:
        record = reply.record
        fingerprint = reply.run.document.evidence[record.evidence].tasks.get(record.task, record.evidence)
        tasks.setdefault((record.task, fingerprint), []).append(reply)
    return [TaskReplies(*key, task_replies) for key, task_replies in tasks.items()]


def label_arms(replies: Iterable[IndexedReply]) -> dict[Arm, str]:
    """Label each arm with only the fields that distinguish it."""
    arms = list(dict.fromkeys(reply.arm for reply in replies))
    short_names = shorten_model_names(dict.fromkeys(arm.model for arm in arms))
    has_models, has_conditions = len(short_names) > 1, len({arm.condition for arm in arms}) > 1
    labels = {}
    for arm in arms:
        parts = [short_names[arm.model]] if has_models else []
        labels[arm] = ", ".join([*parts, arm.condition] if has_conditions or not has_models else parts)
    counts = Counter(labels.values())
    return {
        arm: label if counts[label] == 1 else f"{label} in {arm.evidence}" for arm, label in labels.items()
    }


class Disagreement(NamedTuple):
    """The number of tasks on which each of two arms does better, and on which they tie."""

    first_arm: Arm
    second_arm: Arm
    first_wins: int
    second_wins: int
    ties: int


def count_disagreements(tasks: Sequence[TaskReplies], arms: Iterable[Arm]) -> Iterator[Disagreement]:
    """Compare each pair of arms that disagree on a task, and share their model or their condition."""
    rates: dict[Arm, dict[TaskReplies, float]] = {arm: {} for arm in arms}
    for task in tasks:
        for arm, rate in task.success_rates.items():
            rates[arm][task] = rate
    for first_arm, second_arm in combinations(rates, 2):
        if first_arm.model == second_arm.model or first_arm.condition == second_arm.condition:
            rate_differences = [
                rates[first_arm][task] - rates[second_arm][task]
                for task in rates[first_arm].keys() & rates[second_arm]
            ]
            if any(rate_differences):
                wins, losses = (
                    sum(value > 0 for value in rate_differences),
                    sum(value < 0 for value in rate_differences),
                )
                yield Disagreement(first_arm, second_arm, wins, losses, len(rate_differences) - wins - losses)


class ReplyLoader(ExitStack):
    """Reads replies from their runs' stores, which stay open until the `with` block ends."""

    def __init__(self) -> None:
        super().__init__()
        self._stores: dict[OpenRun, Store] = {}

    def get_store(self, run: OpenRun) -> Store:
        if run not in self._stores:
            assert run.store
            self._stores[run] = self.enter_context(Store(run.store))
        return self._stores[run]

    def iterate_replies(self, replies: Iterable[IndexedReply]) -> Iterator[tuple[IndexedReply, LoadedReply]]:
        for batch in batched(replies, LOOKUP_BATCH_SIZE, strict=False):
            iterators = {
                run: load_replies(
                    run.document, self.get_store(run), [reply.record for reply in batch if reply.run is run]
                )
                for run in {reply.run for reply in batch}
            }
            yield from ((reply, next(iterators[reply.run])) for reply in batch)
