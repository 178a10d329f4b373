"""Which model to query, and how to reach it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from model_arms.errors import ModelError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SERVER_BACKENDS = ("openai", "chat")
BACKENDS = ("vllm", "transformers", *SERVER_BACKENDS)
_RESERVED_FIELDS = {
    "model",
    "messages",
    "prompt",
    "max_tokens",
    "max_completion_tokens",
    "n",
    "seed",
    "stream",
}


@dataclass(frozen=True)
class ModelSpec:
    """A model and its backend. Each attribute is a constructor argument."""

    name: str = DEFAULT_MODEL
    """A Hub NAME, NAME@REVISION or a directory. With a server, the served name."""
    backend: str | None = None
    """With a server, None means `openai` if it accepts token ids and the tokenizer is known, else `chat`.
    Without one, it means `vllm` if that is installed and there is a GPU, else `transformers`."""
    server: str | None = field(default=None, repr=False)  # it may contain a password
    tokenizer: str | None = None
    """The source of the tokenizer and chat template, if it is not `name`."""
    engine_args: Mapping[str, Any] = field(default_factory=dict)
    trust_remote_code: bool = False
    """Whether to run the Python code that comes with the model."""
    api_key_env: str | None = None
    """The environment variable that holds the server's key."""
    version: str | None = None
    """The user's identifier of the served weights."""
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    """Fields that are added to every request to the server, and override depthwall's."""
    price: tuple[float, float] | None = None
    """US dollars per million input tokens and per million output tokens. None means the list price."""
    offline: bool = False
    """Whether to replay stored replies without contacting the server."""

    def __post_init__(self) -> None:
        if self.version is not None and not (isinstance(self.version, str) and self.version):
            raise ModelError(f"Invalid version={self.version!r}; expected a non-empty string")
        try:
            json.dumps({**self.extra_body}, sort_keys=True, allow_nan=False)
        except TypeError, ValueError:
            raise ModelError(f"Invalid extra_body={self.extra_body!r:.80}; expected a JSON object") from None
        if reserved_fields := sorted(self.extra_body.keys() & _RESERVED_FIELDS):
            raise ModelError(
                f"extra_body sets {reserved_fields}, which depthwall sets; expected other fields"
            )

    def get_key_fields(self, weights_index: int = 0) -> dict[str, Any]:
        """Return the optional fields of a served model's store keys. Earlier releases had none."""
        fields = {"version": self.version, "extra_body": dict(self.extra_body), "weights": weights_index}
        return {name: value for name, value in fields.items() if value}
