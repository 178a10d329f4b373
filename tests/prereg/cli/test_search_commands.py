"""`tasks`, `audit`, `solve` and `grade`, on valid and malformed files."""

import json
import os
import subprocess
import sys
import threading
import time

import pytest

from tests.support.scripted_models import CLOCK
from tests.support.shared import ROOT, shared, skip_or_fail


def write_jsonl(path, *rows):
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


def create_task(*pairs, **fields):
    return {"visible": [{"input": value, "output": expected} for value, expected in pairs], **fields}


REVERSE_TASK = create_task(([1, 5, 2, 8], [8, 2, 5, 1]), ([3, 9, 4, 4, 0], [0, 4, 4, 9, 3]))


@pytest.mark.parametrize("substrate", ["list16", "list23", "string", "register", "grid", "text", CLOCK])
def test_commands_support_every_substrate(depthwall, tmp_path, substrate):
    file, option = tmp_path / "tasks.jsonl", ["--substrate", substrate] * (substrate == CLOCK)
    depthwall(
        "tasks",
        "--substrate",
        substrate,
        "--depth",
        3,
        "--count",
        6,
        "--unambiguous",
        "-o",
        file,
        "--workers",
        2,
    )
    assert {
        (row["min_depth"], row["witness"]) for row in depthwall("audit", file, "--json", *option).rows()
    } == {(3, None)}
    solved = depthwall("solve", file, "--json", "--all", "--python", "--workers", 2, *option).rows()
    for task, row in zip(map(json.loads, file.read_text().splitlines()), solved, strict=True):
        assert task["target_ops"] in row["pipelines"] and len(row["pipelines"]) == row["count"]
    replies = write_jsonl(
        tmp_path / "replies.jsonl",
        *({"task_id": row["task_id"], "reply": f"```python\n{row['python']}```"} for row in solved),
    )
    assert [row["outcome"] for row in depthwall("grade", file, replies, "--json").rows()] == ["solved"] * 6


def test_tasks_are_independent_of_count_and_workers(depthwall):
    def generate_rows(*options):
        return depthwall("tasks", "--substrate", "list23", "--depth", 3, "--destructive", 2, *options).rows()

    assert generate_rows("--count", 3) == generate_rows("--count", 40, "--workers", 2)[:3]
    assert not {str(row["visible"]) for row in generate_rows("--count", 20)} & {
        str(row["visible"]) for row in generate_rows("--count", 20, "--seed", 1)
    }


@pytest.mark.parametrize("substrate", ["list23", "grid", "text"])
def test_prompted_tasks_load_with_datasets(depthwall, tmp_path, substrate):
    try:
        import datasets
    except ImportError:
        skip_or_fail("needs `datasets`, from the dev extra")
    depthwall(
        "tasks",
        "--substrate",
        substrate,
        "--depth",
        2,
        "--count",
        30,
        "--prompts",
        "-o",
        tmp_path / "t.jsonl",
    )
    dataset = datasets.Dataset.from_json(str(tmp_path / "t.jsonl"), cache_dir=str(tmp_path))
    assert json.dumps(dataset[29]["visible"][0]["input"]) in dataset[29]["prompt"]


def test_empty_cell_fails_and_preserves_output_file(depthwall, tmp_path):
    existing_file = write_jsonl(tmp_path / "tasks.jsonl", "precious")
    flip_tasks_path = write_jsonl(
        tmp_path / "flips.py",
        "from substrates import *",
        "substrate = Substrate('flips', Integers(), [Pick('reverse', '', 'xs[::-1]')])",
    )
    assert (
        "holds no tasks"
        in depthwall(
            "tasks", "--substrate", "list16", "--depth", 2, "--destructive", 3, "-o", existing_file, status=1
        ).stderr
    )
    assert (
        "produced no task"
        in depthwall(
            "tasks", "--substrate", flip_tasks_path, "--depth", 3, "-o", existing_file, status=1
        ).stderr
    )
    assert existing_file.read_text() == "precious\n"


