"""A study on scripted servers, through the command-line options and `lab.model`."""

import re

import pytest

from tests.support.chat_server import ChatServer

RULE = """
@prediction("H1", "The model adds correctly.")
def test_accuracy(answers):
    assert answers.rate("success") > 0.6
"""
TWO_SERVERS = """
@evidence
def answers(lab):
    first = lab.model("scripted", "{}", api_key_env="FIRST_KEY", version="v1", extra_body={{"user": "me"}})
    second = lab.model("other", "{}", price=(1, 2))
    items, score = lab.items("sums.csv"), scorers.number("answer")
    return [row for model in (first, second) for row in model.answer("direct", items, "{{question}}", score)]
"""


def add_numbers(prompt, seed):
    return str(sum(map(int, re.findall(r"\d+", prompt))))


@pytest.fixture
def server(monkeypatch):
    """It replaces the harness's scripted local models."""
    monkeypatch.setattr("tests.support.arithmetic_models._model", lambda store, name: None)
    with ChatServer(add_numbers) as server:
        yield server


def test_swapped_weights_fail_a_locked_gate_and_offline_replay_is_reported(project, server):
    options = ["--server", server.url, "--model", "scripted"]
    project.write_study(RULE)
    project.lock()
    assert project.run(*options).verdicts == {"H1": "confirmed"}
    server.respond = lambda *_: "0"
    run = project.run(*options)
    assert (run.verdicts, run.exit_status) == ({"H1": "refuted"}, 1)
    assert "treated as a new model" in run.output.stdout.str()
    server.stop()
    run = project.run(*options, "--offline")
    assert run.verdicts == {"H1": "refuted"}
    assert "replayed stored replies offline" in run.output.stdout.str()


def test_max_cost_stops_the_run_and_dry_run_contacts_no_server(project, server):
    options = ["--server", server.url, "--model", "scripted", "--price", "1000,0", "--answer-budget", "4"]
    project.write_study(RULE)
    run = project.run(*options, "--max-cost", "0.45")
    assert (run.verdicts, "--max-cost=0.45" in run.get_notes("H1")) == ({"H1": "error"}, True)
    assert 0.2 < run.report.provenance.models[0]["cost"]["spent"] <= 0.45
    stored_count = len(server.study_requests)
    assert project.run(*options).report.provenance.model_calls == 20 - stored_count < 20
    assert "This run spent $" in project.last_run.output.stdout.str()
    server.stop()
    assert "scripted costs at most $" in project.run(*options, "--dry-run").output.stdout.str()


def test_context_error_names_its_item(project, server):
    error = (400, {"error": {"code": "context_length_exceeded"}})
    server.intercept = lambda body, _: body["messages"][0]["content"] == "What is 7 + 7?" and error
    project.write_study(RULE)
    assert "Item 'q7' in condition 'direct'" in project.run(
        "--server", server.url, "--model", "scripted"
    ).get_notes("H1")


def test_each_named_model_has_its_own_key_fields_and_price(project, server, monkeypatch):
    monkeypatch.setenv("FIRST_KEY", "first-secret")
    with ChatServer(add_numbers, name="other") as other:
        project.write_study(
            RULE.replace("answers.rate", "answers.where(model='other').rate"),
            TWO_SERVERS.format(server.url, other.url),
        )
        first, second = project.run().report.provenance.models
    assert {(key, body["user"]) for _, key, body in server.requests} == {("Bearer first-secret", "me")}
    assert {key for _, key, _ in other.requests} == {None}
    assert (first["revision"], first["cost"], second["cost"]["spent"] > 0) == ("v1", None, True)
    assert project.run("--offline").verdicts == {"H1": "confirmed"}


def test_missing_replies_are_retried_and_the_earlier_report_still_verifies(project, server):
    options = ["--server", server.url, "--model", "scripted"]
    project.write_study(RULE)
    server.respond = lambda *_: ""
    assert project.run(*options).verdicts == {"H1": "inconclusive"}
    first_report = project.last_run.report_path.rename(project.directory / "reports" / "first.json")
    server.respond = add_numbers
    assert project.run(*options).verdicts == {"H1": "confirmed"}
    project.depthwall("bundle", first_report, "-o", project.directory / "first.zip")
    assert "20 replies" in project.depthwall("verify", project.directory / "first.zip").output
