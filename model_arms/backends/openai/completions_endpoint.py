"""A server's /completions endpoint, as a source of token-level providers."""

import json
from typing import Any

from model_arms.backends.openai.client import Client
from model_arms.backends.openai.completions import ServerBackend
from model_arms.backends.openai.model_list import ModelListing
from model_arms.backends.openai.server_cache import WarningLog
from model_arms.backends.prepared import get_package_versions, redact_private_values
from model_arms.errors import ModelError
from model_arms.generation.model_source import resolve_model_source
from model_arms.generation.tokenizer import PretrainedTokenizer
from model_arms.providers.token_provider import TokenProvider
from model_arms.spec import ModelSpec
from model_arms.store import Store


class CompletionsEndpoint:
    backend = "openai"

    def __init__(self, spec: ModelSpec, client: Client, store: Store) -> None:
        try:
            source = resolve_model_source(spec.tokenizer or spec.name, store)
        except ModelError as error:
            if spec.tokenizer:
                raise
            raise ModelError(
                f"The served model {spec.name!r} has no known tokenizer; expected --tokenizer NAME, or"
                f" --backend chat: {error}"
            ) from error
        self._spec, self._client, self._source = spec, client, source
        self._tokenizer = PretrainedTokenizer(source, spec.trust_remote_code)
        self.has_chat_template = self._tokenizer.has_chat_template
        # The location of a Hub model is its name without @REVISION.
        self._served_name = source.location if source.commit and not spec.tokenizer else spec.name
        self._warnings = WarningLog(store, self._get_key_fields(0))
        self._backend: ServerBackend  # set by `connect`

    def get_identity(self, weights_index: int) -> str:
        return json.dumps(self._get_key_fields(weights_index), sort_keys=True)

    def connect(self, listing: ModelListing) -> None:
        self._backend = ServerBackend(
            self._client, self._served_name, self._tokenizer, listing, self._warnings
        )

    def list_warnings(self, weights_index: int) -> list[str]:
        return self._warnings.list_warnings()

    def create_provider(self, weights_index: int, thought_store: Store) -> TokenProvider:
        provenance = {
            "model": redact_private_values(self._served_name),
            "tokenizer": self._source.name,
            "backend": self.backend,
            "tokenizer_revision": self._source.revision,
            "versions": get_package_versions("transformers"),
        }
        identity = self._get_key_fields(weights_index)
        return TokenProvider(thought_store, self._tokenizer, lambda: self._backend, identity, provenance)

    def _get_key_fields(self, weights_index: int) -> dict[str, Any]:
        fields = {
            "backend": self.backend,
            "model": self._spec.name,
            "tokenizer_revision": self._source.revision,
        }
        return fields | self._spec.get_key_fields(weights_index)
