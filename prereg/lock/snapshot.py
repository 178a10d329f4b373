"""The snapshot of a study: the text of its Python sources, and a hash of each other file."""

import difflib
import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path

from depthwall.publishing import SecretScanner, list_publishable_files, load_ignore_rules
from depthwall.seeds import digest
from prereg.evaluation.source_files import SourceFiles
from prereg.lock.entries import Address, Terms
from prereg.lock.lockfile import LOCK_FILE_NAME, RUN_LOG_FILE_NAME, Lock
from prereg.lock.statements import find_dependencies, split_words

MAX_FILE_COUNT, MAX_TOTAL_BYTES = 2000, 64 << 20
"""The smallest files are hashed up to these limits, which bound the time of each run's check."""
_DIRECTORY, _IGNORED = "directory", "ignored"
_CONFIG_FILE_NAMES = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini")

type Edits = dict[Path, str | None]
"""Each changed file, with its locked text if the lock has it."""


def take_snapshot(source: SourceFiles, lock: Lock) -> tuple[dict[str, Address], Address]:
    """Return the values of `Terms.sources` and `Terms.files`."""
    directory, scanner, sources, files = source.directory, SecretScanner(), {}, {}
    for path in source.list_project_files():
        if _is_ignored(path):
            files[_hash_name(path, directory)] = _IGNORED
        else:
            text = scanner.redact_secrets(decode_source(source.contents[path]))
            sources[_get_relative_name(path, directory)] = lock.add_part(text)
    excluded_names = (LOCK_FILE_NAME, RUN_LOG_FILE_NAME, *_CONFIG_FILE_NAMES)
    paths = {path for path in list_publishable_files(directory) if path.name not in excluded_names}
    sizes = sorted((path.stat().st_size, path) for path in paths - source.contents.keys())
    total_bytes = 0
    for size, path in sizes[:MAX_FILE_COUNT]:
        if (total_bytes := total_bytes + size) <= MAX_TOTAL_BYTES:
            files[_hash_name(path, directory)] = _hash_file(path)
            parents = path.parents[: len(path.parts) - len(directory.parts) - 1]
            files |= {_hash_name(parent, directory): _DIRECTORY for parent in parents}
    return sources, lock.add_part(files)


def load_sources(terms: Terms, lock: Lock, directory: Path) -> dict[Path, str]:
    return {Path(os.path.normpath(directory / name)): lock.parts[key] for name, key in terms.sources.items()}


def find_edits(terms: Terms, source: SourceFiles, lock: Lock, data_files: Collection[Path]) -> Edits:
    """Compare the study with a snapshot. `data_files` are skipped, because the design covers them."""
    if terms.files is None:
        return {}
    directory, files = source.directory, lock.parts[terms.files]
    locked_texts, edits = load_sources(terms, lock, directory), dict[Path, str | None]()
    for path, locked_text in locked_texts.items():
        text = _read_source(path)
        if text != locked_text and SecretScanner().redact_secrets(text) != locked_text:
            edits[path] = locked_text
    for path in source.list_project_files():
        if path not in locked_texts and _hash_name(path, directory) not in files:
            edits[path] = None
    directories = [directory]
    while directories:
        for path in directories.pop().iterdir():
            sha256 = files.get(_hash_name(path, directory), _IGNORED)
            if sha256 == _DIRECTORY and path.is_dir():
                directories.append(path)
            elif sha256 != _IGNORED and path.resolve() not in data_files and _hash_file(path) != sha256:
                edits[path] = None
    return edits


def list_edited_dependencies(name: str, edits: Edits, source: SourceFiles) -> list[str]:
    """Return the edited statements and files to which the function `name` refers, directly or not."""
    texts = {path: SecretScanner().redact_secrets(_read_source(path)) for path in source.contents}
    locked_texts = texts | {path: text or "" for path, text in edits.items()}
    statements, words = find_dependencies(name, texts.values())
    changed_statements = statements ^ find_dependencies(name, locked_texts.values())[0]
    labels = sorted({statement.label for statement in changed_statements})
    for path in sorted(edits.keys() - texts.keys()):
        file_name = _get_relative_name(path, source.directory)
        if any(split_words(Path(part).stem) <= words for part in file_name.split("/") if part != ".."):
            labels.append(file_name)
    return labels


def format_diff(edits: Edits, directory: Path) -> Iterator[str]:
    """Yield the lines of a unified diff. It shows no secret, and only the name of a data or ignored file."""
    scanner = SecretScanner()
    for path, locked_text in sorted(edits.items()):
        name = _get_relative_name(path, directory)
        if locked_text is not None or (path.suffix == ".py" and not _is_ignored(path)):
            lines = (locked_text or "").splitlines(), scanner.redact_secrets(_read_source(path)).splitlines()
            yield from difflib.unified_diff(*lines, f"locked/{name}", f"current/{name}", n=1, lineterm="")
        else:
            yield f"Files locked/{name} and current/{name} differ"


def create_overlay(source: Path, target: Path, files: Mapping[Path, str | None]) -> None:
    """Mirror the directory `source` at `target` with symbolic links, replacing or omitting `files`."""
    target.mkdir(parents=True)
    names = {path.relative_to(source).parts[0] for path in files if path.is_relative_to(source)}
    for path in (source / name for name in names):
        if path not in files:
            create_overlay(path, target / path.name, files)
        elif (text := files[path]) is not None:
            (target / path.name).write_text(text, encoding="utf-8")
    with suppress(PermissionError, FileNotFoundError):
        for path in source.iterdir():
            if path.name not in names and path.name != "__pycache__":
                (target / path.name).symlink_to(path)


def _is_ignored(path: Path) -> bool:
    try:
        return load_ignore_rules(path.parent)(path)
    except PermissionError:  # `verify` cannot read git's configuration
        return True


def _read_source(path: Path) -> str:
    return decode_source(path.read_bytes()) if path.is_file() else ""


def _get_relative_name(path: Path, directory: Path) -> str:
    return path.relative_to(directory, walk_up=True).as_posix()


def _hash_name(path: Path, directory: Path) -> str:
    """Names are hashed so that a lock does not publish a list of unrelated files."""
    return digest(_get_relative_name(path, directory))[:16]


def _hash_file(path: Path) -> str:
    content = path.read_bytes() if path.is_file() else b""
    return hashlib.sha256(content if b"\0" in content else content.replace(b"\r\n", b"\n")).hexdigest()[:32]
