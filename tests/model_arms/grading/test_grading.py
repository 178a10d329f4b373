"""Extraction and outcomes, on our own cases and on replies whose grades are known."""

import json
import multiprocessing
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from depthwall.jsonl import Problem
from model_arms.grading import Grader, grade_file
from substrates.files import read_tasks
from substrates.tasks import Example, Task
from tests.support.shared import shared

VISIBLE_INPUTS, HIDDEN_INPUTS = [[1, 2, 3], [4, 5]], [[6, 7, 8, 9]]
REVERSE = Task(
    "reverse", *(tuple(Example(xs, xs[::-1]) for xs in inputs) for inputs in (VISIBLE_INPUTS, HIDDEN_INPUTS))
)
SOLUTION = "def transform(xs):\n    return xs[::-1]\n"
WRONG_CODE = "def transform(xs):\n    return xs\n"


def format_block(code):
    return f"```python\n{code}```"


def format_reply_returning(expression):
    return format_block(f"def transform(xs):\n    return {expression}\n")


@pytest.fixture(scope="module")
def grader():
    with Grader() as grader:
        yield grader


CASES = {
    "a fence after prose on its line": ("Here: " + format_block(SOLUTION), "solved"),
    "a fence on the last line of code": (format_block(SOLUTION.rstrip()), "solved"),
    "all on one line": ("```python def transform(xs): return xs[::-1]```", "solved"),
    "tildes": (f"~~~py\n{SOLUTION}~~~", "solved"),
    "indented in a list": ("1. Do:\n   ```\n   def transform(xs):\n       return xs[::-1]\n   ```", "solved"),
    "indented under prose": ("It's this:\n\n    def transform(xs):\n        return xs[::-1]\nDone", "solved"),
    "a lambda": (format_block("transform = lambda xs: xs[::-1]\n"), "solved"),
    "backticks in a comment": (
        format_block("def transform(xs):\n    # ``` x ``` y\n    return xs[::-1]\n"),
        "solved",
    ),
    "a helper in its own block": (
        format_block("flip = lambda xs: xs[::-1]\n") + "\n" + format_reply_returning("flip(xs)"),
        "solved",
    ),
    "a constant after the function": (
        format_block("def transform(xs):\n    return xs[::K]\nK = -1\n"),
        "solved",
    ),
    "a session after the function": (format_block(SOLUTION + ">>> transform([1])\n[1]\n"), "solved"),
    "a main guard": (
        format_block(SOLUTION + "if __name__ == '__main__':\n    while True: pass\n"),
        "solved",
    ),
    "reads standard input": (format_block(SOLUTION + "print(transform(input()))\n"), "solved"),
    "an unused import that is missing": (format_block("import no_such_module\n" + SOLUTION), "solved"),
    "postponed annotations": (
        format_block(
            "from __future__ import annotations\ndef transform(xs: Missing):\n    return xs[::-1]\n"
        ),
        "solved",
    ),
    "an unclosed fence around complete code": ("```python\n" + SOLUTION, "solved"),
    "a stray fence before the block": ("```\n" + format_block(SOLUTION), "solved"),
    "a wrong function": (format_block(WRONG_CODE), "wrong"),
    "floats": (format_reply_returning("[x / 1 for x in xs[::-1]]"), "wrong"),
    "a tuple": (format_reply_returning("tuple(xs[::-1])"), "wrong"),
    "an iterator": (format_reply_returning("reversed(xs)"), "wrong"),
    "a huge list": (format_reply_returning("xs * 100000"), "wrong"),
    "a huge integer": (format_reply_returning("[10 ** 10000]"), "wrong"),
    "prose alone": ("It reverses the list.", "no_code"),
    "another name": (format_block("def flip(xs):\n    return xs[::-1]\n"), "no_code"),
    "code only in the thought": (f"<think>{format_block(SOLUTION)}</think>It reverses.", "no_code"),
    "a thought that never closes": ("<think>" + format_block(SOLUTION), "cut_off"),
    "a block that is truncated": ("```python\ndef transform(xs):\n    return list(rev", "cut_off"),
    "a block that is truncated early": ("```python\nimport itertools\ndef trans", "cut_off"),
    "a syntax error": (format_reply_returning("xs[::-1"), "crashed"),
    "a broken second definition": (
        format_block(SOLUTION + "def transform(xs)\n    return xs\n"),
        "crashed",
    ),
    "a null byte": (format_reply_returning("xs\0"), "crashed"),
    "a lone surrogate": (format_reply_returning("'\ud800'"), "crashed"),
    "an exception": (format_reply_returning("xs[99]"), "crashed"),
    "a process exit": (format_reply_returning("__import__('os')._exit(0)"), "crashed"),
    "one huge allocation": (format_reply_returning("[0] * 10**9"), "out_of_memory"),
}


