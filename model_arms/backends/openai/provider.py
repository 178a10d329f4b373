"""A served model. It is queried with token ids if possible, and otherwise through its chat endpoint."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from depthwall.seeds import digest
from model_arms.backends.openai.chat import ChatEndpoint
from model_arms.backends.openai.client import Client
from model_arms.backends.openai.completions import TokenIdsUnsupportedError
from model_arms.backends.openai.completions_endpoint import CompletionsEndpoint
from model_arms.backends.openai.cost import CostTracker
from model_arms.backends.openai.errors import RetriesExhaustedError
from model_arms.backends.openai.model_list import ModelListing, fetch_listing
from model_arms.backends.openai.server_cache import AppendOnlyLog
from model_arms.backends.openai.weights import ServerState, WeightsMatch, WeightsRegistry
from model_arms.errors import ModelError, Unavailable
from model_arms.pricing import CostLimit
from model_arms.providers.provider import CostBound, Provider
from model_arms.questions import Capability, Question, Reply
from model_arms.spec import ModelSpec
from model_arms.store import Store

_OFFLINE_NOTE = (
    "This run replayed stored replies offline, so it did not check which model the server has now."
)


class ServerProvider(Provider[Any]):
    """Until the first question is asked, the endpoint and the weights are those of the last run."""

    def __init__(self, spec: ModelSpec, store: Store, cost_limit: CostLimit | None = None) -> None:
        self._spec, self._store = spec, store
        self._client = Client(spec, cost_limit)
        self._address = digest(self._client.url)
        self._backend_log = AppendOnlyLog(store, "backend", spec.name, spec.tokenizer is None)
        self._backend_history = self._backend_log.load_entries()
        self._listing: ModelListing | None = None
        self._weights_match: WeightsMatch | None = None
        self._is_verified = False
        self._unavailable_reasons: dict[Capability, str] = {}  # so that a failed probe is not repeated
        self._base_model_endpoint: CompletionsEndpoint | None = None
        self.retries_missing = not spec.offline
        self._select_endpoint(self._guess_endpoint())
        self._costs = CostTracker(spec, self._client, self._registry.records[self._weights_index].owner)

    def resolve_identity(self, questions: Sequence[Question]) -> None:
        if self._spec.offline or self._is_verified:
            return
        if (
            self._listing is None
            and self._base_model_endpoint
            and any(question.likelihood for question in questions)
        ):
            self._select_endpoint(self._base_model_endpoint)
        listing, previous = self._fetch_listing(), self._weights_match
        match = self._registry.identify_weights(self._get_server_state(listing), questions)
        self._select_weights(match.weights_index)
        if isinstance(self._endpoint, ChatEndpoint):
            self._endpoint.record_address()
        if self._spec.backend != "chat":
            self._backend_log.append({"address": self._address, "backend": self._endpoint.backend})
        if previous is not None and previous.weights_index != match.weights_index:
            raise ModelError(
                f"{match.description} The change was detected during the run; expected one model "
                "throughout. Run it again"
            )
        self._weights_match = match
        # An earlier release kept no reference questions, so its replies are checked when they are needed.
        has_history = bool(self._backend_history) or self._spec.backend == "chat"
        self._is_verified = bool(match.description) or not (has_history and self._registry.is_new)

    def create_plan(self, question: Question) -> Any:
        return self._provider.create_plan(question)

    def ensure_loaded(self, capability: Capability = "generation") -> None:
        if capability in self._unavailable_reasons:
            raise Unavailable(self._unavailable_reasons[capability])
        # The log holds why the capability was unavailable, so that an offline run ends as the last one did.
        if self._spec.offline:
            reasons = self._get_capability_log(capability).load_entries()
            if reasons and reasons[-1]:
                raise Unavailable(reasons[-1])
            raise ModelError(
                f"--offline is set, but the store in {self._store.directory} lacks some replies of "
                f"{self._spec.name!r}; expected a finished run. Run without --offline to request them"
            )
        if self._weights_match is None:
            self.resolve_identity([])
        self._client.open()
        log = self._get_capability_log(capability)
        try:
            self._provider.ensure_loaded(capability)
        except Unavailable as error:
            log.append(self._unavailable_reasons.setdefault(capability, str(error)))
            raise
        log.append(None)

    def generate_replies(self, plans: Sequence[Any], on_token: Callable[[], object]) -> Generator[Reply]:
        for reply in self._provider.generate_replies(plans, on_token):
            yield (
                reply
                if reply.served_by
                else replace(reply, served_by=self._client.served_model_tracker.last_served_by or None)
            )

    def record_replies(self, questions: Sequence[Question], replies: Sequence[Reply]) -> None:
        self._provider.record_replies(questions, replies)
        self._costs.record_replies(replies)
        if not self._spec.offline:
            answered_questions = (
                question
                for question, reply in zip(questions, replies, strict=True)
                if not reply.missing_reason
            )
            self._registry.update_record(
                self._weights_index, self._client.served_model_tracker.fingerprints, answered_questions
            )

    def estimate_max_cost(
        self, pending_plans: Sequence[Any], stored_plans: Sequence[Any]
    ) -> CostBound | None:
        return self._costs.estimate_max_cost(pending_plans, stored_plans)

    def get_provenance(self) -> dict[str, Any]:
        record = self._registry.records[self._weights_index]
        return self._provider.get_provenance() | {
            "revision": self._spec.version,
            "server": self._client.url,
            "device": None,
            "dtype": None,
            "extra_body": dict(self._spec.extra_body),
            "api_key_env": self._spec.api_key_env,
            "offline": self._spec.offline,
            "weights_index": self._weights_index,
            "served_model": record.version.get("model"),
            "system_fingerprints": record.fingerprints,
            "providers": sorted(self._client.served_model_tracker.providers),
            "cost": self._costs.summarize_cost(),
            "unhonoured": self._endpoint.list_warnings(self._weights_index),
            "notes": self._list_notes(),
        }

    def needs_exclusive_memory(self) -> bool:
        return False

    def close(self) -> None:
        self._client.close()

    def _list_notes(self) -> list[str]:
        notes = [_OFFLINE_NOTE] if self._spec.offline else []
        if self._weights_match and self._weights_match.description:
            notes.append(self._weights_match.description)
        other_urls = self._registry.records[self._weights_index].last_used.keys() - {self._client.url}
        if other_urls:
            notes.append(f"Stored replies may have been generated at {', '.join(sorted(other_urls))}.")
        return notes

    def _get_capability_log(self, capability: Capability) -> AppendOnlyLog:
        name = "lacks" if capability == "readout" else f"lacks {capability}"
        return AppendOnlyLog(self._store, name, self._endpoint.get_identity(self._weights_index))

    def _get_server_state(self, listing: ModelListing) -> ServerState:
        served_model = self._client.served_model_tracker
        version = {
            "model": served_model.model,
            "digest": listing.digest,
            "root": listing.root,
            "size": listing.size,
        }
        is_known_address = any(entry["address"] == self._address for entry in self._backend_history)
        if isinstance(self._endpoint, ChatEndpoint):
            is_known_address = self._endpoint.is_known_address
        return ServerState(
            url=self._client.url,
            version={field: str(value) for field, value in version.items() if value},
            owner=listing.owner,
            fingerprints=served_model.fingerprints,
            is_identified=bool(self._spec.version or listing.digest),
            is_known_address=is_known_address,
        )

    def _fetch_listing(self) -> ModelListing:
        self._client.open()
        if self._listing is None:
            try:
                listing = fetch_listing(self._client, self._spec.name)
                self._costs.start_metering(listing.owner)
                self._select_endpoint(self._connect_endpoint(listing))
            except RetriesExhaustedError as error:
                raise ModelError(
                    f"{error}; expected a reachable server. To replay stored replies, pass --offline"
                ) from error
            self._listing, self.loads = listing, 1
        return self._listing

    def _connect_endpoint(self, listing: ModelListing) -> ChatEndpoint | CompletionsEndpoint:
        try:
            self._endpoint.connect(listing)
        except TokenIdsUnsupportedError as error:
            if self._spec.backend is not None or (error.is_transient and self._has_accepted_token_ids()):
                raise
            endpoint = ChatEndpoint(self._spec, self._client, self._store)
            try:
                endpoint.connect(listing)
            except ModelError as chat_error:
                raise ModelError(". ".join(dict.fromkeys(map(str, (error, chat_error))))) from chat_error
            return endpoint
        return self._endpoint

    def _guess_endpoint(self) -> ChatEndpoint | CompletionsEndpoint:
        spec, arguments = self._spec, (self._spec, self._client, self._store)
        backends = [entry["backend"] for entry in self._backend_history if entry["address"] == self._address]
        if spec.backend == "chat" or (spec.backend is None and backends[-1:] == ["chat"]):
            return ChatEndpoint(*arguments)
        if spec.backend == "openai" or spec.tokenizer or self._has_accepted_token_ids():
            return CompletionsEndpoint(*arguments)
        # A name such as "llama3:8b" is the server's own, so the Hub is not queried.
        if "/" not in spec.name and not Path(spec.name).expanduser().is_dir():
            return ChatEndpoint(*arguments)
        try:
            endpoint = CompletionsEndpoint(*arguments)
        except ModelError:
            return ChatEndpoint(*arguments)
        if endpoint.has_chat_template:
            return endpoint
        # The server may have a template of its own, so token ids are used only for likelihoods.
        self._base_model_endpoint = endpoint
        return ChatEndpoint(*arguments)

    def _has_accepted_token_ids(self) -> bool:
        return any(entry["backend"] == "openai" for entry in self._backend_history)

    def _select_endpoint(self, endpoint: ChatEndpoint | CompletionsEndpoint) -> None:
        self._endpoint = endpoint
        self._registry = WeightsRegistry(
            self._store, digest(endpoint.get_identity(0)), endpoint.create_provider
        )
        self._select_weights(self._registry.get_last_index(self._client.url))

    def _select_weights(self, index: int) -> None:
        self._weights_index = index
        self._provider: Provider[Any] = self._endpoint.create_provider(index, self._store)
        self.capabilities = self._provider.capabilities
