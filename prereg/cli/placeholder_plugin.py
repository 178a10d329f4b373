"""A pytest plugin that replaces git-ignored modules, such as one of API keys, during `verify`.

It is named with `-p` and reads the environment, so that the lock's replay process gets it too.
"""

import os
import sys
from types import ModuleType

import pytest

from depthwall.publishing import REDACTED_TEXT

MODULES_VARIABLE = "DEPTHWALL_PLACEHOLDER_MODULES"


class _PlaceholderModule(ModuleType):
    def __getattr__(self, name: str) -> str:
        if name.startswith("__"):
            raise AttributeError(name)
        return REDACTED_TEXT


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    patch = pytest.MonkeyPatch()
    early_config.add_cleanup(patch.undo)
    for name in os.environ.get(MODULES_VARIABLE, "").split():
        patch.setitem(sys.modules, name, _PlaceholderModule(name))
