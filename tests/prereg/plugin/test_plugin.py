"""Verdicts, exit statuses and gates, on tiny suites."""

import json
import socket
import subprocess
import sys

import pytest

from tests.support.project import COINS
from tests.support.shared import ROOT


def format_rule(id, body, options=""):
    return f'\n@prediction("{id}", "Statement {id}."{options})\ndef test_{id.lower()}(coins):\n    {body}\n'


TRUE_ASSERTION, FALSE_ASSERTION = "assert coins.rate() >= 0.6", "assert coins.rate() > 0.6"
FAILED_CONTROL_RULE = "control(coins.rate() >= 0.9); assert coins.rate() >= 0.1"


@pytest.mark.parametrize(
    ("body", "options", "verdict", "outcome", "status"),
    [
        (TRUE_ASSERTION, "", "confirmed", "passed", 0),
        (FALSE_ASSERTION, "", "refuted", "failed", 1),
        ("assert len(coins) == 3", "", "refuted", "failed", 1),
        (FAILED_CONTROL_RULE, "", "inconclusive", "skipped", 7),
        ("raise Inconclusive('too few')", "", "inconclusive", "skipped", 7),
        ("assert coins.where(task='absent').rate() <= 0.5", "", "inconclusive", "skipped", 7),
        ("report(coins.rate())", ", exploratory=True", "exploratory", "passed", 0),
        ("assert coins.rate() >= 1 / 0", "", "error", "errors", 3),
        ("assert coins.rate()", "", "error", "errors", 3),
        ("coins.rate() >= 0.9", "", "error", "errors", 3),
        ("pytest.skip('later'); assert coins", "", "error", "errors", 3),
        ("pytest.xfail('later'); assert coins", "", "error", "errors", 3),
        ("import unittest; assert unittest.TestCase().assertTrue(0)", "", "error", "errors", 3),
    ],
)
def test_maps_verdict_to_outcome_and_exit_status(project, body, options, verdict, outcome, status):
    project.write_study(format_rule("H", body, options), COINS)
    result = project.run()
    assert (result.verdicts, result.exit_status) == ({"H": verdict}, status)
    result.output.assert_outcomes(**{outcome: 1})
    result.output.stdout.fnmatch_lines([f"H  {verdict} *Statement H.*"])


def test_refutation_prints_figures_without_traceback(project):
    project.write_study(format_rule("H", "assert every(coins.rate() > 0.6, coins.rate() < 0.2)"), COINS)
    result = project.run()
    result.output.stdout.fnmatch_lines(
        ["fails: solve rate = 0.6 (6/10) [[]0.313, 0.832[]], needs > 0.6", "fails: solve rate = *needs < 0.2"]
    )
    result.output.stdout.no_fnmatch_line("*assert every*")


@pytest.mark.parametrize(
    ("assertions", "fragile"),
    [
        ("r >= 0.5, r >= 0.1", True),
        ("r >= 0.1", False),
        ("r >= 0.7, r >= 0.1", True),
        ("r >= 0.7, r >= 0.95", False),
    ],
)
def test_marks_fragile_verdict(project, assertions, fragile):
    project.write_study(format_rule("H", f"r = coins.rate(); assert every({assertions})"), COINS)
    assert project.run().report.predictions["H"].fragile is fragile


@pytest.mark.parametrize(
    ("bodies", "status"),
    [
        ((TRUE_ASSERTION, FAILED_CONTROL_RULE), 7),
        ((FAILED_CONTROL_RULE, FALSE_ASSERTION), 1),
        ((FALSE_ASSERTION, "assert 1 / 0"), 3),
    ],
)
def test_most_severe_verdict_sets_exit_status(project, bodies, status):
    project.write_study(format_rule("A", bodies[0]) + format_rule("B", bodies[1]), COINS)
    assert project.run().exit_status == status


def test_smoke_run_ignores_gates_and_reports_figures(project):
    project.write_study(
        format_rule("A", FALSE_ASSERTION) + format_rule("B", FAILED_CONTROL_RULE, ", needs='A'"), COINS
    )
    result = project.run("--smoke")
    assert (result.verdicts, result.exit_status) == ({"A": "smoke", "B": "smoke"}, 0)
    assert result.report.predictions["B"].figures["rate"].counts == (6, 10)


