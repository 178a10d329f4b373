"""One request to /chat/completions, and its response in a form common to all servers."""

import json
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field

from model_arms.backends.openai.client import Client
from model_arms.backends.openai.errors import BadRequestError, TransientError
from model_arms.backends.openai.logprobs import SampledToken
from model_arms.backends.openai.usage import ReportedUsage, parse_served_by
from model_arms.dialects import split_thought
from model_arms.providers.provider import estimate_prompt_tokens, estimate_tokens

Messages = list[dict[str, str]]
FinishReason = Literal["stop", "length", "refused", "tool_call", "error"]

_FINISH_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "sensitive"), "refused"),
    **dict.fromkeys(("tool_calls", "function_call", "function_call_filter"), "tool_call"),
}
_BUDGET_EXHAUSTED_MESSAGE = "model output limit was reached"  # OpenAI's 400, if a thought uses all tokens
_MAX_FRAMING_TOKENS = 8


class _ContentPart(BaseModel):
    text: str = ""
    thinking: str | list[_ContentPart] = ""


class _Message(BaseModel):
    content: str | list[_ContentPart] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[Any] | None = None


class _Logprobs(BaseModel):
    content: list[SampledToken] | None = None


class _Choice(BaseModel):
    message: _Message | None = None
    """Gemini omits it from a blocked choice."""
    finish_reason: str
    logprobs: _Logprobs | None = None


class _Response(BaseModel):
    choices: Annotated[list[_Choice], Field(min_length=1, max_length=1)]
    usage: ReportedUsage | None = None


@dataclass(frozen=True)
class ChatTurn:
    thought: str
    answer: str | None
    """None if the thought never closed."""
    finish_reason: FinishReason
    prompt_tokens: int
    sampled_tokens: int = 0
    thinking_tokens: int = 0
    """Positive with an empty `thought` if the server hides it."""
    has_usage: bool = False
    """If False, the token counts are estimates."""
    has_inline_thought: bool = False
    """The thought was in the content, and not in a separate field."""
    logprobs: list[SampledToken] = field(default_factory=list)
    cached_tokens: int = 0
    served_by: dict[str, str] | None = None
    error: str | None = None

    @property
    def is_missing(self) -> bool:
        is_blank = not (self.thinking_tokens or (self.answer or "").strip())
        return self.finish_reason not in ("stop", "length") or (self.finish_reason == "stop" and is_blank)

    def to_json(self) -> str:
        return json.dumps({key: getattr(self, name) for key, name in _STORED_FIELDS.items()})

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored_fields = json.loads(text)
        return cls(**{name: stored_fields[key] for key, name in _STORED_FIELDS.items()})


# The stored key of each attribute.
_STORED_FIELDS = {
    "thought": "thought",
    "answer": "answer",
    "finish": "finish_reason",
    "prompt_tokens": "prompt_tokens",
    "sampled_tokens": "sampled_tokens",
    "thinking_tokens": "thinking_tokens",
    "counted": "has_usage",
    "inline": "has_inline_thought",
}


@dataclass(frozen=True)
class ChatApi:
    """The /chat/completions endpoint of one model."""

    client: Client
    name: str
    budget_field: str = "max_tokens"
    min_budget: int = 16
    """A token budget that the server is known to accept."""

    def request_turn(
        self, messages: Messages, budget: int, settings: dict[str, Any], attempts: int | None = None
    ) -> ChatTurn:
        body = {"model": self.name, "messages": messages, self.budget_field: budget, **settings}
        try:
            return self.client.request_endpoint(
                "chat/completions", body, partial(_parse_turn, body), attempts
            )
        except BadRequestError as error:
            if _BUDGET_EXHAUSTED_MESSAGE not in str(error):
                raise
            return ChatTurn("", None, "length", estimate_prompt_tokens(messages), budget, budget)


def _parse_turn(body: dict[str, Any], content: Any) -> ChatTurn:
    response = _Response.model_validate(content)
    (choice,), usage = response.choices, response.usage or ReportedUsage()
    # Gemini appends the cause, as in "content_filter: PROHIBITED_CONTENT".
    finish_reason = _FINISH_REASONS.get(choice.finish_reason.partition(":")[0])
    if finish_reason is None:
        raise TransientError(
            f"a malformed response (finish_reason={choice.finish_reason!r:.40}); expected one such as 'stop'",
            200,
        )
    message = choice.message or _Message()
    if message.refusal or message.tool_calls:
        finish_reason = "refused" if message.refusal else "tool_call"

    separate_thought, text = _extract_texts(message)
    inline_thought, answer = split_thought(text)
    thought = separate_thought + inline_thought if (separate_thought + inline_thought).strip() else ""
    sampled_tokens = usage.sampled_tokens or estimate_tokens([separate_thought + text])
    thinking_tokens = usage.thinking_tokens
    if (separate_thought or thinking_tokens) and not text and finish_reason == "length":
        answer = None
    if answer is None:
        thinking_tokens = sampled_tokens
    elif thought and not thinking_tokens:  # few servers count them separately
        thinking_tokens = -(-sampled_tokens * len(thought) // len(separate_thought + text))
    elif not thinking_tokens and _has_uncounted_thought(body, text, sampled_tokens):
        thinking_tokens = sampled_tokens - estimate_tokens([text])
    return ChatTurn(
        thought,
        answer,
        finish_reason,
        prompt_tokens=usage.prompt_tokens or estimate_prompt_tokens(body["messages"]),
        sampled_tokens=sampled_tokens,
        thinking_tokens=thinking_tokens,
        has_usage=bool(usage.prompt_tokens),
        has_inline_thought=bool(inline_thought.strip()),
        logprobs=(choice.logprobs or _Logprobs()).content or [],
        cached_tokens=usage.cached_tokens,
        served_by=parse_served_by(content) or None,
        error=(message.refusal or choice.finish_reason) if finish_reason == "refused" else None,
    )


def _has_uncounted_thought(body: dict[str, Any], text: str, sampled_tokens: int) -> bool:
    """Anthropic neither returns nor itemizes a thought. It shows as more tokens than the text has bytes."""
    match body.get("thinking"):
        case {"budget_tokens": _} | {"type": "adaptive"}:
            return sampled_tokens > len(text.encode(errors="replace")) + _MAX_FRAMING_TOKENS
    return False


def _extract_texts(message: _Message) -> tuple[str, str]:
    """Return the thought that the server separated, and the content."""
    if not isinstance(message.content, list):
        return message.reasoning or message.reasoning_content or "", message.content or ""
    thoughts = [part.thinking for part in message.content]
    thought = "".join(part if isinstance(part, str) else _join_parts(part) for part in thoughts)
    return thought, _join_parts(message.content)


def _join_parts(parts: list[_ContentPart]) -> str:
    return "".join(part.text for part in parts)
