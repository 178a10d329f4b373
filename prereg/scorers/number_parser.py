"""Extracts the number that a reply gives as its answer."""

import re
from collections.abc import Sequence
from fractions import Fraction

from prereg.scorers.answer_extraction import (
    ANSWER_MARKER,
    AnswerSpan,
    find_answer_spans,
    remove_questions,
    split_sentences,
    strip_formatting,
)
from prereg.scorers.number_literals import (
    NUMBER_PATTERN,
    NumberLiteral,
    convert_match,
    normalize_notation,
    parse_number,
    parse_number_words,
)

# A single letter that is not the article "a", the pronoun "I" or part of a word.
VARIABLE_PATTERN = (
    r"(?<![A-Za-z'])(?![aAI][ ][a-z]{2})[A-Za-z\u03b1-\u03c9](?![A-Za-z']|[-.][a-z]{2}|\.[a-z]\b)"
)
# Lowercase letters that are not also common unit symbols (g, h, l, m, s).
NON_UNIT_VARIABLE = r"(?=[a-fi-kn-rt-z\u03b1-\u03b2\u03b8\u03c0])" + VARIABLE_PATTERN
FUNCTION_NAME = r"(?:sqrt|log|ln|exp|sin|cos|tan|pi)"
LATEX_COMMAND = (
    r"\\(?!approx|q?quad|boxed|fbox|end|text|math|checkmark|(?:[Rr]ight|[Ll]ong\w+)arrow)[a-zA-Z]+"
)
OPERATOR_WORD = "(?:plus|minus|times|(?:divided |multiplied )?by)"
# A number next to one of these is an operand of an unevaluated expression, or part of a range or a time.
OPERAND_SUFFIX = re.compile(
    rf"""
      [ ]?[-+*/^:x\u00d7\u00f7\u00b7][ ]?[({{]?\d
    | [ ]?[-+*^\u00d7\u00f7\u00b7][ ]?(?:
        [({{]*(?:{VARIABLE_PATTERN}|√|{FUNCTION_NAME}\b|{LATEX_COMMAND}) | [({{]+-?\d
      )
    | [ ]?/[ ]?(?:{NON_UNIT_VARIABLE}|[({{√]|{FUNCTION_NAME}\b|{LATEX_COMMAND})
    | [ ]?(?:{LATEX_COMMAND}|{FUNCTION_NAME}\b|[π√=±≤≥^]|[<>][ =\d]|\}}\{{)
    | {NON_UNIT_VARIABLE} | (?:[abc]{{2,3}}|[xyz]{{2,3}})\b(?<!cc) | [²³ⁿ] | \((?:{VARIABLE_PATTERN}|-?\d)
    | [ ]{OPERATOR_WORD}[ ]-?\d | [ ]factorial
    """,
    re.VERBOSE,
)
OPERAND_PREFIX = re.compile(
    rf"""
    (?: [\d)][ ]?[-+*/x\u00d7\u00f7\u00b7][ ]?
      | (?:{NON_UNIT_VARIABLE}|[}}²³]|\b{FUNCTION_NAME})[ ]?[-+*/\u00d7\u00f7\u00b7][ ]?
      | (?:{LATEX_COMMAND}|\b{FUNCTION_NAME})(?:_\w)?[ ]?[-+/]?[ ]?[({{\[]?
      | (?:[√±≤≥]|\w[ ]?[<>]=?|^<=?|^>=)[ ]?[({{]?
      | {VARIABLE_PATTERN}'*\( | \d: | \}}\{{ | [_^][({{]?
      | \bnot[ ] | \d[ ]{OPERATOR_WORD}[ ]
    )$
    """,
    re.VERBOSE,
)
NUMBER_TUPLE = re.compile(r"(?<!\d )[(\[{] ?-?[\d./]+(?:(?:, |;)-?[\w./\\]+)+ ?[)\]}]")
NUMBER_LIST = re.compile(r"(?:\w ?= ?)?-?[\d./]+(?:(?:[,;] |,? and )(?:\w ?= ?)?-?[\d./]+)+")
RESULT_SIGN = r"(?:[=≈]|\\approx|\bis:?|\bequals|\bequal[ ]to)[ ]*(?:about[ ]|approximately[ ])?[€£¥]?"
RESULT_PREFIX = re.compile(RESULT_SIGN + "$")
RESULT_EXPRESSION = re.compile(rf"(?<!which )(?<!that ){RESULT_SIGN}[-(\[]*(?:[\d√]|{LATEX_COMMAND})")
RESTATEMENT_PREFIX = re.compile(r"\b(?:or|gives|giving|makes|making|i\.e\.,?)[ ][€£¥]?$")
HEDGED_NUMBERS = re.compile(
    r"\d[^\d.]{0,12}\bor[ ](?:maybe[ ]|perhaps[ ]|\w ?= ?)?-?\d|\bbetween[ ]-?[\d.,]+[ ]and[ ]-?\d"
)
PARENTHETICAL_CLAUSE = re.compile(
    r"(?<=[\w%*.])[ ]\([^()]*\)(?![ ]?[-+*/=\u00d7])|\b(?:because|since)\b[^,]*|, which .*\bthan\b.*"
)
# In a box, a number may have words before it and a unit after it, such as "km/h" or "cm^2".
BOXED_PREFIX = re.compile(r"(?:[A-Za-z][a-z]+:? +|\([A-E]\) *|\\approx ?|[≈~*])*[+€£¥]?")
BOXED_SUFFIX = re.compile(
    rf"(?! *(?:{NON_UNIT_VARIABLE}|{FUNCTION_NAME}\b))"
    r"(?:[A-Za-z .,'/°€£¥μΩ~*-]|\([a-z ]{3,}\)|(?<=[a-z])(?:[²³]|\^\{?-?[123]\}?))*"
)
# Text after an answer marker that comments on an answer and does not give one.
COMMENTARY_CUE = re.compile(
    r"(?:(?:indeed|also|therefore|thus|still) )?(?:correct|right|incorrect|wrong|helpful|clear|consistent"
    r"|reasonable|verified|confirmed|valid|rounded|expressed|given|based|in|above|the same|unchanged|not in"
    r"|an? (?:\w+ )?(?:integer|number|multiple))\b",
    re.IGNORECASE,
)
NON_NUMERIC_ANSWER = re.compile(
    r"\b(?:no|not|none|cannot|can't|unknown|undefined|undetermined|indeterminate|impossible|insufficient"
    r"|unbounded|diverge\w*|infinit\w*)\b|[\\^∞√π]",
    re.IGNORECASE,
)
DERIVATION_INTRO = re.compile(r":\W*$|\b(?:let|step|first|follows|below|solution|explanation)", re.IGNORECASE)
OPENING_MARKER = re.compile(r"\W*answer\W*", re.IGNORECASE)
EXPLANATION_CUE = re.compile(r"\b(?:check|verif|explanation|reasoning|note\b)", re.IGNORECASE)
JUSTIFICATION_CUE = re.compile(r"(?: [a-z]+)?,? (?:as|which|given) ")
BOLD_TEXT = re.compile(r"\*\*([^*]+)\*\*")
LIST_LABEL = re.compile(r"^[ *#]*\d{1,2}[.)](?= +\S)", re.MULTILINE)
STEP_LABEL = re.compile(r"\bStep \d+\b")
# The most common reply after a bare number. This fast path takes a tenth of the time.
SINGLE_NUMBER_REPLY = re.compile(
    r"(?P<preamble>[A-Za-z .,']*\. )?(?:It|That|The [a-z]+) is (?P<digits>[1-9][0-9]{0,14}|0)\.?\s*"
)
MAX_SENTENCE_LENGTH = 1000


