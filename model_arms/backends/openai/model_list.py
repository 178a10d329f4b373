"""A model's entry in the server's /models list."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, PositiveInt, ValidationError

from depthwall.seeds import digest
from depthwall.text import escape_unprintable
from model_arms.backends.openai.client import Client
from model_arms.backends.openai.errors import AuthenticationError, BadRequestError, RetriesExhaustedError
from model_arms.errors import ModelError

_LISTING_ATTEMPTS = 4  # a mistyped URL should fail in seconds
_OLLAMA_OWNER, _LLAMA_CPP_OWNER = "library", "llamacpp"
SELF_HOSTED_OWNERS = (_OLLAMA_OWNER, _LLAMA_CPP_OWNER, "vllm", "sglang")


class _LlamaCppMetadata(BaseModel):
    n_ctx: int | None = None
    size: int | None = None


class _ListedModel(BaseModel):
    id: str
    aliases: list[str] | None = None
    owned_by: str | None = None
    root: str | None = None
    """vLLM's and SGLang's path or Hub name of the weights."""
    max_model_len: int | None = None
    meta: _LlamaCppMetadata | None = None


class _ModelList(BaseModel):
    data: list[_ListedModel]


class _OllamaTag(BaseModel):
    name: str
    digest: str


class _OllamaTags(BaseModel):
    models: list[_OllamaTag]


class _LlamaCppProperties(BaseModel):
    total_slots: PositiveInt


@dataclass(frozen=True)
class ModelListing:
    context: int | None = None
    owner: str | None = None
    """Server programs put their own name here."""
    size: int | None = None
    """The size of the weights in bytes."""
    digest: str | None = None
    """Ollama's content hash of the model."""
    root: str | None = None
    """A hash of the location of the weights, which may be a private path."""
    slot_count: int | None = None
    """How many prompts the server keeps cached, if it keeps one per slot."""
    other_names: tuple[str, ...] | None = None
    """The listed names, if the server has a list and the model is not on it."""


def fetch_listing(client: Client, name: str) -> ModelListing:
    try:
        models = client.request_endpoint("models", None, _parse_model_list, _LISTING_ATTEMPTS)
    except BadRequestError, AuthenticationError:  # the list is optional, and a key may not cover it
        models = None
    if models is None:
        return ModelListing()
    for model in models:
        if name in (model.id, model.id.removesuffix(":latest"), *(model.aliases or ())):
            metadata = model.meta or _LlamaCppMetadata()
            return ModelListing(
                context=model.max_model_len or metadata.n_ctx,
                owner=model.owned_by,
                size=metadata.size,
                digest=_fetch_ollama_digest(client, model.id) if model.owned_by == _OLLAMA_OWNER else None,
                root=digest(model.root)[:16] if model.root else None,
                slot_count=_fetch_slot_count(client, model.owned_by),
            )
    return ModelListing(other_names=tuple(model.id for model in models))


def create_unknown_model_error(client: Client, name: str, other_names: tuple[str, ...]) -> ModelError:
    names = escape_unprintable(", ".join(other_names[:8])) or "no model"
    return ModelError(f"The server at {client.url} serves {names}, not {name}; expected one of its names")


def _parse_model_list(content: Any) -> list[_ListedModel] | None:
    try:
        return _ModelList.model_validate(content).data
    except ValidationError:
        return None


def _fetch_slot_count(client: Client, owner: str | None) -> int | None:
    if owner == _LLAMA_CPP_OWNER:
        with suppress(BadRequestError, AuthenticationError, RetriesExhaustedError):
            return client.request_endpoint(
                "../props", None, _LlamaCppProperties.model_validate, attempts=1
            ).total_slots
    return 1 if owner == _OLLAMA_OWNER else None  # Ollama's default; it does not report the setting


def _fetch_ollama_digest(client: Client, name: str) -> str | None:
    with suppress(BadRequestError, AuthenticationError, RetriesExhaustedError):
        tags = client.request_endpoint("../api/tags", None, _OllamaTags.model_validate, attempts=1)
        return next((tag.digest for tag in tags.models if tag.name == name), None)
    return None
