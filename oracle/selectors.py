"""Choosing one of the pipelines that fit the visible examples, without seeing any others."""

import hashlib
import json
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from oracle.fits import Fits
from oracle.groups import FitGroup, GroupRanking
from oracle.search import Search
from substrates import Example, Integers, Pipeline, Substrate, Value
from substrates.substrate import Operation, Step

UNLABELLED_INPUT_COUNT = 16
MAX_CHECKED_GROUPS = 64
"""`prior` checks only the top few groups: where everything collapses, the task was not verified anyway."""


def unlabelled_inputs(substrate: Substrate, task_id: str | int) -> list[Value]:
    """Drawn as the published selector drew them, so that it makes the same choices."""
    rng = random.Random(
        int.from_bytes(hashlib.sha256(str(task_id).encode(errors="replace")).digest()[:8], "big")
    )
    domain = Integers(lengths=(5, 8)) if substrate.name == "list16" else substrate.domain
    return [domain.draw(rng) for _ in range(UNLABELLED_INPUT_COUNT)]


def behaviour(
    substrate: Substrate, pipeline: Pipeline, inputs: Iterable[Value], step: Step = Operation.apply_step
) -> str:
    """The outputs, as JSON text. `null` stands for a failure, so an output of null is written `None`."""
    texts = []
    for value in inputs:
        outcome = substrate.outcome(pipeline, value, step)
        if outcome is None:
            texts.append("null")
        else:
            output = substrate.domain.thaw_value(outcome)
            texts.append("None" if output is None else json.dumps(output))
    return f"[{', '.join(texts)}]"


def _select_top(
    substrate: Substrate,
    inputs: Sequence[Value],
    groups: list[FitGroup],
    score: Callable[[FitGroup], object],
    step: Step = Operation.apply_step,
) -> Pipeline:
    """The top-scoring group's first pipeline. Ties go to the smallest JSON text of the outputs."""
    top_score = max(map(score, groups))  # type: ignore[type-var]
    tied_pipelines = [group.first_pipeline for group in groups if score(group) == top_score]
    for value in inputs:  # one input at a time: the same order, and the first usually settles it
        if len(tied_pipelines) == 1:
            break
        texts = [behaviour(substrate, pipeline, [value], step) for pipeline in tied_pipelines]
        smallest_text = min(texts)
        tied_pipelines = [
            pipeline for pipeline, text in zip(tied_pipelines, texts, strict=True) if text == smallest_text
        ]
    return min(tied_pipelines)


def select_among(substrate: Substrate, task_id: str | int, pipelines: Iterable[Pipeline]) -> Pipeline | None:
    """The plurality choice among pipelines found some other way than by exact search."""
    inputs = unlabelled_inputs(substrate, task_id)
    by_behaviour: dict[str, list[Pipeline]] = {}
    for pipeline in set(pipelines):
        by_behaviour.setdefault(behaviour(substrate, pipeline, inputs), []).append(pipeline)
    groups = [FitGroup(len(members), 1, min(members)) for members in by_behaviour.values()]
    return _select_top(substrate, inputs, groups, lambda group: group.weight) if groups else None


@dataclass(frozen=True)
class Pool:
    """A search's fits, of which there is at least one, and the inputs that grouped them."""

    search: Search
    fits: Fits
    inputs: Sequence[Value]

    def select_top(self, groups: list[FitGroup], score: Callable[[FitGroup], object]) -> Pipeline:
        return _select_top(self.search.substrate, self.inputs, groups, score, self.search.step)

    def behaviour(self, pipeline: Pipeline) -> str:
        return behaviour(self.search.substrate, pipeline, self.inputs, self.search.step)

    def examples(self, pipeline: Pipeline) -> Iterator[Example]:
        """The pipeline's examples on the unlabelled inputs on which it does not fail."""
        substrate = self.search.substrate
        for value in self.inputs:
            outcome = substrate.outcome(pipeline, value, self.search.step)
            if outcome is not None:
                yield Example(value, substrate.domain.thaw_value(outcome))

    def group_by_count(self, max_groups: float = math.inf) -> list[FitGroup]:
        return self.search.group_fits(self.fits, GroupRanking([1] * len(self.fits.names), max_groups))

    def group_by_prior(self, max_groups: int, sums_weights: bool = True) -> list[FitGroup]:
        """Weighted by the chance that the generator draws each fit: a type, then one of its parameters."""
        choices = self.search.substrate.choices.values()
        scale = math.lcm(*map(len, choices))
        factors = [scale // len(names) for names in choices for _ in names]
        return self.search.group_fits(self.fits, GroupRanking(factors, max_groups, sums_weights))


def plurality(pool: Pool) -> Pipeline:
    """The largest group. This is the registered selector."""
    return pool.select_top(pool.group_by_count(1), lambda group: group.weight)


def stability(pool: Pool) -> Pipeline:
    """The group that plurality picks most often when one example is left out; then the largest."""
    examples = list(pool.search.examples)
    if len(examples) == 1:
        return plurality(pool)
    groups, votes = pool.group_by_count(), Counter[str]()
    for index in range(len(examples) if len(groups) > 1 else 0):
        reduced_search = pool.search.with_examples(examples[:index] + examples[index + 1 :])
        reduced_pool = Pool(reduced_search, reduced_search.fits(pool.fits.depth, pool.inputs), pool.inputs)
        votes[pool.behaviour(plurality(reduced_pool))] += 1
    support = {group.first_pipeline: votes[pool.behaviour(group.first_pipeline)] for group in groups}
    return pool.select_top(groups, lambda group: (support[group.first_pipeline], group.weight))


def simplicity(pool: Pool) -> Pipeline:
    """The group holding the fit that takes the fewest bits to write down; then the likeliest."""
    return pool.select_top(
        pool.group_by_prior(1, sums_weights=False), lambda group: (group.max_weight, group.weight)
    )


def prior(pool: Pool) -> Pipeline:
    """The likeliest group under the generator, skipping those that a shorter pipeline also explains."""
    search, groups = pool.search, pool.group_by_prior(MAX_CHECKED_GROUPS)
    if len(groups) == 1 or not search.find_shortest_fits(pool.fits.depth - 1):
        return pool.select_top(groups, lambda group: group.weight)
    for group in sorted(groups, key=lambda group: (-group.weight, group.first_pipeline))[:MAX_CHECKED_GROUPS]:
        extended_search = search.with_examples([*search.examples, *pool.examples(group.first_pipeline)])
        if not extended_search.find_shortest_fits(pool.fits.depth - 1):
            return group.first_pipeline
    return pool.select_top(groups, lambda group: group.weight)


SELECTORS: dict[str, Callable[[Pool], Pipeline]] = {
    selector.__name__: selector for selector in (plurality, stability, simplicity, prior)
}
