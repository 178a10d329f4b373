"""Program extraction from realistic replies, and the point at which generation stops."""

import ast
import textwrap
from pathlib import Path

import pytest

from model_arms.generation.code_blocks import find_code_end
from model_arms.generation.python_statements import parse_statements
from model_arms.grading import Grader
from tests.model_arms.grading.test_grading import (
    REVERSE,
    SOLUTION,
    WRONG_CODE,
    format_block,
    format_reply_returning,
)

FLIP_HELPER = "def flip(xs):\n    return xs[::-1]\n"
FLIP_CALLER = "def transform(xs):\n    return flip(xs)\n"
DOCSTRING_PROGRAM = (
    'def transform(xs):\n    """Use:\n```python\ntransform([1])\n```\n    """\n    return xs[::-1]\n'
)
USAGE_BLOCK = format_block("data = Dataset(\n    rows,\n    transform=transform,\n)\n")

CORRECT_REPLIES = {
    "a fence in a docstring, at the margin": format_block(DOCSTRING_PROGRAM),
    "a fence in a docstring of bare code": DOCSTRING_PROGRAM,
    "a fence in a docstring of an unclosed block": "```python\n" + DOCSTRING_PROGRAM,
    "a draft in a docstring": format_block(
        f"def transform(xs):\n    '''Not\n{WRONG_CODE}'''\n    return xs[::-1]\n"
    ),
    "a fence in a string": format_block("def transform(xs):\n    mark = '```'\n    return xs[::-1]\n"),
    "a fence ends a comment": format_block("def transform(xs):\n    # like ```\n    return xs[::-1]\n"),
    "the closing fence follows a comment": format_block(WRONG_CODE)
    + "\n"
    + format_block(SOLUTION.rstrip() + "  # done"),
    "a longer fence outside": f"````markdown\n{format_block(SOLUTION)}\n````",
    "a title after the language": f'```python title="a.py"\n{SOLUTION}```',
    "an import straight after the backticks": "```import math\n" + SOLUTION + "```",
    "within a sentence": "So `def transform(xs): return xs[::-1]` does it.",
    "a block within a sentence": "So ```python def transform(xs): return xs[::-1]``` does it.",
    "after a colon": "Here's the code: " + SOLUTION,
    "other tags": f"<code>import math\n{SOLUTION.rstrip()}</code>",
    "square tags": f"[PYTHON]{SOLUTION.rstrip()}[/PYTHON]",
    "answer tags after a draft": f"{format_block(WRONG_CODE)}\nNo.\n<answer>\n{SOLUTION}</answer>",
    "a block in answer tags": f"<answer>{format_block(SOLUTION)}</answer>",
    "an unknown end marker": SOLUTION.rstrip() + "<|stop|>",
    "quoted": textwrap.indent(format_block(SOLUTION), "> "),
    "typed at the prompt": format_block(">>> def transform(xs):\n...     return xs[::-1]\n"),
    "an open bracket in the prose before": "It's simple (I think\n" + SOLUTION,
    "the signature in the prose after": SOLUTION + "\nThis `def transform(xs):` reverses.",
    "the signature first": format_block("def transform(xs):\n    ...\n")
    + "\nFilled in:\n"
    + format_block(SOLUTION),
    "explained line by line": format_block(SOLUTION)
    + "\nFirst:\n"
    + format_block("def transform(xs):\n")
    + "\nnames it.",
    "usage first": USAGE_BLOCK + "\n" + format_block(SOLUTION),
    "a later transform of something else": format_block(SOLUTION)
    + "\n"
    + format_block("transform = Compose([a, b])\n"),
    "a note that assigns transform": format_block(SOLUTION) + "\n```\ntransform = reverse\n```",
    "a method of that name": format_block(SOLUTION)
    + "\n"
    + format_block("class A:\n    def transform(self):\n        return 1\n"),
    "an alias after a draft": format_block(WRONG_CODE)
    + "\n"
    + format_block(FLIP_HELPER + "transform = flip\n"),
    "an alias in a block of its own": format_block(FLIP_HELPER) + "\n" + format_block("transform = flip\n"),
    "a decorator": format_block("def keep(f):\n    return f\n\n@keep\n" + SOLUTION),
    "defined under a condition": format_block("if True:\n" + textwrap.indent(SOLUTION, "    ")),
    "a table at the margin": format_block("STEP = [\n-1,\n][0]\ndef transform(xs):\n    return xs[::STEP]\n"),
    "a later helper that needs an earlier import": "\n".join(
        map(format_block, ["import copy\n", FLIP_CALLER, "def flip(xs):\n    return copy.copy(xs)[::-1]\n"])
    ),
    "the nearest earlier helper": "\n".join(
        map(format_block, ["flip = list\n", FLIP_HELPER, FLIP_CALLER, "flip = list\n"])
    ),
    "a bare helper": FLIP_HELPER + "\nand then\n" + format_block(FLIP_CALLER),
    "a table filled by a loop": format_block("K = {}\nfor n in range(9):\n    K[n] = -1\n")
    + "\n"
    + format_reply_returning("xs[::K[1]]"),
    "a star import in a draft": format_block("from collections import *\n" + WRONG_CODE)
    + "\n"
    + format_reply_returning("list(deque(xs))[::-1]"),
    "an earlier block that hangs": format_block("while True:\n    pass\n") + "\n" + format_block(SOLUTION),
    "notes in Python that shadow a builtin": format_block("list = [1, 2]\n")
    + "\n"
    + format_reply_returning("list(reversed(xs))"),
    "bare notes that shadow a builtin": "list = 4\n\ndef transform(xs):\n    return list(reversed(xs))",
    "an open docstring in a draft": format_block('def transform(xs):\n    """Oops\n')
    + "\n"
    + format_block(SOLUTION),
    "an invalid escape": format_block("def transform(xs):\n    '\\d'\n    return xs[::-1]\n"),
    "after a thought channel": f"<|channel>thought\n{format_block(WRONG_CODE)}<channel|>{SOLUTION}<turn|>",
}
INCORRECT_REPLIES = {
    "a wrong correction": (format_block(SOLUTION) + "\n" + format_block(WRONG_CODE), "wrong"),
    "a broken correction": (
        format_block(SOLUTION) + "\n" + format_reply_returning("xs[::-1] if"),
        "crashed",
    ),
    "words after the code on its line": (SOLUTION.rstrip() + " is the answer", "crashed"),
    "markup in the middle": (format_block("def transform(xs):\n    return xs[::-1]`\n    pass\n"), "crashed"),
    "a broken helper": (format_block("def flip(xs)\n    return xs[::-1]\n" + FLIP_CALLER), "crashed"),
    "a helper only in the thought": (
        f"<think>{format_block(FLIP_HELPER)}</think>{format_block(FLIP_CALLER)}",
        "crashed",
    ),
    "its own block shadows a builtin": (
        format_block("list = 4\ntransform = lambda xs: list(xs[::-1])\n"),
        "crashed",
    ),
    "its own helper is wrong": (
        format_block(FLIP_HELPER) + "\n" + format_block("flip = list\n" + FLIP_CALLER),
        "wrong",
    ),
    "only a stub": (format_block("def transform(xs):\n    pass\n"), "wrong"),
    "only usage": (USAGE_BLOCK, "no_code"),
    "only the request": ("Write `def transform(xs):` in one Python code block.", "no_code"),
    "only in a string": (format_block(f'text = """\n{SOLUTION}"""\n'), "no_code"),
    "a helper that is truncated": ("```python\n" + FLIP_CALLER + "def flip(xs):\n    return xs[", "cut_off"),
}


