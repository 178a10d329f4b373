import json
import sys
from pathlib import Path

import _pytest.pytester
import pytest
from click.testing import CliRunner

from model_arms.errors import ModelError
from model_arms.generation.model_source import resolve_model_source
from prereg.cli.main import main
from prereg.cli.pytest_invocation import run_studies
from tests.support.project import Project, PytestRun
from tests.support.shared import ROOT, shared

TEST_SEED = "1"  # never the registered seed


@pytest.fixture(scope="session")
def run_builtin(tmp_path_factory):
    """Run the built-in studies in this process. All runs share one store, so tasks are drawn once."""
    store = tmp_path_factory.mktemp("store")

    def run(*arguments, script=None):
        report_path = tmp_path_factory.mktemp("run") / "run.json"
        options = ["--store", store, "--json-report-file", report_path, "-q", "-p", "no:unraisableexception"]
        if script:
            options += ["-p", "tests.support.scripted_models", "--model", script, "--seed", TEST_SEED]
        return PytestRun(run_studies([*map(str, options), *map(str, arguments)]), report_path)

    run.store = store
    return run


@pytest.fixture(scope="session")
def published(run_builtin):
    return run_builtin("--published", shared("published"))


@pytest.fixture
def depthwall():
    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        result.rows = lambda: [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return invoke


@pytest.fixture(autouse=True)
def preserve_library_imports(monkeypatch, tmp_path_factory):
    """pytester unloads the modules that a run imports, and an extension module cannot be loaded twice."""
    temporary_directory = str(tmp_path_factory.getbasetemp())

    snapshot_class = _pytest.pytester.SysModulesSnapshot

    def take_snapshot(preserve):
        initial_names = set(sys.modules)

        def is_new_library(name):
            return name not in initial_names and temporary_directory not in str(
                getattr(sys.modules[name], "__spec__", None)
            )

        return snapshot_class(is_new_library)

    monkeypatch.setattr(_pytest.pytester, "SysModulesSnapshot", take_snapshot)


@pytest.fixture
def project(pytester, depthwall, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    # By default each nested pytest scans every distribution and logger, and ends with a full collection.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(pytest.PytestPluginManager, "load_setuptools_entrypoints", lambda *_, **__: 0)
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_depthwall,pytest_jsonreport.plugin,xdist.plugin")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:unraisableexception -p no:logging")
    # Python trusts cached bytecode if the source's size and mtime match, as they can after a quick edit.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def resolve_offline(name, store):
        if not Path(name).is_dir():
            raise ModelError(f"no model {name}")
        return resolve_model_source(name, store)

    monkeypatch.setattr("prereg.lock.registrar.resolve_model_source", resolve_offline)
    return Project(pytester, depthwall)
