"""Inspect's logs, which it writes during the tests with its mock model."""

import json
import os
import shutil
import time

import pytest

from depthwall.errors import DepthwallError
from tests.support.imported_logs import read_log, select_columns
from tests.support.shared import skip_or_fail


@pytest.fixture(scope="module")
def inspect_logs(tmp_path_factory):
    try:
        from tests.support.inspect_tasks import write_logs
    except ImportError:
        skip_or_fail("inspect-ai is not installed")
    directory = tmp_path_factory.mktemp("inspect")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(directory))
        patch.chdir(directory)
        return write_logs(directory)


@pytest.mark.parametrize("name", ["sums.eval", "sums.json"])
def test_epochs_are_samples_and_a_failed_sample_is_missing(inspect_logs, name):
    results = read_log(inspect_logs[name])
    assert sorted(select_columns(results, "task", "sample", "success", "level", "item_task")) == [
        *[("broken", epoch, None, "hard", "add") for epoch in (0, 1)],
        *[("right", epoch, True, "easy", "add") for epoch in (0, 1)],
        *[("wrong", epoch, False, "hard", "add") for epoch in (0, 1)],
    ]
    assert {row["task"] for row in results.rows if "server crashed" in row.get("missing", "")} == {"broken"}
    assert set(select_columns(results, "condition", "model", "notes")) == {("sums", "mockllm/model", None)}
    assert results.model == "mockllm/model"


def test_inspect_start_time_and_fingerprints_survive_copy_and_renumbering(inspect_logs, tmp_path):
    copy = shutil.copy(inspect_logs["sums.eval"], tmp_path)
    os.utime(copy, (0, 0))
    results = read_log(copy, "direct")
    assert 0 <= time.time() - results.started < 3600
    assert results.rows[0]["condition"] == "direct"
    assert len(set(results.fingerprints.values())) == 3
    renumbered_log = read_log(inspect_logs["several"], score="includes")
    assert renumbered_log.fingerprints == {
        "1": results.fingerprints["right"],
        "2": results.fingerprints["wrong"],
    }


def test_several_inspect_scores_require_a_choice(inspect_logs):
    path = inspect_logs["several"]
    with pytest.raises(DepthwallError, match=r"several scores, 'includes', 'rubric\.grade', 'rubric\.f1'"):
        read_log(path)
    assert select_columns(read_log(path, score="rubric.grade"), "success", "score") == [
        (True, 1),
        (False, 0.5),
    ]
    assert select_columns(read_log(path, score="rubric.f1"), "success", "score", "missing") == [
        (None, 0.25, None),
        (None, None, "not scored"),
    ]
    with pytest.raises(DepthwallError, match=r"sample 1, score 'rubric\.tone': 'warm' is neither"):
        read_log(path, score="rubric.tone")


def test_rejects_unfinished_inspect_log(inspect_logs, tmp_path):
    with pytest.raises(DepthwallError, match=r"unfinished \(its status is 'error'\)"):
        read_log(inspect_logs["aborted"])
    (tmp_path / "cut.eval").write_bytes(inspect_logs["sums.eval"].read_bytes()[:900])
    with pytest.raises(DepthwallError, match="may be unfinished"):
        read_log(tmp_path / "cut.eval")


def test_sample_deleted_from_inspect_log_is_missing(inspect_logs, tmp_path):
    log = json.loads(inspect_logs["sums.json"].read_text())
    log["samples"] = [sample for sample in log["samples"] if sample["id"] != "wrong"]
    (tmp_path / "log.json").write_text(json.dumps(log))
    assert (
        select_columns(read_log(tmp_path / "log.json"), "task", "missing")[-2:]
        == [("wrong", "not in the log")] * 2
    )


def test_inspect_reducer_matches_inspects_own_score(inspect_logs):
    results = read_log(inspect_logs["pass_at_4"])
    assert sorted(select_columns(results, "task", "success", "level")) == [
        ("broken", None, "hard"),
        ("right", True, "easy"),
        ("wrong", False, "hard"),
    ]
    epochs = read_log(inspect_logs["pass_at_4"], reducer="mean")
    assert [row["success"] for row in epochs.rows if row["task"] == "right"].count(True) == 1
    with pytest.raises(DepthwallError, match="no reducer 'max'; expected one of 'pass_at_4'"):
        read_log(inspect_logs["pass_at_4"], reducer="max")


def edit_inspect_log(path, directory, edit):
    log = json.loads(path.read_text())
    edit(log)
    (directory / "log.json").write_text(json.dumps(log))
    return directory / "log.json"


def test_several_inspect_reducers_require_a_choice(inspect_logs, tmp_path):
    path = edit_inspect_log(
        inspect_logs["sums.json"],
        tmp_path,
        lambda log: log["eval"]["config"].update(epochs_reducer=["mean", "max"]),
    )
    with pytest.raises(DepthwallError, match="several reducers, 'mean', 'max'"):
        read_log(path)


@pytest.mark.parametrize("has_sample_times", [True, False])
def test_retried_inspect_log_is_dated_by_its_earliest_sample(inspect_logs, tmp_path, has_sample_times):
    def set_future_date(log):
        log["eval"]["created"] = "2100-01-01T00:00:00+00:00"
        for sample in [] if has_sample_times else log["samples"]:
            del sample["started_at"]

    assert (
        read_log(edit_inspect_log(inspect_logs["sums.json"], tmp_path, set_future_date)).started < time.time()
    )


def test_content_filtered_inspect_sample_is_missing(inspect_logs, tmp_path):
    def block_sample(log):
        for sample in log["samples"]:
            if sample["id"] == "wrong":
                sample["output"]["choices"][0]["stop_reason"] = "content_filter"

    results = read_log(edit_inspect_log(inspect_logs["sums.json"], tmp_path, block_sample), cluster="level")
    assert ("wrong", None, "blocked", "hard") in select_columns(
        results, "task", "success", "missing", "cluster"
    )
