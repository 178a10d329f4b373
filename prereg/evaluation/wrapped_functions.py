"""`lab.wrap_function`: a user's own system as a model."""

import inspect
from collections.abc import Callable
from typing import Any

from depthwall.errors import DepthwallError
from depthwall.seeds import digest
from model_arms.providers.function_provider import FunctionProvider
from model_arms.providers.message_provider import MessagePlan
from model_arms.questions import Question


class WrappedFunctionProvider(FunctionProvider):
    """A function whose stored replies are not shared with other functions of the same name."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        version: str,
        concurrency: int,
        evidence_key: str,
    ) -> None:
        if not callable(function):
            raise DepthwallError(
                f"Invalid function={function!r:.60} for lab.wrap_function; expected a callable"
            )
        if name is None:
            name = getattr(function, "__name__", None) or getattr(
                getattr(function, "func", None), "__name__", type(function).__name__
            )
        super().__init__(function, name, version, concurrency)
        self.function = function
        # A closure, method or partial can behave differently in each evidence, under one name and version.
        is_module_function = inspect.isfunction(function) and "<" not in function.__qualname__
        self._scope = function.__module__ if is_module_function else evidence_key
        self.identity = digest(name, version, self._scope)

    def create_plan(self, question: Question) -> MessagePlan:
        return MessagePlan(question, digest(self._scope, super().create_plan(question).key)[:32])