def test_tasks_overwrites_only_generated_files(depthwall, tmp_path):
    def run_tasks_command(file, *options, status=0):
        return depthwall("tasks", "--substrate", "list16", "--depth", 2, "-o", file, *options, status=status)

    generated_file = write_jsonl(tmp_path / "ours.jsonl")
    run_tasks_command(generated_file, "--count", 3, "--prompts")
    run_tasks_command(generated_file, "--count", 2)
    rows = [json.loads(line) for line in generated_file.read_text().splitlines()]
    assert len(rows) == 2
    assert "--exclude" in run_tasks_command(generated_file, "--exclude", generated_file, status=1).stderr
    for foreign_rows in (
        ["notes"],
        ["{"],
        [REVERSE_TASK],
        [*rows, REVERSE_TASK],
        [rows[0] | {"comment": "hard"}],
    ):
        original_bytes = write_jsonl(tmp_path / "theirs.jsonl", *foreign_rows).read_bytes()
        assert "did not write" in run_tasks_command(tmp_path / "theirs.jsonl", status=1).stderr
        assert (tmp_path / "theirs.jsonl").read_bytes() == original_bytes


def test_tasks_reports_behaviour_count_and_exhaustion(depthwall, tmp_path):
    file, cell = tmp_path / "t.jsonl", ["tasks", "--substrate", "register", "--depth", 1]
    output = depthwall(*cell, "--count", 300, "-o", file).stdout
    assert "18 distinct behaviours" in output  # of 20: neg_a is mul_a(-1), and double_a is mul_a(2)
    assert "too few behaviours" in output
    assert "too few behaviours" in depthwall(*cell, "--exclude", file, status=1).stderr


def test_commands_preserve_json_value_types(depthwall, tmp_path):
    substrate_file = write_jsonl(
        tmp_path / "own.py",
        "from substrates import Function, Substrate, Values",
        "substrate = Substrate('own', Values(lambda rng: [rng.randrange(99)]), [",
        "    Function('float', '', lambda xs: [1.0 * x if type(x) is int else x for x in xs]),",
        "    Function('record', '', lambda xs: [{'é': xs, 'a': None}] if type(xs[0]) is float else xs),",
        "])",
    )
    for depth in (1, 2):
        file = tmp_path / f"{depth}.jsonl"
        depthwall("tasks", "--substrate", substrate_file, "--depth", depth, "--count", 1, "-o", file)
        assert json.loads(file.read_text())["format"] == 2
        [row] = depthwall("solve", file, "--substrate", substrate_file, "--json", "--python").rows()
        assert row["selected"] == ["float", "record"][:depth]
        programs = [row["python"], "def transform(xs): return xs"]
        replies = write_jsonl(
            tmp_path / "r.jsonl", *({"task_id": row["task_id"], "reply": code} for code in programs)
        )
        assert [row["solved"] for row in depthwall("grade", file, replies, "--json").rows()] == [True, False]
    manual_file = write_jsonl(tmp_path / "by_hand.jsonl", create_task(([4], [4.0])))
    assert depthwall("solve", manual_file, "--substrate", substrate_file, "--json").rows()[0]["selected"] == [
        "float"
    ]


def test_solve_gives_result_or_error_for_each_line(depthwall, tmp_path):
    file = write_jsonl(
        tmp_path / "mine.jsonl",
        REVERSE_TASK,
        create_task(([], []), ([4, 2], [4, 2])),
        create_task(([1], [1, 1])),
        create_task(([1, 2, 4, 9], []), ([7, 7], []), depth=1),
        "",
        create_task((list(range(65)), [0])),
        create_task(([10**30], [1])),
        create_task(("Hello", "olleH")),
        create_task(([1.5], [1])),
        create_task(([1, 2, 3], [3, 2, 1])),
        "{broken",
        create_task(("hello", "olleh"), task_id="last"),
    )
    result = depthwall("solve", file, "--json", "--all", status=1)
    answers = [(row["task_id"], row["pipelines"]) for row in result.rows() if row["status"] == "decided"]
    empty_output_pipelines = [["drop_k(4)"], *([f"filter_lt_k({k})"] for k in range(-4, 2))]
    assert answers == [
        (1, [["reverse"]]),
        (2, [[]]),
        (3, []),
        (4, empty_output_pipelines),
        ("last", [["reverse"]]),
    ]
    causes = {
        6: "65 items",
        7: "magnitude",
        8: "'H'",
        9: "visible[0].input[0]",
        10: "--substrate",
        11: "not JSON",
    }
    for line, (number, cause) in zip(result.stderr.splitlines(), causes.items(), strict=True):
        assert line.startswith(f"{file}:{number}: ") and cause in line
    assert len(result.rows()) == 11


def test_accepts_bom_and_crlf(depthwall, tmp_path):
    valid_path = write_jsonl(tmp_path / "clean.jsonl", REVERSE_TASK | {"task_id": "é"})
    reordered_json = json.dumps(
        {"note": 1, "depth": None, "task_id": "é", **REVERSE_TASK}, ensure_ascii=False
    )
    (saved_path := tmp_path / "saved.jsonl").write_bytes(f"\ufeff\r\n{reordered_json}\r\n \r\n".encode())
    assert depthwall("solve", saved_path, "--json").stdout == depthwall("solve", valid_path, "--json").stdout


