"""A real sequential comparison of SmolLM2-135M and SmolLM2-1.7B on GSM8K's 1,319 test problems.

    python -m tests.benchmarks.gsm8k_sequential DIRECTORY [PYTEST_OPTION ...]

It locks the study in DIRECTORY and runs it. An interrupted run resumes there.
"""

import json
import subprocess
import sys
from pathlib import Path

from prereg.document import load_report
from tests.support.project import PLUGIN, read_study_source
from tests.support.shared import SHARED


def write_study(directory):
    directory.mkdir(parents=True, exist_ok=True)
    problems = map(json.loads, (SHARED / "benchmarks/gsm8k-test.jsonl").read_text().splitlines())
    items = [problem | {"answer": problem["answer"].rpartition("#### ")[2]} for problem in problems]
    (directory / "gsm8k.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))
    (directory / "test_study.py").write_text(read_study_source("gsm8k_sequential"))
    (directory / "conftest.py").write_text(PLUGIN)
    (directory / "pytest.ini").write_text("[pytest]\n")


def main():
    directory = Path(sys.argv[1]).resolve()
    report_path = directory / "reports" / "run.json"
    write_study(directory)
    subprocess.run([sys.executable, "-m", "prereg", "lock", directory], check=True)
    subprocess.run(
        [sys.executable, "-m", "pytest", directory, "--json-report-file", report_path, *sys.argv[2:]]
    )
    report = load_report(report_path)
    trace, provenance = report.evidence["answers"].sequential, report.provenance
    print(
        f"{report.predictions['H1'].verdict} at {trace.items:,} of {trace.planned_items:,} items:"
        f" {provenance.model_calls:,} of {trace.planned_calls:,} model calls,"
        f" {provenance.model_loads} model loads, {provenance.seconds:.0f} s"
    )


if __name__ == "__main__":
    main()
