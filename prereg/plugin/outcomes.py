"""Turns a verdict into the outcome and the message of its pytest report."""

import pytest

from depthwall.text import escape_unprintable
from prereg.document import PredictionResult
from prereg.evaluation.cases import Case
from prereg.render.terminal import format_figure_lines
from prereg.verdicts.status import Verdict

PYTEST_OUTCOMES = {
    Verdict.REFUTED: "failed",
    Verdict.ERROR: "failed",
    Verdict.INCONCLUSIVE: "skipped",
    Verdict.STOPPED: "skipped",
}


def set_outcome(
    report: pytest.TestReport, item: pytest.Item, case: Case, result: PredictionResult, keeps_traceback: bool
) -> None:
    vars(report)["verdict"] = result.verdict.value
    vars(report)["outcome"] = PYTEST_OUTCOMES.get(result.verdict, "passed")
    summary = f"{case.id} {result.verdict}: {result.statement}"
    lines = [escape_unprintable(line) for line in [summary, *format_figure_lines(result), *result.notes]]
    if report.skipped:
        report.longrepr = (
            item.location[0],
            item.location[1] or 0,
            escape_unprintable(f"{summary} ({'; '.join(result.notes)})"),
        )
    elif not keeps_traceback:
        report.longrepr = "\n".join(lines) if report.failed else None
