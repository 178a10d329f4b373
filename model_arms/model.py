"""A model that studies query. Replies come from the store, and from a provider if they are not stored."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Self

from tqdm import tqdm

from model_arms.generation.backend import Backend
from model_arms.generation.chat_template import Tokenizer
from model_arms.pricing import CostLimit
from model_arms.providers.lookup import ReplyLookup
from model_arms.providers.provider import CostBound, Plan, Provider
from model_arms.providers.token_provider import TokenProvider
from model_arms.questions import Capability, Question, Reply
from model_arms.spec import DEFAULT_MODEL, ModelSpec
from model_arms.store import Store

__all__ = ["DEFAULT_MODEL", "Cost", "Model", "ModelSpec", "open_model"]


@dataclass(frozen=True)
class Cost:
    """The work that some questions need. Identical questions count once, and stored ones need no tokens."""

    calls: int
    stored: int
    prefill_tokens: int
    """An upper bound, which assumes that every thought uses its whole budget."""
    max_sampled_tokens: int
    dollars: CostBound | None = None
    """None if the model has no price."""


class Model:
    """A provider behind a store. The constructor builds one from a token-level backend.

    Args:
        store: Holds the replies.
        tokenizer: The model's tokenizer and chat template.
        load: Loads the backend, at the first question that has no stored reply.
        identity: Everything that can change a reply. It is hashed into every store key.
        provenance: The description of the model in reports.
        progress: The stream for progress bars; standard error by default.
    """

    def __init__(
        self,
        store: Store,
        tokenizer: Tokenizer,
        load: Callable[[], Backend],
        identity: Mapping[str, Any],
        provenance: Mapping[str, Any],
        progress: IO[str] | None = None,
    ) -> None:
        self._initialize_state(TokenProvider(store, tokenizer, load, identity, provenance), store, progress)

    @classmethod
    def from_provider(cls, provider: Provider[Any], store: Store, progress: IO[str] | None = None) -> Self:
        """Build a model from any provider.

        Args:
            provider: Generates the replies that are not stored.
            store: Holds the replies.
            progress: The stream for progress bars; standard error by default.

        Returns:
            A model that has loaded nothing yet.
        """
        model = cls.__new__(cls)
        model._initialize_state(provider, store, progress)
        return model

    def _initialize_state(self, provider: Provider[Any], store: Store, progress: IO[str] | None) -> None:
        self.provider, self._store, self._progress = provider, store, progress
        self.calls = 0
        self._attempted_keys: set[str] = set()  # a missing reply is retried once per instance

    @property
    def loads(self) -> int:
        return self.provider.loads

    def ask(
        self,
        questions: Iterable[Question],
        label: str = "",
        before_loading: Callable[[], None] = lambda: None,
    ) -> list[Reply]:
        """Answer the questions. Each reply is stored as it arrives, so an interrupted call resumes.

        Args:
            questions: The requests.
            label: The progress bar's label.
            before_loading: Called before any reply is generated.

        Returns:
            One reply for each question, in order.

        Raises:
            Unavailable: If the model lacks a capability that a question needs. No question has been sent.
        """
        questions = list(questions)
        if not questions:
            return []
        self.provider.resolve_identity(questions)
        lookup = ReplyLookup(self.provider, self._store, questions)
        while pending_plans := lookup.list_pending_plans(self._attempted_keys):
            before_loading()
            self._generate_replies(lookup, pending_plans, label)
        replies = [reply for reply in lookup.replies if reply is not None]
        self.provider.record_replies(questions, replies)
        return replies

    def get_stored_replies(self, questions: Iterable[Question]) -> list[Reply | None]:
        """Return each question's stored reply, or None, without loading weights or contacting a server."""
        return ReplyLookup(self.provider, self._store, questions).replies

    def cost(self, questions: Iterable[Question]) -> Cost:
        """Estimate the work that `ask` would do, without loading weights or contacting a server.

        Args:
            questions: The requests.

        Returns:
            The numbers of new and stored replies, and upper bounds on the tokens and the cost.
        """
        lookup = ReplyLookup(self.provider, self._store, questions)
        pending_plans = lookup.list_pending_plans(self._attempted_keys)
        stored = {plan.key: plan for plan in lookup.plans}
        for plan in pending_plans:
            del stored[plan.key]
        bounds = [plan.estimate_max_tokens() for plan in pending_plans]
        return Cost(
            calls=len(pending_plans),
            stored=len(stored),
            prefill_tokens=sum(bound.prefill for bound in bounds),
            max_sampled_tokens=sum(bound.sampled for bound in bounds),
            dollars=self.provider.estimate_max_cost(pending_plans, list(stored.values())),
        )

    def ensure_loaded(self, capability: Capability = "generation") -> None:
        """Load the backend now. Raises `Unavailable` if it lacks `capability`."""
        self.provider.ensure_loaded(capability)

    def provenance(self) -> dict[str, Any]:
        """Describe the model.

        Returns:
            The model's entry in a report: its name, revision, backend and warnings.
        """
        return self.provider.get_provenance()

    def close(self) -> None:
        """Release the backend. The store stays open, because the caller owns it."""
        self.provider.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _generate_replies(self, lookup: ReplyLookup, pending_plans: list[Plan], label: str) -> None:
        for capability in sorted({plan.question.capability for plan in pending_plans}):
            self.ensure_loaded(capability)
        stream, total = self._progress or sys.stderr, len({plan.key for plan in lookup.plans})
        progress_bar = tqdm(
            desc=label or None,
            initial=total - len(pending_plans),
            total=total,
            unit="reply",
            file=stream,
            delay=1,
            miniters=0,
            smoothing=0,  # replies arrive in bursts, so the mean rate predicts best
            mininterval=0.5 if stream.isatty() else 30,
        )
        # Each token refreshes the elapsed time, so that a long thought does not look like a hang.
        with (
            progress_bar,
            closing(lookup.generate_replies(pending_plans, on_token=partial(progress_bar.update, 0))) as keys,
        ):
            for key in keys:
                self.calls += 1
                self._attempted_keys.add(key)
                progress_bar.update()


def open_model(
    spec: ModelSpec, store: Store, progress: IO[str] | None = None, cost_limit: CostLimit | None = None
) -> Model:
    """Resolve a model's name and choose its backend.

    Args:
        spec: The model, and how to reach it.
        store: Holds the replies.
        progress: The stream for progress bars; standard error by default.
        cost_limit: The limit on the spending of all models that share it.

    Returns:
        A model. No weights are loaded and no server is contacted until it is asked a question.
    """
    from model_arms.backends.loading import open_provider  # slow to import

    return Model.from_provider(open_provider(spec, store, cost_limit), store, progress)
