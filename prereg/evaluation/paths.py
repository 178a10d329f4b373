"""The default locations of a study's store and reports, which do not depend on the working directory."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from model_arms.store import Store

STORE_DIRECTORY, REPORTS_DIRECTORY = ".depthwall", "reports"
_STORE_LIST_FILE = "other-stores.txt"
_PROJECT_FILES = (
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
    "setup.py",
)


def find_project_root(study_directory: Path, working_directory: Path) -> Path:
    """Return the study's directory if it has a store, and otherwise the root of its project, if any."""
    if {"site-packages", "dist-packages"} & set(study_directory.parts):
        return working_directory
    if Store.exists(study_directory / STORE_DIRECTORY):
        return study_directory
    if roots := _filter_project_roots([study_directory, *study_directory.parents]):
        return roots[0]
    # With no settings file, the first release kept the store where `pytest STUDY` was typed.
    parent = study_directory.parent
    return parent if Store.exists(parent / STORE_DIRECTORY) else study_directory


def list_enclosing_roots(project_root: Path) -> list[Path]:
    """Return `project_root` and the roots of enclosing projects, which may hold earlier results."""
    return [project_root, *_filter_project_roots(project_root.parents)]


def _filter_project_roots(directories: Iterable[Path]) -> list[Path]:
    return [path for path in directories if any((path / name).is_file() for name in _PROJECT_FILES)]


def register_store(project_root: Path, store: Path) -> None:
    """Record a store that was chosen with --store, so that a later lock finds its results."""
    if store not in list_store_directories(project_root):
        with suppress(OSError):  # a study on a read-only disk cannot be locked there either
            (project_root / STORE_DIRECTORY).mkdir(exist_ok=True)
            with (project_root / STORE_DIRECTORY / _STORE_LIST_FILE).open(
                "a", encoding="utf-8", errors="surrogateescape"
            ) as file:
                file.write(f"{store}\n")


def list_store_directories(project_root: Path) -> Iterator[Path]:
    yield project_root / STORE_DIRECTORY
    list_path = project_root / STORE_DIRECTORY / _STORE_LIST_FILE
    if list_path.is_file():
        yield from map(Path, list_path.read_text(encoding="utf-8", errors="surrogateescape").splitlines())
