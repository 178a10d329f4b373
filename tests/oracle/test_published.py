"""The search against the published results and the yardstick."""

import json
from collections import Counter

import pytest

from oracle import Search, audit, audit_file, generate_tasks, solve, solve_file
from substrates import load_substrate, load_tasks
from tests.support.shared import load_expected_figures, shared
from tests.support.yardstick import load_yardstick

GATES_EXPERIMENT = "published/experiments/qwen35_4b_partial_structure_search"
LIST16 = load_substrate("list16")


def test_primary_task_fits_and_selections_match_published():
    path = shared(f"{GATES_EXPERIMENT}/data/primary_tasks.jsonl")
    rows = json.loads(shared(f"{GATES_EXPERIMENT}/runs/full_brute.json").read_text())["rows"]
    total = right = 0
    for task, result, row in zip(load_tasks(path), solve_file(path), rows, strict=True):
        published = [
            tuple(name if k is None else f"{name}({k})" for name, k in steps)
            for steps in row["visible_successful_pipelines"]
        ]
        assert sorted(result.answer.fits) == sorted(published)
        assert list(result.answer.selected) == row["selected_ops"]
        total += result.answer.fits.count
        right += LIST16.fits(result.answer.selected, task.hidden)
    assert (total, right) == (1716, 56)


@pytest.mark.parametrize("split", ["calibration", "development", "primary"])
def test_live_skeletons_match_published(split):
    rows = map(json.loads, shared(f"{GATES_EXPERIMENT}/data/{split}_oracle.jsonl").read_text().splitlines())
    for task, row in zip(
        load_tasks(shared(f"{GATES_EXPERIMENT}/data/{split}_tasks.jsonl")), rows, strict=True
    ):
        live_skeletons = Search(LIST16, task.visible + task.label_probe).fits(task.depth).skeletons()
        assert live_skeletons == sorted(tuple(entry["skeleton"]) for entry in row["successful_skeletons"])


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("m1", "neurosymbolic_repl_substrate/data/tasks.jsonl"),
        ("m2", "neurosymbolic_repl_substrate/data/repl_tasks.jsonl"),
        ("c12", "decompose_compose_frontier/data/search_tasks.jsonl"),
    ],
)
def test_audit_finds_the_collapsed_tasks(name, file):
    path = shared(f"published/experiments/qwen35_4b_{file}")
    collapsed_counts, total = Counter(), Counter()
    for task, result in zip(load_tasks(path), audit_file(path), strict=True):
        collapsed_counts[task.depth] += result.answer.witness is not None
        total[task.depth] += 1
    actual = {f"p0.{name}.d{depth}.collapsed": [collapsed_counts[depth], total[depth]] for depth in total}
    assert actual == {
        key: value
        for key, value in load_expected_figures(f"p0.{name}.").items()
        if key.endswith(".collapsed")
    }


@pytest.mark.parametrize(
    ("name", "depth"),
    [(name, depth) for name in ("list16", "list23", "string", "register") for depth in range(1, 7)],
)
def test_generated_tasks_match_reference_search(name, depth):
    yardstick, substrate = load_yardstick(), load_substrate(name)
    count = 1 if (name, depth) == ("list23", 6) else 3
    for task in generate_tasks(name, depth=depth, count=count, seed="yardstick"):
        assert sorted(map(list, solve(substrate, task).fits)) == sorted(
            yardstick.solve(name, task.as_row())["pipelines"]
        )
        assert audit(substrate, task).min_depth == yardstick.audit(name, task.as_row())["min_depth"] == depth