@pytest.mark.parametrize("case", CASES)
def test_classifies_outcome(grader, case):
    text, outcome = CASES[case]
    grade = grader.grade(REVERSE, text)
    assert (grade.outcome, grade.solved) == (outcome, outcome == "solved")


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("Let me see", "cut_off"),
        ("```python\n" + WRONG_CODE.rstrip(), "cut_off"),
        ("```python\n" + WRONG_CODE + "assert transform([1]) == [", "wrong"),
        ("```python\n" + SOLUTION + "assert transform([1]) == [", "solved"),
        (format_block(WRONG_CODE) + "\nThis works becau", "wrong"),
    ],
)
def test_outcome_is_cut_off_only_if_function_is_truncated(grader, text, outcome):
    assert grader.grade(REVERSE, text, cut_off=True).outcome == outcome


@pytest.mark.parametrize(
    ("expression", "visible_pass", "runnable", "outputs"),
    [
        ("xs[::-1][:3]", True, True, ([3, 2, 1], [5, 4])),
        ("xs[::-1] if len(xs) < 4 else [0] * 10**9", True, True, ([3, 2, 1], [5, 4])),
        ("xs", False, True, ([1, 2, 3], [4, 5])),
        ("[xs[2]]", False, False, ([3], None)),
        ("None", False, False, (None, None)),
    ],
)
def test_visible_results_are_independent_of_hidden_results(
    grader, expression, visible_pass, runnable, outputs
):
    grade = grader.grade(REVERSE, format_reply_returning(expression))
    assert not grade.solved
    assert (grade.visible_pass, grade.runnable, grade.outputs) == (visible_pass, runnable, outputs)


def test_excessive_nesting_fails_the_program(grader):
    assert grader.grade(REVERSE, format_reply_returning("-" * 100_000 + "1")).outcome in (
        "crashed",
        "out_of_memory",
    )


def test_string_differs_from_list_of_characters(grader):
    task = Task("s", (Example("abc", "cba"),))
    assert grader.grade(task, format_block(SOLUTION)).solved
    assert not grader.grade(task, format_reply_returning("list(xs[::-1])")).solved


def test_parallel_grading_preserves_order(grader):
    replies = [(REVERSE, format_reply_returning(f"[{number}]"), False) for number in range(30)]
    assert [grade.outputs[0] for grade in grader.grade_all(replies, workers=3)] == [[n] for n in range(30)]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (format_block(SOLUTION), ""),
        (format_block(WRONG_CODE), "on input [1, 2, 3]: expected [3, 2, 1], got [1, 2, 3]"),
        (
            format_reply_returning("xs[::-1][:3]"),
            "on hidden input [6, 7, 8, 9]: expected [9, 8, 7, 6], got [9, 8, 7]",
        ),
        (format_reply_returning("None"), "on input [1, 2, 3]: expected [3, 2, 1], got null"),
        (
            format_reply_returning("(3, 2, 1)"),
            "on input [1, 2, 3]: expected [3, 2, 1], got a value of type tuple",
        ),
        (
            format_reply_returning("[xs[2]]"),
            "on input [4, 5]: IndexError: list index out of range (line 2: return [xs[2]])",
        ),
        (
            format_reply_returning("xs[::-1"),
            "on input [1, 2, 3]: SyntaxError: '[' was never closed (line 2: return xs[::-1)",
        ),
        (
            format_block("def flip(xs):\n    return 1 / 0\n") + "\n" + format_reply_returning("flip(xs)"),
            "on input [1, 2, 3]: ZeroDivisionError: division by zero (line 2: return 1 / 0)",
        ),
        (
            format_block("import scipy\ndef transform(xs):\n    return scipy.flip(xs)\n"),
            "on input [1, 2, 3]: NameError: name 'scipy' is not defined (line 3: return scipy.flip(xs)), "
            "after ModuleNotFoundError: No module named 'scipy' (line 1: import scipy)",
        ),
        (
            format_reply_returning("__import__('os')._exit(0)"),
            "on input [1, 2, 3]: the program ended its process",
        ),
        (format_reply_returning("[0] * 10**9"), "on input [1, 2, 3]: needed more than 256 MiB"),
        (
            format_block("def transform(xs):\n    return ys\nassert False\nresult = transform([])\n"),
            "on input [1, 2, 3]: NameError: name 'ys' is not defined (line 2: return ys)",
        ),
        ("It reverses.", "the answer does not define transform"),
        ("[THINK]" + SOLUTION, "the thought never closed"),
        (
            "```python\ndef transform(xs):\n    return list(",
            "the reply was cut off before the end of its program",
        ),
    ],
)
def test_reason_describes_failure(grader, text, reason):
    assert grader.grade(REVERSE, text).reason == reason


