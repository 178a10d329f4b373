"""The texts of a reply and its task, as the page and `depthwall show` present them."""

import json
from typing import NamedTuple

from prereg.render.formatting import format_count, format_value
from prereg.runs.replies import LoadedReply

NOT_STORED_TEXT = "(not in the store)"
_HEADER_COLUMNS = {"task", "condition", "model", "reply", "outcome", "success", "missing"}
_FLAG_COLUMNS = {"cut_off", "forced", "thinking_tokens"}


class TextBlock(NamedTuple):
    kind: str
    title: str
    text: str


def format_answer(loaded_reply: LoadedReply) -> str:
    """Return the reply's text, its log-likelihoods, or each label's probability."""
    reply = loaded_reply.reply
    if reply is None:
        return NOT_STORED_TEXT
    if reply.likelihoods:
        return "\n".join(
            f"{f'“{text}”' if text else 'The text'}: log-likelihood {logprob:.5g}"
            f" over {format_count(token_count, 'token')}"
            for text, logprob, token_count in reply.likelihoods
        )
    if not reply.labels:
        return reply.answer
    ranked_labels = sorted(reply.labels.items(), key=lambda pair: -(pair[1] or 0.0))
    return ", ".join(
        f"{label} {'missing' if probability is None else format(probability, '.3g')}"
        for label, probability in ranked_labels
    )


def format_prompt(loaded_reply: LoadedReply) -> str:
    return loaded_reply.reply.prompt if loaded_reply.reply else NOT_STORED_TEXT


def get_reason(loaded_reply: LoadedReply) -> str | None:
    """Return the reason for the grade, or for there being none."""
    if loaded_reply.reply and (error := loaded_reply.reply.error) and loaded_reply.reason in (None, error):
        return error.strip().rpartition("\n")[2]  # a traceback ends with its exception
    missing = loaded_reply.cells.get("missing")
    return loaded_reply.reason or (str(missing) if missing else None)


def list_reply_blocks(loaded_reply: LoadedReply) -> list[TextBlock]:
    """Return everything that follows the prompt, in reading order."""
    reply, blocks = loaded_reply.reply, []
    if reply and reply.thought:
        title = "thought, ended at its token limit" if reply.forced else "thought"
        blocks.append(TextBlock("thought", title, reply.thought))
    blocks.append(TextBlock("answer", "reply", format_answer(loaded_reply)))
    if reason := get_reason(loaded_reply):
        blocks.append(TextBlock("reason", "reason", reason))
    if reply and reply.error and reply.error.strip() != reason:
        blocks.append(TextBlock("error-text", "error", reply.error))
    return blocks


def format_cells(loaded_reply: LoadedReply) -> str:
    """Format the columns of the record that are not shown elsewhere."""
    return format_value(
        {
            name: cell
            for name, cell in loaded_reply.cells.items()
            if name not in _HEADER_COLUMNS and (cell or name not in _FLAG_COLUMNS)
        }
        | {"served_by": loaded_reply.reply and loaded_reply.reply.served_by}
    )


def format_task(task_json: str) -> str:
    """Format a stored task with one line for each field and for each of its examples."""
    try:
        fields = json.loads(task_json)
    except ValueError:
        return task_json
    if not isinstance(fields, dict):
        return task_json
    if isinstance(fields.get("cells"), dict):
        fields = fields["cells"]
    lines = []
    for name, value in fields.items():
        if isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value):
            lines += [f"{name}:", *(f"  {_format_field(entry)}" for entry in value)]
        else:
            lines.append(f"{name}: {_format_field(value)}")
    return "\n".join(lines)


def _format_field(value: object) -> str:
    """Lists and numbers stay exact, since they may be a program's inputs and outputs."""
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_format_field(item)}" for key, item in value.items())
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
