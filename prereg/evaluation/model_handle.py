"""The `model` that evidence receives: it turns conditions into requests, and replies into records."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import batched, islice
from numbers import Integral
from operator import index
from typing import Any

from depthwall.errors import DepthwallError
from depthwall.seeds import derive_seed
from model_arms.questions import LikelihoodTarget, Question, Reply, Thinking
from prereg.datasets.items import Item, read_items
from prereg.datasets.prompts import Ask, Prompt, render_prompt
from prereg.evaluation import likelihoods, scoring
from prereg.evaluation.legacy_records import UNGRADED_COLUMN
from prereg.evaluation.queries import ModelChoice, Query, get_task_id
from prereg.evaluation.replies import Readout, reply_columns
from prereg.evaluation.state import EvaluationState, ExecutionMode, compute_trace
from prereg.scorers import BatchScorer, Scorer
from prereg.statistics.records import Row

type RecordBuilder = Callable[[Sequence[Query], list[Reply]], list[Row]]

BATCH_SIZE = 20_000
"""Enough questions to fill any backend's batches, and few enough that their replies take little memory."""
MAX_SAMPLES = 10_000
MAX_REQUESTS = 5_000_000
GENERATION_SETTINGS = (
    "temperature",
    "top_p",
    "top_k",
    "greedy",
    "thinking",
    "thinking_budget",
    "answer_budget",
)


