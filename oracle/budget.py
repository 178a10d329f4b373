"""Search limits and defaults. This module imports no library, so `--help` can use it."""

from dataclasses import dataclass
from typing import Literal

from depthwall.errors import DepthwallError

DEFAULT_MAX_DEPTH = 6
MAX_DEPTH = 12
SELECTOR_NAMES = ("plurality", "prior", "stability", "simplicity")
SPLITS = ("train", "test")


@dataclass(frozen=True)
class Budget:
    """The time and memory limits of one search."""

    seconds: float = 300.0
    gigabytes: float = 4.0


DEFAULT_BUDGET = Budget()


class Undecided(DepthwallError):
    """A search ran out of its budget. That says nothing about whether a pipeline exists."""

    def __init__(self, reason: Literal["time", "memory"], depth: int, exhausted_depth: int | None) -> None:
        super().__init__(reason, depth, exhausted_depth)
        self.reason, self.depth, self.exhausted_depth = reason, depth, exhausted_depth

    def __str__(self) -> str:
        suffix = "" if self.exhausted_depth is None else f"; nothing fits up to depth {self.exhausted_depth}"
        return f"undecided: out of {self.reason} at depth {self.depth}{suffix}"
