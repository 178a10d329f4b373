"""A set of pipelines of one depth, held as a graph, so that millions can be counted without being listed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oracle.kernels.passes import LEAF_MARKER
from substrates import Pipeline, Skeleton, Value, skeleton_of


class PipelineGraph(NamedTuple):
    """Nodes as `kernels.graph` lays them out: children first, the root last."""

    cells: NDArray[np.int32]
    starts: NDArray[np.int64]

    @classmethod
    def from_words(cls, words: NDArray[np.int64]) -> PipelineGraph:
        """Decode the array that the search kernel returns."""
        cells = words.item(0) + 2
        return cls(words[cells:].view(np.int32), words[1:cells])

    @property
    def root(self) -> int:
        return len(self.starts) - 2

    def get_edges(self, node: int) -> list[tuple[int, int]]:
        row = self.cells[self.starts[node] : self.starts[node + 1]].tolist()
        return [] if row[0] == LEAF_MARKER else list(zip(row[::2], row[1::2], strict=True))


IDENTITY_GRAPH = PipelineGraph(np.array([LEAF_MARKER, 0], np.int32), np.array([0, 2]))
EMPTY_GRAPH = PipelineGraph(np.array([], np.int32), np.array([0]))


@dataclass(frozen=True, eq=False)
class Fits:
    names: tuple[str, ...]
    depth: int
    graph: PipelineGraph
    unlabelled_inputs: Sequence[Value] = ()
    """The inputs by which `Search.group_fits` groups the fits."""

    def __bool__(self) -> bool:
        return self.graph.root >= 0

    def __iter__(self) -> Iterator[Pipeline]:
        """The fits, in the order of the substrate's operations."""
        get_edges = cache(self.graph.get_edges)
        stack: list[tuple[Pipeline, int]] = [((), self.graph.root)] if self else []
        while stack:
            prefix, node = stack.pop()
            if len(prefix) == self.depth:
                yield prefix
            for op, child in reversed(get_edges(node)):
                stack.append(((*prefix, self.names[op]), child))

    def one(self) -> Pipeline:
        return next(iter(self))

    @cached_property
    def count(self) -> int:
        paths: list[int] = []
        for node in range(self.graph.root + 1):
            paths.append(sum(paths[child] for _, child in self.graph.get_edges(node)) or 1)
        return paths[-1] if paths else 0

    def skeletons(self) -> list[Skeleton]:
        """The type sequences that some choice of parameters turns into a fit."""
        types = skeleton_of(self.names)
        layer: dict[Skeleton, set[int]] = {(): {self.graph.root}} if self else {}
        for _ in range(self.depth):
            next_layer: dict[Skeleton, set[int]] = {}
            for prefix, nodes in layer.items():
                for node in nodes:
                    for op, child in self.graph.get_edges(node):
                        next_layer.setdefault((*prefix, types[op]), set()).add(child)
            layer = next_layer
        return sorted(layer)

    def completions(self) -> Counter[Skeleton]:
        """For each live prefix of types, the empty one included, how many fitting skeletons begin with it."""
        return Counter(skeleton[:length] for skeleton in self.skeletons() for length in range(self.depth + 1))
