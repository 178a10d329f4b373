"""Progress of long work, on standard error."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

SAMPLE_BYTES = 1 << 18


def _estimate_line_count(path: Path) -> int | None:
    """From the file's size and its first lines, so that it is not read twice. A pipe is not read."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        lines = file.readlines(SAMPLE_BYTES)
    return round(len(lines) * path.stat().st_size / sum(map(len, lines))) if lines else None


def track_progress[Item](items: Iterable[Item], total: int | Path) -> Iterator[Item]:
    """A bar, once the work has taken two seconds. A file's total is about its number of lines."""
    from tqdm import tqdm

    count = _estimate_line_count(total) if isinstance(total, Path) else total
    yield from tqdm(
        items, total=count, unit="", delay=2, leave=False, mininterval=0.2 if sys.stderr.isatty() else 10
    )
