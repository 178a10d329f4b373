"""Loading reports, and their schema."""

import json

import pytest

from depthwall.errors import DepthwallError
from prereg.document import RunReport, is_report, load_report
from tests.support.shared import ROOT
from tests.support.synthetic_runs import edit_report, make_run

RELEASED_DIRECTORY = ROOT / "tests/data/released"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "JSON"),
        ("{}", "not a depthwall report"),
        ('{"prereg": {"format": 9}}', "format 9"),
        ("PK", "corrupt"),
    ],
)
def test_rejects_file_that_is_not_a_report(depthwall, tmp_path, text, message):
    (tmp_path / "run.json").write_text(text)
    assert message in depthwall("report", tmp_path / "run.json", "-o", tmp_path / "out.html", status=1).stderr
    assert not is_report(tmp_path / "run.json") and is_report(RELEASED_DIRECTORY / "study/reports/run.json")


def test_documented_schema_matches_model():
    assert json.loads((ROOT / "docs/report.schema.json").read_text()) == RunReport.model_json_schema()


def test_committed_reports_load_as_registered():
    paths = [path for path in (ROOT / "reports").glob("*.json") if not path.name.startswith("run-")]
    assert {result.registration for path in paths for result in load_report(path).predictions.values()} == {
        "registered"
    }


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"figures": {}}, "not among the figures"),
        ({"logic": {"operator": "and", "operands": [{"operator": "not", "operands": [1]}]}}, "index 1"),
        (
            {
                "definitions": {
                    "a": {"name": "a", "is_named": True, "figure": {"value": 1}, "operation": "difference"}
                }
            },
            "0 operands; expected 2",
        ),
    ],
)
def test_rejects_inconsistent_prediction(tmp_path, fields, message):
    path = edit_report(make_run(tmp_path), lambda report: report["predictions"]["H1"].update(fields))
    with pytest.raises(DepthwallError, match=message):
        load_report(path)
