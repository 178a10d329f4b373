"""A run's command-line options."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from model_arms.questions import Question
from model_arms.spec import ModelSpec

SMOKE_THINKING_DIVISOR = 32
SMOKE_ANSWER_BUDGET = 64


@dataclass(frozen=True)
class RunOptions:
    model: str | None = None
    """None leaves the choice to the lock or the study."""
    model_spec: ModelSpec = field(default_factory=ModelSpec)
    """The backend and server options. Its name is replaced by each model's."""
    store: Path | None = None
    seed: int | None = None
    smoke: bool = False
    published: Path | None = None
    thinking_budget: int | None = None
    answer_budget: int | None = None
    estimates_cost: bool = False
    """Set by --dry-run."""
    max_cost: float | None = None
    """In US dollars."""
    unconfined: bool = False
    workers: int = 1
    spare_core_count: int = 1
    """For depthwall's own work, such as drawing tasks, in a command that runs no model."""

    @property
    def changes_budgets(self) -> bool:
        return self.smoke or self.thinking_budget is not None or self.answer_budget is not None

    def apply_budgets(self, question: Question) -> Question:
        if not self.changes_budgets:
            return question
        thinking_budget, answer_budget = question.thinking_budget, question.answer_budget
        if self.smoke:
            thinking_budget = max(1, thinking_budget // SMOKE_THINKING_DIVISOR)
            answer_budget = min(answer_budget or SMOKE_ANSWER_BUDGET, SMOKE_ANSWER_BUDGET)
        return replace(
            question,
            thinking_budget=self.thinking_budget or thinking_budget,
            answer_budget=self.answer_budget or answer_budget,
        )