def test_accepts_integral_floats(depthwall, tmp_path):
    file = write_jsonl(tmp_path / "t.jsonl", create_task(([1.0, 5.0, 2.0, 8.0], [8, 2, 5, 1.0])))
    assert depthwall("solve", file, "--json").rows()[0]["selected"] == ["reverse"]


def test_rejects_indented_json_with_one_message(depthwall, tmp_path):
    file = write_jsonl(tmp_path / "t.json", json.dumps([REVERSE_TASK], indent=2))
    [message] = depthwall("solve", file, status=1).stderr.splitlines()
    assert "one object per line" in message


def test_audit_ignores_stated_depth(depthwall, tmp_path):
    claims = [
        REVERSE_TASK | {"depth": 3, "target_ops": ["reverse"] * 3},
        create_task(([1], [1, 1]), depth=1, target_ops=["reverse"]),
        REVERSE_TASK,
    ]
    rows = depthwall("audit", write_jsonl(tmp_path / "t.jsonl", *claims), "--json").rows()
    assert [(row["min_depth"], row["witness"]) for row in rows] == [
        (1, ["reverse"]),
        (None, None),
        (1, ["reverse"]),
    ]


@pytest.mark.parametrize("command", ["solve", "audit"])
def test_budget_exhaustion_affects_only_one_task(depthwall, tmp_path, command):
    hard_task = create_task(([9, -7, 4, 1, -3, 8, 2, -6], [101, 7, -55, 13]), ([1, 2, 3, 4, 5], [977, 3]))
    file = write_jsonl(tmp_path / "t.jsonl", hard_task, REVERSE_TASK)
    first, second = depthwall(
        command, file, "--json", "--max-depth", 12, "--max-gigabytes", 0.005, status=7
    ).rows()
    assert (first["status"], first["reason"], second["status"]) == ("undecided", "memory", "decided")
    assert first["exhausted_depth"] >= 3


def test_grade_matches_reference_grades(depthwall):
    cases = shared("cases/replies.jsonl")
    rows = depthwall("grade", shared("cases/tasks.jsonl"), cases, "--json", "--workers", 2).rows()
    assert [row["solved"] for row in rows] == [
        json.loads(line)["solved"] for line in cases.read_text().splitlines()
    ]


def test_help_loads_no_heavy_library():
    code = "import sys, prereg.cli.main; assert not {'numpy', 'pydantic', 'pytest'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_kernel_cache_falls_back_without_writable_home(tmp_path):
    """`.ci/try-commands` goes on to compile there, which is slow."""
    unwritable_home = (
        write_jsonl(tmp_path / "file", "") / "home"
    )  # under a file, so that not even root can make it
    environment = {
        **os.environ,
        "HOME": str(unwritable_home),
        "XDG_CACHE_HOME": str(unwritable_home),
        "DEPTHWALL_CACHE": "",
    }
    code = "from oracle.kernels.jit import get_cache_directory as get; (get() / 'kernel').write_text('')"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, check=True)


@pytest.mark.slow
def test_cluster_output_matches_local_after_worker_loss(depthwall, tmp_path):
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        skip_or_fail("needs Dask, from the dask extra")
    tasks_command = ["tasks", "--substrate", "list16", "--depth", 6, "--count", 60]
    file = write_jsonl(tmp_path / "t.jsonl", depthwall(*tasks_command).stdout)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        remote, workers, killed_workers = (
            ["--scheduler", cluster.scheduler_address],
            client.run(os.getpid),
            [],
        )

        def kill_busy_worker():
            while (
                not (busy_workers := [a for a, keys in client.processing().items() if keys])
                or not cluster.scheduler.n_tasks > 20
            ):
                time.sleep(0.01)
            os.kill(workers[busy_workers[0]], 9)
            killed_workers.append(busy_workers[0])

        threading.Thread(target=kill_busy_worker, daemon=True).start()
        solved = depthwall("solve", file, "--json", "--all", *remote).stdout
        assert killed_workers
        assert solved == depthwall("solve", file, "--json", "--all").stdout
        assert depthwall("audit", file, "--json", *remote).stdout == depthwall("audit", file, "--json").stdout
        assert depthwall(*tasks_command, *remote).stdout + "\n" == file.read_text()
