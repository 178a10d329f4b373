"""The time of a whole `pytest` run of each kind of evaluation, on 1,000 and on 10,000 items.

python -m tests.benchmarks.evaluation [conversation] [function] [judge] [pairwise] [inspect]

The models are scripted, so the times are the framework's. `inspect` takes minutes, nearly all in Inspect.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.prereg.evaluation.test_manual_examples import judge_response, read_example, use_mock_inspect_model
from tests.support.arithmetic_models import sums
from tests.support.project import PLUGIN
from tests.support.scripted_backend import scripted_model
from tests.support.shared import ROOT

EXAMPLES = {
    "conversation": ("Conversations", 0),
    "function": ("Your own system", 0),
    "judge": ("A task that needs a judge", 0),
    "pairwise": ("Judges", 0),
    "inspect": ("Agents, tools and Inspect tasks", 0),
}
ITEM_COUNTS = (1_000, 10_000)


def pytest_prereg_model(store):
    return scripted_model(store, lambda prompt, seed: "It is 4.")


def pytest_prereg_named_model(name, store):
    return scripted_model(store, judge_response, name=name)


def time_run(directory):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.benchmarks.evaluation", directory]
    start_time, start_cpu = time.perf_counter(), sum(os.times()[2:4])
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode not in (0, 1, 7):
        sys.exit(result.stdout + result.stderr)
    return f"{time.perf_counter() - start_time:.1f} s ({sum(os.times()[2:4]) - start_cpu:.1f} s of CPU)"


def main(names):
    print("| example | items | first run | repeated run |\n|---|---|---|---|")
    for name in names:
        for item_count in ITEM_COUNTS:
            with tempfile.TemporaryDirectory() as directory:
                files = {
                    "conftest.py": PLUGIN,
                    "pytest.ini": "[pytest]\n",
                    "sums.csv": sums(count=item_count),
                }
                files["test_study.py"] = use_mock_inspect_model(read_example(*EXAMPLES[name]))
                for file_name, text in files.items():
                    Path(directory, file_name).write_text(text)
                print(
                    f"| {name} | {item_count:,} | {time_run(directory)} | {time_run(directory)} |", flush=True
                )


if __name__ == "__main__":
    main(sys.argv[1:] or [name for name in EXAMPLES if name != "inspect"])
