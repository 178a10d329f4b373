"""Prepares a verification, and runs it in a confined process. It runs none of a study's code itself."""

import json
import os
import re
import shutil
import signal
import site
import subprocess
import sys
import zoneinfo
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from pydantic import TypeAdapter, ValidationError

import depthwall
from depthwall.cache import CACHE_VARIABLE, get_cache_root
from depthwall.confinement import UNSUPPORTED_EXIT_STATUS
from depthwall.errors import DepthwallError
from depthwall.publishing import is_secret_name, list_publishable_files
from depthwall.text import escape_unprintable
from prereg.evaluation.paths import find_project_root
from prereg.lock.lockfile import RUN_LOG_FILE_NAME
from prereg.runner.verification.job import VerificationJob
from prereg.runner.verification.result import VerificationResult
from prereg.runs.opening import OpenRun, open_run
from prereg.runs.store_export import export_built_in_run_log, export_replies
from prereg.runs.study_files import list_data_files, select_study_files

_INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "TZ")
# A short word, a number or a server's address may be a study's setting, and cannot be a credential.
_SETTING_VALUE_PATTERN = re.compile(r"[\w.,+-]{0,7}|[\d.]{0,12}|https?://[\w.-]+(:\d+)?(/v\d)?/?")
# The grading sandbox reads /proc. Landlock still denies other processes' environments and memory.
_PROCESS_PATHS = ("/proc", "/bin", "/usr/bin")
_DENIAL_PATTERN = re.compile("Permission|not permitted|KeyError")
_SANDBOX_HINT = (
    "The study ran without the network, your other files and most environment variables."
    " If it needs one of them, see --allow-read, --env and --unconfined."
)


@dataclass(frozen=True)
class Permissions:
    """What the confined process gets in addition to the study's own files."""

    readable_paths: Sequence[Path] = ()
    variable_names: Sequence[str] = ()


def verify_run(
    path: Path, study: Path | None, store: Path | None, roots: Path | None, permissions: Permissions | None
) -> VerificationResult:
    """Verify a report or a bundle. If `permissions` is None, the study's code runs in this process."""
    with open_run(path, store) as run, TemporaryDirectory(prefix="depthwall-") as temporary_directory:
        scratch_directory = Path(temporary_directory, "scratch").resolve()
        directories = {name: _find_study(run, name, study).resolve() for name in run.document.studies}
        job = VerificationJob(
            report_path=run.report_path.resolve(),
            study_directories=directories,
            store_directory=scratch_directory / "replies",
            scratch_directory=scratch_directory,
            timestamp_roots=roots and roots.resolve(),
            ignored_modules=run.ignored_modules or _list_ignored_modules(directories.values()),
        )
        missing_count = export_replies(run, job.store_directory, store)
        run_log = b"".join(export_built_in_run_log(run, directory) for directory in directories.values())
        (job.store_directory / RUN_LOG_FILE_NAME).write_bytes(run_log)
        if permissions is None:
            from prereg.cli.verify_worker import run_job

            result = run_job(job)
        else:
            result = _run_confined(job, _build_policy(run, job, permissions), permissions)
        if missing_count and run.bundle_directory:
            result.failures.append(f"{path.name}: the bundle lacks {missing_count:,} replies of its run")
        return result


def _find_study(run: OpenRun, name: str, explicit_directory: Path | None) -> Path:
    if explicit_directory is None:
        if name not in run.studies:
            raise DepthwallError(
                f"the study {name!r} was not found near the report; expected --study DIRECTORY"
            )
        return run.studies[name]
    candidates = [explicit_directory / name, explicit_directory / "studies" / name]
    return next(
        (directory for directory in candidates if any(directory.glob("test_*.py"))), explicit_directory
    )


def _find_readable_root(directory: Path) -> Path:
    root = find_project_root(directory, directory)
    return directory if Path.home().resolve().is_relative_to(root) else root


def _list_ignored_modules(directories: Iterable[Path]) -> list[str]:
    selections = (select_study_files(directory, _find_readable_root(directory)) for directory in directories)
    return [name for selection in selections for name in selection.ignored_modules]


