"""Opens a report or a bundle, and locates its store and its studies."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from depthwall.errors import DepthwallError
from model_arms.store import Store
from prereg.document import RunReport, load_report
from prereg.evaluation.library_files import BUILT_IN_STUDIES
from prereg.runs import archive

_ZIP_MAGIC = b"PK"


@dataclass(eq=False)
class OpenRun:
    path: Path
    document: RunReport
    studies: dict[str, Path]
    """The directory of each of `document.studies` that was found."""
    _find_store: Callable[[], Path | None]
    bundle_directory: Path | None = None
    """The temporary directory into which a bundle was unpacked."""
    ignored_modules: list[str] = field(default_factory=list)
    """The git-ignored modules that a bundle's studies import, and that it omits."""
    project_roots: Sequence[Path] = ()
    """The directories in which a report may have been run."""

    @cached_property
    def store(self) -> Path | None:
        """The store's directory, if it is available. A bundle's store is unpacked on first access."""
        return self._find_store()

    @property
    def report_path(self) -> Path:
        return self.bundle_directory / archive.REPORT_MEMBER if self.bundle_directory else self.path


@contextmanager
def open_run(path: str | Path, store: str | Path | None = None) -> Iterator[OpenRun]:
    """Open a run without executing any of its study's code.

    Args:
        path: A JSON report or a bundle.
        store: The store's directory. By default, the one that the report names or the bundle contains.

    Returns:
        A context manager for the run. A bundle's unpacked directories are deleted when it exits.
    """
    path, store_directory = Path(path), Path(store) if store else None
    if store_directory and not Store.exists(store_directory):
        raise DepthwallError(
            f"--store {store_directory} contains no store; expected the directory that a run's --store named"
        )
    if not _is_zip(path):
        report = load_report(path)
        roots = [*path.resolve().parents[:3], Path.cwd()]
        # A study with its own settings file is its project's root, and may have been run from above it.
        for study in report.studies.values():
            roots += _join_to_roots([roots[0], Path.cwd()], study.path_from_working_directory)
        studies = _find_studies(report, [*roots, BUILT_IN_STUDIES])
        yield OpenRun(
            path, report, studies, lambda: store_directory or _find_store(report, roots), project_roots=roots
        )
        return
    with TemporaryDirectory(prefix="depthwall-") as temporary_directory:
        directory = Path(temporary_directory).resolve()
        ignored_modules = archive.unpack_files(path, directory)
        report_path = directory / archive.REPORT_MEMBER
        try:
            report = load_report(report_path)
        except DepthwallError as error:
            raise DepthwallError(str(error).replace(str(report_path), str(path))) from None
        yield OpenRun(
            path,
            report,
            _find_studies(report, [directory / archive.PROJECT_DIRECTORY]),
            lambda: store_directory or archive.unpack_store(path, directory / "store"),
            directory,
            ignored_modules,
        )


def _is_zip(path: Path) -> bool:
    """The magic number identifies a truncated bundle, which would otherwise be reported as invalid JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC or zipfile.is_zipfile(file)


def _join_to_roots(roots: Sequence[Path], name: str | None) -> list[Path]:
    """A report is untrusted, so a path in it must stay inside `roots`."""
    return [root / name for root in roots] if name and archive.is_contained_path(name) else []


def _find_store(report: RunReport, roots: Sequence[Path]) -> Path | None:
    """Return the first candidate store that contains the run's tasks."""
    task_keys = [  # only tasks that have records are stored, and a sequential design leaves most unused
        result.tasks[task]
        for result in report.evidence.values()
        for task in result.get_column("task")[:1]
        if task in result.tasks
    ]
    for directory in filter(Store.exists, _join_to_roots(roots, report.provenance.store)):
        with Store(directory) as store:
            if not task_keys or store.get_many("task", task_keys):
                return directory
    return None


def _find_studies(report: RunReport, roots: Sequence[Path]) -> dict[str, Path]:
    """For each study, choose the candidate directory whose tests mention the most of its predictions."""
    directories = {}
    for name, study in report.studies.items():
        ids = {id.partition("[")[0] for id in report.get_study_predictions(name)}
        match_counts = {
            directory: sum(id in source for id in ids)
            for directory in _join_to_roots(roots, study.folder)
            if "prediction" in (source := _read_test_source(directory))
        }
        if match_counts:
            directories[name] = max(match_counts, key=match_counts.__getitem__)
    return directories


def _read_test_source(directory: Path) -> str:
    paths = (path for pattern in ("test_*.py", "*_test.py") for path in directory.glob(pattern))
    return "".join(path.read_text(encoding="utf-8", errors="replace") for path in paths if path.is_file())
