"""The token-level server backend, which sends token ids to /completions.

The server must report `usage`, which reveals a truncated prompt or a shortened budget. If it returns no
token ids, its text is tokenized again, so counts can differ slightly. Labels are scored through
`logprob_token_ids` where that is supported, as in vLLM, and otherwise from `top_logprobs`.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt

from model_arms.backends.openai.chat_profile import NEUTRAL_PENALTIES
from model_arms.backends.openai.client import Client
from model_arms.backends.openai.errors import (
    RejectionError,
    RetriesExhaustedError,
    TransientError,
)
from model_arms.backends.openai.logprobs import Logprob, SampledToken, TokenCandidate, probe_top_logprobs
from model_arms.backends.openai.model_list import ModelListing, create_unknown_model_error
from model_arms.backends.openai.server_cache import WarningLog
from model_arms.backends.openai.warnings import describe_logprobs_limit
from model_arms.errors import ContextLengthError, ModelError, Unavailable
from model_arms.generation.backend import Completion, Request
from model_arms.generation.tokenizer import PretrainedTokenizer
from model_arms.providers.concurrency import map_concurrently

_DEFAULT_CONCURRENCY = 64
_PROBED_IDS = tuple(range(200, 232))  # more than any list of top log-probabilities would hold by chance
_PROBE_TEXT = "Say hello."
_TOKEN_ID_PREFIX = "token_id:"


class TokenIdsUnsupportedError(ModelError):
    """The server does not accept token ids. It may still have a chat endpoint."""

    def __init__(self, message: str, is_transient: bool = False) -> None:
        super().__init__(message)
        self.is_transient = is_transient


class _Logprobs(BaseModel):
    token_logprobs: list[Logprob | None] | None = None
    top_logprobs: list[dict[str, Logprob] | None] | None = None
    content: list[SampledToken] | None = None
    """llama.cpp uses the chat format."""


class _Choice(BaseModel):
    text: str
    finish_reason: Literal["stop", "length"]
    token_ids: list[NonNegativeInt] | None = None
    logprobs: _Logprobs | None = None

    @property
    def candidates(self) -> list[TokenCandidate]:
        """The candidates for the first token."""
        logprobs = self.logprobs or _Logprobs()
        if logprobs.content:
            return logprobs.content[0].top_logprobs or []
        top_logprobs = (logprobs.top_logprobs or [None])[0] or {}
        return [
            TokenCandidate(token=name, logprob=logprob, id=_parse_token_id(name))
            for name, logprob in top_logprobs.items()
        ]


class _Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int


class _Response(BaseModel):
    choices: Annotated[list[_Choice], Field(min_length=1, max_length=1)]
    usage: _Usage


class ServerBackend:
    likelihood_margin = 2  # the last continuation token is in the prompt, and one token is generated

    def __init__(
        self,
        client: Client,
        name: str,
        tokenizer: PretrainedTokenizer,
        listing: ModelListing,
        warnings: WarningLog,
    ) -> None:
        self._client, self._name, self._tokenizer, self._warnings = client, name, tokenizer, warnings
        text = tokenizer.render(_PROBE_TEXT, thinking=False) if tokenizer.has_chat_template else _PROBE_TEXT
        self._probe_prompt = tokenizer.encode(text)
        self._echoes_logprobs = False
        self._scores_given_ids = False
        self._top_logprobs = 0
        if listing.other_names is not None:
            # Some servers accept any name, and the replies would then be stored under the wrong model.
            raise TokenIdsUnsupportedError(str(create_unknown_model_error(client, name, listing.other_names)))
        self.context = listing.context or tokenizer.context
        self._probe_generation()

    def run(self, queue: deque[Request]) -> Iterator[tuple[Request, Completion]]:
        return map_concurrently(
            self._request_completion, queue, self._client.settings.concurrency or _DEFAULT_CONCURRENCY
        )

    def require_readouts(self) -> None:
        if self._scores_given_ids or self._top_logprobs:
            return
        reported_values = {
            candidate.id for candidate in self._try_request_candidates(_build_scoring_fields(_PROBED_IDS))
        }
        self._scores_given_ids = reported_values >= set(_PROBED_IDS)
        if self._scores_given_ids:
            return
        self._top_logprobs, listed_count = probe_top_logprobs(
            lambda count: self._request_candidates({"logprobs": count}), self._client.url
        )
        self._warnings.add_warning(describe_logprobs_limit(listed_count))

    def require_likelihoods(self) -> None:
        if self._echoes_logprobs:
            return
        try:
            self._request_likelihood(Request(self._probe_prompt, continuation=self._probe_prompt), attempts=2)
        except RejectionError as error:
            raise Unavailable(
                f"Likelihoods need /completions with echo and logprobs; expected {self._client.url} to accept"
                f" both. {error}"
            ) from error
        self._echoes_logprobs = True

    def close(self) -> None:
        """The client belongs to the provider."""

    def _probe_generation(self) -> None:
        request = Request(self._probe_prompt, max_tokens=4)
        try:
            choice = self._client.request_endpoint(
                "completions", self._build_body(request, {}), partial(self._parse_choice, request)
            )
        except RejectionError as error:
            requirement = "Unlike --backend chat, openai needs /completions with token ids as the prompt"
            raise TokenIdsUnsupportedError(
                f"{requirement}. {error}", is_transient=isinstance(error, RetriesExhaustedError)
            ) from error
        if choice.token_ids is not None:
            self._check_vocabulary(choice.token_ids, choice.text)
            return
        for candidate in self._try_request_candidates({"logprobs": 5}):
            if candidate.id is not None and candidate.token.strip().isalpha():
                self._check_vocabulary([candidate.id], candidate.token)

    def _check_vocabulary(self, tokens: Sequence[int], server_text: str) -> None:
        local_text = self._tokenizer.decode(
            [token for token in tokens if token not in self._tokenizer.stop_ids]
        )
        if local_text.isascii() and local_text.strip() not in server_text:
            raise ModelError(
                f"The server decodes tokens as {server_text!r}; expected {local_text!r}. "
                "Name its tokenizer with --tokenizer"
            )

    def _request_candidates(self, scoring_fields: Mapping[str, Any]) -> list[TokenCandidate]:
        request = Request(self._probe_prompt)
        body = self._build_body(request, scoring_fields)
        return self._client.request_endpoint(
            "completions", body, partial(self._parse_choice, request), attempts=2
        ).candidates

    def _try_request_candidates(self, scoring_fields: Mapping[str, Any]) -> list[TokenCandidate]:
        try:
            return self._request_candidates(scoring_fields)
        except RejectionError:
            return []

    def _request_likelihood(self, request: Request, attempts: int | None = None) -> Completion:
        echo_request = Request([*request.tokens, *request.continuation])

        def parse_logprobs(content: Any) -> Completion:
            choice = self._parse_choice(echo_request, content)
            reported_values = (choice.logprobs or _Logprobs()).token_logprobs or []
            logprobs = [
                logprob
                for logprob in reported_values[len(request.tokens) : len(echo_request.tokens)]
                if logprob is not None
            ]
            # The first token has no log-probability. If it has one, the list is not aligned with the prompt.
            is_aligned = (
                reported_values[:1] == [None] and len(reported_values) <= len(echo_request.tokens) + 1
            )
            if not is_aligned or len(logprobs) != len(request.continuation) or -math.inf in logprobs:
                raise TransientError(
                    f"a response with {len(reported_values)} log-probabilities; expected one for each of the"
                    f" {len(echo_request.tokens)} prompt tokens, with null for the first",
                    200,
                )
            return Completion(logprobs=logprobs)

        body = self._build_body(echo_request, {"echo": True, "logprobs": 1})
        return self._client.request_endpoint("completions", body, parse_logprobs, attempts)

    def _request_completion(self, request: Request) -> Completion:
        if request.continuation:
            return self._request_likelihood(request)
        scoring_fields: dict[str, Any] = {}
        if request.label_ids:
            scoring_fields = (
                _build_scoring_fields(request.label_ids)
                if self._scores_given_ids
                else {"logprobs": self._top_logprobs}
            )
        return self._client.request_endpoint(
            "completions", self._build_body(request, scoring_fields), partial(self._parse_completion, request)
        )

    def _build_body(self, request: Request, scoring_fields: Mapping[str, Any]) -> dict[str, Any]:
        body = {
            "model": self._name,
            "prompt": list(request.tokens),
            "max_tokens": request.max_tokens,
            "seed": request.seed,
            **request.sampling.to_dict(),
            **NEUTRAL_PENALTIES,
            "stop_token_ids": sorted(request.stop_ids),
            "skip_special_tokens": False,
            "return_token_ids": True,
        }
        if scoring_fields:
            # With sampling neutral, a server that reports processed log-probabilities reports the raw ones.
            body |= {"temperature": 1.0, "top_k": -1, **scoring_fields}
        return body

    def _parse_choice(self, request: Request, content: Any) -> _Choice:
        response = _Response.model_validate(content)
        (choice,), usage = response.choices, response.usage
        if usage.prompt_tokens != len(request.tokens):
            raise ContextLengthError(
                f"The server read {usage.prompt_tokens} tokens of a prompt of {len(request.tokens)}; "
                "expected all of them. Give it a longer context, and disable its rewriting of prompts"
            )
        if choice.finish_reason == "length" and usage.completion_tokens < request.max_tokens:
            raise ContextLengthError(
                f"The server stopped at {usage.completion_tokens} of {request.max_tokens} tokens, "
                f"after a prompt of {len(request.tokens)}; expected a longer context or output limit"
            )
        if choice.token_ids is not None and (
            len(choice.token_ids) != usage.completion_tokens
            or any(token >= self._tokenizer.size for token in choice.token_ids)
        ):
            raise TransientError(
                f"a malformed response (token_ids={choice.token_ids!r:.60}); expected "
                f"{usage.completion_tokens} ids below the vocabulary size {self._tokenizer.size}",
                200,
            )
        return choice

    def _parse_completion(self, request: Request, content: Any) -> Completion:
        choice = self._parse_choice(request, content)
        if request.label_ids:
            if not choice.candidates:
                raise TransientError(
                    f"a malformed response (logprobs={choice.logprobs!r:.60}); expected top_logprobs", 200
                )
            return Completion(probabilities=self._sum_probabilities(choice.candidates, request.label_ids))
        # Token ids are vLLM's extension. Other servers return only the text.
        tokens = list(self._tokenizer.encode(choice.text)) if choice.token_ids is None else choice.token_ids
        if choice.finish_reason == "stop" and request.stop_ids.isdisjoint(tokens[-1:]):
            tokens.append(min(self._tokenizer.stop_ids))
        return Completion(tokens)

    def _sum_probabilities(
        self, candidates: Sequence[TokenCandidate], scored_ids: Sequence[int]
    ) -> dict[int, float]:
        # A label's spellings are summed later, so a token reported as text can map to any of them.
        ids_by_text = {self._tokenizer.decode([token]).strip(): token for token in scored_ids}
        probabilities: dict[int, float] = {}
        for candidate in candidates:
            token = ids_by_text.get(candidate.token.strip()) if candidate.id is None else candidate.id
            if token is not None:
                probabilities[token] = probabilities.get(token, 0.0) + candidate.probability
        return probabilities


def _build_scoring_fields(ids: Sequence[int]) -> dict[str, Any]:
    """Return vLLM's fields for scoring tokens, however improbable they are."""
    return {"logprobs": 1, "logprob_token_ids": list(ids), "return_tokens_as_token_ids": True}


def _parse_token_id(name: str) -> int | None:
    digits = name.removeprefix(_TOKEN_ID_PREFIX)
    return int(digits) if name.startswith(_TOKEN_ID_PREFIX) and digits.isdecimal() else None
