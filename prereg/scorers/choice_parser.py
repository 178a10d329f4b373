"""Extracts the option that a reply chooses."""

import re
import unicodedata
from collections.abc import Container, Mapping, Sequence
from string import ascii_uppercase

from prereg.scorers.answer_extraction import (
    LATEX_TEXT,
    AnswerSpan,
    find_answer_spans,
    normalize_box_tokens,
    remove_questions,
    split_sentences,
    strip_formatting,
)

INLINE_MARKUP = re.compile(r"[*_`$\"\u201c\u201d]|\\[()\[\]]")
EMPHASIZED_LETTER = re.compile(r"(\*\*|'|\")([A-Z])\1")
BARE_LETTER = re.compile(r"(?:(?i:option|choice) )?[(\[']?([A-Za-z])[)\]']?[.:]?")
# A letter that is not part of a word: not the B of B-cell, the D of D.C. or the I of I'm.
LETTER_PATTERN = r"(?<![\w'\u2019.-])(?P<letter>[A-Za-z])(?![\w+#]|[-'\u2019.]\w)"
LEADING_LETTER = re.compile(
    r"(?i:(?:clearly|definitely|probably|likely|therefore|thus|actually|the|option|choice|letter),? )*"
    rf"[-#>:(\[ ]*{LETTER_PATTERN}"
)
LABELLED_LINE = re.compile(r"^[-#> ]*(?:Option )?\(?([A-Za-z])(?:\):?|[.:])(?: +(.*)|$)", re.MULTILINE)
INLINE_LABEL = re.compile(r"(?<!\S)\(?([A-Z])[).] +")
SELECTION_CUE = (
    r"(?i:\b(?:choose|chose|pick|select|go(?:ing)? with|say|guess|(?:choice|pick|it|that) is|it's|must be))"
)
SELECTED_LETTER = re.compile(rf"{SELECTION_CUE}:? (?i:option |choice )?\(?{LETTER_PATTERN}")
CONFIRMED_LETTER = re.compile(
    rf"{LETTER_PATTERN}\)?(?: \([^()]*\))? (?:is (?:the )?|has the )(?:correct|right|best|answer)\b"
)
ASSERTED_LETTER = re.compile(rf"\b(?:is|are|be):? (?i:option |choice )?\(?{LETTER_PATTERN}")
WEAK_CUE = r"(?i:\b(?:option|choice|letter|answer|is|be|so|but|therefore|thus|hence|think|believe),? )"
MENTIONED_LETTER = re.compile(rf"(?:\(|: |{WEAK_CUE}){LETTER_PATTERN}")
CONCLUSION_CUE = re.compile(
    r"(?i:\b(?:therefore|thus|hence|leaves|leaving|closest|best|most likely)\b|^so\b)"
)
REBUTTAL_SECTION = re.compile(
    r"^\W{0,10}(?:(?:here'?s )?why (?:not|the other|other)|(?:the )?(?:other|incorrect) (?:option|choice)s)",
    re.IGNORECASE | re.MULTILINE,
)
ALTERNATIVE_LETTER = re.compile(
    r"\)?(?:,? (?:or|and)(?: maybe)? |, ?| ?[/&] ?)(?i:option )?\(?([A-Za-z])(?![\w'\u2019.]\w|\w)"
)
# After a letter, these make it a variable in a formula.
MATH_SUFFIX = re.compile(
    r" ?(?:[=^+\u00d7\u2200-\u22ff]|[<>][ =\d]|\\(?!q?quad|text|math)[a-z]{2})|\(\w\)|\{|/\d"
)
NEGATION_SUFFIX = re.compile(r"\)?(?: \w+)? (?:is not|isn't|is wrong|is incorrect|is false|cannot|can't)\b")
NEGATION_PREFIX = re.compile(r"(?i:\b(?:not|never|eliminate|rule out)|n't)(?: \w+){0,2} \(?$")
CORRECT_MARK = re.compile(r"^(?!.*(?:\bnot|n't) (?:\w+ ){0,2}correct).*\bcorrect\b|[✓✔✅]", re.IGNORECASE)
# These words can follow an option's letter, but not the article "a" or the pronoun "I".
LABEL_SUFFIX = re.compile(r" (?:is|because|since|as|and|or|which|seems|for|with)\b")
AMBIGUOUS_CHOICE = "?"


