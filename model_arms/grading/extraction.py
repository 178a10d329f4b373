"""Extracts the program from a reply: the final definition of `transform`, and its dependencies.

Code fences split the answer into pieces, unless they are inside a Python string or comment. The program is
the last complete block or `<answer>` element that defines `transform`, or else the last unfenced or
unclosed code that does. A stub, an inline definition or an assignment counts only if there is nothing else.
An undefined name is taken from the nearest earlier piece that defines it, or else from a later one.
"""

import builtins
from dataclasses import dataclass

from model_arms.dialects import strip_thought
from model_arms.generation.code_blocks import TextSegment, split_at_fences
from model_arms.generation.python_statements import (
    DefinitionConfidence,
    Statement,
    get_max_confidence,
    parse_statements,
)

_BUILTINS = frozenset(vars(builtins))


@dataclass(frozen=True)
class ExtractedProgram:
    code: str | None
    is_truncated: bool = False
    """The reply ends before its program does, or before the program begins."""
    ends_in_thought: bool = False


class _ParsedSegment:
    def __init__(self, segment: TextSegment) -> None:
        self.text, self.is_fenced = segment.text, segment.is_fenced
        self.statements = parse_statements(segment.text)
        self.confidence = get_max_confidence(self.statements)
        is_complete = (segment.is_fenced and segment.end is not None) or "</answer>" in segment.text
        self.rank = self.confidence, is_complete


def extract_program(reply: str, cut_off: bool = False) -> ExtractedProgram:
    """`cut_off` is whether the reply reached its token limit."""
    answer = strip_thought(reply)
    if answer is None:
        return ExtractedProgram(None, is_truncated=True, ends_in_thought=True)
    segments = [_ParsedSegment(segment) for segment in split_at_fences(answer, is_finished=not cut_off)]
    last_segment = segments[-1]
    main_index = max(range(len(segments)), key=lambda index: (*segments[index].rank, index))
    segment = segments[main_index]
    if segment.confidence == DefinitionConfidence.NONE:
        return ExtractedProgram(
            None, is_truncated=cut_off or (last_segment.is_fenced and bool(last_segment.text.strip()))
        )

    program = _assemble_program(segments, main_index)
    is_truncated = cut_off and segment.confidence == DefinitionConfidence.WEAK
    final_statement = _get_final_statement(last_segment)
    if (
        final_statement
        and _is_required_statement(final_statement, program)
        and (cut_off or (last_segment.is_fenced and final_statement.has_syntax_error))
    ):
        is_truncated = True
    return ExtractedProgram("".join(statement.text for statement in program), is_truncated)


def _get_final_statement(segment: _ParsedSegment) -> Statement | None:
    """Return the statement that extends to the end of the text, if there is one."""
    if not segment.statements:
        return None
    statement = segment.statements[-1]
    last_line = statement.text.rstrip().rpartition("\n")[2]
    return statement if segment.text.rstrip().endswith(last_line) else None


def _is_required_statement(statement: Statement, program: list[Statement]) -> bool:
    """Return whether the statement defines `transform` or a helper, as opposed to a test or an example."""
    used_names = {"transform"}.union(*(other.read_names for other in program if other.functions))
    return bool(statement.bound_names & used_names) and statement in program


def _assemble_program(segments: list[_ParsedSegment], main_index: int) -> list[Statement]:
    """Return the main segment's statements and their dependencies in other segments, in the reply's order."""
    selected_statements = set(_list_main_statements(segments[main_index]))
    segments_by_distance = [
        segments[main_index],
        *reversed(segments[:main_index]),
        *segments[main_index + 1 :],
    ]
    segments_by_name = {
        name: segment
        for segment in reversed(segments_by_distance)
        for statement in segment.statements
        for name in _get_exported_names(statement)
    }
    all_statements = [statement for segment in segments for statement in segment.statements]

    resolved_names = {name for statement in selected_statements for name in statement.bound_names}
    while (
        unresolved_names := {name for statement in selected_statements for name in statement.read_names}
        - resolved_names
    ):
        resolved_names |= unresolved_names
        for name in unresolved_names & segments_by_name.keys():
            selected_statements.update(_list_defining_statements(name, segments_by_name[name]))
        if unresolved_names - segments_by_name.keys() - _BUILTINS:
            selected_statements.update(filter(_is_wildcard_import, all_statements))
    return [statement for statement in all_statements if statement in selected_statements]


def _list_main_statements(segment: _ParsedSegment) -> list[Statement]:
    """A `transform` with a syntax error is kept, so that an earlier draft never replaces it."""
    answer = [statement for statement in segment.statements if statement.confidence == segment.confidence][-1]
    other_statements = [statement for statement in segment.statements if not statement.has_syntax_error]
    if not segment.is_fenced:  # among prose, an assignment may be a note
        other_statements = [
            statement
            for statement in other_statements
            if _get_exported_names(statement) == statement.bound_names
        ]
    return [answer, *other_statements]


def _get_exported_names(statement: Statement) -> frozenset[str]:
    """Return the names that other segments may use. A note such as `len = 4` does not shadow a builtin."""
    if statement.confidence:
        return frozenset()
    if statement.is_import:
        return statement.bound_names
    return statement.functions | (statement.bound_names - _BUILTINS)


def _list_defining_statements(name: str, segment: _ParsedSegment) -> list[Statement]:
    """Return the statements that bind a name, and those that may mutate its value."""
    bindings = [statement for statement in segment.statements if name in _get_exported_names(statement)]
    if bindings[-1].functions or bindings[-1].is_import:
        return bindings[-1:]
    readers = [statement for statement in segment.statements if name in statement.read_names]
    mutations = [
        reader
        for reader in readers
        if not (reader.functions or reader.confidence or "transform" in reader.read_names)
    ]
    return bindings + mutations


def _is_wildcard_import(statement: Statement) -> bool:
    """Match `import *`, and postponed annotations, since either can satisfy any undefined name."""
    return statement.is_import and statement.bound_names <= {"annotations"}
