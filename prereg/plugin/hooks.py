"""The hooks that a study's conftest.py, or another plugin, may implement."""

from collections.abc import Callable
from typing import Any

import pytest

from model_arms.model import Model
from model_arms.providers.provider import Provider
from model_arms.store import Store
from prereg.evaluation.lab import BaseLab
from prereg.evaluation.state import EvaluationState


@pytest.hookspec(firstresult=True)
def pytest_prereg_model(store: Store, config: pytest.Config) -> Model | Provider[Any] | None:
    """Supply the run's model yourself, in place of the one that the options describe."""


@pytest.hookspec(firstresult=True)
def pytest_prereg_named_model(name: str, store: Store, config: pytest.Config) -> Model | Provider[Any] | None:
    """Supply the model that `lab.model(name)` asks for."""


@pytest.hookspec(firstresult=True)
def pytest_prereg_lab(config: pytest.Config) -> Callable[[EvaluationState], BaseLab] | None:
    """Supply a subclass of `BaseLab`."""


@pytest.hookspec
def pytest_prereg_variation(config: pytest.Config) -> list[str]:  # type: ignore[empty-body]
    """Return this run's options by which that lab varies a design, in the form that a report shows."""
