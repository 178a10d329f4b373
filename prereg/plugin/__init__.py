"""The pytest plugin. A project turns it on with ``pytest_plugins = ["prereg.plugin"]`` in its conftest.py.

`runner` works where the predictions run, and `reporter` where they are reported. They are one process unless
xdist is on. Then one worker takes every prediction, spreads its CPU work itself, and sends back the report.

PYTEST_DONT_REWRITE, or pytest would warn any caller that had imported this already.
"""

import gc
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from prereg.statistics.records import Records
    from prereg.study import Evidence

pytest_plugins = ["prereg.induction.plugin"]
RUNNER_PLUGIN_NAME, REPORTER_PLUGIN_NAME = "depthwall-runner", "depthwall-reporter"


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    from prereg.plugin import hooks, options

    pluginmanager.add_hookspecs(hooks)
    options.add_options(parser)


@pytest.hookimpl(tryfirst=True)  # before pytest-json-report and xdist read their options
def pytest_configure(config: pytest.Config) -> None:
    from prereg.plugin.reporter import Reporter
    from prereg.plugin.runner import Runner

    # Each full collection, such as pytest's two at exit, would scan all that the libraries imported.
    gc.freeze()
    config.add_cleanup(gc.unfreeze)
    config.addinivalue_line("markers", "prediction: set by @prediction")
    runner = Runner(config)
    config.pluginmanager.register(runner, RUNNER_PLUGIN_NAME)
    config.pluginmanager.register(runner.rule_probe)
    if hasattr(config, "workerinput"):
        config.option.loadgroup = True
        return
    config.pluginmanager.register(Reporter(config, runner), REPORTER_PLUGIN_NAME)
    if getattr(config.option, "dist", "no") != "no":
        config.option.dist = "no" if config.option.dry_run else "loadgroup"


@pytest.fixture
def _get_evidence_records(request: pytest.FixtureRequest) -> Callable[[Evidence], Records]:
    return partial(request.config.pluginmanager.getplugin(RUNNER_PLUGIN_NAME).get_records, request.node)
