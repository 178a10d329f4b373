"""`depthwall new`, with and without a file of items."""

import csv
import json
import re
import runpy
from pathlib import Path

import pytest

from prereg.datasets.items import read_items
from prereg.datasets.prompts import render_prompt
from prereg.document import load_report
from prereg.scaffold import DEFAULT_MODEL, create_study
from tests.support.shared import shared

SUMS_CSV = "id,level,question,answer\na,easy,What is 2 + 2?,4\nb,hard,What is 9 - 12?,-3\n"
LETTER_PROMPT = "Up?\nA) no\nB) yes\nGive only the letter."
ADD_TESTS = ["assert add(1, 2) == 3", "assert add(2, 2) == 4"]
ADD_SOLUTION = "def add(a, b):\n    return a + b\n"


def write_items(directory, content):
    path = directory / ("mine.csv" if isinstance(content, str) else "mine.json")
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


class GeneratedStudy:
    """Runs a generated study's evidence function, acting as both its lab and its model."""

    def __init__(self, directory: Path):
        self.directory = directory
        source = (directory / "test_study.py").read_text(encoding="utf-8")
        script = directory / "undecorated.py"
        script.write_text(re.sub(r"(?m)^@evidence.*\n", "", source), encoding="utf-8")
        runpy.run_path(str(script))["answers"](self, self)

    def items(self, source, id="id", cluster=None):
        self.all_items = read_items(source, id, self.directory, cluster)
        return self.all_items

    def answer(self, condition, items, prompt, score, **settings):
        self.first_prompt = render_prompt(prompt, items[0])[0]
        self.is_correct = lambda reply: score(items[0], reply)["success"]
        return []


@pytest.mark.parametrize(
    ("content", "prompt", "correct_reply"),
    [
        (SUMS_CSV, "What is 2 + 2?\nGive only the number.", "So 4.0"),
        ("Nr;Frage;Lösung\n1;Hälfte von 5?;2,5\n2;Von 4?;2\n", "Hälfte von 5?\nGive only the number.", "2.5"),
        ("Question Text,model_answer,correct_answer\nWho?,6,Ida\n", "Who?\nGive only the answer.", "ida"),
        ("What is 2 + 2?,4\nWhat is 2 + 3?,5\n", "What is 2 + 2?\nGive only the number.", "4"),
        (
            "question,answer,model_answer_1,model_answer_2,num_choices,sig_figures\nSum?,4,4,5,2,1\n",
            "Sum?\nGive only the number.",
            "4",
        ),
        (
            "question,answer,chapter,sku\nWho?,Ida,Intro,A-1\nWhen?,May,Intro,A-2\n",
            "Who?\nGive only the answer.",
            "Ida",
        ),
        ("question,mc_answer1,mc_answer2,correct\nUp?,no,yes,2\n", LETTER_PROMPT, "B"),
        ([{"question": "Up?", "candidates": ["no", "yes"], "answer": 0}], LETTER_PROMPT, "A"),
        (
            [
                {
                    "text": "Add.",
                    "code": f"import math\n{ADD_SOLUTION}",
                    "test_imports": ["import math"],
                    "test_list": ["assert math.isclose(add(1, 2), 3)"],
                }
            ],
            "Add.\nassert math.isclose(add(1, 2), 3)\n"
            "Write Python code that passes this test, in one code block.",
            ADD_SOLUTION,
        ),
        ("q,A,B,key\nUp?,no,yes,B\n", LETTER_PROMPT, "Answer: b"),
        ("q,A,B,C,answer\nUp?,no,yes,,B\nDown?,x,y,z,C\n", LETTER_PROMPT, "B"),
        ("Question:,option1,option2,answer\nUp?,no,yes,2\n", LETTER_PROMPT, "B"),
        ([{"input": "Up?", "choices": ["no", "yes"], "target": "B"}], LETTER_PROMPT, "B"),
        ([{"question": "Up?", "choices": ["no", "yes"], "answer": 0}], LETTER_PROMPT, "A) no"),
        ([{"question": "Up?", "options": ["no", "yes"], "answer": "yes"}], LETTER_PROMPT, "Yes"),
        ([{"question": "Up?", "options": ["A)no", "B)yes"], "correct": "B"}], LETTER_PROMPT, "B"),
        (
            [{"question": "Up?", "choices": {"text": ["no", "yes"], "label": ["1", "2"]}, "answerKey": "2"}],
            LETTER_PROMPT,
            "B",
        ),
        (
            [
                {"question": "Up?", "passage": "It rose.", "answer": True},
                {"question": "Up?", "passage": "It fell.", "answer": False},
            ],
            "It rose.\nUp?\nGive only one of these: False, True.",
            "True, it rose.",
        ),
        (
            [{"instruction": "Add these.", "input": "1, 2", "output": "3"}],
            "Add these.\n1, 2\nGive only the number.",
            "3",
        ),
        (
            [{"problem": "Halve x.", "solution": "We divide it by two to get it.", "answer": "\\frac{x}{2}"}],
            "Halve x.\nPut the final answer in \\boxed{}.",
            "\\boxed{\\frac{x}{2}}",
        ),
        (
            [{"task_id": 1, "text": "Add two numbers.", "code": ADD_SOLUTION, "test_list": ADD_TESTS}],
            f"Add two numbers.\n{ADD_TESTS[0]}\nWrite Python code that passes this test, in one code block.",
            ADD_SOLUTION,
        ),
        (
            [
                {
                    "prompt": "def add(a, b):\n",
                    "entry_point": "add",
                    "canonical_solution": "    return a + b\n",
                    "test": "def check(candidate):\n    assert candidate(1, 2) == 3\n",
                }
            ],
            "def add(a, b):\n\nGive the whole function in one Python code block.",
            ADD_SOLUTION,
        ),
    ],
)
def test_infers_prompt_and_scorer(tmp_path, content, prompt, correct_reply):
    path = write_items(tmp_path, content)
    create_study(tmp_path / "study", path)
    study = GeneratedStudy(tmp_path / "study")
    assert study.first_prompt == prompt
    assert (study.is_correct(correct_reply), study.is_correct("7")) == (True, False)
    assert (tmp_path / "study" / path.name).read_bytes() == path.read_bytes()


