"""The request that a study sends to a model, and the reply that it receives."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, get_args

from model_arms.dialects import strip_thought

Thinking = Literal["off", "native", "always"]
Capability = Literal["generation", "readout", "likelihood"]
StopReason = Literal["stop", "length", "readout", "likelihood", "refused", "empty", "tool_call", "error"]
"""`length` also covers a thought that never closed. The last four have no answer."""

MISSING_REASONS = {"refused": "blocked", "empty": "empty", "tool_call": "tool_call", "error": "error"}
ROLES = ("system", "user", "assistant")
ANSWER_BUDGET_AFTER_THOUGHT = 512
ANSWER_BUDGET_DIRECT = 256

_THINKING_CHOICES = get_args(Thinking)
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
_encode_json = json.JSONEncoder(allow_nan=False).encode


def is_well_formed(text: str) -> bool:
    return text.isascii() or _SURROGATE_PATTERN.search(text) is None


def replace_lone_surrogates(text: str) -> str:
    """Replace each lone surrogate, which no tokenizer or server accepts, with U+FFFD."""
    if is_well_formed(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_p: float
    top_k: int

    def to_dict(self) -> dict[str, Any]:
        """Return the request fields. Their names and order are part of every store key."""
        return {"temperature": self.temperature, "top_p": self.top_p, "top_k": self.top_k}


THINKING_SAMPLING = Sampling(temperature=0.6, top_p=0.95, top_k=20)
DIRECT_SAMPLING = Sampling(temperature=0.7, top_p=0.8, top_k=20)
GREEDY_SAMPLING = Sampling(temperature=0.0, top_p=1.0, top_k=1)


class TokenBound(NamedTuple):
    """Upper bounds on the tokens that one question needs."""

    prefill: int
    sampled: int


class Message(NamedTuple):
    role: str
    content: str


class LikelihoodTarget(NamedTuple):
    """The text whose log-likelihood a question asks for."""

    continuations: tuple[str, ...] = ()
    """Each is scored as the text after the prompt. If there are none, the prompt itself is scored."""
    chat: bool = False
    """Whether the prompt goes through the chat template, so that a continuation is the model's turn."""


class Likelihood(NamedTuple):
    continuation: str
    """Empty if the prompt itself was scored."""
    logprob: float
    token_count: int


