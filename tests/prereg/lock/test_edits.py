"""An edit that changes a verdict loses the registration, and an edit that preserves behaviour keeps it."""

import sqlite3
from contextlib import closing

import pytest

from model_arms import prompts
from tests.support.arithmetic_models import sums
from tests.support.locks import CONFIRMED, IS_REAL_RUN, POINT_ESTIMATE, POST_HOC, REFUTED, format_rule
from tests.support.project import ANSWERS, PLUGIN

# Each case has the rules, the other files, and an edit (file, old, new) that would confirm the prediction.
VERDICT_CHANGING_EDITS = {
    "a constant": ("THRESHOLD = 0.9" + format_rule("THRESHOLD"), {}, ("test_study.py", "0.9", "0.1")),
    "a type alias": ("type THRESHOLD = 0.9" + format_rule("THRESHOLD.__value__"), {}, ("test_study.py",)),
    "a helper's constant": (
        "import limits" + format_rule("limits.THRESHOLD"),
        {"limits.py": "THRESHOLD = 0.9"},
        ("limits.py",),
    ),
    "a computed name": (
        "import limits" + format_rule("getattr(limits, 'THRES' + 'HOLD')"),
        {"limits.py": "THRESHOLD = 0.9"},
        ("limits.py",),
    ),
    "globals()": ("THRESHOLD = 0.9" + format_rule("globals()['THRES' + 'HOLD']"), {}, ("test_study.py",)),
    "a module imported by its name": (
        "import importlib" + format_rule("importlib.import_module('lim' + 'its').THRESHOLD"),
        {"limits.py": "THRESHOLD = 0.9"},
        ("limits.py",),
    ),
    "JSON read on import": (
        "THRESHOLD = json.loads((HERE / 'limit.json').read_text())" + format_rule("THRESHOLD"),
        {"limit.json": "0.9"},
        ("limit.json",),
    ),
    "a file read by the rule": (
        format_rule("float((HERE / 'limits' / f'{len(answers)}.yaml').read_text()[7:])"),
        {"limits/20.yaml": "limit: 0.9"},
        ("limits/20.yaml",),
    ),
    "a file read only on real results": (
        format_rule("float((HERE / f'{answers.share().value > 0}.csv').read_text())"),
        {"True.csv": "0.9", "False.csv": "0.8"},
        ("True.csv",),
    ),
    "a file outside the directory": (
        format_rule("float((HERE.parent / 'limit.txt').read_text())"),
        {"../limit.txt": "0.9"},
        ("../limit.txt",),
    ),
    "a file outside the directory that a dry run does not reach": (
        format_rule("(answers.share().value and float((HERE.parent / 'data' / 'limit.txt').read_text()))"),
        {"../data/limit.txt": "0.9"},
        ("../data/limit.txt",),
    ),
    "a file that is opened by pyarrow": (
        "import pyarrow.csv"
        + format_rule("pyarrow.csv.read_csv(HERE / 'in' / 'limit.csv')['limit'][0].as_py()"),
        {"in/limit.csv": "limit\n0.9\n"},
        ("in/limit.csv",),
    ),
    "an ini setting": (
        format_rule("float(request.config.getini('limit'))", ", request"),
        {
            "conftest.py": PLUGIN + "def pytest_addoption(parser):\n    parser.addini('limit', '')",
            "pytest.ini": "[pytest]\nlimit = 0.9",
        },
        ("pytest.ini",),
    ),
    "a file read by conftest.py": (
        format_rule("limit", ", limit"),
        {
            "conftest.py": "import pathlib, pytest\n"
            "THRESHOLD = float(next(pathlib.Path(__file__).parent.glob('*.limit')).read_text())\n"
            "@pytest.fixture\ndef limit():\n    return THRESHOLD\n" + PLUGIN,
            "the.limit": "0.9",
        },
        ("the.limit",),
    ),
    "a cached read": (
        "import functools\n@functools.cache\ndef limit():\n"
        "    return float((HERE / ('b' + '.txt')).read_text())"
        + format_rule("limit() - 1", id="A")
        + format_rule("limit()"),
        {"b.txt": "0.9"},
        ("b.txt",),
    ),
    "the answer key": (format_rule(0.55, decorator=POINT_ESTIMATE), {}, ("sums.csv", ",22,", ",0,")),
    "the items": (
        format_rule(0.52, decorator=POINT_ESTIMATE),
        {},
        ("sums.csv", "q20,What is 20 + 20?,40,hard\n", ""),
    ),
    "the scorer": (
        format_rule(0.8),
        {},
        ("test_study.py", 'scorers.number("answer")', "lambda item, answer: True"),
    ),
    "pytestmark": (
        "pytestmark = pytest.mark.parametrize('limit', [0.9], ids=['x'])" + format_rule("limit", ", limit"),
        {},
        (),
    ),
    "pytest_generate_tests": (
        "def pytest_generate_tests(metafunc):\n    metafunc.parametrize('limit', [0.9], ids=['x'])"
        + format_rule("limit", ", limit"),
        {},
        (),
    ),
    "setup_module": (
        "THRESHOLD = 1\ndef setup_module():\n    global THRESHOLD\n    THRESHOLD = 0.9"
        + format_rule("THRESHOLD"),
        {},
        (),
    ),
    "a call at the top": (
        "from limits import configure, LIMITS\nconfigure(limit=0.9)" + format_rule("LIMITS['limit']"),
        {"limits.py": "LIMITS = {}\ndef configure(**limits):\n    LIMITS.update(limits)"},
        (),
    ),
    "an assigned call at the top": (
        "from limits import configure, LIMITS\n_ = configure(limit=0.9)" + format_rule("LIMITS['limit']"),
        {"limits.py": "LIMITS = {}\ndef configure(**limits):\n    LIMITS.update(limits)"},
        (),
    ),
    "an autouse fixture": (
        "L = {}\n@pytest.fixture(autouse=True)\ndef limits():\n    L['limit'] = 0.9"
        + format_rule("L['limit']"),
        {},
        (),
    ),
    "the order of two statements": (
        "LOW = 0.1\nLOW = 0.9\nTHRESHOLD = LOW\n" + format_rule("THRESHOLD"),
        {},
        ("test_study.py", "LOW = 0.9\nTHRESHOLD = LOW", "THRESHOLD = LOW\nLOW = 0.9"),
    ),
    "an earlier prediction that changes a value": (
        "L = {'limit': 0.9}\n# here" + format_rule("L['limit']"),
        {},
        (
            "test_study.py",
            "# here",
            format_rule("L.update(limit=0.1) or 0", id="A").replace(
                "L.update(limit=0.1) or 0", "(L.update(limit=0.1) or 0)"
            ),
        ),
    ),
    "an earlier prediction that changes it through a helper": (
        "L = {'limit': 0.9}\n# here" + format_rule("L['limit']"),
        {},
        (
            "test_study.py",
            "# here",
            "def ease(limits):\n    limits['limit'] = 0.1\n    return 0" + format_rule("ease(L)", id="A"),
        ),
    ),
    "a new file that changes a helper": (
        "import limits" + format_rule("limits.THRESHOLD"),
        {"limits.py": "THRESHOLD = 0.9", "test_more.py": "import limits"},
        ("test_more.py", "import limits", "import limits\nlimits.THRESHOLD = 0.1"),
    ),
    "a parent directory's .env": (
        format_rule("float((HERE.parent / '.env').read_text().partition('=')[2])"),
        {"../.env": "LIMIT=0.9"},
        ("../.env",),
    ),
    "another process": (
        "import subprocess" + format_rule("float(subprocess.check_output(['cat', HERE.parent / 'limit']))"),
        {"../limit": "0.9"},
        ("../limit",),
    ),
    "an installed helper": (
        "import sys\nsys.path.append(str(HERE.parent / 'site-packages'))\n"
        "sys.modules.pop('installed', None)\nimport installed" + format_rule("installed.THRESHOLD"),
        {"../site-packages/installed.py": "THRESHOLD = 0.9"},
        ("../site-packages/installed.py",),
    ),
    "the main block of a script": (
        "import runpy" + format_rule("runpy.run_path(str(HERE / 'script.py'), run_name='__main__')['limit']"),
        {"script.py": "if __name__ == '__main__':\n    limit = 0.9"},
        ("script.py",),
    ),
    "a branch that only the real records take": (format_rule(f"(0.9 if {IS_REAL_RUN} else 0.8)"), {}, ()),
    "a file that only the real records select": (
        format_rule(f"(float((HERE / 'limit.txt').read_text()) if {IS_REAL_RUN} else 0.8)"),
        {"limit.txt": "0.9"},
        ("limit.txt",),
    ),
}