def test_shared_item_files_are_inferred_or_rejected(tmp_path, depthwall):
    for index, case in enumerate(map(json.loads, shared("cases/item-files.jsonl").read_text().splitlines())):
        path, directory = tmp_path / case["file_name"], tmp_path / f"study{index}"
        path.write_text(case["text"])
        if case["correct_reply"] is None:
            assert "--answer COLUMN" in depthwall("new", directory, "--items", path, status=1).stderr
            continue
        create_study(directory, path)
        study = GeneratedStudy(directory)
        assert case["prompt_contains"] in study.first_prompt, case["kind"]
        assert not case["prompt_omits"] or case["prompt_omits"] not in study.first_prompt, case["kind"]
        assert study.is_correct(case["correct_reply"]), case["kind"]


def test_declares_shared_passage_as_cluster_and_unique_id_column(tmp_path):
    rows = "q1,Tin is soft.,Soft?,yes\nq2,Tin is soft.,Hard?,no\nq3,Oak is hard.,Soft?,no\n"
    create_study(tmp_path / "study", write_items(tmp_path, "question_id,context,question,answer\n" + rows))
    assert [(item.id, item.cluster) for item in GeneratedStudy(tmp_path / "study").all_items] == [
        ("q1", "Tin is soft."),
        ("q2", "Tin is soft."),
        ("q3", "Oak is hard."),
    ]


@pytest.mark.parametrize("suffix", ['"); x = 1 #', "it's \\", "{0}", "a\nb", "$seed", "[x]: y!", "é.1"])
def test_special_characters_in_names_are_escaped(tmp_path, suffix):
    path = tmp_path / f"{suffix}.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([[f"question {suffix}", f"answer {suffix}"], ["Two {and} two?", "4"]])
    create_study(tmp_path / "study", path)
    study = GeneratedStudy(tmp_path / "study")
    assert (study.first_prompt, study.is_correct("4")) == ("Two {and} two?\nGive only the number.", True)


