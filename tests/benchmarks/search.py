"""The exact search against the C yardstick, cvc5 and plain Python, on the same fresh tasks, one core each.

python -m tests.benchmarks.search yardstick
python -m tests.benchmarks.search deep
python -m tests.benchmarks.search selection
python -m tests.benchmarks.search cvc5
python -m tests.benchmarks.search python
"""

import argparse
import statistics
import time
from contextlib import suppress
from functools import partial

from oracle import Budget, Search, Undecided, audit, generate_tasks, solve
from substrates import Example, Task, load_substrate
from substrates.files import parse_task
from tests.benchmarks.breadth_first import count_exhaustively, count_with_early_exit
from tests.support.yardstick import load_yardstick

CELLS = [
    ("list16", 5, 100),
    ("list16", 6, 30),
    ("list16", 7, 10),
    ("list23", 5, 40),
    ("string", 6, 60),
    ("register", 7, 30),
]
UNDERCONSTRAINED_TASKS = [
    Task("t", (Example([], []),), depth=5),
    Task("t", (Example([3, 1, 2, 5], [0]),), depth=6),
    Task("t", (Example([5, -3, 2, 2, 8], []),), depth=6),
    Task("t", (Example([1, 2, 3, 4], [1]), Example([4, -2, 7, 0, 1], [1])), depth=7),
]


def time_per_task(job, items):
    """Each item's result, and its seconds of CPU."""
    results, seconds = [], []
    for item in items:
        start = time.process_time()
        results.append(job(item))
        seconds.append(time.process_time() - start)
    return results, seconds


def run_solve(substrate, row):
    """More than the yardstick does: it checks the row, and selects among the fits as well as listing them."""
    return sorted(map(list, solve(substrate, parse_task(row)).fits))


def run_audit(substrate, row):
    return audit(substrate, parse_task(row)).min_depth


def compare_with_yardstick(seed, substrate_names, max_tasks):
    yardstick = load_yardstick()
    yardstick.pipelines("list16", [{"input": [1], "output": [1]}], 1)  # compiles it, and makes its buffer
    print("| substrate | depth | tasks | `solve`: C | ours | ratio | `audit`: C | ours | ratio |")
    for name, depth, count in CELLS:
        if substrate_names and name not in substrate_names:
            continue
        count = min(count, max_tasks or count)
        substrate, cells = load_substrate(name), [f"`{name}`", depth, count]
        rows = [task.as_row() for task in generate_tasks(substrate, depth=depth, count=count, seed=seed)]
        for baseline, candidate in (
            (lambda name, row: sorted(yardstick.solve(name, row)["pipelines"]), run_solve),
            (lambda name, row: yardstick.audit(name, row)["min_depth"], run_audit),
        ):
            candidate(substrate, rows[0])  # loads the compiled code
            expected, baseline_seconds = time_per_task(partial(baseline, name), rows)
            actual, candidate_seconds = time_per_task(partial(candidate, substrate), rows)
            assert actual == expected
            cells += [
                f"{1000 * statistics.mean(seconds):,.2f} ms"
                for seconds in (baseline_seconds, candidate_seconds)
            ]
            cells.append(f"{sum(baseline_seconds) / sum(candidate_seconds):.0f}")
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def solve_deep(seed, count, depth=9):
    lists = load_substrate("list16")

    def is_decided(task):
        with suppress(Undecided):
            return solve(lists, task, budget=Budget(seconds=30)).selected is not None
        return False

    actual, seconds = time_per_task(
        is_decided, list(generate_tasks(lists, depth=depth, count=count, seed=seed))
    )
    print("| depth | tasks | decided within 30 s | median |")
    print(f"| {depth} | {count} | {sum(actual)} | {statistics.median(seconds):.1f} s |")


def select_among_millions():
    lists = load_substrate("list16")
    solve(lists, UNDERCONSTRAINED_TASKS[0])  # compiles what prunes large graphs
    print("| examples | depth | fits | `solve` |")
    for task, solution, seconds in zip(
        UNDERCONSTRAINED_TASKS, *time_per_task(partial(solve, lists), UNDERCONSTRAINED_TASKS), strict=True
    ):
        examples = ", ".join(f"{input_value} to {expected}" for input_value, expected in task.visible)
        print(f"| {examples} | {task.depth} | {solution.fits.count:,} | {seconds:.1f} s |")


def compare_with_cvc5(seed, count=20, limit=20):
    from tests.benchmarks.sygus import find_first_fit  # needs cvc5

    register = load_substrate("register")
    print(f"| depth | cvc5, median | found within {limit} s | ours, median | ratio |")
    for depth in (3, 4):
        tasks = list(generate_tasks(register, depth=depth, count=count, seed=seed))
        baseline, baseline_seconds = time_per_task(
            lambda task: find_first_fit(register, task.visible, limit), tasks
        )
        _, candidate_seconds = time_per_task(
            lambda task: Search(register, task.visible).find_shortest_fits().one(), tasks
        )
        actual = [(fit, task) for fit, task in zip(baseline, tasks, strict=True) if fit is not None]
        assert all(register.fits(fit, task.visible) for fit, task in actual)
        cvc5_ms, depthwall_ms = (
            1000 * statistics.median(times) for times in (baseline_seconds, candidate_seconds)
        )
        print(
            f"| {depth} | {cvc5_ms:,.0f} ms | {len(actual)} of {count} | {depthwall_ms:.2f} ms |",
            f"{cvc5_ms / depthwall_ms:,.0f} |",
        )


def count_fits(substrate, examples, depth):
    return Search(substrate, examples).fits(depth).count


def compare_with_plain_python(seed, substrate_names, count, depth=5):
    print("| substrate | tasks | ours | plain | ratio | with an early exit | ratio |")
    for name in substrate_names or ["grid", "text"]:
        substrate = load_substrate(name)
        functions = [operation.function for operation in substrate.operations.values()]
        examples = [task.visible for task in generate_tasks(substrate, depth=depth, count=count, seed=seed)]
        actual, candidate_seconds = time_per_task(partial(count_fits, substrate, depth=depth), examples)
        cells = [f"`{substrate.name}`", count, f"{1000 * statistics.mean(candidate_seconds):,.0f} ms"]
        for baseline in (count_exhaustively, count_with_early_exit):
            expected, baseline_seconds = time_per_task(partial(baseline, functions, depth=depth), examples)
            assert actual == expected
            cells += [
                f"{1000 * statistics.mean(baseline_seconds):,.0f} ms",
                f"{sum(baseline_seconds) / sum(candidate_seconds):.1f}",
            ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rival", choices=["yardstick", "deep", "selection", "cvc5", "python"])
    parser.add_argument("--seed", default="benchmark")
    parser.add_argument("--substrate", action="append")
    parser.add_argument("--tasks", type=int, help="How many of each kind.")
    arguments = parser.parse_args()
    if arguments.rival == "cvc5":
        compare_with_cvc5(arguments.seed)
    elif arguments.rival == "deep":
        solve_deep(arguments.seed, arguments.tasks or 9)
    elif arguments.rival == "selection":
        select_among_millions()
    elif arguments.rival == "python":
        compare_with_plain_python(arguments.seed, arguments.substrate, arguments.tasks or 3)
    else:
        compare_with_yardstick(arguments.seed, arguments.substrate, arguments.tasks)


if __name__ == "__main__":
    main()
