"""One comparison that a rule made."""

from typing import Literal

from pydantic import BaseModel

from prereg.figure import Real


class LogicNode(BaseModel):
    operator: Literal["and", "or", "not"]
    operands: list[LogicNode | int]
    """An integer is an index into the prediction's `checks`."""

    def list_indices(self) -> list[int]:
        return [
            index
            for operand in self.operands
            for index in (operand.list_indices() if isinstance(operand, LogicNode) else [operand])
        ]


class Check(BaseModel):
    """A comparison of a figure with a threshold."""

    figure: str
    relation: str
    threshold: Real
    holds: bool | None
    """Null when it is undecided, the figure could not be estimated, or a control was not recorded."""
    fragile: bool
    interval: tuple[Real, Real] | None = None
    """The range that decided it, where missing samples or the rule's other comparisons widen the figure's."""
    items_needed: int | None = None
    """If it is undecided, the number of items in the figure's selection that would probably decide it."""
