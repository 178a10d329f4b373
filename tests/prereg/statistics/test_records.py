import json
import math
from fractions import Fraction

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from depthwall.errors import DepthwallError
from prereg import Records
from prereg.statistics.exact import to_exact
from prereg.verdicts.recorder import AssertionRecorder, use_recorder


def build_rows(count, condition="a", **columns):
    return [
        {"task": f"t{i}", "condition": condition} | {name: cell(i) for name, cell in columns.items()}
        for i in range(count)
    ]


@pytest.fixture
def sample_records():
    return Records.of(
        build_rows(
            30,
            success=lambda i: i < 10,
            level=lambda i: i % 2,
            digit=lambda i: str(i % 2),
            credit=lambda i: 1.0 if i < 4 else 0.1,
            nan_cells=lambda i: 1.0 if i < 2 else math.nan,
            logprob=lambda i: 1.0 if i < 10 else -math.inf,
            fault=lambda i: "timeout" if i < 10 else None,
            never=lambda i: None,
        )
    )


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda sample_records: sample_records.levels("levle"), "column 'levle'.*Did you mean 'level'"),
        (lambda sample_records: sample_records["levle"], "column 'levle'"),
        (lambda sample_records: sample_records.where(sucess=True), "column 'sucess'"),
        (lambda sample_records: sample_records.where(level=7).median("levle"), "column 'levle'"),
        (lambda sample_records: sample_records.logistic("levle"), "column 'levle'"),
        (lambda sample_records: sample_records.where("b"), "condition 'b'"),
        (lambda sample_records: sample_records.where(("a", "b")), "condition 'b'"),
        (lambda sample_records: sample_records.where(digit=1), "`digit`, row 1 .*different type"),
        (lambda sample_records: sample_records.where(level="1"), "`level`, row 1 .*different type"),
        (lambda sample_records: sample_records.where(success="True"), "`success`, row 1 .*different type"),
        (lambda sample_records: sample_records.where(level=math.nan), "Invalid filter level=nan"),
        (lambda sample_records: sample_records.rate("digit"), "`digit`, row 1 .*not true or false"),
        (
            lambda sample_records: sample_records.share("credit"),
            r"`credit`, row 5 \(task 't4'.*not true or false",
        ),
        (lambda sample_records: sample_records.mean("digit"), "`digit`, row 1 .*text"),
        (lambda sample_records: sample_records.logistic("digit"), "`digit`, row 1 .*text"),
        (lambda sample_records: sample_records.where(level=1).mean("nan_cells"), "`nan_cells`, row 4 .*NaN"),
        (lambda sample_records: sample_records.where(nan_cells=1), "`nan_cells`, row 3 .*NaN"),
        (lambda sample_records: sample_records.rate() > math.nan, "Invalid threshold nan for rate"),
        (lambda sample_records: sample_records.rate() > "0.5", "Invalid threshold '0.5'"),
        (lambda sample_records: sample_records.pass_at(2), "task 't0' has 1"),
        (lambda sample_records: sample_records.pass_at(0), "1 or more"),
    ],
)
def test_invalid_read_names_column_and_row(sample_records, invalid_call, message):
    with pytest.raises(DepthwallError, match=message):
        invalid_call(sample_records)


def test_empty_selection_has_no_value(sample_records):
    assert sample_records.where(level=7).where("a").rate().value is None
    assert sample_records.median("never").value is None
    assert Records.of([]).where("any", thing=1).pass_at(3).value is None
    assert [sample_records.has(name) for name in ("fault", "never", "levle")] == [True, False, False]
    assert not sample_records.where(success=False).has("fault")


def test_where_filters_and_labels(sample_records):
    assert len(sample_records.where(fault=None)) == 20
    assert len(sample_records.where(fault=("timeout", None))) == len(sample_records.where()) == 30
    assert len(sample_records.where(level={1}, success=np.True_)) == 5
    assert sample_records.where(task=["t0", "t1"]).mean("nan_cells").value == 1  # the NaN is in other rows
    assert (
        Records.of(build_rows(1, depth=lambda i: 3, destructive=lambda i: 2)).where("a").cell(3, 2).label
        == "a d3k2"
    )


