"""Access to the shared test data: published records, the yardstick, graded cases."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("DEPTHWALL_SHARED", ROOT.parent / "shared")).resolve()


def skip_or_fail(reason):
    """Skip the test, or fail it if DEPTHWALL_NO_SKIPS is set."""
    if os.environ.get("DEPTHWALL_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(name):
    path = SHARED / name
    if not path.exists():
        skip_or_fail(f"{path} is missing; set DEPTHWALL_SHARED to the directory that contains {name}")
    return path


def load_expected_figures(*prefixes):
    """The figures recomputed from the published records whose names begin with one of `prefixes`."""
    figures = json.loads(shared("published/expected.json").read_text())
    selected_figures = {name: value for name, value in figures.items() if name.startswith(prefixes)}
    assert selected_figures
    return selected_figures
