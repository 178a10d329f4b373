"""Hashes of what a rule does on seeded synthetic records.

They change with a threshold wherever it was read from. They use no interval, so that every release computes
the same hashes; tests/data/format3 pins them.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import chain, product
from types import ModuleType
from typing import Any

from depthwall.seeds import derive_seed, digest, stream
from prereg.lock.entries import RecordSchema, RuleFingerprint
from prereg.statistics.column_reader import UnknownValueError
from prereg.statistics.estimates import Estimate
from prereg.statistics.records import Records
from prereg.verdicts.decision import describe_error
from prereg.verdicts.recorder import AssertionRecorder, Comparison, Inconclusive

TASK_COUNT, MAX_LEVELS, MAX_SCHEMA_EXTENSIONS = 96, 6, 100
_TRIALS: list[tuple[float, bool | str]] = [
    (0.5, True),
    (0.5, False),
    *((0.5, seed) for seed in "abc"),
    *((rate, True) for rate in (0.03, 0.25, 0.75, 0.97)),
]
"""The success rate of the records, and the forced result of every comparison or the seed that draws it."""
_RESULT_NAMES = {AssertionError: "refuted", Inconclusive: "inconclusive", BaseException: "error"}

type TrialRunner = Callable[[Mapping[str, Records], AssertionRecorder], BaseException | None]
"""Runs a rule with its fixtures on the given records, and returns the exception that it raised."""
type TextPredicate = Callable[[str, str], bool]
"""Whether a column holds text, by the key of its evidence and its name."""
type _TrialResult = tuple[AssertionRecorder, BaseException | None]


def fingerprint_rule(
    run_trial: TrialRunner, schemas: dict[str, RecordSchema], is_text: TextPredicate
) -> tuple[RuleFingerprint, set[str]]:
    """Return the fingerprint of a rule, and the columns that it reads.

    `schemas` are extended in place with each column and condition that the rule asks for.
    """
    trials = _run_trials(run_trial, schemas, is_text)
    comparisons = sorted({text for recorder, _ in trials for text in describe_comparisons(recorder)})
    exceptions = [error for _, error in trials if error and _classify_error(error) == "error"]
    fingerprint = RuleFingerprint(
        schemas=schemas,
        thresholds=sorted({text.partition(" ")[2] for text in comparisons}),
        sha256=digest(comparisons, [_classify_error(error) for _, error in trials]),
        error=next(map(describe_error, exceptions), None),
        name_error=next(map(describe_error, filter(_is_name_error, exceptions)), None),
    )
    return fingerprint, {column for recorder, _ in trials for column in list_read_columns(recorder)}


def hash_trial(run_trial: TrialRunner, records: Mapping[str, Records]) -> str:
    """Hash the comparisons that a rule makes on `records`, and its result, if every comparison holds."""
    recorder = AssertionRecorder("point_estimate", force_truth=lambda comparison: True)
    error = run_trial(records, recorder)
    task_counts = sorted({comparison.estimate.task_count for comparison in recorder.comparisons})
    return digest(describe_comparisons(recorder), task_counts, _classify_error(error))


def _is_name_error(error: BaseException) -> bool:
    if isinstance(error, AttributeError):  # on a cell, it may be due to the type of the synthetic column
        return isinstance(error.obj, ModuleType | type | Records | Estimate)
    return type(error) is NameError or isinstance(error, ImportError)


def _classify_error(error: BaseException | None) -> str:
    return next((name for kind, name in _RESULT_NAMES.items() if isinstance(error, kind)), "passed")


def add_planned_conditions(schema: RecordSchema, records: Records) -> None:
    """With these locked, a later edit that only prints another condition changes no synthetic estimate."""
    conditions = dict.fromkeys([*schema.levels.get("condition", []), *records.columns["condition"]])
    schema.levels["condition"] = list(conditions)[: max(MAX_LEVELS, len(schema.levels.get("condition", [])))]


def _run_trials(
    run_trial: TrialRunner, schemas: dict[str, RecordSchema], is_text: TextPredicate
) -> list[_TrialResult]:
    """The trials start again whenever one extends a schema."""
    known_columns = {(key, column) for key in schemas for column in schemas[key].levels}
    for _ in range(MAX_SCHEMA_EXTENSIONS):
        trials: list[_TrialResult] = []
        generate_records = cache(lambda rate: {key: _generate_records(schemas[key], rate) for key in schemas})
        for rate, forced_result in _TRIALS:
            recorder = AssertionRecorder("point_estimate", force_truth=partial(_draw_result, forced_result))
            error = run_trial(records := generate_records(rate), recorder)
            if sum(_extend_schema(schemas[key], records[key], recorder, error) for key in schemas):
                break
            if isinstance(error, TypeError | AttributeError) and _mark_text_columns(
                schemas, known_columns, is_text
            ):
                break
            trials.append((recorder, error))
        else:
            break
    return trials


def _mark_text_columns(
    schemas: dict[str, RecordSchema], known_columns: set[tuple[str, str]], is_text: TextPredicate
) -> bool:
    """Return whether any column was marked. A locked column keeps its type, on which the hash depends."""
    columns = {(key, name) for key in schemas for name, levels in schemas[key].levels.items() if not levels}
    text_columns = [pair for pair in sorted(columns - known_columns) if is_text(*pair)]
    known_columns |= columns
    for key, name in text_columns:
        schemas[key].text_columns.append(name)
    return bool(text_columns)


def describe_comparisons(recorder: AssertionRecorder) -> list[str]:
    controls = {f"{_describe_comparison(control)} (control)" for control in recorder.controls}
    return sorted(controls | set(map(_describe_comparison, recorder.comparisons)))


def list_read_columns(recorder: AssertionRecorder) -> set[str]:
    return {column for _, column in recorder.reads} - {"*", "reply"}


def hash_column(records: Mapping[str, Sequence[Any]], column: str) -> str:
    """Hash a column with each cell's task and condition, whatever the order of the rows."""
    cells = (f"{cell:.9g}" if isinstance(cell, float) else str(cell) for cell in records[column])
    rows = map("{}|{}|{}".format, records["task"], records["condition"], cells, strict=True)
    return digest(sorted(rows))[:32]


