"""`depthwall verify`. Only the tests of confinement pay for a subprocess."""

import json
import shutil
import socket
import sqlite3
import zipfile
from contextlib import closing

import pytest

from tests.support.project import ANSWERS, read_study_source
from tests.support.shared import ROOT
from tests.support.timestamp_authority import authority  # noqa: F401 (a fixture)

RULE = """
@prediction("{id}", "Most are right.")
def test_{id}(answers):
    assert answers.share() >= {threshold}
"""
REFUTED_RULE = RULE.format(id="H", threshold=0.9)


@pytest.fixture
def finished_project(project):
    project.write_study("study = Study(question='Can it <add>?', model='weak')" + REFUTED_RULE)
    project.lock()
    project.run()
    return project


def run_verify(project, *arguments, path=None, status=0):
    path = path or project.last_run.report_path
    return project.depthwall("verify", path, "--unconfined", *arguments, status=status).output


def edit_report(project, edit):
    report = json.loads(project.last_run.report_path.read_text())
    edit(report["prereg"])
    project.last_run.report_path.write_text(json.dumps(report))


def get_records(report):
    return report["evidence"]["answers"]["records"]


def test_verifies_report_bundle_and_report_without_store(finished_project):
    project = finished_project
    output = run_verify(project)
    assert "H: refuted (registered) follows" in output and "20 replies of answers were graded again" in output
    assert output.endswith("\nVerified.\n")
    project.depthwall("bundle", project.last_run.report_path, "-o", "run.zip")
    shutil.copy(project.last_run.report_path, "alone.json")
    project.clone()
    shutil.rmtree(project.pytester.path / "mine")
    assert run_verify(project, path="run.zip") == output
    output = run_verify(project, "--study", project.directory, path="alone.json")
    assert "Not checked: the 20 records" in output and "Verified." not in output
    assert "--study" in run_verify(project, path="alone.json", status=1)


def test_reports_each_tampered_field(finished_project):
    edits = {
        "says confirmed": lambda report: report["predictions"]["H"].update(verdict="confirmed"),
        "says error": lambda report: report["predictions"]["H"].update(verdict="error"),
        "`statement`": lambda report: report["predictions"]["H"].update(statement="Few are right."),
        "`confidence`": lambda report: report["predictions"]["H"].update(confidence=0.99),
        "`checks`": lambda report: report["predictions"]["H"]["checks"][0].update(threshold=0.6),
        "figure": lambda report: report["predictions"]["H"]["figures"]["success per sample"].update(
            value=0.8
        ),
        "the lock gives post hoc": lambda report: report["evidence"]["answers"].update(first_gathered=1e9),
        "`success` of task": lambda report: get_records(report)["success"].reverse(),
        "`added` of task": lambda report: get_records(report).update(added=[1] * 20),
        "lack the columns ['level']": lambda report: get_records(report).pop("level"),
        "expected the report's 'strong'": lambda report: report["provenance"].update(model="strong"),
        "not those in prereg.runs": lambda report: report["evidence"]["answers"].update(replies_hash="1"),
        "earlier release": lambda report: report.update(legacy_intervals=True),
        "expected the study's items": lambda report: report["evidence"]["answers"]["tasks"].update(q1="0"),
    }
    original_bytes = finished_project.last_run.report_path.read_bytes()
    for expected, edit in edits.items():
        finished_project.last_run.report_path.write_bytes(original_bytes)
        edit_report(finished_project, edit)
        assert expected in run_verify(finished_project, status=1).partition("FAILS ")[2]


@pytest.mark.parametrize(("regraded_outcome", "status"), [("out_of_time", 0), ("crashed", 1)])
def test_nonterminating_program_may_reach_the_other_limit(project, regraded_outcome, status):
    evidence = """
import builtins
@evidence
def answers(lab, model):
    def score(item, reply):
        return {"success": False, "outcome": builtins.SANDBOX_OUTCOME}
    yield from model.answer("direct", lab.items("sums.csv"), "{question}", score)
"""
    project.write_study("study = Study(model='weak')" + REFUTED_RULE, evidence)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("builtins.SANDBOX_OUTCOME", "out_of_memory", raising=False)
        project.lock()
        assert "out_of_memory" in project.run().report.evidence["answers"].records["outcome"]
        patch.setattr("builtins.SANDBOX_OUTCOME", regraded_outcome)
        assert ("`outcome` of task" in run_verify(project, status=status)) == bool(status)