@pytest.mark.parametrize(
    ("content", "message", "arguments"),
    [
        ("question,result\nWhy?,x\n", "--answer COLUMN", ["--answer", "result"]),
        ("ctx,answer\nWhy?,x\n", "--question COLUMN", ["--question", "ctx"]),
        ("question,answer,target\nWhy?,x,y\n", "any of 'answer', 'target'", ["--answer", "target"]),
        (
            "support,question,answer\nTin melts at low heat.,Which melts?,tin\n",
            "'support' holds text that may belong",
            ["--question", "support", "--question", "question"],
        ),
        (
            "question,x,answer\nDouble it.,1,2\nDouble it.,2,4\n",
            "same prompt and different keys",
            ["--question", "question", "--question", "x"],
        ),
        ("question,A,B,C,answer\nUp?,x,y,z,1\n", "--first-index 0", ["--first-index", "1"]),
        (
            "question,x,y,answer\nUp?,1,2,B\n",
            "no options were found",
            ["--options", "x", "--options", "y"],
        ),
        (
            "question,answer\nWhy?,Because the air is warmer than the sea\n",
            "seldom match",
            ["--scorer", "exact"],
        ),
        ("question,answer\nWhich code?,0101\n", "a number or a code", ["--scorer", "exact"]),
        ('question,answer\nHalf of 5?,"2,5"\n', "decimals with a point", ["--scorer", "exact"]),
        ("text,label\n" + "Good,1\nBad,0\n" * 3, "class indices", ["--scorer", "number"]),
        ("question,answer\n" + "Sum?,1\n" * 4 + "Odd?,n/a\n", "most keys are numbers", ["--scorer", "exact"]),
        ([{"question": {"body": "Up?"}, "answer": 1}], "expected text", ["--question", "question[body]"]),
        (SUMS_CSV + "a,easy,Again?,1\n", "repeats the id 'a'", ["--id", "question"]),
        (
            "question,choices,answer\nUp?,x or y,x\n",
            "Give each option a column",
            ["--question", "question", "--question", "choices"],
        ),
        (
            "premise,question,answer\nIt ran.,Why?,fear\nIt slept.,When?,noon\n",
            "'premise' holds text",
            ["--question", "premise", "--question", "question"],
        ),
        ("材料,question,answer\n小明有三个苹果。,How many?,3\n", "'材料' holds text", None),
        ("source_text,question,answer\nTin melts.,Which melts?,tin\n", "'source_text' holds text", None),
        ("text,span,label\nAnn met Bo. She left.,Ann,yes\n", "'span' holds text", None),
        ("text,target,stance\n" + "Ban it.,Coal,against\n" * 4, "'stance' holds text", None),
        ("question,image_path,answer\nHow many?,1.png,3\n", "depend on column 'image_path'", None),
        (
            "question,correct_answer,Wrong Answer 1\nWhich flies?,owl,eel\n",
            "holds wrong options",
            ["--scorer", "exact"],
        ),
        ("question,answer\nHow many?,3 (pears)\n", "a number with a unit", ["--scorer", "exact"]),
        (
            "question,answer,text\nWho?,Ida,Q: Who? A: Ida\n",
            "both the question and its key",
            ["--question", "question"],
        ),
        ("France,Paris\nSpain,Madrid\n", "add a header", None),
        (
            [{"question": "Who?", "answers": {"text": ["Ida"]}}],
            "as in 'answers[KEY]'",
            ["--answer", "answers[text][0]"],
        ),
        (
            [
                {"passage": "Tin melts.", "question": "What?", "answer": "tin"},
                {"passage": None, "question": "Who?", "answer": "Ida"},
            ],
            "'passage' is null",
            ["--question", "question"],
        ),
        (SUMS_CSV + "c,easy,What else?,\n", "item c, column 'answer': the cell is empty", None),
        (SUMS_CSV + "c,easy,,1\n", "item c, column 'question': the cell is empty", None),
        ("question,A,B,answer\nUp?,x,y,E\n", "'E' is not one of its 2 options", None),
        ([{"text": "Add.", "code": "def add(a, b): pass", "test_list": ADD_TESTS}], "its own key", None),
    ],
)
def test_rejects_ambiguous_file_until_options_resolve_it(tmp_path, depthwall, content, message, arguments):
    command = ["new", tmp_path / "study", "--items", write_items(tmp_path, content)]
    assert message in depthwall(*command, status=1).stderr
    assert not (tmp_path / "study").exists()
    if arguments:
        assert "Every key passes its own scorer." in depthwall(*command, *arguments).stdout


