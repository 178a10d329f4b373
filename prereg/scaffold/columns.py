"""Infers the role of each column in an items file. Where the roles are ambiguous, it raises."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from depthwall.errors import DepthwallError
from prereg.datasets.items import Item
from prereg.datasets.prompts import get_field
from prereg.datasets.tables import POSITIONAL_COLUMN_PREFIX, format_names, parse_id
from prereg.scorers.options import OptionFields, detect_option_fields, parse_options

# The patterns match normalized names. Within a tuple, an earlier pattern takes precedence.
QUESTION_NAMES = (
    r"(question|problem|prompt|query)( text| stem| statement)?|q|stem|messages"
    r"|frage|pregunta|domanda|pergunta",
    r"(question|problem|prompt) (?!.*\b(id|idx|no|number|type|category|source|length|level)$).*",
    r"input|goal",
    r"instruction|text|sentence",
)
ANSWER_NAMES = (
    r"((correct|best|final|gold|expected|reference|true) )?answer( key)?|(gold )?label|gold|ground truth"
    r"|target|expected( output)?|correct( option| choice)?"
    r"|antwort|lösung|réponse|respuesta|risposta|resposta",
    r"solution|output|reference|answers|a",
    r"answer (?!.*\b(id|idx|type|given|source|length)$).*",
)
CONTEXT_NAME = re.compile(
    r"context|passage|body|story|article|paragraph|document|instruction|input|text|sentence"
)
# A column that explains the answer or describes the item, and must not reach the prompt.
ANNOTATION_NAME = re.compile(
    r".*\b(answers?|solutions?|explanation|rationale|reasoning|cot)\b.*"
    r"|(.* )?(equation|formula|notes?|comments?|source|url|link|title|category|subject|topic|type|domain"
    r"|level|difficulty|split|dataset|language|lang|author|date|file|tags|meta(data)?|[pq]?id|uuid|idx|index)"
)
ID_NAME = re.compile(r"(task|question|problem|unique|example|item) id")
MEDIA_NAME = re.compile(r"(.* )?(image|img|audio|video)s?( (\d+|path|file|url|name))?")
OPTION_NAME = re.compile(r"(mc )?(option|choice|candidate|alternative|ans|answer) \d")
OPTION_LIST_NAME = re.compile(r"((answer|mc) )?(options|choices|candidates|alternatives|endings)")
WRONG_OPTION_NAME = re.compile(r"(distractor|(incorrect|wrong) (answer|option|choice))s?( \d)?")
NUMBER_OR_CODE_CELL = re.compile(r"(?a)[\w.,:/-]*\d[\w.,:/-]*|(?i:true|false)")
MAX_LABEL_LENGTH = 24


@dataclass(frozen=True)
class ColumnRoles:
    """Where the study finds each part of an item. A field is a column or a part of one: `question[stem]`.

    The command's options fill in the same structure, and each role that they leave empty is inferred.
    """

    prompt_fields: Sequence[str] = ()
    answer: str | None = None
    options: OptionFields | None = None
    cluster: str | None = None


def normalize_name(name: str) -> str:
    """Convert `answerKey`, `answer_key` and `Answer Key:` to `answer key`."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def find_named_column(columns: Iterable[str], *names: str) -> str | None:
    return next((column for column in columns if normalize_name(column) in names), None)


def infer_id_column(items: Sequence[Item]) -> str | None:
    """Return a column such as `task_id` if there is no `id` column and its values are unique."""
    for column in [] if "id" in items[0] else items[0]:
        ids = {parse_id(item[column]) for item in items} - {None}
        if ID_NAME.fullmatch(normalize_name(column)) and len(ids) == len(items):
            return column
    return None


def infer_roles(
    items: Sequence[Item], requested_roles: ColumnRoles, has_options: bool, has_tests: bool
) -> ColumnRoles:
    """Complete `requested_roles`.

    Args:
        items: The file's items.
        requested_roles: The roles that the user named.
        has_options: False if the user chose a scorer that reads no options.
        has_tests: The items are scored by unit tests, so the answer, a reference solution, is optional.
    """
    columns = list(items[0])
    if columns[0] == f"{POSITIONAL_COLUMN_PREFIX}1" and not (
        requested_roles.prompt_fields and requested_roles.answer
    ):
        return _infer_positional_roles(items, requested_roles)
    options = requested_roles.options or (
        _infer_options(items, requested_roles.prompt_fields) if has_options else None
    )
    option_columns = [options] if isinstance(options, str) else list(options or [])
    candidates = [
        column for column in columns if column not in (*option_columns, *requested_roles.prompt_fields)
    ]

    answer = requested_roles.answer
    if has_tests:
        answer = answer or find_named_column(candidates, "canonical solution", "code", "solution")
    elif answer is None:
        # IFEval's "key" is an id, so that name counts only beside options.
        answer = _select_column(items, candidates, (*ANSWER_NAMES, *["key"] * bool(options)), "answer")
        if answer is None:
            raise DepthwallError(
                f"none of the columns {format_names(columns):.300} is clearly the answer key. Pass --answer "
                "COLUMN, or add a header if the first row is an item. A file with no key needs a study with "
                "a judge: see scorers.grade_with_model"
            )
    candidates = [
        column for column in candidates if column != answer and not f"{answer}".startswith(f"{column}[")
    ]
    prompt_fields = requested_roles.prompt_fields or _infer_prompt_fields(
        items, candidates, answer, has_tests
    )
    cluster = requested_roles.cluster or _infer_cluster(items, prompt_fields[:-1])
    return ColumnRoles(prompt_fields, answer, options, cluster)


