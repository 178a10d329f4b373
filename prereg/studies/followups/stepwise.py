"""Search one concrete step at a time, counting calls of the interpreter."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from depthwall.seeds import stream
from model_arms import prompts
from prereg import Ask, Lab, Row, Subject, row
from substrates import Example, Pipeline, Task
from substrates.lists import list23

BEAM_WIDTH, TOP_TYPES, MAX_CALLS = 50, 8, 4000


class BeamState(NamedTuple):
    score: float
    steps: Pipeline
    residual_examples: tuple[Example, ...]
    """The visible examples, with what the steps make of each input in its place."""


@dataclass
class BeamSearch:
    task: Task
    calls: int = 0
    solution: Pipeline | None = None
    frontier: list[BeamState] = field(init=False)
    _seen_states: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.frontier = [BeamState(0.0, (), self.task.visible)]

    def expand_frontier(self, rankings: Sequence[dict[str, float]], width: int | None) -> None:
        """Try each state's ranked types. One call is one operation applied to all the visible examples."""
        frontier, self.frontier = self.frontier, []
        next_frontier = []
        for state, ranking in zip(frontier, rankings, strict=True):
            for name, score in (
                (name, score) for kind, score in ranking.items() for name in list23.choices[kind]
            ):
                if self.calls == MAX_CALLS:
                    return
                self.calls += 1
                steps = (*state.steps, name)
                if list23.fits((name,), state.residual_examples):
                    self.solution = steps
                    return
                if len(steps) != self.task.depth and (
                    residual_examples := self._apply_if_unseen(name, state)
                ):
                    next_frontier.append(BeamState(state.score + score, steps, residual_examples))
        self.frontier = sorted(next_frontier, key=lambda state: -state.score)[:width]

    def _apply_if_unseen(self, name: str, state: BeamState) -> tuple[Example, ...] | None:
        results = [(list23.operations[name](value), expected) for value, expected in state.residual_examples]
        residual_examples = tuple(
            Example(result, expected) for result, expected in results if result is not None
        )
        if (
            len(residual_examples) < len(results)
            or (key := repr([result for result, _ in results])) in self._seen_states
        ):
            return None
        self._seen_states.add(key)
        return residual_examples

    def to_record(self, condition: str) -> Row:
        """A search that fails is charged the whole allowance, so that giving up early is no saving."""
        solved = self.solution is not None and list23.fits(self.solution, self.task.hidden)
        return row(self.task, condition, success=solved, calls=self.calls if solved else MAX_CALLS)


def search_guided(lab: Lab, model: Subject, tasks: Sequence[Task]) -> Iterator[Row]:
    types = dict(zip(prompts.LETTERS, list23.type_names, strict=False))
    walks = [BeamSearch(task) for task in tasks]
    for step in range(max(task.depth or 0 for task in tasks)):
        active_searches = [beam_search for beam_search in walks if step < (beam_search.task.depth or 0)]
        asks = [
            Ask(beam_search.task, prompts.first_type(list23, state.residual_examples), " ".join(state.steps))
            for beam_search in active_searches
            for state in beam_search.frontier
        ]
        rankings = (
            {
                types[letter]: math.log(max(readout.probability(letter), 1e-30))
                for letter in readout.ranking[:TOP_TYPES]
            }
            for readout in model.read_out("guided", asks, types)
        )
        for beam_search in active_searches:
            beam_search.expand_frontier(
                [next(rankings) for _ in beam_search.frontier], lab.size(BEAM_WIDTH, smoke=3)
            )
    return (beam_search.to_record("guided") for beam_search in walks)


def search_unguided(seed: int | str, task: Task) -> list[Row]:
    """Breadth first, over all types in a seeded order."""
    beam_search, order = (
        BeamSearch(task),
        stream(seed, "unguided", task.task_id).sample(list23.type_names, len(list23.types)),
    )
    for _ in range(task.depth or 0):
        beam_search.expand_frontier([dict.fromkeys(order, 0.0)] * len(beam_search.frontier), None)
    return [beam_search.to_record("unguided")]
