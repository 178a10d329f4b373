"""The reward as TRL calls it, and the Inspect task. The replies here are scripted."""

import json
import multiprocessing
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from depthwall.errors import DepthwallError
from model_arms.grading import Grader
from prereg.importers import ImportOptions
from prereg.importers.cache import read_results
from prereg.induction import reward, training_rows
from substrates import Example, Task
from tests.support.shared import ROOT, skip_or_fail


def create_task(name, expression, *inputs, substrate=None):
    examples = tuple(Example(xs, eval(expression, {"xs": xs})) for xs in inputs)
    return Task(name, examples[:1], examples[1:], substrate=substrate), format_program(expression)


def format_program(expression):
    return f"```python\ndef transform(xs):\n    return {expression}\n```"


REVERSE_TASK, CORRECT_PROGRAM = create_task("reverse", "xs[::-1]", [1, 2], [3, 4, 5], substrate="list16")
WRONG_PROGRAM = format_program("[2, 1]")  # right on the visible example alone
LISTS = [(REVERSE_TASK, CORRECT_PROGRAM), create_task("no hidden", "xs + xs", [1], substrate="list16")]
FILES = {
    "lists": LISTS,
    "lists and strings": [*LISTS, create_task("upper", "xs.upper()", "ab", "cd")],
    "grids": [create_task("flip", "xs[::-1]", [[1, 2], [3, 4]], [[5], []])],
    "dates": [create_task("first", "xs[:8] + '01'", "2021-03-04", "1999-12-31")],
    "dictionaries": [create_task("keys", "{k: len(xs) for k in xs}", {"a": None}, {"b": 1, "c": 2})],
    "floats and null": [create_task("half", "xs / 2 if xs else None", 2, 3, 0)],
}
MIXED_TYPE_TASKS = [create_task("double", "xs * 2", 1, 2), create_task("half", "xs / 2", 1, 2)]


def write_task_file(directory, pairs):
    path = directory / "tasks.jsonl"
    path.write_text("".join(json.dumps(task.as_row()) + "\n" for task, _ in pairs))
    return path


def to_columns(rows):
    """As GRPOTrainer passes them."""
    columns = {name: [row[name] for row in rows] for name in rows[0] if name != "prompt"}
    return columns | {"prompts": [row.get("prompt") for row in rows], "trainer_state": object()}


def import_optional(name):
    try:
        return __import__(name)
    except ImportError:
        skip_or_fail(f"{name} is not installed")


def load_columns(path):
    """`Dataset.from_json` is the loader behind `load_dataset("json")`, less its call to the Hub."""
    return to_columns(
        list(import_optional("datasets").Dataset.from_json(str(path), cache_dir=str(path.parent)))
    )


@pytest.mark.parametrize("name", FILES)
def test_reward_accepts_task_file_columns(tmp_path, name):
    columns, correct_completions = (
        load_columns(write_task_file(tmp_path, FILES[name])),
        [text for _, text in FILES[name]],
    )
    assert reward(completions=correct_completions, **columns) == [1.0] * len(correct_completions)
    assert reward(completions=[WRONG_PROGRAM] * len(correct_completions), **columns) == [0.0] * len(
        correct_completions
    )


def test_rejects_reward_that_depends_on_type_coercion(tmp_path):
    path, correct_completions = (
        write_task_file(tmp_path, MIXED_TYPE_TASKS),
        [text for _, text in MIXED_TYPE_TASKS],
    )
    with pytest.raises(DepthwallError, match=r"task double: .*1 or 1\.0.*training_rows"):
        reward(completions=correct_completions, **load_columns(path))
    columns = to_columns(list(import_optional("datasets").Dataset.from_list(training_rows(path, "grid"))))
    assert reward(completions=correct_completions, **columns) == [1.0, 1.0]
    assert reward(completions=[format_program("xs * 2.0"), correct_completions[1]], **columns) == [0.0, 1.0]


def test_prompt_omits_hidden_examples(tmp_path):
    path = write_task_file(tmp_path, LISTS)
    prompt = training_rows(path, chat=False)[0]["prompt"]
    assert "[1, 2] -> [2, 1]" in prompt
    assert "3" not in prompt
    assert training_rows(path)[0]["prompt"] == [{"role": "user", "content": prompt}]


def compute_reward(completion, prompt=None):
    return reward(completions=[completion], **to_columns([REVERSE_TASK.as_row() | {"prompt": prompt}]))[0]