def find_number(reply: str, questions: Sequence[str] = ()) -> NumberLiteral | None:
    """Return the stated answer, else a number on its own line, else the last sentence's result."""
    match = SINGLE_NUMBER_REPLY.fullmatch(reply)
    if match and not ANSWER_MARKER.search(match["preamble"] or "") and reply.strip() not in questions:
        return NumberLiteral(Fraction(int(match["digits"])), False, match["digits"])
    return _search_reply(reply, questions)


def _search_reply(reply: str, questions: Sequence[str]) -> NumberLiteral | None:
    reply = STEP_LABEL.sub("Step", normalize_notation(remove_questions(reply, questions)))
    searchable_text = reply
    for span in find_answer_spans(reply):
        if span.is_boxed and span.text:
            return _parse_boxed(span.text)
        sentence = next(iter(split_sentences(span.text)), "")
        if number := parse_number(span.text):
            return number
        if _starts_derivation(reply, span, sentence):
            break
        if NUMBER_PATTERN.search(sentence):
            return _find_sentence_result(sentence, questions, is_stated=True)
        if number := parse_number_words(sentence):
            return number
        if not sentence or COMMENTARY_CUE.match(sentence):
            continue
        is_short_answer = len(sentence.split()) <= 3 and not DERIVATION_INTRO.search(sentence)
        if is_short_answer or NON_NUMERIC_ANSWER.search(sentence):
            return None
        # The marker introduces a derivation, so only a later number can be the answer.
        searchable_text = min(searchable_text, span.following_text, key=len)
        if NUMBER_PATTERN.search(searchable_text):
            break
    return _find_unstated_number(searchable_text, questions)


def _starts_derivation(reply: str, span: AnswerSpan, sentence: str) -> bool:
    """Detect a reply that opens with "Answer:" and then works through several equations."""
    if "=" not in sentence or not OPENING_MARKER.fullmatch(reply, 0, len(reply) - len(span.following_text)):
        return False
    remainder = span.following_text.partition(sentence)[2]
    return "=" in remainder and not EXPLANATION_CUE.search(remainder)


