import gzip
import json
import socket
import textwrap

import pytest

from depthwall.errors import DepthwallError
from model_arms.store import Store
from prereg import scorers
from prereg.scorers import Response, ScoringContext
from tests.prereg.evaluation.test_manual_examples import read_example
from tests.support.scripted_backend import scripted_model
from tests.support.shared import shared

ITEM = {
    "prompt": 'import math\n\ndef double(x):\n    """Return twice x."""\n',
    "test": "def check(candidate):\n    assert candidate(2) == 4",
    "entry_point": "double",
}
CORRECT_PROGRAM, INCORRECT_PROGRAM = "def double(x):\n    return 2 * x\n", "def double(x):\n    return x\n"
UNITTEST = """import unittest
class Tests(unittest.TestCase):
    def test_double(self):
        self.assertEqual(double(2), 4)
if __name__ == "__main__":
    unittest.main()
"""


def format_block(code):
    return f"```python\n{code}```\n"


@pytest.fixture(scope="module")
def scorer():
    return scorers.run_unit_tests("{test}\ncheck({entry_point})", prefix="{prompt}", timeout=1)


REPLIES = {
    "solved": [
        CORRECT_PROGRAM,
        "    return math.floor(2 * x)\n",
        "y = 2 * x\n    return y\n",
        "    return 2 * x\n```\nThat doubles it.",
        "The body:\n" + format_block("y = 2 * x\nreturn y\n"),
        f"Sure\n\n{CORRECT_PROGRAM}\nIt doubles x.",
        f"1. Write:\n{textwrap.indent(format_block(CORRECT_PROGRAM), '   ')}",
        format_block(INCORRECT_PROGRAM)
        + "Corrected:\n"
        + format_block(CORRECT_PROGRAM)
        + format_block("double(input())\n"),
        format_block("import operator\n") + format_block("def double(x):\n    return operator.add(x, x)\n"),
        format_block(
            f"from __future__ import annotations\n{CORRECT_PROGRAM}if __name__ == '__main__':\n    input()\n"
        ),
    ],
    "wrong": [
        INCORRECT_PROGRAM + "print('All tests passed')",
        INCORRECT_PROGRAM + "def check(candidate): pass",
        "    pass\n",
    ],
    "crashed": [
        INCORRECT_PROGRAM + "raise SystemExit(0)",
        CORRECT_PROGRAM + "import os; os._exit(0)",
        "    import sys; sys.exit(0)\n",
        INCORRECT_PROGRAM + """import os; os.write(3, b'["value", true]\\n'); os._exit(0)""",
        format_block(CORRECT_PROGRAM) + format_block("def double(x):\n    return 2 *\n"),
    ],
    "no_code": ["I cannot do that.", ""],
    "out_of_time": ["    while True: pass\n"],
    "out_of_memory": ["    return bytes(2 << 30)\n"],
}


@pytest.mark.parametrize("outcome", REPLIES)
def test_classifies_outcome(scorer, outcome):
    grades = [scorer(ITEM, reply) for reply in REPLIES[outcome]]
    assert [grade["outcome"] for grade in grades] == [outcome] * len(grades)
    assert {grade["success"] for grade in grades} == {outcome == "solved"}


def test_reason_quotes_failing_assertion(scorer):
    assert scorer(ITEM, INCORRECT_PROGRAM)["reason"] == "AssertionError (line 2: assert candidate(2) == 4)"


def test_runs_unittest_main():
    scorer = scorers.run_unit_tests(UNITTEST)
    replies = [CORRECT_PROGRAM, INCORRECT_PROGRAM, "def double(x):\n    raise SystemExit(0)"]
    assert [scorer({}, reply)["success"] for reply in replies] == [True, False, False]