def _infer_positional_roles(items: Sequence[Item], requested_roles: ColumnRoles) -> ColumnRoles:
    """Without a header, accept a question and an answer, or MMLU's question, options and letter."""
    question, *middle_columns, answer = list(items[0]) * (2 if len(items[0]) == 1 else 1)
    letters = list(ascii_uppercase[: len(middle_columns)])
    is_choice = len(middle_columns) > 1 and all(item[answer] in letters for item in items)
    if (
        question == answer
        or (middle_columns and not is_choice)
        or requested_roles.prompt_fields
        or requested_roles.answer
    ):
        raise DepthwallError(
            f"the columns are {format_names(items[0]):.300}. Add a header, or pass both "
            "--question COLUMN and --answer COLUMN"
        )
    return ColumnRoles([question], answer, middle_columns or None, requested_roles.cluster)


def _infer_options(items: Sequence[Item], prompt_fields: Sequence[str]) -> OptionFields | None:
    if options := detect_option_fields(items[0]):
        return options
    names = {column: normalize_name(column) for column in items[0] if column not in prompt_fields}
    for column, name in names.items():
        if WRONG_OPTION_NAME.fullmatch(name):
            raise DepthwallError(
                f"column {column!r} holds wrong options, which must be shuffled together with the key. Put"
                " them in one list and pass --options COLUMN, or pass --scorer exact to ask without options"
            )
        if OPTION_LIST_NAME.fullmatch(name):
            if parse_options(items[0][column]):
                return column
            raise DepthwallError(
                f"column {column!r} holds {items[0][column]!r:.60}; expected a list of options. Give each"
                " option a column, named A, B and so on, or show this text by naming it last with --question"
            )
    columns = sorted((column for column in names if OPTION_NAME.fullmatch(names[column])), key=normalize_name)
    return columns if len(columns) > 1 else None


def _select_column(
    items: Sequence[Item], columns: Collection[str], patterns: Sequence[str], role: str
) -> str | None:
    for pattern in patterns:
        matches = [column for column in columns if re.fullmatch(pattern, normalize_name(column))]
        if any(item[column] != item[matches[0]] for column in matches[1:] for item in items):
            raise DepthwallError(f"any of {format_names(matches)} could be the {role}. Pass --{role} COLUMN")
        if matches:
            return matches[0]
    return None


def _infer_prompt_fields(
    items: Sequence[Item], columns: list[str], answer: str | None, has_tests: bool
) -> list[str]:
    """Return any context columns, then the question. Every other column must be known to be unneeded."""
    hint = "Pass --question COLUMN for each column that the prompt should show, in order"
    question = _select_column(items, columns, QUESTION_NAMES, "question")
    if question is None:
        raise DepthwallError(
            f"none of the columns {format_names(items[0]):.300} is clearly the question. {hint}"
        )
    cell = items[0][question]
    question_field = f"{question}[stem]" if isinstance(cell, dict) and "stem" in cell else question
    questions = [str(get_field(item, question_field)) for item in items]
    keys = [str(get_field(item, answer)) if answer else "" for item in items]
    # A bare text or input asks nothing, so a label beside it may be the key or a part of the question.
    is_explicit = not CONTEXT_NAME.fullmatch(normalize_name(question))
    context_columns = []
    for column in columns:
        name, texts = normalize_name(column), [str(item[column] or "") for item in items]
        is_in_question = _contains_each(questions, texts) and (is_explicit or CONTEXT_NAME.fullmatch(name))
        if column == question or is_in_question or not any(texts) or (has_tests and "test" in name):
            continue
        if MEDIA_NAME.fullmatch(name):
            raise DepthwallError(
                f"the questions depend on column {column!r}, which needs a custom prompt. {hint}"
            )
        quotes_question = _contains_each(texts, questions)
        if CONTEXT_NAME.fullmatch(name):
            if quotes_question and _contains_each(texts, keys):  # as in a whole training example
                raise DepthwallError(f"column {column!r} holds both the question and its key. {hint}")
            context_columns.append(column)
        elif not (
            quotes_question or ANNOTATION_NAME.fullmatch(name) or _is_metadata(items, column, is_explicit)
        ):
            raise DepthwallError(f"column {column!r} holds text that may belong in the prompt. {hint}")
    return [*context_columns, question_field]


def _contains_each(texts: list[str], parts: list[str]) -> bool:
    return all(part in text for text, part in zip(texts, parts, strict=True))


def _is_metadata(items: Sequence[Item], column: str, allows_labels: bool) -> bool:
    """Detect a column of numbers, of codes such as `A-17` or, if allowed, of short labels that recur."""
    cells = [item[column] for item in items if item[column] not in ("", None)]
    if any(isinstance(cell, list | dict) for cell in cells):
        return False
    texts = set(map(str, cells))
    is_label = allows_labels and 2 * len(texts) <= len(cells) and max(map(len, texts)) <= MAX_LABEL_LENGTH
    return is_label or all(NUMBER_OR_CODE_CELL.fullmatch(text) for text in texts)


def _infer_cluster(items: Sequence[Item], context_columns: Sequence[str]) -> str | None:
    """Return a passage column that several items share. An instruction is shared, but is not a passage."""
    for column in context_columns:
        if column not in items[0] or normalize_name(column) == "instruction":
            continue
        passages = [str(item[column]) for item in items if item[column]]
        if 1 < len(set(passages)) < len(passages):
            if len(passages) < len(items):
                raise DepthwallError(
                    f"some items share column {column!r}, and it is empty in others. Fill it in, or pass "
                    "--cluster COLUMN"
                )
            return column
    return None
