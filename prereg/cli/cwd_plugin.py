"""A plugin that keeps the store and the reports in the working directory.

It is a module so that `-p` can name it, since xdist gives its workers no other kind.
"""

from pathlib import Path

import pytest

from prereg.plugin import RUNNER_PLUGIN_NAME


def pytest_sessionstart(session: pytest.Session) -> None:
    session.config.pluginmanager.getplugin(RUNNER_PLUGIN_NAME).run.project_root = Path.cwd()