def _parse_boxed(text: str) -> NumberLiteral | None:
    """Parse the whole box: one number with an optional unit, or an equation that ends in one."""
    *left_sides, value = text.split("=")
    if any(re.search(r"[;<>]|\d ?,(?!\d{3})|\b(?:and|or)\b", side) for side in left_sides[1:]):
        return None  # "x = 5, y = 9"
    if left_sides and re.search(rf"\d ?{NON_UNIT_VARIABLE}(?! ?\d)|[a-z] ?\^", left_sides[0]):
        return None  # "2x + y = 5"
    if value.rstrip().endswith("!"):
        return None  # a factorial
    value = strip_formatting(re.sub(r"^\s*\{(.*)\}$", r"\1", value))
    matches = list(NUMBER_PATTERN.finditer(value))
    if not matches:
        return parse_number_words(value)
    match = matches[0]
    is_whole = BOXED_PREFIX.fullmatch(value, 0, match.start()) and BOXED_SUFFIX.fullmatch(value, match.end())
    return convert_match(match) if is_whole and not _is_operand(match) else None


def _find_unstated_number(text: str, questions: Sequence[str]) -> NumberLiteral | None:
    if number := _find_number_line(text):
        return number
    if len(LIST_LABEL.findall(text)) > 1:
        text = LIST_LABEL.sub("", text)
    sentences = [sentence for sentence in split_sentences(text) if not _is_question(sentence)]
    for sentence in reversed(sentences):
        if NUMBER_PATTERN.search(sentence):
            return _find_sentence_result(sentence, questions, is_stated=False)
    return parse_number_words(sentences[-1]) if sentences else None


def _is_question(sentence: str) -> bool:
    """A guess such as "12?" is not a question."""
    return sentence.rstrip(" *").endswith("?") and any(map(str.isalpha, sentence))


def _find_number_line(text: str) -> NumberLiteral | None:
    """Parse the last line, or the first line if prose follows it."""
    lines = [line.strip()[:MAX_SENTENCE_LENGTH] for line in text.splitlines() if line.strip(" `")]
    if not lines:
        return None
    number = parse_number(lines[-1])
    if number is None and len(lines) > 1 and re.match(r"[(*#_ ]*[A-Za-z]", lines[1]):
        return parse_number(lines[0])
    return number


def _find_sentence_result(sentence: str, questions: Sequence[str], is_stated: bool) -> NumberLiteral | None:
    """Select the result among the numbers of one sentence."""
    sentence = sentence[-MAX_SENTENCE_LENGTH:]
    if NUMBER_TUPLE.search(sentence[-40:]) and sentence.rstrip(" .*").endswith((")", "]", "}")):
        return None
    for fragment in (" ".join(BOLD_TEXT.findall(sentence)[-1:]), PARENTHETICAL_CLAUSE.sub("", sentence)):
        if NUMBER_PATTERN.search(fragment) and not HEDGED_NUMBERS.search(sentence):
            sentence = fragment
            break
    sentence = sentence.replace("**", "")
    if sentence.rstrip().endswith("=") or (is_stated and NUMBER_LIST.fullmatch(strip_formatting(sentence))):
        return None
    matches = list(NUMBER_PATTERN.finditer(sentence))
    candidates = [match for match in matches if not _is_operand(match)]
    if not candidates:
        return parse_number(sentence.partition("=")[0]) if "=" in sentence else None  # "12 = 3 x 4"

    results = [match for match in candidates if RESULT_PREFIX.search(_get_prefix(match))]
    starts_with_number = not any(map(str.isalnum, sentence[: candidates[0].start()]))
    is_justified = starts_with_number and JUSTIFICATION_CUE.match(sentence, matches[0].end())
    if is_stated and (is_justified or ("=" not in sentence and (starts_with_number or not results))):
        selected_match = candidates[0]
        starts_with_expression = (
            selected_match is not matches[0] and len(sentence[: matches[0].start()].split()) < 3
        )
        if starts_with_expression and not RESTATEMENT_PREFIX.search(_get_prefix(selected_match)):
            return None  # "2 + √3, after 4 steps"
    elif results:
        selected_match = results[-1]
    else:
        question_numbers = {match[0] for question in questions for match in NUMBER_PATTERN.finditer(question)}
        selected_match = ([match for match in candidates if match[0] not in question_numbers] or candidates)[
            -1
        ]
    if not starts_with_number and RESULT_EXPRESSION.search(sentence, candidates[-1].end()):
        return None  # "At x = 0 the slope is 8x + 5"

    number = convert_match(selected_match)
    if number and len(candidates) > 1 and HEDGED_NUMBERS.search(sentence):
        alternatives = (convert_match(match) for match in candidates if _get_prefix(match).endswith(" or "))
        alternative = next(alternatives, None)
        if alternative is None or alternative.text == number.text or not alternative.equals_number(number):
            return None
    return number


def _get_prefix(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - 30) : match.start()]


def _is_operand(match: re.Match[str]) -> bool:
    return bool(OPERAND_PREFIX.search(_get_prefix(match)) or OPERAND_SUFFIX.match(match.string, match.end()))