def test_lists_edited_display_text_as_unchecked(finished_project):
    edit_report(finished_project, lambda report: report["predictions"]["H"].update(rule=["assert True"]))
    edit_report(finished_project, lambda report: report["studies"]["mine"]["page"].update(finding="It can."))
    output = run_verify(finished_project)
    assert "Not checked: the page" in output and "shows for H differs" in output


def test_finds_study_from_report_in_working_directory(finished_project):
    shutil.copy(finished_project.last_run.report_path, "run.json")
    assert run_verify(finished_project, path="run.json").endswith("\nVerified.\n")


def test_detects_dropped_records_without_store(project):
    project.write_study("@prediction('H', '')\ndef test_h(answers):\n    assert any(answers['success'])")
    project.lock()
    project.run()
    shutil.rmtree(project.directory / ".depthwall")
    edit_report(project, lambda report: [cells.pop() for cells in get_records(report).values()])
    assert "lacks 1 records" in run_verify(project, status=1)


@pytest.mark.parametrize(("text", "expected"), [("It is 3.", "task q1 in direct"), ("So 2.", "were edited")])
def test_detects_edited_reply(finished_project, text, expected):
    with closing(sqlite3.connect(finished_project.directory / ".depthwall/store.sqlite")) as store, store:
        store.execute("UPDATE items SET text = replace(text, 'It is 2.', ?) WHERE kind = 'reply'", [text])
    assert expected in run_verify(finished_project, status=1)


def test_detects_replies_removed_from_bundle(finished_project):
    finished_project.depthwall("bundle", finished_project.last_run.report_path, "-o", "run.zip")
    with zipfile.ZipFile("run.zip") as bundle, zipfile.ZipFile("edited.zip", "w") as edited_bundle:
        for name in set(bundle.namelist()) - {"store.jsonl"}:
            edited_bundle.writestr(name, bundle.read(name))
    assert "lacks 20 replies" in run_verify(finished_project, path="edited.zip", status=1)


def test_lists_measured_records_as_unchecked(project):
    evidence = read_study_source("measured_sums")
    project.write_study(RULE.format(id="H", threshold=0.1), evidence)
    project.run()
    output = run_verify(project)
    assert "Not checked: the 20 records of answers, since `lab.measure`" in output
    assert "Verified." not in output


def test_checks_report_against_lock_at_time_of_run(finished_project):
    project = finished_project
    project.edit_file("test_study.py", "0.9", "0.8")
    assert "differs from its lock" in run_verify(project, status=1)
    project.edit_file("test_study.py", "0.8", "0.9")
    project.write_files(
        {"test_more.py": "from prereg import prediction\n@prediction('M', '')\ndef test_m():\n    assert 1"}
    )
    project.lock()
    assert "Verified" in run_verify(project)
    (project.directory / "prereg.lock").unlink()
    project.lock()
    assert "matches no state of this lock" in run_verify(project, status=1)


def test_requests_timestamp_only_on_demand_and_checks_it(project, authority):  # noqa: F811
    project.write_study(REFUTED_RULE)
    request_count = len(authority.requests)
    project.lock()
    assert len(authority.requests) == request_count
    assert "dates the lock" in project.lock("--timestamp", authority.url)
    assert project.run().report.predictions["H"].timestamp
    assert (
        "Not checked: Loopback Authority" in project.depthwall("verify", project.last_run.report_path).output
    )
    output = run_verify(project, "--roots", authority.roots)
    assert "before the first result" in output and "Not checked" not in output

    lock_file = project.directory / "prereg.lock"
    *lines, timestamp_line = lock_file.read_text().splitlines()
    lock_file.write_text("\n".join([*lines, timestamp_line.replace('"time": "20', '"time": "19')]))
    assert "its timestamp was edited" in run_verify(project, status=1)