def test_reason_is_bounded_and_escapes_control_characters(grader):
    code = "def transform(xs):\n    raise ValueError('\\x1b[2J\\n\\ud800' * 10**5)"
    reason = grader.grade(REVERSE, code).reason
    assert reason.isprintable()
    assert "ValueError: \\x1b[2J\\n\\ud800" in reason
    assert len(reason) <= 600


def test_reason_shows_first_difference_of_long_values(grader):
    task = Task(0, (Example([0], [0] * 500 + [123]),))
    reason = grader.grade(task, format_reply_returning("[0] * 500 + [456]")).reason
    assert "0, 123], got ..." in reason
    assert reason.endswith("0, 456]")


@pytest.mark.parametrize(
    ("expression", "outcome"),
    [
        ("np.flip(xs)", "solved"),
        ("list(np.array(xs, dtype=np.int8)[::-1])", "solved"),
        ("np.unique(xs)[::-1] + 0 * int(np.median(xs))", "solved"),
        ("(np.eye(len(xs))[::-1] @ np.linalg.inv(np.eye(len(xs))) @ xs).astype(int)", "solved"),
        ("np.lib.stride_tricks.sliding_window_view(xs, 1)[::-1, 0]", "solved"),
        ("print(np.array(xs), np.fft.fft(xs), np.pad(xs, 1)) or xs[::-1]", "solved"),
        ("np.flip(xs) / 1", "wrong"),
        ("np.flip([xs])", "wrong"),
        ("np.load('/dev/null')", "crashed"),
        ("np.ones(10**9)", "out_of_memory"),
    ],
)
def test_converts_numpy_values_to_json(grader, expression, outcome):
    text = f"import numpy as np\ndef transform(xs):\n    return {expression}"
    assert grader.grade(REVERSE, text).outcome == outcome


def test_loads_numpy_only_if_mentioned(grader):
    numpy_check = "[int('num' + 'py' in __import__('sys').modules)]"
    assert grader.grade(REVERSE, format_reply_returning(numpy_check + " # numpy")).outputs[0] == [1]
    assert grader.grade(REVERSE, format_reply_returning(numpy_check)).outputs[0] == [0]