def create_assistant_message(content, **fields):
    return {"role": "assistant", "content": content, **fields}


@pytest.mark.parametrize(
    ("completion", "expected"),
    [
        ([create_assistant_message(CORRECT_PROGRAM)], 1.0),
        ([create_assistant_message([{"type": "text", "text": CORRECT_PROGRAM}])], 1.0),
        (
            [
                create_assistant_message(WRONG_PROGRAM),
                {"role": "tool", "content": "no"},
                create_assistant_message(CORRECT_PROGRAM),
            ],
            1.0,
        ),
        ([create_assistant_message(WRONG_PROGRAM), {"role": "tool", "content": CORRECT_PROGRAM}], 0.0),
        ([create_assistant_message(None, reasoning_content=CORRECT_PROGRAM)], 0.0),
        ([], 0.0),
        (f"<think>{CORRECT_PROGRAM}", 0.0),
    ],
)
def test_grades_last_assistant_message(completion, expected):
    assert compute_reward(completion) == expected


def test_unclosed_prefilled_thought_gets_no_reward():
    assert compute_reward(CORRECT_PROGRAM, prompt="Reverse.<think>\n") == 0.0
    assert compute_reward(f"Hm.</think>{CORRECT_PROGRAM}", prompt="Reverse.<think>\n") == 1.0


def test_reward_runs_code_in_sandbox(tmp_path):
    assert compute_reward(format_program(f"open({str(tmp_path / 'new')!r}, 'w') and xs[::-1]")) == 0.0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"prompts": ["?"]}, "got the columns .'prompts'.; expected the column `task`"),
        ({"visible": []}, "visible has 0 entries for 1 completions"),
        ({"visible": [[{"input": [1]}]]}, r"row 0: visible\[0\].output"),
        ({"task": ["{"]}, "row 0: Expecting"),
    ],
)
def test_rejects_invalid_columns(columns, message):
    with pytest.raises(DepthwallError, match=message):
        reward(completions=[CORRECT_PROGRAM], **columns)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_reward_is_picklable_and_fork_safe():
    assert pickle.loads(pickle.dumps(reward)) is reward
    assert compute_reward(CORRECT_PROGRAM) == 1.0
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert (
            pool.map_async(compute_reward, [CORRECT_PROGRAM, WRONG_PROGRAM] * 4, 1).get(60) == [1.0, 0.0] * 4
        )
    assert compute_reward(CORRECT_PROGRAM) == 1.0


def test_import_does_not_load_numba_or_substrates():
    code = "import sys, prereg.induction; print(sorted({'numba', 'substrates'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "[]\n"


def test_inspect_scorer_matches_grader_and_log_imports(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    inspect_ai = import_optional("inspect_ai")
    from inspect_ai.model import ModelOutput, ModelUsage, get_model

    from prereg.induction.inspect_task import induction

    replies = [
        (CORRECT_PROGRAM, "stop"),
        (WRONG_PROGRAM, "stop"),
        (format_program("1 / 0"), "stop"),
        ("Let me", "max_tokens"),
    ]
    tasks = [
        create_task(f"t{n}", "xs[::-1]", [1, 2], [n, 4, 5], substrate="list16") for n in range(len(replies))
    ]
    outputs = [
        ModelOutput.from_content("mockllm", text, stop_reason=stop_reason) for text, stop_reason in replies
    ]
    for output in outputs:
        output.usage = ModelUsage()  # or the mock would download a tokenizer to count with
    [log] = inspect_ai.eval(
        induction(str(write_task_file(tmp_path, tasks))),
        model=get_model("mockllm/model", custom_outputs=outputs),
        log_dir=str(tmp_path / "logs"),
        display="none",
        max_samples=1,
    )

    with Grader() as grader:
        expected_grades = [
            grader.grade(task, text, stop_reason != "stop")
            for (task, _), (text, stop_reason) in zip(tasks, replies, strict=True)
        ]
    scores = [sample.scores["solved"] for sample in log.samples]
    assert [score.metadata["outcome"] for score in scores] == ["solved", "wrong", "crashed", "cut_off"]
    assert [score.explanation for score in scores] == [grade.reason for grade in expected_grades]
    rows = read_results([Path(log.location)], ImportOptions()).rows
    assert [(row["task"], row["success"], row["substrate"]) for row in rows] == [
        (f"t{n}", grade.solved, "list16") for n, grade in enumerate(expected_grades)
    ]
