"""Credentials, proxies and rate limits."""

import json
import socket

import pytest

from model_arms.backends.openai.client import Client
from model_arms.backends.openai.credentials import load_credentials
from model_arms.errors import ModelError
from model_arms.questions import Question
from model_arms.spec import ModelSpec

QUESTION = Question("Sort it.", seed=7)


@pytest.fixture
def openai_variables(monkeypatch):
    variables = {
        "API_KEY": "key-1",
        "ORG_ID": "org-1",
        "PROJECT_ID": "proj-1",
        "CUSTOM_HEADERS": "X-Team: team-1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)


@pytest.mark.usefixtures("openai_variables")
@pytest.mark.parametrize(
    ("url", "receives_variables"),
    [
        ("https://api.openai.com/v1", True),
        ("https://eu.api.openai.com", True),
        ("https://gateway.invalid/openai/", True),
        ("https://gateway.invalid/other", False),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.invalid/v1", False),
        ("https://server.invalid/api.openai.com/v1", False),
        ("http://127.0.0.1:8000/v1", False),
    ],
)
def test_openai_variables_go_only_to_openai_or_its_base_url(monkeypatch, url, receives_variables):
    """It inspects the headers, and sends nothing."""
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.invalid/openai")
    expected = {
        "Authorization": "Bearer key-1",
        "OpenAI-Organization": "org-1",
        "OpenAI-Project": "proj-1",
        "X-Team": "team-1",
    }
    assert load_credentials(url, None).headers == (expected if receives_variables else {})


@pytest.mark.usefixtures("openai_variables")
def test_each_server_receives_only_its_own_key(serve, connect, monkeypatch):
    for variable in ("FIRST_KEY", "SECOND_KEY", None):
        server = serve()
        if variable:
            monkeypatch.setenv(variable, variable.lower())
        connect(server, api_key_env=variable).ask([QUESTION])
        assert {header for _, header, _ in server.requests} == {variable and f"Bearer {variable.lower()}"}
    server.intercept = lambda *_: (401, "no key")
    with pytest.raises(ModelError, match=r"requires a key.*--api-key-env"):
        connect(server).ask([QUESTION])


@pytest.mark.parametrize(
    ("value", "expected_text"), [("UNSET_KEY", "is UNSET_KEY"), ("sk-s3cret", r"is \*\*\*")]
)
def test_rejects_unset_key_variable_without_quoting_a_key(serve, connect, value, expected_text):
    with pytest.raises(ModelError, match=expected_text):
        connect(serve(), api_key_env=value).ask([QUESTION])


@pytest.mark.parametrize(
    ("template", "api_key_env", "expected"),
    [
        ("http://{}", "SERVER_KEY", ("/v1/chat/completions", "Bearer s3cret")),
        ("http://me:s3cret@{}", None, ("/v1/chat/completions", "Basic bWU6czNjcmV0")),
        ("http://{}?key=s3cret", None, ("/v1/chat/completions?key=s3cret", None)),
    ],
)
def test_secret_is_absent_from_store_errors_and_provenance(
    serve, connect, store, monkeypatch, template, api_key_env, expected
):
    server = serve()
    monkeypatch.setenv("SERVER_KEY", "s3cret")
    model = connect(server, url=template.format(server.url.removeprefix("http://")), api_key_env=api_key_env)
    model.ask([QUESTION])
    assert server.requests[-1][:2] == expected
    server.intercept = lambda *_: (400, {"error": {"code": "content_filter", "message": str(expected)}})
    assert model.ask([Question("Blocked", seed=0)])[0].missing_reason == "blocked"
    server.intercept = lambda *_: (401, f"s3cret is wrong: {expected}")
    with pytest.raises(ModelError, match="HTTP 401") as error:
        model.ask([Question("Other", seed=0)])
    stored_text = b"".join(path.read_bytes() for path in store.directory.iterdir()).decode("latin-1")
    exposed_text = stored_text + str(error.value) + json.dumps(model.provenance())
    assert "Sort it." in stored_text
    assert "s3cret" not in exposed_text and "bWU6czNjcmV0" not in exposed_text


@pytest.mark.parametrize("scheme", ["http", "socks5", "socks4"])
def test_proxy_variables_do_not_apply_to_loopback(serve, connect, enter_context, monkeypatch, scheme):
    unused_socket = enter_context(socket.socket())
    unused_socket.bind(("127.0.0.1", 0))
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, f"{scheme}://me:s3cret@127.0.0.1:{unused_socket.getsockname()[1]}")
    monkeypatch.setenv("no_proxy", "")
    server = serve()
    assert (
        connect(server, url=server.url.replace("127.0.0.1", "localhost")).ask([QUESTION])[0].answer == "Done."
    )
    client = Client(ModelSpec(server="http://server.invalid"))  # it is only opened, and sends nothing
    if scheme == "socks4":
        with pytest.raises(ModelError, match="socks5://") as error:
            client.open()
        assert "s3cret" not in str(error.value)
    else:
        client.open()
    client.close()


def test_rate_limit_uses_no_attempt_while_other_requests_succeed(serve, monkeypatch):
    server = serve()
    client = Client(ModelSpec(server=server.url, engine_args={"attempts": 2}))
    client.open()
    server.intercept = lambda *_: len(server.requests) < 9 and (429, "slow down")
    monkeypatch.setattr(
        client, "_wait_unless_closed", lambda seconds: client.request_endpoint("models", None, dict)
    )
    assert client.request_endpoint("chat/completions", {"model": "m", "messages": QUESTION.messages}, dict)[
        "choices"
    ]
    client.close()
