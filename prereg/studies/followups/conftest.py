"""What holds for the whole study, and the evidence that its predictions may name."""

import pytest

from prereg import Study

from . import charts
from .evidence import budgets, compilations, frontier, searched_plans, selections, slopes, walks
from .scale import sizes

__all__ = ["budgets", "compilations", "frontier", "searched_plans", "selections", "sizes", "slopes", "walks"]

study = Study(
    decision_rule="point_estimate",
    question=charts.QUESTION,
    headline=charts.headline,
    charts=charts.CHARTS,
    tables=charts.TABLES,
    terms=charts.TERMS,
    markers={"followup": "an open question of the write-ups"},
)


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.import_plugin("prereg.plugin")  # only a project's top conftest.py may have `pytest_plugins`
