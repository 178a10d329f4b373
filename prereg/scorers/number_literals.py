"""Parses one number as it is written in text or LaTeX."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from prereg.scorers.answer_extraction import LATEX_TEXT, strip_formatting

ASCII_EQUIVALENTS = str.maketrans(
    {
        **{chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},  # full-width forms
        **dict.fromkeys("\u2212\u2013\u2010\u2011", "-"),
        **dict.fromkeys("\u00a0\u202f\u2009", " "),
        **{"½": " 1/2", "¼": " 1/4", "¾": " 3/4", "⅓": " 1/3", "⅔": " 2/3", "\u2044": "/"},
    }
)
# A LaTeX argument is a braced group or a single character: \frac14 is one quarter.
LATEX_FRACTION = re.compile(
    r"(\d?)\\[cdt]?frac\s*(?:\{\s*(-?[\d.]+)\s*\}|(\d))\s*(?:\{\s*([\d.]+)\s*\}|(\d))"
)
LATEX_MARKUP = re.compile(
    r"\\[,;!()\[\]]|\\(?:left|right|displaystyle)(?![a-z])|\\(?=[%$ ])|\^\{?\\circ\}?|\$"
)
MATH_SPACED_MINUS = re.compile(r"((?<![\w$.!?])\$|\\[(\[]|=) ?- +(?=[\d\\])")
# "The answer is 42!" is an exclamation. In a formula, in mid-sentence or after "Answer:" it is a factorial.
FACTORIAL_PATTERN = re.compile(
    r"((?<![\d.,])\d\d?(?=!(?:[.,)}$\\]| ?[-+/=\u00d7]| \*| [a-z]))|(?i:answer)\W{0,4}:[ *$]{0,5}\d\d?)!(?!!)"
)
UNDERSCORE_EMPHASIS = re.compile(r"(?<!\w)_{1,2}([^_]{1,40})_{1,2}(?!\w)")
SCALE_FACTORS = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
GROUPED_DIGITS = r"[1-9]\d{0,2}(?:(?:,\d{3}){1,30}|(?:[ ]\d{3}){1,30})"
NUMBER_PATTERN = re.compile(
    rf"""
    (?P<minus>(?<![\w)%-])-[€£¥]?|\bnegative[ ]|(?:^|(?<=is[ ]))minus[ ])?
    (?<![A-Za-z\d_^])(?<!\^\{{)(?<!\d[.,])                      # not the suffix of CO2, m^2 or 1.2.3
    (?:
        (?:(?P<integer>\d{{1,9}})[ ]+)?(?P<numerator>\d{{1,30}})[ ]?/[ ]?(?P<denominator>\d{{1,30}})
      | (?P<decimal>(?:{GROUPED_DIGITS}|\d{{1,400}})(?:\.\d{{1,400}})?|(?<![\w.])\.\d{{1,400}})
        (?:(?:[eE]|[ ]?(?:[x*\u00d7]|\\times|\\cdot)[ ]?10\^\{{?)(?P<exponent>[-+]?\d{{1,3}})\}}?)?
    )
    (?![.,]?\d)
    (?:[ ](?P<scale>{"|".join(SCALE_FACTORS)})\b)?
    (?P<percent>[ ]?(?:%|per[ ]?cent\b))?
    """,
    re.VERBOSE,
)
WORDS_BELOW_TWENTY = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
).split()
TENS_WORDS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
NUMBER_WORDS = re.compile(
    rf"(?:^|\b(?:is|are|equals) )(?:(?P<tens>{'|'.join(TENS_WORDS)})"
    rf"(?:[- ](?P<ones>{'|'.join(WORDS_BELOW_TWENTY[1:10])}))?"
    rf"|(?P<below_twenty>{'|'.join(WORDS_BELOW_TWENTY)}))$"
)
RELATIVE_TOLERANCE = Fraction(1, 10**12)


@dataclass(frozen=True)
class NumberLiteral:
    value: Fraction
    is_percentage: bool
    text: str

    def equals_number(self, other: NumberLiteral) -> bool:
        """50% equals both 50 and 0.5, because an answer key seldom says which it means."""
        if _is_close(self.value, other.value):
            return True
        if self.is_percentage and not other.is_percentage:
            return _is_close(self.value / 100, other.value)
        return other.is_percentage and not self.is_percentage and _is_close(self.value, other.value / 100)


def _is_close(left: Fraction, right: Fraction) -> bool:
    """The tolerance covers a key that was computed in floating point."""
    if left.denominator == right.denominator == 1:
        return left.numerator == right.numerator
    return abs(left - right) <= RELATIVE_TOLERANCE * abs(right)


@lru_cache(maxsize=4096)
def parse_number(text: str) -> NumberLiteral | None:
    """Return the number if `text` contains nothing else."""
    if text.isdecimal() and len(text) < 400:
        return NumberLiteral(Fraction(int(text)), False, text)
    match = NUMBER_PATTERN.fullmatch(strip_formatting(normalize_notation(text)).lstrip("+€£¥").rstrip(" €£¥"))
    return convert_match(match) if match else None


def normalize_notation(text: str) -> str:
    """Rewrite Unicode and LaTeX notation for numbers in ASCII."""
    if not text.isascii():
        text = text.translate(ASCII_EQUIVALENTS)
    text = FACTORIAL_PATTERN.sub(r"\1 factorial", text) if "!" in text else text
    text = MATH_SPACED_MINUS.sub(r"\1-", UNDERSCORE_EMPHASIS.sub(r"\1", text.replace("{,}", ",")))
    if "\\" in text or "$" in text:
        text = LATEX_TEXT.sub(r"\1", text)
        text = LATEX_FRACTION.sub(
            lambda match: f"{match[1]} {match[2] or match[3]}/{match[4] or match[5]}".lstrip(), text
        )
        text = LATEX_MARKUP.sub("", text)
    return text


def convert_match(match: re.Match[str]) -> NumberLiteral | None:
    """Convert a match of `NUMBER_PATTERN`. Return None for a zero denominator."""
    if match["decimal"]:
        value = Fraction(match["decimal"].replace(",", "").replace(" ", ""))
    elif int(match["denominator"]) == 0:
        return None
    else:
        value = int(match["integer"] or 0) + Fraction(int(match["numerator"]), int(match["denominator"]))
    if match["exponent"]:
        value *= Fraction(10) ** int(match["exponent"])
    if match["scale"]:
        value *= SCALE_FACTORS[match["scale"]]
    return NumberLiteral(-value if match["minus"] else value, bool(match["percent"]), match[0])


def parse_number_words(sentence: str) -> NumberLiteral | None:
    """Parse zero to ninety-nine. The words must end the sentence, so "no one knows" is not 1."""
    match = NUMBER_WORDS.search(strip_formatting(sentence.replace("*", "")).lower())
    if match is None:
        return None
    value = WORDS_BELOW_TWENTY.index(match["below_twenty"] or match["ones"] or "zero")
    if match["tens"]:
        value += 20 + 10 * TENS_WORDS.index(match["tens"])
    return NumberLiteral(Fraction(value), False, str(value))
