"""`prereg.lock`: an append-only hash chain of entries. The last entry of a prediction is in force.

The file is JSON Lines, and each entry lists the hashes of its predecessors. Two branches therefore merge by
keeping the lines of both, and an edited or removed line is detected.
"""

import json
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from depthwall.errors import DepthwallError
from depthwall.files import write_atomically
from depthwall.jsonl import format_validation_error
from depthwall.seeds import digest
from depthwall.versions import VERSION
from prereg.document import Amendment
from prereg.lock import migration
from prereg.lock.entries import Address, Entry, Terms, Timestamp

LOCK_FILE_NAME, RUN_LOG_FILE_NAME = "prereg.lock", "prereg.runs"
FORMAT = 3


def hash_heads(heads: Collection[str]) -> str:
    return min(heads) if len(heads) == 1 else digest(sorted(heads))


@dataclass
class Lock:
    entries: list[Entry] = field(default_factory=list)
    """In topological order."""
    parts: dict[Address, Any] = field(default_factory=dict)
    timestamps: list[Timestamp] = field(default_factory=list)
    _lines: list[dict[str, Any]] = field(default_factory=list)
    _parents: dict[str, list[str]] = field(default_factory=dict)
    _stored_addresses: set[Address] = field(default_factory=set)
    _append_time: str | None = None
    """One command's entries share a time, by which a sequential design knows that they stop together."""

    @classmethod
    def read(cls, directory: Path) -> Lock:
        """Load the lock of the study in `directory`. It is empty if there is no lock file."""
        path, lock = directory / LOCK_FILE_NAME, cls()
        if not path.exists():
            return lock
        try:
            for line in _parse_lines(path.read_text(encoding="utf-8-sig")):
                lock._add_line(line)
            if not lock.entries:
                raise DepthwallError("the file has no entry; expected at least one")
        except DepthwallError as error:
            raise DepthwallError(f"{path}: {error}; restore the file") from None
        except (ValueError, KeyError, TypeError) as error:
            cause = format_validation_error(error) if isinstance(error, ValidationError) else error
            raise DepthwallError(f"{path}: not a lock of format 1 to {FORMAT}: {cause}") from None
        depths: dict[str, int] = {}  # so that the order does not depend on which branch a merge put first
        for sha256, parents in lock._parents.items():
            depths[sha256] = 1 + max((depths[parent] for parent in parents), default=0)
        lock.entries.sort(key=lambda entry: (depths[entry.sha256], entry.unix_time))
        return lock

    def write(self, directory: Path) -> None:
        attributes_path = directory / ".gitattributes"
        attributes = attributes_path.read_bytes().splitlines() if attributes_path.exists() else []
        merge_rules = [f"{name} merge=union".encode() for name in (LOCK_FILE_NAME, RUN_LOG_FILE_NAME)]
        if missing_rules := [rule for rule in merge_rules if rule not in attributes]:
            write_atomically(attributes_path, b"\n".join([*attributes, *missing_rules, b""]))
        lines = [{"format": FORMAT}, *self._lines]
        write_atomically(directory / LOCK_FILE_NAME, "".join(json.dumps(line) + "\n" for line in lines))

    @property
    def heads(self) -> list[str]:
        return sorted(self._parents.keys() - set[str]().union(*self._parents.values()))

    @property
    def sha256(self) -> str | None:
        return hash_heads(self.heads) if self.entries else None

    @property
    def latest_entries(self) -> dict[str, Entry]:
        return {entry.id: entry for entry in self.entries}

    @property
    def active_terms(self) -> dict[str, Terms]:
        """The terms in force, by prediction id."""
        return {id: entry.terms for id, entry in self.latest_entries.items() if entry.terms}

    @property
    def amendments(self) -> list[Amendment]:
        return [
            Amendment(id=entry.id, time=entry.time, reason=entry.reason, changed=entry.changed)
            for entry in self.entries
            if entry.reason is not None
        ]

    def list_equivalent_entries(self, id: str) -> list[Entry]:
        """Return the entry in force for a prediction and those that it continues, oldest first."""
        entries_by_hash = {entry.sha256: entry for entry in self.entries}
        chain = [self.latest_entries[id]]
        while chain[0].continues:
            chain.insert(0, entries_by_hash[chain[0].continues])
        return chain

    def get_origin(self, id: str) -> Entry:
        """Return the entry that gives a prediction its date. Neutral amendments keep it."""
        return self.list_equivalent_entries(id)[0]

    def list_ancestors(self, heads: Iterable[str]) -> list[Entry]:
        """Return the entries with these hashes and all their predecessors."""
        hashes, pending_hashes = set[str](), list(heads)
        while pending_hashes:
            if (sha256 := pending_hashes.pop()) not in hashes:
                hashes.add(sha256)
                pending_hashes += self._parents[sha256]
        return [entry for entry in self.entries if entry.sha256 in hashes]

    def truncate_to_hash(self, sha256: str | None) -> bool:
        """Keep only the entries of the lock whose hash was `sha256`, and their continuations.

        Returns False, and changes nothing, if the lock never had that hash.
        """
        head_sets = [self.heads, *self._parents.values(), *([head] for head in self._parents)]
        heads = {hash_heads(head_set): head_set for head_set in head_sets if head_set}.get(sha256 or "")
        if sha256 and heads is None:
            return False
        hashes = {entry.sha256 for entry in self.list_ancestors(heads or [])}
        for entry in self.entries:
            if entry.continues in hashes:
                hashes.add(entry.sha256)
        self.entries = [entry for entry in self.entries if entry.sha256 in hashes]
        return True

    def find_timestamp_time(self, entry: Entry) -> str | None:
        timestamps = filter(lambda timestamp: entry in self.list_ancestors(timestamp.after), self.timestamps)
        return min((timestamp.time for timestamp in timestamps), default=None)

    def add_part(self, part: Any) -> Address:
        """Return the address of `part`. It is written to the file only with an entry that refers to it."""
        part = json.loads(json.dumps(part))
        self.parts[address := digest(part)] = part
        return address

    def append_entry(self, id: str, **fields: Any) -> None:
        self._append_time = self._append_time or datetime.now(UTC).isoformat()
        fields |= {"time": self._append_time, "after": self.heads, "stops_independently": True}
        entry = Entry(id=id, depthwall=VERSION, **fields)
        for address in _list_addresses(entry):
            if address not in self._stored_addresses:
                self._add_line({"part": self.parts[address]})
        content = entry.model_dump(mode="json", exclude={"sha256"})
        self._add_line({"entry": content, "sha256": digest(content), "format": FORMAT})

    def add_timestamp(self, timestamp: Timestamp) -> None:
        self._add_line({"timestamp": timestamp.model_dump()})

    def _add_line(self, line: dict[str, Any]) -> None:
        if "entry" in line and digest(line["entry"]) != line["sha256"]:
            id, sha256 = line["entry"]["id"], line["sha256"]
            raise DepthwallError(f"the entry for {id} was edited by hand; expected the hash {sha256}")
        if "part" in line:
            self._stored_addresses.add(self.add_part(line["part"]))
        elif "timestamp" in line:
            self.timestamps.append(Timestamp.model_validate(line["timestamp"]))
            _require_hashes(self.timestamps[-1].after, self._parents, "an entry that a timestamp covers")
        elif line.get("format") == FORMAT:
            self._add_entry(Entry.model_validate(line["entry"] | {"sha256": line["sha256"]}))
        else:
            for entry, is_active in migration.convert_entries(line, self.parts):
                self._add_entry(entry, is_active)
        self._lines.append(line)

    def _add_entry(self, entry: Entry, is_active: bool = True) -> None:
        _require_hashes(_list_addresses(entry) if is_active else [], self.parts, f"a part of {entry.id}")
        _require_hashes([*entry.after, entry.continues], self._parents, f"an entry before that of {entry.id}")
        if is_active and entry.sha256 not in self._parents:
            self.entries.append(entry)
        self._parents[entry.sha256] = entry.after


def _require_hashes(expected_hashes: Iterable[str | None], hashes: Container[str], description: str) -> None:
    for sha256 in expected_hashes:
        if sha256 and sha256 not in hashes:
            raise DepthwallError(f"{description} was removed or edited by hand; expected the hash {sha256}")


def _parse_lines(text: str) -> list[dict[str, Any]]:
    lines = [line for line in text.split("\n") if line.strip()]
    if any(line.startswith("<<<<<<<") for line in lines):
        raise ValueError("it has merge conflict markers; expected the lines of both sides without them")
    header, _ = json.JSONDecoder().raw_decode(text.lstrip())
    if (version := header.get("format") if isinstance(header, dict) else None) == 1:
        return [{"format_1": json.loads(text)}]
    if version not in (2, FORMAT):
        raise ValueError(f"its format is {version}; expected 1 to {FORMAT}")
    # A union merge can repeat the header.
    return [line for line in map(json.loads, lines) if list(line) != ["format"]]


def _list_addresses(entry: Entry) -> list[Address]:
    terms = entry.terms
    addresses = [*terms.design.values(), *terms.sources.values(), terms.files] if terms else []
    return [*filter(None, addresses), *entry.seen.values()]
