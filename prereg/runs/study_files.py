"""Finds the files that a study uses, from its imports and string literals, without running it."""

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from depthwall.publishing import is_credential_file, list_publishable_files, load_ignore_rules
from prereg.document import StudyResult
from prereg.evaluation.library_files import BUILT_IN_STUDIES
from prereg.lock.lockfile import LOCK_FILE_NAME, RUN_LOG_FILE_NAME

LOCK_FILES = (LOCK_FILE_NAME, RUN_LOG_FILE_NAME)
_PYTEST_CONFIG_FILES = ("pytest.ini", "pytest.toml")
_SHARED_CONFIG_FILES = ("pyproject.toml", "tox.ini", "setup.cfg")
_LIBRARY_DIRECTORY = BUILT_IN_STUDIES.parent
_MAX_PATH_LENGTH = 200
# A pattern needs a literal suffix or directory, or every f-string would match every file.
_SPECIFIC_PATTERN = re.compile(r"[^*]*|.*\.\w+|[^*]+/.*")


@dataclass
class StudyFiles:
    used_paths: set[Path] = field(default_factory=set)
    unused_paths: set[Path] = field(default_factory=set)
    """The publishable files in the study's directory to which its code does not refer."""
    excluded_paths: set[Path] = field(default_factory=set)
    """The files to which its code refers, but which are git-ignored, hidden or outside the project."""
    ignored_modules: list[str] = field(default_factory=list)
    """The import names of the excluded Python files."""


def list_data_files(study: StudyResult, directory: Path, root: Path) -> list[Path]:
    """List the study's item files and logs within `root`. The report that names them is untrusted."""
    paths = (Path(os.path.normpath(directory / name)) for name in study.data_files)
    return [path for path in paths if os.path.isfile(path) and _is_visible(path, root)]  # noqa: PTH113


def select_study_files(directory: Path, root: Path) -> StudyFiles:
    """Follow references from the study's test files. `directory` and `root` must be resolved."""
    root = directory if directory.is_relative_to(_LIBRARY_DIRECTORY) else root
    ancestors = [path for path in (directory, *directory.parents) if path.is_relative_to(root)]
    publishable_paths, is_ignored = set(list_publishable_files(directory)), load_ignore_rules(root)
    files = StudyFiles(used_paths={directory / name for name in LOCK_FILES if (directory / name).is_file()})
    module_directories = {
        path.parent for path in publishable_paths if path.suffix == ".py"
    }  # for `sys.path` edits
    pending_files = [(path, "") for path in _list_entry_points(ancestors)]
    while pending_files:
        path, module_name = pending_files.pop()
        if path in files.used_paths or path in files.excluded_paths:
            continue
        is_in_study = path.is_relative_to(directory)
        is_in_project = path.is_relative_to(root) and _is_visible(path, root)
        if not is_in_project or (path not in publishable_paths if is_in_study else is_ignored(path)):
            files.excluded_paths.add(path)
            files.ignored_modules += filter(None, [module_name])
            continue
        files.used_paths.add(path)
        if path.suffix == ".py":
            search_path = [path.parent, *ancestors, root / "src", *module_directories]
            pending_files += _find_references(path, search_path, publishable_paths)
    files.unused_paths = publishable_paths - files.used_paths - files.excluded_paths
    return files


def _is_visible(path: Path, root: Path) -> bool:
    target = path.resolve()
    return (
        target.is_relative_to(root)
        and not is_credential_file(target)
        and not any(part.startswith(".") for part in target.relative_to(root).parts)
    )


def _list_entry_points(ancestors: list[Path]) -> Iterator[Path]:
    yield from (path for pattern in ("test_*.py", "*_test.py") for path in ancestors[0].glob(pattern))
    for directory in ancestors:
        for name in ("conftest.py", "__init__.py", *_PYTEST_CONFIG_FILES, *_SHARED_CONFIG_FILES):
            path = directory / name
            if path.is_file() and (name not in _SHARED_CONFIG_FILES or b"pytest" in path.read_bytes()):
                yield path


def _find_references(
    path: Path, search_path: list[Path], candidates: set[Path]
) -> Iterator[tuple[Path, str]]:
    """Yield each file to which a module refers, with its absolute import name if it has one."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError, ValueError:
        return
    patterns = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                for alias in aliases:
                    yield from _resolve_module(alias.name, search_path)
            case ast.ImportFrom(module, aliases, level):
                bases = list(path.parents[level - 1 : level]) if level else search_path
                for alias in aliases:
                    modules = _resolve_module(f"{module or ''}.{alias.name}".lstrip("."), bases)
                    yield from ((file, "" if level else name) for file, name in modules)
            case ast.expr():
                patterns.add(_to_glob_pattern(node).removeprefix("*/"))
    for pattern in patterns:
        if not (0 < len(pattern) < _MAX_PATH_LENGTH and pattern.isprintable() and Path(pattern).name):
            continue
        if all(part.isidentifier() for part in pattern.split(".")):  # as in `pytest_plugins`
            yield from ((file, "") for file, _ in _resolve_module(pattern, search_path))
        files = (Path(os.path.normpath(base / pattern)) for base in search_path)
        yield from ((file, "") for file in files if os.path.isfile(file))  # noqa: PTH113
        if _SPECIFIC_PATTERN.fullmatch(pattern) and {".", "/"} & set(pattern):
            yield from ((file, "") for file in candidates if file.match(pattern))


def _resolve_module(name: str, search_path: list[Path]) -> Iterator[tuple[Path, str]]:
    parts = name.split(".")
    for base in search_path:
        if (base / "prereg").resolve() == _LIBRARY_DIRECTORY:  # the reader has depthwall's own packages
            continue
        for length in range(1, len(parts) + 1):
            stem = base.joinpath(*parts[:length])
            files = (stem.with_name(f"{stem.name}.py"), stem / "__init__.py")
            yield from ((file, ".".join(parts[:length])) for file in files if file.is_file())


def _to_glob_pattern(node: ast.expr) -> str:
    """Return the paths that an expression may denote, with `*` for each part that is computed."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(values):
            return "".join(map(_to_glob_pattern, values))
        case ast.BinOp(left, ast.Div() | ast.Add() as operator, right):
            separator = "/" if isinstance(operator, ast.Div) else ""
            return f"{_to_glob_pattern(left)}{separator}{_to_glob_pattern(right)}"
        case ast.Call(ast.Name("Path"), [argument]):
            return _to_glob_pattern(argument)
        case ast.Call(ast.Attribute(parent, "iterdir" | "glob"), arguments):
            return f"{_to_glob_pattern(parent)}/{_to_glob_pattern(arguments[0]) if arguments else '*'}"
    return "*"
