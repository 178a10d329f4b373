"""The store: one SQLite file that holds every task, thought and reply."""

import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Self

from filelock import FileLock

from model_arms.errors import StoreError
from model_arms.questions import Reply, is_well_formed

FILE_NAME = "store.sqlite"
SCHEMA_VERSION = 1
_SCHEMA = "CREATE TABLE IF NOT EXISTS items (kind TEXT, key TEXT, text TEXT NOT NULL, UNIQUE (kind, key))"
_BUSY_TIMEOUT_SECONDS = 120
_KEYS_PER_QUERY = 500
_BURST_INTERVAL_SECONDS = 0.002  # beyond this interval, the cost of a commit is negligible
_MAX_COMMIT_DELAY_SECONDS = 0.25


class Store:
    """Texts by kind and key. The first write of a key wins, so concurrent processes agree on the result.

    Args:
        directory: The directory of the SQLite file. It is created if necessary.
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self._lock = threading.Lock()  # batch writers and concurrent requests use it from threads
        with self._translate_errors():
            self.directory.mkdir(parents=True, exist_ok=True)
            # A change of journal mode ignores SQLite's busy timeout, so opening is serialized.
            with FileLock(self.directory / "open.lock", timeout=_BUSY_TIMEOUT_SECONDS):
                self._connection = sqlite3.connect(
                    self.directory / FILE_NAME,
                    timeout=_BUSY_TIMEOUT_SECONDS,
                    isolation_level=None,
                    check_same_thread=False,
                )
                try:
                    self._initialize_database()
                except BaseException:
                    self._connection.close()
                    raise

    @staticmethod
    def exists(directory: str | Path) -> bool:
        return (Path(directory) / FILE_NAME).is_file()

    def get(self, kind: str, key: str) -> str | None:
        return self.get_many(kind, [key]).get(key)

    def put(self, kind: str, key: str, text: str) -> str:
        """Store `text` unless `key` exists, and return the stored text."""
        return self.put_many(kind, {key: text})[key]

    def get_many(self, kind: str, keys: Iterable[str]) -> dict[str, str]:
        """Return the text of each key that exists."""
        cells = [_encode_cell(key) for key in keys]
        texts: dict[str, str] = {}
        with self._lock, self._translate_errors():
            for chunk in batched(cells, _KEYS_PER_QUERY, strict=False):
                query = (
                    f"SELECT key, text FROM items WHERE kind = ? AND key IN ({','.join('?' * len(chunk))})"
                )
                for key, text in self._connection.execute(query, (kind, *chunk)).fetchall():
                    texts[_decode_cell(key)] = _decode_cell(text)
        return texts

    def put_many(self, kind: str, texts: Mapping[str, str]) -> dict[str, str]:
        """`put` each text under its key, in one commit."""
        if not texts:
            return {}
        rows = [(kind, _encode_cell(key), _encode_cell(text)) for key, text in texts.items()]
        with self._lock, self._translate_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            cursor = self._connection.executemany(
                "INSERT INTO items VALUES (?, ?, ?) ON CONFLICT DO NOTHING", rows
            )
        return dict(texts) if cursor.rowcount == len(rows) else self.get_many(kind, texts)

    def replace_many(self, kind: str, texts: Mapping[str, str]) -> None:
        """Store each text, overwriting any existing one. Use it only for data that can be recomputed."""
        rows = [(kind, _encode_cell(key), _encode_cell(text)) for key, text in texts.items()]
        with self._lock, self._translate_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            self._connection.executemany("INSERT OR REPLACE INTO items VALUES (?, ?, ?)", rows)

    def get_replies(self, ids: Iterable[str]) -> dict[str, Reply]:
        """Return the reply of each id that exists."""
        return {key: Reply.from_json(text) for key, text in self.get_many("reply", ids).items()}

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _initialize_database(self) -> None:
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version not in (0, SCHEMA_VERSION):
            raise StoreError(
                f"The store in {self.directory} has format {version}; expected format {SCHEMA_VERSION}. "
                "Use the release that wrote it, or pass another directory as --store"
            )
        # A commit then survives a process crash without an fsync.
        self._connection.execute("PRAGMA journal_mode = WAL")
        self._connection.execute("PRAGMA synchronous = NORMAL")
        # Keys are hashes, so each new one touches a page of its own. These keep that cheap in a large store.
        self._connection.execute("PRAGMA cache_size = -65536")
        self._connection.execute("PRAGMA wal_autocheckpoint = 16384")
        if version == 0:
            self._connection.execute(_SCHEMA)
            self._connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"Cannot use the store in {self.directory}: {error}; expected a writable directory with free "
                f"space, and an intact {FILE_NAME}"
            ) from error


class BatchWriter:
    """Stores texts of one kind: an isolated text immediately, and a burst of texts in one commit."""

    def __init__(self, store: Store, kind: str) -> None:
        self.conflicts: dict[str, str] = {}
        """The stored text of each key that another process wrote first."""
        self._store, self._kind = store, kind
        self._pending_texts: dict[str, str] = {}
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self._timer_failed = False
        self._last_arrival = time.monotonic()

    def add(self, key: str, text: str) -> None:
        with self._lock:
            self._pending_texts[key] = text
            if self._timer_failed or time.monotonic() - self._last_arrival >= _BURST_INTERVAL_SECONDS:
                self.commit()
            elif self._timer is None:
                # The next text may be minutes away, so a timer commits the end of a burst.
                self._timer = threading.Timer(_MAX_COMMIT_DELAY_SECONDS, self._commit_from_timer)
                self._timer.start()
            self._last_arrival = time.monotonic()

    def commit(self) -> None:
        with self._lock:
            for key, text in self._store.put_many(self._kind, self._pending_texts).items():
                if text != self._pending_texts[key]:
                    self.conflicts[key] = text
            self._pending_texts, self._timer_failed = {}, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            self.commit()

    def _commit_from_timer(self) -> None:
        with self._lock:
            self._timer = None
            try:
                self.commit()
            except StoreError:  # the next `add` retries on a thread that can raise it
                self._timer_failed = True


def _encode_cell(text: str) -> str | bytes:
    """SQLite rejects text with a lone surrogate, so such text is stored as bytes."""
    return text if is_well_formed(text) else text.encode(errors="surrogatepass")


def _decode_cell(cell: str | bytes) -> str:
    return cell if isinstance(cell, str) else cell.decode(errors="surrogatepass")
