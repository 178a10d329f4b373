"""The layout of a model's turn: its chat template, its thought delimiters and its labels' token ids."""

from array import array
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, Protocol

from model_arms.dialects import (
    ANALYSIS_CHANNEL,
    DIALECTS,
    THINK_TAGS,
    Dialect,
    detect_leading_opener,
    detect_trailing_opener,
    strip_thought,
)
from model_arms.errors import ModelError
from model_arms.generation.code_blocks import FENCE_CHARACTERS, find_code_end
from model_arms.questions import Message, Question

# For thinking="always" on a model that has no thinking mode.
REASON_FIRST = "\n\nBefore you answer, reason about it step by step."
REASONING_OPENER = "Let's think step by step."

_MAX_OPENER_LENGTH = max(len(dialect.opener) for dialect in DIALECTS)


class Tokenizer(Protocol):
    """It may also have the attributes of `PretrainedTokenizer` that are read with `getattr`: `spelled_end`,
    `has_chat_template`, `context`, `start_id` and `adds_start_id`."""

    stop_ids: frozenset[int]
    """The ids that end a turn."""

    def render(
        self, message: str, thinking: bool, system: str | None = None, history: Sequence[Message] = ()
    ) -> str:
        """Apply the chat template to the conversation that ends with the user's `message`."""

    def encode(self, text: str) -> Sequence[int]:
        """The ids of exactly this text, with no special token added."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def get_label_token_ids(self, label: str) -> Sequence[int]:
        """Every id that decodes to the label, ignoring surrounding whitespace."""


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        # Samples of one prompt, and the short texts that join two passes, recur.
        self._render_cached = lru_cache(maxsize=4096)(self._render_prompt)
        self.encode = lru_cache(maxsize=4096)(self._encode_to_array)
        self.get_label_ids = cache(self._find_label_ids)
        self._may_close_fence = cache(self._contains_fence_character)
        self._may_open_thought = cache(self._is_opener_prefix)

        self.spelled_end: str | None = getattr(tokenizer, "spelled_end", None)
        thinking_prompt = direct_prompt = ""
        if getattr(tokenizer, "has_chat_template", True):
            thinking_prompt = tokenizer.render("?", thinking=True)
            direct_prompt = tokenizer.render("?", thinking=False)
        self._has_switch = thinking_prompt != direct_prompt
        self.dialect = self._detect_dialect(thinking_prompt)
        """The model's thought delimiters, if its template shows them."""
        self.thinking_mode = self.dialect is not None

    def render_prompt(self, question: Question, uses_thinking: bool) -> str:
        """Return the text that the model continues, inside an open thought only if `uses_thinking`."""
        return self._render_cached(question.prompt, uses_thinking, question.system, question.history)

    def is_one_token(self, text: str) -> bool:
        return len(self.encode(text)) == 1

    def is_code_complete(self, tokens: Sequence[int]) -> bool:
        if not self._may_close_fence(tokens[-1]):
            return False
        return find_code_end(strip_thought(self.tokenizer.decode(tokens)) or "") is not None

    def opens_thought(self, tokens: Sequence[int]) -> bool:
        """Whether the first few tokens of a reply are an opener."""
        if len(tokens) > _MAX_OPENER_LENGTH or not self._may_open_thought(tokens[0]):
            return False
        return detect_leading_opener(self.tokenizer.decode(tokens)) is not None

    def ends_with_marker(self, marker: str, tokens: Sequence[int]) -> bool:
        """The marker may share its first and last tokens with other text."""
        return marker in self.tokenizer.decode(tokens[-len(marker.encode()) :])

    def truncate_before_marker(self, marker: str, tokens: Sequence[int]) -> list[int]:
        """Return the tokens before `marker`. Only a token that overlaps the marker is re-encoded."""
        text = self.tokenizer.decode(tokens).partition(marker)[0]
        retained_tokens = list(tokens)
        while not text.startswith(start := self.tokenizer.decode(retained_tokens)):
            retained_tokens.pop()
        return [*retained_tokens, *self.encode(text[len(start) :])]

    def _detect_dialect(self, prompt: str) -> Dialect | None:
        if dialect := detect_trailing_opener(prompt):
            return dialect
        if prompt.endswith("<|start|>assistant"):  # a header that the model completes with a channel
            return ANALYSIS_CHANNEL
        for dialect in DIALECTS:
            # A default system message that explains the markers, as opposed to an empty thought.
            if (
                dialect.opener in prompt
                and dialect.closer in prompt
                and not dialect.ends_with_closing(prompt)
            ):
                return dialect
        if not self._has_switch:
            return None
        # The analysis channel's closer is ambiguous: other models end a turn with it.
        candidates = (
            candidate
            for candidate in DIALECTS
            if candidate is not ANALYSIS_CHANNEL and self.is_one_token(candidate.closer)
        )
        return next(candidates, THINK_TAGS)

    def _render_prompt(
        self, message: str, uses_thinking: bool, system: str | None, history: Sequence[Message]
    ) -> str:
        # A user's tokenizer need not accept the arguments that its questions do not use.
        context: list[Any] = [system, history] if history else [] if system is None else [system]
        dialect = self.dialect
        if dialect is None:
            if uses_thinking:
                return self.tokenizer.render(message + REASON_FIRST, False, *context) + REASONING_OPENER
            return self.tokenizer.render(message, False, *context)
        text = self.tokenizer.render(message, uses_thinking, *context)
        if detect_trailing_opener(text):  # some templates open a thought regardless of `enable_thinking`
            return text if uses_thinking else text + dialect.get_closing(forced=True)
        if uses_thinking:
            return text + dialect.opening
        return text if self._has_switch else text + dialect.empty_thought

    def _encode_to_array(self, text: str) -> array[int]:
        return array("I", self.tokenizer.encode(text))  # a tenth of a list's memory

    def _find_label_ids(self, label: str) -> tuple[int, ...]:
        ids = tuple(self.tokenizer.get_label_token_ids(label))
        if not ids:
            raise ModelError(
                f"Label {label!r} is not a single token of this model; expected a one-token label"
            )
        return ids

    def _contains_fence_character(self, token: int) -> bool:
        return not FENCE_CHARACTERS.isdisjoint(self.tokenizer.decode([token]))

    def _is_opener_prefix(self, token: int) -> bool:
        text = self.tokenizer.decode([token]).lstrip()
        return any(dialect.opener.startswith(text[: len(dialect.opener)]) for dialect in DIALECTS)
