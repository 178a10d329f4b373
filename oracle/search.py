"""The Python interface of the kernels: from examples to a graph of the pipelines that fit them."""

import time
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from oracle.budget import DEFAULT_BUDGET, DEFAULT_MAX_DEPTH, MAX_DEPTH, Budget, Undecided
from oracle.call_cache import CallCache, TransitionTable
from oracle.compilation import compile_kernels
from oracle.fits import EMPTY_GRAPH, IDENTITY_GRAPH, Fits, PipelineGraph
from oracle.groups import BYTES_PER_NODE, FitGroup, GroupRanking, collect_groups, split_by_behaviour
from oracle.host import KernelHost
from oracle.kernels import heap, steps
from oracle.kernels.graph import run_search
from oracle.kernels.steps import ROW_WIDTH, STOP_REASON, run_pipeline
from oracle.machine import get_machine
from substrates import DepthwallError, Example, Pipeline, Substrate, Value, same
from substrates.domains import FrozenValue
from substrates.substrate import Operation, Step

MIN_DEPTH_FOR_ORDERING = 4
"""From this depth on, starting with the example of the lowest branching factor saves time."""
ORDERED_EXAMPLE_COUNT = 8


def _estimate_first_pass_cost(example: tuple[FrozenValue, FrozenValue]) -> int:
    """Every pipeline runs on the first example, so prefer a short input and a selective output."""
    input_value, expected = example
    return len(input_value) - 2 * (len(set(expected)) + len(expected))


