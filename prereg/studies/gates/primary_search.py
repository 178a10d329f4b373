"""The primary search: every arm, and the token accounting that makes their comparison fair."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

from model_arms import prompts
from model_arms.questions import Reply
from prereg import Ask, Lab, Row, Subject
from substrates import Task
from substrates.lists import list16

from . import beams
from .beams import ArmProposal, Scorer
from .recognition import (
    THINKING_BUDGET,
    TYPES,
    Node,
    SurfaceScorer,
    draw_tie_breaker,
    read_next_types,
    read_viability,
)

POOL_SIZE = 512
POOL_STEP = 32
"""The pool is drawn in steps, and no further than both direct arms can afford."""
DIRECT_ANSWER_BUDGET = 96
COST_FUNCTIONS: dict[str, Callable[[Reply], int]] = {
    "direct_sampled": lambda reply: reply.sampled_tokens,
    "direct_total": lambda reply: reply.sampled_tokens + reply.prefill_tokens,
}


@dataclass
class ModelScorer:
    """A model as a beam's scorer, with the replies that each task has cost it."""

    lab: Lab
    model: Subject
    replies_by_task: dict[str | int, list[Reply]] = field(default_factory=lambda: defaultdict(list))
    _log_probabilities: dict[tuple[object, ...], float] = field(default_factory=lambda: defaultdict(float))

    def score_viability(self, scorer: str, nodes: list[Node]) -> list[float]:
        readouts = read_viability(self.model, scorer, nodes)
        for node, readout in zip(nodes, readouts, strict=True):
            self.replies_by_task[node.task.task_id].append(readout.reply)
        return [readout.probability("A") for readout in readouts]

    def score_shuffled(self, nodes: list[Node]) -> list[float]:
        scores, shuffled_scores = self.score_viability("thinking", nodes), []
        for start in range(0, len(nodes), len(TYPES)):  # siblings are neighbours
            rng = self.lab.random("shuffled", nodes[start].task.task_id, nodes[start].prefix[:-1])
            shuffled_scores += rng.sample(scores[start : start + len(TYPES)], len(TYPES))
        return shuffled_scores

    def score_next_type(self, nodes: list[Node]) -> list[float]:
        log_probabilities = self._log_probabilities
        probabilities = read_next_types(self.model, "nextop", nodes)
        for (task, prefix), (probability, readout) in zip(nodes, probabilities, strict=True):
            last_step = math.log(probability) if probability else -math.inf
            log_probabilities[task.task_id, prefix] = log_probabilities[task.task_id, prefix[:-1]] + last_step
            if readout:
                self.replies_by_task[task.task_id].append(readout.reply)
        return [log_probabilities[task.task_id, prefix] for task, prefix in nodes]


def _sum_tokens(replies: Sequence[Reply]) -> Row:
    return {
        "sampled_tokens": sum(reply.sampled_tokens for reply in replies),
        "prefill_tokens": sum(reply.prefill_tokens for reply in replies),
    }


def _sample_directly(
    model: Subject, tasks: Sequence[Task], searches: dict[str | int, list[Reply]], limit: int
) -> Iterator[ArmProposal]:
    token_budgets = {
        (task.task_id, arm): sum(map(get_cost, searches[task.task_id]))
        for task in tasks
        for arm, get_cost in COST_FUNCTIONS.items()
    }
    pools: dict[str | int, list[Reply]] = {task.task_id: [] for task in tasks}

    def get_affordable_replies(task: Task, arm: str) -> list[Reply]:
        pool = pools[task.task_id]
        running_costs = list(accumulate(map(COST_FUNCTIONS[arm], pool)))
        return pool[: bisect_right(running_costs, token_budgets[task.task_id, arm])]

    for start in range(0, limit, POOL_STEP):
        unfinished_tasks = [
            task
            for task in tasks
            if any(len(get_affordable_replies(task, arm)) == start for arm in COST_FUNCTIONS)
        ]
        samples = range(start, min(start + POOL_STEP, limit))
        asks = []
        for task in unfinished_tasks:
            prompt = prompts.name_types(list16, task)
            asks += [Ask(task, prompt, sample=sample) for sample in samples]
        replies = model.ask(
            "direct",
            asks,
            thinking="always",
            thinking_budget=THINKING_BUDGET,
            answer_budget=DIRECT_ANSWER_BUDGET,
        )
        for ask, reply in zip(asks, replies, strict=True):
            pools[ask.task.task_id].append(reply)
    for task in tasks:
        for arm, get_cost in COST_FUNCTIONS.items():
            affordable_replies = get_affordable_replies(task, arm)
            skeletons = [
                prompts.named_steps(reply.answer, TYPES, task.depth or 0) for reply in affordable_replies
            ]
            is_exhausted = (
                len(affordable_replies) == limit
                and sum(map(get_cost, affordable_replies)) < token_budgets[task.task_id, arm]
            )
            columns = {
                "samples": len(affordable_replies),
                "allowance": token_budgets[task.task_id, arm],
                "matched": not is_exhausted,
                **_sum_tokens(affordable_replies),
            }
            yield ArmProposal(arm, task, [skeleton for skeleton in skeletons if skeleton], columns)


def run_arms(lab: Lab, model: Subject, tasks: Sequence[Task], surface: SurfaceScorer) -> list[Row]:
    width = lab.size(beams.WIDTH, smoke=1)
    model_scorers = {arm: ModelScorer(lab, model) for arm in ("thinking", "nothink", "nextop", "shuffled")}
    scorers: dict[str, Scorer] = {
        "thinking": partial(model_scorers["thinking"].score_viability, "thinking"),
        "nothink": partial(model_scorers["nothink"].score_viability, "nothink"),
        "nextop": model_scorers["nextop"].score_next_type,
        "shuffled": model_scorers["shuffled"].score_shuffled,
        "uniform": lambda nodes: [0.0] * len(nodes),
        "surface": lambda nodes: [surface.score(node) for node in nodes],
    }
    proposals = [
        ArmProposal(
            arm,
            task,
            leaves,
            _sum_tokens(model_scorers[arm].replies_by_task[task.task_id] if arm in model_scorers else []),
        )
        for arm, scorer in scorers.items()
        for task, leaves in zip(
            tasks, beams.search_beam(tasks, scorer, width, partial(draw_tie_breaker, lab)), strict=True
        )
    ]
    proposals += _sample_directly(
        model, tasks, model_scorers["thinking"].replies_by_task, lab.size(POOL_SIZE, smoke=4)
    )
    proposals += [
        ArmProposal("truncated_brute", task, list(beams.draw_random_skeletons(lab, task)), {})
        for task in tasks
    ]
    records = [
        *lab.measure(beams.fill_and_grade, proposals),
        *lab.measure(partial(beams.run_full_brute, lab.budget), tasks),
        *beams.run_oracle_beams(lab, "primary", tasks, width),
    ]
    shards = {str(task.task_id): index % 2 for index, task in enumerate(tasks)}
    return [
        record
        | {"shard": shards[record["task"]], "asked": record["condition"] in (*model_scorers, *COST_FUNCTIONS)}
        for record in records
    ]