@pytest.mark.parametrize(
    ("expected", "expression", "solved", "runnable"),
    [
        ([[1, 2], [3, 4]], "[[1, 2], [3, 4]]", True, True),
        ([[1, 2], [3, 4]], "__import__('numpy').array([[1, 2], [3, 4]])", True, True),
        ([[1, 2], [3, 4]], "[(1, 2), (3, 4)]", False, False),
        ([[1, 2], [3, 4]], "None", False, False),
        ({"a": 1, "b": [None]}, "{'b': [None], 'a': 1}", True, True),
        ({"a": 2}, "__import__('collections').Counter('aa')", True, True),
        ({"1": 1}, "{1: 1}", False, False),
        (1, "1", True, True),
        (1, "1.0", False, True),
        (1, "True", False, True),
        (1.0, "1", False, True),
        (0.1 + 0.2, "0.1 + 0.2", True, True),
        (1.5, "float('nan')", False, False),
        (True, "__import__('numpy').int64(2) > 1", True, True),
        (None, "None", True, True),
        (None, "1 // 0", False, False),
        (None, "{1}", False, False),
        ([[1]], "xs.append(xs) or xs", False, False),
        (["é" * 9000], "['é' * 9000]", True, True),
        ([[1]], "eval('[' * 150 + ']' * 150)", False, False),
        ([1], "[True]", False, False),
        ([1], "[1.0]", False, False),
        ([1], "1", False, False),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_compares_json_values_strictly(grader, expected, expression, solved, runnable):
    grade = grader.grade(Task(0, (Example([], expected),)), format_reply_returning(expression))
    assert (grade.solved, grade.runnable) == (solved, runnable)


def test_strptime_and_strftime_work(grader):
    code = (
        "from datetime import datetime\ntransform = lambda xs: f'{datetime.strptime(xs, \"%d/%m/%Y\"):%B %Y}'"
    )
    assert grader.grade(Task(0, (Example("04/03/2021", "March 2021"),)), code).reason == ""


def test_preserves_input_types(grader):
    values = [1, 1.0, True, None, "1", {"a": [1.5]}]
    task = Task(0, tuple(Example(value, repr(value)) for value in values))
    assert grader.grade(task, format_reply_returning("repr(xs)")).solved


def grade_constant(grader, number):
    return grader.grade(REVERSE, format_reply_returning(f"[{number}]")).outputs[0]


def test_grader_is_picklable(grader):
    with pickle.loads(pickle.dumps(grader)) as copy:
        assert grade_constant(copy, 1) == [1]
    assert grade_constant(grader, 2) == [2]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forks_and_threads_share_a_grader(grader):
    def grade_range(first):
        numbers = range(first, first + 15)
        return [grade_constant(grader, number) for number in numbers] == [[number] for number in numbers]

    def run_in_fork(first):
        with grader:  # closing a copy leaves the parent's sandboxes alone
            sys.exit(0 if grade_range(first) else 1)

    assert grade_range(0)
    forks = [multiprocessing.get_context("fork").Process(target=run_in_fork, args=[n]) for n in (100, 200)]
    with ThreadPoolExecutor(2) as pool:
        thread_results = pool.map(grade_range, (300, 400))
        for fork in forks:
            fork.start()
        assert list(thread_results) == [True, True]
    for fork in forks:
        fork.join(60)
        fork.kill()
    assert [fork.exitcode for fork in forks] == [0, 0]
    assert grade_range(500)


def test_memory_does_not_grow_with_the_task_file(tmp_path):
    def measure_peak_memory(count):
        examples = [{"input": list(range(50)), "output": list(range(50))}]
        tasks = [json.dumps({"task_id": number, "visible": examples}) for number in range(count)]
        replies = [json.dumps({"task_id": number, "reply": WRONG_CODE}) for number in (count - 1, 0)]
        (tmp_path / "tasks").write_text("\n".join(tasks))
        (tmp_path / "replies").write_text("\n".join(replies))
        tracemalloc.start()
        try:
            # With several workers, the peak depends on whether their buffers are held at the same moment.
            grades = grade_file(tmp_path / "tasks", tmp_path / "replies", workers=1)
            assert [row["solved"] for row in grades] == [True, True]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory(1000) < measure_peak_memory(10) + 200_000


def test_invalid_row_does_not_affect_other_rows(tmp_path):
    task = {"visible": [{"input": [1, 2], "output": [2, 1]}]}
    tasks = [{**task, "task_id": 1}, {**task, "task_id": "twice"}, {**task, "task_id": "twice"}, {}]
    replies = [
        {"task_id": 1, "reply": SOLUTION},
        {"task_id": "1", "reply": SOLUTION},
        {"task_id": True, "reply": SOLUTION},
        {"task_id": "twice", "reply": SOLUTION},
        {"task_id": 1, "reply": None},
        {"task_id": 1, "reply": "", "cut_off": "no"},
        "not an object",
        {"task_id": 1, "reply": "Well", "cut_off": True},
    ]
    for name, rows in (("tasks", tasks), ("replies", replies)):
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
    results = grade_file(tmp_path / "tasks", tmp_path / "replies")
    assert [(r.path.name, r.line) if isinstance(r, Problem) else r for r in results] == [
        ("tasks", 4),
        {"task_id": 1, "solved": True, "outcome": "solved", "reason": ""},
        *(("replies", line) for line in range(2, 8)),
        {
            "task_id": 1,
            "solved": False,
            "outcome": "cut_off",
            "reason": "the reply was cut off before it defined transform",
        },
    ]


@pytest.mark.parametrize("name", ["cases/replies.jsonl", "cases/more-replies.jsonl"])
def test_matches_reference_grades(name):
    cases = [json.loads(line) for line in shared(name).read_text().splitlines()]
    grades = grade_file(shared("cases/tasks.jsonl"), shared(name), workers=2)
    assert cases
    assert [
        case["case"] for case, g in zip(cases, grades, strict=True) if g["solved"] != case["solved"]
    ] == []


def test_matches_published_grades(grader):
    data = shared("published/experiments/qwen35_4b_neurosymbolic_repl_substrate/data")
    tasks = {task.task_id: task for task in read_tasks(data / "repl_tasks.jsonl")}
    records = [json.loads(line) for line in (data / "repl_records.jsonl").read_text().splitlines()]
    grades = grader.grade_all((tasks[r["task_id"]], r["final_code"], False) for r in records)
    assert len(records) == 80
    assert [grade.solved for grade in grades] == [record["hidden_pass"] for record in records]
