"""The sandbox against a fresh, unconfined `python -I` for each program.

python -m tests.benchmarks.grading
"""

import argparse
import json
import random
import subprocess
import sys
import time

from model_arms.grading import Grader
from prereg import scorers
from substrates.tasks import Example, Task

RUNNER = """
import json, sys
code, inputs = json.load(sys.stdin)
exec(code)
print(json.dumps([transform(xs) for xs in inputs]))
"""


def generate_programs(count):
    """Distinct programs, half of them right, each on a task of 10 visible and 8 hidden examples."""
    rng = random.Random(0)
    for k in range(count):
        inputs = [[rng.randint(-9, 9) for _ in range(rng.randint(4, 9))] for _ in range(18)]
        examples = tuple(Example(xs, [x + k for x in sorted(xs)]) for xs in inputs)
        code = f"def transform(xs):\n    return [x + {k + k % 2} for x in sorted(xs)]\n"
        yield Task(k, examples[:10], examples[10:]), code


def run_in_fresh_interpreters(jobs):
    solved = []
    for task, code in jobs:
        inputs, outputs = zip(*task.visible, *task.hidden, strict=True)
        command = [sys.executable, "-I", "-c", RUNNER]
        output = subprocess.check_output(command, input=json.dumps([code, inputs]), text=True)
        solved.append(json.loads(output) == list(outputs))
    return solved


def run_in_sandbox(jobs):
    """Starting the server, its self-test and extraction are all on the clock."""
    with Grader() as grader:
        return [grader.grade(task, f"```python\n{code}```").solved for task, code in jobs]


def time_scorers():
    """Distinct replies, so that no grade is shared."""
    cases = {
        "run_unit_tests": (scorers.run_unit_tests("assert f() == {key}"), "def f():\n    return {}"),
        "match_math": (scorers.match_math("key"), "So it is \\boxed{{\\frac{{{0}}}{{1}}}}."),
    }
    for name, (scorer, template) in cases.items():
        scorer.check_environment(scorers.ScoringContext())
        for count in (1_000, 10_000):
            responses = [
                scorers.Response({"key": key}, template.format(key)) for key in range(count, 2 * count)
            ]
            start = time.perf_counter()
            assert all(grade["success"] for grade in scorer.score_batch(responses, scorers.ScoringContext()))
            print(f"{name:15} {count:6,} replies {time.perf_counter() - start:6.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=int, default=500)
    parser.add_argument(
        "--scorers", action="store_true", help="time the code and mathematics scorers instead"
    )
    arguments = parser.parse_args()
    if arguments.scorers:
        time_scorers()
        return
    jobs = list(generate_programs(arguments.programs))
    milliseconds = []
    for runner in (run_in_fresh_interpreters, run_in_sandbox):
        start = time.perf_counter()
        solved = runner(jobs)
        milliseconds.append(1000 * (time.perf_counter() - start) / len(jobs))
        assert solved == [k % 2 == 0 for k in range(len(jobs))]
        print(f"{runner.__name__:26} {milliseconds[-1]:6.2f} ms a program")
    print(f"{milliseconds[0] / milliseconds[1]:.1f} times as fast")


if __name__ == "__main__":
    main()
