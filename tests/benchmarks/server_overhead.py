"""The CPU time of depthwall and of Inspect for the same items on a scripted server.

python -m tests.benchmarks.server_overhead [--items 3000] [--rounds 3]

Each tool runs as a subprocess with its default settings, and the server's own CPU time is not counted.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from tests.support.chat_server import ChatServer
from tests.support.shared import ROOT

STUDY = """
from prereg import evidence, prediction, scorers

@evidence
def answers(lab, model):
    return model.answer("direct", lab.items("items.jsonl"), "{input}", scorers.number("target"))

@prediction("H1", "The model adds correctly.")
def test_accuracy(answers):
    assert answers.rate("success") > 0.5
"""
INSPECT_TASK = """
import sys
from inspect_ai import Task, eval
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import match

task = Task(dataset=json_dataset("items.jsonl"), scorer=match(numeric=True))
(log,) = eval(task, model="openai-api/local/scripted", model_base_url=sys.argv[1], display="none")
assert log.status == "success", log.error
assert log.results.scores[0].metrics["accuracy"].value == 1
"""


def add_numbers(prompt, seed):
    return f"The answer is {sum(map(int, re.findall(r'[0-9]+', prompt)))}"


def complete_response(body, response):
    """Add the fields that OpenAI's client, which Inspect uses, requires."""
    response |= {"id": "1", "object": "chat.completion", "created": 0, "model": body["model"]}
    response["usage"]["total_tokens"] = sum(response["usage"].values())
    response["choices"][0] |= {"index": 0}
    response["choices"][0]["message"]["role"] = "assistant"


def measure_cpu_seconds(arguments, directory):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "LOCAL_API_KEY": "none", "NO_PROXY": "127.0.0.1"}
    usage_before = resource.getrusage(resource.RUSAGE_CHILDREN)
    process = subprocess.run(
        [sys.executable, *arguments], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    usage_after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage_after.ru_utime + usage_after.ru_stime - usage_before.ru_utime - usage_before.ru_stime


def write_project(directory, item_count):
    items = [{"id": f"q{n}", "input": f"What is {n} + {n}?", "target": str(2 * n)} for n in range(item_count)]
    files = {
        "items.jsonl": "".join(json.dumps(item) + "\n" for item in items),
        "pytest.ini": "[pytest]\n",
        "conftest.py": 'pytest_plugins = ["prereg.plugin"]\n',
        "test_study.py": STUDY,
        "task.py": INSPECT_TASK,
    }
    for name, text in files.items():
        Path(directory, name).write_text(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with ChatServer(add_numbers, owner="system") as server:
        server.intercept = complete_response
        commands = {
            "depthwall": ["-m", "pytest", "--server", server.url, "--model", "scripted"],
            "Inspect": ["task.py", server.url],
        }
        seconds = {name: [] for name in commands}
        for name in [*commands] * options.rounds:
            server.requests.clear()
            with tempfile.TemporaryDirectory() as directory:
                write_project(directory, options.items)
                seconds[name].append(measure_cpu_seconds(commands[name], directory))
            assert len(server.study_requests) == options.items
            print(f"{name:10} {seconds[name][-1]:6.1f} CPU-seconds for {options.items:,} items", flush=True)
    ratio = median(seconds["Inspect"]) / median(seconds["depthwall"])
    print(f"By medians, Inspect takes {ratio:.1f} times as much")


if __name__ == "__main__":
    main()
