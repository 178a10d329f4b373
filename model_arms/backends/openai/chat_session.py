"""Generating replies on a probed chat server."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from model_arms.backends.openai import warnings
from model_arms.backends.openai.chat_completion import ChatApi, ChatTurn, Messages
from model_arms.backends.openai.chat_plan import ChatPlan
from model_arms.backends.openai.chat_profile import NEUTRAL_PENALTIES, ChatProfile, select_fields
from model_arms.backends.openai.chat_readout import compute_label_probabilities, has_label_distribution
from model_arms.backends.openai.errors import BadRequestError, ContentFilterError, GenerationError
from model_arms.backends.openai.logprobs import TokenCandidate, probe_top_logprobs
from model_arms.backends.openai.probe import MIN_ANTHROPIC_THINKING_BUDGET, RANDOM_PROMPT
from model_arms.backends.openai.truncation import TruncationGuard
from model_arms.errors import ContextLengthError, ModelError, Unavailable
from model_arms.generation.code_blocks import find_code_end
from model_arms.questions import Reply, StopReason, build_messages, classify_blank_answer, find_top_label
from model_arms.store import Store

_READOUT_ATTEMPTS = 3


class ChatSession:
    def __init__(
        self, api: ChatApi, profile: ChatProfile, context: int | None, add_warning: Callable[[str], None]
    ) -> None:
        self._api, self._context, self._add_warning = api, context, add_warning
        self._accepted_parameters, self._capabilities = profile.accepted_parameters, profile.capabilities
        self._truncation_guard = TruncationGuard(api, profile.accepted_parameters.build_direct_settings())
        self._top_logprobs = 0
        self._min_readout_budget = 1
        for warning in warnings.list_server_warnings(profile):
            add_warning(warning)

    def require_readouts(self) -> None:
        if self._capabilities.thinking == "always":
            raise Unavailable(
                "Label probabilities require a reply that starts with its label, but the model at "
                f"{self._api.client.url} always thinks first; expected a server that can disable thinking"
            )
        if self._top_logprobs:
            return
        self._top_logprobs, count = probe_top_logprobs(self._request_candidates, self._api.client.url)
        self._add_warning(warnings.describe_logprobs_limit(count))
        if self._capabilities.continuation_settings is None:
            self._add_warning(warnings.NO_CONTINUATION_WARNING)

    def generate_reply(self, plan: ChatPlan, thought_store: Store) -> Reply:
        """Thread-safe."""
        for warning in warnings.list_plan_warnings(plan, self._capabilities):
            self._add_warning(warning)
        try:
            reply = _build_reply(plan, self._request_turns(plan, thought_store))
        except ModelError as error:
            error.question = plan.question
            raise
        if reply.ended == "readout" and not reply.mass:
            self._add_warning(warnings.NO_LABEL_WARNING)
        if plan.requests_thought and not (reply.thinking_tokens or reply.missing_reason):
            self._add_warning(warnings.SKIPPED_THOUGHT)
        return reply

    def _request_turns(self, plan: ChatPlan, thought_store: Store) -> list[ChatTurn]:
        if not plan.has_two_turns:
            return [self._request_answer(plan, "")]
        first_turn = self._load_or_request_thought(plan, thought_store)
        is_answered = first_turn.finish_reason == "stop" and (first_turn.answer or "").strip()
        if first_turn.is_missing or (is_answered and not plan.question.labels):
            return [first_turn]
        # If the thought is hidden, the conclusion that it reached is sent back instead.
        thought = first_turn.thought or ((first_turn.answer or "") if first_turn.thinking_tokens else "")
        return [first_turn, self._request_answer(plan, thought)]

    def _load_or_request_thought(self, plan: ChatPlan, store: Store) -> ChatTurn:
        stored_text = store.get("chat thought", plan.thought_key)
        if stored_text is not None and not (turn := ChatTurn.from_json(stored_text)).is_missing:
            return turn
        messages = plan.build_thought_messages()
        if plan.mode == "native thought":
            turn = self._request_thinking_turn(plan, messages, "thought", plan.thinking_budget)
        else:
            turn = self._request_direct_turn(plan, messages, "thought", plan.thinking_budget)
            if not turn.is_missing:
                answer = None if turn.finish_reason == "length" else ""
                thought = turn.thought + (turn.answer or "")
                turn = replace(turn, thought=thought, answer=answer, thinking_tokens=turn.sampled_tokens)
        if not turn.is_missing:
            store.replace_many("chat thought", {plan.thought_key: turn.to_json()})
        return turn

    def _request_answer(self, plan: ChatPlan, thought: str) -> ChatTurn:
        can_continue = self._capabilities.continuation_settings is not None
        messages = plan.build_answer_messages(thought, can_continue)
        if plan.mode == "one turn":
            budget = plan.thinking_budget + plan.answer_budget
            return self._request_thinking_turn(plan, messages, "answer", budget)
        if plan.question.labels:
            return self._request_readout(plan, messages)
        return self._request_direct_turn(plan, messages, "answer", plan.answer_budget)

    def _request_direct_turn(self, plan: ChatPlan, messages: Messages, stream: str, budget: int) -> ChatTurn:
        settings = self._accepted_parameters.build_direct_settings(
            **plan.sampling.to_dict(), seed=plan.derive_seed(stream)
        )
        turn = self._request_turn(messages, budget, settings)
        self._check_budget(turn, budget)
        if turn.thinking_tokens:
            self._add_warning(warnings.UNREQUESTED_THOUGHT)
        return turn

    def _request_thinking_turn(
        self, plan: ChatPlan, messages: Messages, stream: str, budget: int
    ) -> ChatTurn:
        capabilities = self._capabilities
        sampling = plan.sampling.to_dict() | {"seed": plan.derive_seed(stream)}
        if plan.requests_thought:
            settings = select_fields(NEUTRAL_PENALTIES | sampling, capabilities.thinking_fields)
            settings |= capabilities.thinking_switch or {}
        else:
            settings = self._accepted_parameters.build_direct_settings(**sampling)
        if "budget_tokens" in settings.get("thinking", {}):
            thinking_budget = max(plan.thinking_budget, MIN_ANTHROPIC_THINKING_BUDGET)
            if thinking_budget > plan.thinking_budget:
                self._add_warning(warnings.RAISED_THINKING_BUDGET)
            settings["thinking"] = {"type": "enabled", "budget_tokens": thinking_budget}
            budget = thinking_budget + plan.answer_budget
        turn = self._request_turn(messages, budget, settings)
        self._check_budget(turn, budget)
        if capabilities.thinks_inline and turn.finish_reason == "length" and not turn.thinking_tokens:
            # The template opened the thought, so a thought that is cut off contains no marker.
            return replace(turn, thought=turn.answer or "", answer=None, thinking_tokens=turn.sampled_tokens)
        return turn

    def _request_readout(self, plan: ChatPlan, messages: Messages) -> ChatTurn:
        continuation_settings = self._capabilities.continuation_settings
        budget = plan.answer_budget if continuation_settings is None else 1
        # A sample that ends the turn immediately, or is part of a character, has no logprobs.
        for attempt in range(_READOUT_ATTEMPTS):
            settings = self._build_readout_settings(
                plan.derive_seed(f"readout {attempt}"), self._top_logprobs
            )
            turn = self._request_short_turn(messages, budget, settings | (continuation_settings or {}))
            if turn.thinking_tokens:
                self._add_warning(warnings.UNREQUESTED_THOUGHT)
            is_failure = turn.finish_reason not in ("stop", "length")
            if is_failure or turn.thinking_tokens or has_label_distribution(turn):
                return turn
        if (turn.answer or "").strip() in ("", messages[-1]["content"]):  # llama.cpp echoes the prefix
            return turn
        raise ModelError(
            f"The server at {self._api.client.url} omitted a reply's logprobs {_READOUT_ATTEMPTS} times"
            "; expected top_logprobs for its first token"
        )

    def _request_candidates(self, count: int) -> list[TokenCandidate]:
        messages, settings = build_messages(RANDOM_PROMPT), self._build_readout_settings(1, count)
        turn = self._api.request_turn(messages, self._api.min_budget, settings, attempts=2)
        return (turn.logprobs[0].top_logprobs or []) if turn.logprobs else []

    def _build_readout_settings(self, seed: int, count: int) -> dict[str, Any]:
        # With neutral sampling, a server that reports processed log-probabilities reports the raw ones.
        settings = self._accepted_parameters.build_direct_settings(temperature=1.0, top_p=1.0, seed=seed)
        return settings | {"logprobs": True, "top_logprobs": count}

    def _request_short_turn(self, messages: Messages, budget: int, settings: dict[str, Any]) -> ChatTurn:
        """Some servers reject a budget of a few tokens."""
        try:
            return self._request_turn(messages, max(budget, self._min_readout_budget), settings)
        except BadRequestError:
            turn = self._request_turn(messages, self._api.min_budget, settings)
            self._min_readout_budget = self._api.min_budget
            return turn

    def _request_turn(self, messages: Messages, budget: int, settings: dict[str, Any]) -> ChatTurn:
        # One reservation covers the check too, so that the cost limit never discards a paid reply.
        with self._api.client.meter.reserve_cost(
            partial(self._truncation_guard.bound_usage, messages, budget)
        ):
            try:
                turn = self._api.request_turn(messages, budget, settings)
            except ContentFilterError as error:
                return ChatTurn("", "", "refused", 0, error=str(error))
            except GenerationError as error:
                return ChatTurn("", "", "error", 0, error=str(error))
            if turn.has_usage and self._capabilities.counts_tokens and not turn.is_missing:
                self._truncation_guard.check_turn(messages, turn)
        return turn

    def _check_budget(self, turn: ChatTurn, budget: int) -> None:
        if not (turn.has_usage and self._capabilities.counts_tokens):
            return
        if turn.sampled_tokens > budget + 1:  # some servers count a closing token
            self._add_warning(warnings.OVER_BUDGET_WARNING)
        if turn.finish_reason != "length" or turn.sampled_tokens >= budget:
            return
        if self._context is not None and turn.prompt_tokens + budget > self._context:
            raise ContextLengthError(
                f"The server stopped at {turn.sampled_tokens} of {budget} tokens, after a prompt of "
                f"{turn.prompt_tokens}, because its context length is {self._context}; expected at least "
                f"{turn.prompt_tokens + budget}"
            )
        self._add_warning(warnings.UNDER_BUDGET_WARNING)


def _build_reply(plan: ChatPlan, turns: list[ChatTurn]) -> Reply:
    last_turn = turns[-1]
    labels = compute_label_probabilities(plan.question.labels, last_turn)
    answer, ended = _parse_answer(last_turn, labels, plan.question.code)
    return Reply(
        id=plan.key,
        prompt=plan.question.transcript,
        thought="".join(turn.thought for turn in turns),
        answer=answer,
        ended=ended,
        forced=len(turns) > 1 and turns[0].answer is None,
        thinking_tokens=sum(turn.thinking_tokens for turn in turns),
        sampled_tokens=sum(turn.sampled_tokens for turn in turns),
        prefill_tokens=sum(turn.prompt_tokens for turn in turns),
        labels=labels,
        created=time.time(),
        error=last_turn.error,
        served_by=last_turn.served_by,
        cached_tokens=sum(turn.cached_tokens for turn in turns),
    )


def _parse_answer(turn: ChatTurn, labels: dict[str, float | None], code: bool) -> tuple[str, StopReason]:
    if turn.finish_reason not in ("stop", "length"):
        return "", turn.finish_reason
    if labels and has_label_distribution(turn):
        return find_top_label(labels), "readout"
    if labels:
        return "", "length" if turn.thinking_tokens else "empty"
    if turn.answer is None:
        return "", "length"
    if code and (end := find_code_end(turn.answer)) is not None:
        return turn.answer[:end], "stop"
    ended = classify_blank_answer(turn.answer, turn.finish_reason)
    return "" if ended == "empty" else turn.answer, ended
