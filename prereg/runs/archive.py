"""The bundle format: a zip of the report, the studies' files, and the run's part of the store."""

import json
import shutil
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import batched, groupby
from pathlib import Path, PureWindowsPath
from typing import IO

from depthwall.errors import DepthwallError
from model_arms.store import Store

BUNDLE_FORMAT = 1
MANIFEST_MEMBER = "depthwall-bundle.json"
REPORT_MEMBER = "report.json"
STORE_MEMBER = "store.jsonl"
"""One `[kind, key, text]` line per stored text. Unlike a database file, it is safe to read when untrusted."""
PROJECT_DIRECTORY = "project"
"""The studies' files have the same paths under this directory as under the project root."""
MAX_UNPACKED_BYTES = 8 << 30
MAX_FILE_COUNT = 50_000
_COMMIT_BATCH_SIZE = 5_000
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
)


def is_contained_path(name: str) -> bool:
    """Return whether a path stays inside the directory that it is joined to, on any operating system."""
    path = PureWindowsPath(name)
    return not (path.anchor or "\0" in name or ".." in path.parts or any(":" in part for part in path.parts))


def is_bundle(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return MANIFEST_MEMBER in archive.namelist()
    except OSError, ValueError, NotImplementedError, zipfile.BadZipFile:
        return False


def write_archive(
    file: IO[bytes], members: Mapping[str, Iterable[bytes]], ignored_modules: list[str]
) -> None:
    """Members have no date, owner or mode, so the same run always gives the same bytes."""
    manifest = json.dumps({"format": BUNDLE_FORMAT, "ignored_modules": ignored_modules}).encode()
    with zipfile.ZipFile(file, "w") as archive:
        for name, chunks in {MANIFEST_MEMBER: [manifest], **members}.items():
            entry = zipfile.ZipInfo(name)
            entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
            with archive.open(entry, "w", force_zip64=name == STORE_MEMBER) as member:
                member.writelines(chunks)


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except _CORRUPTION_ERRORS as error:
        raise DepthwallError(
            f"{path}: the bundle is corrupt: {error}; expected the output of `depthwall bundle`"
        ) from error


def unpack_files(path: Path, output_directory: Path) -> list[str]:
    """Extract all but the store, and return the manifest's ignored modules. No symlink is created."""
    with _open_archive(path) as archive:
        names, size = archive.namelist(), sum(member.file_size for member in archive.infolist())
        if size > MAX_UNPACKED_BYTES or len(names) > MAX_FILE_COUNT:
            raise DepthwallError(
                f"{path}: it unpacks to {size:,} bytes in {len(names):,} files;"
                f" expected at most {MAX_UNPACKED_BYTES:,} bytes and {MAX_FILE_COUNT:,} files"
            )
        if size > shutil.disk_usage(output_directory).free:
            raise DepthwallError(
                f"{path}: unpacking needs {size >> 20:,} MB free; expected that much space"
                f" in {output_directory.parent}"
            )
        for name in names:
            if not is_contained_path(name):
                raise DepthwallError(
                    f"{path}: the member {name!r} would be written outside the bundle"
                    "; expected a relative path without '..'"
                )
        if MANIFEST_MEMBER not in names:
            raise DepthwallError(
                f"{path}: this zip is not a depthwall bundle; expected the member {MANIFEST_MEMBER}"
            )
        manifest = json.loads(archive.read(MANIFEST_MEMBER))
        if manifest["format"] != BUNDLE_FORMAT:
            raise DepthwallError(
                f"{path}: the bundle has format {manifest['format']!r}; expected {BUNDLE_FORMAT}"
            )
        project_names = [name for name in names if name.startswith(f"{PROJECT_DIRECTORY}/")]
        archive.extractall(output_directory, [REPORT_MEMBER, *project_names])
        return list(map(str, manifest.get("ignored_modules", [])))


def encode_store_line(kind: str, key: str, text: str) -> bytes:
    return json.dumps([kind, key, text]).encode() + b"\n"


def unpack_store(path: Path, output_directory: Path, excluded_kinds: Collection[str] = ()) -> Path | None:
    """Create a store from the bundle's texts and return its directory, or None if the bundle has none."""
    with _open_archive(path) as archive:
        if STORE_MEMBER not in archive.namelist():
            return None
        with archive.open(STORE_MEMBER) as lines, Store(output_directory) as store:
            all_rows = (row for row in map(json.loads, lines) if row[0] not in excluded_kinds)
            for kind, rows in groupby(all_rows, key=lambda row: str(row[0])):
                for batch in batched(rows, _COMMIT_BATCH_SIZE, strict=False):
                    store.put_many(kind, {str(key): str(text) for _, key, text in batch})
    return output_directory