@pytest.fixture(scope="module")
def grader():
    with Grader() as grader:
        yield grader


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("case", CORRECT_REPLIES)
def test_accepts_correct_program(grader, case, line_end):
    assert grader.grade(REVERSE, CORRECT_REPLIES[case].replace("\n", line_end)).reason == ""


@pytest.mark.parametrize("case", INCORRECT_REPLIES)
def test_rejects_incorrect_program(grader, case):
    text, outcome = INCORRECT_REPLIES[case]
    assert grader.grade(REVERSE, text).outcome == outcome


def test_parses_every_statement_of_valid_module():
    source = Path(textwrap.__file__).read_text()
    read = "".join(statement.text for statement in parse_statements(source))
    assert ast.dump(ast.parse(read)) == ast.dump(ast.parse(source))


@pytest.mark.parametrize(
    "head",
    [
        format_block("import math\n") + "\nThen:\n" + format_block(SOLUTION),
        format_block(DOCSTRING_PROGRAM),
        format_block("def transform(xs):\n    mark = '```'  # or ```\n    return xs[::-1]\n"),
        USAGE_BLOCK + "\n" + format_block(SOLUTION),
        format_block("def transform(xs):\n    ...\n") + "\n" + format_block(SOLUTION),
        f"[THINK]{format_block(WRONG_CODE)}[/THINK]\n{format_block(SOLUTION)}",
        format_block(SOLUTION.rstrip()),
        format_reply_returning("xs[::-1"),
    ],
)
def test_generation_stops_at_end_of_first_program(head):
    text = head + "\nOr:\n" + format_block(WRONG_CODE)
    assert [find_code_end(text[:length]) for length in range(len(head))] == [None] * len(head)
    assert find_code_end(head) == find_code_end(text) == len(head)


def test_unfenced_code_does_not_stop_generation():
    assert find_code_end(SOLUTION + "```") is None
