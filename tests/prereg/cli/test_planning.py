import os
import subprocess
import sys

import pytest
import scipy.stats

from prereg.cli import planning
from prereg.evaluation import workers
from prereg.statistics.assumptions import Assumption
from prereg.statistics.power import PowerSettings
from substrates import DepthwallError
from tests.support.chat_server import ChatServer
from tests.support.locks import format_rule
from tests.support.project import read_study_source


def test_power_of_built_in_rule_matches_binomial():
    assumptions = [Assumption.parse("0.1"), Assumption.parse("condition=2afc_thinking:0.91")]
    curve = planning.compute_power(None, PowerSettings(assumptions, 150, 0.2), ["-k", "P12"])["P12"]
    assert curve.registered.task_count == 120
    assert curve.registered.probability == pytest.approx(scipy.stats.binom.sf(107, 120, 0.91), abs=0.1)
    assert curve.other_sizes[0].task_count == 60


def test_power_takes_correlation_from_a_report_and_gives_the_cost(project):
    project.write_files({"test_study.py": read_study_source("sequential_overhead")})
    options = ["--assume", "0.5", "--simulations", "4", "--correlation", project.run().report_path]
    server = ChatServer(lambda *_: "0")
    try:
        output = project.run_command(
            "power", *options, "--server", server.url, "--model", "m", "--price", "1,1"
        )
    finally:
        server.stop()
    assert "20 tasks, 40 calls, at most $" in output and "conditions or models: 1 " in output
    assert "Invalid --correlation '2'" in project.run_command("power", *options[:-1], "2", status=1)


def test_power_uses_the_simulate_function(depthwall):
    def compute_power_text(*assumptions):
        output = depthwall(
            "power", "-k", "S1", "--simulations", 5, "--target", 0, *(f"--assume={a}" for a in assumptions)
        ).stdout
        return output.splitlines()[1].split()[2]

    assert (compute_power_text("0.1"), compute_power_text("0.1", "measure=wrong_values:0.5")) == (
        "100%",
        "0%",
    )


@pytest.mark.parametrize(
    ("assumption", "message"),
    [
        ("condition=2afc:0.9", "no rate is assumed"),
        ("conditon=2afc:0.9", "covers no record"),
        ("90", "from 0 to 1"),
    ],
)
def test_rejects_invalid_assumptions(assumption, message):
    with pytest.raises(DepthwallError, match=message):
        planning.compute_power(None, PowerSettings([Assumption.parse(assumption)]), ["-k", "P12"])


def test_prints_prompt_of_condition(depthwall):
    assert "It does these steps" in depthwall("prompt", "plan_given", "-m", "phase2").stdout
    assert "bare, plan_given, intermediates" in depthwall("prompt", "plan", "-m", "phase2", status=1).stderr


def test_missing_assumption_omits_only_that_rule(project):
    reads_length = "@prediction('L', '')\ndef test_l(answers):\n    assert answers.share('cut_off') < 0.1"
    project.write_study(format_rule(0.1) + reads_length)
    output = project.run_command("power", "--assume", "0.9", "--simulations", "5")
    assert (
        "100% (5/5)" in output.splitlines()[1] and "measure=cut_off:RATE" in output and "\nL  " not in output
    )


@pytest.mark.parametrize(("min_parallel_seconds", "expects_fork"), [(-1, True), (1000, False)])
def test_slow_jobs_run_in_parallel_and_preserve_order(monkeypatch, min_parallel_seconds, expects_fork):
    monkeypatch.setattr(workers, "MIN_PARALLEL_SECONDS", min_parallel_seconds)
    numbers, processes = zip(
        *workers.map_parallel_if_slow(lambda n: (n, os.getpid()), range(20), 2), strict=True
    )
    assert numbers == tuple(range(20))
    assert (len(set(processes)) > 1) == (expects_fork and sys.platform == "linux")


def test_locks_study_with_warnings_as_errors(project):
    project.write_study(format_rule(0.1))
    project.write_files({"pytest.ini": "[pytest]\nfilterwarnings = error\n"})
    # A fresh process, since pytest warns of the plugins' packages that the command has imported.
    subprocess.run([sys.executable, "-m", "prereg", "lock", project.directory], check=True)
    assert project.run().labels == {"H": "confirmed (registered)"}
