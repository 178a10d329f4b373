"""Which of the models ever served under one name a server has now.

Each distinct model has an index, which is part of its store keys. Index 0 has the keys of earlier releases.

The model differs if the `model` in its responses, Ollama's digest, vLLM's weights path or llama.cpp's file
size has changed. An unchanged Ollama digest ends the check. Otherwise stored requests are repeated, and
`reproduction` decides. If the URL or the `system_fingerprint` is new and the user gave no version, the
repeats must confirm the model.
"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from heapq import nsmallest
from itertools import batched, zip_longest
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter

from model_arms.backends.openai.reproduction import Reproduction, measure_distance
from model_arms.errors import ContextLengthError, ModelError, Unavailable
from model_arms.providers.lookup import ReplyLookup
from model_arms.providers.provider import Provider
from model_arms.questions import Question, Reply
from model_arms.store import Store

MAX_REPEATED_REQUESTS = 20
"""Per round. A second round follows only if a reply differs."""
_LOOKUP_BATCH_SIZE = 500
_SAME_DIGEST_NOTE = "The server reports the same content hash for the model as in earlier runs."


class WeightsRecord(BaseModel):
    version: dict[str, str] = {}
    """What the server reported: the served `model`, Ollama's `digest`, and the weights' `root` and `size`."""
    owner: str | None = None
    fingerprints: list[str] = []
    last_used: dict[str, float] = {}
    """The Unix time of the last run, by server URL."""
    reference_questions: list[Question] = []
    """A sample of the answered questions, so that a run with only new questions can check the model too."""


class ServerState(NamedTuple):
    url: str
    version: dict[str, str]
    owner: str | None
    fingerprints: set[str]
    is_identified: bool
    """The user or the server gave an identifier of the weights."""
    is_known_address: bool


class WeightsMatch(NamedTuple):
    weights_index: int
    description: str | None
    """What the check found, or None if there was nothing to check."""


_RECORDS_ADAPTER = TypeAdapter(list[WeightsRecord])


class WeightsRegistry:
    def __init__(
        self, store: Store, key: str, create_provider: Callable[[int, Store], Provider[Any]]
    ) -> None:
        self._store, self._key, self._create_provider = store, key, create_provider
        text = store.get("server weights", key)
        self.is_new, self.records = text is None, _RECORDS_ADAPTER.validate_json(text or "[{}]")
        self._first_check_time = math.inf  # later replies are this run's own

    def get_last_index(self, url: str) -> int:
        """Return the index last used at `url`, or else at any URL."""
        return max(
            range(len(self.records)),
            key=lambda index: (
                self.records[index].last_used.get(url, 0),
                max(self.records[index].last_used.values(), default=0),
            ),
        )

    def identify_weights(self, server: ServerState, questions: Sequence[Question]) -> WeightsMatch:
        """Repeat some stored requests, among `questions` if possible, and record the result."""
        match = self._find_match(server, questions)
        self._first_check_time = min(self._first_check_time, time.time())
        if match.weights_index == len(self.records):
            self.records.append(WeightsRecord())
        record = self.records[match.weights_index]
        record.version |= server.version
        record.owner, record.last_used[server.url] = server.owner, time.time()
        self.update_record(match.weights_index, server.fingerprints)
        return match

    def update_record(
        self, index: int, fingerprints: set[str], answered_questions: Iterable[Question] = ()
    ) -> None:
        record = self.records[index]
        record.fingerprints = sorted({*record.fingerprints, *fingerprints})
        candidates = [
            *record.reference_questions,
            *nsmallest(MAX_REPEATED_REQUESTS, answered_questions, key=_get_rank),
        ]
        record.reference_questions = sorted(dict.fromkeys(candidates), key=_get_rank)[:MAX_REPEATED_REQUESTS]
        # A question's numbers may be NumPy scalars.
        text = _RECORDS_ADAPTER.dump_json(
            self.records, warnings=False, fallback=lambda scalar: scalar.item()
        ).decode()
        self._store.replace_many("server weights", {self._key: text})

    def _find_match(self, server: ServerState, questions: Sequence[Question]) -> WeightsMatch:
        new_index = len(self.records)
        indices = sorted(
            (index for index, record in enumerate(self.records) if not _list_conflicts(record, server)),
            key=lambda index: (self.records[index].last_used.get(server.url, 0), index),
            reverse=True,
        )
        if not indices:
            conflicts = _list_conflicts(self.records[self.get_last_index(server.url)], server)
            return WeightsMatch(new_index, _describe_new_model(f"The server reports {conflicts[0]}"))
        expected_index, record = indices[0], self.records[indices[0]]
        if "digest" in record.version and "digest" in server.version and not self.is_new:
            return WeightsMatch(expected_index, _SAME_DIGEST_NOTE)
        stored_replies = self._sample_stored_replies(expected_index, questions)
        if not stored_replies:
            return WeightsMatch(expected_index, None)
        rounds = [self._repeat_questions(expected_index, list(stored_replies))]
        if not rounds[0]:
            return WeightsMatch(new_index, _describe_new_model("The server rejects the stored requests"))
        if divergent_questions := [
            question
            for question, reply in rounds[0].items()
            if measure_distance(stored_replies[question], reply)
        ]:
            rounds.append(self._repeat_questions(expected_index, list(rounds[0])))
        reproduction = _compare_rounds(stored_replies, rounds)
        if reproduction.has_few_outliers:
            # Rounding depends on the batch, which the two rounds have in common. Alone, a near tie may flip.
            for question in divergent_questions:
                rounds[1] |= self._repeat_questions(expected_index, [question])
            reproduction = _compare_rounds(stored_replies, rounds)

        recheck_reason = self._find_recheck_reason(record, server)
        if reproduction.confirms_model or not (reproduction.shows_change or recheck_reason):
            return WeightsMatch(expected_index, reproduction.describe_reuse())
        for index in indices[1:]:  # the server may have returned to earlier weights
            other = _compare_rounds(self._load_replies(index, list(stored_replies)), rounds)
            if other.confirms_model and 2 * other.count >= reproduction.count:
                return WeightsMatch(index, other.describe_reuse())
        cause = ", too few for the same model" if reproduction.shows_change else f", and {recheck_reason}"
        return WeightsMatch(new_index, _describe_new_model(reproduction.describe_counts() + cause))

    def _find_recheck_reason(self, record: WeightsRecord, server: ServerState) -> str | None:
        """Return why the record's replies need positive evidence to be reused, or None if they do not."""
        if server.is_identified:
            return None
        if not (server.is_known_address if self.is_new else server.url in record.last_used):
            return "they came from another URL"
        if (
            record.fingerprints
            and server.fingerprints
            and server.fingerprints.isdisjoint(record.fingerprints)
        ):
            return "its system_fingerprint has changed"
        return None

    def _sample_stored_replies(self, index: int, questions: Sequence[Question]) -> dict[Question, Reply]:
        """Alternate between `questions` and the reference questions, up to the request limit."""
        current_replies: dict[Question, Reply] = {}
        for batch in batched(sorted(questions, key=_get_rank), _LOOKUP_BATCH_SIZE, strict=False):
            current_replies |= self._load_replies(index, batch)
            if len(current_replies) >= MAX_REPEATED_REQUESTS:
                break
        references = self._load_replies(index, self.records[index].reference_questions)
        sample, request_count = {}, 0
        for pair in zip_longest(current_replies.items(), references.items()):
            for question, reply in filter(None, pair):
                if question not in sample and request_count < MAX_REPEATED_REQUESTS:
                    sample[question] = reply
                    request_count += 2 if reply.thought else 1
        return sample

    def _load_replies(self, index: int, questions: Sequence[Question]) -> dict[Question, Reply]:
        replies = ReplyLookup(self._create_provider(index, self._store), self._store, questions).replies
        pairs = zip(questions, replies, strict=True)
        return {
            question: reply
            for question, reply in pairs
            if reply and not reply.missing_reason and reply.created < self._first_check_time
        }

    def _repeat_questions(self, index: int, questions: list[Question]) -> dict[Question, Reply]:
        """Generate new replies in a temporary store. Questions that the server now rejects are skipped."""
        with TemporaryDirectory() as directory, Store(directory) as store:
            provider, attempted_keys = self._create_provider(index, store), set[str]()
            for capability in {question.capability for question in questions}:
                try:
                    provider.ensure_loaded(capability)
                except Unavailable:
                    questions = [question for question in questions if question.capability != capability]
            lookup = ReplyLookup(provider, store, questions)
            while pending_plans := lookup.list_pending_plans(attempted_keys):
                try:
                    attempted_keys.update(lookup.generate_replies(pending_plans, on_token=lambda: None))
                except ContextLengthError as error:
                    if error.question not in questions:
                        raise
                    questions = [question for question in questions if question != error.question]
                    lookup = ReplyLookup(provider, store, questions)
        replies = {
            question: reply for question, reply in zip(questions, lookup.replies, strict=True) if reply
        }
        errors = [reply.error for reply in replies.values() if reply.ended == "error"]
        if errors and len(errors) == len(replies):  # an outage is no evidence of another model
            raise ModelError(
                f"Cannot check the server's model, because every request failed; expected a reply to at least"
                f" 1 of {len(errors)}. {errors[0]}"
            )
        return {question: reply for question, reply in replies.items() if reply.ended != "error"}


def _get_rank(question: Question) -> tuple[int, int]:
    """A study's seeds are hashes, so the lowest ranks are a uniform sample of its prompts."""
    return question.sample, question.seed


def _compare_rounds(
    stored_replies: dict[Question, Reply], rounds: list[dict[Question, Reply]]
) -> Reproduction:
    questions = [question for question in rounds[-1] if question in stored_replies]
    return Reproduction(
        [[replies[question] for replies in (stored_replies, *rounds)] for question in questions]
    )


def _list_conflicts(record: WeightsRecord, server: ServerState) -> list[str]:
    return [
        f"{field} {value!r} where it reported {record.version[field]!r} before"
        for field, value in server.version.items()
        if record.version.get(field, value) != value
    ]


def _describe_new_model(cause: str) -> str:
    return f"{cause}. It is treated as a new model, so no earlier reply was reused. They remain in the store."
