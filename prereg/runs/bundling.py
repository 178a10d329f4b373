"""Packs a run into one file that is safe to publish."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from depthwall.errors import DepthwallError
from depthwall.files import open_atomically
from depthwall.publishing import SecretScanner
from model_arms.store import Store
from prereg.lock.lockfile import RUN_LOG_FILE_NAME, Lock
from prereg.runs import archive, replies
from prereg.runs.opening import OpenRun, open_run
from prereg.runs.redaction import strip_locations, transform_free_text
from prereg.runs.store_export import export_built_in_run_log, list_run_keys, read_text_batches
from prereg.runs.study_files import LOCK_FILES, list_data_files, select_study_files

_MAX_LISTED_FILES = 8
_DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")


@dataclass
class BundleSummary:
    file_count: int = 0
    reply_count: int = 0
    warnings: list[str] = field(default_factory=list)


def write_bundle(
    report: str | Path, output: str | Path, store: str | Path | None = None, include: Sequence[Path] = ()
) -> BundleSummary:
    """Pack a run's report, study files and stored texts.

    Args:
        report: A JSON report or another bundle.
        output: The file to write. An existing file is replaced only if it is a bundle.
        store: The store's directory. By default, the one that the report names.
        include: More files of the project to pack, such as those whose names the study computes.

    Returns:
        The numbers of files and replies, and warnings about what was omitted.
    """
    output = Path(output)
    if output.is_file() and output.stat().st_size and not archive.is_bundle(output):
        raise DepthwallError(
            f"--output {output} exists and is not a depthwall bundle, so it was not replaced; expected a"
            " new path or an earlier bundle's"
        )
    with open_run(report, store) as run:
        builder = _BundleBuilder(run, [path.resolve() for path in include])
        builder.add_report()
        for name in run.document.studies:
            builder.add_study(name)
        builder.add_store()
        with open_atomically(output, binary=True) as file:
            archive.write_archive(file, builder.members, sorted(builder.ignored_modules))
    return builder.summary


class _BundleBuilder:
    def __init__(self, run: OpenRun, included_files: Collection[Path]) -> None:
        self.run, self.report, self.included_files = run, run.document, included_files
        self.members: dict[str, Iterable[bytes]] = {}
        self.ignored_modules = set(run.ignored_modules)
        self.summary = BundleSummary()
        # Items and replies contain example keys, so they are searched only for the environment's values.
        variables = [name for model in self.report.provenance.models if (name := model.get("api_key_env"))]
        self._source_scanner = SecretScanner(variables)
        self._lock_scanner = SecretScanner(variables, allow_digests=True)
        self._data_scanner = SecretScanner(variables, match_patterns=False)

    def add_report(self) -> None:
        """Only the `prereg` object, since pytest's part has tracebacks and paths. Records are unchanged."""
        report = self.report.model_dump(mode="json")
        transform_free_text(report, lambda text: self._source_scanner.redact_secrets(strip_locations(text)))
        content = json.dumps({"prereg": report}, separators=(",", ":")).encode()
        _reject_secrets("the report", content, self._data_scanner)
        self._warn_of_local_paths("the report", content, self.run.studies.values())
        self.members[archive.REPORT_MEMBER] = [content]

    def add_study(self, name: str) -> None:
        if name not in self.run.studies:
            raise DepthwallError(
                f"{self.run.path}: the directory of the study {name!r} was not found; expected the report in"
                " its project's reports/ directory, or the project as the working directory"
            )
        study, directory = self.report.studies[name], self.run.studies[name].resolve()
        root = [directory, *directory.parents][len(PurePosixPath(study.folder).parts)]
        if study.lock_hash and not Lock.read(directory).truncate_to_hash(study.lock_hash):
            self.summary.warnings.append(
                f"the study {name!r} no longer has the lock of this run, which `verify` needs"
            )
        for path in self.included_files:
            if not path.is_relative_to(root):
                raise DepthwallError(
                    f"--include {path} is outside the project {root}; expected a path under that directory"
                )
        files, data_files = select_study_files(directory, root), list_data_files(study, directory, root)
        paths = {*files.used_paths, *data_files, *self.included_files}
        if self.run.bundle_directory:
            paths |= files.unused_paths
        self.ignored_modules.update(files.ignored_modules)
        excluded_paths = files.excluded_paths | {
            Path(os.path.normpath(directory / name)) for name in study.data_files
        }
        self._warn_of_omissions(excluded_paths - paths, "git-ignored, hidden or outside the project")
        self._warn_of_omissions(files.unused_paths - paths, "the study's code does not refer to them")
        contents = {path: path.read_bytes() for path in paths}
        if run_log := export_built_in_run_log(self.run, directory):
            contents[directory / RUN_LOG_FILE_NAME] = run_log
        for path, content in sorted(contents.items()):
            relative_path = path.relative_to(root).as_posix()
            is_data = path in data_files or path.suffix in _DATA_SUFFIXES
            code_scanner = self._lock_scanner if path.name in LOCK_FILES else self._source_scanner
            _reject_secrets(relative_path, content, self._data_scanner if is_data else code_scanner)
            self._warn_of_local_paths(relative_path, content, [root])
            self.members[f"{archive.PROJECT_DIRECTORY}/{relative_path}"] = [content]
        self.summary.file_count = len(self.members) - 1

    def add_store(self) -> None:
        if self.run.store:
            self.members[archive.STORE_MEMBER] = self._encode_store(self.run.store)
        elif replies.list_reply_records(self.report):
            raise DepthwallError(f"{self.run.path}: its store was not found; expected --store DIRECTORY")

    def _encode_store(self, directory: Path) -> Iterator[bytes]:
        with Store(directory) as store:
            keys_by_kind = list_run_keys(self.report, store)
            for kind, keys in keys_by_kind.items():
                for texts in read_text_batches(store, kind, keys):
                    content = b"".join(archive.encode_store_line(kind, *pair) for pair in texts.items())
                    _reject_secrets(f"a stored {kind}", content, self._data_scanner)
                    self.summary.reply_count += len(texts) if kind == "reply" else 0
                    yield content
        if missing_count := len(keys_by_kind["reply"]) - self.summary.reply_count:
            raise DepthwallError(
                f"{directory} lacks {missing_count:,} replies of this run; expected the run's own --store"
            )

    def _warn_of_omissions(self, paths: Collection[Path], reason: str) -> None:
        names = sorted(path.name for path in paths)
        if len(names) > _MAX_LISTED_FILES:
            names[_MAX_LISTED_FILES:] = [f"and {len(names) - _MAX_LISTED_FILES:,} more"]
        if names:
            self.summary.warnings.append(f"omitted {', '.join(names)} ({reason}; see --include)")

    def _warn_of_local_paths(self, name: str, content: bytes, directories: Iterable[Path]) -> None:
        """A lock or a record may depend on the path, so removing it would change the run."""
        specific_directories = [path for path in (*directories, Path.home()) if len(path.parts) > 2]
        if any(os.fsencode(path) in content for path in specific_directories):
            self.summary.warnings.append(f"{name} contains a local path, and was packed unchanged")


def _reject_secrets(name: str, content: bytes, scanner: SecretScanner) -> None:
    if secrets := scanner.find_secrets(content.decode(errors="replace")):
        raise DepthwallError(
            f"no bundle was written: {name} contains {secrets[0].description}; expected no secret"
        )
