"""The delimiters with which models mark a thought. Generation and grading share them."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    name: str
    opener: str
    closer: str
    """The text with which the model ends its thought."""
    gap: str = ""
    """The whitespace that follows the opener."""
    answer_prefix: str = ""
    """The text between the closer and the answer."""

    @property
    def opening(self) -> str:
        return self.opener + self.gap

    @property
    def empty_thought(self) -> str:
        # Templates that skip the thought leave a blank line between tags, and none in a channel.
        return self.opening + self.get_closing(forced=self is THINK_TAGS)

    def get_closing(self, forced: bool) -> str:
        """Return the text between a thought and its answer. `forced` means that the model did not end it."""
        return (self.gap if forced else "") + self.closer + self.answer_prefix

    def ends_with_closing(self, prompt: str) -> bool:
        """Whether the prompt ends just after a thought."""
        return prompt.rstrip().endswith(self.get_closing(forced=False).rstrip())


THINK_TAGS = Dialect("<think>", "<think>", "</think>", gap="\n", answer_prefix="\n\n")
THINK_BRACKETS = Dialect("[THINK]", "[THINK]", "[/THINK]")
THOUGHT_CHANNEL = Dialect("thought channel", "<|channel>thought", "<channel|>", gap="\n")
ANALYSIS_CHANNEL = Dialect(
    "analysis channel",
    "<|channel|>analysis<|message|>",
    "<|end|>",
    answer_prefix="<|start|>assistant<|channel|>final<|message|>",
)
DIALECTS = (THINK_TAGS, THINK_BRACKETS, THOUGHT_CHANNEL, ANALYSIS_CHANNEL)

# `<|end|>` alone ends a turn of other models, so in text it is the final channel's header that closes.
_FINAL_CHANNEL_HEADER = (
    r"(?:<\|end\|>\s*)?(?:<\|start\|>assistant)?<\|channel\|>final(?:[^\n]{0,40}?)<\|message\|>"
)
_OPENERS = "|".join(re.escape(dialect.opener) for dialect in DIALECTS)
_CLOSERS = "|".join(re.escape(dialect.closer) for dialect in DIALECTS if dialect is not ANALYSIS_CHANNEL)
_MARKER = re.compile(
    rf"(?P<opener>(?:<\|start\|>assistant)?(?:{_OPENERS}))|{_CLOSERS}|{_FINAL_CHANNEL_HEADER}"
)
_END_OF_TURN = re.compile(
    r"<\|(?:im_end|eot_id|eom_id|end|return|endoftext|end_of_text|END_OF_TURN_TOKEN)\|>"
    r"|<end_of_turn>|<turn\|>|<\uff5cend\u2581of\u2581sentence\uff5c>"
    r"|(?:</s>|<eos>)(?=\s*(?:\Z|</s>|<eos>|<pad>))"  # these two could also be HTML or prose
)


def split_thought(text: str) -> tuple[str, str | None]:
    """Split a reply into its thought and its answer. The answer is None if a thought never closes.

    A closer needs no opener, as a template may have written that. End-of-turn markers are dropped.
    """
    parts: list[str] = []
    start, is_open = 0, False
    for marker in _MARKER.finditer(text):
        if not is_open and _is_quoted(marker):
            continue
        parts.append(text[start : marker.start()])
        start, is_open = marker.end(), marker["opener"] is not None
    remainder = _truncate_at_end_of_turn(text[start:])
    if is_open:
        return "".join([*parts, remainder]), None
    return "".join(parts), remainder.lstrip("\r\n") if parts else remainder


def strip_thought(text: str) -> str | None:
    """Return the text after any thought, without end-of-turn markers, or None if a thought never closes."""
    if "<" not in text and "[" not in text:  # every marker has one
        return text
    return split_thought(text)[1]


def detect_leading_opener(reply: str) -> Dialect | None:
    text = reply.lstrip()
    return next((dialect for dialect in DIALECTS if text.startswith(dialect.opener)), None)


def detect_trailing_opener(prompt: str) -> Dialect | None:
    text = prompt.rstrip()
    return next((dialect for dialect in DIALECTS if text.endswith(dialect.opener)), None)


def _truncate_at_end_of_turn(text: str) -> str:
    for marker in _END_OF_TURN.finditer(text):
        if not _is_quoted(marker):
            return text[: marker.start()]
    return text


def _is_quoted(marker: re.Match[str]) -> bool:
    """Whether the marker is in a string literal or inline code. Code fences on both sides are not quotes."""
    prefix = marker.string[max(marker.start() - 2, 0) : marker.start()]
    suffix = marker.string[marker.end() : marker.end() + 1]
    return suffix in ("'", '"', "`") and prefix.endswith(suffix) and prefix != "``"
