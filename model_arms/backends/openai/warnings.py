"""The sentences with which a report lists a server's deviations from the protocol."""

from collections.abc import Iterator

from model_arms.backends.openai.chat_plan import ChatPlan
from model_arms.backends.openai.chat_profile import SAMPLING_FIELDS, ChatProfile, ServerCapabilities
from model_arms.generation.plan import READOUT_CUE

NO_CONTINUATION_WARNING = (
    f'The server does not continue a turn that begins "{READOUT_CUE}", so the model was asked for its choice '
    "alone, and labels were read at the start of its reply."
)
NO_LABEL_WARNING = (
    "Some readouts listed no label at all, so nothing is known of what the model would choose there."
)
UNREQUESTED_THOUGHT = "The model thought in some replies where it was told not to."
SKIPPED_THOUGHT = "The model was asked to think, and in some replies it did not."
OVER_BUDGET_WARNING = "The server let some replies run past their token budget."
UNDER_BUDGET_WARNING = "The server cut off some replies before their token budget was spent."
RAISED_THINKING_BUDGET = (
    "The server requires a thinking budget of at least 1,024 tokens, so smaller ones were raised."
)


def describe_logprobs_limit(count: int) -> str:
    return f"The server lists only the {count} likeliest tokens, so a label outside them has no probability."


def list_server_warnings(profile: ChatProfile) -> Iterator[str]:
    capabilities = profile.capabilities
    for name in SAMPLING_FIELDS:
        if name not in profile.accepted_parameters.fields:
            yield f"The server refuses {name}, so replies were drawn without it."
        elif name in capabilities.ignored_fields:
            yield f"The server takes {name} and ignores it."
    if capabilities.unchecked_fields:
        yield f"It was not checked whether the server applies {', '.join(capabilities.unchecked_fields)}."
    if not capabilities.samples_differ:
        yield "The server gave one reply to three seeds, so the samples of a prompt may not be independent."
    if not capabilities.counts_tokens:
        yield "The server does not count tokens, so counts are rough and a truncated prompt would go unseen."
    if capabilities.thinking == "always":
        yield "The model's thought cannot be switched off, so it thought in conditions that ask for none."


def list_plan_warnings(plan: ChatPlan, capabilities: ServerCapabilities) -> Iterator[str]:
    if plan.mode == "one turn":
        yield (
            "The server cannot close a thought by force, so a thought and its answer shared the sum of their "
            "budgets."
        )
    if plan.has_two_turns:
        yield (
            "The server cannot continue a thought, so one that had no answer within its budget was handed "
            "back in a second request."
        )
    if plan.mode == "prompted thought" and capabilities.thinking == "hidden":
        yield "The server hides the model's own thought, so for readouts it was asked to reason in the open."
    if plan.requests_thought and plan.mode != "prompted thought":
        for name in SAMPLING_FIELDS:
            if name not in capabilities.thinking_fields:
                yield f"With a thought, the server refuses {name}."