def parse_letter(text: str) -> str | None:
    """Return the uppercase letter if `text` contains nothing else."""
    match = BARE_LETTER.fullmatch(text) or BARE_LETTER.fullmatch(strip_formatting(text))
    return match[1].upper() if match else None


def find_letter(reply: str, options: Mapping[str, str], questions: Sequence[str] = ()) -> str | None:
    """Return the letter that `reply` chooses, or None if it chooses none or several.

    Args:
        reply: The model's text.
        options: Each option's text by letter. If it is not empty, no other letter is returned.
        questions: Texts that the reply may repeat before it answers.
    """
    valid_letters = options or ascii_uppercase
    letter = parse_letter(reply) if len(reply) <= 40 else None
    if letter is None or letter not in valid_letters:
        reply = _strip_markup(normalize_box_tokens(remove_questions(reply, questions)))
        letter = _find_stated_letter(reply, options)
    if letter is None and (rebuttal := REBUTTAL_SECTION.search(reply)):
        letter = _find_unstated_letter(reply[: rebuttal.start()].strip(), options)
    letter = letter or _find_unstated_letter(reply, options)
    return letter if letter and letter in valid_letters else None


def parse_listed_options(question: str) -> dict[str, str]:
    """Return the options that a question lists, one per line or inline, by letter."""
    pairs = [(letter.upper(), text) for letter, text in LABELLED_LINE.findall(question)]
    parts = INLINE_LABEL.split(question)
    for options in (dict(pairs), dict(zip(parts[1::2], parts[2::2], strict=True))):
        letters = ascii_uppercase[: next((i for i, c in enumerate(ascii_uppercase) if c not in options), 26)]
        if len(letters) > 1:
            return {letter: options[letter] for letter in letters}
    return {}


def match_option_text(text: str, options: Mapping[str, str]) -> str | None:
    """Return the letter of the only option that `text` spells out, with or without that letter."""
    normalized_text = _normalize_text(text)
    letters = [
        letter
        for letter, option in options.items()
        if normalized_text in (_normalize_text(option), _normalize_text(f"{letter} {option}"))
    ]
    return letters[0] if normalized_text and len(letters) == 1 else None


def _strip_markup(text: str) -> str:
    text = LATEX_TEXT.sub(r"\1", unicodedata.normalize("NFKC", text))
    return INLINE_MARKUP.sub("", EMPHASIZED_LETTER.sub(r"(\2)", text)).strip()


def _normalize_text(text: str) -> str:
    return strip_formatting(_strip_markup(text).strip(" ,;")).casefold()


def _find_stated_letter(reply: str, options: Mapping[str, str]) -> str | None:
    for span in find_answer_spans(reply):
        letter = parse_letter(span.text)
        if letter not in options and (letter_by_text := match_option_text(span.text, options)):
            return letter_by_text
        match = LEADING_LETTER.match(span.text)
        if match and _is_label(match) and not _starts_option_list(span, options):
            if _is_hedged(match):
                return AMBIGUOUS_CHOICE
            # A boxed letter that is no option is a variable, so an earlier stated answer still applies.
            if not (span.is_boxed and options and match["letter"].upper() not in options):
                return match["letter"].upper()
    return None


def _find_unstated_letter(reply: str, options: Mapping[str, str]) -> str | None:
    valid_letters = options or ascii_uppercase
    labelled_lines = [line for line in LABELLED_LINE.findall(reply) if line[0].upper() in valid_letters]
    if len({letter.upper() for letter, _ in labelled_lines}) > 1:
        if letter := _find_marked_letter(labelled_lines):
            return letter
        reply = LABELLED_LINE.sub("", reply).strip()
    elif len(set(INLINE_LABEL.findall(reply))) > 2:
        reply = INLINE_LABEL.sub("", reply)

    for pattern in (CONFIRMED_LETTER, SELECTED_LETTER):
        if letters := _find_letters(pattern, reply, valid_letters):
            return letters[0] if len(letters) == 1 else AMBIGUOUS_CHOICE
    sentences = split_sentences(reply) or [""]
    lines = [reply.rpartition("\n")[2], reply.partition("\n")[0]]
    if not _is_option_line(lines[0], options) and _find_letters(ASSERTED_LETTER, lines[1], valid_letters):
        del lines[0]  # the first line answers, and the last one discusses another option
    for line in lines:
        match = LEADING_LETTER.match(line)
        if not match or not _is_label(match) or match["letter"].upper() not in valid_letters:
            continue
        if re.match(r"[.:,\]]|\)(?! (?:is|was|has|does|would) )|$| [-(]| because", line[match.end() :]):
            if _is_hedged(match):
                return AMBIGUOUS_CHOICE
            if not _is_negated(match):
                return match["letter"].upper()
    for pattern, text in (
        (MENTIONED_LETTER, reply),
        (MENTIONED_LETTER, sentences[-1] if CONCLUSION_CUE.search(sentences[-1]) else ""),
        (ASSERTED_LETTER, sentences[0] if len(lines) == 1 and "\n" in reply else ""),
    ):
        if len(letters := _find_letters(pattern, text, valid_letters)) == 1:
            return letters[0]
    return match_option_text(reply, options)


