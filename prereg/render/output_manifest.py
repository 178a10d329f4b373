"""A write-up replaces only files that depthwall wrote and that have not been edited since."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from depthwall.errors import DepthwallError
from depthwall.files import write_atomically
from prereg.document.migration import list_format1_chart_names

MANIFEST_NAME = ".depthwall-files"
"""The file, in a directory of charts and tables, with the digest and name of each file written there."""
_CHECKSUM_TEMPLATE = "<!-- Written by depthwall, which replaces this file only while it is unedited: {} -->\n"
_CHECKSUM_PREFIX = _CHECKSUM_TEMPLATE.partition("{")[0].encode()
# The first release wrote no checksum and no manifest, so its output is recognised by its structure.
_LEGACY_PAGE_PATTERNS = [
    rb'\s*<!doctype html>\n<html lang="en">\n<head>\n.{0,400}?<title>depthwall: '
    rb".*</article>\n</body>\n</html>\s*",
    rb"# [^\n]*\n\n- \*\*\S+ \d+ \w+\*\*: .*\n## Provenance\n\n\| item \| value \|\n"
    rb"(?:\|[^\n]*\n)*\| versions \| depthwall [^\n]*\s*",
]
_LEGACY_TABLE_NAMES = ["verdicts", "checks", "ladder", "figures", "provenance"]


def _normalize_newlines(content: bytes) -> bytes:
    """git may change the line endings of an unedited file."""
    return content.replace(b"\r\n", b"\n")


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(_normalize_newlines(content)).hexdigest()[:32]


def encode_text(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def append_checksum(text: str) -> bytes:
    content = encode_text(text)
    return content + _CHECKSUM_TEMPLATE.format(_compute_digest(content)).encode()


def _make_overwrite_error(path: Path, cause: str) -> DepthwallError:
    return DepthwallError(
        f"{path} {cause}, so it was not replaced. Choose another --output, or delete it first."
    )


def check_replaceable(path: Path) -> None:
    if not path.is_file() or not path.stat().st_size:
        return
    content = _normalize_newlines(path.read_bytes())
    body, prefix, suffix = content.rpartition(_CHECKSUM_PREFIX)
    if prefix:
        if (prefix + suffix).strip() != _CHECKSUM_TEMPLATE.format(_compute_digest(body)).strip().encode():
            raise _make_overwrite_error(path, "was edited after depthwall wrote it")
    elif not any(re.fullmatch(pattern, content, re.DOTALL) for pattern in _LEGACY_PAGE_PATTERNS):
        raise _make_overwrite_error(path, "is not a page that depthwall wrote")


def _format_entry(name: str, content: bytes) -> str:
    return f"{_compute_digest(content)}  {name}\n"


def _find_unedited_files(directory: Path) -> dict[str, str]:
    """Return the manifest entry of each file that is as depthwall wrote it."""
    paths = [path for path in directory.glob("*") if path.is_file() and not path.is_symlink()]
    if (directory / MANIFEST_NAME).is_file():
        manifest = (directory / MANIFEST_NAME).read_text(encoding="utf-8", errors="replace").splitlines()
        names = {line.partition("  ")[2] for line in manifest}
        entries = {
            path.name: _format_entry(path.name, path.read_bytes()) for path in paths if path.name in names
        }
        return {name: entry for name, entry in entries.items() if entry.strip() in manifest}
    tables = [path for path in paths if re.fullmatch(r"(\d+-)?provenance\.csv", path.name)]
    if not any(re.search(rb'\nversions,"depthwall ', table.read_bytes()) for table in tables):
        return {}
    pattern = rf"(\d+-)?({'|'.join(list_format1_chart_names() + _LEGACY_TABLE_NAMES)})\.(png|pdf|tex|csv)"
    legacy_paths = [path for path in paths if re.fullmatch(pattern, path.name)]
    return {path.name: _format_entry(path.name, path.read_bytes()) for path in legacy_paths}


def replace_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Replace the files written earlier. Nothing is written if any would overwrite a user's file."""
    if directory.exists() and not directory.is_dir():
        raise _make_overwrite_error(directory, "is not a directory")
    unedited_files = _find_unedited_files(directory)
    for name, content in files.items():
        path = directory / name
        is_identical = path.is_file() and path.read_bytes() == content
        if (path.is_symlink() or (path.exists() and not is_identical)) and name not in unedited_files:
            raise _make_overwrite_error(path, "differs from what depthwall wrote")
    manifest = "".join(_format_entry(name, content) for name, content in files.items())
    # The interim manifest lists both versions, so that an interrupted write can be repeated.
    write_atomically(directory / MANIFEST_NAME, "".join(unedited_files.values()) + manifest)
    for name, content in files.items():
        write_atomically(directory / name, content)
    for name in unedited_files.keys() - files.keys():
        (directory / name).unlink()
    write_atomically(directory / MANIFEST_NAME, manifest)