def test_accepts_infinite_values(sample_records):
    assert sample_records.median("logprob").value == sample_records.mean("logprob").value == -math.inf
    assert (sample_records.median("logprob") >= 0).holds is False
    assert (sample_records.rate() < math.inf).holds
    assert (sample_records.mean("logprob") - sample_records.mean("logprob")).value is None
    assert (sample_records.mean("credit") > sample_records.mean("logprob")).fragile


def test_thresholds_are_exact_fractions(sample_records):
    assert (sample_records.rate() > 1 / 3).holds is False
    assert (sample_records.rate() == 1 / 3).holds
    assert (sample_records.where(success=False).mean("credit") == 0.1).holds
    assert to_exact(np.float32(0.1)) == Fraction(1, 10)
    assert to_exact(1e-30) == Fraction(1, 10**30)
    assert to_exact(math.log(2)) == Fraction(math.log(2))


@settings(derandomize=True, max_examples=200)
@given(st.fractions(-100, 100, max_denominator=10_000), st.floats(allow_nan=False))
def test_to_exact_recovers_fractions_and_round_trips(fraction, number):
    assert to_exact(fraction.numerator / fraction.denominator) == fraction
    assert float(to_exact(number)) == number


def build_blocks(count=4, **columns):
    """The same twenty ids, over and over."""
    return [
        row | {name: cell(block, i) for name, cell in columns.items()}
        for block in range(count)
        for i, row in enumerate(build_rows(20, success=lambda i, block=block: i % 4 == block))
    ]