def test_selected_prediction_without_verdict_is_error(project):
    project.write_study(format_rule("A", FALSE_ASSERTION) + format_rule("B", TRUE_ASSERTION), COINS)
    result = project.run("-x")
    assert (result.verdicts, result.exit_status) == ({"A": "refuted", "B": "error"}, 3)


def test_assertion_error_in_evidence_is_error(project):
    project.write_study(
        """
@evidence
def broken(lab):
    assert False

@prediction("H", "")
def test_h(broken):
    assert broken
""",
        COINS,
    )
    assert project.run().verdicts == {"H": "error"}


def test_preserves_pytest_exit_statuses(project):
    project.write_study(format_rule("H", TRUE_ASSERTION), COINS)
    assert project.run("-k", "nothing").exit_status == 5
    assert project.run("--published", "nowhere").exit_status == 4
    project.write_study(format_rule("H", "raise KeyboardInterrupt"), COINS)
    assert project.run(in_subprocess=True).exit_status == 2


def test_report_write_failure_is_error(project):
    project.write_study(format_rule("H", TRUE_ASSERTION), COINS)
    assert (
        project.run("--json-report-file", project.directory / "test_study.py" / "run.json").exit_status == 3
    )


def test_default_report_is_in_reports_directory_without_absolute_paths(pytester, project):
    project.write_study(format_rule("A", FALSE_ASSERTION) + format_rule("B", FAILED_CONTROL_RULE), COINS)
    pytester.runpytest(project.directory)
    [report] = (project.directory / "reports").iterdir()
    assert json.loads(report.read_text())["exitcode"] == 1
    assert str(project.directory) not in report.read_text()


def test_writes_no_report_without_predictions(pytester, project):
    project.write_study("def test_plain():\n    assert False", COINS)
    assert pytester.runpytest(project.directory).ret == 1
    assert not list(project.directory.rglob("*.json"))


GATE_CHAIN = (
    format_rule("G3", TRUE_ASSERTION, ", needs='G2'")
    + format_rule("G2", FALSE_ASSERTION, ", needs='G1'")
    + format_rule("G1", TRUE_ASSERTION)
    + format_rule("H", TRUE_ASSERTION)
)


@pytest.mark.parametrize("selection", [["-k", "G3"], [], ["-k", "G3", "-n", "2"]])
def test_gates_run_first_under_any_selection(project, selection):
    project.write_study(GATE_CHAIN, COINS)
    result = project.run(
        *selection, target="" if selection else "test_study.py::test_g3", in_subprocess="-n" in selection
    )
    assert (result.verdicts, result.exit_status) == ({"G1": "confirmed", "G2": "refuted", "G3": "stopped"}, 1)


def test_finds_gate_in_another_file(pytester, project):
    project.write_study(format_rule("G", FAILED_CONTROL_RULE), COINS)
    project.write_files(
        {
            "test_later.py": """
from prereg import prediction

@prediction("H", "", needs="G")
def test_h():
    assert 1 / 0
"""
        }
    )
    result = project.run(target="test_later.py")
    assert (result.verdicts, result.exit_status) == ({"G": "inconclusive", "H": "stopped"}, 7)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (format_rule("A", TRUE_ASSERTION, ", needs='Z'"), "*expected the id of a prediction*"),
        (
            format_rule("A", TRUE_ASSERTION, ", needs='B'") + format_rule("B", TRUE_ASSERTION, ", needs='A'"),
            "*cycle*",
        ),
        (
            format_rule("A", TRUE_ASSERTION)
            + format_rule("A", FALSE_ASSERTION).replace("test_a", "test_again"),
            "*A is defined twice*",
        ),
        (
            format_rule("A", FALSE_ASSERTION) + format_rule("B", TRUE_ASSERTION).replace("test_b", "test_a"),
            "*test_a is defined again*",
        ),
        (
            format_rule("A", TRUE_ASSERTION) + format_rule("B", FALSE_ASSERTION).replace("test_b", "check_b"),
            "*does not collect check_b*",
        ),
        (
            format_rule("A", TRUE_ASSERTION) + "@evidence\ndef coins():\n    return []",
            "*coins is defined again*",
        ),
    ],
)
def test_rejects_malformed_study(project, source, message):
    project.write_study(source, COINS)
    result = project.run()
    assert result.exit_status == 4
    result.output.stderr.fnmatch_lines([message])


