"""Converts the entries of lock formats 1 and 2, and checks the hashes that only they stored."""

import ast
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from depthwall.errors import DepthwallError
from depthwall.publishing import is_credential_file
from depthwall.seeds import digest
from model_arms.questions import Question
from prereg.evaluation.cases import BoundEvidence
from prereg.evaluation.design import describe_default_sampling, hash_tasks
from prereg.evaluation.evaluator import Evaluator
from prereg.evaluation.executors import DryRunExecutor
from prereg.evaluation.exposure_log import UNKNOWN_PRODUCER
from prereg.lock.entries import Entry, LegacyTerms, Terms
from prereg.lock.statements import list_names, list_statements, parse_normalized

_FORMAT1_SETTINGS = ("greedy", "thinking", "thinking_budget", "answer_budget", "code", "labels")
# Format 2 left these out of its hashes.
_SECRET_NAME = re.compile(r"(?i)(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE)|CREDENTIALS?|AUTH)(_|$)")
_SMALL_NUMBER = re.compile(r"\s*[-+]?\d{0,3}([./]\d+)?\s*")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]*@")


def convert_entries(line: dict[str, Any], parts: dict[str, Any]) -> Iterator[tuple[Entry, bool]]:
    """Yield each entry of an old line, and whether it belongs to this study. Adds its designs to `parts`."""
    if "format_1" in line:
        yield from _convert_format1(line["format_1"], line.get("holds"), parts)
        return
    entry = line["entry"] | {"sha256": line["sha256"]}
    entry["seen"] = {UNKNOWN_PRODUCER: entry["seen"]} if entry["seen"] else {}
    if terms := entry["terms"]:
        if addresses := set(terms["text"]) - parts.keys():
            raise DepthwallError(
                f"the code of {entry['id']} was edited by hand; expected the hash {min(addresses)}"
            )
        code = {parts[address]["name"]: parts[address]["lines"] for address in terms["text"]}
        legacy_terms = terms | {"statements": _group_by_module(code, ":")}
        entry["terms"] = terms | {"files": None, "legacy": legacy_terms}
    yield Entry.model_validate(entry), True


def _convert_format1(lock: Any, ids: list[str] | None, parts: dict[str, Any]) -> Iterator[tuple[Entry, bool]]:
    """A study that was split keeps the whole chain in each directory, with the `ids` that belong there."""
    previous_hash: str | None = None
    terms_by_id: dict[str, Any] = {}
    for entry in lock["entries"]:
        id, sha256 = entry["id"], entry["sha256"]
        is_active = ids is None or id in ids
        stored_terms = entry["terms"] if is_active else None
        hashes = stored_terms["design"] if stored_terms else {}
        designs = {address: lock["designs"].get(address) for address in hashes.values()}
        content = {key: value for key, value in entry.items() if key != "sha256"}
        if sha256 != digest(previous_hash, content) or any(digest(designs[key]) != key for key in designs):
            raise DepthwallError(f"the entry for {id} was edited by hand; expected the hash {sha256}")
        parts |= {address: _convert_format1_design(design) for address, design in designs.items()}
        terms, changes = None, ["removed"]
        if stored_terms:
            legacy = LegacyTerms(statements=_group_by_module(stored_terms["rule"], "."), design_hashes=hashes)
            rule = [line for lines in stored_terms["rule"].values() for line in lines]
            terms = Terms(statement=stored_terms["statement"], design=hashes, rule=rule, legacy=legacy)
            changes = ["restored"]
            if previous_terms := terms_by_id.get(id):
                keys = ("statement", "rule_sha256", "design")
                changes = [key.partition("_")[0] for key in keys if previous_terms[key] != stored_terms[key]]
        parents = [previous_hash] if previous_hash else []
        yield Entry(**entry | {"terms": terms, "after": parents, "changed": changes}), is_active
        previous_hash, terms_by_id[id] = sha256, stored_terms


def _convert_format1_design(design: dict[str, Any]) -> dict[str, Any]:
    conditions = [
        {"condition": name, "settings": {key: fields[key] for key in _FORMAT1_SETTINGS}, **fields}
        for name, fields in design["conditions"].items()
    ]
    return design | {"conditions": conditions}


def _group_by_module(code: Mapping[str, list[str]], separator: str) -> dict[str, list[str]]:
    statements: dict[str, list[str]] = {}
    for label, lines in code.items():
        module = re.split(r"[./]", label.rpartition(separator)[0])[-1]
        statements.setdefault(module, []).append("\n".join(lines))
    return statements