class ModelHandle:
    def __init__(self, state: EvaluationState, choice: ModelChoice) -> None:
        self._state, self._choice = state, choice
        self._model_column: Row = {} if choice.name is None else {"model": choice.name}
        self._deferred_calls: list[tuple[Sequence[Query], RecordBuilder]] | None = None
        state.holds_model = True

    @contextmanager
    def batch_conditions(self) -> Iterator[list[Row]]:
        """Send the requests of several conditions together, when the `with` block ends.

        Returns:
            A list that then holds their records. Inside the block, `answer` and `write_code` return no rows.
        """
        if self._deferred_calls is not None:
            raise DepthwallError(
                f"batch_conditions is nested for {self._choice.spec.name!r}; expected one block at a time"
            )
        rows: list[Row] = []
        calls = self._deferred_calls = []
        try:
            yield rows
        finally:
            self._deferred_calls = None
        replies = iter(self._execute_queries([query for queries, _ in calls for query in queries]))
        for queries, build_records in calls:
            rows += build_records(queries, list(islice(replies, len(queries))))

    def answer(
        self,
        condition: str,
        items: Iterable[Mapping[str, Any]],
        prompt: Prompt,
        score: Scorer,
        samples: int = 1,
        system: str | None = None,
        **settings: Any,
    ) -> list[Row]:
        """Ask the model about each item, and score its replies.

        Args:
            condition: The name of the condition in the records.
            items: The result of `lab.items`, or any mappings.
            prompt: A format string over the item's columns, a list of messages whose contents are such
                strings, or a function of the item that returns text or a list of messages.
            score: A function of the item and the answer, or a `BatchScorer`.
            samples: The number of replies for each item.
            system: A system message.
            **settings: Any of `GENERATION_SETTINGS`.

        Returns:
            One record for each sample.
        """
        if unknown_keys := sorted(settings.keys() - GENERATION_SETTINGS):
            raise DepthwallError(
                f"Unknown settings {unknown_keys} for condition {condition!r};"
                f" expected any of {', '.join(GENERATION_SETTINGS)}"
            )
        if not callable(score):
            raise DepthwallError(
                f"Invalid score={score!r:.60} for condition {condition!r}; expected a scorer"
            )
        state, loaded_items = self._state, self._load_items(items)
        _check_request_count(condition, len(loaded_items), samples)
        scorer_name = str(getattr(score, "__name__", type(score).__name__))
        state.record_design("scorers", {"condition": condition, "scorer": scorer_name})
        if isinstance(score, BatchScorer) and state.mode is ExecutionMode.LIVE:
            score.check_environment(scoring.create_scoring_context(state))

        def submit_items(batch: Sequence[Item]) -> list[Row]:
            asks = [self._render_ask(item, prompt) for item in batch]
            queries = self._build_queries(condition, asks, samples, system=system, **settings)
            return self._submit_queries(queries, partial(self._build_records, scorer=score))

        def compute_item_rows(new_items: Sequence[Item]) -> Iterator[Sequence[Row]]:
            for batch in batched(new_items, BATCH_SIZE // samples, strict=False):
                yield from batched(submit_items(batch), samples, strict=True)

        if self._deferred_calls is not None:
            return submit_items(loaded_items)
        return state.compute_rows((condition, self._choice.name), loaded_items, compute_item_rows)

    def ask(self, condition: str, asks: Iterable[Ask], **settings: Any) -> list[Reply]:
        """Get replies without scoring them.

        Args:
            condition: The name of the condition.
            asks: The prompts, each with its item.
            **settings: Fields of `model_arms.questions.Question`.

        Returns:
            One reply for each ask, in order.
        """
        return self._execute_queries(self._build_queries(condition, asks, **settings))

    def read_out(
        self,
        condition: str,
        asks: Iterable[Ask],
        labels: Iterable[str],
        *,
        thinking: Thinking = "off",
        thinking_budget: int = 512,
    ) -> list[Readout]:
        """Read the probability of each label as the model's next word.

        Args:
            condition: The name of the condition.
            asks: The prompts, each with its item.
            labels: The candidate words.
            thinking: Whether the model thinks first.
            thinking_budget: The maximum number of tokens in a thought.

        Returns:
            One `Readout` for each ask, in order.
        """
        asks, labels, readouts = list(asks), tuple(labels), []
        replies = self.ask(condition, asks, labels=labels, thinking=thinking, thinking_budget=thinking_budget)
        for ask, reply in zip(asks, replies, strict=True):
            columns = self._model_column
            if reply.missing_reason:
                reason_column = UNGRADED_COLUMN if self._state.legacy_records else "missing"
                columns = columns | {reason_column: reply.missing_reason}
            tie_break_seed = (self._state.seed, get_task_id(ask.task), condition, ask.item)
            readouts.append(Readout(reply, labels, tie_break_seed, columns))
        return readouts

    def score_choices(
        self,
        condition: str,
        items: Iterable[Mapping[str, Any]],
        prompt: Prompt,
        choices: likelihoods.Choices,
        answer: str,
        chat: bool = False,
        normalize: likelihoods.Normalization = None,
    ) -> list[Row]:
        """Compute the log-likelihood of each option as a continuation of the prompt.

        Args:
            condition: The name of the condition in the records.
            items: The result of `lab.items`, or any mappings.
            prompt: As for `answer`. A conversation needs `chat=True`.
            choices: The column that lists the options, a list of columns, or a function of the item.
            answer: The column of the correct option's index, from 0, or of its letter.
            chat: If true, an option starts the model's turn. Otherwise it follows the prompt and one space.
            normalize: With "characters", options are ranked by log-likelihood per character.

        Returns:
            One record for each item, with `success`, `chosen_index` and the correct option's `logprob`.
        """
        if normalize not in likelihoods.NORMALIZATIONS:
            raise DepthwallError(
                f"Invalid normalize={normalize!r}; expected one of {likelihoods.NORMALIZATIONS}"
            )
        scorer_name = f"score_choices(answer={answer!r}, normalize={normalize!r})"
        self._state.record_design("scorers", {"condition": condition, "scorer": scorer_name})
        rows: list[Row] = []
        for batch in batched(self._load_items(items), BATCH_SIZE, strict=False):
            keyed_options = [likelihoods.read_multiple_choice(item, choices, answer) for item in batch]
            queries: list[Query] = []
            for item, (options, _) in zip(batch, keyed_options, strict=True):
                target = LikelihoodTarget(tuple(text if chat else f" {text}" for text in options), chat)
                queries += self._build_queries(condition, [self._render_ask(item, prompt)], likelihood=target)
            replies = self._execute_queries(queries)
            grades = [
                likelihoods.grade_choice(*pair, normalize)
                for pair in zip(replies, keyed_options, strict=True)
            ]
            rows += self._assemble_records(queries, replies, grades)
        return rows

    def score_text(self, condition: str, items: Iterable[Mapping[str, Any]], text: Prompt) -> list[Row]:
        """Compute the log-likelihood of each item's text, as perplexity needs.

        Args:
            condition: The name of the condition in the records.
            items: The result of `lab.items`, or any mappings.
            text: A column's name, a format string over the columns, or a function of the item.

        Returns:
            One record for each item, with `logprob`, `token_count` and `byte_count`.
        """
        rows: list[Row] = []
        for batch in batched(self._load_items(items), BATCH_SIZE, strict=False):
            is_column = isinstance(text, str) and text in batch[0]
            asks = [self._render_ask(item, f"{{{text}}}" if is_column else text) for item in batch]
            queries = self._build_queries(condition, asks, likelihood=LikelihoodTarget())
            replies = self._execute_queries(queries)
            grades = list(map(likelihoods.grade_text, replies, queries, strict=True))
            rows += self._assemble_records(queries, replies, grades)
        return rows

    def _load_items(self, items: Iterable[Mapping[str, Any]]) -> list[Item]:
        rows: list[Any] = list(items)
        if all(isinstance(row, Item) for row in rows):
            return rows
        return read_items(rows, "id", self._state.directory)

    def _execute_queries(self, queries: Sequence[Query]) -> list[Reply]:
        return self._state.executor.execute_queries(self._choice, queries)

    def _submit_queries(self, queries: Sequence[Query], build_records: RecordBuilder) -> list[Row]:
        if self._deferred_calls is None:
            return build_records(queries, self._execute_queries(queries))
        self._deferred_calls.append((queries, build_records))
        return []

    def _render_ask(self, item: Item, prompt: Prompt) -> Ask:
        rendered_prompt, cell_values = render_prompt(prompt, item)
        if cell_values:  # a later lock recognises the item under a new wording or a new answer key
            self._state.traces.setdefault(item.id, set()).add(compute_trace(sorted(map(str, cell_values))))
        return Ask(item, rendered_prompt)

    def _build_queries(
        self, condition: str, asks: Iterable[Ask], samples: int = 1, **settings: Any
    ) -> list[Query]:
        state, asks, queries = self._state, list(asks), list[Query]()
        if not isinstance(condition, str):
            raise DepthwallError(f"Invalid condition={condition!r:.60}; expected the condition's name")
        if samples == 0:  # `write_code` may ask for its greedy condition alone
            return []
        _check_request_count(condition, len(asks), samples)
        state.register_tasks(ask.task for ask in asks)
        for ask in asks:
            task_id = get_task_id(ask.task)
            seed = derive_seed(state.seed, task_id, condition, ask.item)
            try:
                if isinstance(ask.prompt, str):
                    question = Question(ask.prompt, seed, index(ask.sample), **settings)
                else:
                    question = Question.from_messages(ask.prompt, seed, index(ask.sample), **settings)
            except (TypeError, ValueError) as error:
                raise DepthwallError(f"Condition {condition!r}, item {task_id}: {error}") from error
            question = state.options.apply_budgets(question)
            queries += [Query(condition, ask, sample) for sample in question.list_samples(samples)]
            state.register_prompt(condition, str(task_id), question)
        return queries

    def _build_records(self, queries: Sequence[Query], replies: list[Reply], scorer: Scorer) -> list[Row]:
        grades = scoring.grade_replies(self._state, self._choice.name, scorer, queries, replies)
        return self._assemble_records(queries, replies, grades)

    def _assemble_records(
        self, queries: Sequence[Query], replies: list[Reply], grades: list[Row]
    ) -> list[Row]:
        rows = []
        for (condition, ask, question), reply, grade in zip(queries, replies, grades, strict=True):
            row = {"task": ask.task.id, "condition": condition, "sample": question.sample}
            row |= self._model_column | ask.task.columns | grade | reply_columns(reply)
            row.pop("reason", None)
            rows.append(row)
        self._state.reply_columns.update(set().union(*grades) - {"reason"})
        scoring.store_reasons(self._state, rows, [grade.get("reason") for grade in grades])
        return rows


def _check_request_count(condition: str, item_count: int, samples: int) -> None:
    if not (isinstance(samples, Integral) and 1 <= samples <= MAX_SAMPLES):
        raise DepthwallError(
            f"Invalid samples={samples!r} for condition {condition!r};"
            f" expected an integer from 1 to {MAX_SAMPLES:,}"
        )
    if item_count * samples > MAX_REQUESTS:
        raise DepthwallError(
            f"Condition {condition!r} has {item_count:,} items and samples={samples};"
            f" expected at most {MAX_REQUESTS:,} requests in all"
        )
