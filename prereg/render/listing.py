"""Format replies for `depthwall show`."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain, islice, zip_longest
from typing import Any

from depthwall.text import escape_unprintable
from prereg.render.reply_index import Arm, IndexedReply, ReplyLoader, TaskReplies
from prereg.render.reply_text import format_answer, format_prompt, get_reason, list_reply_blocks
from prereg.runs.replies import LoadedReply

PREVIEW_LENGTH = 100
REASON_PREVIEW_LENGTH = 400
MIN_COLUMN_WIDTH = 36
COLUMN_SEPARATOR = " | "

type LoadedReplies = Iterable[tuple[IndexedReply, LoadedReply]]


def get_fields(
    indexed_reply: IndexedReply, loaded_reply: LoadedReply, has_several_runs: bool
) -> dict[str, Any]:
    record, reply = loaded_reply.record, loaded_reply.reply
    return {
        "task": record.task,
        "condition": record.condition,
        "prompt": reply and format_prompt(loaded_reply),
        "reply": reply and reply.answer,
        "outcome": record.outcome,
        "reason": get_reason(loaded_reply),
        "sample": loaded_reply.cells.get("sample"),
        "model": indexed_reply.arm.model if has_several_runs else record.model,
        "evidence": record.evidence,
        "thought": reply and reply.thought,
        "labels": reply and reply.labels,
        "likelihoods": reply and [likelihood._asdict() for likelihood in reply.likelihoods],
        "cut_off": record.is_cut_off,
        "missing": record.is_missing,
        "error": reply and reply.error,
        "served_by": reply and reply.served_by,
    }


def make_label_row(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Keep what a labeller needs, without the grade, which would bias the label."""
    names = ("task", "condition", "model", "evidence", "sample", "prompt", "reply")
    return {name: fields[name] for name in names} | {"label": None}


def _get_keys(reply: IndexedReply, arm_labels: Mapping[Arm, str]) -> list[str]:
    return [
        escape_unprintable(key) for key in (reply.record.task, arm_labels[reply.arm], reply.record.outcome)
    ]


def _shorten_text(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line[:length] + "..." if len(line) > length else line


def format_previews(
    replies: Sequence[IndexedReply], loader: ReplyLoader, arm_labels: Mapping[Arm, str]
) -> Iterator[str]:
    """Yield one line for each reply: its start and that of its reason."""
    keys = [_get_keys(reply, arm_labels) for reply in replies]
    widths = [max(map(len, column)) for column in zip(*keys, strict=True)]
    for row, (_, loaded_reply) in zip(keys, loader.iterate_replies(replies), strict=True):
        texts = [_shorten_text(format_answer(loaded_reply), PREVIEW_LENGTH)]
        texts += (
            [f"[{_shorten_text(reason, REASON_PREVIEW_LENGTH)}]"]
            if (reason := get_reason(loaded_reply))
            else []
        )
        yield "  ".join([*map(str.ljust, row, widths, strict=True), *map(escape_unprintable, texts)])


def _format_block(title: str, text: str) -> list[str]:
    """The text is indented, so that none of its lines can be mistaken for a heading."""
    return [f"  {title}:", *(f"    {escape_unprintable(line.expandtabs(4))}" for line in text.split("\n"))]


def _format_sample_number(loaded_reply: LoadedReply) -> str:
    sample = loaded_reply.cells.get("sample")
    return "" if sample is None else f"  (sample {escape_unprintable(sample)})"


def format_full_replies(
    replies: LoadedReplies, arm_labels: Mapping[Arm, str], hide_grades: bool
) -> Iterator[str]:
    previous_prompt = None
    for indexed_reply, loaded_reply in replies:
        keys, prompt = _get_keys(indexed_reply, arm_labels), format_prompt(loaded_reply)
        yield "  ".join(keys[:-1] if hide_grades else keys) + _format_sample_number(loaded_reply)
        yield from ["  prompt: as above"] if prompt == previous_prompt else _format_block("prompt", prompt)
        for block in list_reply_blocks(loaded_reply):
            if block.kind == "answer" or not hide_grades:
                yield from _format_block(block.title, block.text)
        yield ""
        previous_prompt = prompt


def format_disagreements(
    tasks: Sequence[TaskReplies], loader: ReplyLoader, arm_labels: Mapping[Arm, str], width: int
) -> Iterator[str]:
    """Yield each task with one column for each arm. A prompt that all arms share is printed once."""
    loaded_replies = loader.iterate_replies(chain.from_iterable(task.replies for task in tasks))
    for task in tasks:
        replies = list(islice(loaded_replies, len(task.replies)))
        prompts = {format_prompt(loaded_reply) for _, loaded_reply in replies}
        yield f"task {escape_unprintable(task.task)}"
        if len(prompts) == 1:
            yield from _format_block("prompt", *prompts)
        columns: dict[Arm, list[str]] = {}
        previous_prompts: dict[Arm, str] = {}
        for indexed_reply, loaded_reply in replies:
            lines, prompt = columns.setdefault(indexed_reply.arm, []), format_prompt(loaded_reply)
            lines.append(
                ": ".join(_get_keys(indexed_reply, arm_labels)[1:]) + _format_sample_number(loaded_reply)
            )
            if len(prompts) > 1 and prompt != previous_prompts.get(indexed_reply.arm):
                lines += _format_block("prompt", prompt)
            previous_prompts[indexed_reply.arm] = prompt
            for block in list_reply_blocks(loaded_reply):
                lines += _format_block(block.title, block.text)
        yield from _join_columns(list(columns.values()), width)


def _join_columns(columns: Sequence[list[str]], width: int) -> Iterator[str]:
    column_count = min(len(columns), max(2, width // (MIN_COLUMN_WIDTH + len(COLUMN_SEPARATOR))))
    column_width = max(20, (width - len(COLUMN_SEPARATOR) * (column_count - 1)) // column_count)
    for batch in batched(columns, column_count, strict=False):
        wrapped_lines = [
            [
                part
                for line in lines
                for part in textwrap.wrap(line, column_width, subsequent_indent="    ") or [""]
            ]
            for lines in batch
        ]
        for row in zip_longest(*wrapped_lines, fillvalue=""):
            yield COLUMN_SEPARATOR.join(cell.ljust(column_width) for cell in row).rstrip()
        yield ""
