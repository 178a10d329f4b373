"""The HTTP client. It retries malformed responses too, and its error messages contain no secret."""

import json
import random
import ssl
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, cached_property, partial
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx
from pydantic import PositiveFloat, PositiveInt, ValidationError

from depthwall.hosts import is_loopback_host
from depthwall.text import escape_unprintable
from model_arms.backends.engine_args import EngineSettings
from model_arms.backends.openai.credentials import Credentials, get_public_url, load_credentials
from model_arms.backends.openai.errors import (
    AuthenticationError,
    GenerationError,
    InvalidResponseError,
    QuotaError,
    RetriesExhaustedError,
    TransientError,
    classify_error,
    find_error_object,
)
from model_arms.backends.openai.usage import CostMeter, ServedModelTracker, bound_request_usage
from model_arms.errors import ModelError, get_first_line
from model_arms.pricing import CostLimit
from model_arms.spec import ModelSpec

UNSERVED_NAME = "no-such-model"
_MAX_WAIT_SECONDS = 60
_MAX_CONNECT_SECONDS = 10
_GENERATION_ERROR_ATTEMPTS = 3  # each is billed, and the next run retries the missing sample


class ServerSettings(EngineSettings):
    concurrency: PositiveInt | None = None
    """None means the backend's default."""
    timeout: PositiveFloat = 900
    attempts: PositiveInt = 8
    first_wait: PositiveFloat = 0.5


