"""Can a scorer tell the children of a prefix that can be completed from those that cannot?"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from model_arms import prompts
from model_arms.questions import Reply, Thinking
from prereg import Ask, Lab, Readout, Row, Subject, row
from substrates import Skeleton, Task
from substrates.lists import list16

from .splits import count_completions

THINKING_BUDGET = 256
CANARY_TASKS = 8
ALL_TASKS = None
TYPES = list16.type_names


class Node(NamedTuple):
    task: Task
    prefix: Skeleton


@dataclass(frozen=True)
class Child:
    task: Task
    prefix: Skeleton
    group: str
    live: bool
    tie: str | float
    """Among equal scores, the smallest goes first."""

    @property
    def node(self) -> Node:
        return Node(self.task, self.prefix)

    def build_record(self, scorer: str, score: float) -> Row:
        base_row = {
            "group": self.group,
            "length": len(self.prefix),
            "child": self.prefix[-1],
            "tie": self.tie,
        }
        return row(self.task, scorer, score=score, live=self.live, **base_row)


def draw_tie_breaker(lab: Lab, node: Node) -> float:
    return lab.random("tie", node.task.task_id, node.prefix).random()


def draw_sibling_groups(lab: Lab, task: Task) -> Iterator[Child]:
    counts = count_completions(task, lab.budget)
    for length in range(task.depth or 0):
        live_prefixes = sorted(
            (live_prefix for live_prefix in counts if len(live_prefix) == length),
            key=lambda live_prefix: (counts[live_prefix], draw_tie_breaker(lab, Node(task, live_prefix))),
        )
        dead_prefixes = [prefix for prefix in product(TYPES, repeat=length) if prefix not in counts]
        dead_parents = lab.random("dead parent", task.task_id, length).sample(
            dead_prefixes, min(1, len(dead_prefixes))
        )
        for parent in dict.fromkeys([live_prefixes[-1], live_prefixes[0], *dead_parents]):
            for prefix in ((*parent, name) for name in TYPES):
                tie = round(draw_tie_breaker(lab, Node(task, prefix)), 6)
                yield Child(task, prefix, " ".join(parent) or "root", prefix in counts, tie)


def build_asks(nodes: Sequence[Node], prompt: Callable[[Task, Skeleton], str]) -> list[Ask]:
    return [Ask(task, prompt(task, prefix), " ".join(prefix)) for task, prefix in nodes]


def read_viability(
    model: Subject,
    scorer: str,
    nodes: Sequence[Node],
    prompt: Callable[[Task, Skeleton], str] = lambda task, prefix: prompts.viable(list16, task, prefix),
) -> list[Readout]:
    thinking: Thinking = "off" if scorer == "nothink" else "always"
    return model.read_out(
        scorer, build_asks(nodes, prompt), "AB", thinking=thinking, thinking_budget=THINKING_BUDGET
    )


def read_next_types(
    model: Subject,
    scorer: str,
    nodes: Sequence[Node],
    prompt: Callable[[Task, Skeleton], str] = lambda task, prefix: prompts.next_type(list16, task, prefix),
) -> list[tuple[float, Readout | None]]:
    """Each node's chance of being its parent's next type. Only a first child carries the readout."""
    parents = {(task.task_id, prefix[:-1]): Node(task, prefix[:-1]) for task, prefix in nodes}
    asks, letters = build_asks(list(parents.values()), prompt), prompts.LETTERS[: len(TYPES)]
    thinking: Thinking = "off" if scorer == "nextop" else "always"
    answers = model.read_out(scorer, asks, letters, thinking=thinking, thinking_budget=THINKING_BUDGET)
    readouts = dict(zip(parents, answers, strict=True))
    unattributed_readouts, probabilities = dict(readouts), []
    for task, prefix in nodes:
        parent, letter = (task.task_id, prefix[:-1]), letters[TYPES.index(prefix[-1])]
        probabilities.append((readouts[parent].probability(letter), unattributed_readouts.pop(parent, None)))
    return probabilities


def get_token_counts(reply: Reply) -> Row:
    requests = 2 if reply.sampled_tokens > 1 else 1
    return {
        "requests": requests,
        "prefill_tokens": reply.prefill_tokens,
        "sampled_tokens": reply.sampled_tokens,
    }


def build_score_rows(
    scorer: str, children: Sequence[Child], scores: Sequence[tuple[float, Readout | None]]
) -> Iterator[Row]:
    for child, (score, readout) in zip(children, scores, strict=True):
        yield child.build_record(scorer, score) | (
            readout.columns | get_token_counts(readout.reply) if readout else {}
        )


def extract_scores(readouts: Sequence[Readout]) -> list[tuple[float, Readout | None]]:
    return [(readout.probability("A"), readout) for readout in readouts]


def score_with_model(model: Subject, children: Sequence[Child]) -> Iterator[Row]:
    nodes = [child.node for child in children]
    for scorer in ("thinking", "nothink"):
        yield from build_score_rows(scorer, children, extract_scores(read_viability(model, scorer, nodes)))
    yield from build_score_rows("nextop", children, read_next_types(model, "nextop", nodes))


def score_canary(model: Subject, tasks: Sequence[Task], children: Sequence[Child]) -> Iterator[Row]:
    """The first tasks, scored with the next task's examples. A scorer that reads them should do worse."""
    example_sources = {
        task.task_id: tasks[(i + 1) % len(tasks)] for i, task in enumerate(tasks[:CANARY_TASKS])
    }
    canary_children = [child for child in children if child.task.task_id in example_sources]

    def prompt(task: Task, prefix: Skeleton) -> str:
        return prompts.viable(list16, replace(task, visible=example_sources[task.task_id].visible), prefix)

    readouts = read_viability(model, "canary", [child.node for child in canary_children], prompt)
    return build_score_rows("canary", canary_children, extract_scores(readouts))


class SurfaceScorer:
    """How often a step like this one was live on other tasks. It never looks at examples."""

    def __init__(self, children: Sequence[Child]) -> None:
        self._child_counts: Counter[tuple[object, ...]] = Counter()
        self._live_counts: Counter[tuple[object, ...]] = Counter()
        for child in children:
            for counter_key in product((ALL_TASKS, child.task.task_id), self._list_keys(child.prefix)):
                self._child_counts[counter_key] += 1
                if child.live:
                    self._live_counts[counter_key] += 1

    @staticmethod
    def _list_keys(prefix: Skeleton) -> list[tuple[object, ...]]:
        return [(len(prefix), prefix[-2:-1], prefix[-1]), (len(prefix), prefix[-1])]

    def score(self, node: Node) -> float:
        for key in self._list_keys(node.prefix):
            child_count = self._child_counts[ALL_TASKS, key] - self._child_counts[node.task.task_id, key]
            live_count = self._live_counts[ALL_TASKS, key] - self._live_counts[node.task.task_id, key]
            if child_count:
                break
        return (live_count + 1) / (child_count + 2)


def score_without_model(lab: Lab, children: Sequence[Child]) -> Iterator[Row]:
    surface, rng = SurfaceScorer(children), lab.random("random scorer")
    yield from (child.build_record("surface", surface.score(child.node)) for child in children)
    yield from (child.build_record("random", rng.random()) for child in children)
