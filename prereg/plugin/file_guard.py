"""A rule may save a summary or a chart, which its trials on synthetic records must not replace."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

import pytest


class FileGuard:
    def __init__(self) -> None:
        self._contents: dict[Path, bytes] = {}
        self._handles = WeakSet[Any]()
        self._created_paths: set[Path] = set()

    @contextmanager
    def revert_writes(self) -> Iterator[None]:
        """A new file is only emptied, because the rule may expect it to exist on its next call."""
        try:
            with pytest.MonkeyPatch.context() as patch:
                for name in ("builtins.open", "io.open"):
                    patch.setattr(name, partial(self._open_file, io.open))
                for name in ("rename", "replace"):
                    patch.setattr(os, name, partial(self._move_file, getattr(os, name)))
                yield
        finally:
            for handle in self._handles:
                with suppress(OSError, ValueError):
                    handle.flush()
            for path, content in self._contents.items():
                with suppress(OSError):
                    if content or path.exists():
                        path.write_bytes(content)
            self._contents = {}

    def remove_empty_files(self) -> None:
        """Delete the files that only the trials wrote."""
        for path in self._created_paths:
            with suppress(OSError):
                if not path.stat().st_size:
                    path.unlink()

    def _save_content(self, file: object) -> None:
        if isinstance(file, str | os.PathLike) and (path := Path(file).resolve()) not in self._contents:
            if path.is_file():
                self._contents[path] = path.read_bytes()
            elif not path.exists():
                self._contents[path] = b""
                self._created_paths.add(path)

    def _open_file(self, function: Any, file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
        if not set(mode) & set("wax+"):
            return function(file, mode, *arguments, **keywords)
        self._save_content(file)
        self._handles.add(handle := function(file, mode, *arguments, **keywords))
        return handle

    def _move_file(self, function: Any, src: Any, dst: Any, **keywords: Any) -> None:
        """The parameters have the names of `os.replace`'s, which a caller may pass as keywords."""
        self._save_content(src)
        self._save_content(dst)
        function(src, dst, **keywords)
