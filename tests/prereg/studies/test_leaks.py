"""What a prompt or a selection may not depend on."""

import random
import re
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from model_arms import prompts
from oracle import Cell, generate_task, solve
from oracle.selectors import SELECTORS
from prereg.studies.depth_wall.evidence import draw_decoy
from prereg.studies.gates.residuals import format_residual_state
from substrates import Example, skeleton_of
from substrates.lists import list23

PROMPTS_WITHOUT_TARGET = [
    prompts.bare,
    prompts.name_operations,
    prompts.name_types,
    partial(prompts.viable, prefix=("reverse",)),
    partial(prompts.next_type, prefix=("add_k",)),
    lambda substrate, task: prompts.first_type(substrate, task.visible),
    lambda substrate, task: format_residual_state(task, ("take_k",)),
]
PROMPTS_WITH_TARGET = [prompts.plan_given, prompts.intermediates, prompts.segmented]
LAB = SimpleNamespace(random=lambda *names: random.Random(repr(names)))

tasks = st.builds(
    generate_task,
    st.just(list23),
    st.sampled_from([Cell(2), Cell(3, label_probe=2)]),
    st.just("leaks"),
    st.integers(0, 10**6),
)
lists = st.lists(st.integers(-9, 9), max_size=8)
examples = st.lists(st.builds(Example, lists, lists), min_size=1, max_size=3).map(tuple)


@settings(max_examples=30)
@given(tasks, examples)
def test_hidden_examples_change_no_prompt_and_no_selection(task, other_examples):
    modified_task = replace(
        task, hidden=other_examples, label_probe=other_examples if task.label_probe else ()
    )
    assert all(
        prompt(list23, task) == prompt(list23, modified_task)
        for prompt in PROMPTS_WITHOUT_TARGET + PROMPTS_WITH_TARGET
    )
    assert draw_decoy(LAB, task) == draw_decoy(LAB, modified_task)
    for selector in (None, *SELECTORS):
        assert (
            solve(list23, task, selector=selector).selected
            == solve(list23, modified_task, selector=selector).selected
        )


@settings(max_examples=30)
@given(tasks)
def test_target_affects_only_prompts_that_include_it(task):
    modified_task = replace(task, target_ops=draw_decoy(LAB, task))
    assert all(prompt(list23, task) == prompt(list23, modified_task) for prompt in PROMPTS_WITHOUT_TARGET)
    assert all(prompt(list23, task) != prompt(list23, modified_task) for prompt in PROMPTS_WITH_TARGET)
    assert solve(list23, task).selected == solve(list23, modified_task).selected


@settings(max_examples=30)
@given(tasks)
def test_glossary_does_not_leak_correct_option(task):
    other = draw_decoy(LAB, task)
    assert not list23.fits(other, task.visible)
    assert sum(a != b for a, b in zip(skeleton_of(other), skeleton_of(task.target), strict=True)) == 1
    prompt_text = prompts.two_pipelines(list23, task, task.target, other)
    assert prompt_text == prompts.two_pipelines(list23, replace(task, target_ops=other), task.target, other)
    assert (
        prompt_text.partition("Which")[0]
        == prompts.two_pipelines(list23, task, other, task.target).partition("Which")[0]
    )
    assert set(re.findall(r"^- (\w+):", prompt_text, re.MULTILINE)) == set(skeleton_of(task.target + other))