class Search:
    """Exact queries on one set of examples.

    Args:
        substrate: The operations to search.
        examples: The examples that a pipeline must fit.
        budget: The limits for all queries together. Exceeding one raises `Undecided`.
        call_cache: A cache of operation results to share with another search.
    """

    def __init__(
        self,
        substrate: Substrate,
        examples: Sequence[Example],
        budget: Budget = DEFAULT_BUDGET,
        call_cache: CallCache | TransitionTable | None = None,
    ) -> None:
        if not examples:
            raise DepthwallError("examples is empty; expected at least one example")
        substrate.check_examples(examples)
        compile_kernels()
        self.substrate, self.examples, self.budget = substrate, examples, budget
        self._machine = get_machine(substrate)
        self._names = self._machine.names
        self._host = KernelHost(substrate, budget, call_cache)
        self.deadline = self._host.deadline
        freeze_value = substrate.domain.freeze_value
        frozen = sorted(
            ((freeze_value(input_value), freeze_value(expected)) for input_value, expected in examples),
            key=_estimate_first_pass_cost,
        )
        self._encoded_examples = self._host.encode_values(chain.from_iterable(frozen)).reshape(
            -1, 2, ROW_WIDTH
        )

    @cached_property
    def step(self) -> Step:
        """For the interpreter, so that it repeats none of the calls that this search has made."""
        return self._host.call_cache.apply_step if self._machine.calls_python else Operation.apply_step

    @property
    def peak_bytes(self) -> int:
        """The most memory that has been charged to the budget."""
        return int(self._host.shared[heap.PEAK_BYTES])

    def with_examples(self, examples: Sequence[Example]) -> Search:
        """A search of other examples, with this one's memory and the time that it has left."""
        budget = Budget(self.deadline - time.monotonic(), self.budget.gigabytes)
        return Search(self.substrate, examples, budget, self._host.call_cache)

    def fits(self, depth: int, unlabelled_inputs: Sequence[Value] = ()) -> Fits:
        """Every fit of exactly `depth` steps, to be grouped by behaviour on `unlabelled_inputs`."""
        return self._search_depths(depth, depth, unlabelled_inputs)

    def find_shortest_fits(
        self, max_depth: int = DEFAULT_MAX_DEPTH, unlabelled_inputs: Sequence[Value] = ()
    ) -> Fits:
        """Every fit of the least depth that has one, from 0 to `max_depth`."""
        if self._machine.is_numbered and MIN_DEPTH_FOR_ORDERING <= max_depth <= MAX_DEPTH:
            shallow_fits = self._search_depths(0, MIN_DEPTH_FOR_ORDERING - 1, unlabelled_inputs)
            if shallow_fits:
                return shallow_fits
        return self._search_depths(0, max_depth, unlabelled_inputs)

    def group_fits(self, fits: Fits, ranking: GroupRanking | None = None) -> list[FitGroup]:
        """The fits, by behaviour on their unlabelled inputs. By default all, and each fit weighs 1."""
        ranking = ranking or GroupRanking([1] * len(self._names))
        inputs = self._host.encode_values(map(self.substrate.domain.freeze_value, fits.unlabelled_inputs))

        def split(graph: PipelineGraph, input_slice: slice) -> PipelineGraph:
            if not fits or not fits.depth:
                return graph
            return self._call_kernel(inputs[input_slice], fits.depth, fits.depth, graph)[1]

        graph = split_by_behaviour(fits, split, ranking)
        if graph.root * BYTES_PER_NODE > self._host.shared[heap.MEMORY_LIMIT]:
            raise Undecided("memory", fits.depth, None)
        return collect_groups(graph, fits, ranking.factors, self.deadline)

    def accepts(self, pipeline: Pipeline) -> bool:
        if not all(name in self.substrate.operations for name in pipeline):
            return False
        states = self._encoded_examples[:, 0].copy()
        run_pipeline(self._host.shared, self._machine.get_op_indices(pipeline), states)
        self._raise_if_stopped(len(pipeline), None)
        return states.tobytes() == self._encoded_examples[:, 1].tobytes()

    def _search_depths(self, min_depth: int, max_depth: int, unlabelled_inputs: Sequence[Value]) -> Fits:
        if not 0 <= max_depth <= MAX_DEPTH:
            raise DepthwallError(f"depth is {max_depth}; expected 0 to {MAX_DEPTH}")
        if min_depth == 0 and all(same(input_value, expected) for input_value, expected in self.examples):
            return Fits(self._names, 0, IDENTITY_GRAPH)
        if max_depth == 0:
            return Fits(self._names, 0, EMPTY_GRAPH)
        for index, value in enumerate(
            () if self.substrate.domain.are_all_valid(unlabelled_inputs) else unlabelled_inputs
        ):
            if cause := self.substrate.domain.find_error(value):
                raise DepthwallError(f"unlabelled[{index}] {cause} (substrate {self.substrate.name})")
        if isinstance(self._host.call_cache, TransitionTable) and max_depth >= MIN_DEPTH_FOR_ORDERING:
            self._order_by_branching(self._host.call_cache)
        depth, graph = self._call_kernel(
            self._encoded_examples.reshape(-1, ROW_WIDTH), min_depth, max_depth, EMPTY_GRAPH
        )
        fits = Fits(self._names, depth, graph, unlabelled_inputs)
        if fits and not self.substrate.fits(fits.one(), self.examples, self.step):
            raise DepthwallError(
                f"the search and the interpreter disagree on {fits.one()};"
                f" expected every operation to be pure"
            )
        return fits

    def _call_kernel(
        self, rows: NDArray[np.int32], min_depth: int, max_depth: int, graph: PipelineGraph
    ) -> tuple[int, PipelineGraph]:
        shared, depth = self._host.shared, max(min_depth, 1)
        try:
            depth, words = run_search(shared, rows, depth, max_depth, *graph)
        except MemoryError:
            shared[STOP_REASON] = steps.OUT_OF_MEMORY
        self._raise_if_stopped(depth, None if min_depth else depth - 1)
        return depth, PipelineGraph.from_words(words)

    def _order_by_branching(self, call_cache: TransitionTable) -> None:
        reachable_counts = []
        for number in self._encoded_examples[:ORDERED_EXAMPLE_COUNT, 0, 1].tolist():
            if time.monotonic() > self.deadline:
                return
            reachable_counts.append(call_cache.count_reachable(number, 2))
        self._encoded_examples[:ORDERED_EXAMPLE_COUNT] = self._encoded_examples[
            np.argsort(reachable_counts, kind="stable")
        ]

    def _raise_if_stopped(self, depth: int, exhausted_depth: int | None) -> None:
        """Raise the error, or the exceeded limit, that stopped the kernels."""
        if self._host.errors:
            raise self._host.errors[0]
        if stop := self._host.shared[STOP_REASON]:
            raise Undecided("memory" if stop == steps.OUT_OF_MEMORY else "time", depth, exhausted_depth)
