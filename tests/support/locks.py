"""Helpers for the tests of the lock."""

import multiprocessing
import os
import sys

import pytest

from prereg.cli.replay_worker import serve_request

REFUTED, CONFIRMED, POST_HOC = "refuted (registered)", "confirmed (registered)", "confirmed (post hoc)"
IS_REAL_RUN = "(len(answers), answers.share().value) == (20, 0.5)"
"""No synthetic records satisfy this, so only a replay can detect an edit that it guards."""
POINT_ESTIMATE = ', decision_rule="point_estimate"'


def format_rule(threshold, arguments="", id="H", decorator=""):
    """A prediction on `answers`, of which the weak model gets half right."""
    return f"""
@prediction("{id}", "Most are right."{decorator})
def test_{id.lower()}(answers{arguments}):
    assert answers.share() >= {threshold}
"""


@pytest.fixture
def forked_replay(monkeypatch, tmp_path_factory):
    """Fork the replay worker, which saves starting an interpreter and importing the libraries."""

    def serve(arguments, working_directory, environment):
        os.chdir(working_directory)
        sys.path[:] = environment["PYTHONPATH"].split(os.pathsep)
        for name, module in list(sys.modules.items()):
            if str(tmp_path_factory.getbasetemp()) in str(getattr(module, "__spec__", "")):
                del sys.modules[name]
        serve_request(*arguments)

    def run_worker(*arguments):
        process = multiprocessing.get_context("fork").Process(target=serve, args=arguments)
        process.start()
        process.join()
        assert process.exitcode == 0

    monkeypatch.setattr("prereg.lock.replay._run_worker", run_worker)
