"""The executor of each mode: dry run, live and replay."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from depthwall.errors import DepthwallError
from model_arms.errors import ModelError, Unavailable
from model_arms.providers.provider import CHARACTERS_PER_TOKEN
from model_arms.questions import Question, Reply
from model_arms.store import Store
from prereg.document import EvidenceResult, TokenCounts
from prereg.evaluation.model_pool import ModelPool
from prereg.evaluation.queries import ModelChoice, Query, get_task_id
from prereg.evaluation.state import compute_trace
from prereg.verdicts.status import CutOff

PLACEHOLDER_REPLY_ID = "rehearsal"


def create_placeholder_reply(question: Question) -> Reply:
    """Return an empty reply that used its whole thinking budget, so adaptive conditions keep their size."""
    thinking_tokens = 0 if question.thinking == "off" else question.thinking_budget
    pass_count = 2 if thinking_tokens else 1
    prefill_tokens = len(question.transcript) // CHARACTERS_PER_TOKEN * pass_count + thinking_tokens
    labels: dict[str, float | None] = {label: 1 / len(question.labels) for label in question.labels}
    return Reply(
        id=PLACEHOLDER_REPLY_ID,
        prompt=question.transcript,
        thought="",
        answer="",
        ended="readout" if labels else "stop",
        forced=False,
        thinking_tokens=thinking_tokens,
        sampled_tokens=thinking_tokens + 1,
        prefill_tokens=prefill_tokens,
        labels=labels,
        created=0.0,
    )


def _create_placeholder_replies(queries: Sequence[Query]) -> Iterator[Reply]:
    """The samples of one `Ask` share a placeholder."""
    for _, samples in groupby(queries, key=lambda query: (query.condition, id(query.ask))):
        first, *remaining_samples = samples
        yield from [create_placeholder_reply(first.question)] * (1 + len(remaining_samples))


@dataclass
class DryRunExecutor:
    """Records every query without calling a model."""

    reply_source: Callable[[ModelChoice, Sequence[Question]], list[Reply] | None] = lambda *_: None
    """Returns stored or synthetic replies, or None for placeholders."""
    queries: dict[tuple[str, str | None], list[Query]] = field(default_factory=dict)
    """By condition and model."""
    models: dict[str | None, ModelChoice] = field(default_factory=dict)

    def execute_queries(self, model: ModelChoice, queries: Sequence[Query]) -> list[Reply]:
        self.models[model.name] = model
        for query in queries:
            self.queries.setdefault((query.condition, model.name), []).append(query)
        questions = [query.question for query in queries]
        return self.reply_source(model, questions) or list(_create_placeholder_replies(queries))


@dataclass
class LiveExecutor:
    """Sends queries to the models, and records the transcript and the token counts."""

    pool: ModelPool
    store: Store
    on_replies: Callable[[dict[str, Any], Sequence[Query]], None] = lambda provenance, queries: None
    """Called when any of the queries has a reply, even if the others then failed."""
    transcript: list[str] = field(default_factory=list)
    tokens: TokenCounts = field(default_factory=TokenCounts)
    first_reply: float | None = None
    unavailable_reasons: dict[str, str] = field(default_factory=dict)
    models: dict[str | None, dict[str, Any]] = field(default_factory=dict)
    _content_hash: int = 0
    """The sum of the hashes of the distinct replies' content, which does not depend on their order."""
    _counted_reply_ids: set[str] = field(default_factory=set)
    _reply_counts: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    _cut_off_counts: Counter[tuple[str, str | None]] = field(default_factory=Counter)

    def get_replies_hash(self) -> str:
        return f"{self._content_hash:x}"

    @property
    def cut_off(self) -> list[CutOff]:
        return [CutOff(*key, self._cut_off_counts[key], count) for key, count in self._reply_counts.items()]

    def execute_queries(self, choice: ModelChoice, queries: Sequence[Query]) -> list[Reply]:
        if not queries:
            return []
        model = self.pool.get(choice, self.store)
        calls, replies = model.calls, []
        try:
            replies = self.pool.ask(model, queries)
        except Unavailable as error:
            self.unavailable_reasons |= {query.condition: str(error) for query in queries}
            self.transcript += [PLACEHOLDER_REPLY_ID] * len(queries)
            return list(_create_placeholder_replies(queries))
        except ModelError as error:
            failed_query = next((query for query in queries if query.question == error.question), None)
            if failed_query is None:
                raise
            location = f"Item {get_task_id(failed_query.ask.task)!r} in condition {failed_query.condition!r}"
            raise type(error)(f"{location}: {error}") from error
        finally:
            self.models[choice.name] = model.provenance()
            if replies or model.calls > calls:
                self.on_replies(self.models[choice.name], queries)
        self._record_replies(choice, queries, replies)
        return replies

    def _record_replies(
        self, choice: ModelChoice, queries: Sequence[Query], replies: Sequence[Reply]
    ) -> None:
        self.transcript += [reply.id for reply in replies]
        earliest_time = min(reply.created for reply in replies)
        self.first_reply = min(earliest_time, self.first_reply or earliest_time)
        generation_pairs = [
            (query, reply)
            for query, reply in zip(queries, replies, strict=True)
            if not (reply.labels or reply.likelihoods)
        ]
        self._reply_counts.update((query.condition, choice.name) for query, _ in generation_pairs)
        self._cut_off_counts.update(
            (query.condition, choice.name) for query, reply in generation_pairs if reply.cut_off
        )
        new_replies = {reply.id: reply for reply in replies if reply.id not in self._counted_reply_ids}
        self._counted_reply_ids.update(new_replies)
        self._content_hash += sum(map(hash_reply_content, new_replies.values()))
        self.tokens.replies += len(new_replies)
        self.tokens.prefill += sum(reply.prefill_tokens for reply in new_replies.values())
        self.tokens.sampled += sum(reply.sampled_tokens for reply in new_replies.values())


def hash_reply_content(reply: Reply) -> int:
    content = (reply.prompt, reply.thought, reply.answer, reply.labels, reply.likelihoods)
    return int(compute_trace(*content), 16)


class ReplayExecutor:
    """Answers each prompt with its replies from an earlier run, in their order."""

    def __init__(self, replies: Iterable[Reply], unavailable_conditions: Iterable[str]) -> None:
        self._unavailable_conditions = set(unavailable_conditions)
        self._replies_by_prompt: dict[str, deque[Reply]] = defaultdict(deque)
        for reply in replies:
            self._replies_by_prompt[reply.prompt].append(reply)

    def execute_queries(self, model: ModelChoice, queries: Sequence[Query]) -> list[Reply]:
        return [self._pop_reply(query) for query in queries]

    def _pop_reply(self, query: Query) -> Reply:
        if query.condition in self._unavailable_conditions:
            return create_placeholder_reply(query.question)
        if not self._replies_by_prompt[query.question.transcript]:
            raise DepthwallError(
                f"No stored reply for task {get_task_id(query.ask.task)} in condition {query.condition!r}"
                "; expected the store of the original run"
            )
        return self._replies_by_prompt[query.question.transcript].popleft()


def load_replies(store: Store, evidence: EvidenceResult) -> list[Reply] | None:
    """Return every reply that the evidence used, in order, or None if any is not in `store`."""
    transcript = store.get("transcript", evidence.transcript or "")
    ids = json.loads(transcript) if transcript else evidence.records.get("reply", [])
    ids = [id for id in ids if id and id != PLACEHOLDER_REPLY_ID]
    replies = store.get_replies(ids)
    return [replies[id] for id in ids] if ids and replies.keys() >= set(ids) else None
