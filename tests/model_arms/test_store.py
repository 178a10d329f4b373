"""The store under concurrent processes, SIGKILL and a full disk."""

import json
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from model_arms.errors import StoreError
from model_arms.questions import Question
from model_arms.store import FILE_NAME, BatchWriter, Store
from tests.support.scripted_backend import scripted_model
from tests.support.shared import ROOT

# Prints a line for each pass as the backend begins it, and at the end the replies.
STUDY = """
import json, random, sys, time
from model_arms.questions import Question
from model_arms.store import Store
from tests.support.scripted_backend import scripted_model

def respond(prompt, seed):
    print(seed, flush=True)
    if len(sys.argv) > 2:
        sys.stdin.readline()
        time.sleep(0.003)  # slow enough to be committed at once
    return str(random.Random(seed).random())

model = scripted_model(Store(sys.argv[1]), respond, thinking_mode=True, think=respond)
replies = model.ask([Question(f"task {n // 4}", 0, n % 4, thinking="native") for n in range(400)])
print(json.dumps([{**vars(reply), "created": None} for reply in replies]))
"""


def start_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def read_output_lines(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output.splitlines()


def test_first_write_wins_within_each_kind(store):
    assert store.get("tasks", "grid") is None
    assert store.put("tasks", "grid", "first") == "first"
    assert store.put("tasks", "grid", "second") == "first"
    assert store.put("figures", "grid", "") == ""
    assert (store.get("tasks", "grid"), store.get("figures", "grid")) == ("first", "")


def test_opening_creates_the_store(tmp_path):
    assert not Store.exists(tmp_path / "a" / "b")
    Store(tmp_path / "a" / "b").close()
    assert Store.exists(tmp_path / "a" / "b")


def test_rejects_unknown_format_version(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="format 99"):
        Store(tmp_path)


def test_rejects_corrupt_database_and_non_directory_path(tmp_path):
    (tmp_path / FILE_NAME).write_text("not a database " * 100)
    for path in (tmp_path, tmp_path / FILE_NAME):
        with pytest.raises(StoreError, match="Cannot use the store"):
            Store(path)


def test_concurrent_processes_agree_on_every_value(tmp_path):
    code = """
import sys
from model_arms.store import Store
print(flush=True)
sys.stdin.read(1)
store = Store(sys.argv[1])
print([store.put("race", str(key), sys.argv[2]) for key in range(500)])
"""
    processes = [start_python(code, tmp_path, name) for name in "abcd"]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    assert len({read_output_lines(process)[-1] for process in processes}) == 1


def test_run_killed_10_times_matches_uninterrupted_run(tmp_path):
    *pass_outputs, expected = read_output_lines(start_python(STUDY, tmp_path / "whole"))
    generator, started_passes = random.Random(0), []
    for _ in range(10):
        with start_python(STUDY, tmp_path / "killed", "paced") as process:
            # It may run 30 passes, and is killed during a pass, during a commit or between them.
            print("\n" * 29, file=process.stdin, flush=True)
            started_passes += [process.stdout.readline().strip() for _ in range(generator.randint(1, 15))]
            time.sleep(generator.uniform(0, 0.004))
            process.kill()
            started_passes += process.stdout.read().split()
    *last_outputs, resumed_output = read_output_lines(start_python(STUDY, tmp_path / "killed"))
    assert json.loads(resumed_output) == json.loads(expected)
    assert 0 < len(last_outputs) < len(pass_outputs)
    assert (
        len(started_passes) + len(last_outputs) <= len(pass_outputs) + 10
    )  # the scripted backend has one pass in flight


def test_full_disk_raises_and_run_resumes(store):
    questions = [Question(f"{number:>2000}", seed=0) for number in range(100)]
    model = scripted_model(store, lambda prompt, seed: prompt.strip())
    model.ask(questions[:5])
    store._connection.execute("PRAGMA max_page_count = 20")  # SQLite then fails as it does on ENOSPC
    with pytest.raises(StoreError, match="disk is full"):
        model.ask(questions)
    assert 5 <= model.cost(questions).stored < 100
    store._connection.execute("PRAGMA max_page_count = 100000")
    assert [reply.answer for reply in model.ask(questions)] == [str(number) for number in range(100)]


def test_batch_operations_match_single_operations(store):
    store.put("grade", "7", "first")
    texts = {str(number): f"text {number}" for number in range(1200)} | {"\udc80": "half \ud83d"}
    expected = texts | {"7": "first"}
    assert store.put_many("grade", texts) == expected
    assert store.get_many("grade", [*texts, "absent"]) == expected
    assert store.get_many("task", texts) == store.put_many("task", {}) == {}


def test_timer_commits_the_end_of_a_burst(store, monkeypatch):
    monkeypatch.setattr("model_arms.store._BURST_INTERVAL_SECONDS", 3600)
    with Store(store.directory) as other, BatchWriter(store, "reply") as writer:
        writer.add("a", "mine")
        for _ in range(3000):
            if other.get("reply", "a"):
                break
            time.sleep(0.01)
        assert other.get("reply", "a") == "mine"


def test_concurrent_models_return_the_first_stored_reply(store):
    questions = [Question("?", seed=0)]

    def respond_after_other_model(prompt, seed):
        scripted_model(store, lambda *_: "quick").ask(questions)
        return "slow"

    assert scripted_model(store, respond_after_other_model).ask(questions)[0].answer == "quick"
