"""A locked study of many items with four scripted samples each: the time and memory to its verdicts.

python -m tests.benchmarks.items [COUNT ...]
"""

import sys
import tempfile
from contextlib import chdir

from tests.benchmarks.product import ANSWERS, measure, write_study
from tests.support.arithmetic_models import sums


def main():
    print("| command | wall | CPU | memory |")
    for count in map(int, sys.argv[1:] or [10_000, 100_000]):
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            write_study(".", ANSWERS, {"sums.csv": sums(count=count)})
            measure("lock", note=f", {count:,} items")
            measure("-p tests.support.arithmetic_models --model varied", program="pytest", status=1)


if __name__ == "__main__":
    main()