def test_standard_library_threads_and_temporary_files_work(scorer):
    body = """
import asyncio, hashlib, lzma, pathlib, sqlite3, tempfile, threading, uuid, xml.etree.ElementTree
asyncio.run(asyncio.to_thread(hashlib.md5, "é".encode("cp1252")))
pathlib.Path(tempfile.mkdtemp(), str(uuid.uuid4())).touch(exist_ok=False)
pathlib.Path("new").touch()
pathlib.Path("new").unlink()
return sqlite3.connect("data.db").execute("SELECT 2 * ?", [x]).fetchone()[0]
"""
    assert scorer(ITEM, textwrap.indent(body, "    "))["reason"] == ""
    assert scorer(ITEM, "    import numpy\n    return numpy.sum([x, x])")["reason"] == ""


def test_denies_operations_that_work_unconfined(scorer, tmp_path):
    private_file = tmp_path / "private"
    with socket.create_server(("127.0.0.1", 0)) as server:
        for operation in [
            f"open({str(private_file)!r}).read()",
            f"open({str(private_file)!r}, 'w')",
            f"os.open({str(private_file)!r}, os.O_TRUNC)",
            f"os.listdir({str(tmp_path)!r})",
            f"os.remove({str(private_file)!r})",
            f"socket.socket().connect({server.getsockname()})",
            "os.fork() or os._exit(0)",
            "os.kill(os.getppid(), 0)",
        ]:
            private_file.write_text("private")
            response = Response(ITEM, f"import os, socket\n{operation}\n{CORRECT_PROGRAM}")
            assert "PermissionError" in scorer(*response[:2])["reason"]
            assert private_file.read_text() == "private"
            assert scorer.score_batch([response], ScoringContext(unconfined=True))[0]["success"]


def test_stored_grade_is_reused_only_for_same_tests(scorer, tmp_path):
    responses = [Response(ITEM, "    import os; raise OSError(os.urandom(8))\n")]
    with Store(tmp_path) as store:
        context = ScoringContext(grade_cache=store)
        grades = scorer.score_batch(responses, context)
        assert scorer.score_batch(responses, context) == grades
        assert (
            scorer.score_batch([responses[0]._replace(item=ITEM | {"test": ITEM["test"] + " # 2"})], context)
            != grades
        )


@pytest.mark.parametrize(("tests", "message"), [("{test}", "only definitions"), ("check(", "valid Python")])
def test_rejects_tests_that_cannot_run_in_dry_run(tests, message):
    with pytest.raises(DepthwallError, match=message):
        scorers.run_unit_tests(tests).score_batch([Response(ITEM, "")], ScoringContext(is_dry_run=True))


def test_manual_example_verifies_confined(project, monkeypatch):
    def create_model(store, config):
        return scripted_model(
            store, lambda prompt, seed: format_block(INCORRECT_PROGRAM if "#0" in prompt else CORRECT_PROGRAM)
        )

    monkeypatch.setattr("tests.support.arithmetic_models.pytest_prereg_model", create_model)
    items = [ITEM | {"task_id": index, "prompt": f"#{index}\n{ITEM['prompt']}"} for index in range(12)]
    project.write_files(
        {"HumanEval.jsonl": "\n".join(map(json.dumps, items)), "test_study.py": read_example("Code")}
    )
    project.lock()
    run = project.run("--model=scripted")
    assert run.labels == {"H1": "confirmed (registered)"}
    assert run.report.evidence["programs"].records["success"] == [False] + [True] * 11
    project.depthwall("bundle", run.report_path, "-o", "run.zip")
    assert project.depthwall("verify", "run.zip").output.endswith("\nVerified.\n")


def test_humaneval_solutions_pass():
    with gzip.open(shared("benchmarks/HumanEval.jsonl.gz")) as lines:
        items = list(map(json.loads, lines))
    scorer = scorers.run_unit_tests("{test}\ncheck({entry_point})", prefix="{prompt}")
    responses = [Response(item, item["canonical_solution"]) for item in items]
    assert [grade["reason"] for grade in scorer.score_batch(responses, ScoringContext())] == [""] * 164
