"""Helpers for the tests of the importers."""

from pathlib import Path

from prereg.importers import ImportOptions
from prereg.importers.cache import read_results
from prereg.importers.paths import resolve_log_paths
from tests.support.shared import ROOT


def read_log(pattern, condition=None, **options):
    import_options = ImportOptions(condition, name_pattern=Path(pattern).name, **options)
    return read_results(resolve_log_paths(ROOT, Path(pattern)), import_options)


def select_columns(results, *names):
    return [tuple(row.get(name) for name in names) for row in results.rows]
