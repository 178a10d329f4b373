"""A study's declarations of its headline, charts and tables."""

import pytest

from prereg import Chart, Study, Table
from prereg.figure import Figure

FIGURES = {"a.x": Figure(value=0.25, counts=(1, 4), interval=(0.1, 0.7)), "b.x": Figure(value=None)}


def test_headline_omits_sentences_with_unavailable_figures():
    study = Study(headline=["{a.x:counts}, {a.x:.0%}, {a.x:interval}.", "{b.x}", "{c.x}"])
    assert study.build_page(FIGURES).format_headline(FIGURES) == ["1 of 4, 25%, 0.25 [0.1, 0.7]."]


def test_headline_function_error_is_recorded_and_not_raised():
    assert Study(headline=lambda figures: f"{{{figures['a.x'].value}}}").build_page(FIGURES).format_headline(
        {}
    ) == ["{0.25}"]
    assert "KeyError: 'c.x'" in Study(headline=lambda figures: figures["c.x"]).build_page(FIGURES).problem


@pytest.mark.parametrize(
    ("create_declaration", "message"),
    [
        (lambda: Study(headline="{a.x:count}"), "Invalid format 'count'"),
        (lambda: Chart(title="t", series={"a": "a.x"}), "expected one"),
        (lambda: Chart(title="t", series={"a": "{x}"}, line=True), "line"),
        (lambda: Table(title="t", header=["a"], rows=[["1", "2"]]), "has 2 cells; expected 1"),
    ],
)
def test_rejects_invalid_declaration(create_declaration, message):
    with pytest.raises(ValueError, match=message):
        create_declaration()


def test_charts_and_tables_omit_unavailable_figures():
    chart = Chart(title="t", series={"of {s}": "{s}.{x}"}, points={"X": "x", "Y": "y"})
    assert chart.match_figures([*FIGURES, "a.z"]) == {"of a": {"X": "a.x"}, "of b": {"X": "b.x"}}
    table = Table(title="t", header=["", "a", "c"], rows=[["x", "{a.x}", "{c.x}"], ["y", "{a.y}", "{c.y}"]])
    assert (table.restrict_to(FIGURES).header, table.restrict_to(FIGURES).rows) == (
        ["", "a"],
        [["x", "{a.x}"]],
    )
