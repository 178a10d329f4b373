"""Atomic file writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4


@contextmanager
def open_atomically(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    """Readers see the old file or the whole new one, never a part."""
    is_special_file = path.exists() and not path.is_file()  # a pipe or a device is written to, not replaced
    target = path if is_special_file else path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target if is_special_file else target.with_name(f".{uuid4().hex}.tmp")
    try:
        with (
            temporary_path.open("wb")
            if binary
            else temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file
        ):
            yield file
        if not is_special_file:
            temporary_path.replace(target)
    finally:
        if not is_special_file:
            temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with open_atomically(path, isinstance(content, bytes)) as file:
        file.write(content)