def test_serializes_numpy_scalars_and_nan_under_xdist(project):
    project.write_study(
        """
import numpy as np
from prereg import Estimate

@evidence
def numbers(lab):
    cells = {"success": np.bool_(False), "x": np.float32("nan"), "n": np.int64(3)}
    return [{"task": "t", "condition": "c", **cells}]

@prediction("H", "")
def test_h(numbers, json_metadata):
    json_metadata["n"] = np.int64(3)
    report(Estimate("nan", np.float64("nan")))
    assert numbers.mean("n") >= np.float64(4)
""",
        COINS,
    )
    result = project.run("-n", "2", in_subprocess=True)
    assert (result.verdicts, result.exit_status) == ({"H": "refuted"}, 1)
    report_json = json.loads((project.last_run.report_path).read_text(), parse_constant=pytest.fail)
    assert report_json["prereg"]["predictions"]["H"]["figures"]["nan"]["value"] is None


def test_measure_runs_on_worker_processes(project):
    project.write_study(
        """
import os, time

@evidence
def shared(lab):
    def record_process_id(item):
        time.sleep(0.05)
        return [{"task": str(item), "condition": "c", "process": os.getpid()}]

    return lab.measure(record_process_id, range(9))

@prediction("H", "")
def test_h(shared):
    assert len(shared.levels("process")) == 3 and shared.levels("task") == list("012345678")
""",
        COINS,
    )
    assert project.run("-n", "2", in_subprocess=True).verdicts == {"H": "confirmed"}


def test_keyword_matches_whole_prediction_id(project):
    project.write_study(
        format_rule("P1", TRUE_ASSERTION)
        + format_rule("P10", TRUE_ASSERTION)
        + format_rule("P11", TRUE_ASSERTION),
        COINS,
    )
    assert list(project.run("-k", "P1").verdicts) == ["P1"]
    assert list(project.run("-k", "not p1").verdicts) == ["P10", "P11"]
    assert list(project.run("-k", "test_p1").verdicts) == ["P1", "P10", "P11"]


@pytest.mark.parametrize("name", ["prereg.lock", "test_study.py", "notes.txt", "items.json"])
def test_refuses_to_overwrite_non_report_file(project, name):
    project.write_study(format_rule("H", TRUE_ASSERTION), COINS)
    path = project.directory / name
    if not path.exists():
        path.write_text('{"mine": 1}')
    original_text = path.read_text()
    assert project.run("--json-report-file", path).exit_status == 4
    assert path.read_text() == original_text


@pytest.mark.parametrize("option", [("--json-report-file", "../out.json"), ("--store", "../kept")])
def test_path_options_do_not_change_project_root(project, monkeypatch, option):
    project.write_study('@prediction("H", "")\ndef test_h(answers):\n    assert answers.share() > 0')
    monkeypatch.chdir(project.directory)
    outputs = [project.pytester.runpytest("-p", "tests.support.arithmetic_models", *option) for _ in range(2)]
    outputs[0].stdout.fnmatch_lines(["*: 20 model calls*"])
    outputs[1].stdout.fnmatch_lines(["*: 0 model calls*"])
    project.lock()
    assert project.run().labels == {"H": "confirmed (post hoc)"}


def test_task_generation_respects_memory_limit(project):
    project.write_study(
        """
from oracle import Cell

@evidence
def deep(lab):
    return [{"task": task.task_id, "condition": "c"} for task in lab.tasks("list16", Cell(6), 1)]

@prediction("H", "")
def test_h(deep):
    assert len(deep) == 1
""",
        COINS,
    )
    assert "out of memory" in project.run("--max-gigabytes", "1e-6").report.predictions["H"].notes[0]


def test_rejects_unused_substrate_option(project):
    project.write_study(format_rule("H", TRUE_ASSERTION), COINS)
    assert "would ignore --substrate" in project.run("--substrate", "string").report.predictions["H"].notes[0]


@pytest.mark.slow
def test_unreachable_server_is_error(run_builtin):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))  # ours, and never listening
        server = f"http://127.0.0.1:{unused_socket.getsockname()[1]}/v1"
        model = ["--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--engine-arg", "first_wait=0.001"]
        run = run_builtin("-m", "phase1", "--smoke", "--server", server, *model)
    assert (set(run.verdicts.values()), run.exit_status) == ({"error"}, 3)


def test_collection_does_not_import_torch():
    code = "import sys, pytest; sys.exit(pytest.main(['prereg', '--co', '-q']) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, capture_output=True)
