"""The token-level passes of one question: an optional thought, then an answer or a readout."""

import hashlib
import json
import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

from depthwall.seeds import derive_seed
from model_arms.dialects import DIALECTS, Dialect, detect_leading_opener, split_thought, strip_thought
from model_arms.generation.backend import Completion, Request
from model_arms.generation.chat_template import ChatTemplate
from model_arms.generation.code_blocks import find_code_end
from model_arms.questions import (
    Question,
    Reply,
    Sampling,
    StopReason,
    TokenBound,
    classify_blank_answer,
    find_top_label,
)

# No trailing space: it belongs to the label's token, and after a lone space every label is improbable.
READOUT_CUE = "Answer:"


@dataclass(frozen=True)
class Thought:
    tokens: list[int]
    stop: int | None
    """The token that ended it. None if it reached its budget."""
    stop_length: int = 1
    """The length in tokens of the marker that ended it."""

    def to_json(self) -> str:
        return json.dumps({"tokens": self.tokens, "stop": self.stop, "stop_length": self.stop_length})

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored_fields = json.loads(text)
        return cls(stored_fields["tokens"], stored_fields["stop"], stored_fields.get("stop_length", 1))


class TurnStart(NamedTuple):
    """The text that the model continues, and whether that text ends inside a thought."""

    prompt_text: str
    uses_thinking: bool
    dialect: Dialect | None


