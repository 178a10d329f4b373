"""Which credentials a server receives."""

import base64
import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from model_arms.errors import ModelError

_OPENAI_URL = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?/")
_OPENAI_HEADER_VARIABLES = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Credentials:
    headers: dict[str, str] = field(repr=False)
    query: dict[str, str] = field(repr=False)
    secrets: list[str] = field(repr=False)
    """The texts to redact from messages, longest first."""
    key_variable: str | None
    """The environment variable whose value is sent as the key."""


def get_public_url(url: str) -> str:
    """Return the API's root URL, without credentials or query."""
    parts = _split_url(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/') or '/v1'}"


def load_credentials(url: str, api_key_env: str | None) -> Credentials:
    """Collect the credentials for `url`. `OPENAI_*` values go only to OpenAI or to `OPENAI_BASE_URL`."""
    parts, headers, key_variable = _split_url(url), {}, api_key_env
    if api_key_env is not None and not _read_variable(api_key_env):
        # The value is not quoted unless it looks like a name, because it may be the key itself.
        is_name = _VARIABLE_NAME.fullmatch(api_key_env) and api_key_env.isupper()
        raise ModelError(
            f"api_key_env (--api-key-env) is {api_key_env if is_name else '***'}; expected the name of an "
            "environment variable that is set and holds the key"
        )
    if api_key_env is None and _receives_openai_variables(get_public_url(url)):
        key_variable = "OPENAI_API_KEY" if _read_variable("OPENAI_API_KEY") else None
        headers = _load_openai_headers()
    query = dict(parse_qsl(parts.query))
    secrets = [parts.query, *query.values(), *headers.values()]
    if key_variable is not None:
        secrets.append(_read_variable(key_variable))
        headers["Authorization"] = f"Bearer {secrets[-1]}"
    if parts.username or parts.password:
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        token = base64.b64encode(login.encode()).decode()
        headers["Authorization"] = f"Basic {token}"
        secrets += [token, unquote(parts.password or parts.username or "")]
    return Credentials(headers, query, sorted(filter(None, secrets), key=len, reverse=True), key_variable)


def _receives_openai_variables(public_url: str) -> bool:
    base_url = os.environ.get("OPENAI_BASE_URL", "")
    is_base_url = base_url.startswith(("http://", "https://")) and get_public_url(base_url) == public_url
    return is_base_url or _OPENAI_URL.match(public_url.lower()) is not None


def _load_openai_headers() -> dict[str, str]:
    headers = {header: _read_variable(variable) for header, variable in _OPENAI_HEADER_VARIABLES.items()}
    for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines():
        header, _, value = line.partition(":")
        headers[header.strip()] = value.strip()
    return {header: value for header, value in headers.items() if value}


def _read_variable(name: str) -> str:
    value = os.environ.get(name, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise ModelError(
            f"{name} has characters that are invalid in an HTTP header; expected printable ASCII"
        )
    return value


def _split_url(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:  # its message could quote a password
        pass
    raise ModelError("Invalid server (--server); expected a URL such as http://localhost:8000/v1")