@dataclass(frozen=True)
class Question:
    """One request for one sample. Each attribute is a constructor argument."""

    prompt: str
    """The last user message, before the chat template is applied."""
    seed: int
    sample: int = 0
    """Each sample has its own random stream, seeded by a hash of (seed, sample)."""
    greedy: bool = False
    thinking: Thinking = "off"
    """`native` uses the model's thinking mode, if any. `always` also prompts other models to reason."""
    thinking_budget: int = 512
    answer_budget: int | None = None
    """None means 512 tokens after a thought, and otherwise 256."""
    labels: tuple[str, ...] = ()
    """If given, the reply holds the probability of each label instead of a generated answer."""
    code: bool = False
    """End the reply with the first complete fenced block that defines `transform`."""
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    """None, for each of the three, means the value in `THINKING_SAMPLING` or `DIRECT_SAMPLING`."""
    system: str | None = None
    history: tuple[Message, ...] = ()
    """The messages between `system` and `prompt`."""
    likelihood: LikelihoodTarget | None = None
    """If given, the reply holds log-likelihoods instead of a generated answer."""

    @classmethod
    def from_messages(
        cls, messages: Iterable[Mapping[str, Any]], seed: int, sample: int = 0, **settings: Any
    ) -> Self:
        """Build a question from a conversation.

        Args:
            messages: `{"role", "content"}` mappings. The last one must have the role `user`.
            seed: The question's seed.
            sample: The sample index.
            **settings: Other attributes of the question.

        Returns:
            A question. A lone user message gives the same question, and store key, as its text does.
        """
        parsed_messages = [_parse_message(index, message) for index, message in enumerate(messages)]
        if not parsed_messages or parsed_messages[-1].role != "user":
            roles = [message.role for message in parsed_messages]
            raise ValueError(f"messages has the roles {roles}; expected the last role to be 'user'")
        if parsed_messages[0].role == "system":
            if settings.get("system") is not None:
                raise ValueError(
                    f"system={settings['system']!r:.60} conflicts with the system message in messages; "
                    "expected only one of them"
                )
            settings["system"] = parsed_messages.pop(0).content
        return cls(parsed_messages[-1].content, seed, sample, history=tuple(parsed_messages[:-1]), **settings)

    @property
    def messages(self) -> list[dict[str, str]]:
        """The whole conversation, as `{"role", "content"}` dictionaries."""
        return build_messages(self.prompt, self.system, self.history)

    @property
    def transcript(self) -> str:
        """The prompt as text for display. With a history, each message follows its role."""
        text = self.prompt
        if self.history:
            text = "\n\n".join(f"{role}: {content}" for role, content in (*self.history, ("user", text)))
        if self.likelihood and self.likelihood.continuations:
            text += f"\n\ncontinuations: {json.dumps(self.likelihood.continuations, ensure_ascii=False)}"
        return text

    @property
    def capability(self) -> Capability:
        """The capability that a provider needs to answer this question."""
        return "likelihood" if self.likelihood else "readout" if self.labels else "generation"

    def list_samples(self, count: int) -> list[Self]:
        """Return `count` questions with consecutive sample indices, starting with this one."""
        questions = [self]
        for sample in range(self.sample + 1, self.sample + count):
            questions.append(object.__new__(type(self)))  # `replace` would repeat the validation
            vars(questions[-1]).update(vars(self), sample=sample)
        return questions

    def get_sampling(self, uses_thinking: bool) -> Sampling:
        if self.greedy or self.temperature == 0:
            return GREEDY_SAMPLING
        default = THINKING_SAMPLING if uses_thinking else DIRECT_SAMPLING
        if self.temperature is None and self.top_p is None and self.top_k is None:
            return default
        return Sampling(
            temperature=default.temperature if self.temperature is None else float(self.temperature),
            top_p=default.top_p if self.top_p is None else float(self.top_p),
            top_k=default.top_k if self.top_k is None else self.top_k,
        )

    def get_answer_budget(self, uses_thinking: bool) -> int:
        return self.answer_budget or (ANSWER_BUDGET_AFTER_THOUGHT if uses_thinking else ANSWER_BUDGET_DIRECT)

    def __post_init__(self) -> None:
        if not is_well_formed(self.prompt):
            object.__setattr__(self, "prompt", replace_lone_surrogates(self.prompt))
        if self.system is not None:
            object.__setattr__(self, "system", replace_lone_surrogates(self.system))
        if not isinstance(self.labels, tuple):
            object.__setattr__(self, "labels", tuple(self.labels))
        if self.history:
            history = tuple(Message(role, replace_lone_surrogates(text)) for role, text in self.history)
            object.__setattr__(self, "history", history)
        if self.likelihood:
            self._normalize_likelihood(self.likelihood)
        if self.thinking not in _THINKING_CHOICES:
            raise ValueError(f"Invalid thinking={self.thinking!r}; expected one of {_THINKING_CHOICES}")
        if self.thinking != "off" and self.thinking_budget < 1:
            raise ValueError(f"Invalid thinking_budget={self.thinking_budget}; expected at least 1")
        if self.answer_budget is not None and self.answer_budget < 1:
            raise ValueError(f"Invalid answer_budget={self.answer_budget}; expected at least 1")
        if self.temperature is not None and not self.temperature >= 0:
            raise ValueError(f"Invalid temperature={self.temperature}; expected at least 0")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"Invalid top_p={self.top_p}; expected a value in (0, 1]")
        if self.top_k is not None and self.top_k < 1:
            raise ValueError(f"Invalid top_k={self.top_k}; expected at least 1")
        if len(set(self.labels)) < len(self.labels):
            raise ValueError(f"Invalid labels={self.labels}; expected distinct labels")
        if self.labels and self.code:
            raise ValueError(f"labels={self.labels} conflicts with code=True; expected only one of them")

    def _normalize_likelihood(self, target: LikelihoodTarget) -> None:
        continuations = tuple(map(replace_lone_surrogates, target.continuations))
        object.__setattr__(self, "likelihood", LikelihoodTarget(continuations, target.chat))
        if self.labels or self.code or self.thinking != "off":
            raise ValueError(
                f"likelihood conflicts with labels={self.labels}, code={self.code} and "
                f"thinking={self.thinking!r}; expected (), False and 'off'"
            )
        if not target.chat and (self.history or self.system is not None):
            raise ValueError(
                f"The prompt is a conversation of {len(self.messages)} messages, but chat=False; expected "
                "text, or chat=True"
            )
        if target.chat and not continuations:
            raise ValueError("likelihood has chat=True and no continuations; expected at least one")


def build_messages(
    prompt: str, system: str | None = None, history: Iterable[Message] = ()
) -> list[dict[str, str]]:
    system_messages = [] if system is None else [("system", system)]
    return [
        {"role": role, "content": content} for role, content in (*system_messages, *history, ("user", prompt))
    ]


