"""How a question is sent to a chat server: in one turn, or as a thought and then an answer or a readout.

A visible thought gets the thinking budget. If that turn has no complete answer, the thought is appended to
the user message for a second turn with thinking off. A hidden thought shares one turn and both budgets with
its answer, so before a readout the model is prompted to reason visibly.
"""

from typing import Literal

from depthwall.seeds import derive_seed, digest
from model_arms.backends.openai.chat_completion import Messages
from model_arms.backends.openai.chat_profile import ThinkingSupport
from model_arms.generation.chat_template import REASON_FIRST
from model_arms.generation.plan import READOUT_CUE
from model_arms.providers.provider import Plan, estimate_prompt_tokens
from model_arms.questions import Question, TokenBound, build_messages, replace_lone_surrogates

ReasoningMode = Literal["direct", "prompted thought", "native thought", "one turn"]
"""`one turn` holds both thought and answer, for a thought that is hidden or cannot be turned off.
The values are part of store keys."""

# A chat server accepts no partial thought, so the thought is sent back inside the user message.
THOUGHT_HEADING = "\n\nYour reasoning so far:\n"
FINAL_ANSWER_REQUEST = "\n\nNow give your final answer."
LABEL_REQUEST = "\n\nReply with your choice alone, with no explanation."
_READOUT_BUDGET = 6  # allows for a prefix such as "**Answer:**"


class ChatPlan(Plan):
    def __init__(self, question: Question, thinking: ThinkingSupport, identity: str) -> None:
        self.question = question
        self.mode = _choose_mode(question, thinking)
        uses_thinking = self.mode != "direct"
        self.requests_thought = uses_thinking and question.thinking != "off"
        self.sampling = question.get_sampling(uses_thinking)
        self.thinking_budget = max(question.thinking_budget, 1) if uses_thinking else 0
        self.answer_budget = _READOUT_BUDGET if question.labels else question.get_answer_budget(uses_thinking)

        sampling = [self.sampling.to_dict(), int(question.seed), int(question.sample)]
        thought = [self.mode, self.requests_thought, self.thinking_budget]
        self.thought_key = digest(identity, self.build_thought_messages(), sampling, thought)[:32]
        messages = self.build_answer_messages("?", can_continue=False)
        self.key = digest(self.thought_key, messages, self.answer_budget, question.labels, question.code)[:32]
        if question.likelihood:  # unavailable here, so it must not match a stored answer
            self.key = digest(self.key, question.likelihood)[:32]

    @property
    def has_two_turns(self) -> bool:
        return self.mode in ("prompted thought", "native thought")

    def build_thought_messages(self) -> Messages:
        return self._build_messages(REASON_FIRST if self.mode == "prompted thought" else "")

    def build_answer_messages(self, thought: str, can_continue: bool) -> Messages:
        """`can_continue` says whether the server continues an assistant message."""
        thought = replace_lone_surrogates(thought.strip())
        if self.question.labels and can_continue:
            prefix = f"{thought}\n\n{READOUT_CUE}".lstrip()
            return [*self._build_messages(""), {"role": "assistant", "content": prefix}]
        suffix = THOUGHT_HEADING + thought if thought else ""
        if self.question.labels:
            return self._build_messages(suffix + LABEL_REQUEST)
        return self._build_messages(suffix and suffix + FINAL_ANSWER_REQUEST)

    def derive_seed(self, stream: str) -> int:
        # Some servers accept only a signed 32-bit seed.
        return derive_seed(int(self.question.seed), int(self.question.sample), stream) % 2**31

    def list_turn_messages(self) -> Messages:
        """Return the messages of all turns, without the thought that the second turn includes."""
        answer_messages = self.build_answer_messages("?" if self.has_two_turns else "", can_continue=False)
        return answer_messages + (self.build_thought_messages() if self.has_two_turns else [])

    def estimate_max_tokens(self) -> TokenBound:
        prefill = estimate_prompt_tokens(self.list_turn_messages())
        resent_thought = self.thinking_budget if self.has_two_turns else 0
        return TokenBound(prefill + resent_thought, self.thinking_budget + self.answer_budget)

    def _build_messages(self, suffix: str) -> Messages:
        return build_messages(self.question.prompt + suffix, self.question.system, self.question.history)


def _choose_mode(question: Question, thinking: ThinkingSupport) -> ReasoningMode:
    match thinking, question.thinking:
        case "always", _:
            return "one turn"
        case (_, "off") | ("never", "native"):
            return "direct"
        case "on request", _:
            return "native thought"
        case "hidden", _:
            return "prompted thought" if question.labels else "one turn"
        case "unobserved", "native":
            return "native thought" if question.labels else "one turn"
    return "prompted thought"
