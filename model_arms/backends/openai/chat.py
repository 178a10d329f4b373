"""The chat backend: any server with /chat/completions, and no tokenizer.

A reply depends on the server's template and on the fields that it accepts, so store keys include its profile.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from typing import Any

from depthwall.seeds import digest
from model_arms.backends.openai.chat_completion import ChatApi
from model_arms.backends.openai.chat_plan import ChatPlan
from model_arms.backends.openai.chat_profile import AcceptedParameters, ChatProfile
from model_arms.backends.openai.chat_session import ChatSession
from model_arms.backends.openai.client import Client
from model_arms.backends.openai.model_list import ModelListing
from model_arms.backends.openai.probe import ChatProbe
from model_arms.backends.openai.server_cache import AppendOnlyLog, WarningLog
from model_arms.backends.prepared import redact_private_values
from model_arms.errors import ModelError
from model_arms.providers.concurrency import map_concurrently
from model_arms.providers.provider import Provider
from model_arms.questions import Capability, Question, Reply
from model_arms.spec import ModelSpec
from model_arms.store import Store

_DEFAULT_CONCURRENCY = 16  # Ollama answers one request at a time, and the rest must not time out in its queue


class ChatEndpoint:
    """Until `connect` is called, it assumes the profile last seen at this URL, or else at any."""

    backend = "chat"

    def __init__(self, spec: ModelSpec, client: Client, store: Store) -> None:
        self._spec, self._client, self._store = spec, client, store
        self._log = AppendOnlyLog(store, "chat", spec.name, *filter(None, [spec.get_key_fields()]))
        self._address = digest(client.url)
        self._probe: ChatProbe | None = None
        self._sessions: dict[str, ChatSession] = {}
        self._listing = ModelListing()

        entries = self._log.load_entries()
        local_entries = [entry for entry in entries if entry["address"] == self._address]
        self.is_known_address = bool(local_entries)
        self._server_identity: tuple[str | None, int | None, AcceptedParameters] | None = None
        if entries:
            profile = ChatProfile.model_validate((local_entries or entries)[-1]["profile"])
            self._server_identity = profile.owner, profile.size, profile.accepted_parameters

    def get_identity(self, weights_index: int) -> str:
        if self._server_identity is None:
            return ""
        owner, size, accepted_parameters = self._server_identity
        extra_fields = filter(None, [self._spec.get_key_fields(weights_index)])
        return digest("chat", self._spec.name, owner, size, accepted_parameters.get_key(), *extra_fields)

    def connect(self, listing: ModelListing) -> None:
        previous = None
        if (
            self._server_identity
            and self.is_known_address
            and self._server_identity[:2] == (listing.owner, listing.size)
        ):
            previous = self._server_identity[2]
        self._probe = ChatProbe(ChatApi(self._client, self._spec.name), listing, previous)
        self._server_identity, self._listing = (
            (listing.owner, listing.size, self._probe.accepted_parameters),
            listing,
        )

    def list_warnings(self, weights_index: int) -> list[str]:
        return WarningLog(self._store, self.get_identity(weights_index)).list_warnings()

    def record_address(self) -> None:
        if profile := self._load_profile(self.get_identity(0)):
            self._log.append({"address": self._address, "profile": profile.model_dump()})

    def create_provider(self, weights_index: int, thought_store: Store) -> ChatProvider:
        identity = self.get_identity(weights_index)
        profile = self._load_profile(identity)
        if self._probe and identity not in self._sessions:
            if profile is None or profile.capabilities.thinking_switch is None:
                profile = self._probe_profile(self._probe, identity, profile)
            add_warning = WarningLog(self._store, identity).add_warning
            self._sessions[identity] = ChatSession(
                self._probe.api, profile, self._listing.context, add_warning
            )
        return ChatProvider(
            redact_private_values(self._spec.name),
            identity,
            profile,
            self._sessions.get(identity),
            thought_store,
            self._client.settings.concurrency,
            self._listing.slot_count,
        )

    def _load_profile(self, identity: str) -> ChatProfile | None:
        text = self._store.get("chat profile", identity)
        return ChatProfile.model_validate_json(text) if text else None

    def _probe_profile(self, probe: ChatProbe, identity: str, previous: ChatProfile | None) -> ChatProfile:
        assert self._server_identity is not None
        capabilities = probe.probe_capabilities(previous.capabilities if previous else None)
        profile = ChatProfile(
            owner=self._server_identity[0],
            size=self._server_identity[1],
            takes=probe.accepted_parameters,
            habits=capabilities,
        )
        self._store.replace_many("chat profile", {identity: profile.model_dump_json()})
        return profile


@dataclass(eq=False)
class ChatProvider(Provider[ChatPlan]):
    _name: str
    _identity: str
    _profile: ChatProfile | None
    _session: ChatSession | None
    _thought_store: Store
    _concurrency: int | None
    _slot_count: int | None

    capabilities = frozenset({"generation", "readout"})

    def __post_init__(self) -> None:
        # Until the server is probed, the most expensive case is assumed.
        self._thinking_support = self._profile.capabilities.thinking if self._profile else "on request"
        is_known = self._profile is not None and self._thinking_support != "unobserved"
        self._thinking_mode = self._thinking_support != "never" if is_known else None

    def create_plan(self, question: Question) -> ChatPlan:
        return ChatPlan(question, self._thinking_support, self._identity)

    def ensure_loaded(self, capability: Capability = "generation") -> None:
        super().ensure_loaded(capability)
        if capability == "readout":
            self._get_session().require_readouts()

    def generate_replies(self, plans: Sequence[ChatPlan], on_token: Callable[[], object]) -> Generator[Reply]:
        """Send each prompt's samples one after another, so that the server prefills the prompt once."""
        groups = [list(group) for _, group in groupby(sorted(plans, key=_get_prompt), key=_get_prompt)]
        # More concurrent prompts than slots would evict each other between samples.
        slot_count = self._slot_count if len(groups) < len(plans) else None
        concurrency = self._concurrency or slot_count or _DEFAULT_CONCURRENCY
        max_length = -(-len(plans) // concurrency)  # a few large groups must not leave the server idle
        queue = deque(deque(batch) for group in groups for batch in batched(group, max_length, strict=False))
        session = self._get_session()

        def generate_next_reply(group: deque[ChatPlan]) -> Reply:
            return session.generate_reply(group.popleft(), self._thought_store)

        for group, reply in map_concurrently(generate_next_reply, queue, concurrency):
            if group:
                queue.appendleft(group)
            yield reply

    def record_replies(self, questions: Sequence[Question], replies: Sequence[Reply]) -> None:
        pairs = zip(questions, replies, strict=True)
        if counts := [reply.thinking_tokens for question, reply in pairs if question.thinking == "native"]:
            self._thinking_mode = self._thinking_mode or any(counts)

    def get_provenance(self) -> dict[str, Any]:
        provenance = {"model": self._name, "tokenizer": None, "backend": "chat", "tokenizer_revision": None}
        return provenance | {"versions": {}, "thinking_mode": self._thinking_mode}

    def _get_session(self) -> ChatSession:
        if self._session is None:
            raise ModelError(
                f"The chat endpoint of {self._name!r} is not connected; expected `connect` first"
            )
        return self._session


def _get_prompt(plan: ChatPlan) -> tuple[str, str]:
    """In this order, prompts with a common prefix are adjacent."""
    return plan.question.system or "", plan.question.transcript
