"""What holds for the whole study, and the evidence that its predictions may name."""

import pytest

from prereg import Study

from . import charts, published
from .evidence import calibration, oracle_beams, receipts, searches
from .residuals import residuals

__all__ = ["calibration", "oracle_beams", "receipts", "residuals", "searches"]

study = Study(
    decision_rule="point_estimate",
    question=charts.QUESTION,
    headline=charts.headline,
    charts=charts.CHARTS,
    tables=charts.TABLES,
    terms=charts.TERMS,
    markers={"gates": "partial-structure search (G1 to G4)", "followup": "an open question of the write-ups"},
    published=published.RUN,
)


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.import_plugin("prereg.plugin")  # only a project's top conftest.py may have `pytest_plugins`
