"""The kinds of task that can be drawn."""

from dataclasses import dataclass
from fractions import Fraction

from oracle.budget import MAX_DEPTH
from substrates import DepthwallError, Substrate
from substrates.domains import Domain


@dataclass(frozen=True)
class Cell:
    """A kind of task. Its name, label and number of examples choose its random streams."""

    depth: int
    destructive: int | None = None
    visible: int = 8
    hidden: int = 6
    label_probe: int = 0
    verified: bool = True
    unambiguous: bool = False
    variety: Fraction = Fraction(1, 2)
    """The minimum fraction of a task's outputs that are distinct."""
    inputs: Domain | None = None
    """Where inputs are drawn, if not from the substrate's own domain."""
    name: str = ""

    @property
    def label(self) -> str:
        return f"d{self.depth}" if self.destructive is None else f"d{self.depth}k{self.destructive}"

    @property
    def example_count(self) -> int:
        return self.visible + self.label_probe + self.hidden

    def check_feasibility(self, substrate: Substrate) -> None:
        if not 1 <= self.depth <= MAX_DEPTH:
            raise DepthwallError(f"depth is {self.depth}; expected 1 to {MAX_DEPTH}")
        if self.visible < 1 or min(self.hidden, self.label_probe) < 0 or self.example_count < 3:
            raise DepthwallError(
                f"visible={self.visible}, hidden={self.hidden} and label_probe={self.label_probe} are"
                " invalid; expected at least 1 visible example, no negative count, and 3 examples in total"
            )
        if self.destructive is not None:
            classes = {kind.destructive for kind in substrate.types}
            min_count = 0 if False in classes else self.depth
            max_count = self.depth if True in classes else 0
            if not min_count <= self.destructive <= max_count:
                raise DepthwallError(
                    f"{substrate.name} {self.label} holds no tasks: destructive is {self.destructive};"
                    f" expected {min_count} to {max_count} at depth {self.depth}"
                )
