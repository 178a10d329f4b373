"""Pruning low-weight leaves of a large graph. These weights are rounded, so they serve only as bounds."""

from typing import Any

from oracle.kernels.jit import entry
from oracle.kernels.passes import DEAD_NODE, LEAF_MARKER


@entry
def compute_path_weights(cells: Any, starts: Any, factors: Any, sums_weights: bool, weights: Any) -> None:
    """Given zeros, find for each node the total, or else the greatest, weight of the paths to it."""
    weights[len(weights) - 1] = 1.0
    for node in range(len(weights) - 1, -1, -1):
        for edge in range(starts[node], starts[node + 1], 2):
            if cells[edge] != LEAF_MARKER:
                child, weight = cells[edge + 1], weights[node] * factors[cells[edge]]
                weights[child] = weights[child] + weight if sums_weights else max(weights[child], weight)


@entry
def prune_leaves(cells: Any, starts: Any, new_ids: Any) -> int:
    """Remove in place the leaves marked DEAD_NODE, and what leads only to them. Returns the new size."""
    size = width = start = 0
    for node in range(len(new_ids)):
        end = starts[node + 1]
        for edge in range(start, end, 2):
            op, child = cells[edge], cells[edge + 1]
            if new_ids[node if op == LEAF_MARKER else child] != DEAD_NODE:
                cells[width], cells[width + 1] = op, child if op == LEAF_MARKER else new_ids[child]
                width += 2
        new_ids[node], start = size if width > starts[size] else DEAD_NODE, end
        if new_ids[node] != DEAD_NODE:
            size += 1
            starts[size] = width
    return size
