"""`prereg.runs`: one JSON line for each verdict that was reached under the lock."""

import errno
import json
import os
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from depthwall.errors import DepthwallError
from depthwall.seeds import digest
from prereg.document import LoggedRun
from prereg.evaluation.exposure_log import describe_producer, is_same_producer
from prereg.lock.entries import Entry
from prereg.lock.lockfile import LOCK_FILE_NAME, Lock
from prereg.verdicts.status import Registration, Verdict


class RuleOutcome(BaseModel):
    verdict: Verdict
    comparisons: list[str]
    records: dict[str, str]
    """The hash of each column that the rule read."""

    def describe_difference(self, other: RuleOutcome) -> str | None:
        """Say what `other` gave instead. An assertion that was not reached is no difference."""
        if self.verdict is not other.verdict:
            return f"the verdict {other.verdict}"
        columns = [name for name, sha256 in self.records.items() if other.records.get(name, sha256) != sha256]
        if columns:
            return f"other records in {', '.join(columns)}"
        comparisons, other_comparisons = set(self.comparisons), set(other.comparisons)
        is_nested = comparisons <= other_comparisons or other_comparisons <= comparisons
        if self.verdict is Verdict.REFUTED or is_nested:
            return None
        return f"the comparison {min(other_comparisons - comparisons)}"


class RunLogRow(LoggedRun):
    id: str
    entry: str
    """The hash of the lock entry. Neutral amendments share it."""
    depthwall: str
    registration: Registration
    missing: int
    replies: str
    usable_replies: str | None = None
    """If samples are missing, the hash of the other replies, by which a later run shows that it kept them."""
    outcome: RuleOutcome
    items: dict[str, list[str]]
    """For each producer of results, the addresses of the traces of its items."""

    @property
    def key(self) -> tuple[str, str]:
        return self.time, self.id

    @property
    def unix_time(self) -> float:
        return datetime.fromisoformat(self.time).timestamp()

    def has_models_of(self, other: RunLogRow) -> bool:
        models = filter(describe_producer, other.items)
        return all(any(is_same_producer(model, producer) for producer in self.items) for model in models)


@dataclass
class RunLog:
    paths: list[Path]
    """Copies of the log. They are merged on reading, so deleting one loses nothing."""
    lock: Lock
    rows: list[RunLogRow] = field(default_factory=list)
    traces: dict[str, list[str]] = field(default_factory=dict)
    _lines: dict[Path, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._entry_hashes = {entry.sha256 for entry in self.lock.entries}
        self._orphan_keys = set[tuple[str, str]]()
        """The rows in the study's own copy whose entries a restored or recreated lock lacks."""
        for path in self.paths:
            self._lines[path] = path.read_text(encoding="utf-8-sig").splitlines() if path.is_file() else []
            for line_number, line in enumerate(self._lines[path], 1):
                try:
                    if line.strip() and "traces" in (content := json.loads(line)):
                        self.add_traces(set(content["traces"].split()))
                    elif line.strip():
                        self.rows.append(RunLogRow.model_validate(content))
                except ValueError, KeyError, TypeError:
                    message = f"invalid line {line!r:.40}; expected a row of a run log. Restore the file"
                    raise DepthwallError(f"{path}:{line_number}: {message}") from None
            if path == self.paths[0] and path.with_name(LOCK_FILE_NAME).exists():
                self._orphan_keys = {row.key for row in self.rows if row.entry not in self._entry_hashes}
        self.rows = sorted({row.key: row for row in self.rows}.values(), key=lambda row: row.time)

    def add_traces(self, traces: set[str]) -> str:
        sorted_traces = sorted(traces)
        self.traces[address := digest(sorted_traces)] = sorted_traces
        return address

    def get_traces(self, row: RunLogRow) -> set[str]:
        return {trace for keys in row.items.values() for key in keys for trace in self.traces.get(key, ())}

    def list_study_rows(self) -> list[RunLogRow]:
        """The copy beside the store also has the rows of other studies."""
        return [row for row in self.rows if row.entry in self._entry_hashes or row.key in self._orphan_keys]

    def list_rows(self, id: str, entry: Entry | None = None) -> list[RunLogRow]:
        """Return the rows of a case, oldest first, under `entry` or under any entry of the study."""
        rows = [row for row in self.list_study_rows() if row.id == id]
        return [row for row in rows if row.entry == entry.sha256] if entry else rows

    def list_other_version_rows(self, id: str, entry: Entry, max_time: str | None) -> list[RunLogRow]:
        """Return the runs of other versions of a case between the writing of `entry` and its first run."""
        end_times = [row.time for row in self.list_rows(id, entry)] + ([max_time] if max_time else [])
        rows = [row for row in self.list_study_rows() if row.id == id or row.key in self._orphan_keys]
        return [row for row in rows if entry.time <= row.time and all(row.time < time for time in end_times)]

    def format_lines(self) -> list[str]:
        """Return the lines of this lock's rows, and of the traces that they refer to."""
        rows = self.list_study_rows()
        addresses = dict.fromkeys(key for row in rows for keys in row.items.values() for key in keys)
        trace_lists = [self.traces[address] for address in addresses if address in self.traces]
        lines = [json.dumps({"traces": " ".join(traces)}) for traces in trace_lists]
        return lines + [row.model_dump_json(exclude_none=True) for row in rows]

    def append_row(self, new_row: RunLogRow) -> list[str]:
        """Add `new_row` and any row that a copy lacks. Returns a message for each failed write."""
        self.rows.append(new_row)
        lines, failures = self.format_lines(), []
        for path in self.paths:
            stored_lines = set(self._lines[path])
            new_lines = [line for line in lines if line not in stored_lines]
            try:
                _append_lines(path, new_lines)
                self._lines[path] += new_lines
            except OSError as error:
                failures.append(f"this run is missing from {path.parent.name}/{path.name}: {error.strerror}")
        return failures


def _append_lines(path: Path, lines: list[str]) -> None:
    """Append all of `lines` or, on a full disk, none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b", buffering=0) as file:
        size, content = file.tell(), "".join(f"{line}\n" for line in lines).encode()
        file.seek(max(size - 1, 0))
        if file.read(1) not in (b"", b"\n"):  # an editor may drop the last newline
            content = b"\n" + content
        if file.write(content) < len(content):
            file.truncate(size)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
