"""Grouping fits by their outputs on unlabelled inputs.

An input can only split a group, so a group of low weight can never reach the top. With many fits, such groups
are pruned after each input.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oracle.budget import Undecided
from oracle.fits import Fits, PipelineGraph
from oracle.kernels.passes import DEAD_NODE, LEAF_MARKER
from oracle.kernels.weights import compute_path_weights, prune_leaves
from substrates import Pipeline

GraphSplitter = Callable[[PipelineGraph, slice], PipelineGraph]
"""Gives a graph one leaf for each behaviour on some of the unlabelled inputs."""
MIN_FITS_FOR_PRUNING = 200_000
"""With fewer fits than this, every group is kept."""
PRUNING_MARGIN = 3
"""A group is pruned if the lowest of the current top weights is this many times its own."""
ROUNDING_FACTOR = 1 + 1e-9
BYTES_PER_NODE = 200
"""The approximate size of the Python objects that `collect_groups` allocates."""


class FitGroup(NamedTuple):
    """The fits that behave alike on the unlabelled inputs."""

    weight: int
    max_weight: int
    first_pipeline: Pipeline


@dataclass(frozen=True)
class GroupRanking:
    """Which groups to return. A fit's weight is the product of its operations' `factors`."""

    factors: Sequence[int]
    max_groups: float = math.inf
    """At least this many top groups are returned, ties included."""
    sums_weights: bool = True
    """Whether a group is ranked by its total weight, or else by its heaviest fit."""

    def compute_leaf_weights(self, graph: PipelineGraph) -> NDArray[np.float64]:
        """For each node; NaN if it is no leaf."""
        weights = np.zeros(graph.root + 1)
        compute_path_weights(
            graph.cells, graph.starts, np.array(self.factors, float), self.sums_weights, weights
        )
        return np.where(graph.cells[graph.starts[:-1]] == LEAF_MARKER, weights, np.nan)


def _remove_leaves(graph: PipelineGraph, leaves: NDArray[np.bool_]) -> PipelineGraph:
    cells, starts = graph.cells.copy(), graph.starts.copy()
    size = prune_leaves(cells, starts, np.where(leaves, DEAD_NODE, 0))
    return PipelineGraph(cells[: starts[size]], starts[: size + 1])


def _get_top_weights(weights: NDArray[np.float64], max_groups: int) -> NDArray[np.float64]:
    """In ascending order."""
    return np.sort(weights[~np.isnan(weights)])[-max_groups:]


def split_by_behaviour(fits: Fits, split: GraphSplitter, ranking: GroupRanking) -> PipelineGraph:
    """A graph with one leaf for each group that `ranking` selects."""
    if ranking.max_groups == math.inf or fits.count < MIN_FITS_FOR_PRUNING:
        return split(fits.graph, slice(None))
    coarse_graph, max_groups, margin = split(fits.graph, slice(1)), int(ranking.max_groups), PRUNING_MARGIN
    while True:
        graph, weights, dropped_weight = coarse_graph, ranking.compute_leaf_weights(coarse_graph), 0.0
        for index in range(1, len(fits.unlabelled_inputs)):
            is_prunable = weights < _get_top_weights(weights, max_groups)[0] / margin
            dropped_weight = weights.max(where=is_prunable, initial=dropped_weight)
            graph = split(_remove_leaves(graph, is_prunable), slice(index, index + 1))
            weights = ranking.compute_leaf_weights(graph)
        top_weights = _get_top_weights(weights, max_groups)
        if not dropped_weight or (
            len(top_weights) == max_groups and top_weights[0] > dropped_weight * ROUNDING_FACTOR
        ):
            return _remove_leaves(graph, weights * ROUNDING_FACTOR < top_weights[0])
        margin *= PRUNING_MARGIN  # a pruned group might have been among the top


def collect_groups(
    graph: PipelineGraph, fits: Fits, factors: Sequence[int], deadline: float
) -> list[FitGroup]:
    """Each leaf's total and greatest weight, exactly, and its first pipeline by name."""
    size, names = graph.root + 1, fits.names
    totals, max_weight = [0] * (size - 1) + [1], [0] * (size - 1) + [1]
    first_pipelines: dict[int, Pipeline] = {graph.root: ()}
    groups = []
    for node in reversed(range(size)):
        if time.monotonic() > deadline:
            raise Undecided("time", fits.depth, None)
        total = totals[node]
        node_max_weight = max_weight[node]
        first_pipeline = first_pipelines.pop(node)
        edges = graph.get_edges(node)
        if not edges:
            groups.append(FitGroup(total, node_max_weight, first_pipeline))
        for op, child in edges:
            totals[child] += total * factors[op]
            if node_max_weight * factors[op] > max_weight[child]:
                max_weight[child] = node_max_weight * factors[op]
            path = (*first_pipeline, names[op])
            if path < first_pipelines.setdefault(child, path):
                first_pipelines[child] = path
    return groups
