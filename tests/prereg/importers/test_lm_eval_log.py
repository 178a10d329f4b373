"""lm-evaluation-harness's samples files."""

import json
import os
import shutil
from datetime import datetime

import pytest

from depthwall.errors import DepthwallError
from prereg.importers.task_ids import TaskIdRegistry
from tests.support.imported_logs import read_log, select_columns
from tests.support.shared import ROOT

LM_EVAL = ROOT / "tests/data/lm_eval"
LEGS_LOG, WORDS_LOG, SUMMARY_PATH = (
    next(LM_EVAL.glob(f"*{name}_*")) for name in ("legs", "words", "results")
)


RUN_DATE = "2024-07-01T10-00-00.123456"


def write_harness_run(directory, samples_by_task, **summary):
    """Write files in the format of lm-evaluation-harness 0.4.3, which names no filter or metrics."""
    for task, samples in samples_by_task.items():
        rows = [
            {"doc_id": index, "doc": {"question": f"{task} {index}"}, "filtered_resps": [""], **sample}
            for index, sample in enumerate(samples)
        ]
        (directory / f"samples_{task}_{RUN_DATE}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    if summary:
        (directory / f"results_{RUN_DATE}.json").write_text(json.dumps(summary))
    return directory / "samples_*.jsonl"


GROUP_SAMPLES = {"mmlu_art": [{"acc": 1}] * 2, "mmlu_law": [{"acc": 0}] * 3, "mmlu_math": [{"acc": 1}]}
GROUP_SUBTASKS = {
    "mmlu": ["humanities", "mmlu_math"],
    "humanities": ["mmlu_art", "mmlu_law"],
    "mmlu_math": [],
}


def test_glob_pools_a_groups_files_as_distinct_tasks(tmp_path):
    results = read_log(write_harness_run(tmp_path, GROUP_SAMPLES, group_subtasks=GROUP_SUBTASKS))
    assert len(results.fingerprints) == len(results.rows) == 6
    assert select_columns(results, "task", "condition", "subtask", "success")[2] == (
        "mmlu_law/0",
        "mmlu",
        "mmlu_law",
        False,
    )
    assert select_columns(read_log(tmp_path / "samples_mmlu_math*"), "task") == [("mmlu_math/0",)]


def test_rejects_group_with_a_deleted_file(tmp_path):
    sample_counts = {task: {"effective": len(samples)} for task, samples in GROUP_SAMPLES.items()}
    pattern = write_harness_run(tmp_path, GROUP_SAMPLES, **{"n-samples": sample_counts})
    next(tmp_path.glob("samples_mmlu_law*")).unlink()
    with pytest.raises(DepthwallError, match="no samples file for 'mmlu_law'"):
        read_log(pattern)
    results = read_log(tmp_path / "samples_mmlu_art_*")
    assert results.summary_paths == (tmp_path / f"results_{RUN_DATE}.json",)


def test_rejects_glob_that_matches_two_runs(tmp_path):
    for run in ("first", "second"):
        (tmp_path / run).mkdir()
        write_harness_run(tmp_path / run, {"arc": [{"acc": 1}]})
    with pytest.raises(DepthwallError, match="2 files of the task 'arc'; expected one run"):
        read_log(tmp_path / "*/samples_*.jsonl")


def test_separately_read_files_share_ids_only_for_equal_documents(tmp_path):
    write_harness_run(tmp_path, GROUP_SAMPLES)
    registry = TaskIdRegistry()
    results = [registry.disambiguate_ids(read_log(path)) for path in sorted(tmp_path.iterdir()) * 2]
    assert [result.rows[0]["task"] for result in results] == ["0", "mmlu_law/0", "mmlu_math/0"] * 2

    registry = TaskIdRegistry()
    registry.disambiguate_ids(read_log(LEGS_LOG, score="acc"))
    assert registry.disambiguate_ids(read_log(WORDS_LOG, filter="whole")).rows[0]["task"] == "0"


def test_unlabelled_filters_are_assigned_by_occurrence(tmp_path):
    samples = [{"doc_id": index % 2, "exact_match": score} for index, score in enumerate([0, 0, 1, 0])]
    pattern = write_harness_run(tmp_path, {"gsm8k": samples})
    assert select_columns(read_log(pattern, filter="unnamed_2"), "task", "success") == [
        ("0", True),
        ("1", False),
    ]

    configs = {"gsm8k": {"filter_list": [{"name": "strict-match"}, {"name": "flexible-extract"}]}}
    write_harness_run(tmp_path, {}, configs=configs)
    assert select_columns(read_log(pattern, filter="flexible-extract"), "success") == [(True,), (False,)]
    with pytest.raises(DepthwallError, match="several filters, 'strict-match', 'flexible-extract'"):
        read_log(pattern)


@pytest.mark.parametrize(
    ("sample", "score", "expected"),
    [
        ({"perplexity": -2.5}, "negative_log_likelihood", 2.5),
        ({"bits_per_byte": [-80.0, 40]}, "negative_log_likelihood", 80),
        ({"brier_score": [1, "[0.25 0.75]"]}, "brier_score", 0.125),
    ],
)
def test_derives_per_document_score(tmp_path, sample, score, expected):
    assert select_columns(
        read_log(write_harness_run(tmp_path, {"text": [sample]}), score=score), "score"
    ) == [(expected,)]


@pytest.mark.parametrize(
    ("metric", "value"),
    [
        ("perplexity", -2.5),
        ("word_perplexity", [-9, 3]),
        ("f1", [1, 0]),
        ("bleu", ["a", "b"]),
        ("latency", 2),
    ],
)
def test_rejects_metric_whose_aggregate_is_not_a_mean(tmp_path, metric, value):
    pattern = write_harness_run(
        tmp_path,
        {"text": [{metric: value}]},
        configs={"text": {"metric_list": [{"metric": "latency", "aggregation": "median"}]}},
        results={"text": {"latency,none": 5}},
    )
    with pytest.raises(DepthwallError, match=f"{metric} is not a mean over documents"):
        read_log(pattern, score=metric)


@pytest.mark.parametrize(
    ("path", "task", "score", "filter"),
    [
        (LEGS_LOG, "legs", "acc", "none"),
        (LEGS_LOG, "legs", "acc_norm", "none"),
        (WORDS_LOG, "words", "exact_match", "whole"),
        (WORDS_LOG, "words", "exact_match", "initial"),
    ],
)
def test_lm_eval_mean_matches_its_results_file(path, task, score, filter):
    summary = json.loads(SUMMARY_PATH.read_text())
    results = read_log(path, score=score, filter=filter)
    assert sum(row["success"] for row in results.rows) / 4 == summary["results"][task][f"{score},{filter}"]
    assert select_columns(results, "task", "condition", "level")[1:3] == [
        ("1", task, "easy"),
        ("2", task, "hard"),
    ]
    assert (results.started, results.model) == (summary["date"], summary["model_name"])


def test_several_lm_eval_scores_or_filters_require_a_choice():
    with pytest.raises(DepthwallError, match="several scores, 'acc', 'acc_norm'"):
        read_log(LEGS_LOG)
    with pytest.raises(DepthwallError, match="several filters, 'whole', 'initial'"):
        read_log(WORDS_LOG)
    with pytest.raises(DepthwallError, match="no filter 'strict'"):
        read_log(WORDS_LOG, filter="strict")
    assert read_log(WORDS_LOG, filter="whole").fingerprints == read_log(LEGS_LOG, score="acc").fingerprints


def test_lm_eval_time_falls_back_to_file_name(tmp_path):
    copy = shutil.copy(LEGS_LOG, tmp_path)
    os.utime(copy, (2e9, 2e9))
    results = read_log(copy, score="acc")
    assert (results.started, results.model) == (datetime(2027, 1, 4, 21, 49, 39).timestamp(), None)


@pytest.mark.parametrize(
    ("line_slice", "message"), [(slice(3), "unfinished: it has 3 of 4"), (slice(8), ":5: duplicate doc_id 0")]
)
def test_rejects_truncated_or_concatenated_lm_eval_log(tmp_path, line_slice, message):
    shutil.copy(SUMMARY_PATH, tmp_path)
    (tmp_path / LEGS_LOG.name).write_text(
        "".join((LEGS_LOG.read_text().splitlines(keepends=True) * 2)[line_slice])
    )
    with pytest.raises(DepthwallError, match=message):
        read_log(tmp_path / LEGS_LOG.name, score="acc")
