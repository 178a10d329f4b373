"""What holds for the whole study, and the evidence that its predictions may name."""

import pytest

from prereg import Study

from . import charts, published
from .evidence import cross_fills, cross_proposals, fills, namings, proposals

__all__ = ["cross_fills", "cross_proposals", "fills", "namings", "proposals"]

study = Study(
    decision_rule="point_estimate",
    question=charts.QUESTION,
    headline=charts.headline,
    charts=charts.CHARTS,
    tables=charts.TABLES,
    terms=charts.TERMS,
    markers={
        "structure": "structure or values (S1 to S4)",
        "crosssubstrate": "the same on each substrate (X1 to X4)",
    },
    published=published.RUN,
)


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.import_plugin("prereg.plugin")  # only a project's top conftest.py may have `pytest_plugins`
