"""The replies section of the HTML page: counts of all replies, and the texts of as many as fit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from prereg.render.labels import shorten_model_names
from prereg.render.reply_index import (
    Arm,
    Disagreement,
    IndexedReply,
    ReplyLoader,
    TaskReplies,
    count_disagreements,
    group_by_task,
    index_replies,
    label_arms,
)
from prereg.render.reply_text import TextBlock, format_prompt, format_task, list_reply_blocks
from prereg.render.run_groups import RunGroup
from prereg.runs.redaction import strip_locations
from prereg.runs.replies import LoadedReply

MAX_REPLIES = 6_000
MAX_CHARACTERS = 20_000_000
MAX_TEXT_LENGTH = 8_000
MAX_DISAGREEMENT_ROWS = 15


def truncate_text(text: str) -> str:
    """Remove the middle, since an answer is often at the end."""
    if len(text) <= MAX_TEXT_LENGTH:
        return text
    half_length, omitted_count = MAX_TEXT_LENGTH // 2, len(text) - MAX_TEXT_LENGTH
    return f"{text[:half_length]}\n[{omitted_count:,} characters omitted]\n{text[-half_length:]}"


def list_page_blocks(loaded_reply: LoadedReply) -> list[TextBlock]:
    """A page is for publishing, so a traceback loses its local paths."""
    return [
        block._replace(text=strip_locations(block.text)) if block.kind == "error-text" else block
        for block in list_reply_blocks(loaded_reply)
    ]


def list_statuses(reply: IndexedReply) -> list[str]:
    flags = {"cut off": reply.record.is_cut_off, "missing": reply.record.is_missing}
    return [status for status, is_set in flags.items() if is_set]


class DisplayedTask(NamedTuple):
    task: TaskReplies
    text: str | None
    columns: dict[Arm, list[tuple[IndexedReply, LoadedReply]]]

    @property
    def shared_prompt(self) -> str | None:
        prompts = {
            format_prompt(loaded_reply) for replies in self.columns.values() for _, loaded_reply in replies
        }
        return prompts.pop() if len(prompts) == 1 else None


@dataclass
class OutcomeTable:
    """The outcomes of one evidence, by arm and cell."""

    rows: dict[tuple[Arm, str], Counter[str]]

    @property
    def outcomes(self) -> list[str]:
        return [outcome for outcome, _ in sum(self.rows.values(), Counter[str]()).most_common()]

    @property
    def has_cells(self) -> bool:
        return len({cell for _, cell in self.rows}) > 1


class ReplySection:
    def __init__(self, groups: Sequence[RunGroup], include_texts: bool) -> None:
        self.replies = index_replies(groups)
        self.tasks = group_by_task(self.replies)
        self.arm_labels = label_arms(self.replies)
        self.model_labels = shorten_model_names(arm.model for arm in self.arm_labels)
        self.has_several_models = len(self.model_labels) > 1
        self.unavailable_count = sum(not reply.run.store for reply in self.replies) if include_texts else 0
        self.loaded_replies: dict[int, LoadedReply] = {}
        with ReplyLoader() as loader:
            if include_texts:
                self._load_texts(loader)
            self.displayed_tasks = list(self._list_displayed_tasks(loader))

    @cached_property
    def displayed_replies(self) -> list[IndexedReply]:
        return [reply for reply in self.replies if reply.id in self.loaded_replies]

    @property
    def outcome_tables(self) -> dict[str, OutcomeTable]:
        tables: dict[str, OutcomeTable] = {}
        for reply in self.replies:
            rows = tables.setdefault(reply.arm.evidence, OutcomeTable({})).rows
            rows.setdefault((reply.arm, reply.cell), Counter())[reply.record.outcome] += 1
        return tables

    @cached_property
    def status_counts(self) -> Counter[str]:
        return Counter(chain.from_iterable(map(list_statuses, self.replies)))

    @cached_property
    def disagreement_count(self) -> int:
        return sum(task.has_disagreement for task in self.tasks)

    @cached_property
    def disagreements(self) -> list[Disagreement]:
        """One more than the page shows, if there are more."""
        return list(islice(count_disagreements(self.tasks, self.arm_labels), MAX_DISAGREEMENT_ROWS + 1))

    def _load_texts(self, loader: ReplyLoader) -> None:
        remaining_characters = MAX_CHARACTERS
        for reply, loaded_reply in loader.iterate_replies(self._choose_replies()):
            texts = [format_prompt(loaded_reply), *(block.text for block in list_reply_blocks(loaded_reply))]
            remaining_characters -= sum(min(len(text), MAX_TEXT_LENGTH) for text in texts)
            if remaining_characters < 0:
                break
            if loaded_reply.reply:
                self.loaded_replies[reply.id] = loaded_reply

    def _choose_replies(self) -> list[IndexedReply]:
        """Take replies round-robin from each kind, so that no rare kind is left out.

        A reply on which arms disagree brings one reply from each other arm, so that both sides are shown.
        """
        queues: dict[object, list[tuple[IndexedReply, TaskReplies]]] = {}
        for task in self.tasks:
            for reply in task.replies:
                if reply.run.store:
                    kind = reply.arm, reply.cell, reply.record.outcome, task.has_disagreement
                    queues.setdefault((*kind, *list_statuses(reply)), []).append((reply, task))
        selected_replies: dict[int, IndexedReply] = {}
        paired_tasks: set[TaskReplies] = set()
        for reply, task in filter(None, chain.from_iterable(zip_longest(*queues.values()))):
            if len(selected_replies) >= MAX_REPLIES:
                break
            selected_replies[reply.id] = reply
            if task.has_disagreement and task not in paired_tasks:
                paired_tasks.add(task)
                # Sorted so that each arm's last reply, which wins, is one that differs from `reply`.
                candidate_replies = sorted(
                    task.replies, key=lambda other: other.record.success != reply.record.success
                )
                counterpart_replies = {
                    other.arm: other
                    for other in candidate_replies
                    if other.arm != reply.arm and other.run.store
                }
                selected_replies |= {other.id: other for other in counterpart_replies.values()}
        return list(selected_replies.values())[:MAX_REPLIES]

    def _list_displayed_tasks(self, loader: ReplyLoader) -> Iterator[DisplayedTask]:
        for task in self.tasks:
            replies = [reply for reply in task.replies if reply.id in self.loaded_replies]
            if replies:
                task_json = loader.get_store(replies[0].run).get("task", task.fingerprint)
                displayed_task = DisplayedTask(task, task_json and format_task(task_json), {})
                for reply in replies:
                    displayed_task.columns.setdefault(reply.arm, []).append(
                        (reply, self.loaded_replies[reply.id])
                    )
                yield displayed_task
