"""Finds where a reply states its answer, and strips the formatting around it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

ANSWER_MARKER = re.compile(
    r"""
      \\(?:boxed|fbox)\s*(?P<box>\{)
    | <answer>
    | ^\#\#\#\#(?=[ ]*[-$]?[\d.,/]+[ ]*$)                       # GSM8K's marker, not a Markdown heading
    | \banswer[*_"']*[ ]?(?:[:=]|-[ ])
    | (?:^[\#*_ ]*|\b(?:final|correct|(?:is|s)[ ]the)[ ])answer[*_"']*[ ]?$
    | \b(?:answer|(?:correct|right|best|closest)[ ](?:option|choice|letter))
      (?:[ ](?:to|for)[ ][^\n:]{1,80}?|[ ]here)?
      [ ](?:is|(?:would|should|must|will)[ ]be)\b[*_]*[ ]?:?
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
REJECTING_PREFIX = re.compile(r"\b(?:wrong|incorrect|tempting|naive|your)[ ]$", re.IGNORECASE)
CONDITIONAL_CLAUSE = re.compile(r"\b(?:[Ii]f|[Oo]therwise)\b[^.\n]*$")
# What can separate a marker from its answer: closing emphasis, a code fence or a display equation.
MARKER_PADDING = re.compile(r"(?:[*_]+(?=\s))?(?:\s|```\w*\n|\\\[\s*\n|\$\$\s*\n)*")
SINGLE_BULLET = re.compile(r"[-*\u2022] +(?![^\n]*\n\s*[-*\u2022] )")
SPACED_MINUS = re.compile(r"^- +(?=[\d.\\])")
LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\s*\{([^{}]*)\}")
JSON_STRING = re.compile(r'"([^"]*)"')
SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])(?<!\b(?:Mr|Ms|Dr|St)\.)(?<!\bMrs\.)\s+|\n")
MAX_ANSWER_LENGTH = 1000
MAX_MARKER_COUNT = 20
DELIMITER_PAIRS = (
    *((delimiter, delimiter) for delimiter in ("**", "*", "`", '"', "'", "$")),
    ("\u201c", "\u201d"),
    ("\u2018", "\u2019"),
    ("\\(", "\\)"),
    ("\\[", "\\]"),
)


@dataclass(frozen=True)
class AnswerSpan:
    """The text that follows an answer marker: a box's content, or else the rest of the line."""

    text: str
    is_boxed: bool
    following_text: str
    """Everything after the marker, including `text`."""


def find_answer_spans(reply: str) -> Iterator[AnswerSpan]:
    """Yield the stated answers, last first because a model may correct itself. Empty ones come last."""
    reply = normalize_box_tokens(reply)
    spans = [
        (_is_hypothetical(marker), _read_span(marker))
        for marker in list(ANSWER_MARKER.finditer(reply))[::-1][:MAX_MARKER_COUNT]
        if not REJECTING_PREFIX.search(reply, max(0, marker.start() - 12), marker.start())
    ]
    return (span for _, span in sorted(spans, key=lambda entry: (not entry[1].text, entry[0])))


def find_stated_answers(reply: str) -> Iterator[str]:
    """Yield the text of each of `find_answer_spans`."""
    return (span.text for span in find_answer_spans(reply))


def normalize_box_tokens(reply: str) -> str:
    """Replace the special tokens that GLM models put around an answer with `<answer>` tags."""
    return reply.replace("<|begin_of_box|>", "<answer>").replace("<|end_of_box|>", "</answer>")


def _read_span(marker: re.Match[str]) -> AnswerSpan:
    following_text = marker.string[marker.end() :]
    window = following_text[:MAX_ANSWER_LENGTH]
    if marker["box"]:
        text = LATEX_TEXT.sub(r"\1", _read_to_closing_brace(window)).strip()
    else:
        unpadded_text = MARKER_PADDING.sub("", window, count=1)
        padding = window[: len(window) - len(unpadded_text)]
        starts_line = "\n" in padding and "\\[" not in padding and "$$" not in padding
        if starts_line and (bullet := SINGLE_BULLET.match(unpadded_text)):
            unpadded_text = unpadded_text[bullet.end() :]
        line = unpadded_text.partition("\n")[0]
        json_string = JSON_STRING.match(line) if '"' in marker[0] else None
        text = json_string[1] if json_string else line.partition("</answer>")[0].strip()
        if starts_line:
            return AnswerSpan(text, False, following_text)
    return AnswerSpan(SPACED_MINUS.sub("-", text), bool(marker["box"]), following_text)


def _is_hypothetical(marker: re.Match[str]) -> bool:
    """Detect "if it had rained, the answer would be 3", which ranks below any unconditional answer."""
    start = marker.start()
    return "would" in marker[0] and bool(CONDITIONAL_CLAUSE.search(marker.string, max(0, start - 200), start))


def _read_to_closing_brace(text: str) -> str:
    depth = 1
    for brace in re.finditer(r"[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[: brace.start()]
    return ""  # the reply was truncated


def split_sentences(text: str) -> list[str]:
    return [sentence for sentence in SENTENCE_BOUNDARY.split(text) if sentence.strip()]


def remove_questions(reply: str, questions: Iterable[str]) -> str:
    """Remove each question that the reply repeats verbatim."""
    for question in questions:
        reply = reply.replace(question.strip(), "\n")
    return reply


def strip_formatting(text: str) -> str:
    """Remove the emphasis, quotes, math delimiters and final punctuation around `text`."""
    text = text.strip()
    if text.isalnum():
        return text
    text = LATEX_TEXT.sub(r"\1", text)
    if code_block := re.fullmatch(r"```\w*\n(.+)\n```", text, re.DOTALL):
        text = code_block[1].strip()
    for _ in DELIMITER_PAIRS:
        previous_text = text
        if text.endswith((".", "!", "\u3002")) and len(text) > 1:
            text = text[:-1].rstrip()
        for opening, closing in DELIMITER_PAIRS:
            if text.startswith(opening) and text.endswith(closing) and len(text) > 2 * len(opening):
                text = text[len(opening) : -len(closing)].strip()
        if text == previous_text:
            break
    return text
