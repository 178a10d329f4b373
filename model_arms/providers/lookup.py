"""Matching questions to stored replies."""

from collections.abc import Callable, Collection, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

from depthwall.seeds import digest
from model_arms.providers.provider import Plan, Provider
from model_arms.questions import Question, Reply
from model_arms.store import BatchWriter, Store


class ReplyLookup:
    """The plan and the latest stored reply of each question.

    Stored replies are never overwritten, because earlier reports refer to them. A retry of a missing reply is
    stored under a key derived from that reply's id.
    """

    def __init__(self, provider: Provider[Any], store: Store, questions: Iterable[Question]) -> None:
        self._provider, self._store = provider, store
        self.plans: list[Plan] = [provider.create_plan(question) for question in questions]
        self._replies: dict[str, Reply] = {}  # by plan key
        self._load_replies()

    @property
    def replies(self) -> list[Reply | None]:
        return [self._replies.get(plan.key) for plan in self.plans]

    def list_pending_plans(self, attempted_keys: Collection[str] = ()) -> list[Plan]:
        """Return the distinct plans with no reply, or with a missing one that is not yet attempted."""
        pending_plans, retries_missing = {}, self._provider.retries_missing
        for plan in self.plans:
            reply = self._replies.get(plan.key)
            if reply is None or (reply.missing_reason and retries_missing and plan.key not in attempted_keys):
                pending_plans[plan.key] = plan
        return list(pending_plans.values())

    def generate_replies(self, plans: list[Plan], on_token: Callable[[], object]) -> Generator[str]:
        """Generate and store the reply to each plan, and yield the plan's key."""
        with (
            BatchWriter(self._store, "reply") as writer,
            closing(self._provider.generate_replies(plans, on_token)) as replies,
        ):
            for reply in replies:
                key, previous = reply.id, self._replies.get(reply.id)
                # A retry that fails in the same way is not stored, so a rerun has the same reply ids.
                if previous is None or (previous.ended, previous.error) != (reply.ended, reply.error):
                    self._replies[key] = replace(reply, id=_derive_retry_key(previous)) if previous else reply
                    writer.add(self._replies[key].id, self._replies[key].to_json())
                yield key
        if writer.conflicts:
            for key, reply in self._replies.items():
                if reply.id in writer.conflicts:
                    self._replies[key] = Reply.from_json(writer.conflicts[reply.id])
        self._load_replies()

    def _load_replies(self) -> None:
        """A plan whose reply needs a follow-up is replaced by that follow-up."""
        indices = list(range(len(self.plans)))
        while indices:
            keys = {self.plans[index].key for index in indices} - self._replies.keys()
            self._replies |= self._load_latest_attempts(keys)
            indices = [index for index in indices if self._apply_follow_up(index)]

    def _load_latest_attempts(self, keys: Iterable[str]) -> dict[str, Reply]:
        latest_replies = attempts = self._store.get_replies(keys)
        while plan_keys := {
            _derive_retry_key(reply): key for key, reply in attempts.items() if reply.missing_reason
        }:
            attempts = {plan_keys[key]: reply for key, reply in self._store.get_replies(plan_keys).items()}
            latest_replies |= attempts
        return latest_replies

    def _apply_follow_up(self, index: int) -> bool:
        plan = self.plans[index]
        follow_up = plan.get_follow_up(self._replies[plan.key]) if plan.key in self._replies else None
        if follow_up is not None:
            self.plans[index] = follow_up
        return follow_up is not None


def _derive_retry_key(missing_reply: Reply) -> str:
    return digest("retry", missing_reply.id)[:32]