def _describe_comparison(comparison: Comparison) -> str:
    estimate: Any = comparison.estimate
    while estimate.derivation.operation in ("lower_bound", "upper_bound"):
        estimate = estimate.derivation.operands[0]
    value = "None" if estimate.value is None else f"{float(estimate.value):.4g}"
    bound = f" ({comparison.estimate.derivation.operation})" if estimate is not comparison.estimate else ""  # type: ignore[attr-defined]
    return f"{value} {comparison.relation} {float(comparison.threshold):.9g}{bound}"


def _draw_result(forced_result: bool | str, comparison: Comparison) -> bool:
    """Forcing the result takes the rule through its branches without computing an interval."""
    if isinstance(forced_result, bool):
        return forced_result
    return derive_seed(forced_result, _describe_comparison(comparison)) % 3 > 0


def _generate_records(schema: RecordSchema, rate: float) -> Records:
    """Each column and condition has its own random stream, so extending the schema changes no other cell."""
    conditions = enumerate(schema.levels.get("condition") or ["synthetic"])
    models = enumerate(schema.levels.get("model") or [None])
    rows = list(product(range(TASK_COUNT), range(schema.sample_count)))
    columns: dict[str, list[Any]] = {name: [] for name in ("task", "sample", "condition", *schema.levels)}
    for (condition_index, condition), (model_index, model) in product(conditions, models):
        for name, cells in columns.items():
            if name in ("condition", "model"):
                cells += [condition if name == "condition" else model] * len(rows)
            elif name in ("task", "sample"):
                cells += [f"t{task}" if name == "task" else sample for task, sample in rows]
            elif levels := schema.levels[name]:
                generator, padded_levels = stream(name), [*levels, *[None] * MAX_LEVELS]
                values = [padded_levels[int(generator.random() * MAX_LEVELS)] for _ in range(TASK_COUNT)]
                cells += [values[task] for task, _ in rows]
            elif name in schema.text_columns:
                cells += [f"{name} {task % MAX_LEVELS}" for task, _ in rows]
            else:
                generator = stream(schema.seed, name, condition_index, model_index, rate)
                probability = generator.random() if condition_index or model_index else rate
                values = [generator.random() < probability for _ in range(2 * TASK_COUNT)]
                cells += [values[2 * task + sample % 2 * (name == "success")] for task, sample in rows]
    return Records.from_columns(columns)


def _extend_schema(
    schema: RecordSchema, records: Records, recorder: AssertionRecorder, error: BaseException | None
) -> bool:
    """Add the columns and values that the rule looked up in `records`, and return whether any was new."""
    previous_schema = schema.model_copy(deep=True)
    lookups: list[tuple[str, Sequence[Any]]] = []
    if isinstance(error, UnknownValueError) and error.table is records.table:
        lookups.append((error.column, error.values))
    elif isinstance(error, KeyError) and error.args and isinstance(error.args[0], str):
        lookups.append((error.args[0], ()))
    selections = (read.selection or () for read, _ in recorder.reads if read.table is records.table)
    for filters in chain.from_iterable(selections):
        for column, value in filters.items():
            is_collection = isinstance(value, list | tuple | set | range)
            lookups.append((column, sorted(value, key=str) if is_collection else [value]))
    for column, values in lookups:
        if column == "sample":
            even_counts = [count + count % 2 for count in values if isinstance(count, int)]
            schema.sample_count = max([schema.sample_count, *even_counts])
        elif column != "task":
            levels = schema.levels.setdefault(column, [])
            if column != "success":
                levels += [
                    value for value in values if type(value) in (str, int, float) and value not in levels
                ]
    return schema != previous_schema
