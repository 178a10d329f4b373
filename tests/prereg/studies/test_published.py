"""The published records give the protocol's verdicts and the recomputed figures."""

import json
import shutil

import pytest

from prereg.document import Reference
from tests.support.shared import ROOT, load_expected_figures, shared

ANATOMY = "experiments/qwen35_4b_depth_wall_anatomy/data"
GATED_DATA_DIRECTORY = "experiments/qwen35_4b_partial_structure_search/data"


def test_published_verdicts_match_protocol(published):
    cross_substrate_ids = [f"X{n}[{name}]" for n in range(1, 5) for name in ("string", "register", "list16")]
    assert published.verdicts == {
        **dict.fromkeys(
            ["P0a", "P0b", "P4", "P5", "P7", "S1", "S2", "S3", "G1", "G2", *cross_substrate_ids], "confirmed"
        ),
        **dict.fromkeys(["P1", "P2", "P3", "P9", "P8", "P10", "P11", "P12", "G3"], "refuted"),
        **{"P6": "exploratory", "S4": "exploratory", "G4": "stopped"},
    }
    assert published.exit_status == 1
    predictions = published.report.predictions
    assert all(predictions[id].fragile for id in ("P0b", "P4", "P5", "P9")) and not predictions["P1"].fragile
    assert [check.holds for check in predictions["G3"].checks] == [False] * 6
    assert predictions["P7"].figures[predictions["P7"].checks[-1].figure].value == 2 / 60
    assert "control not recorded" in predictions["S1"].notes[0]
    assert {prediction.registration for prediction in predictions.values()} == {"post hoc"}


def test_every_figure_is_reproduced(published):
    figures = published.report.figures
    for name, expected in load_expected_figures("").items():
        if name.startswith("dsl."):
            continue
        name, _, end = name.replace("cross.list.", "cross.list16.").replace("_ci_", ".ci_").partition(".ci_")
        figure = figures[name]
        if end:
            tolerance = 0.005 if figure.method == "bootstrap" else 1e-4
            assert figure.interval[end == "high"] == pytest.approx(expected, abs=tolerance), name
        elif isinstance(expected, list) and figure.counts:
            assert list(figure.counts) == expected, name
        else:
            assert figure.value == pytest.approx(
                expected[0] / expected[1] if isinstance(expected, list) else expected
            ), name


def test_the_packaged_references_are_current(published, depthwall):
    packaged_reference, recomputed_reference = (
        Reference(),
        Reference.model_validate_json(depthwall("reference", published.report_path).stdout),
    )
    for path in ROOT.glob("prereg/studies/*/reference.json"):
        part = Reference.model_validate_json(path.read_bytes())
        packaged_reference.verdicts |= part.verdicts
        packaged_reference.figures |= part.figures
    assert packaged_reference.verdicts == recomputed_reference.verdicts
    assert {name: figure.value for name, figure in packaged_reference.figures.items()} == pytest.approx(
        {name: figure.value for name, figure in recomputed_reference.figures.items()}
    )
    assert (
        published.report.reference.figures.keys() == packaged_reference.figures.keys()
    )  # a rule's own among them


@pytest.fixture
def modify_published(tmp_path):
    """A copy of the published folder, in which one file's rows have been changed."""

    def modify_published_file(file, change):
        copy = shutil.copytree(shared("published"), tmp_path / "published", copy_function=shutil.copyfile)
        rows = [json.loads(line) for line in (copy / file).read_text().splitlines()]
        change(rows)
        (copy / file).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return copy

    return modify_published_file


def test_changing_the_records_changes_the_verdicts(run_builtin, modify_published):
    def solve_transparent(rows):
        for row in rows:
            row["cand_full"] = row["cand_vis"] = [row["n_destr"] == 0] * 6

    verdicts = run_builtin(
        "-m", "phase1", "--published", modify_published(f"{ANATOMY}/grid_records.jsonl", solve_transparent)
    ).verdicts
    assert [verdicts[id] for id in ("P1", "P2", "P3", "P5")] == [
        "confirmed",
        "confirmed",
        "inconclusive",
        "inconclusive",
    ]


def test_a_gap_of_exactly_one_tenth_refutes_p7(run_builtin, modify_published):
    assert 60 / 60 - 54 / 60 < 0.1  # which is why rules use fractions

    def fail_four_more(rows):
        for row in [row for row in rows if (row["depth"], row["n_destr"]) == (2, 2)][:4]:
            row["plan_given"]["n_ok"] = 0

    result = run_builtin(
        "-k", "P7", "--published", modify_published(f"{ANATOMY}/discriminator_records.jsonl", fail_four_more)
    )
    assert result.verdicts == {"P7": "refuted"}
    assert [check.holds for check in result.report.predictions["P7"].checks] == [True] * 6 + [False]


def test_collapsed_task_refutes_g1_despite_receipt(run_builtin, modify_published):
    def set_reducible_target(rows):
        rows[7]["target_ops"] = ["reverse", "negate", "negate", "negate", "negate"]
        for example in rows[7]["visible"] + rows[7]["label_probe"] + rows[7]["hidden"]:
            example["output"] = example["input"][::-1]

    result = run_builtin(
        "-k",
        "G4",
        "--published",
        modify_published(f"{GATED_DATA_DIRECTORY}/primary_tasks.jsonl", set_reducible_target),
    )
    assert result.verdicts == {"G1": "refuted", "G2": "stopped", "G3": "stopped", "G4": "stopped"}


def test_an_undecided_search_makes_g1_inconclusive(run_builtin):
    result = run_builtin("-m", "gates", "--published", shared("published"), "--max-gigabytes", "1e-6")
    assert result.verdicts == {"G1": "inconclusive", "G2": "stopped", "G3": "stopped", "G4": "stopped"}
    assert result.exit_status == 7


def test_a_missing_field_is_an_error(run_builtin, modify_published):
    result = run_builtin(
        "-k",
        "P10",
        "--published",
        modify_published(f"{ANATOMY}/probe_records.jsonl", lambda rows: rows[3].pop("n_destr")),
    )
    assert result.verdicts == {"P10": "error"}
    assert "n_destr" in result.report.predictions["P10"].notes[0]
