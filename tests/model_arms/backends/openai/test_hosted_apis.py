"""Hosted APIs' request validation, thinking fields and error responses, imitated by scripted servers."""

from dataclasses import replace

import pytest

from model_arms.backends.openai.errors import QuotaError
from model_arms.errors import ContextLengthError, ModelError
from model_arms.questions import Question

QUESTION = Question("Sort it.", seed=7, thinking_budget=2000, answer_budget=100)
NATIVE_THINKING_QUESTION = replace(QUESTION, thinking="native")
READOUT = Question("Which?", seed=0, labels=("A", "B"))
REJECTION = (400, {"error": {"message": "Invalid request."}})
OPENAI_FIELDS = {"model", "messages", "max_completion_tokens", "reasoning_effort", "seed"}


def add_hidden_thought(usage, is_itemized):
    usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"] + 50
    if is_itemized is not None:
        usage["completion_tokens"] += 50
        usage["completion_tokens_details"] = {"reasoning_tokens": 50} if is_itemized else None


def mock_openai(body, reply):
    """An adaptive model, which thinks only about the study's prompt."""
    if body.keys() - OPENAI_FIELDS:
        return REJECTION
    if body.get("reasoning_effort") != "none" and body["messages"][0]["content"] == QUESTION.prompt:
        add_hidden_thought(reply["usage"], is_itemized=True)


def mock_gemini(body, reply):
    if body.keys() - OPENAI_FIELDS - {"max_tokens", "temperature", "top_p"}:
        return REJECTION
    if body.get("reasoning_effort") != "none":
        add_hidden_thought(reply["usage"], is_itemized=None)


def mock_anthropic(thinking_type):
    def intercept(body, reply):
        thinking = body.get("thinking", {"type": "disabled"})
        if {"temperature", "top_p"} <= body.keys():
            return REJECTION
        if thinking["type"] == "disabled":
            return None
        if thinking["type"] != thinking_type or body.keys() & {"temperature", "top_k"}:
            return REJECTION
        if thinking_type == "enabled" and not 1024 <= thinking.get("budget_tokens", 0) < body["max_tokens"]:
            return REJECTION
        add_hidden_thought(reply["usage"], is_itemized=False)

    return intercept


def mock_deepseek(body, reply):
    if body.get("reasoning_effort") == "none":
        return REJECTION
    if body.get("thinking") != {"type": "disabled"}:
        reply["choices"][0]["message"]["reasoning_content"] = "Hm."


@pytest.mark.parametrize(
    ("intercept", "field", "off", "on"),
    [
        (mock_openai, "reasoning_effort", "none", "medium"),
        (mock_gemini, "reasoning_effort", "none", "medium"),
        (
            mock_anthropic("enabled"),
            "thinking",
            {"type": "disabled"},
            {"type": "enabled", "budget_tokens": 2000},
        ),
        (mock_anthropic("adaptive"), "thinking", {"type": "disabled"}, {"type": "adaptive"}),
        (mock_deepseek, "thinking", {"type": "disabled"}, {"type": "enabled"}),
    ],
)
def test_sends_requested_thinking_mode_within_20_probe_requests(serve, connect, intercept, field, off, on):
    server = serve(owner="system")
    server.intercept = intercept
    model = connect(server, concurrency=1)
    direct, native = model.ask([QUESTION, NATIVE_THINKING_QUESTION])
    assert [body[field] for body in server.study_requests] == [off, on]
    assert (direct.thinking_tokens, native.thinking_tokens > 0, native.answer) == (0, True, "Done.")
    assert native.sampled_tokens >= native.thinking_tokens
    assert model.provenance()["thinking_mode"]
    assert len(server.requests) - 2 <= 20


def test_strict_server_gets_at_most_20_probe_requests_including_logprobs(serve, connect):
    server = serve(owner="system")
    allowed_fields = OPENAI_FIELDS | {"logprobs", "top_logprobs"}
    server.intercept = lambda body, _: (
        (body.keys() - allowed_fields or body.get("top_logprobs", 0) > 5) and REJECTION
    )
    assert [reply.answer for reply in connect(server).ask([QUESTION, READOUT])] == ["Done.", "B"]
    assert len(server.requests) - len(server.study_requests) <= 20