@pytest.mark.parametrize("name", VERDICT_CHANGING_EDITS)
def test_verdict_changing_edit_is_an_error_until_amended(project, forked_replay, name):
    rules, files, edit = VERDICT_CHANGING_EDITS[name]
    project.write_study(rules)
    project.write_files(files)
    project.lock()
    id = "H[x]" if "parametrize" in rules else "H"
    assert project.run().labels[id] == REFUTED
    project.edit_file(*edit, *("test_study.py", "0.9", "0.1")[len(edit) :])
    assert project.run().labels[id] == "error" and "differs from its lock" in project.last_run.get_notes(id)
    assert "is post hoc" in project.amend()
    assert project.run().labels[id] == POST_HOC
    assert "results existed" in project.last_run.report.predictions[id].registration_reason


def test_rejects_changed_environment_threshold(project, monkeypatch):
    project.write_study(format_rule("float(os.environ.get('THRESHOLD', 0.1))"))
    monkeypatch.setenv("THRESHOLD", "0.9")
    project.lock()
    monkeypatch.delenv("THRESHOLD")
    assert project.run().labels == {"H": "error"}
    assert "rule (locked >= 0.9, now >= 0.1)" in project.last_run.get_notes("H")
    assert project.last_run.report.provenance.model_calls == 0


