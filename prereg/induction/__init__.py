"""Connects the framework to `substrates` and `oracle`."""

from typing import TYPE_CHECKING

from depthwall.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from prereg.induction.rewards import reward, training_rows

__all__ = ["reward", "training_rows"]

__getattr__ = create_lazy_getattr(__name__, {"rewards": "reward training_rows"})
