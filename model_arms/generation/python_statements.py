"""Extracting Python statements from text that also contains prose. Nothing is executed."""

import ast
import codeop
import re
import symtable
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

from depthwall.forks import create_fork_safe_lock

STRING_PATTERN = "|".join(
    rf"{quote * 3}(?s:\\.|[^\\])*?{quote * 3}|(?!{quote * 3}){quote}(?:\\.|[^\\\n{quote}])*{quote}"
    for quote in "'\""
)
DEFINITION_PATTERN = re.compile(r"\bdef[ \t]+(\w+)[ \t]*\(|\b(\w+)[ \t]*=[ \t]*lambda\b")

_CONTINUATION_PATTERN = re.compile(r"[)\]}]|(?:else|elif|except|finally)\b")
_OPENING_TAGS = re.compile(r"[ \t]*(?:<[^<>]*>|\[[A-Z]+\])+")
_CLOSING_MARKUP = re.compile(rf"\\.|{STRING_PATTERN}|(?P<markup>`|<[/|]|\[/)")  # none of these can be Python
_QUOTE_PREFIX = re.compile(r"^(?:>>>|\.\.\.|>) ?", re.MULTILINE)
_MAX_JOIN_COUNT = 1000  # each parses its statement again
_PARSE_ERRORS = (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError)
_PARSER_LOCK = create_fork_safe_lock()  # the parser's warnings are silenced, and threads share the filters


class DefinitionConfidence(IntEnum):
    """The confidence that a statement defines `transform`."""

    NONE = 0
    WEAK = 1
    """A stub, a mention within a sentence, or an assignment of something that may not be a function."""
    STRONG = 2


@dataclass(frozen=True, eq=False)
class Statement:
    text: str
    bound_names: frozenset[str] = frozenset()
    read_names: frozenset[str] = frozenset()
    """Both hold global names only."""
    functions: frozenset[str] = frozenset()
    """The names that it binds to a function or a class."""
    is_import: bool = False
    confidence: DefinitionConfidence = DefinitionConfidence.NONE
    has_syntax_error: bool = False
    """It begins like a function definition, but has a syntax error."""


def parse_statements(text: str) -> list[Statement]:
    """Return the top-level statements, in order, without the prose and markup around them."""
    text = re.sub(r"\r\n?", "\n", text)
    if re.search(r"^(?:>>>|>) ?def ", text, re.MULTILINE):
        text = _QUOTE_PREFIX.sub("", text)
    with _PARSER_LOCK, warnings.catch_warnings(action="ignore"):
        statements = list(_StatementReader(text.rstrip().split("\n")))
    functions = {name for statement in statements for name in statement.functions} - {"transform"}
    return [_resolve_alias(statement, functions) for statement in statements]


def get_max_confidence(statements: list[Statement]) -> DefinitionConfidence:
    return max((statement.confidence for statement in statements), default=DefinitionConfidence.NONE)


def _resolve_alias(statement: Statement, functions: set[str]) -> Statement:
    """`transform = flip` is an answer if the same text defines `flip`."""
    is_alias = statement.confidence == DefinitionConfidence.WEAK and not statement.functions
    if is_alias and statement.read_names & functions:
        return replace(statement, confidence=DefinitionConfidence.STRONG)
    return statement


