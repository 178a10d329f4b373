"""Parses each item file once in a run, although the evidence is called in several modes."""

import hashlib
import pickle
from pathlib import Path

from prereg.datasets.items import Item, read_items


class ItemCache:
    def __init__(self) -> None:
        # Each call gets its own deep copy, because a study may mutate a cell, such as a list of options.
        self._pickled_items: dict[tuple[object, ...], bytes] = {}

    def read_items(self, path: Path, id: str, cluster: str | None) -> list[Item]:
        if not path.is_file():
            return read_items(path, id, cluster=cluster)
        with path.open("rb") as file:  # a timestamp would miss a rewrite within one clock tick
            key = (path, hashlib.file_digest(file, "sha256").digest(), id, cluster)
        if key in self._pickled_items:
            return list(pickle.loads(self._pickled_items[key]))
        items = read_items(path, id, cluster=cluster)
        self._pickled_items[key] = pickle.dumps(items)
        return items
