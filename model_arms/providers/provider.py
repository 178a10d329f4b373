"""The provider interface. A provider generates the replies that the store lacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from model_arms.errors import Unavailable
from model_arms.questions import Capability, Question, Reply, TokenBound

CHARACTERS_PER_TOKEN = 3  # for estimates, where there is no tokenizer


class CostBound(NamedTuple):
    """Upper bounds in US dollars."""

    pending_cost: float
    stored_cost: float
    """What the stored replies would cost again, if the server's model has changed."""
    overhead: float
    """The probes and repeated requests, which a run needs once per model."""
    price_source: str


class Plan(Protocol):
    """How a provider will send one question."""

    question: Question
    key: str
    """The reply's store key."""

    def get_follow_up(self, reply: Reply) -> Plan | None:
        """Return another plan for the question, if `reply` shows that it must be sent differently."""
        return None

    def estimate_max_tokens(self) -> TokenBound: ...


class Provider[PlanT: Plan](ABC):
    """The base class of all providers. For a model of your own, subclass `MessageProvider`.

    Only `resolve_identity`, `ensure_loaded` and `generate_replies` may load weights or contact a server.
    """

    capabilities: frozenset[Capability] = frozenset({"generation"})
    retries_missing = True
    """Whether a stored reply that is missing is requested again in a later run."""
    loads = 0
    """How many times the weights were loaded or the server was connected to."""

    @abstractmethod
    def create_plan(self, question: Question) -> PlanT: ...

    @abstractmethod
    def generate_replies(self, plans: Sequence[PlanT], on_token: Callable[[], object]) -> Generator[Reply]:
        """Yield each reply as it arrives, with its plan's key as its id. The caller stores it."""

    @abstractmethod
    def get_provenance(self) -> dict[str, Any]:
        """Describe the model for the report. The keys `model` and `backend` are required."""

    def resolve_identity(self, questions: Sequence[Question]) -> None:  # noqa: B027
        """Determine the identity in the store keys, before the replies to `questions` are looked up."""

    def ensure_loaded(self, capability: Capability = "generation") -> None:
        """Prepare to generate. Raises `Unavailable` if the model lacks `capability`."""
        if capability not in self.capabilities:
            raise Unavailable(
                f"Model {self.get_provenance()['model']!r} lacks the capability {capability!r}; "
                f"expected a question that needs only {sorted(self.capabilities)}"
            )

    def record_replies(self, questions: Sequence[Question], replies: Sequence[Reply]) -> None:  # noqa: B027
        """Observe the replies that a run received, stored ones included."""

    def estimate_max_cost(
        self, pending_plans: Sequence[Plan], stored_plans: Sequence[Plan]
    ) -> CostBound | None:
        """Return None if the model has no price."""
        return None

    def needs_exclusive_memory(self) -> bool:
        """Return whether the run's other models must be unloaded before this one generates."""
        return True

    def close(self) -> None:  # noqa: B027
        """Release weights and connections. A later request may load them again."""


def estimate_tokens(texts: Iterable[str]) -> int:
    return sum(-(-len(text) // CHARACTERS_PER_TOKEN) for text in texts)


def estimate_prompt_tokens(messages: Iterable[dict[str, str]]) -> int:
    return estimate_tokens(message["content"] for message in messages)