class _StatementReader:
    """Indentation proposes where a statement ends, and the parser accepts it or reports it incomplete."""

    def __init__(self, lines: list[str]) -> None:
        self._lines, self._remaining_join_count = lines, _MAX_JOIN_COUNT

    def __iter__(self) -> Iterator[Statement]:
        start = 0
        while start < len(self._lines):
            statement, start = self._read_statement(start)
            if statement:
                yield statement

    def _read_statement(self, start: int) -> tuple[Statement | None, int]:
        """Return the statement that begins at line `start`, if any, and the index of the next line."""
        line = self._lines[start]
        if not line.strip() or line.lstrip().startswith("#"):
            return None, start + 1
        tags = _OPENING_TAGS.match(line)
        first_line = line[tags.end() if tags else 0 :].lstrip()
        if not first_line:
            return None, start + 1

        statement, end = self._parse_from_line(start, first_line)
        if statement:
            return statement, end
        definition = DEFINITION_PATTERN.search(first_line)
        if definition is None:
            return None, start + 1
        if definition.start() == 0:
            end = self._find_statement_end(start, _measure_indent(line))
            return _build_invalid_statement(
                self._join_source(start, first_line, end), definition[1] or definition[2]
            ), end

        statement, end = self._parse_from_line(start, first_line[definition.start() :])
        if statement is None:
            return None, start + 1
        if "\n" not in statement.text.strip():  # all within one sentence
            statement = replace(statement, confidence=min(statement.confidence, DefinitionConfidence.WEAK))
        return statement, end

    def _parse_from_line(self, start: int, first_line: str) -> tuple[Statement | None, int]:
        """`first_line` replaces the statement's first line."""
        indent, end = _measure_indent(self._lines[start]), start + 1
        while True:
            end = self._find_statement_end(end - 1, indent)
            source = self._join_source(start, first_line, end)
            statement = _parse_statement(source) or _parse_before_markup(source)
            if (
                statement
                or end == len(self._lines)
                or not self._remaining_join_count
                or not _is_incomplete(source)
            ):
                return statement, end
            self._remaining_join_count -= 1
            end += 1

    def _find_statement_end(self, start: int, indent: int) -> int:
        for index in range(start + 1, len(self._lines)):
            line = self._lines[index]
            content = line.lstrip()
            if not content or content.startswith("#") or _measure_indent(line) > indent:
                continue
            if _measure_indent(line) < indent or not _CONTINUATION_PATTERN.match(content):
                return index
        return len(self._lines)

    def _join_source(self, start: int, first_line: str, end: int) -> str:
        indentation = self._lines[start][: _measure_indent(self._lines[start])]
        other_lines = [line.removeprefix(indentation) for line in self._lines[start + 1 : end]]
        return "\n".join([first_line, *other_lines]) + "\n"


def _measure_indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_incomplete(source: str) -> bool:
    """Whether the source ends in an open string, an open bracket or a decorator."""
    try:
        return codeop.compile_command(source, symbol="exec") is None
    except _PARSE_ERRORS:
        return False


def _parse_before_markup(source: str) -> Statement | None:
    """Only the last line is truncated, because truncating an earlier one would change the program."""
    last_line = source.rstrip().rfind("\n") + 1
    for match in _CLOSING_MARKUP.finditer(source):
        if match["markup"] and match.start() >= last_line:
            statement = _parse_statement(source[: match.start()] + "\n")
            return statement if statement and statement.bound_names else None  # a word of prose parses too
    return None


def _build_invalid_statement(source: str, name: str) -> Statement:
    confidence = DefinitionConfidence.NONE
    if name == "transform":
        is_header = "\n" not in source.strip() and source.rstrip().endswith((":", ")"))
        confidence = DefinitionConfidence.WEAK if is_header else DefinitionConfidence.STRONG
    return Statement(
        source, frozenset([name]), functions=frozenset([name]), confidence=confidence, has_syntax_error=True
    )


def _parse_statement(source: str) -> Statement | None:
    try:
        nodes = ast.parse(source).body
        scope = symtable.symtable(source, "reply", "exec")
        read_names = frozenset(_find_global_reads(scope))
    except _PARSE_ERRORS:
        return None
    if not nodes:
        return None
    node, symbols = nodes[-1], scope.get_symbols()
    if isinstance(node, ast.AnnAssign) and node.value is None:  # such as "Output: [1, 2]"
        return Statement(source)

    assigned_names = frozenset(symbol.get_name() for symbol in symbols if symbol.is_assigned())
    imported_names = frozenset(symbol.get_name() for symbol in symbols if symbol.is_imported())
    functions = frozenset(symbol.get_name() for symbol in symbols if symbol.is_namespace())
    if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Lambda):
        functions = assigned_names

    confidence = DefinitionConfidence.NONE
    if "transform" in functions:
        confidence = DefinitionConfidence.WEAK if _is_stub(node) else DefinitionConfidence.STRONG
    elif "transform" in assigned_names and "transform" not in read_names:
        confidence = DefinitionConfidence.WEAK
    is_import = isinstance(node, ast.Import | ast.ImportFrom)
    return Statement(source, assigned_names | imported_names, read_names, functions, is_import, confidence)


def _find_global_reads(scope: symtable.SymbolTable) -> Iterator[str]:
    for symbol in scope.get_symbols():
        if symbol.is_referenced() and symbol.is_global():
            yield symbol.get_name()
    for child in scope.get_children():
        yield from _find_global_reads(child)


def _is_stub(node: ast.stmt) -> bool:
    """Whether the body is only a docstring, `pass` or `...`."""
    return isinstance(node, ast.FunctionDef) and all(
        isinstance(child, ast.Pass) or (isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant))
        for child in node.body
    )