def _is_label(match: re.Match[str]) -> bool:
    letter, end = match["letter"], match.end("letter")
    suffix = match.string[end : end + 20]
    if MATH_SUFFIX.match(suffix):
        return False
    if re.match(r" \w", suffix) and (letter in "AI" or letter.islower()):
        return LABEL_SUFFIX.match(suffix) is not None
    return True


def _is_hedged(match: re.Match[str]) -> bool:
    """Detect a second letter, as in "A or B"."""
    alternative = ALTERNATIVE_LETTER.match(match.string, match.end())
    if alternative is None or alternative[1].isupper() != match["letter"].isupper():
        return False
    starts_clause = re.match(r" (?!or\b|and\b)\w", match.string[alternative.end() : alternative.end() + 6])
    if starts_clause and alternative[1] in "Ia":  # "B and I am sure"
        return False
    # "B, A is too small"
    return not (starts_clause and alternative[0].startswith(", ") and " or " not in alternative[0])


def _is_negated(match: re.Match[str]) -> bool:
    start = match.start("letter")
    prefix = match.string[max(0, start - 40) : start]
    return bool(NEGATION_PREFIX.search(prefix) or NEGATION_SUFFIX.match(match.string, match.end()))


def _find_letters(pattern: re.Pattern[str], text: str, valid_letters: Container[str]) -> list[str]:
    """Return the distinct letters that `pattern` matches outside questions. A hedge counts as two."""
    letters = []
    for sentence in split_sentences(text):
        if sentence.endswith("?"):
            continue
        for match in pattern.finditer(sentence):
            letter, (start, end) = match["letter"], match.span("letter")
            if letter.upper() not in valid_letters or not _is_label(match) or _is_negated(match):
                continue
            if letter.islower() and not sentence.startswith(")", end):
                continue
            if re.search(r"\w\($", sentence[max(0, start - 2) : start]):  # P(A)
                continue
            letters.append(letter.upper())
            if _is_hedged(match) or re.search(r"\b[A-Z]\)? n?or \(?$", sentence[max(0, start - 12) : start]):
                return [letters[-1], AMBIGUOUS_CHOICE]
    return list(dict.fromkeys(letters))


def _is_option_line(line: str, options: Mapping[str, str]) -> bool:
    """Detect a line that is only a letter, or a letter and that option's text."""
    match = LABELLED_LINE.match(line)
    if match is None or not match[2]:
        return parse_letter(line) is not None
    return _normalize_text(match[2]) == _normalize_text(options.get(match[1].upper(), ""))


def _starts_option_list(span: AnswerSpan, options: Mapping[str, str]) -> bool:
    """Detect a marker that is followed by a copy of several options."""
    next_line = span.following_text.partition(span.text)[2].lstrip().partition("\n")[0]
    first_match, next_match = LABELLED_LINE.match(span.text), LABELLED_LINE.match(next_line)
    if not (first_match and next_match) or first_match[1].upper() == next_match[1].upper():
        return False
    if options:
        return _is_option_line(next_line, options)
    return ord(next_match[1].upper()) == ord(first_match[1].upper()) + 1


def _find_marked_letter(labelled_lines: list[tuple[str, str]]) -> str | None:
    """Return the only option that is repeated before or after the list, or is marked as correct."""
    letters = [letter.upper() for letter, _ in labelled_lines]
    repeated_letters = (
        {letter for letter in letters if letters.count(letter) > 1} if len(letters) < 30 else set()
    )
    marked_letters = {letter.upper() for letter, text in labelled_lines if CORRECT_MARK.search(text)}
    return next(
        (candidates.pop() for candidates in (repeated_letters, marked_letters) if len(candidates) == 1), None
    )
