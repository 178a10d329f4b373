"""The commands that a page prints, and its provenance table."""

import html
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from prereg.document import load_report
from prereg.render.writeup import write_report
from prereg.runs.bundling import write_bundle
from tests.support.synthetic_runs import make_run

pytestmark = pytest.mark.usefixtures("stub_charts")


def render_page(run, directory):
    write_report([run], directory / "page.html")
    page = (directory / "page.html").read_text()
    return page, [
        html.unescape(text) for text in re.findall(r'<pre class="command">(.*?)</pre>', page, re.DOTALL)
    ]


@pytest.mark.slow
def test_commands_of_a_bundle_run_in_an_empty_directory(two_model_project, tmp_path):
    original_run = two_model_project.run("-k", "H1 or H3", "--seed=5")
    bundle = tmp_path / "reader" / "my run.zip"
    bundle.parent.mkdir()
    write_bundle(original_run.report_path, bundle)
    shutil.rmtree(two_model_project.directory)
    _, (install_command, verify_command, rerun_command) = render_page(bundle, tmp_path)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    verify_process, rerun_process = (
        subprocess.run(
            command, shell=True, cwd=bundle.parent, env=environment, capture_output=True, text=True
        )
        for command in (verify_command, rerun_command)
    )
    assert install_command == "pip install ." and verify_process.returncode == 0, (
        verify_process.stdout + verify_process.stderr
    )
    assert rerun_process.returncode == original_run.exit_status, rerun_process.stdout + rerun_process.stderr
    [path] = bundle.parent.glob("*/project/reports/*.json")
    for id, result in load_report(path).predictions.items():  # a study is named after its directory
        assert result.model_copy(update={"study": "mine"}) == original_run.report.predictions.pop(id)
    assert not original_run.report.predictions


def test_placeholders_become_explained_environment_variables(tmp_path):
    options = ["--server=URL", "--published=DIR", "--model=a b; c"]
    page, commands = render_page(make_run(tmp_path, options=options), tmp_path)
    assert (
        commands[-1]
        == """pytest mine --server="${SERVER_URL:?}" --published="${PUBLISHED_RECORDS:?}" '--model=a b; c'"""
    )
    assert "set SERVER_URL to the address" in page and "set PUBLISHED_RECORDS to the directory" in page


def test_provenance_has_no_python_syntax(tmp_path):
    metadata = {"engine_args": {"dtype": "float32", "tp": 2}, "stop": ["a", "b"], "thinking_mode": False}
    models = [{"model": name, **metadata} for name in ("one", "two")]
    page, _ = render_page(make_run(tmp_path, details=metadata, models=models), tmp_path)
    table = html.unescape(page.partition('<div class="provenance">')[2].partition("</table>")[0])
    assert "engine args: (dtype: float32, tp: 2), stop: (a, b), thinking mode: no" in table
    assert not re.search(r"[{}\[\]']|False", table)