def test_register_needs_only_the_lock(finished_project):
    project = finished_project
    (project.directory / "test_study.py").unlink()
    for _ in range(2):
        project.run_command("register", "-o", "registration.md")
    text = (project.pytester.path / "registration.md").read_text()
    headings = [line[3:] for line in text.splitlines() if line.startswith("## ")]
    assert headings == ["Hypotheses", "Design", "Sampling", "Variables", "Analysis", "Amendments"]
    for expected in ("assert answers.share() >= 0.9", "What is 1 + 1?", "20 items from sums", "Model: weak"):
        assert expected in text
    assert "<add>" not in text.partition("## Analysis")[0]
    assert "not be replaced" in project.run_command(
        "register", "-o", project.directory / "sums.csv", status=1
    )


def test_confined_study_accesses_only_granted_resources(finished_project, monkeypatch, tmp_path):
    project = finished_project
    (tmp_path / "private.txt").write_text("private")
    (tmp_path / "private.txt").chmod(0o400)
    (project.directory / "link.txt").symlink_to(tmp_path / "private.txt")
    project.write_files({"conftest.py": read_study_source("access_probe")})
    project.write_files({".gitignore": "ignored.txt", "ignored.txt": ""})
    with socket.create_server(("127.0.0.1", 0)) as server:
        variables = {
            "DIRECTORY": tmp_path,
            "PORT": server.getsockname()[1],
            "SERVER": "http://127.0.0.1:1/v1",
        }
        for name, value in (variables | {"API_KEY": "short", "DSN": "user=a password=b"}).items():
            monkeypatch.setenv(f"PROBE_{name}", str(value))
        command = ["verify", project.last_run.report_path, "--env", "PROBE_DIRECTORY"]
        assert "RuntimeError: ['setting']" in project.depthwall(*command, status=1).output
        assert (tmp_path / "private.txt").stat().st_mode & 0o777 == 0o400
        output = run_verify(project, status=1)
    assert (
        "['read', 'read ignored', 'read symlink', 'create', 'write study', 'truncate', 'connect', 'key'"
        in output
    )


@pytest.mark.parametrize("working_directory", [".", "mine"])
def test_bundle_with_relative_open_and_ignored_key_verifies(
    project, monkeypatch, tmp_path, working_directory
):
    key = "k3y" * 8
    path = "mine/limit.txt" if working_directory == "." else "limit.txt"
    project.write_files({".gitignore": "keys.py\nsums.csv", "keys.py": f"KEY = {key!r}", "limit.txt": "0.9"})
    preamble = f"from keys import KEY\nLIMIT = float(Path({path!r}).read_text())\n"
    project.write_study(RULE.format(id="H", threshold="LIMIT"), preamble + ANSWERS)
    (project.directory / "pytest.ini").unlink()
    monkeypatch.chdir(working_directory)
    if working_directory == ".":  # an edit after the lock makes `verify` start a replay process
        project.lock()
        project.edit_file("test_study.py", "    assert", "    print(1)\n    assert")
    report_path = project.run().report_path
    if working_directory == ".":  # keys.py exists here, but the sandbox denies access to it
        assert project.depthwall("verify", report_path).output.endswith("\nVerified.\n")
    project.depthwall("bundle", report_path, "-o", tmp_path / "run.zip")
    shutil.rmtree(project.directory / ".depthwall")
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile("run.zip") as bundle:
        assert not any(key.encode() in bundle.read(name) for name in bundle.namelist())
    options = [] if working_directory == "." else ["--unconfined"]
    assert project.depthwall("verify", "run.zip", *options).output.endswith("\nVerified.\n")


def test_report_omits_secrets_from_tracebacks_and_output(project, monkeypatch):
    monkeypatch.setenv("VENDOR_TOKEN", "t0ken" * 4)
    body = "print(os.environ['VENDOR_TOKEN']); raise OSError('https://me:' + 'pass' * 2 + '@host')"
    project.write_study(f"@prediction('H', '')\ndef test_h():\n    {body}\n    assert HERE")
    text = project.run().report_path.read_text()
    assert "https://me:***@host" in text and "t0ken" not in text and "passpass" not in text


@pytest.mark.parametrize(("name", "id", "reply_count"), [("scale", "F8", 288), ("searched-plan", "F9", 64)])
def test_committed_bundle_verifies_confined(depthwall, name, id, reply_count):
    output = depthwall("verify", ROOT / f"reports/{name}.zip").output
    assert f"{id}: confirmed (registered)" in output and f"{reply_count} replies" in output
    assert output.endswith("\nVerified.\n")