def hash_format1_design(evaluator: Evaluator, bound: BoundEvidence) -> str:
    def get_settings(question: Question) -> dict[str, Any]:
        settings = {key: getattr(question, key) for key in _FORMAT1_SETTINGS}
        return settings | {"labels": " ".join(question.labels)}

    executor, conditions = DryRunExecutor(), {}
    state, _ = evaluator.dry_run(bound, executor, run_measure_jobs=False)
    for (condition, _), queries in executor.queries.items():
        questions = [query.question for query in queries]
        requests = [
            (question.prompt, question.seed, question.sample, get_settings(question))
            for question in questions
        ]
        conditions[condition] = get_settings(questions[0]) | {
            "questions": len(questions),
            "samples": len({question.sample for question in questions}),
            "first_prompt": questions[0].prompt,
            "questions_sha256": digest(requests),
        }
    design = {"seed": state.seed, "cells": state.design.get("cells", []), "tasks_sha256": hash_tasks(state)}
    sampling = {"sampling": describe_default_sampling()} if conditions else {}
    return digest({**design, "conditions": conditions, **sampling})


def list_changed_statements(terms: Terms, sources: Mapping[Path, bytes]) -> list[str]:
    """Return the locked statements that were edited, and the new ones that rebind or mutate their names."""
    assert terms.legacy
    modules, labels = terms.legacy.statements, []
    for module in dict.fromkeys([*modules, *(path.stem for path in sources)]):
        locked_source = "\n".join(modules.get(module, []))
        tree, locked_statements = parse_normalized(locked_source), list_statements([locked_source])
        statements = list_statements(text for path, text in sources.items() if path.stem == module)
        if terms.is_partial and _reads_odds_ratio(tree):
            labels.append("odds_ratio, which is now the factor by which the odds rise and no longer fall")
        # Format 1 did not store imports, so a name that its code only reads is protected too.
        locked_names = {*modules, *(list_names(tree) if terms.is_partial else ())}
        for statement in locked_statements:
            locked_names.update(() if statement.node_type is ast.Expr else statement.names)
            labels += [] if statement in statements else [f"{module}: {statement.label}"]
        for statement in statements:
            is_exempt = statement.node_type is ast.Import and (terms.is_partial or statement.label in modules)
            if statement not in locked_statements and statement.names & locked_names and not is_exempt:
                labels.append(f"{module}: {statement.label}")
    return list(dict.fromkeys(labels))


def _reads_odds_ratio(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("report"):
        return False
    children = ast.iter_child_nodes(node)
    return getattr(node, "attr", "") == "odds_ratio" or any(map(_reads_odds_ratio, children))


def list_changed_inputs(legacy: LegacyTerms, root: Path, get_option: Callable[[str], object]) -> list[str]:
    """Return the locked data files, environment variables and options whose values differ."""
    data_files = [name for name in legacy.files if not name.endswith(".py")]
    names = [name for name in data_files if _hash_file(root / name) != legacy.files[name]]
    for name, hashes in legacy.outside_files.items():  # stored by base name only
        patterns = (name, f"*/{name}")
        paths = [path for parent in root.parents[:2] for pattern in patterns for path in parent.glob(pattern)]
        if paths and not any(_hash_file(path) in hashes for path in paths):
            names.append(name)
    values: dict[str, str | None] = {name: os.environ.get(name) for name in legacy.variables}
    for name in legacy.options:
        with suppress(ValueError):
            if isinstance(value := get_option(name), str | int | float | None):
                values[name] = repr(repr(value))
    for name, text in values.items():
        sha256 = "absent" if text is None else digest(_URL_CREDENTIALS.sub("", text))[:32]
        if (legacy.variables | legacy.options)[name] not in (sha256, "secret"):
            names.append(name)
    return names


def _hash_file(path: Path) -> str:
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        return "absent"
    content = path.read_bytes()
    if is_credential_file(path):
        lines = content.decode("latin-1").splitlines()
        settings = [
            (name, _URL_CREDENTIALS.sub("", value))
            for name, _, value in (line.removeprefix("export ").partition("=") for line in lines)
            if value and (_SMALL_NUMBER.fullmatch(value) or not _SECRET_NAME.search(name.strip()))
        ]
        return digest(settings)[:32]
    is_text = b"\0" not in content and len(content) <= 32 << 20
    return hashlib.sha256(content.replace(b"\r\n", b"\n") if is_text else content).hexdigest()[:32]
