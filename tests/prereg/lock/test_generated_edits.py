"""Seeded property tests: generated edits of a locked study never get the wrong registration.

For a larger sweep, set DEPTHWALL_EDIT_SEED_COUNT. No run log is kept, so the fingerprints and the replay
have to detect each edit themselves.
"""

import ast
import os
import random
import re

import pytest

from tests.support.locks import CONFIRMED, IS_REAL_RUN, REFUTED, format_rule
from tests.support.project import PLUGIN

SEEDS = range(int(os.environ.get("DEPTHWALL_EDIT_SEED_COUNT", 1)))
VERDICT_CHANGE_COUNT, NEUTRAL_RUN_COUNT, NEUTRAL_EDITS_PER_RUN = 6, 3, 12
FILES = {
    "limits.py": """
import json, pathlib
LIMITS = {"low": 0.1, "high": 0.9}
def set_limits(**updates):
    LIMITS.update(updates)
def load_limit(stem):
    return json.loads(pathlib.Path(__file__).with_name(stem + ".json").read_text())
""",
    "../site-packages/installed.py": """
CUTOFF = 0.9
def list_tasks(table):
    return [entry["task"] for entry in table if entry["outcome"] != "error" and entry["level"] != "other"]
""",
    "conftest.py": PLUGIN
    + "import pytest\nOFFSET = 0.1\n@pytest.fixture\ndef margin():\n    return OFFSET\n",
    "ceiling.json": "0.9",
    "../floor.json": "0.1",
}
RULES = (
    """
import sys, limits
sys.path.append(str(HERE.parent / "site-packages"))
sys.modules.pop("installed", None)
import installed
limits.set_limits(high=0.8)
BOUND = 0.9
def setup_module():
    limits.LIMITS["late"] = 0.85
"""
    + format_rule("limits.load_limit('ceiling') - margin", ", margin", id="A")
    + format_rule("min(limits.LIMITS['low'], limits.LIMITS['high'], limits.LIMITS['late'])", id="B")
    + format_rule(f"(BOUND if {IS_REAL_RUN} else 1)", id="C")
    + """
@prediction("D", "The rate is between two limits.")
def test_d(answers):
    kept = answers.where(task=installed.list_tasks(answers))
    assert kept.share() >= json.loads((HERE.parent / "floor.json").read_text())
    assert kept.rate() <= installed.CUTOFF
"""
)
LOCKED_LABELS = {"A": REFUTED, "B": CONFIRMED, "C": REFUTED, "D": CONFIRMED}
REPLACEMENTS = {
    r"\b0\.\d+": ["0.02", "0.5", "0.98"],
    r"\b20\b": ["19"],
    r"[<>=!]=": ["<=", ">=", "==", "!="],
    r" - ": [" + ", " * "],
    r"\bmin\b": ["max"],
    r"\band\b": ["or"],
    r"\bassert\b": ["assert not"],
    r'"error"|"other"': ['"wrong"', '"solved"', '"hard"', '"easy"'],
    r"(?<=answers)(?=\.share)": ['.where(level="easy")', ".where(success=False)"],
    r'scorers.number\("answer"\)': ["lambda item, answer: True", "lambda item, answer: '1' in answer"],
    r'(?<="sums.csv"\))': ["[:10]", "[10:]"],
    r"(?m)^limits.set_limits.*": [
        "limits.set_limits(low=0.9, high=0.9)",
        "limits.load_limit = lambda stem: 0.2",
    ],
}
NEUTRAL_STATEMENTS = [
    "print('reached')",
    "import logging; logging.getLogger().debug('x')",
    "unused = os.getenv('CI')",
]
RENAMEABLE_NAMES = (
    r"\b(?:LIMITS|BOUND|OFFSET|set_limits|load_limit|updates|stem|margin|kept|answers|table|entry)\d*\b"
)


def mutate_source(files, generator):
    """Replace one constant, operator or call, in or outside the study."""
    candidates = [
        (name, match, replacement)
        for name, text in files.items()
        for pattern, replacements in REPLACEMENTS.items()
        for match in re.finditer(pattern, text)
        for replacement in replacements
    ]
    name, match, replacement = generator.choice(candidates)
    return files | {name: files[name][: match.start()] + replacement + files[name][match.end() :]}


