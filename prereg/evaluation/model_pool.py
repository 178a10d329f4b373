"""The models of a run. Each is opened on first use, and unloaded only if another needs its memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import IO

from depthwall.errors import DepthwallError
from model_arms.model import Model, open_model
from model_arms.pricing import CostLimit
from model_arms.questions import Reply
from model_arms.store import Store
from prereg.evaluation.queries import ModelChoice, Query

MAX_CONDITIONS_IN_LABEL = 3


@dataclass
class ModelPool:
    progress: IO[str]
    get_custom_model: Callable[[ModelChoice, Store], Model | None]
    """Returns the model that a hook supplies, if any."""
    cost_limit: CostLimit | None = None
    open_models: dict[tuple[object, ...], Model] = field(default_factory=dict)

    def get(self, choice: ModelChoice, store: Store) -> Model:
        key = (choice.name, repr(choice.spec), choice.spec.server, store.directory)
        if key not in self.open_models:
            self.open_models[key] = self._open_model(choice, store)
            provenance = self.open_models[key].provenance()
            message = f"\nmodel {provenance['model']}, backend {provenance['backend']}"
            print(message, file=self.progress, flush=True)
        if choice.provider:  # it may close over this call of the evidence, and not over a dry run's
            self.open_models[key].provider = choice.provider
        return self.open_models[key]

    def ask(self, model: Model, queries: Sequence[Query]) -> list[Reply]:
        conditions = list(dict.fromkeys(query.condition for query in queries))
        label = ", ".join(conditions)
        if len(conditions) > MAX_CONDITIONS_IN_LABEL:
            label = f"{len(conditions)} conditions"
        questions = [query.question for query in queries]
        return model.ask(questions, label=label, before_loading=partial(self._free_memory_for, model))

    def close(self) -> None:
        for model in self.open_models.values():
            model.close()

    def _open_model(self, choice: ModelChoice, store: Store) -> Model:
        if choice.provider:
            provenance = choice.provider.get_provenance()
            if self.cost_limit and provenance["backend"] == "inspect":
                raise DepthwallError(
                    f"--max-cost cannot limit the Inspect task on {provenance['model']}; expected a run "
                    "without it. Set cost_limit or token_limit in the task"
                )
            return Model.from_provider(choice.provider, store, self.progress)
        return self.get_custom_model(choice, store) or open_model(
            choice.spec, store, self.progress, self.cost_limit
        )

    def _free_memory_for(self, model: Model) -> None:
        if len(self.open_models) > 1 and model.provider.needs_exclusive_memory():
            for other in self.open_models.values():
                if other is not model:
                    other.close()
