"""The code blocks of a reply, and the point at which a reply with a program is complete."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from model_arms.dialects import strip_thought
from model_arms.generation.python_statements import (
    DEFINITION_PATTERN,
    STRING_PATTERN,
    DefinitionConfidence,
    get_max_confidence,
    parse_statements,
)

FENCE_CHARACTERS = frozenset("`~")

_LANGUAGE_PATTERN = re.compile(r"[\w+-]+(?=[ \t\r]*$)|(?i:python3?|py)\b", re.MULTILINE)
# In prose a fence starts or ends its line, or names Python. Other backticks belong to the sentence.
_FENCE_IN_PROSE = re.compile(
    r"^[ \t]*(?:```+|~~~+)|(?<!`)```++(?=[\w+-]{0,20}[ \t\r]*$|(?i:python))", re.MULTILINE
)
_LEXEME_PATTERN = re.compile(
    rf"(?P<fence>```+|^[ \t]*~~~+)|\\.|(?P<comment>#.*)|{STRING_PATTERN}"
    rf"|(?P<unclosed>\"\"\"|'''|[\"'](?=.*\Z))",
    re.MULTILINE,
)


@dataclass(frozen=True)
class TextSegment:
    """The text between two fences, or between a fence and an end of the answer."""

    text: str
    is_fenced: bool
    end: int | None
    """The end index of the fence after it, if there is one."""


def find_code_end(text: str) -> int | None:
    """Return the end index of the first complete fenced block that defines `transform`, outside thoughts."""
    answer = strip_thought(text)
    if answer is None:
        return None
    for segment in split_at_fences(answer, is_finished=False):
        if not segment.is_fenced or segment.end is None or "transform" not in segment.text:
            continue
        if get_max_confidence(parse_statements(segment.text)) == DefinitionConfidence.STRONG:
            return text.rindex(answer) + segment.end
    return None


def split_at_fences(text: str, is_finished: bool) -> Iterator[TextSegment]:
    """`is_finished` means that generation has ended, so a string that is open now will never close."""
    start, opener, has_language = 0, "", False
    while fence := _find_next_fence(text, start, opener, is_finished):
        language = _LANGUAGE_PATTERN.match(text, fence.end())
        # A fence that names a language opens a block, so a preceding fence with no language was unmatched.
        is_unmatched = language is not None and not has_language
        yield TextSegment(text[start : fence.start()], bool(opener) and not is_unmatched, fence.end())
        if language:
            start, opener, has_language = language.end(), fence[0][-1], True
        else:
            start, opener, has_language = fence.end(), "" if opener else fence[0][-1], False
    yield TextSegment(text[start:], bool(opener), None)


def _find_next_fence(text: str, start: int, opener: str, is_finished: bool) -> re.Match[str] | None:
    if opener:
        return _find_fence_in_code(text, start, opener, is_finished)
    fence = _FENCE_IN_PROSE.search(text, start)
    if fence is None:
        return None
    unfenced_code = DEFINITION_PATTERN.search(text, start, fence.start())
    if unfenced_code and "\n" in text[unfenced_code.end() : fence.start()]:
        return _find_fence_in_code(text, unfenced_code.start(), "`~", is_finished)
    return fence


def _find_fence_in_code(text: str, start: int, characters: str, is_finished: bool) -> re.Match[str] | None:
    """Return the first fence outside Python's strings and comments."""
    after_comment = None
    for lexeme in _LEXEME_PATTERN.finditer(text, start):
        if lexeme["fence"] and lexeme["fence"][-1] in characters:
            return lexeme
        if lexeme["unclosed"] and not is_finished:
            return None
        if lexeme["comment"] and is_finished:
            after_comment = _FENCE_IN_PROSE.search(text, *lexeme.span()) or after_comment
    return after_comment  # as a fallback, a fence at the end of a comment closes the block
