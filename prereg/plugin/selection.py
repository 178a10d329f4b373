"""Converts pytest's items and plugins to cases and studies."""

import inspect
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

import pytest

from depthwall.errors import DepthwallError
from prereg.evaluation.cases import BoundEvidence, Case
from prereg.study import Evidence, Study

_KEYWORD_PATTERN = re.compile(r"[\w:+\-.\[\]\\/]+")
"""An identifier, as `-k` reads one."""


def find_conftests(config: pytest.Config, directory: Path) -> list[ModuleType]:
    """Return the conftest modules that apply to `directory`, nearest first."""
    modules: dict[Path, ModuleType] = {}
    for plugin in config.pluginmanager.get_plugins():
        if isinstance(plugin, ModuleType) and (plugin.__file__ or "").endswith("conftest.py"):
            modules[Path(str(plugin.__file__)).resolve().parent] = plugin
    return [modules[scope] for scope in (directory, *directory.parents) if scope in modules]


def find_studies(module: ModuleType) -> list[Study]:
    return [value for value in vars(module).values() if type(value) is Study]


def get_declared_study(config: pytest.Config, directory: Path, items: Collection[pytest.Function]) -> Study:
    modules = {item.module for item in items} | {
        module
        for module in find_conftests(config, directory)[:1]
        if Path(str(module.__file__)).resolve().parent == directory
    }
    studies = {id(study): study for module in modules for study in find_studies(module)}
    if len(studies) > 1:
        raise DepthwallError(
            f"{directory.name} declares {len(studies)} `Study` objects; expected at most one"
        )
    return next(iter(studies.values()), Study())


def _find_fixture_definitions(item: pytest.Function) -> dict[str, Any]:
    """Return the definitions of an item's fixtures, in pytest's order of precedence."""
    config = item.config
    plugins = [plugin for plugin in config.pluginmanager.get_plugins() if isinstance(plugin, ModuleType)]
    other_plugins = [plugin for plugin in plugins if not (plugin.__file__ or "").endswith("conftest.py")]
    classes = inspect.getmro(item.cls) if item.cls else ()
    definitions: dict[str, Any] = {}
    for scope in [*classes, item.module, *find_conftests(config, item.path.resolve().parent), *other_plugins]:
        for value in vars(scope).values():
            if type(value) is _FIXTURE_TYPE and value.name in item.fixturenames:
                definitions.setdefault(value.name, value)
    return {name: definitions[name] for name in item.fixturenames if name in definitions}


_FIXTURE_TYPE = type(pytest.fixture(lambda: None))


def _format_parameter(value: object, case_id: str) -> str:
    """Return a label for a parameter's value that is the same in every process."""
    if isinstance(value, str | int | float | None):
        return str(value)
    name = None if isinstance(value, PurePath) else getattr(value, "name", None)
    return name if isinstance(name, str) else case_id


def _bind_evidence(evidence: Evidence, parameters: dict[str, Any], case_id: str) -> BoundEvidence:
    if unknown_names := set(evidence.parameters) - parameters.keys():
        raise DepthwallError(
            f"Evidence {evidence.name} takes {min(unknown_names)}; expected lab, model or a parameter"
        )
    values = {name: parameters[name] for name in evidence.parameters}
    label = "-".join(dict.fromkeys(_format_parameter(value, case_id) for value in values.values()))
    return BoundEvidence(evidence, f"{evidence.name}[{label}]" if values else evidence.name, values)


def build_case(item: pytest.Function) -> Case:
    marks = list(item.iter_markers("prediction"))
    if len(marks) > 1:
        raise DepthwallError(f"{item.name} has {len(marks)} @prediction decorators; expected one")
    prediction, callspec = marks[0].args[0], getattr(item, "callspec", None)
    parameters = dict(callspec.params) if callspec else {}
    fixtures = {
        name: definition
        for name, definition in _find_fixture_definitions(item).items()
        if name not in parameters
    }
    return Case(
        id=f"{prediction.id}[{callspec.id}]" if callspec else prediction.id,
        prediction=prediction,
        file=item.path.resolve(),
        function=inspect.unwrap(item.function),
        parameters=parameters,
        fixtures={
            name: inspect.unwrap(definition)
            for name, definition in fixtures.items()
            if not hasattr(definition, "evidence")
        },
        evidence=[
            _bind_evidence(definition.evidence, parameters, callspec.id if callspec else "")
            for definition in fixtures.values()
            if hasattr(definition, "evidence")
        ],
    )


def is_prediction(item: pytest.Item) -> bool:
    return isinstance(item, pytest.Function) and item.get_closest_marker("prediction") is not None


def _collect_items(node: pytest.Item | pytest.Collector) -> Iterator[pytest.Item]:
    if isinstance(node, pytest.Item):
        yield node
    else:
        for child in node.collect():
            yield from _collect_items(child)


def list_test_files(item: pytest.Item) -> list[Path]:
    patterns = item.config.getini("python_files")
    return sorted({item.path, *(path for pattern in patterns for path in item.path.parent.glob(pattern))})


def collect_study(collected_items: list[pytest.Function]) -> list[pytest.Function]:
    """Return every prediction in a study's directory, even those that the command line left out."""
    modules = {item.path: item.getparent(pytest.Module) for item in collected_items}
    first_module = modules[collected_items[0].path]
    assert first_module
    collected_by_path = {(item.path, item.getmodpath()): item for item in collected_items}
    items = []
    for path in list_test_files(collected_items[0]):
        module = modules.get(path) or pytest.Module.from_parent(first_module.parent, path=path)
        for item in _collect_items(module):
            if isinstance(item, pytest.Function) and is_prediction(item):
                items.append(collected_by_path.get((item.path, item.getmodpath()), item))
    return items


def _encode_id_keyword(id: str) -> str:
    return f"[id:{id.lower().encode().hex()}]"


def add_id_keywords(item: pytest.Item, case: Case) -> None:
    item.extra_keyword_matches.update(
        [case.id, _encode_id_keyword(case.id), _encode_id_keyword(case.prediction.id)]
    )


def rewrite_id_keywords(expression: str, cases: Collection[Case]) -> str:
    """`-k` matches parts of names, but an id must select its prediction alone: P1, and not P10."""
    ids = {id.lower() for case in cases for id in (case.id, case.prediction.id)}
    return _KEYWORD_PATTERN.sub(
        lambda match: _encode_id_keyword(match[0]) if match[0].lower() in ids else match[0], expression
    )
