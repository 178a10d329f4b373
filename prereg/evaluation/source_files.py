"""Finds a study's own Python files: its tests, conftest.py files and the local modules that they import."""

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

from depthwall.errors import DepthwallError
from prereg.evaluation.cases import Case
from prereg.evaluation.library_files import BUILT_IN_STUDIES, is_library


class SourceFiles:
    def __init__(self, directory: Path, project_root: Path, entry_files: Iterable[Path]) -> None:
        """`entry_files` are the study's test files and each conftest.py that applies to them."""
        self.directory, self.is_built_in = directory, directory.is_relative_to(BUILT_IN_STUDIES)
        self.roots = [directory] if self.is_built_in else [directory.parent, project_root]
        self.contents: dict[Path, bytes] = {}
        self._trees: dict[Path, ast.Module] = {}
        self._module_count, self._loaded_modules = 0, list[tuple[ModuleType, bytes]]()
        for path in entry_files:
            self._load_file(path.resolve())

    def list_project_files(self) -> list[Path]:
        """Return the files that move with the study. Others, such as an editable package's, do not."""
        return sorted(path for path in self.contents if any(map(path.is_relative_to, self.roots)))

    def list_loaded_modules(self) -> list[tuple[ModuleType, bytes]]:
        """Return each imported module of the study with its source."""
        if self._module_count != len(sys.modules):  # a sequential run asks at each look
            file_names = tuple(path.name for path in self.contents)
            self._module_count, self._loaded_modules = len(sys.modules), []
            for module in list(sys.modules.values()):
                file_name = str(getattr(module, "__dict__", {}).get("__file__"))
                if file_name.endswith(file_names) and (path := Path(file_name).resolve()) in self.contents:
                    self._loaded_modules.append((module, self.contents[path]))
        return self._loaded_modules

    def find_rule(self, case: Case) -> ast.FunctionDef:
        code = case.function.__code__
        tree = self._trees.get(Path(code.co_filename).resolve())
        for node in ast.walk(tree) if tree else ():
            if isinstance(node, ast.FunctionDef):
                first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
                if first_line == code.co_firstlineno:
                    return node
        raise DepthwallError(
            f"The rule of {case.id} is defined in {code.co_filename}; expected one of the study's own files"
        )

    def has_assertion(self, case: Case) -> bool:
        """Return whether the rule, or any helper of the study, contains a statement that can refute."""
        helpers = (node for tree in self._trees.values() for node in tree.body)
        scopes = [
            self.find_rule(case),
            *(node for node in helpers if not str(getattr(node, "name", "")).startswith("test")),
        ]
        nodes = (node for scope in scopes for node in ast.walk(scope))
        return any(
            isinstance(node, ast.Assert | ast.Raise) or getattr(node, "attr", "") == "fail" for node in nodes
        )

    def check_definitions(self, cases: Sequence[Case]) -> None:
        """Raise for a prediction that pytest does not collect, or a definition that a later one replaces."""
        rule_names = {case.function.__name__ for case in cases}
        for path, tree in self._trees.items():
            functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
            last_definitions = {node.name: node for node in functions}
            is_test_file = path.parent == self.directory and (
                path.match("test_*.py") or path.match("*_test.py")
            )
            for node in functions:
                decorators = {
                    ast.unparse(getattr(decorator, "func", decorator)).rpartition(".")[2]
                    for decorator in node.decorator_list
                }
                location = f"{path.name}:{node.lineno}"
                if decorators & {"prediction", "evidence"} and last_definitions[node.name] is not node:
                    raise DepthwallError(
                        f"{location}: {node.name} is defined again in the file; expected unique names"
                    )
                if is_test_file and "prediction" in decorators and node.name not in rule_names:
                    raise DepthwallError(
                        f"{location}: pytest does not collect {node.name}; expected the prefix test_"
                    )

    def _load_file(self, path: Path) -> None:
        is_inside = path.is_relative_to(self.directory)
        if path in self.contents or not path.is_file() or (not is_inside and is_library(str(path))):
            return
        try:
            self.contents[path] = path.read_bytes()
        except PermissionError:  # `verify` denies access to a git-ignored module, and imports a placeholder
            return
        self._trees[path] = ast.parse(self.contents[path])
        if is_inside:
            self._load_file(path.with_name("__init__.py"))
        for name, level in _list_imports(self._trees[path]):
            names = name.split(".")
            root = path.parents[level - 1] if level else _find_import_root(names[0], path.parent)
            for count in range(1, len(names) + 1):
                for module_file in ("/__init__.py", ".py") if root else ():
                    self._load_file(Path(f"{root}/{'/'.join(names[:count])}{module_file}").resolve())


def _list_imports(tree: ast.Module) -> Iterator[tuple[str, int]]:
    """Yield each dotted name that may be an imported module, with its number of leading dots."""
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                yield from ((alias.name, 0) for alias in node.names)
            case ast.ImportFrom():
                yield from (
                    (f"{node.module or ''}.{alias.name}".lstrip("."), node.level) for alias in node.names
                )
            case ast.Assign(targets=[ast.Name(id="pytest_plugins")]):
                yield from (
                    (str(child.value), 0) for child in ast.walk(node.value) if isinstance(child, ast.Constant)
                )


def _find_import_root(name: str, importer_directory: Path) -> Path | None:
    """Return the directory from which the top-level module `name` is imported."""
    candidates = (importer_directory / f"{name}.py", importer_directory / name / "__init__.py")
    if str(importer_directory) in sys.path and any(path.is_file() for path in candidates):
        return importer_directory
    try:
        spec = importlib.util.find_spec(name)
    except ImportError, ValueError:
        return None
    locations = spec and [
        *(spec.submodule_search_locations or []),
        *([spec.origin] if spec.has_location else []),
    ]
    return Path(str(locations[0])).parent if locations else None
