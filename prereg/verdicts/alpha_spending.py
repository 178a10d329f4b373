"""Group-sequential boundaries, by Lan and DeMets's alpha spending."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy

FIRST_LOOK_SIZE = 32
GROWTH_FACTOR = 1.4
GRID_POINTS = 601
GRID_LIMIT = 8.0


def plan_look_sizes(unit_count: int) -> tuple[int, ...]:
    """Return the cumulative number of sampling units at each look: a geometric series up to `unit_count`."""
    step_count = math.floor(math.log(max(unit_count / FIRST_LOOK_SIZE, 1), GROWTH_FACTOR))
    ratio = (unit_count / FIRST_LOOK_SIZE) ** (1 / max(step_count, 1))
    return (*(round(FIRST_LOOK_SIZE * ratio**step) for step in range(step_count)), unit_count)


@cache
def compute_nominal_confidences(sizes: tuple[int, ...], confidence: float) -> tuple[float, ...]:
    """Return the level of each look's interval, such that all hold jointly at `confidence`.

    Each side spends its alpha in proportion to the sample size. The density of the z statistic among the
    paths that have not yet crossed a boundary is propagated from look to look by numerical integration.
    """
    if len(sizes) == 1:
        return (confidence,)
    grid = np.linspace(GRID_LIMIT, -GRID_LIMIT, GRID_POINTS)
    masses, points, previous_size, confidences = np.ones(1), np.zeros(1), 0, []
    for size in sizes:
        correlation = math.sqrt(previous_size / size)
        deviation = math.sqrt(1 - correlation**2)
        tail_masses = scipy.special.ndtr((correlation * points - grid[:, None]) / deviation) @ masses
        alpha = (1 - confidence) / 2 * (size - previous_size) / sizes[-1]
        boundary = np.interp(math.log(alpha), np.log(tail_masses + 1e-300), grid)
        # Rounded, so that a stop does not depend on the platform's floating-point arithmetic.
        confidences.append(1 - float(f"{2 * scipy.special.ndtr(-boundary):.4g}"))
        edges = np.minimum(grid, boundary)
        masses = np.diff(np.interp(-edges, -grid, tail_masses))
        points, previous_size = (edges[1:] + edges[:-1]) / 2, size
    return tuple(confidences)


@dataclass(frozen=True)
class Look:
    """One analysis of a sequential design."""

    sizes: tuple[int, ...]
    """The cumulative number of sampling units at every look of the design."""
    index: int

    @property
    def fraction(self) -> float:
        return self.sizes[self.index] / self.sizes[-1] if self.sizes[-1] else 1

    @property
    def is_final(self) -> bool:
        return self.index == len(self.sizes) - 1

    @property
    def final_look(self) -> Look:
        return Look(self.sizes, len(self.sizes) - 1)

    def adjust_confidence(self, confidence: float) -> float:
        return compute_nominal_confidences(self.sizes, confidence)[self.index]