def _parse_message(index: int, message: object) -> Message:
    match message:
        case {"role": str(role), "content": str(content), **others} if role in ROLES and not others:
            return Message(role, content)
    raise ValueError(
        f"messages[{index}] is {message!r:.100}; expected a mapping with only 'role', one of {ROLES}, "
        "and 'content', a string"
    )


@dataclass(frozen=True)
class Reply:
    """A model's response to one question."""

    id: str
    """The store key."""
    prompt: str
    """The question's `transcript`."""
    thought: str
    answer: str
    """For a readout, the most probable label, or empty if there is a tie."""
    ended: StopReason
    forced: bool
    """The thought reached its budget and was closed by force."""
    thinking_tokens: int
    sampled_tokens: int
    """The thought, the answer and their stop tokens. A readout samples 1."""
    prefill_tokens: int
    """The full prompt length of each pass, cached tokens included."""
    labels: dict[str, float | None]
    """Each label's unnormalised probability, summed over its spellings. None if it was not reported."""
    created: float
    """The Unix time at which it was generated."""
    error: str | None = None
    """For a missing reply, the provider's message or the traceback."""
    served_by: dict[str, str] | None = None
    """The `model`, `system_fingerprint` and `provider` that a server reported."""
    cached_tokens: int = 0
    """How many of `prefill_tokens` a server reported as read from its prompt cache."""
    metadata: dict[str, Any] | None = None
    """Other JSON data from the provider, such as Inspect's scores."""
    likelihoods: tuple[Likelihood, ...] = ()
    """One for each of the question's continuations, or one for a prompt that is scored itself."""

    @property
    def mass(self) -> float:
        """The total probability of the labels."""
        return sum((probability or 0.0 for probability in self.labels.values()), 0.0)

    @property
    def cut_off(self) -> bool:
        """Whether the reply reached its answer budget, or opened a thought that it never closed."""
        return self.ended == "length" or strip_thought(self.answer) is None

    @property
    def missing_reason(self) -> str | None:
        """`blocked`, `empty`, `tool_call` or `error` if there is nothing to grade, and otherwise None."""
        return MISSING_REASONS.get(self.ended)

    def to_json(self) -> str:
        """Serialize for the store. The keys are a stored format, independent of the attribute names."""
        stored_fields = {
            "id": self.id,
            "prompt": self.prompt,
            "thought": self.thought,
            "answer": self.answer,
            "ended": self.ended,
            "forced": self.forced,
            "thinking_tokens": self.thinking_tokens,
            "sampled_tokens": self.sampled_tokens,
            "prefill_tokens": self.prefill_tokens,
            "labels": self.labels,
            "created": self.created,
        }
        optional_fields = {
            "error": self.error,
            "served_by": self.served_by,
            "cached_tokens": self.cached_tokens,
            "metadata": self.metadata,
            "likelihoods": [
                [likelihood.continuation, likelihood.logprob, likelihood.token_count]
                for likelihood in self.likelihoods
            ],
        }
        return _encode_json(stored_fields | {key: value for key, value in optional_fields.items() if value})

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored_fields = json.loads(text)
        return cls(
            id=stored_fields["id"],
            prompt=stored_fields["prompt"],
            thought=stored_fields["thought"],
            answer=stored_fields["answer"],
            # Earlier releases stored a token-level backend's blank answer with `stop`.
            ended=classify_blank_answer(stored_fields["answer"], stored_fields["ended"]),
            forced=stored_fields["forced"],
            thinking_tokens=stored_fields["thinking_tokens"],
            sampled_tokens=stored_fields["sampled_tokens"],
            prefill_tokens=stored_fields["prefill_tokens"],
            labels=stored_fields["labels"],
            created=stored_fields["created"],
            error=stored_fields.get("error"),
            served_by=stored_fields.get("served_by"),
            cached_tokens=stored_fields.get("cached_tokens", 0),
            metadata=stored_fields.get("metadata"),
            likelihoods=tuple(Likelihood(*entry) for entry in stored_fields.get("likelihoods", ())),
        )


def classify_blank_answer(answer: str, ended: StopReason) -> StopReason:
    """Return `empty` if the model stopped with a blank answer, and otherwise `ended`."""
    return "empty" if ended == "stop" and not answer.strip() else ended


def find_top_label(labels: dict[str, float | None]) -> str:
    """Return the most probable label, or an empty string if there is a tie."""
    maximum = max(probability or 0.0 for probability in labels.values())
    top_labels = [label for label, probability in labels.items() if probability and probability == maximum]
    return top_labels[0] if len(top_labels) == 1 else ""
