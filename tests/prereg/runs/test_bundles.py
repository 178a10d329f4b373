"""The `bundle` command."""

import json
import shutil
import zipfile

import pytest

from model_arms.store import Store
from prereg.runs import archive
from prereg.runs.opening import open_run
from tests.support.project import ANSWERS, read_study_source
from tests.support.synthetic_runs import edit_report, make_run


@pytest.fixture
def project_root(tmp_path):
    return tmp_path / "alice" / "project"


def read_members(bundle):
    with zipfile.ZipFile(bundle) as zip_file:
        return {name: zip_file.read(name).decode() for name in zip_file.namelist()}


def test_reports_missing_or_mismatched_store(depthwall, project_root, tmp_path):
    run = make_run(project_root)
    shutil.move(project_root / ".depthwall", tmp_path / "moved")
    Store(tmp_path / "other").close()
    for command in (["show", run], ["bundle", run, "-o", tmp_path / "run.zip"]):
        assert "--store" in depthwall(*command, status=1).stderr
        assert "replies" in depthwall(*command, "--store", tmp_path / "other", status=1).stderr
        assert not (tmp_path / "run.zip").exists()
        depthwall(*command, "--store", tmp_path / "moved")


def test_bundle_contains_only_its_run_and_is_reproducible(depthwall, project_root, tmp_path):
    make_run(project_root, "other", model="another")
    details = {"tokenizer": f"{project_root}/my models/tiny", "server": "https://me:pw@host/v1?key=k"}
    run = make_run(project_root, details=details)
    edit_report(
        run,
        lambda report: report["predictions"]["H1"].update(notes=[f'File "{project_root}/mine/a.py", 1/2/3']),
    )
    edit_report(run, lambda report: report["evidence"]["sums"].update(transcript="all"))
    with Store(project_root / ".depthwall") as store:
        store.put("reply", "unrecorded", "{}")
        store.put("transcript", "all", '["unrecorded"]')
    (project_root / "mine/.env").write_text("KEY=secret")
    bundle, show_rows = tmp_path / "run.zip", depthwall("show", run, "--json").rows()
    assert "no longer has the lock" in depthwall("bundle", run, "-o", bundle).stderr
    shutil.rmtree(project_root)

    bundle_text = json.dumps(read_members(bundle))
    assert not any(text in bundle_text for text in ("alice", "secret", "me:pw", "key=k", "another"))
    assert depthwall("show", bundle, "--json").rows() == show_rows
    with open_run(bundle) as opened_run, Store(opened_run.store) as store:
        assert opened_run.document.provenance.details == {"tokenizer": "tiny", "server": "https://host/v1"}
        assert opened_run.document.predictions["H1"].notes == ['File "a.py", 1/2/3']
        assert "Steps help" in (opened_run.studies["mine"] / "test_study.py").read_text()
        assert store.get("reply", "unrecorded") == "{}" and "hidden 3" in store.get("task", "item 3")
    assert not opened_run.studies["mine"].exists()
    depthwall("bundle", bundle, "-o", tmp_path / "again.zip")
    assert (tmp_path / "again.zip").read_bytes() == bundle.read_bytes()


def test_refuses_to_overwrite_other_files(depthwall, project_root, tmp_path):
    run = make_run(project_root)
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as foreign_zip:
        foreign_zip.writestr("a.jpg", "mine")
    for existing_file in (run, tmp_path / "photos.zip"):
        original_bytes = existing_file.read_bytes()
        assert "not replaced" in depthwall("bundle", run, "-o", existing_file, status=1).stderr
        assert existing_file.read_bytes() == original_bytes
    for _ in range(2):
        depthwall("bundle", run, "-o", tmp_path / "run.zip")