def _list_project_files(run: OpenRun, name: str, directory: Path) -> Iterator[Path]:
    root = _find_readable_root(directory)
    # A study in an ignored directory is not among its project's files.
    paths = {path for parent in {root, directory} for path in list_publishable_files(parent)}
    # The lock's check applies git's ignore rules too.
    directories = {parent for path in paths for parent in path.parents}
    rule_files = (parent / name for parent in directories for name in (".gitignore", ".git/info/exclude"))
    yield from (path for path in rule_files if path.resolve() == path)
    yield from (path for path in paths if path.resolve().is_relative_to(root))
    yield from list_data_files(run.document.studies[name], directory, root)


def _build_policy(run: OpenRun, job: VerificationJob, permissions: Permissions) -> dict[str, object]:
    readable_paths = [job.report_path, get_cache_root(), *_PROCESS_PATHS, *permissions.readable_paths]
    readable_paths += filter(None, [job.timestamp_roots, *zoneinfo.TZPATH])  # pyHanko loads a time zone
    listable_paths = []
    for name, directory in job.study_directories.items():
        if not (run.bundle_directory and directory.is_relative_to(run.bundle_directory)):
            readable_paths += _list_project_files(run, name, directory)
            listable_paths.append(_find_readable_root(directory))
    writable_paths = list(filter(None, [job.scratch_directory, run.bundle_directory]))
    return {
        "readable": readable_paths,
        "writable": writable_paths,
        "listable": listable_paths,
        "subprocesses": True,
    }


def _build_environment(scratch_directory: Path, variable_names: Sequence[str]) -> dict[str, str]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in (*_INHERITED_VARIABLES, *variable_names)
        or (
            _SETTING_VALUE_PATTERN.fullmatch(value)
            and not is_secret_name(name)
            and not name.startswith("PYTEST_")
        )
    }
    import_paths = [
        Path(path).absolute() for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path
    ]
    if (package_root := Path(depthwall.__file__).parents[1]).name not in ("site-packages", "dist-packages"):
        import_paths.insert(0, package_root)
    return environment | {
        "HOME": str(scratch_directory),
        "GIT_CONFIG_NOSYSTEM": "1",
        "TMPDIR": str(scratch_directory),
        "PYTHONPATH": os.pathsep.join(map(str, import_paths)),
        "PYTHONUSERBASE": site.getuserbase(),
        CACHE_VARIABLE: str(scratch_directory / "cache"),
    }


def _run_confined(
    job: VerificationJob, policy: dict[str, object], permissions: Permissions
) -> VerificationResult:
    if os.name != "posix":
        raise DepthwallError(
            f"Cannot confine a study on {sys.platform}; expected Linux, macOS, WSL or --unconfined"
        )
    if get_cache_root().is_dir():
        # The study may read the compiled kernels, but whatever it writes must never be loaded by a later run.
        regenerated_files = shutil.ignore_patterns("compiling", "depthwall_formulas_*")
        shutil.copytree(
            get_cache_root(),
            job.scratch_directory / "cache",
            ignore=regenerated_files,
            copy_function=os.symlink,
        )
    policy_file = job.scratch_directory.with_name("policy.json")
    policy_file.write_text(json.dumps(policy, default=os.path.abspath))
    launcher = [sys.executable, "-P", "-m", "depthwall.confinement", str(policy_file)]
    with TemporaryFile() as output, TemporaryFile() as log:
        with subprocess.Popen(
            [*launcher, "prereg.cli.verify_worker", job.model_dump_json()],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=log,
            cwd=job.scratch_directory,
            env=_build_environment(job.scratch_directory, permissions.variable_names),
            start_new_session=True,
        ) as process:
            try:
                process.wait()
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        log.seek(0)
        try:
            result = TypeAdapter(VerificationResult).validate_json(output.read())
        except ValidationError:
            log_lines = log.read().decode(errors="replace").splitlines()
            raise DepthwallError(_describe_crash(process.returncode, log_lines)) from None
    if result.failures and any(map(_DENIAL_PATTERN.search, result.format_lines())):
        result.notes.append(_SANDBOX_HINT)
    return result


def _describe_crash(exit_status: int, log_lines: Sequence[str]) -> str:
    log_tail = "\n".join(map(escape_unprintable, log_lines[-5:]))
    if exit_status == UNSUPPORTED_EXIT_STATUS:
        return f"this system cannot confine the study ({log_tail}); on a disposable one, pass --unconfined"
    return f"the verification process exited with status {exit_status}:\n{log_tail}\n{_SANDBOX_HINT}"
