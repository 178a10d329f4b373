"""Each feature as a user meets it: wall time, CPU time and peak memory of a whole process.

python -m tests.benchmarks.product [start] [scale] [deep] [studies] [own] [training]

As a plugin, it stands in for the weights of the model that `--model` names.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from model_arms.backends.loading import prepare_model
from model_arms.generation.backend import Completion
from model_arms.model import Model, ModelSpec
from tests.support.arithmetic_models import sums
from tests.support.project import IMPORTS, PLUGIN
from tests.support.scripted_backend import ScriptedBackend
from tests.support.scripted_models import CLOCK, IDENTITY
from tests.support.shared import ROOT, SHARED

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ITEMS = (100, 10_000)
"""A small study, and ten times a usual one."""

# Linux starts a child's peak memory at its parent's, so a bare interpreter launches each command.
LAUNCHER = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, used = os.wait4(subprocess.Popen(sys.argv[2:], stdout=open(sys.argv[1], "w")).pid, 0)
wall, cpu = time.perf_counter() - started, used.ru_utime + used.ru_stime
print(os.waitstatus_to_exitcode(status), f"{wall:.2f} s | {cpu:.2f} s | {used.ru_maxrss / 1024:.0f} MB")
"""
ANSWERS = """
@evidence
def answers(lab, model):
    return model.answer("direct", lab.items("sums.csv"), "{question}", scorers.number("answer"), samples=4)
"""
RESULTS = """
@evidence
def answers(lab):
    return lab.results("results.csv")
"""
RULES = """
@prediction("H1", "Most are right.")
def test_most(answers):
    assert answers.share() >= 0.5

@prediction("H2", "The easy ones are right more often.")
def test_easy(answers):
    assert answers.where(level="easy").pass_at(4) > answers.where(level="hard").pass_at(4)
"""
SCRIPTS = {
    "records.py": """
import csv
from prereg import Records
rows = csv.DictReader(open("results.csv"))
records = Records.of(row | {"condition": "direct", "success": row["success"] == "True"} for row in rows)
gap = records.where(level="easy").share() - records.where(level="hard").share()
print(gap.interval, records.to_pandas())
""",
    "reward.py": """
import sys
from prereg.induction import reward, training_rows
tasks = [row["task"] for row in training_rows("train.jsonl")[: int(sys.argv[1])]]
reward([f"def transform(xs):\\n    return xs[:{n}]" for n in range(len(tasks))], task=tasks)
""",
}


class IdentityBackend(ScriptedBackend):
    def complete(self, request):
        if request.label_ids:
            return Completion(probabilities=dict.fromkeys(request.label_ids, 1 / len(request.label_ids)))
        return Completion(list(self.tokenizer.encode(f"```python\n{IDENTITY}```")))


def pytest_prereg_model(store, config):
    """It fills a store under the model's own keys, so that a finished run can be timed without the wait."""
    tokenizer, _, identity, provenance = prepare_model(ModelSpec(config.option.model), store)
    return Model(store, tokenizer, lambda: IdentityBackend(tokenizer, None), identity, provenance)


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def write_study(directory, evidence, files):
    files = {"pytest.ini": "", "conftest.py": PLUGIN, "test_study.py": IMPORTS + evidence + RULES, **files}
    write_files({f"{directory}/{name}": text for name, text in files.items()})


def measure_command(command, *, program="depthwall", output=os.devnull, status=0, note="", **environment):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    launcher_command = [sys.executable, "-S", "-c", LAUNCHER, output, program, *shlex.split(command)]
    process = subprocess.run(launcher_command, env=environment, capture_output=True, text=True)
    exit_status, figures = process.stdout.strip().split(maxsplit=1)
    assert int(exit_status) in (0, 7, status), process.stderr  # 1 is refuted and 7 is inconclusive
    print(f"| `{program} {command}`{note} | {figures} |", flush=True)


def measure_startup():
    measure_command("--help")
    measure_command("tasks --substrate list16 --depth 3 --count 1 -o one.jsonl")
    measure_command("solve one.jsonl", note=", compiling", DEPTHWALL_CACHE=str(Path("cold").resolve()))
    measure_command("solve one.jsonl")


