"""Each prediction that a model can move, both ways, through the whole pipeline on scripted models."""

import json
import subprocess
import sys

import pytest

from model_arms.store import Store
from prereg import Lab
from prereg.cli.pytest_invocation import run_studies
from prereg.document import load_report
from prereg.statistics.records import Records
from prereg.studies.gates import primary_search, splits
from tests.support.chat_server import ChatServer
from tests.support.scripted_models import CLOCK, DepthSensitiveModel, make_responder
from tests.support.shared import ROOT
from tests.support.yardstick import load_yardstick

CROSS_SUBSTRATE_IDS = "X1[string] X1[register] X1[list16]", "X4[string] X4[register] X4[list16]"
# Tasks in each cell, for scripts with large effects. The others run at the registered size.
MAX_SIZES = {
    **dict.fromkeys(["GroundTruthModel", "Guesser", "SkeletonOnly", "LongThoughtModel"], 10),
    **dict.fromkeys(["DepthSensitiveModel", "SteepOnStrings"], 25),
}


def select_ids(ids):
    return "-k", " or ".join(ids)


@pytest.mark.parametrize(
    ("script", "confirmed", "refuted"),
    [
        ("DestructionSensitiveModel", "P1 P2 P3 P4 P5 P8 P9", "P7"),
        ("DepthSensitiveModel", "P7 F5 F7", "P1 P2 P3 P5 P8 P10"),
        ("GroundTruthModel", "P10 P11 P12 S1 F6", f"P0b P4 P9 F7 {CROSS_SUBSTRATE_IDS[1]}"),
        ("SkeletonOnly", "", f"S1 {CROSS_SUBSTRATE_IDS[0]}"),
        ("Guesser", " ".join(CROSS_SUBSTRATE_IDS), "P11 P12 F4 F6"),
        ("SolvesOnlyCollapsed", "P0b", ""),
        ("SteepOnStrings", "", "F5"),
        ("LongThoughtModel", "F4", ""),
    ],
)
def test_scripted_models_get_expected_verdicts(run_builtin, script, confirmed, refuted, monkeypatch):
    if max_size := MAX_SIZES.get(script):
        monkeypatch.setattr(Lab, "size", lambda lab, registered, smoke: min(registered, max_size))
    expected = dict.fromkeys(confirmed.split(), "confirmed") | dict.fromkeys(refuted.split(), "refuted")
    assert run_builtin(*select_ids(expected), script=script).verdicts == expected


@pytest.mark.parametrize(
    ("script", "verdict"), [("DepthSensitiveModel", "confirmed"), ("Guesser", "refuted")]
)
def test_sequential_f9_gets_expected_verdict(run_builtin, script, verdict, monkeypatch):
    monkeypatch.setattr(Lab, "size", lambda lab, registered, smoke: 25)
    assert run_builtin("-k", "F9", script=script).verdicts == {"F9": verdict}


def test_report_and_bundle_of_built_in_study_verify_with_its_run_log(project, depthwall):
    depthwall("run", "-k", "G1", "-q", "--json-report-file", "run.json")
    depthwall("bundle", "run.json", "-o", "run.zip")
    for path in ("run.json", "run.zip"):
        output = depthwall("verify", path, "--unconfined").output
        assert "G1: confirmed (registered)" in output and "prereg.runs" not in output


def test_constant_label_scores_half_in_every_cell(run_builtin):
    figures = run_builtin("-k", "P11", script="Guesser").report.figures
    assert {figure.counts for name, figure in figures.items() if name.endswith("twoafc")} == {
        (10, 20),
        (60, 120),
    }
    assert figures["probe.share_of_a"].value == 1


def test_rerun_makes_no_model_call_and_grid_has_no_collapsed_task(run_builtin):
    first, second = (run_builtin("-m", "phase1", script="DestructionSensitiveModel").report for _ in range(2))
    assert (second.provenance.model_calls, second.provenance.model_loads) == (0, 0)
    assert (first.predictions, first.evidence) == (second.predictions, second.evidence)
    with Store(run_builtin.store) as store:
        tasks = [json.loads(store.get("task", key)) for key in first.evidence["grid"].tasks.values()]
    assert len(tasks) == 425
    assert all(load_yardstick().audit("list23", task)["witness"] is None for task in tasks)


def test_parallel_run_matches_serial_and_loads_model_once(run_builtin, tmp_path):
    arguments = ["-m", "phase1 or crosssubstrate or gates", "--smoke"]
    serial = run_builtin(*arguments, script="ReadsLiveness").report
    model_options = ["-p", "tests.support.scripted_models", "--model", "ReadsLiveness", "--seed", "1"]
    path_options = ["--store", tmp_path, "--json-report-file", tmp_path / "run.json"]
    subprocess.run(
        [sys.executable, "-m", "pytest", "prereg", "-n", "2", *arguments, *model_options, *path_options],
        cwd=ROOT,
        check=True,
    )
    parallel = load_report(tmp_path / "run.json")
    assert (parallel.predictions, parallel.figures) == (serial.predictions, serial.figures)
    assert parallel.provenance.model_loads == 1


def test_the_cross_substrate_study_runs_on_any_substrate(run_builtin):
    substrate_options = [f"--substrate={name}" for name in ("grid", "text", CLOCK)]
    result = run_builtin("-m", "crosssubstrate", "--smoke", *substrate_options, script="GroundTruthModel")
    assert set(result.verdicts.values()) == {"smoke"}
    for name in ("grid", "text", "clock"):
        assert result.report.figures[f"cross.{name}.cov8"].counts[1] == 3


