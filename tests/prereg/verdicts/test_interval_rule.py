from tests.support.project import read_study_source


def test_verdicts_of_all_rule_shapes(project):
    project.write_files({"test_study.py": read_study_source("rule_shapes")})
    results = project.run().report.predictions
    assert len(results) > 35
    assert {id: result.notes for id, result in results.items() if result.verdict != result.statement} == {}

    undecided_result = next(result for id, result in results.items() if "undecided_comparison" in id)
    assert undecided_result.decision_rule == "interval" and undecided_result.checks[0].holds is None
    assert 600 <= undecided_result.items_needed <= 900  # (2.8 * 0.49 / 0.05) ** 2 = 753
    assert f"about {undecided_result.items_needed} items" in undecided_result.notes[0]
    assert results["test_point_estimate_override"].fragile
    assert results["test_missing_samples_affect_rate"].missing == 20
    assert results["test_missing_samples_affect_rate"].items_needed is None
    assert results["test_refuted_operand_after_undecided"].logic.model_dump() == {
        "operator": "and",
        "operands": [{"operator": "and", "operands": [0, 1]}],
    }
