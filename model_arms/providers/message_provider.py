"""The base class for a model of your own: it implements one method, from a question to text."""

import time
import traceback
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from depthwall.seeds import digest
from model_arms.dialects import split_thought
from model_arms.errors import ModelError
from model_arms.providers.concurrency import map_concurrently
from model_arms.providers.provider import Plan, Provider, estimate_prompt_tokens, estimate_tokens
from model_arms.questions import (
    Question,
    Reply,
    StopReason,
    TokenBound,
    classify_blank_answer,
    find_top_label,
)

DEFAULT_CONCURRENCY = 8


@dataclass
class MessagePlan(Plan):
    question: Question
    key: str

    def estimate_max_tokens(self) -> TokenBound:
        question, uses_thinking = self.question, self.question.thinking != "off"
        sampled = question.get_answer_budget(uses_thinking) + (
            question.thinking_budget if uses_thinking else 0
        )
        return TokenBound(estimate_prompt_tokens(question.messages), sampled)


class MessageProvider(Provider[MessagePlan]):
    """A model that answers one question at a time. Subclasses implement `generate`.

    Args:
        name: The model's name in reports and store keys.
        version: Identifies the model's behaviour. Stored replies are reused only for the same version.
        concurrency: The maximum number of concurrent calls of `generate`, each on its own thread.
    """

    backend = "custom"

    def __init__(self, name: str, version: str, concurrency: int = DEFAULT_CONCURRENCY) -> None:
        if not isinstance(version, str) or not version:
            raise ModelError(f"Invalid version={version!r} for {name!r}; expected a non-empty string")
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ModelError(f"Invalid concurrency={concurrency!r} for {name!r}; expected at least 1")
        self.name, self.version, self.concurrency = name, version, concurrency

    @abstractmethod
    def generate(self, question: Question) -> str | Mapping[str, float] | None:
        """Answer one question. An exception becomes a missing sample with its traceback.

        Args:
            question: The request. `question.messages` is the conversation.

        Returns:
            The reply's text, or each label's probability if `question.labels` is not empty. Questions with
            labels are sent only if `capabilities` includes "readout". None is an empty reply.
        """

    def create_plan(self, question: Question) -> MessagePlan:
        uses_thinking = question.thinking != "off"
        key = digest(
            [self.backend, self.name, self.version],
            question.messages,
            [int(question.seed), int(question.sample), question.get_sampling(uses_thinking).to_dict()],
            [
                question.thinking,
                question.thinking_budget if uses_thinking else 0,
                question.get_answer_budget(uses_thinking),
            ],
            [question.labels, question.code],
            *([question.likelihood] if question.likelihood else []),
        )
        return MessagePlan(question, key[:32])

    def generate_replies(
        self, plans: Sequence[MessagePlan], on_token: Callable[[], object]
    ) -> Generator[Reply]:
        for _, reply in map_concurrently(self._generate_reply, deque(plans), self.concurrency):
            yield reply

    def get_provenance(self) -> dict[str, Any]:
        return {"model": self.name, "backend": self.backend, "revision": self.version, "versions": {}}

    def _generate_reply(self, plan: MessagePlan) -> Reply:
        question = plan.question
        labels: dict[str, float | None] = dict.fromkeys(question.labels)
        thought, answer, error = "", "", None
        ended: StopReason = "empty"
        try:
            output = self.generate(question)
        except Exception as exception:
            output, ended, error = None, "error", "".join(traceback.format_exception(exception))
        if isinstance(output, str) and not labels:
            thought, text = split_thought(output)
            answer, ended = ("", "length") if text is None else (text, classify_blank_answer(text, "stop"))
        elif isinstance(output, Mapping) and labels:
            labels |= {label: float(output[label]) for label in labels if label in output}
            answer, ended = find_top_label(labels), "readout"
        elif output is not None:
            expected = "a mapping from label to probability" if labels else "a string"
            raise ModelError(f"{self.name!r} returned {output!r:.80}; expected {expected}")
        return Reply(
            id=plan.key,
            prompt=question.transcript,
            thought=thought,
            answer=answer,
            ended=ended,
            forced=False,
            thinking_tokens=estimate_tokens([thought]),
            sampled_tokens=estimate_tokens([thought, answer]),
            prefill_tokens=estimate_prompt_tokens(question.messages),
            labels=labels,
            created=time.time(),
            error=error,
        )
