"""The two things that depthwall must do before pytest reads any conftest.py.

pytest loads this in every project, so it imports nothing unless a conftest.py asks for the plugin.
"""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import pytest

_PATH_OPTIONS = ("--store", "--published", "--model", "--tokenizer", "--substrate")


def _iterate_conftest_paths(test_paths: list[Path]) -> Iterator[Path]:
    for test_path in test_paths:
        yield from (directory / "conftest.py" for directory in (test_path, *test_path.parents))
        yield from test_path.glob("test*/conftest.py")


def _references_plugin(conftest: Path) -> bool:
    try:
        return b"prereg.plugin" in conftest.read_bytes()
    except OSError:
        return False


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    invocation_directory, parsed_arguments = (
        early_config.invocation_params.dir,
        early_config.known_args_namespace,
    )
    # pytest does not know these options yet, and would take their values for places to look for tests.
    tests = list(parsed_arguments.file_or_dir)
    for option, value in pairwise(args):
        if option in _PATH_OPTIONS and value in tests:
            tests.remove(value)
    test_paths = [invocation_directory / str(test).partition("::")[0] for test in tests]
    if any(map(_references_plugin, _iterate_conftest_paths([invocation_directory, *test_paths]))):
        parsed_arguments.file_or_dir = tests
        vars(early_config)["initial_environment"] = dict(os.environ)  # a conftest.py may change it
