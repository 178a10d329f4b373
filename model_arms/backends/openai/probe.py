"""Probing a chat server with a few short requests.

Servers word their errors freely and ignore fields silently, so everything is determined by trial.

Thinking is switched with whichever of `enable_thinking`, `reasoning_effort` and `thinking` the server
accepts. A self-hosted model that does not think in the probe has no thinking mode. A hosted one is still
asked to think, because it may be adaptive.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, product
from typing import Any

from model_arms.backends.openai.chat_completion import ChatApi, ChatTurn, Messages
from model_arms.backends.openai.chat_profile import (
    NEUTRAL_PENALTIES,
    SAMPLING_FIELDS,
    THINKING_OFF,
    THINKING_ON,
    AcceptedParameters,
    ServerCapabilities,
    ThinkingSupport,
    select_fields,
)
from model_arms.backends.openai.client import UNSERVED_NAME
from model_arms.backends.openai.errors import BadRequestError, RejectionError
from model_arms.backends.openai.model_list import SELF_HOSTED_OWNERS, ModelListing, create_unknown_model_error
from model_arms.questions import DIRECT_SAMPLING, THINKING_SAMPLING, build_messages

COUNTING_PROMPT = "Repeat these words: one two three four five six seven"
SUM_PROMPT = "What is the sum of 17 and 25? Reply with the number alone, and with no other text."
PUZZLE_PROMPT = (
    "How many integers from 100 to 400 are prime and have a digit sum of 13? Reply with the number alone."
)
RANDOM_PROMPT = "Make up a sentence of ten random words."
PROBE_PROMPTS = (COUNTING_PROMPT, SUM_PROMPT, PUZZLE_PROMPT, RANDOM_PROMPT)

MIN_ANTHROPIC_THINKING_BUDGET = 1024
_MAX_REQUESTS = 16  # of 20; the others are for logprobs and the truncation check
_BUDGET_FIELDS = ("max_tokens", "max_completion_tokens")
_PROBE_BUDGETS = (16, 256)
_THOUGHT_BUDGETS = (24, 1024)  # a thought that the template opened is visible only once it closes
_ALL_SETTINGS = {**THINKING_OFF, **DIRECT_SAMPLING.to_dict(), "seed": 1, **NEUTRAL_PENALTIES}
# Each group costs one request. If two groups conflict, the earlier one is kept.
_FIELD_GROUPS = (
    *((name,) for name in ("thinking", "chat_template_kwargs", "reasoning_effort", *SAMPLING_FIELDS)),
    ("presence_penalty", "frequency_penalty"),
    ("min_p", "repetition_penalty"),
)
_REPEATABLE_SETTINGS = {"temperature": 0.0, "top_p": 0.001, "top_k": 1, "seed": 1}
_CONTINUATION_SETTINGS = {"continue_final_message": True, "add_generation_prompt": False}
_COUNTING_PREFIX = "one two three four"


class ChatProbe:
    """Determines `api` and `accepted_parameters` on construction.

    Args:
        api: The endpoint.
        listing: The model's entry in /models.
        previous: What this server accepted before. One request confirms it.
    """

    def __init__(self, api: ChatApi, listing: ModelListing, previous: AcceptedParameters | None) -> None:
        self.api, self._listing = api, listing
        self._request_count = 0
        self._baseline: ChatTurn  # the last accepted reply to COUNTING_PROMPT
        fields = (previous and self._confirm_fields(previous)) or self._find_accepted_fields()
        self.accepted_parameters = AcceptedParameters(
            budget_field=self.api.budget_field, settings=[name for name in _ALL_SETTINGS if name in fields]
        )
        # An alias may be missing from the list, but a server that accepts any name does not serve this one.
        if listing.other_names is not None and self._is_accepted(replace(self.api, name=UNSERVED_NAME), []):
            raise create_unknown_model_error(api.client, api.name, listing.other_names)

    def probe_capabilities(self, previous: ServerCapabilities | None = None) -> ServerCapabilities:
        """If `previous`, a profile of an earlier release, is given, only thinking is probed again."""
        if previous and "thinking" not in self.accepted_parameters.fields:
            self._add_fields(["thinking"])
        direct_turn = self._request_solution(self.accepted_parameters.build_direct_settings(temperature=0.0))
        settings, thinking_turn = self._request_thought()
        thinking_switch = select_fields(settings, THINKING_ON)
        thinking: ThinkingSupport
        if direct_turn.thinking_tokens:
            thinking, thinking_turn = "always", direct_turn
        elif thinking_turn and thinking_turn.thinking_tokens:
            thinking = "on request" if thinking_turn.thought else "hidden"
        else:  # on a self-hosted server the template decides, so one probe is conclusive
            thinking = (
                "unobserved" if thinking_switch and self._listing.owner not in SELF_HOSTED_OWNERS else "never"
            )
        thinking_fields = {
            "thinking": thinking,
            "thinks_inline": bool(thinking_turn and thinking_turn.has_inline_thought),
            "thinking_fields": list(settings),
            "thinking_switch": thinking_switch,
        }
        if previous:
            return previous.model_copy(update=thinking_fields)
        counts_tokens = self._baseline.has_usage and self._baseline.prompt_tokens < direct_turn.prompt_tokens
        can_continue = counts_tokens and thinking != "always"
        return ServerCapabilities.model_validate(
            {
                **thinking_fields,
                "counts_tokens": counts_tokens,
                "continuation_settings": self._probe_continuation() if can_continue else None,
                **self._probe_sampling(is_visible=thinking != "always" or bool(direct_turn.thought)),
            }
        )

    def _confirm_fields(self, previous: AcceptedParameters) -> list[str] | None:
        for budget in _PROBE_BUDGETS:
            api = replace(self.api, budget_field=previous.budget_field, min_budget=budget)
            if self._is_accepted(api, previous.fields):
                self.api = api
                return previous.fields
        return None

    def _find_accepted_fields(self) -> list[str]:
        if self._is_accepted(self.api, list(_ALL_SETTINGS)):
            return list(_ALL_SETTINGS)
        self.api = self._find_budget_field()
        fields: list[str] = []
        for group in _FIELD_GROUPS:
            if self._is_accepted(self.api, [*fields, *group]):
                fields += group
        return fields

    def _add_fields(self, names: list[str]) -> None:
        fields = [*self.accepted_parameters.fields, *names]
        if self._is_accepted(self.api, fields):
            self.accepted_parameters = self.accepted_parameters.model_copy(update={"fields": fields})

    def _find_budget_field(self) -> ChatApi:
        errors = []
        for budget, budget_field in product(_PROBE_BUDGETS, _BUDGET_FIELDS):
            api = replace(self.api, budget_field=budget_field, min_budget=budget)
            try:
                self._baseline = self._request_turn(api, build_messages(COUNTING_PROMPT), {})
            except BadRequestError as error:
                errors.append(error)
            else:
                return api
        if self._listing.other_names is None:
            raise errors[0]
        raise create_unknown_model_error(self.api.client, self.api.name, self._listing.other_names)

    def _is_accepted(self, api: ChatApi, fields: list[str]) -> bool:
        with suppress(BadRequestError):
            settings = select_fields(_ALL_SETTINGS, fields)
            self._baseline = self._request_turn(api, build_messages(COUNTING_PROMPT), settings)
            return True
        return False

    def _request_solution(self, settings: dict[str, Any]) -> ChatTurn:
        # Adaptive hosted models skip thinking on an easy question. A hard one is slow on a local model.
        prompt = SUM_PROMPT if self._listing.owner in SELF_HOSTED_OWNERS else PUZZLE_PROMPT
        extra_budget = settings.get("thinking", {}).get("budget_tokens", 0)
        for budget in _THOUGHT_BUDGETS:
            turn = self._request_turn(self.api, build_messages(prompt), settings, budget + extra_budget)
            if turn.thinking_tokens or turn.finish_reason != "length":
                break
        return turn

    def _request_thought(self) -> tuple[dict[str, Any], ChatTurn | None]:
        """Return the first accepted settings with thinking on, and the reply to them."""
        rejected_fields = []
        for settings in self._list_thinking_settings():
            if settings not in rejected_fields and settings.keys() & THINKING_ON:
                with suppress(BadRequestError):
                    return settings, self._request_solution(settings)
                rejected_fields.append(settings)
        return select_fields(self._get_thinking_sampling(), self.accepted_parameters.fields), None

    def _list_thinking_settings(self) -> Iterator[dict[str, Any]]:
        fields = self.accepted_parameters.fields
        sampling = select_fields(self._get_thinking_sampling(), fields)
        # A server that rejects the effort "none" may accept "medium".
        thinking_switch = select_fields(THINKING_ON, [*fields, "reasoning_effort"])
        yield thinking_switch | sampling
        yield thinking_switch | select_fields(
            sampling, ["seed"]
        )  # OpenAI rejects sampling fields with thinking on
        yield select_fields(thinking_switch, thinking_switch.keys() - {"reasoning_effort"}) | sampling
        if "thinking" in fields:  # Anthropic's two forms
            yield {"thinking": {"type": "enabled", "budget_tokens": MIN_ANTHROPIC_THINKING_BUDGET}}
            yield {"thinking": {"type": "adaptive"}}

    @staticmethod
    def _get_thinking_sampling() -> dict[str, Any]:
        return {**THINKING_SAMPLING.to_dict(), "seed": 1, **NEUTRAL_PENALTIES}

    def _probe_continuation(self) -> dict[str, Any] | None:
        """A server that closes the assistant message adds template tokens, and starts the count again."""
        messages = [*build_messages(COUNTING_PROMPT), {"role": "assistant", "content": _COUNTING_PREFIX}]
        greedy = self.accepted_parameters.build_direct_settings(temperature=0.0)
        accepts_extensions = "chat_template_kwargs" in self.accepted_parameters.fields
        for settings in [_CONTINUATION_SETTINGS, {}] if accepts_extensions else [{}]:
            try:
                turn = self._request_turn(self.api, messages, greedy | settings, attempts=2)
            except RejectionError:
                continue
            added_count = turn.prompt_tokens - self._baseline.prompt_tokens
            has_continued = (turn.answer or "").removeprefix(_COUNTING_PREFIX).lstrip().startswith("five")
            return (
                settings if has_continued and 0 < added_count <= len(_COUNTING_PREFIX.split()) + 1 else None
            )
        return None

    def _probe_sampling(self, is_visible: bool) -> dict[str, Any]:
        """Each field alone must make a reply repeat. Rounding can change one reply, so three must differ."""
        names = [name for name in SAMPLING_FIELDS if name in self.accepted_parameters.fields]
        if not is_visible or self._request_count + 3 > _MAX_REQUESTS:
            return {"ignored_fields": [], "unchecked_fields": names, "samples_differ": True}
        first_text = self._sample_text({"seed": 1})
        samples_differ = any(self._sample_text({}) != first_text for _ in range(2))
        texts: dict[str, list[str]] = {name: [first_text] if name == "seed" else [] for name in names}

        def has_repeated(name: str) -> bool:
            """All greedy replies are equal, so one field's reply can confirm another's."""
            counts = Counter(chain.from_iterable(texts.values()))
            return any(counts[text] > 1 for text in texts[name])

        for name in names * 3:
            if not has_repeated(name) and len(texts[name]) < 3 and self._request_count < _MAX_REQUESTS:
                texts[name].append(self._sample_text({name: _REPEATABLE_SETTINGS[name]}))
        unconfirmed_fields = [name for name in names if not has_repeated(name)]
        return {
            "ignored_fields": [name for name in unconfirmed_fields if len(texts[name]) == 3],
            "unchecked_fields": [name for name in unconfirmed_fields if len(texts[name]) < 3],
            "samples_differ": samples_differ,
        }

    def _sample_text(self, overrides: dict[str, Any]) -> str:
        sampling = {"temperature": 1.0, "top_p": 1.0, "seed": self._request_count, **overrides}
        settings = self.accepted_parameters.build_direct_settings(**sampling)
        turn = self._request_turn(self.api, build_messages(RANDOM_PROMPT), settings)
        return turn.thought + (turn.answer or "")

    def _request_turn(
        self,
        api: ChatApi,
        messages: Messages,
        settings: dict[str, Any],
        budget: int = 0,
        attempts: int | None = None,
    ) -> ChatTurn:
        self._request_count += 1
        return api.request_turn(messages, max(budget, api.min_budget), settings, attempts)
