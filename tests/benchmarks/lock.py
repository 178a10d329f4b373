"""Measures `depthwall lock`, and what the lock adds to a run whose replies are stored, in CPU time.

python -m tests.benchmarks.lock [ITEM_COUNT [SAMPLE_COUNT]]
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.arithmetic_models import sums
from tests.support.locks import format_rule
from tests.support.project import IMPORTS, PLUGIN

EVIDENCE = """
@evidence
def answers(lab):
    system = lab.wrap_function(lambda messages: "It is 2.", version="1")
    items = lab.items("sums.csv")
    return system.answer("direct", items, "{question}", scorers.number("answer"), samples=SAMPLE_COUNT)
"""


def time_command(directory, *arguments):
    start_times = os.times()
    subprocess.run([sys.executable, "-m", *arguments], cwd=directory, check=True, capture_output=True)
    return sum(os.times()[2:4]) - sum(start_times[2:4])


def print_timings(directory, item_count=10_000, sample_count=4):
    source = f"{IMPORTS}SAMPLE_COUNT = {sample_count}\n{EVIDENCE}{format_rule(-1)}"
    files = {"conftest.py": PLUGIN, "pytest.ini": "", "sums.csv": sums(count=item_count), "test_a.py": source}
    for name, text in files.items():
        (directory / name).write_text(text)
    print(f"{item_count:,} items, {sample_count} samples each")
    print(f"depthwall lock: {time_command(directory, 'prereg', 'lock'):.2f} s")
    time_command(directory, "pytest")
    print(f"locked run: {min(time_command(directory, 'pytest') for _ in range(2)):.2f} s")
    (directory / "prereg.lock").unlink()
    print(f"unlocked run: {min(time_command(directory, 'pytest') for _ in range(2)):.2f} s")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        print_timings(Path(name), *map(int, sys.argv[1:]))