class GenerationPlan:
    def __init__(
        self, question: Question, template: ChatTemplate, identity: str, start: TurnStart | None = None
    ) -> None:
        self.question, self._template, self._identity = question, template, identity
        if start is None:
            uses_thinking = question.thinking == "always" or (
                question.thinking == "native" and template.thinking_mode
            )
            start = TurnStart(
                template.render_prompt(question, uses_thinking), uses_thinking, template.dialect
            )
        self.prompt_text, self.uses_thinking, self._dialect = start
        self.sampling = question.get_sampling(self.uses_thinking)
        self.thinking_budget = max(question.thinking_budget, 1) if self.uses_thinking else 0
        self.answer_budget = 1 if question.labels else question.get_answer_budget(self.uses_thinking)

        # A key hashes a JSON list of settings, then a text. Stores depend on every character of both.
        key_prefix = _format_key_prefix(identity, self.sampling)
        stream = f"{int(question.seed)}, {int(question.sample)}"
        self.thought_key = _hash_key(f"{key_prefix}, {stream}], {self.thinking_budget}]{self.prompt_text}")
        key_suffix = _format_key_suffix(self.answer_budget, tuple(question.labels), question.code)
        self.key = _hash_key(f'["{self.thought_key}", {key_suffix}{self._get_answer_prefix(forced=True)}')

    def get_follow_up(self, reply: Reply) -> GenerationPlan | None:
        """Return a plan in the model's dialect if the reply opened a thought instead of answering."""
        dialect = detect_leading_opener(reply.answer) if self._detects_thought_opener else None
        if dialect is None or (reply.ended == "stop" and strip_thought(reply.answer) is not None):
            return None
        question = self.question
        prefix = self._template.render_prompt(question, False) if self.uses_thinking else self.prompt_text
        had_empty_thought = any(candidate.ends_with_closing(prefix) for candidate in DIALECTS)
        if question.thinking != "off" or had_empty_thought:
            start = TurnStart(prefix + dialect.opening, True, dialect)
        else:
            start = TurnStart(prefix + dialect.empty_thought, False, dialect)
        return GenerationPlan(question, self._template, self._identity, start)

    def estimate_max_tokens(self) -> TokenBound:
        prompt_length, thought_length, answer_length = self.get_max_lengths()
        pass_count = 2 if self.uses_thinking else 1
        return TokenBound(prompt_length * pass_count + thought_length, self.thinking_budget + answer_length)

    def get_max_lengths(self) -> tuple[int, int, int]:
        """Return the prompt's length, and the maximum lengths of the closed thought and the answer."""
        if not self.uses_thinking:
            return len(self._encode_answer_prompt(None)), 0, self.answer_budget
        thought_length = self.thinking_budget + len(
            self._template.encode(self._get_answer_prefix(forced=True))
        )
        return len(self._template.encode(self.prompt_text)), thought_length, self.answer_budget

    def build_thought_request(self, on_token: Callable[[], object] | None = None) -> Request:
        template, dialect = self._template, self._dialect
        stop_ids = template.tokenizer.stop_ids
        if dialect and template.is_one_token(dialect.closer):
            stop_ids = stop_ids.union(template.encode(dialect.closer))
        markers = self._list_thought_end_markers()

        def is_finished(tokens: Sequence[int]) -> bool:
            return any(template.ends_with_marker(marker, tokens) for marker in markers)

        return Request(
            template.encode(self.prompt_text),
            self.thinking_budget,
            self.sampling,
            self._derive_seed("thought"),
            stop_ids,
            stop_condition=is_finished if markers else None,
            on_token=on_token,
        )

    def parse_thought(self, request: Request, completion: Completion) -> Thought:
        tokens, ended = _truncate_at_stop(request, completion)
        if ended == "length":
            return Thought(tokens, None)
        for marker in self._list_thought_end_markers():
            if self._template.ends_with_marker(marker, tokens):
                retained_tokens = self._template.truncate_before_marker(marker, tokens)
                return Thought(retained_tokens, tokens[-1], len(tokens) - len(retained_tokens))
        return Thought(tokens[:-1], tokens[-1])

    def build_answer_request(
        self, thought: Thought | None, on_token: Callable[[], object] | None = None
    ) -> Request:
        template, prompt = self._template, self._encode_answer_prompt(thought)
        if self.question.labels:
            return Request(
                prompt,
                seed=self._derive_seed("answer"),
                label_ids=tuple(
                    token for label in self.question.labels for token in template.get_label_ids(label)
                ),
            )
        return Request(
            prompt,
            self.answer_budget,
            self.sampling,
            self._derive_seed("answer"),
            template.tokenizer.stop_ids,
            stop_condition=self._is_answer_finished,
            on_token=on_token,
        )

    def build_reply(self, thought: Thought | None, request: Request, completion: Completion) -> Reply:
        """The answer contains a thought opener only if the reply needs a follow-up."""
        decode = self._template.tokenizer.decode
        labels = {label: self._sum_label_probability(label, completion) for label in self.question.labels}
        thought_text = decode(thought.tokens) if thought else ""
        ended: StopReason
        if labels:
            answer, ended, sampled_count = find_top_label(labels), "readout", 1
        else:
            tokens, ended = _truncate_at_stop(request, completion)
            sampled_count = len(tokens)
            extra_thought, text = self._parse_answer(
                [token for token in tokens if token not in request.stop_ids]
            )
            answer, ended = ("", "length") if text is None else (text, classify_blank_answer(text, ended))
            thought_text += extra_thought
        prefill_count = len(request.tokens)
        if thought:
            sampled_count += len(thought.tokens) + (0 if thought.stop is None else thought.stop_length)
            prefill_count += len(self._template.encode(self.prompt_text))
        return Reply(
            id=self.key,
            prompt=self.question.transcript,
            thought=thought_text,
            answer=answer,
            ended=ended,
            forced=thought is not None and thought.stop is None,
            thinking_tokens=len(thought.tokens) if thought else 0,
            sampled_tokens=sampled_count,
            prefill_tokens=prefill_count,
            labels=labels,
            created=time.time(),
        )

    @property
    def _detects_thought_opener(self) -> bool:
        """A second native thought is not allowed, so follow-ups terminate."""
        return not self.question.labels and not (self.uses_thinking and self._dialect)

    def _is_answer_finished(self, tokens: Sequence[int]) -> bool:
        template = self._template
        if self.question.code and template.is_code_complete(tokens):
            return True
        if template.spelled_end and template.ends_with_marker(template.spelled_end, tokens):
            return True
        return template.opens_thought(tokens) and self._detects_thought_opener

    def _parse_answer(self, tokens: Sequence[int]) -> tuple[str, str | None]:
        """Split the last pass into a thought and an answer. The answer is None if the thought is unclosed."""
        template = self._template
        text = template.tokenizer.decode(tokens)
        if template.spelled_end:
            text = text.partition(template.spelled_end)[0]
        if self.uses_thinking and self._dialect:  # a second closer with nothing after it closes nothing
            text = text.removesuffix(self._dialect.closer)
        extra_thought, answer = split_thought(text)
        if answer is None:
            has_follow_up = self._detects_thought_opener and detect_leading_opener(text)
            return ("", text) if has_follow_up else (extra_thought, None)
        return extra_thought, answer[: find_code_end(answer)] if self.question.code else answer

    def _list_thought_end_markers(self) -> list[str]:
        """Return the markers that end a thought and span several tokens."""
        template, dialect = self._template, self._dialect
        markers = [template.spelled_end] if template.spelled_end else []
        if dialect and not template.is_one_token(dialect.closer):
            markers.append(dialect.closer)
        return markers

    def _get_answer_prefix(self, forced: bool) -> str:
        """Return the text that is appended to the prompt or the thought before the answer."""
        cue = READOUT_CUE if self.question.labels else ""
        if not self.uses_thinking:
            return cue
        if self._dialect:
            return self._dialect.get_closing(forced) + cue
        return "\n\n" + (cue or "Final answer:\n")

    def _encode_answer_prompt(self, thought: Thought | None) -> Sequence[int]:
        encode = self._template.encode
        if thought is None:
            return encode(self.prompt_text + self._get_answer_prefix(forced=True))
        forced = thought.stop is None or thought.stop in self._template.tokenizer.stop_ids
        # The thought goes back as the ids that were sampled: its text might tokenise differently.
        return encode(self.prompt_text) + array("I", thought.tokens) + encode(self._get_answer_prefix(forced))

    def _sum_label_probability(self, label: str, completion: Completion) -> float | None:
        reported_probabilities = completion.probabilities
        probabilities = [
            reported_probabilities[token]
            for token in self._template.get_label_ids(label)
            if token in reported_probabilities
        ]
        return sum(probabilities) if probabilities else None

    def _derive_seed(self, stream: str) -> int:
        return derive_seed(int(self.question.seed), int(self.question.sample), stream)


@lru_cache(maxsize=256)
def _format_key_prefix(identity: str, sampling: Sampling) -> str:
    return f"[{json.dumps(identity)}, [{json.dumps(sampling.to_dict())}"


@lru_cache(maxsize=256, typed=True)
def _format_key_suffix(answer_budget: int, labels: tuple[str, ...], code: bool) -> str:
    return json.dumps([answer_budget, labels, code]).removeprefix("[")


def _hash_key(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _truncate_at_stop(request: Request, completion: Completion) -> tuple[list[int], StopReason]:
    """Truncate at the first stop, so that a reply does not depend on how far its backend generated."""
    tokens: list[int] = []
    for token in completion.tokens[: request.max_tokens]:
        tokens.append(token)
        if request.stops_after(tokens):
            return tokens, "stop"
    return tokens, "length"
