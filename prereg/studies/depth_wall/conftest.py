"""What holds for the whole study, and the evidence that its predictions may name."""

import pytest

from prereg import Study

from . import charts, published
from .evidence import audits, choices, discriminator, grid, nominal, segments

__all__ = ["audits", "choices", "discriminator", "grid", "nominal", "segments"]

study = Study(
    decision_rule="point_estimate",
    question=charts.QUESTION,
    headline=charts.headline,
    charts=charts.CHARTS,
    tables=charts.TABLES,
    terms=charts.TERMS,
    cells=charts.CELLS,
    markers={
        "phase0": "collapsed tasks (P0a, P0b)",
        "phase1": "the depth wall (P1 to P6, P9)",
        "phase2": "identification or execution (P7, P8)",
        "phase3": "segmented steps and 2AFC (P10 to P12)",
    },
    published=published.RUN,
)


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.import_plugin("prereg.plugin")  # only a project's top conftest.py may have `pytest_plugins`
