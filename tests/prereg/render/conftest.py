import pytest

from prereg.render.charts import ChartImage
from tests.support.arithmetic_models import sums
from tests.support.project import read_study_source


@pytest.fixture
def stub_charts(monkeypatch):
    """Drawing charts takes most of a write-up's time."""

    def draw_stub(chart, *formats):
        return [ChartImage(repr(chart.points).encode()[:9], 1, 1)] * len(formats)

    for module in ("html", "markdown"):
        monkeypatch.setattr(f"prereg.render.{module}.draw_chart", draw_stub)


@pytest.fixture
def two_model_project(project):
    """A study of two models and two conditions, with one cut-off and one missing reply."""
    conftest = 'pytest_plugins = ["prereg.plugin", "tests.support.noisy_models"]\n'
    source = read_study_source("two_models")
    project.write_files({"conftest.py": conftest, "test_study.py": source, "sums.csv": sums(count=80)})
    return project