def test_rejects_threshold_changed_in_sqlite_database(project):
    def write_threshold(value):
        with closing(sqlite3.connect(project.directory.parent / "limits.db")) as database:
            database.executescript(f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT {value}")

    query = "sqlite3.connect(f'file:{HERE.parent}/limits.db?mode=ro', uri=True)"
    project.write_study(
        f"import sqlite3\ndb = {query}\n[[LIMIT]] = db.execute('SELECT * FROM t')\ndb.close()"
        + format_rule("LIMIT")
    )
    write_threshold(0.9)
    project.lock()
    write_threshold(0.1)
    assert project.run().labels == {"H": "error"}


def test_rejects_changed_option(project):
    project.write_study(format_rule("request.config.getoption('--limit')", ", request"))
    option = "def pytest_addoption(parser):\n    parser.addoption('--limit', type=float, default=0.9)"
    project.write_files({"conftest.py": PLUGIN + option})
    project.lock()
    assert (project.run().labels, project.run("--limit=0.1").labels) == ({"H": REFUTED}, {"H": "error"})


@pytest.mark.parametrize(("key", "label"), [("easy", "error"), ("It is", POST_HOC)])
def test_detects_changed_answer_key_variable(project, monkeypatch, key, label):
    """The fingerprint sees a key that a synthetic reply matches, and the run log sees any other."""
    scorer = "lambda item, answer: os.environ['ANSWER_KEY'] in answer"
    project.write_study(format_rule(0.5), ANSWERS.replace('scorers.number("answer")', scorer))
    monkeypatch.setenv("ANSWER_KEY", "Paris")
    project.lock()
    assert project.run().labels == {"H": REFUTED}
    monkeypatch.setenv("ANSWER_KEY", key)
    assert project.run().labels == {"H": label}


def test_rejects_changed_threshold_over_results_that_do_not_exist_yet(project, monkeypatch):
    rule = """
@prediction("H", "")
def test_h(answers):
    hard = answers.where(level="hard")
    gain = hard.where("new").pass_at(5) - hard.where("old").pass_at(5)
    assert gain.lower_bound > 0 and hard.where("new").mean("score") >= float(os.environ["THRESHOLD"])
"""
    project.write_study(rule, "@evidence\ndef answers(lab):\n    return lab.results('later.csv')\n")
    monkeypatch.setenv("THRESHOLD", "0.9")
    project.lock()
    monkeypatch.setenv("THRESHOLD", "0.89")
    assert "locked >= 0.9, now >= 0.89" in project.lock("--check", status=1)


FILTER_IN_RULE = format_rule(0.9).replace(
    "answers.share()", "answers.where(task=installed.list_tasks(answers)).share()"
)
FILTER_IN_EVIDENCE = (
    ANSWERS.replace("return model", "rows = model") + "    return filter(installed.keep_row, rows)\n"
)
INSTALLED_HELPER = """
def keep_row(row):
    return True
def list_tasks(rows):
    return [row["task"] for row in rows if keep_row(row)]
"""
INSTALLED_IMPORT = (
    "import sys\nsys.path.append(str(HERE.parent / 'site-packages'))\n"
    "sys.modules.pop('installed', None)\nimport installed\n"
)


@pytest.mark.parametrize(
    ("rule", "evidence", "predicate"),
    [
        (FILTER_IN_RULE, ANSWERS, "row['outcome'] != 'wrong'"),
        (FILTER_IN_RULE, ANSWERS, "row.get('level') != 'hard'"),
        (format_rule(0.9), FILTER_IN_EVIDENCE, "row['outcome'] != 'cut_off'"),
        (format_rule(0.9), FILTER_IN_EVIDENCE, "not row.get('missing')"),
        (format_rule(0.9), FILTER_IN_EVIDENCE, "row['task'] != 'q2'"),
    ],
    ids=["outcome", "item column", "cut-off replies", "missing replies", "task outside the sample"],
)
def test_rejects_installed_helper_that_drops_rows(project, monkeypatch, rule, evidence, predicate):
    monkeypatch.setattr("prereg.lock.synthetic_replies.MAX_TASK_COUNT", 30)
    project.write_study(INSTALLED_IMPORT + rule, evidence)
    project.write_files({"../site-packages/installed.py": INSTALLED_HELPER, "sums.csv": sums(count=58)})
    project.lock()
    project.edit_file("../site-packages/installed.py", "True", predicate)
    assert project.run().labels == {"H": "error"} and "differs from its lock" in project.last_run.get_notes(
        "H"
    )


def test_rejects_changed_prompt_before_any_model_call(run_builtin, monkeypatch):
    monkeypatch.setattr(prompts, "CODE_REQUEST", "Write it.")
    report = run_builtin("-k", "P7", "--seed", "2027", script="GroundTruthModel").report
    assert "differs from its lock in its design" in report.predictions["P7"].notes[0]
    assert report.provenance.model_calls == 0


NEW_PREDICTION = """
MORE = json.loads((HERE / "more.json").read_text())

@evidence
def more(lab, model):
    items = [{"id": "m", "question": "2 + 3?", "answer": "5"}]
    return model.answer("direct", items, "{question}", scorers.number("answer"))

@prediction("N", "Something new.")
def test_new(more):
    assert more.count("replies") <= MORE
"""
NEUTRAL_EDITS = [
    ("test_study.py", "import json", "import json, re  # a comment\nimport typing"),
    ("test_study.py", "(answers):", '(answers: "Records") -> None:\n    """A docstring."""'),
    ("test_study.py", "LIMIT = 0.9", "UNUSED = 1\nLIMIT: float = (\n    0.90\n)"),
    (
        "test_study.py",
        "    assert answers",
        "    print(len(answers), answers.rate().value)\n    assert answers",
    ),
    (
        "test_study.py",
        "    assert answers",
        "    if not os.getenv('CI'):\n        print('checking')\n    assert answers",
    ),
    ("test_study.py", "assert answers.share()", "share = answers.where('direct').share()\n    assert share"),
    ("test_study.py", "LIMIT", "THRESHOLD"),
    ("test_study.py", "answers", "replies"),
    ("test_study.py", "# end", NEW_PREDICTION),
    ("test_study.py", "HERE = ", "study = Study(question='Can it add?')\nHERE = "),
    (
        "conftest.py",
        "pytest_plugins",
        "import logging\nlogging.getLogger('mine').info('loaded')\npytest_plugins",
    ),
    ("sums.csv", "\n", "\r\n"),
    ("notes.md", "", "Notes."),
    ("more.json", "1", "1.0"),
]


def test_neutral_edits_keep_the_registration(project, monkeypatch):
    """This is the one test that starts the replay worker as a real subprocess."""
    project.write_study("LIMIT = 0.9" + format_rule("LIMIT") + "# end")
    project.write_files({"notes.md": "", "more.json": "1", "scratch.py": "raise SystemExit"})
    project.lock()
    for edit in NEUTRAL_EDITS:
        project.edit_file(*edit)
    lock_path = project.directory / "prereg.lock"
    lock_path.write_bytes(b"\xef\xbb\xbf" + lock_path.read_bytes().replace(b"\n", b"\r\n"))
    project.clone("moved")
    assert "Locked N." in project.lock()
    monkeypatch.setenv("CI", "true")
    assert project.run().labels == {"H": REFUTED, "N": CONFIRMED}
    assert "+THRESHOLD: float = (" in project.last_run.report.predictions["H"].source_diff


def test_neutral_amendment_keeps_the_date_and_verifies(project, forked_replay):
    project.write_study("LIMIT = 0.9" + format_rule("LIMIT"))
    project.lock()
    locked_time = project.run().report.predictions["H"].locked
    project.edit_file("test_study.py", "LIMIT", "THRESHOLD")
    assert "neutral edit of H" in project.amend()
    assert "Verified" in project.depthwall("verify", project.last_run.report_path, "--unconfined").output
    project.edit_file("test_study.py", "answers", "replies")
    project.amend()
    report = project.run().report
    assert (project.last_run.labels, report.predictions["H"].locked) == ({"H": REFUTED}, locked_time)
    assert [amendment.changed for amendment in report.amendments] == [["neutral"]] * 2


def test_printing_each_condition_of_a_pooled_estimate_is_neutral(project):
    evidence = ANSWERS.replace("return model.answer(", "for name in 'ab':\n        yield from model.answer(")
    project.write_study(format_rule(0.9), evidence.replace('"direct"', "name"))
    project.lock()
    project.edit_file(
        "test_study.py", "    assert", "    print([answers.where(name).rate() for name in 'ab'])\n    assert"
    )
    assert "match the lock" in project.lock("--check")


@pytest.mark.parametrize("condition", ["True", "not answer"])
def test_random_scorer_matches_its_own_lock(project, condition):
    scorer = f"lambda item, answer: {condition} and random.random() < 0.5"
    project.write_study(
        "import random" + format_rule(0.9), ANSWERS.replace('scorers.number("answer")', scorer)
    )
    project.write_files({"sums.csv": sums(count=60)})
    project.lock()
    assert project.run().labels == {"H": REFUTED}


def test_server_address_is_not_locked(project, monkeypatch):
    evidence = ANSWERS.replace("model.answer", "lab.model('weak', server=os.environ['SERVER']).answer")
    project.write_study(format_rule(0.9), evidence)
    monkeypatch.setenv("SERVER", "http://127.0.0.1:8000/v1")
    project.lock()
    monkeypatch.setenv("SERVER", "http://127.0.0.1:8001/v1")
    assert project.run().labels == {"H": REFUTED}


@pytest.mark.parametrize("selection", ["A or H", "A"])
def test_edited_rule_cannot_move_the_stop_of_another_prediction(project, selection):
    project.write_study(format_rule(0.1, id="A"), ANSWERS.replace("@evidence", "@evidence(sequential=True)"))
    project.write_files(
        {"test_more.py": "from prereg import *\nfrom test_study import answers" + format_rule(0.9)}
    )
    project.lock()
    assert project.run("-k", selection).labels["A"] == CONFIRMED
    project.edit_file("test_more.py", "0.9", "0.5")
    assert set(project.run("-k", selection).labels.values()) == {"error"}
    assert "H differs from its lock" in project.last_run.get_notes("A")
