"""The lab and the model of a study of program induction: verified tasks, and programs graded in the sandbox.

Every study gets these, so the search and the grader are imported only on first use.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthwall.seeds import digest
from model_arms.questions import Reply, Thinking
from oracle.budget import DEFAULT_BUDGET, Budget
from prereg.datasets.items import Item
from prereg.datasets.prompts import Ask
from prereg.evaluation import lab, model_handle, scoring
from prereg.evaluation.legacy_records import UNGRADED_COLUMN
from prereg.evaluation.queries import ModelChoice, Query, row
from prereg.evaluation.replies import reply_columns
from prereg.evaluation.state import EvaluationState, ExecutionMode, RegisteredTask, describe_item
from prereg.statistics.records import Row

if TYPE_CHECKING:
    from model_arms.grading import Grade, Grader
    from oracle import Cell
    from substrates import Substrate, Task

DEFAULT_SUBSTRATES = ("string", "register", "list16")
GRADE_COLUMNS = ("success", "outcome", "visible_pass", "runnable")


@dataclass
class InductionResources:
    """The resources that a run's labs share."""

    requested_substrates: Sequence[Substrate] = ()
    budget: Budget = DEFAULT_BUDGET
    unconfined: bool = False
    exit_stack: ExitStack = field(default_factory=ExitStack)

    @cached_property
    def substrates(self) -> Sequence[Substrate]:
        from substrates import load_substrate

        return self.requested_substrates or [load_substrate(name) for name in DEFAULT_SUBSTRATES]

    @cached_property
    def grader(self) -> Grader:
        from model_arms.grading import Grader

        return self.exit_stack.enter_context(Grader(self.unconfined))


def compute_task_fingerprint(task: Task) -> str:
    return digest(task.task_id, task.target_ops, task.visible, task.label_probe, task.hidden)[:24]


def _describe_task(task: Any) -> RegisteredTask:
    if isinstance(task, Item) or not hasattr(task, "visible"):
        return describe_item(task)
    # Tasks with no target are only identifiers, and may all have the same examples.
    content = task.visible if task.target_ops else compute_task_fingerprint(task)
    return RegisteredTask(task, compute_task_fingerprint(task), content, type(task).as_row)


class Subject(model_handle.ModelHandle):
    def __init__(self, state: EvaluationState, choice: ModelChoice, resources: InductionResources) -> None:
        super().__init__(state, choice)
        self._resources = resources

    def write_code(
        self,
        condition: str,
        tasks: Iterable[Task],
        prompt: Callable[[Task], str],
        *,
        samples: int = 1,
        greedy: str | None = None,
        thinking: Thinking = "native",
        thinking_budget: int = 512,
        answer_budget: int | None = None,
        describe: Callable[[Task, Grade], Row] = lambda task, grade: {},
    ) -> list[Row]:
        """Ask the model to write `transform` for each task, and grade it in the sandbox.

        Args:
            condition: The name of the condition in the records.
            tasks: The result of `lab.tasks`.
            prompt: Returns a task's prompt.
            samples: The number of replies for each task.
            greedy: The name of a second condition, with one greedy reply for each task.
            thinking: Whether the model thinks first.
            thinking_budget: The maximum number of tokens in a thought.
            answer_budget: The maximum number of tokens in an answer.
            describe: Returns more columns for a task and its grade.

        Returns:
            One record for each sample.
        """
        asks = [Ask(task, prompt(task)) for task in tasks]
        settings: dict[str, Any] = {
            "code": True,
            "thinking": thinking,
            "thinking_budget": thinking_budget,
            "answer_budget": answer_budget,
        }
        queries = self._build_queries(greedy, asks, greedy=True, **settings) if greedy else []
        queries += self._build_queries(condition, asks, samples, **settings)
        if self._state.mode is ExecutionMode.LIVE:
            _ = self._resources.grader  # fails before any model call if the system has no sandbox
        return self._submit_queries(queries, partial(self._grade_programs, describe=describe))

    def _grade_programs(
        self, queries: Sequence[Query], replies: list[Reply], describe: Callable[[Task, Grade], Row]
    ) -> list[Row]:
        from prereg.induction.grades import grade_programs

        task_replies = [(query.ask.task, reply) for query, reply in zip(queries, replies, strict=True)]
        grades = grade_programs(self._state, lambda: self._resources.grader, task_replies)
        rows, reasons = [], []
        for (name, ask, question), reply, grade in zip(queries, replies, grades, strict=True):
            results = (grade.solved, grade.outcome.value, grade.visible_pass, grade.runnable)
            record = row(ask.task, name, sample=question.sample, **self._model_column)
            record.update(zip(GRADE_COLUMNS, results, strict=True))
            record |= reply_columns(reply) | describe(ask.task, grade)
            if reply.missing_reason and self._state.legacy_records:
                record[UNGRADED_COLUMN] = reply.missing_reason
            elif reply.missing_reason:
                record |= dict.fromkeys(GRADE_COLUMNS) | {"missing": reply.missing_reason}
            rows.append(record)
            reasons.append(reply.error or grade.reason)
        self._state.reply_columns.update(GRADE_COLUMNS)
        scoring.store_reasons(self._state, rows, reasons)
        return rows


class Lab(lab.BaseLab):
    def __init__(self, state: EvaluationState, resources: InductionResources) -> None:
        super().__init__(state)
        state.describe_task = _describe_task
        self._resources = resources
        self.budget = resources.budget
        """The time and memory limits of one exact search."""

    @property
    def substrates(self) -> Sequence[Substrate]:
        """The substrates given with --substrate, or `DEFAULT_SUBSTRATES`."""
        self._state.follows_variation = True
        return self._resources.substrates

    def tasks(
        self,
        substrate: str | Path | Substrate,
        cell: Cell,
        count: int,
        accept: Callable[[Task], bool] = lambda task: True,
    ) -> list[Task]:
        """Draw verified tasks, or load them from the store.

        Args:
            substrate: A substrate, its name or its file.
            cell: The depth and other properties of the tasks.
            count: The number of tasks.
            accept: A filter on the drawn tasks.

        Returns:
            The first `count` tasks that `accept` passes.
        """
        from prereg.induction.drawing import draw_tasks
        from substrates import load_substrate

        local_path = self._state.directory / substrate if isinstance(substrate, str | Path) else None
        substrate = load_substrate(local_path if local_path and local_path.is_file() else substrate)
        tasks: list[Task] = []
        drawn_count = 0
        while remaining_count := count - len(tasks):
            drawn_tasks = draw_tasks(
                self._state,
                substrate,
                cell,
                range(drawn_count, drawn_count + remaining_count),
                self.budget,
            )
            tasks += filter(accept, drawn_tasks)
            drawn_count += remaining_count
        sizes = {"tasks": count, "visible": cell.visible, "hidden": cell.hidden}
        self._state.record_design("cells", {"substrate": substrate.name, "cell": cell.label, **sizes})
        return self._state.select_tasks(lambda: self.adopt(tasks))

    def adopt(self, tasks: Iterable[Task]) -> list[Task]:
        """Add tasks that were generated elsewhere to the design and the store.

        Args:
            tasks: The tasks.

        Returns:
            The same tasks, as a list.
        """
        tasks = list(tasks)
        self._state.register_tasks(tasks)
        return tasks

    def model(self, name: str, server: str | None = None, **model_options: Any) -> Subject:
        handle = super().model(name, server, **model_options)
        assert isinstance(handle, Subject)
        return handle

    def _create_model_handle(self, choice: ModelChoice) -> Subject:
        return Subject(self._state, choice, self._resources)
