"""`text`: names, phrases, dates and codes, and the edits that people make to them in a spreadsheet."""

import random
import re
from functools import partial

from substrates.domains import Values
from substrates.shapes import Function, NotApplicable
from substrates.substrate import Substrate

NAMES = "Ada Bruno Chen Dara Emil Farah Grace Hugo Ines Jonas Kofi Lena Mateo Nadia Omar Priya"
WORDS = (
    "amber bridge cedar delta east ferry garden harbour island lake market north orchard river south tower"
)


def draw(rng: random.Random) -> str:
    name, words = rng.choice(NAMES.split()), rng.sample(WORDS.split(), 3)
    date = f"{rng.randint(1990, 2039)}-{rng.randint(1, 12):02d}-{rng.randint(1, 28):02d}"
    code = f"{words[2][:2].upper()}-{rng.randint(1, 999):03d}"
    shapes = [
        f"{name} {words[0].title()} {date}",
        f"{words[0]} {words[1]}, {code}",
        f"{code} {name} {date.replace('-', '/')}",
        f"{name}, the {words[0]}-{words[1]} {rng.randint(2, 99)}",
    ]
    return rng.choice(["", "", " "]) + rng.choice(shapes) + rng.choice(["", "", "  "])


def upper(line: str) -> str:
    return line.upper()


def lower(line: str) -> str:
    return line.lower()


def title(line: str) -> str:
    return line.title()


def swap_case(line: str) -> str:
    return line.swapcase()


def trim(line: str) -> str:
    return line.strip()


def word(line: str, k: int) -> str:
    if len(line.split()) < k:
        raise NotApplicable
    return line.split()[k - 1]


def drop_word(line: str) -> str:
    return " ".join(line.split()[1:])


def reverse_words(line: str) -> str:
    return " ".join(line.split()[::-1])


def rotate_words(line: str) -> str:
    words = line.split()
    return " ".join(words[1:] + words[:1])


def split_fields(line: str) -> str:
    return " ".join(re.findall(r"[^\s,/_-]+", line))


def underscore(line: str) -> str:
    return line.replace(" ", "_")


def slash(line: str) -> str:
    return line.replace("-", "/")


def mask_digits(line: str) -> str:
    return re.sub(r"\d", "#", line)


def abbreviate(line: str, k: int) -> str:
    return " ".join(part[:k] for part in line.split())


def head(line: str, k: int) -> str:
    return line[:k]


def bracket(line: str) -> str:
    return f"({line})"


lossy = partial(Function, destructive=True)

text = Substrate(
    "text",
    Values(draw, takes="a string"),
    [
        Function("swap_case", "swap upper and lower case", swap_case),
        Function("reverse_words", "split at spaces, and join in reverse with one space", reverse_words),
        Function("rotate_words", "split at spaces, put the first last, join with one space", rotate_words),
        Function("underscore", "replace each space with _", underscore),
        Function("bracket", "put round brackets around the whole", bracket),
        lossy("upper", "write in upper case", upper),
        lossy("lower", "write in lower case", lower),
        lossy("title", "write each run of letters with only its first in upper case", title),
        lossy("trim", "remove the spaces at both ends", trim),
        lossy("word_k", "split at spaces, and keep part k, counting from 1", word, k=(1, 2, 3)),
        lossy("drop_word", "split at spaces, and join all but the first with one space", drop_word),
        lossy("split_fields", "split at spaces and at any of ,/_- and join with one space", split_fields),
        lossy("slash", "replace each - with /", slash),
        lossy("mask_digits", "replace each digit with #", mask_digits),
        lossy("abbreviate_k", "split at spaces, cut to length k, join with one space", abbreviate, k=(1, 3)),
        lossy("head_k", "keep the first k characters", head, k=(6, 12)),
    ],
)
