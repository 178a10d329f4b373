"""Resolves the path or glob pattern given to `lab.results`."""

from pathlib import Path


def resolve_log_paths(directory: Path, pattern: Path) -> list[Path]:
    """Return the sorted matches of `pattern`, or the literal path if there is no match yet.

    Other tools put a timestamp in a log's name, which is unknown when the study is locked.
    """
    path = directory / pattern.expanduser()
    if path.exists() or "*" not in str(pattern):
        return [path.resolve()]
    root = Path(path.anchor) if pattern.expanduser().is_absolute() else directory
    matches = sorted(root.glob(str(path.relative_to(root))))
    return [match.resolve() for match in matches or [path]]