def measure_scaling():
    for count in (500, 5_000):
        measure_command(f"tasks --substrate list16 --depth 3 --count {count} -o {count}.jsonl")
        measure_command(f"audit {count}.jsonl --json")
        measure_command(f"solve {count}.jsonl --json --python", output="solved.jsonl")
        with Path("solved.jsonl").open() as solutions, Path("replies.jsonl").open("w") as replies:
            for row in map(json.loads, solutions):
                print(json.dumps({"task_id": row["task_id"], "reply": row["python"]}), file=replies)
        measure_command(f"grade {count}.jsonl replies.jsonl --json")


def measure_deep_search():
    measure_command("tasks --substrate list16 --depth 7 --count 50 -o d7.jsonl --workers 2")
    for workers in (1, 2):
        measure_command(f"solve d7.jsonl --workers {workers}")
    measure_command("tasks --substrate list16 --depth 8 --count 3 -o d8.jsonl")
    measure_command("solve d8.jsonl")
    Path("clock.py").symlink_to(CLOCK)
    measure_command("tasks --substrate clock.py --depth 6 --count 100 -o clock.jsonl")
    measure_command("solve clock.jsonl --substrate clock.py")


def measure_builtin_studies():
    Path("published").symlink_to(SHARED / "published")
    measure_command("run --published published -m gates", status=1)
    measure_command("run --published published --json-report-file all.json", status=1)
    for command in ("report all.json -o out.html", "report all.json -o out.md", "compare all.json all.json"):
        measure_command(command)
    measure_command("run -k 'S2 or S3 or X2 or X3'")
    measure_command("prompt plan_given -m phase2")
    # In a checkout these would use the store at its root.
    for command in ("power -m phase1 --assume 0.3", "lock --check"):
        measure_command(
            command, note=", with an empty store", PYTEST_ADDOPTS=f"--store={Path('empty').resolve()}"
        )
    phase1 = f"run -m phase1 --model {SMALL_MODEL}"
    measure_command(f"{phase1} -p {__spec__.name}", note=", with a stand-in for the weights", status=1)
    measure_command(phase1, note=", finished, and opening the model", status=1)
    measure_command(phase1, note=", finished", status=1)


def measure_own_study():
    for count in ITEMS:
        directory = f"sums{count}"
        write_study(directory, ANSWERS, {"sums.csv": sums(count=count)})
        measure_command(f"new new{count} --items {directory}/sums.csv")
        for command in (
            f"lock {directory}",
            f"register {directory} -o {directory}.md",
            f"power {directory} --assume 0.51",
        ):
            measure_command(command)
        run_arguments = f"{directory} -p tests.support.arithmetic_models --model"
        a, b = (f"{directory}/reports/{name}.json" for name in "ab")
        measure_command(f"{run_arguments} varied --json-report-file {a}", program="pytest", status=1)
        measure_command(f"{run_arguments} varied", program="pytest", note=", finished", status=1)
        measure_command(f"{run_arguments} weak --json-report-file {b}", program="pytest", status=1)
        measure_command(f"compare {a} {b}")
        measure_command(f"show {a}")
        measure_command(f"report {a} -o {directory}.html")
        measure_command(f"bundle {a} -o {directory}.zip")
        measure_command(f"verify {directory}.zip")

        rows = [f"{n // 4},{n % 4},{n % 3 > 0},{'hard' if n % 8 < 4 else 'easy'}" for n in range(4 * count)]
        table = {"results.csv": "\n".join(["task,sample,success,level", *rows])}
        write_study(f"results{count}", RESULTS, table)
        write_files(table)
        measure_command(f"results{count}", program="pytest", status=1)
        measure_command("records.py", program="python", note=f", {count:,} items")


def measure_training():
    for count in (200, 2_000):
        tasks_command = f"tasks --substrate list16 --depth 3 --count {count}"
        measure_command(f"{tasks_command} --split train -o train.jsonl")
        measure_command(f"{tasks_command} --seed 1 --exclude train.jsonl -o others.jsonl")
        measure_command(f"reward.py {count // 2}", program="python")


def main():
    parts = {
        "start": measure_startup,
        "scale": measure_scaling,
        "deep": measure_deep_search,
        "studies": measure_builtin_studies,
        "own": measure_own_study,
        "training": measure_training,
    }
    print("| command | wall | CPU | memory |")
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_files(SCRIPTS)
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
