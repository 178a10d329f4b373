"""A sequential design through the real runner, beside a fixed design and evalsig: docs/sequential.md.

    pip install evalsig
    python -m tests.benchmarks.sequential [--runs 200] [--discordance 0.25] [--designs NAME ...]
    python -m tests.benchmarks.sequential --overhead

`--overhead` compares the CPU time of a sequential run that uses all its items with that of a fixed run.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

from prereg import Estimate
from prereg.document import load_report
from prereg.statistics.samples import Ratio
from prereg.verdicts.alpha_spending import Look, plan_look_sizes
from prereg.verdicts.decision import RuleResult
from prereg.verdicts.recorder import AssertionRecorder, use_recorder
from tests.support.arithmetic_models import sums
from tests.support.paired_outcomes import ITEM_COUNT, draw_paired_outcomes
from tests.support.project import PLUGIN, read_study_source
from tests.support.shared import ROOT

GAPS = (0.1, 0.05, 0.02, 0)
RUNS_PER_PROCESS = 50
EVALSIG_MIN_ITEMS = 30


def run_study(files, *options):
    """Run pytest on a new study. Return its report and its CPU time in seconds."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in {"conftest.py": PLUGIN, "pytest.ini": "[pytest]\n", **files}.items():
            Path(directory, name).write_text(text)
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "pytest", "--json-report-file", "run.json", *options]
        subprocess.run(
            command, cwd=directory, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True
        )
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
        return load_report(Path(directory, "run.json")), seconds


def run_sequential(cases):
    """Yield the number of items used and the verdict of each case."""
    items = "".join(f'{{"id": {index}}}\n' for index in range(ITEM_COUNT))
    for batch in batched(cases, RUNS_PER_PROCESS, strict=False):
        study = {"test_study.py": read_study_source("paired_simulation"), "cases.json": json.dumps(batch)}
        report, _ = run_study(study | {"items.jsonl": items})
        for result in report.predictions.values():
            yield len(set(report.evidence[result.evidence[0]].records["task"])), result.verdict


def run_rule_only(cases, sizes):
    """Apply the runner's verdict and futility code to the outcomes directly, which is far faster."""
    tasks, totals = np.arange(ITEM_COUNT), np.ones(ITEM_COUNT, int)
    for case in cases:
        outcomes = np.array(draw_paired_outcomes(*case), int)
        for index, size in enumerate(sizes):
            with use_recorder(AssertionRecorder("interval", look=Look(sizes, index))) as recorder:
                baseline, treatment = (
                    Estimate.from_sample("", Ratio(tasks[:size], hits[:size], totals[:size]))
                    for hits in outcomes
                )
                recorder.record_assertion(treatment > baseline, "")
            if (result := RuleResult(recorder)).is_settled:
                break
        yield size, result.verdict


def run_evalsig(cases):
    """The loop of evalsig's two-sided `sequential_gate`, without its copy of the data at every item."""
    from evalsig.inference.sequential import confidence_sequence

    for case in cases:
        differences = np.diff(np.array(draw_paired_outcomes(*case), float), axis=0)[0]
        for count in range(EVALSIG_MIN_ITEMS, ITEM_COUNT + 1):
            if (outcome := confidence_sequence(differences[:count])).stopped:
                break
        yield (
            count,
            "inconclusive" if not outcome.stopped else "confirmed" if outcome.delta > 0 else "refuted",
        )


DESIGNS = {
    "sequential": run_sequential,
    "rule-only": partial(run_rule_only, sizes=plan_look_sizes(ITEM_COUNT)),
    "fixed": partial(run_rule_only, sizes=(ITEM_COUNT,)),
    "evalsig": run_evalsig,
}


def measure_overhead():
    files = {"sums.csv": sums(count=ITEM_COUNT)}
    for sequential in (False, True):
        source = read_study_source("sequential_overhead").replace("sequential=True", f"{sequential=}")
        report, seconds = run_study(
            files | {"test_study.py": source}, "-p", "tests.support.arithmetic_models"
        )
        print(f"{sequential=}: {report.provenance.model_calls:,} scripted calls, {seconds:.1f} CPU seconds")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--discordance", type=float, default=0.25)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--gaps", type=float, nargs="+", default=GAPS)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--overhead", action="store_true")
    arguments = parser.parse_args()
    if arguments.overhead:
        return measure_overhead()
    print("| true gap | design | mean items | confirmed | refuted |\n|---|---|---|---|---|")
    for gap in arguments.gaps:
        cases = [
            (float(gap), arguments.discordance, arguments.first_seed + run) for run in range(arguments.runs)
        ]
        for design in arguments.designs:
            item_counts, verdicts = zip(*DESIGNS[design](cases), strict=True)
            rates = " | ".join(f"{verdicts.count(v) / len(verdicts):.1%}" for v in ("confirmed", "refuted"))
            print(f"| {gap:g} | {design} | {np.mean(item_counts):,.0f} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