@pytest.mark.parametrize("key", ["a-made-up-key-of-ours", "sk-" + "x" * 40])
def test_rejects_key_in_imported_module(depthwall, project_root, tmp_path, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", "a-made-up-key-of-ours")
    run = make_run(project_root)
    (project_root / "mine/helper.py").write_text(f"KEY = {key!r}")
    (project_root / "mine/conftest.py").write_text("import helper")
    message = depthwall("bundle", run, "-o", tmp_path / "run.zip", status=1).stderr
    assert "mine/helper.py" in message and key not in message and not (tmp_path / "run.zip").exists()


def test_bundle_omits_unused_and_ignored_files_except_items(depthwall, project_root, tmp_path):
    run = make_run(project_root)
    data_files = ["items.csv", ".env", "../../outside.csv"]
    edit_report(run, lambda report: report["studies"]["mine"].update(data_files=data_files))
    used_names = [
        "mine/items.csv",
        "mine/data/a.json",
        "mine/prompts/b.txt",
        "mine/lib/c.py",
        "common.py",
        "limit.txt",
    ]
    omitted_paths = [
        "mine/scratch.py",
        "mine/data/other.json",
        "mine/keys.py",
        "mine/secrets.json",
        "mine/.env",
    ]
    for name in [*used_names, *omitted_paths, "../outside.csv"]:
        (project_root / name).parent.mkdir(exist_ok=True)
        (project_root / name).touch()
    (project_root / "mine/link.csv").symlink_to(project_root / "../outside.csv")
    (project_root / ".gitignore").write_text("keys.py\nsecrets.json\n*.csv\n!link.csv")
    (project_root / "mine/conftest.py").write_text(read_study_source("file_references"))
    warnings = depthwall("bundle", run, "-o", tmp_path / "run.zip").stderr
    names = {name.removeprefix("project/") for name in read_members(tmp_path / "run.zip") if "/" in name}
    assert names == {*used_names, "mine/conftest.py", "mine/test_study.py"}
    assert "keys.py" in warnings and "scratch.py" in warnings


@pytest.mark.parametrize("name", ["../out", "project/../../out", "project\\..\\..\\out", "C:out", "ABSOLUTE"])
def test_rejects_path_traversal_in_member_name(depthwall, project_root, tmp_path, name):
    depthwall("bundle", make_run(project_root), "-o", tmp_path / "run.zip")
    with zipfile.ZipFile(tmp_path / "run.zip", "a") as zip_file:
        zip_file.writestr(name.replace("ABSOLUTE", str(tmp_path / "out")), "text")
    assert "outside the bundle" in depthwall("show", tmp_path / "run.zip", status=1).stderr


def test_ignores_report_paths_outside_project(project_root, tmp_path):
    other_project = make_run(tmp_path / "other_project").parents[1]
    for path in (str(other_project), "../../other_project"):
        run = make_run(project_root, store=f"{path}/.depthwall")
        edit_report(run, lambda report, path=path: report["studies"]["mine"].update(folder=f"{path}/mine"))
        with open_run(run) as opened_run:
            assert (opened_run.store, opened_run.studies) == (None, {})


def test_rejects_truncated_or_oversized_bundle(depthwall, project_root, tmp_path, monkeypatch):
    bundle = tmp_path / "run.zip"
    depthwall("bundle", make_run(project_root), "-o", bundle)
    (tmp_path / "half.zip").write_bytes(bundle.read_bytes()[:900])
    assert "corrupt" in depthwall("show", tmp_path / "half.zip", status=1).stderr
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1000)
    assert "expected at most" in depthwall("show", bundle, status=1).stderr


def test_bundles_lock_with_digest_of_column_named_like_credential(project, depthwall):
    evidence = ANSWERS.replace('scorers.number("answer")', 'lambda item, text: {"first_pass": bool(text)}')
    rule = '@prediction("H", "")\ndef test_h(answers):\n    assert answers.share("first_pass") > 0.5'
    project.write_study(rule, evidence)
    project.lock()
    assert '"first_pass": "' in (project.directory / "prereg.lock").read_text()
    depthwall("bundle", project.run().report_path, "-o", "run.zip")
