"""Server errors, and the classification of each provider's error responses."""

import re
from typing import Any

from model_arms.errors import ContextLengthError, ModelError

_CONTENT_FILTER_CODES = {
    "bio_policy",
    "content_filter",
    "content_policy_violation",
    "cyber_policy",
    "data_inspection_failed",
    "invalid_prompt",
    "misalignment_policy_violation",
    "refusal",
}
# DeepSeek and OpenRouter give no code for these.
_CONTENT_FILTER_MESSAGE = re.compile(r"content exists risk|requires moderation|was flagged", re.IGNORECASE)
_CONTEXT_MESSAGE = re.compile(r"context[ _](length|size|window)|prompt is too long", re.IGNORECASE)


class TransientError(Exception):
    """A failure that a retry may not have."""

    def __init__(self, message: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class RejectionError(ModelError):
    """The server does not support the request, so a probe may try another form of it."""


class RetriesExhaustedError(ModelError):
    """Every attempt failed with a `TransientError`."""


class InvalidResponseError(RetriesExhaustedError, RejectionError):
    """Some servers answer an unsupported request with status 500, or with an invalid body and status 200."""


class BadRequestError(RejectionError):
    """The server answered with a client error."""


class PromptTooLongError(BadRequestError, ContextLengthError):
    pass


class ContentFilterError(BadRequestError):
    """The server blocked the prompt or the reply."""


class GenerationError(BadRequestError):
    """The server accepted the request, and then reported an error with status 200."""


class AuthenticationError(ModelError):
    pass


class QuotaError(ModelError):
    """The account has no credit. Unlike a rate limit, this does not pass with time."""


def find_error_object(content: Any) -> dict[str, Any] | None:
    """Return a body's error. Gemini wraps it in a list, and OpenRouter may put it in a choice."""
    match content:
        case {"error": dict(error)} | [{"error": dict(error)}] | {"choices": [{"error": dict(error)}]}:
            return error
        case {"choices": [{"finish_reason": "error"}]}:
            return {}
    return None


def classify_error(http_status: int, error: dict[str, Any], text: str) -> type[Exception]:
    """Return the exception class for a response with the error object `error` and the body `text`."""
    metadata = error["metadata"] if isinstance(error.get("metadata"), dict) else {}
    codes = {str(error.get("code")), str(error.get("type")), str(metadata.get("error_type"))}
    status = error["code"] if http_status == 200 and isinstance(error.get("code"), int) else http_status
    if status == 402 or "insufficient_quota" in codes:
        return QuotaError
    if codes & _CONTENT_FILTER_CODES or "flagged_input" in metadata or "reasons" in metadata:
        return ContentFilterError
    if status in (200, 400, 403) and _CONTENT_FILTER_MESSAGE.search(str(error.get("message", text))):
        return ContentFilterError
    if status in (200, 400, 413, 422) and _CONTEXT_MESSAGE.search(text):
        return PromptTooLongError
    if status in (408, 429):
        return TransientError
    if http_status == 200:
        return AuthenticationError if status == 401 else GenerationError
    if status in (401, 403):
        return AuthenticationError
    return TransientError if status >= 500 and status != 501 else BadRequestError