def test_naming_the_true_operations_solves_s4(run_builtin):
    ground_truth_model, guesser = (
        run_builtin("-k", "S4", "--smoke", script=name).report.predictions["S4"]
        for name in ("GroundTruthModel", "Guesser")
    )
    assert {figure.value for figure in ground_truth_model.figures.values()} == {1}
    assert guesser.figures["named d3 pass@8"].value == 0


def test_runs_model_free_follow_ups(run_builtin):
    figures = run_builtin("-k", "F1 or F2", "--smoke", script="Guesser").report.figures
    assert figures["frontier.d7.coverage"].counts == (1, 1)


def test_dry_run_counts_remaining_calls_without_generating(run_builtin, capsys, tmp_path):
    def total():
        arguments = [
            "-p",
            "tests.support.scripted_models",
            "--model",
            "Guesser",
            "--store",
            str(tmp_path),
            "--smoke",
        ]
        assert run_studies([*arguments, "-m", "phase1", "--dry-run"]) == 0
        return next(
            line.split()[1:3] for line in capsys.readouterr().out.splitlines() if line.startswith("total")
        )

    assert total() == total() == ["136", "0"]
    run_builtin("-m", "phase1", "--smoke", "--seed", "2027", "--store", tmp_path, script="Guesser")
    assert total() == ["0", "136"]


@pytest.fixture
def small_splits(monkeypatch):
    monkeypatch.setitem(splits.SPLITS, "calibration", (4, 12))
    monkeypatch.setitem(splits.SPLITS, "primary", (5, 6))


@pytest.mark.usefixtures("small_splits")
class TestGates:
    def test_reading_liveness_passes_every_gate(self, run_builtin):
        result = run_builtin("-k", "G4", script="ReadsLiveness")
        assert result.verdicts == dict.fromkeys(["G1", "G2", "G3", "G4"], "confirmed")
        searches = Records.from_columns(result.report.evidence["searches"].records)
        assert len(searches.levels("condition")) == 11
        for guided_row, sampled_row, total in zip(
            *map(searches.where, ("thinking", "direct_sampled", "direct_total")), strict=True
        ):
            assert 0.9 < sampled_row["sampled_tokens"] / guided_row["sampled_tokens"] <= 1
            token_totals = [arm["sampled_tokens"] + arm["prefill_tokens"] for arm in (total, guided_row)]
            assert 0.9 < token_totals[0] / token_totals[1] <= 1

    def test_exhausted_pool_makes_g4_inconclusive(self, run_builtin, monkeypatch):
        monkeypatch.setattr(primary_search, "POOL_SIZE", 32)
        assert run_builtin("-k", "G4", script="ReadsLiveness").verdicts["G4"] == "inconclusive"

    def test_recognition_limited_to_calibration_depth_refutes_g4(self, run_builtin):
        verdicts = run_builtin("-k", "G4", script="ReadsOnlyDepthFour").verdicts
        assert (verdicts["G3"], verdicts["G4"]) == ("confirmed", "refuted")

    def test_difficulty_only_scorer_refutes_g3_despite_pooled_auroc(self, run_builtin):
        result = run_builtin("-m", "gates", script="TracksDifficulty")
        assert (result.verdicts["G3"], result.verdicts["G4"]) == ("refuted", "stopped")
        report = result.report
        assert report.figures["calib.thinking.pooled_auroc"].value > 0.6
        assert report.figures["calib.thinking.auroc"].value == 0.5
        assert report.provenance.model_calls == report.evidence["calibration"].tokens.replies
        primary_evidence = [
            key for key, part in report.evidence.items() if any("primary" in id for id in part.tasks)
        ]
        assert primary_evidence == ["receipts"]

    @pytest.mark.parametrize(
        ("script", "verdict"), [("ReadsResiduals", "confirmed"), ("TracksDifficulty", "refuted")]
    )
    def test_residual_scorer_decides_f3(self, run_builtin, script, verdict):
        assert run_builtin("-k", "F3", script=script).verdicts == {"F3": verdict}


@pytest.mark.parametrize("logprobs", [True, False])
def test_phase_1_reaches_verdicts_on_chat_only_server(run_builtin, monkeypatch, logprobs):
    monkeypatch.setattr(Lab, "size", lambda lab, registered, smoke: 2)
    name = f"scripted-{logprobs}"
    options = {"name": name, "logprobs": logprobs, "thinking": None if logprobs else "on request"}
    with ChatServer(make_responder(DepthSensitiveModel(), run_builtin.store), **options) as server:
        result = run_builtin("-m", "phase1", "--seed", "1", "--server", server.url, "--model", name)
    errors = {
        id: prediction
        for id, prediction in result.report.predictions.items()
        if prediction.verdict == "error"
    }
    assert list(errors) == ([] if logprobs else ["P4", "P9"])
    assert all("log" in error.notes[0] and not error.figures for error in errors.values())
    assert result.verdicts["P1"] == "refuted"


@pytest.mark.parametrize("workers", [0, 2])
def test_run_command_writes_to_working_directory(tmp_path, workers):
    command = [sys.executable, "-m", "prereg", "run", "-k", "S2", "--smoke", "-n", str(workers)]
    subprocess.run(command, cwd=tmp_path, check=True)
    [report] = (tmp_path / "reports").iterdir()
    assert load_report(report).provenance.store == ".depthwall"
    assert Store.exists(tmp_path / ".depthwall")
