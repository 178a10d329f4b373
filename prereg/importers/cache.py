"""Detects a log's format, reads it, and caches the result for the rest of the run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from depthwall.errors import DepthwallError
from prereg.datasets.tables import format_names
from prereg.importers import ImportedResults, ImportOptions
from prereg.importers.inspect_log import is_inspect_log, read_inspect_log
from prereg.importers.lm_eval_log import is_lm_eval_log, read_lm_eval_logs
from prereg.importers.table_log import read_table_log


class ImportCache:
    """A run reads each log in its dry run and again for its records, and Inspect's reader is slow."""

    def __init__(self) -> None:
        self._read_version = cache(lambda version, paths, options: read_results(paths, options))

    def read(self, paths: Sequence[Path], options: ImportOptions) -> ImportedResults:
        version = tuple((status.st_size, status.st_ctime_ns) for status in map(Path.stat, paths))
        results = self._read_version(version, tuple(paths), options)
        return replace(results, rows=[dict(row) for row in results.rows])  # the study may mutate its rows


def read_results(paths: Sequence[Path], options: ImportOptions) -> ImportedResults:
    """Read one log, or the files of one lm-evaluation-harness group, into one record per sample."""
    for path in paths:
        if not path.is_file():
            raise DepthwallError(
                f"{path}: {'is a directory' if path.exists() else 'no such file'}; expected a log file"
            )
    path = paths[0]
    try:
        is_inspect = len(paths) == 1 and is_inspect_log(path)
        if options.reducer is not None and not is_inspect:
            raise DepthwallError(f"reducer={options.reducer!r} applies only to an Inspect log, not to {path}")
        if all(map(is_lm_eval_log, paths)):
            return read_lm_eval_logs(paths, options)
        if len(paths) > 1:
            raise DepthwallError(
                f"the path matches {len(paths)} files ({format_names(path.name for path in paths[:3])}); "
                "expected one, or the samples files of one lm-evaluation-harness run"
            )
        if options.filter is not None:
            raise DepthwallError(
                f"filter={options.filter!r} applies only to lm-evaluation-harness's samples, not to {path}"
            )
        return read_inspect_log(path, options) if is_inspect else read_table_log(path, options)
    except OSError as error:
        raise DepthwallError(f"{error.filename or path}: {error.strerror or error}") from error
