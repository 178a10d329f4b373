"""Training and test tasks that share no behaviour, judged by the reference on inputs of its own."""

import json
import random
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oracle import generate_tasks
from oracle.behaviours import assign_split
from oracle.pipeline_runner import PipelineRunner
from substrates import DepthwallError
from substrates.lists import list16
from substrates.loading import PUBLISHED_SUBSTRATES
from tests.support import reference
from tests.support.strategies import values

_rng = random.Random(5)
INPUTS = [list16.domain.draw(_rng) for _ in range(40)]


def compute_probe_outputs(pipeline):
    return repr([reference.run(partial(reference.step, "list16"), pipeline, value) for value in INPUTS])


def generate_behaviours(**options):
    return {
        compute_probe_outputs(task.target)
        for task in generate_tasks(list16, **{"depth": 2, "count": 60} | options)
    }


def save_tasks(path, tasks):
    path.write_text("".join(json.dumps(task.as_row()) + "\n" for task in tasks))
    return path


@given(substrate=st.sampled_from(list(PUBLISHED_SUBSTRATES.values())), data=st.data())
def test_compiled_outputs_match_interpreter(substrate, data):
    pipeline = tuple(data.draw(st.lists(st.sampled_from(list(substrate.operations)), max_size=4)))
    inputs = data.draw(st.lists(values(substrate.domain), min_size=1, max_size=2))
    outputs = PipelineRunner(substrate, list(map(substrate.domain.freeze_value, inputs))).compute_outputs(
        pipeline
    )
    assert outputs == tuple(substrate.outcome(pipeline, value) for value in inputs)


def test_splits_are_disjoint_although_seeds_overlap():
    assert generate_behaviours(seed=1) & generate_behaviours(seed=2)
    train_behaviours = generate_behaviours(seed=1, split="train") | generate_behaviours(
        seed=2, split="train", depth=3
    )
    assert not train_behaviours & (
        generate_behaviours(seed=1, split="test") | generate_behaviours(seed=3, split="test", depth=3)
    )


def test_equivalent_pipelines_get_same_split():
    map_names = [name for name in list16.operations if name.startswith(("add", "mul", "neg", "rev", "sort"))]
    splits = {}
    for pipeline in [(name,) for name in map_names] + [
        (first, second) for first in map_names for second in map_names
    ]:
        splits.setdefault(compute_probe_outputs(pipeline), set()).add(assign_split(list16, pipeline))
    assert {*map(frozenset, splits.values())} == {frozenset(["train"]), frozenset(["test"])}


@pytest.mark.parametrize("target_known", [True, False])
def test_excluded_behaviours_are_not_generated(tmp_path, target_known):
    training_tasks = list(generate_tasks(list16, depth=2, count=60, seed=1))
    file = save_tasks(
        tmp_path / "seen.jsonl",
        training_tasks if target_known else [replace(t, target_ops=None) for t in training_tasks],
    )
    assert not generate_behaviours(seed=1) & generate_behaviours(seed=1, exclude=file)
    assert (
        next(generate_tasks(list16, depth=2, count=1, seed=1, exclude=file)).task_id
        != training_tasks[0].task_id
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no tasks to exclude"),
        ("{broken", ":1: not JSON"),
        ('{"visible": [{"input": "ab", "output": "ba"}]}', "task 1: .* not a list of integers"),
    ],
)
def test_rejects_invalid_exclude_file(tmp_path, content, message):
    (tmp_path / "seen.jsonl").write_text(content)
    with pytest.raises(DepthwallError, match=message):
        generate_tasks(list16, depth=2, count=1, exclude=[tmp_path / "seen.jsonl"])