SHARED_IDS = {
    "a design column": build_blocks(depth=lambda block, i: block),
    "build_blocks of unequal size": build_blocks(depth=lambda block, i: block)[:-7],
    "text": build_blocks(question=lambda block, i: f"{block} + {i}"),
    "numbered samples": build_blocks(sample=lambda block, i: 0),
    "samples of each": build_blocks(level=lambda block, i: block // 2),
}


@pytest.mark.parametrize("input_rows", SHARED_IDS.values(), ids=SHARED_IDS)
@pytest.mark.parametrize("statistic", [Records.rate, Records.share, lambda records: records.pass_at(2)])
def test_rejects_duplicate_task_ids(input_rows, statistic):
    with pytest.raises(DepthwallError, match=r"`task`: row 1 \(task 't0'.* and row [24]1 have the same id"):
        statistic(Records.of(input_rows))


def test_rejects_duplicate_task_ids_in_sorted_rows():
    input_rows = sorted(SHARED_IDS["a design column"], key=lambda row: row["task"])
    with pytest.raises(DepthwallError, match="`depth` 0 and 1"):
        Records.of(input_rows).rate()


def test_accepts_multiple_samples_per_task():
    assert (
        Records.of(build_blocks(sample=lambda block, i: block, seed=lambda block, i: block)).rate().value == 1
    )
    assert (
        Records.of(build_blocks(tokens=lambda block, i: 7 * block + i, depth=lambda block, i: i)).rate().value
        == 1
    )
    assert Records.of(build_blocks(shots=lambda block, i: block)).where(shots=1).rate().counts == (5, 20)
    sorted_rows = sorted(
        build_blocks(sample=lambda *_: 0, child=lambda block, i: block), key=lambda row: row["task"]
    )
    assert Records.of(sorted_rows).share().counts == (20, 80)


def test_rejects_predictor_that_varies_within_task():
    with pytest.raises(DepthwallError, match=r"`tokens`, row 1 .*differs"):
        Records.of(build_blocks(sample=lambda block, i: block, tokens=lambda block, i: block)).logistic(
            "tokens"
        )


@pytest.mark.parametrize("statistic", [Records.rate, Records.share, lambda records: records.pass_at(1)])
def test_rejects_mixed_models(statistic):
    records = Records.of(build_blocks(2, model=lambda block, i: ["small", "large"][block]))
    with pytest.raises(DepthwallError, match=r"mix the models \['small', 'large'\]"):
        statistic(records)
    with pytest.raises(DepthwallError, match="model 'lareg'"):
        records.where(model="lareg")
    assert statistic(records.where(model="large")).value == Fraction(1, 4)


def test_rate_rejects_mixed_conditions():
    records = Records.of([{"task": "t", "condition": name, "success": True} for name in "ab"])
    with pytest.raises(ValueError, match="mix the conditions"):
        records.rate()
    assert records.share().counts == (2, 2)


@pytest.mark.parametrize(
    ("input_rows", "message"),
    [
        ([{"task": 1, "condition": "a"}, {"task": 2}], "row 2 has no `condition`"),
        ([{"task": math.nan, "condition": "a"}], "row 1 has no `task`"),
        ([{"task": 1, "condition": "a", "steps": [1]}], "`steps`, row 1"),
        (["task"], "row 1; expected a dictionary"),
    ],
)
def test_rejects_invalid_rows(input_rows, message):
    with pytest.raises(DepthwallError, match=message):
        Records.of(input_rows)


def test_converts_numpy_cells_and_preserves_types():
    cells = [np.True_, np.int64(1), np.float64(1), np.str_("1"), None]
    records = Records.of({"task": np.int64(i), "condition": "a", "x": cell} for i, cell in enumerate(cells))
    assert json.dumps(records.columns["x"].tolist()) == '[true, 1, 1.0, "1", null]'
    assert json.dumps(list(records.where(task=3))) == '[{"task": "3", "condition": "a", "x": "1"}]'


def test_pandas_round_trip():
    input_rows = build_rows(
        3, success=[True, None, False].__getitem__, n=[1, None, 3].__getitem__, x=lambda i: i / 2
    )
    input_rows[0]["note"] = "text"
    frame = Records.of(input_rows).to_pandas()
    assert frame["success"].mean() == 0.5
    assert json.dumps(list(Records.of(frame))) == json.dumps(list(Records.of(input_rows)))
    with pytest.raises(DepthwallError, match=r"`n`, row 2 .*NaN"):
        Records.of(pandas.DataFrame(input_rows)).mean("n")


def test_records_are_read_only(sample_records):
    for cells in (sample_records["success"], sample_records.where(level=1).columns["success"]):
        with pytest.raises(ValueError, match="read-only"):
            cells[0] = False
    next(iter(sample_records))["success"] = False
    assert sample_records.rate().counts == (10, 30)


def test_recorder_tracks_reads(sample_records):
    def list_reads(action):
        with use_recorder(AssertionRecorder()) as recorder:
            action()
        return [(len(records), column) for records, column in recorder.reads]

    assert list_reads(lambda: sample_records.where(level=1).rate()) == [(0, "level"), (15, "success")]
    assert list_reads(lambda: sample_records.where("a").count("n")) == [
        (0, "condition"),
        (30, "condition"),
        (30, "*"),
    ]
    assert list_reads(lambda: [row["level"] for row in sample_records]) == [(30, "*"), (30, "level")]
    assert list_reads(lambda: sample_records.columns["level"]) == []


@pytest.mark.parametrize("options", ["hard", ("hard", "easy")])
def test_where_rejects_case_and_whitespace_variants(options):
    records = Records.of(build_rows(4, level=["hard", "Hard", "hard ", "easy"].__getitem__))
    with pytest.raises(DepthwallError, match=r"excludes rows with \['Hard', 'hard '\]"):
        records.where(level=options)
    assert len(records.where(level=["hard", "Hard", "hard "])) == 3
    with use_recorder(AssertionRecorder("point_estimate")) as recorder:
        records.where(level=options)
    assert "'Hard'" in next(iter(recorder.notes))


@pytest.mark.parametrize("operation", [abs, float, round, lambda rate: 1 - rate, lambda rate: 2 * rate])
def test_arithmetic_on_estimate_names_the_supported_comparisons(operation):
    with pytest.raises(TypeError, match=r"Estimate 'rate' is not a number.*in place of abs"):
        operation(Records.of([{"task": 1, "condition": "a", "success": True}]).rate())