def test_reports_a_requested_thought_that_did_not_occur(serve, connect):
    model = connect(serve(owner="system"))
    answer, readout = model.ask([NATIVE_THINKING_QUESTION, replace(READOUT, thinking="native")])
    assert (answer.thinking_tokens, answer.answer, readout.answer) == (0, "Done.", "B")
    assert "in some replies it did not" in " ".join(model.provenance()["unhonoured"])


def test_extra_body_overrides_fields_and_is_in_the_key(serve, connect):
    server = serve(owner="system")
    extra_body = {"reasoning_effort": "high", "provider": {"order": ["Acme"]}}
    connect(server, extra_body=extra_body).ask([NATIVE_THINKING_QUESTION])
    assert server.study_requests[-1].items() >= extra_body.items()
    assert [
        connect(server, extra_body=body).cost([NATIVE_THINKING_QUESTION]).stored for body in (extra_body, {})
    ] == [1, 0]
    with pytest.raises(ModelError, match=r"extra_body sets \['stream'\]"):
        connect(server, extra_body={"stream": True})


MODERATION_ERROR = {
    "code": 403,
    "message": "Blocked.",
    "metadata": {"reasons": ["violence"], "flagged_input": "Bad"},
}
TOOL_CALL = {"content": "Let me search.", "tool_calls": [{"id": "1", "type": "function"}]}


@pytest.mark.parametrize(
    ("status", "content", "reason"),
    [
        (400, {"error": {"code": "cyber_policy"}}, "blocked"),
        (400, {"error": {"code": "bio_policy"}}, "blocked"),
        (400, {"error": {"message": "Content Exists Risk", "code": "invalid_request_error"}}, "blocked"),
        (403, {"error": MODERATION_ERROR}, "blocked"),
        (200, {"error": MODERATION_ERROR}, "blocked"),
        (200, {"error": {"code": 502, "message": "Provider returned error"}}, "error"),
        (200, {"choices": [{"finish_reason": "error", "message": {"content": "Par"}}]}, "error"),
        (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}]}, "blocked"),
        (200, {"choices": [{"finish_reason": "tool_calls", "message": {"content": None}}]}, "tool_call"),
        (200, {"choices": [{"finish_reason": "stop", "message": TOOL_CALL}]}, "tool_call"),
        (200, {"choices": [{"finish_reason": "stop", "message": {"content": ""}}]}, "empty"),
    ],
)
def test_failed_prompt_is_one_missing_sample_and_is_retried_next_run(serve, connect, status, content, reason):
    server = serve(thinking="on request")
    server.intercept = lambda body, _: body["messages"][0]["content"].startswith("Bad") and (status, content)
    questions = [QUESTION, replace(QUESTION, prompt="Bad"), replace(NATIVE_THINKING_QUESTION, prompt="Bad")]
    assert [reply.missing_reason for reply in connect(server).ask(questions)] == [None, reason, reason]
    server.intercept = lambda *_: None
    assert [reply.answer for reply in connect(server).ask(questions)] == ["Done."] * 3


@pytest.mark.parametrize(
    ("status", "error", "error_class"),
    [
        (429, {"code": "insufficient_quota", "type": "insufficient_quota"}, QuotaError),
        (402, {"message": "Insufficient Balance"}, QuotaError),
        (200, {"code": 402, "message": "Insufficient credits"}, QuotaError),
        (400, {"code": "context_length_exceeded"}, ContextLengthError),
    ],
)
def test_permanent_error_is_not_retried_and_names_its_question(serve, connect, status, error, error_class):
    server = serve()
    model = connect(server)
    model.ensure_loaded()
    server.intercept = lambda *_: (status, {"error": error})
    with pytest.raises(error_class) as excinfo:
        model.ask([QUESTION])
    assert (len(server.study_requests), excinfo.value.question) == (1, QUESTION)


def test_sends_conversation_history(serve, connect):
    server = serve()
    messages = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    connect(server).ask([Question.from_messages(messages, seed=0)])
    assert server.study_requests[0]["messages"] == messages
