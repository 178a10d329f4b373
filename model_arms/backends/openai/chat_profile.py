"""What a chat server accepts and how it behaves. The aliases are the keys in the store."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

# They are sent explicitly, because a server fills in omitted fields from the model's own defaults.
NEUTRAL_PENALTIES = {
    "min_p": 0.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "repetition_penalty": 1.0,
}
# Self-hosted servers read the first field, OpenAI and Gemini the second, Anthropic and DeepSeek the third.
THINKING_OFF = {
    "chat_template_kwargs": {"enable_thinking": False},
    "reasoning_effort": "none",
    "thinking": {"type": "disabled"},
}
THINKING_ON = {
    "chat_template_kwargs": {"enable_thinking": True},
    "reasoning_effort": "medium",
    "thinking": {"type": "enabled"},
}
SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "seed")

ThinkingSupport = Literal["never", "unobserved", "on request", "hidden", "always"]
"""`unobserved`: a hosted model accepts a request to think, but did not think in the probe. It may
be adaptive. `hidden`: it thinks on request, but the server does not return the thought."""


class _StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class AcceptedParameters(_StoredModel):
    budget_field: str
    fields: list[str] = Field(alias="settings")

    def get_key(self) -> dict[str, Any]:
        """Return the part of store keys. It omits `thinking`, which earlier releases did not probe."""
        fields = [name for name in self.fields if name != "thinking"]
        return {"budget_field": self.budget_field, "settings": fields}

    def build_direct_settings(self, **sampling: Any) -> dict[str, Any]:
        """Return the accepted request fields for a turn with thinking off."""
        return select_fields({**THINKING_OFF, **NEUTRAL_PENALTIES, **sampling}, self.fields)


class ServerCapabilities(_StoredModel):
    """Probed once and stored, so that all replies of one identity are requested in the same way."""

    thinking: ThinkingSupport
    thinks_inline: bool
    thinking_fields: list[str] = Field(alias="thinking_settings")
    """The fields that the server accepts with thinking on."""
    thinking_switch: dict[str, Any] | None = None
    """The fields that turn thinking on. None in a profile of an earlier release, which is probed again."""
    counts_tokens: bool
    continuation_settings: dict[str, Any] | None = Field(alias="continuing")
    """The fields with which the server continues an assistant message, or None if it cannot."""
    ignored_fields: list[str] = Field(alias="ignored")
    unchecked_fields: list[str] = []
    samples_differ: bool


class ChatProfile(_StoredModel):
    owner: str | None
    size: int | None
    accepted_parameters: AcceptedParameters = Field(alias="takes")
    capabilities: ServerCapabilities = Field(alias="habits")


def select_fields(settings: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in names}
