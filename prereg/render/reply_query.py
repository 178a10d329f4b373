"""Choose the replies that `depthwall show` prints."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from depthwall.errors import DepthwallError
from depthwall.seeds import derive_seed
from prereg.render.reply_index import IndexedReply, TaskReplies, group_by_task

MAX_LISTED_VALUES = 12
_FIELD_GETTERS = {
    "evidence": attrgetter("arm.evidence"),
    "model": attrgetter("arm.model"),
    "condition": attrgetter("arm.condition"),
    "task": attrgetter("record.task"),
    "outcome": attrgetter("record.outcome"),
}


@dataclass(frozen=True)
class ReplyQuery:
    values: Mapping[str, Collection[str]]
    """The allowed values of each field. An empty collection allows all."""
    cut_off: bool = False
    missing: bool = False

    def validate_values(self, replies: Sequence[IndexedReply]) -> None:
        """Raise an error for a value that no reply has, since it is probably a typo."""
        for field, values in self.values.items():
            valid_values = list(dict.fromkeys(map(_FIELD_GETTERS[field], replies))) if values else []
            if unknown_values := [value for value in values if value not in valid_values]:
                value_list = ", ".join(map(repr, valid_values[:MAX_LISTED_VALUES]))
                overflow_suffix = (
                    f" and {len(valid_values) - MAX_LISTED_VALUES:,} more"
                    if valid_values[MAX_LISTED_VALUES:]
                    else ""
                )
                raise DepthwallError(
                    f"No reply has --{field} {unknown_values[0]!r}"
                    f"; expected one of {value_list}{overflow_suffix}"
                )

    def select_replies(self, replies: Iterable[IndexedReply]) -> list[IndexedReply]:
        return [reply for reply in replies if self._is_in_scope(reply) and self._matches_result(reply)]

    def select_disagreements(self, replies: Iterable[IndexedReply]) -> list[TaskReplies]:
        """A filter on results keeps a whole task if any of its replies matches, so both sides are shown."""
        tasks = group_by_task(filter(self._is_in_scope, replies))
        return [
            task for task in tasks if task.has_disagreement and any(map(self._matches_result, task.replies))
        ]

    def _matches_field(self, reply: IndexedReply, field: str) -> bool:
        return not self.values.get(field) or _FIELD_GETTERS[field](reply) in self.values[field]

    def _is_in_scope(self, reply: IndexedReply) -> bool:
        return all(self._matches_field(reply, field) for field in self.values if field != "outcome")

    def _matches_result(self, reply: IndexedReply) -> bool:
        has_status = (self.cut_off and reply.record.is_cut_off) or (self.missing and reply.record.is_missing)
        return self._matches_field(reply, "outcome") and (has_status or not (self.cut_off or self.missing))


def sample_replies(replies: Iterable[IndexedReply], count: int, seed: object) -> list[IndexedReply]:
    """Draw `count` graded replies: random tasks, and one random reply from each arm of each.

    All arms get the same tasks, so the labels can be paired. The draw depends on no grade, and a larger
    `count` extends a smaller one.
    """
    tasks = group_by_task(reply for reply in replies if not reply.record.is_missing)
    sampled_replies: list[IndexedReply] = []
    for task in sorted(tasks, key=lambda task: derive_seed(seed, "label", task.task)):
        if len(sampled_replies) >= count:
            break
        arms = dict.fromkeys(reply.arm for reply in task.replies)
        for arm in arms:
            candidates = [reply for reply in task.replies if reply.arm == arm]
            sampled_replies.append(candidates[derive_seed(seed, task.task, arm.condition) % len(candidates)])
    return sampled_replies[:count]
