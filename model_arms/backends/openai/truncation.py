"""Detecting a chat server that silently drops part of a conversation.

Without a tokenizer, a prompt's true length is unknown. But a server that truncates reports its limit as the
length, so a conversation was read in full if the server reports more tokens for a longer one.
"""

import math
import threading
from contextlib import suppress
from typing import Any

from model_arms.backends.openai.chat_completion import ChatApi, ChatTurn, Messages
from model_arms.backends.openai.errors import BadRequestError, ContentFilterError, GenerationError
from model_arms.backends.openai.usage import bound_prompt_tokens
from model_arms.errors import ContextLengthError
from model_arms.pricing import TokenUsage

_PADDING_TEXT = " the"  # one token in any vocabulary
_MARGIN_TOKENS = 8  # for the cue that may follow a thought
_MAX_WORDS_PER_TOKEN = 3
_CONTEXT_HINT = "expected a longer context (for Ollama, set OLLAMA_CONTEXT_LENGTH)"


class TruncationGuard:
    def __init__(self, api: ChatApi, settings: dict[str, Any]) -> None:
        self._api, self._settings = api, settings
        self._verified_length: float = 0
        self._lock = threading.Lock()

    def bound_usage(self, messages: Messages, budget: int) -> TokenUsage:
        """Return the maximum usage of a turn together with the two requests that may check it."""
        prompt_length = bound_prompt_tokens(messages)
        padded_length = 3 * (prompt_length + budget + _MARGIN_TOKENS)
        return TokenUsage(prompt_length + padded_length, budget + 2 * self._api.min_budget)

    def check_turn(self, messages: Messages, turn: ChatTurn) -> None:
        """Raise ContextLengthError unless the prompt and its reply fit in the server's context together."""
        prompt_length, reply_length = turn.prompt_tokens, turn.sampled_tokens
        word_count = sum(len(message["content"].split()) for message in messages)
        if prompt_length * _MAX_WORDS_PER_TOKEN < word_count:
            raise ContextLengthError(
                f"The server truncated a prompt of {word_count} words to {prompt_length} tokens; "
                f"{_CONTEXT_HINT}"
            )
        # Some servers drop the start of the prompt when the reply exceeds the context.
        required_length = prompt_length + reply_length + _MARGIN_TOKENS
        with self._lock, suppress(ContentFilterError, GenerationError):
            # Doubling keeps these requests few. The exact length is the fallback, because some servers keep
            # much less than their limit once it is exceeded.
            for length in (2 * required_length, required_length):
                if self._verified_length < required_length:
                    measured_length = self._measure_padded_prompt(messages, length - prompt_length)
                    self._verified_length = max(self._verified_length, measured_length)
            if self._verified_length < required_length:
                raise ContextLengthError(
                    f"The server truncates a conversation at about {self._verified_length} tokens, too few "
                    f"for a prompt of at least {prompt_length} and its reply of {reply_length}; "
                    f"{_CONTEXT_HINT}"
                )

    def _measure_padded_prompt(self, messages: Messages, padding_length: int) -> float:
        """Return how many tokens the server reads once the last user message is padded."""
        padded_messages = [dict(message) for message in messages]
        user_message = next(message for message in reversed(padded_messages) if message["role"] == "user")
        user_message["content"] += _PADDING_TEXT * padding_length
        try:
            turn = self._api.request_turn(padded_messages, self._api.min_budget, self._settings)
        except ContentFilterError, GenerationError:
            raise
        except BadRequestError:  # a server that rejects long prompts does not truncate
            return math.inf
        return turn.prompt_tokens if turn.has_usage or turn.finish_reason != "length" else math.inf