def insert_statement(tree, generator):
    scope = generator.choice(
        [node for node in ast.walk(tree) if isinstance(node, ast.Module | ast.FunctionDef)]
    )
    statements = ast.parse(f"import os; {generator.choice(NEUTRAL_STATEMENTS)}").body
    index = generator.randrange(len(scope.body) + 1)
    scope.body[index:index] = statements


def extract_constant(tree, generator):
    statements = [node for node in tree.body if isinstance(node, ast.Assign | ast.FunctionDef)]
    nodes = [node for statement in statements for node in ast.walk(statement)]
    if constants := [node for node in nodes if isinstance(getattr(node, "value", None), float)]:
        constant, name = generator.choice(constants), f"CONSTANT_{generator.getrandbits(32)}"
        tree.body.insert(0, ast.parse(f"{name} = {constant.value}").body[0])
        constant.__class__, constant.id = ast.Name, name
        del constant.value


def swap_operands(tree, generator):
    mirrors = {ast.GtE: ast.LtE, ast.LtE: ast.GtE, ast.Eq: ast.Eq, ast.NotEq: ast.NotEq}
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and generator.random() < 0.5:
            node.left, node.comparators = node.comparators[0], [node.left]
            node.ops = [mirrors[type(node.ops[0])]()]


def move_rule(tree, generator):
    if rules := [node for node in tree.body if getattr(node, "name", "").startswith("test_")]:
        tree.body.append(tree.body.pop(tree.body.index(generator.choice(rules))))


def refactor_source(files, generator):
    """Apply one edit that preserves behaviour. Unparsing also reformats the file and drops its comments."""
    transform = generator.choice([None, insert_statement, extract_constant, swap_operands, move_rule])
    if transform is None:
        name = generator.choice(re.findall(RENAMEABLE_NAMES, " ".join(files.values())))
        return {file_name: re.sub(rf"\b{name}\b", f"{name}2", text) for file_name, text in files.items()}
    name = generator.choice([*(name for name in files if name.endswith(".py")), "test_study.py"])
    transform(tree := ast.parse(files[name]), generator)
    return files | {name: ast.unparse(tree)}


@pytest.fixture
def locked_files(project, forked_replay, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # an edit may keep a file's size and second
    project.write_study(RULES)
    project.write_files(FILES)
    project.lock()
    return FILES | {"test_study.py": (project.directory / "test_study.py").read_text()}


def run_edited_study(project, files):
    project.write_files(files)
    for path in project.directory.rglob("prereg.runs"):
        path.unlink()
    return project.run().labels


@pytest.mark.parametrize("seed", SEEDS)
def test_changed_verdict_is_never_registered(project, locked_files, seed):
    """A run without the lock tells which verdicts an edit changes."""
    generator, lock_path, change_count = random.Random(seed), project.directory / "prereg.lock", 0
    lock_text = lock_path.read_text()
    for _ in range(10 * VERDICT_CHANGE_COUNT):
        files = mutate_source(refactor_source(locked_files, generator), generator)
        lock_path.unlink(missing_ok=True)
        run_edited_study(project, files)
        verdicts = project.last_run.verdicts.items()
        if ids := [id for id, verdict in verdicts if verdict != "error" and verdict not in LOCKED_LABELS[id]]:
            lock_path.write_text(lock_text)
            labels = run_edited_study(project, files)
            assert [labels[id] for id in ids] == ["error"] * len(ids), files
            if (change_count := change_count + 1) == VERDICT_CHANGE_COUNT:
                break
    assert change_count == VERDICT_CHANGE_COUNT


@pytest.mark.parametrize("seed", SEEDS)
def test_refactoring_keeps_the_registration(project, locked_files, seed):
    generator, files = random.Random(seed), locked_files
    for _ in range(NEUTRAL_RUN_COUNT):
        for _ in range(NEUTRAL_EDITS_PER_RUN):
            files = refactor_source(files, generator)
        assert run_edited_study(project, files) == LOCKED_LABELS, files
