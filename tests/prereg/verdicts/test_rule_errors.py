"""Common mistakes in rules. Each prediction's statement is its expected verdict by the point estimate."""

import shutil

from prereg.document import load_report
from tests.support.project import COINS
from tests.support.shared import shared

VARIANTS = """
import numpy as np

def define_rule(verdict):
    def decorate(function):
        return prediction(function.__name__, verdict)(function)
    return decorate

def assert_at_least(records, threshold):
    assert records.rate() >= threshold

def assert_conjunction(records):
    both = every(records.rate() >= 0.1, records.rate() >= 0.9)
    assert both, "too few"

def assert_rate_and_count(records):
    assert records.rate() >= 0.1 and len(records) == 50

def assert_row_count(records):
    assert len(records) == 10

@pytest.fixture
def asserting_fixture(coins):
    assert coins.rate() >= 0.9

@pytest.fixture
def teardown_control(coins):
    yield coins
    control(coins.rate() >= 0.9)

@evidence
def failing_evidence():
    assert 1 + 1 == 3
    return []
"""
RULE_BODIES = {
    "error": [
        "if len(coins) > 99:\n        assert coins.rate() >= 0.9",
        "assert (coins.rate() >= threshold for threshold in (0.9,))",
        "clauses = (coins.rate() >= 0.9, coins.rate() >= 0.8)\n    assert clauses",
        "assert {'a': coins.rate() >= 0.9}",
        "assert map(bool, [coins.rate() >= 0.9])",
        "assert [coins.rate() >= threshold for threshold in ()]",
        "assert [coins.rate().value >= 0.9]",
        "assert [coins.rate() >= 0.9] and len(coins)",
        "assert all(coins.rate() >= threshold for threshold in ())",
        "holds = all([])\n    assert holds",
        "assert not any(coins.rate() < threshold for threshold in ())",
        "assert every(*(coins.rate() >= threshold for threshold in ()))",
        "assert len(coins) == 10\n    for threshold in ():\n        assert coins.rate() >= threshold",
        "while len(coins) > 99:\n        assert coins.rate() >= 0.9",
        "assert True",
        "assert coins.rate() >= 0.1, coins.rate() >= 0.9",
        "assert coins.rate() >= 0.9 or 0.8",
        "assert all((coins.rate() >= threshold, coins.rate() >= 0.8) for threshold in (0.9,))",
        "assert all({'a': coins.rate() >= 0.9})",
        "assert np.all(coins.rate() >= threshold for threshold in (0.9,))",
        "assert coins.to_pandas().query('task == \"none\"').success.all()",
        "[coins.rate() >= 0.9]\n    assert len(coins) == 10",
        "assert coins.rate",
        "coins.rate() >= 0.9\n    assert len(coins) == 10",
        "assert len(coins) == 10\n    return coins.rate() >= 0.9",
        "assert_row_count(coins)",
        "assert_rate_and_count(coins)",
        "assert failing_evidence",
        "with subtests.test():\n        1 / 0\n    assert coins.rate() >= 0.1",
        "with subtests.test():\n        pytest.skip()\n    assert coins.rate() >= 0.1",
    ],
    "refuted": [
        "assert_at_least(coins, 0.9)",
        "assert_conjunction(coins)",
        "assert asserting_fixture is None",
        "assert all(coins.rate() >= threshold for threshold in (0.1, 0.9))",
        "assert not coins.rate() >= 0.1",
        "assert coins.rate() >= 0.9 or coins.rate() <= 0.1",
        "assert 0.1 <= coins.rate() <= 0.5",
        "assert coins.rate().value > 0.9",
        "assert [row for row in coins if row['task'] == 'none']",
        "def inner():\n        assert len(coins) == 3\n    inner()",
        "try:\n        assert coins.rate() >= 0.9\n    except AssertionError:\n        pass",
        "with subtests.test():\n        assert len(coins) == 3\n    assert coins.rate() >= 0.1",
        "pytest.fail('no')",
        "raise AssertionError('no')",
    ],
    "confirmed": [
        "assert_at_least(coins, 0.6)",
        "assert_row_count(coins)\n    assert coins.rate() >= 0.1",
        "assert all(coins.rate() >= threshold for threshold in (0.1, 0.6))",
        "assert any([coins.rate() >= 0.1, coins.rate() >= 0.9])",
        "assert np.all([coins.rate() >= 0.1])",
        "assert coins.rate() >= 0.9 or coins.rate() <= 0.7",
        "assert not coins.rate() >= 0.9",
        "assert len(coins) == 10",
        "assert coins.levels('condition')",
        "assert not [row for row in coins if row['task'] == 'none']",
        "if coins.rate() >= 0.9:\n        assert len(coins) == 0\n    else:\n        assert len(coins) == 10",
    ],
    "inconclusive": ["assert teardown_control.rate() >= 0.1"],
}
FIXTURES = ("coins", "subtests", "failing_evidence", "asserting_fixture", "teardown_control")


def list_arguments(body):
    return ", ".join(name for name in FIXTURES if name in body)


def find_unexpected_verdicts(report):
    return {
        id: result.notes for id, result in report.predictions.items() if result.verdict != result.statement
    }


def test_shared_cases_get_expected_verdicts(pytester):
    directory = shutil.copytree(
        shared("cases/verdicts"), pytester.path / "slips", copy_function=shutil.copyfile
    )
    directory.chmod(0o755)
    with (directory / "conftest.py").open("a") as conftest:
        conftest.write('from prereg import Study\nstudy = Study(decision_rule="point_estimate")\n')
    pytester.runpytest(directory, "--json-report-file", directory / "run.json")
    report = load_report(directory / "run.json")
    assert (len(report.predictions), find_unexpected_verdicts(report)) == (19, {})


def test_rule_variants_get_expected_verdicts(project):
    rules = [
        f"@define_rule({verdict!r})\ndef test_{verdict}_{number}({list_arguments(body)}):\n    {body}\n"
        for verdict, bodies in RULE_BODIES.items()
        for number, body in enumerate(bodies)
    ]
    project.write_study(VARIANTS + "\n".join(rules), COINS)
    report = project.run().report
    assert (len(report.predictions), find_unexpected_verdicts(report)) == (len(rules), {})


def test_rewrites_methods_and_helper_modules(project, pytester):
    project.write_files(
        {"helpers.py": "def assert_at_least(records, threshold):\n    assert records.rate() >= threshold"}
    )
    project.write_study(
        """
from helpers import assert_at_least

class TestCoins:
    @prediction("A", "confirmed")
    def test_a(self, coins):
        assert_at_least(coins, 0.2)

    @prediction("B", "refuted")
    def test_b(self, coins):
        assert_at_least(coins, 0.95)

    @prediction("C", "error")
    def test_c(self, coins):
        assert [coins.rate() >= 0.9]
""",
        COINS,
    )
    assert find_unexpected_verdicts(project.run("--assert=plain").report) == {}


def test_rejects_python_optimize_mode(project, monkeypatch):
    project.write_study('@prediction("H", "")\ndef test_h(coins):\n    assert coins.rate() >= 0.9', COINS)
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    result = project.run("--assert=plain", in_subprocess=True)
    assert "switched off" in result.report.predictions["H"].notes[0] and result.exit_status == 3
