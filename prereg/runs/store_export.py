"""Selects the texts in a store that belong to one run."""

import json
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from model_arms.store import Store
from prereg.document import RunReport
from prereg.evaluation.executors import PLACEHOLDER_REPLY_ID
from prereg.evaluation.library_files import BUILT_IN_STUDIES
from prereg.evaluation.paths import STORE_DIRECTORY
from prereg.lock.lockfile import RUN_LOG_FILE_NAME, Lock
from prereg.lock.run_log import RunLog
from prereg.runs import archive, replies
from prereg.runs.opening import OpenRun

_LOOKUP_BATCH_SIZE = 2_000


def _list_replay_keys(report: RunReport, store: Store) -> dict[str, list[str]]:
    """Return the keys of a run's transcripts and replies."""
    evidence = report.evidence.values()
    transcripts = store.get_many("transcript", filter(None, (result.transcript for result in evidence)))
    reply_ids = [str(id) for result in evidence for id in result.records.get("reply", ()) if id]
    reply_ids += (
        id for text in transcripts.values() for id in json.loads(text) if id != PLACEHOLDER_REPLY_ID
    )
    return {"transcript": list(transcripts), "reply": list(dict.fromkeys(reply_ids))}


def list_run_keys(report: RunReport, store: Store) -> dict[str, list[str]]:
    """Return, by kind, the store keys that a run refers to."""
    task_keys = (key for result in report.evidence.values() for key in result.tasks.values())
    reason_keys = (record.reason_key for record in replies.list_reply_records(report))
    return _list_replay_keys(report, store) | {
        "task": list(dict.fromkeys(task_keys)),
        "reason": list(dict.fromkeys(reason_keys)),
    }


def read_text_batches(store: Store, kind: str, keys: list[str]) -> Iterator[dict[str, str]]:
    """Yield the stored texts in the order of `keys`, omitting those that the store lacks."""
    for batch in batched(keys, _LOOKUP_BATCH_SIZE, strict=False):
        texts = store.get_many(kind, batch)
        yield {key: texts[key] for key in batch if key in texts}


def export_replies(run: OpenRun, output_directory: Path, store_directory: Path | None = None) -> int:
    """Copy a run's replies and transcripts to a new store. Return the number of replies that are missing."""
    if run.bundle_directory and not store_directory:
        archive.unpack_store(run.path, output_directory, excluded_kinds=("task", "reason"))
    else:
        store_directory = run.store
    with Store(output_directory) as output, Store(store_directory or output_directory) as source:
        keys_by_kind = _list_replay_keys(run.document, source)
        missing_count = len(keys_by_kind["reply"])
        for kind, keys in keys_by_kind.items():
            for texts in read_text_batches(source, kind, keys):
                if store_directory:
                    output.put_many(kind, texts)
                missing_count -= len(texts) if kind == "reply" else 0
    return missing_count


def export_built_in_run_log(run: OpenRun, directory: Path) -> bytes:
    """Return the run log of the study in `directory` if it is built in, and so is logged only in a store."""
    if not directory.is_relative_to(BUILT_IN_STUDIES):
        return b""
    paths = [root / STORE_DIRECTORY / RUN_LOG_FILE_NAME for root in run.project_roots]
    return "".join(f"{line}\n" for line in RunLog(paths, Lock.read(directory)).format_lines()).encode()