class Client:
    """Sends the requests of one model. It is thread-safe, and sends nothing until `open` is called."""

    def __init__(self, spec: ModelSpec, cost_limit: CostLimit | None = None) -> None:
        self._spec = spec
        self.url = get_public_url(spec.server or "")
        self.settings = ServerSettings.parse(spec.engine_args)
        self.served_model_tracker, self.meter = ServedModelTracker(), CostMeter(cost_limit)
        # One pool for all threads would poll each of its sockets at every request, so each has its own.
        self._connections: list[httpx.Client] = []
        self._idle_connections: list[httpx.Client] = []
        self._close_event = threading.Event()
        self._close_event.set()
        self._success_count = 0

    @cached_property
    def credentials(self) -> Credentials:
        return load_credentials(self._spec.server or "", self._spec.api_key_env)

    def open(self) -> None:
        if self._close_event.is_set():
            self._connections, self._idle_connections = [], []
            self._idle_connections.append(self._create_connection())  # an invalid setting fails here
            self._close_event = threading.Event()

    def close(self) -> None:
        self._close_event.set()
        for connection in self._connections:
            connection.close()

    def request_endpoint[T](
        self,
        path: str,
        body: dict[str, Any] | None,
        parse_content: Callable[[Any], T],
        attempts: int | None = None,
    ) -> T:
        """POST `body`, or GET if it is None. A response that `parse_content` rejects is retried."""
        attempts = min(attempts or self.settings.attempts, self.settings.attempts)
        failure_count, wait_seconds, success_count = 0, self.settings.first_wait, self._success_count
        while True:
            retry_after = 0.0
            try:
                return self._attempt_request(path, body, parse_content)
            except GenerationError:
                failure_count += 1
                if failure_count >= min(attempts, _GENERATION_ERROR_ATTEMPTS):
                    raise
            except TransientError as error:
                # A rate limit does not count as a failure while other requests succeed.
                if error.status == 429 and self._success_count > success_count:
                    failure_count = 0
                failure_count, success_count = failure_count + 1, self._success_count
                if failure_count >= attempts:
                    message = f"The server at {self.url} failed {attempts} times; the last error was: {error}"
                    error_class = (
                        InvalidResponseError if error.status in (200, 500) else RetriesExhaustedError
                    )
                    raise error_class(message) from None
                retry_after = min(error.retry_after, _MAX_WAIT_SECONDS)
            self._wait_unless_closed(
                max(wait_seconds + random.uniform(0, self.settings.first_wait), retry_after)
            )
            wait_seconds = min(2 * wait_seconds, _MAX_WAIT_SECONDS)

    def _attempt_request[T](
        self, path: str, body: dict[str, Any] | None, parse_content: Callable[[Any], T]
    ) -> T:
        try:
            with self.meter.reserve_cost(partial(bound_request_usage, body)) if body else nullcontext():
                response = self._send_request(path, body)
                content = _decode_json(response)
                if body and response.is_success:
                    self.meter.record_response(body, content)
            error = find_error_object(content)
            if error is not None or not response.is_success:
                raise self._create_error(response, error or {})
            if content is None:
                raise TransientError(f"a malformed response (not JSON) to {path}; expected a JSON body", 200)
            output = parse_content(content)
        except ValidationError as validation_error:
            detail = validation_error.errors()[0]
            location = ".".join(map(str, detail["loc"])) or "body"
            message = self._sanitize_text(f"a malformed response ({location}: {detail['msg']})")
            raise TransientError(message, 200) from None
        if body and body["model"] != UNSERVED_NAME:
            self.served_model_tracker.record_response(content)
        self._success_count += 1
        return output

    def _create_connection(self) -> httpx.Client:
        credentials, timeout = self.credentials, self.settings.timeout
        try:
            connection = httpx.Client(
                headers=credentials.headers,
                params=credentials.query,
                timeout=httpx.Timeout(timeout, connect=min(timeout, _MAX_CONNECT_SECONDS)),
                verify=_create_ssl_context(),
                trust_env=not is_loopback_host(urlsplit(self.url).hostname or ""),  # no proxy for loopback
                follow_redirects=False,  # a redirect would send the prompts to another host
            )
        except (ValueError, ImportError, httpx.InvalidURL) as error:  # its message may quote a password
            raise ModelError(
                f"Invalid proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY ({type(error).__name__}); expected "
                "an http://, https:// or socks5:// URL"
            ) from None
        self._connections.append(connection)
        return connection

    def _send_request(self, path: str, body: dict[str, Any] | None) -> httpx.Response:
        idle_connections, url = self._idle_connections, _join_url(self.url, path)
        if self._close_event.is_set():
            raise ModelError(f"The client for {self.url} is closed; expected it open to request {path}")
        try:
            connection = idle_connections.pop()
        except IndexError:
            connection = self._create_connection()
        try:
            if body is None:
                return connection.get(url)
            return connection.post(url, json=body | dict(self._spec.extra_body))
        except httpx.RequestError as error:
            raise TransientError(self._sanitize_text(get_first_line(error))) from None
        finally:
            idle_connections.append(connection)

    def _create_error(self, response: httpx.Response, error: dict[str, Any]) -> Exception:
        status = response.status_code
        description = f"HTTP {status} {self._sanitize_text(response.text)}"
        error_class = classify_error(status, error, response.text)
        if error_class is TransientError:
            seconds = response.headers.get("Retry-After", "")
            retry_after = float(seconds) if seconds.replace(".", "", 1).isdecimal() else 0
            return TransientError(description, 429 if error.get("code") == 429 else status, retry_after)
        if error_class is QuotaError:
            return QuotaError(f"The account at {self.url} has no credit or quota left: {description}")
        if error_class is AuthenticationError:
            variable = self.credentials.key_variable
            problem = f"rejected the key in {variable}" if variable else "requires a key"
            return AuthenticationError(
                f"The server at {self.url} {problem}. Name the environment variable that holds its key with "
                f"--api-key-env, or with api_key_env in lab.model: {description}"
            )
        return error_class(f"The server at {self.url} rejected a request: {description}")

    def _wait_unless_closed(self, seconds: float) -> None:
        self._close_event.wait(seconds)

    def _sanitize_text(self, text: str) -> str:
        """Redact secrets from the server's text, and shorten it to one line."""
        for secret in self.credentials.secrets:
            text = text.replace(secret, "***")
        return escape_unprintable(" ".join(text.split())[:300])


@cache
def _join_url(base_url: str, path: str) -> httpx.URL:
    return httpx.URL(urljoin(f"{base_url}/", path))


@cache
def _create_ssl_context() -> ssl.SSLContext:
    """It reads SSL_CERT_FILE, which a client with `trust_env=False` would ignore."""
    return httpx.create_ssl_context()


def _decode_json(response: httpx.Response) -> Any:
    try:
        return json.loads(response.content.decode(errors="replace"))
    except json.JSONDecodeError:
        return None
