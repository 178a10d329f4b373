from dataclasses import replace

import pytest

from oracle import Budget, Cell, Search, Undecided, fill, generate_task, solve
from oracle.selectors import select_among
from substrates import Example, Task, skeleton_of
from substrates.lists import list16, list23


def draw_tasks(substrate, cell, count):
    return [generate_task(substrate, cell, "tests", index) for index in range(count)]


@pytest.mark.parametrize("destructive", range(4))
def test_generated_tasks_satisfy_protocol(destructive):
    for task in draw_tasks(list23, Cell(3, destructive, visible=10, hidden=8), 10):
        assert (len(task.visible), len(task.hidden), list23.count_destructive(task.target)) == (
            10,
            8,
            destructive,
        )
        assert len({str(input_value) for input_value, _ in task.examples}) == 18
        assert len({str(expected) for _, expected in task.examples}) >= 9
        assert list23.fits(task.target, task.examples)
        assert task.receipt["exhausted_depth"] == 2


def test_all_fits_of_unambiguous_task_pass_hidden_examples():
    def is_ambiguous(task):
        fits = [fit for depth in range(4) for fit in Search(list16, task.visible).fits(depth)]
        return not all(list16.fits(fit, task.hidden) for fit in fits)

    cell = Cell(3, visible=2)
    assert any(map(is_ambiguous, draw_tasks(list16, cell, 30)))
    assert not any(map(is_ambiguous, draw_tasks(list16, replace(cell, unambiguous=True), 30)))


def test_generation_raises_when_search_is_undecided():
    with pytest.raises(Undecided):
        generate_task(list16, Cell(6), "tests", 0, Budget(gigabytes=1e-6))


def test_fills_and_completion_counts_agree_with_the_list_of_fits():
    for task in draw_tasks(list16, Cell(4, visible=3), 10):
        fits, skeleton = solve(list16, task).fits, skeleton_of(task.target)
        assert fill(list16, skeleton, task) == [fit for fit in fits if skeleton_of(fit) == skeleton]
        assert fits.completions()[skeleton[:2]] == len(
            {skeleton_of(fit) for fit in fits if skeleton_of(fit)[:2] == skeleton[:2]}
        )


def test_selecting_from_a_list_agrees_with_selecting_from_the_graph():
    for task in draw_tasks(list16, Cell(3, visible=1), 20):
        solution = solve(list16, task, selector="plurality")
        assert select_among(list16, task.task_id, solution.fits) == solution.selected


def test_prior_selector_skips_behaviours_of_shorter_pipelines():
    # With no repeated value on show, one step explains the example. A task of depth 2 must do more.
    task = Task("t", (Example([1, 7, 4, 9, 2], [1, 49, 16, 81, 4]),), depth=2)
    probe = [3, 3, -3, 5]
    assert list16.run(solve(list16, task, selector="plurality").selected, probe) == [9, 9, 9, 25]
    assert list16.run(solve(list16, task, selector="prior").selected, probe) != [9, 9, 9, 25]
