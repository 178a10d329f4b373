"""Facts about a server, kept in the store for dry runs, offline runs and reconnection."""

import json
import threading
from typing import Any

from depthwall.seeds import digest
from model_arms.store import Store

_STORE_KIND = "server"


class AppendOnlyLog:
    """A list of JSON values in the store, identified by `subject`."""

    def __init__(self, store: Store, *subject: object) -> None:
        self._store, self._subject = store, digest(*subject)

    def load_entries(self) -> list[Any]:
        entries: list[Any] = []
        while (text := self._store.get(_STORE_KIND, f"{self._subject} {len(entries)}")) is not None:
            entries.append(json.loads(text))
        return entries

    def append(self, entry: Any) -> None:
        """Append `entry`, unless it equals the last entry."""
        text = json.dumps(entry)
        while (entries := self.load_entries())[-1:] != [json.loads(text)]:
            if self._store.put(_STORE_KIND, f"{self._subject} {len(entries)}", text) == text:
                return


class WarningLog:
    """The ways in which a server deviated from the protocol, for the replies of one identity."""

    def __init__(self, store: Store, identity: object) -> None:
        self._log = AppendOnlyLog(store, "unhonoured", identity)
        self._warnings = set(self._log.load_entries())
        self._lock = threading.Lock()

    def add_warning(self, warning: str) -> None:
        with self._lock:
            if warning not in self._warnings:
                self._log.append(warning)
                self._warnings.add(warning)

    def list_warnings(self) -> list[str]:
        return sorted(set(self._log.load_entries()))