def test_prints_first_prompt_key_and_steps(tmp_path, depthwall, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert depthwall("new", "my study", "--items", write_items(tmp_path, SUMS_CSV)).stdout.splitlines() == [
        'The study scores 2 items with scorers.number("answer").',
        "",
        "The first prompt:",
        "  | What is 2 + 2?",
        "  | Give only the number.",
        "Its key:",
        "  | 4",
        "",
        "Every key passes its own scorer.",
        "Edit my study/test_study.py, then:",
        "  pytest 'my study' --dry-run",
        "  depthwall lock 'my study'",
        "  pytest 'my study' --smoke",
        "  pytest 'my study'",
    ]


def test_accepts_items_inside_directory_and_overwrites_nothing(tmp_path, depthwall):
    directory = tmp_path / "study"
    directory.mkdir()
    inner_path, outer_path = (
        write_items(directory, SUMS_CSV),
        write_items(tmp_path, SUMS_CSV + "c,easy,1?,1\n"),
    )
    assert "would replace" in depthwall("new", directory, "--items", outer_path, status=1).stderr
    assert list(directory.iterdir()) == [inner_path]
    depthwall("new", directory, "--items", inner_path)
    assert inner_path.read_text() == SUMS_CSV


@pytest.mark.parametrize(
    ("item_count", "decorator"), [(199, "@evidence"), (200, "@evidence(sequential=True)")]
)
def test_large_file_gets_sequential_design(tmp_path, item_count, decorator):
    rows = [{"question": f"What is {number} + 1?", "answer": number + 1} for number in range(item_count)]
    create_study(tmp_path / "study", write_items(tmp_path, rows))
    assert decorator in (tmp_path / "study/test_study.py").read_text().splitlines()


def test_each_study_gets_a_distinct_seed(tmp_path):
    seeds = set()
    for name in "abc":
        create_study(tmp_path / name)
        seeds.add(re.search(r"seed=(\d+),", (tmp_path / name / "test_study.py").read_text())[1])
    assert len(seeds) == 3


SCRIPTED_MODEL_HOOK = """
from tests.support.scripted_backend import scripted_model

def pytest_prereg_model(store):
    return scripted_model(store, lambda prompt, seed: "It is 4.")
"""


def test_printed_steps_give_registered_verdicts(pytester, depthwall):
    rows = "".join(f"What is {number + 4} - {number}?,4\n" for number in range(12))
    depthwall("new", "mine", "--items", write_items(pytester.path, "question,answer\n" + rows))
    with (pytester.path / "mine/conftest.py").open("a") as conftest:
        conftest.write(SCRIPTED_MODEL_HOOK)
    study = pytester.path / "mine/test_study.py"
    study.write_text(study.read_text().replace(f'"{DEFAULT_MODEL}"', "None"))  # the hook supplies the model
    assert pytester.runpytest("mine", "--dry-run").ret == 0
    depthwall("lock", "mine")
    assert pytester.runpytest("mine", "--smoke").ret == 0
    pytester.runpytest("mine", "--json-report-file", "run.json")
    predictions = load_report(pytester.path / "run.json").predictions
    assert [result.registration for result in predictions.values()] == ["registered", "registered"]
    assert [result.verdict for result in predictions.values()] == ["confirmed", "inconclusive"]
