"""Compiling the kernels before the first search."""

import sys
from functools import cache

from filelock import FileLock

from oracle.kernels.graph import run_search
from oracle.kernels.jit import compile_entry, get_cache_directory
from oracle.kernels.steps import run_pipeline


@cache
def compile_kernels() -> None:
    """Compile, or load from the cache, so that no search's time budget includes compilation."""
    if not any(get_cache_directory().glob("*/graph.run_search-*.nbc")):
        print(
            f"Compiling the search, once for this installation, into {get_cache_directory()}", file=sys.stderr
        )
    with FileLock(get_cache_directory() / "compiling"):  # one process compiles, and the others load its work
        compile_entry(run_search, "(i8[::1], i4[:, ::1], i8, i8, i4[::1], i8[::1])")
        compile_entry(run_pipeline, "(i8[::1], i8[::1], i4[:, ::1])")
