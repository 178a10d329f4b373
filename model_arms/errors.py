"""Errors raised while querying a model or grading. None of them counts as a wrong answer."""

from depthwall.errors import DepthwallError
from model_arms.questions import Question


class ModelError(DepthwallError):
    """The model could not be loaded, or a request to it failed. `question` is that request, if known."""

    def __init__(self, message: str, question: Question | None = None) -> None:
        super().__init__(message)
        self.question = question


class Unavailable(ModelError):
    """The model lacks one capability, such as label probabilities, but can serve other requests."""


class ContextLengthError(ModelError):
    """A prompt and its reply do not fit in the model's context."""


class CostLimitError(DepthwallError):
    """The next request could exceed the run's spending limit."""


class StoreError(DepthwallError):
    """The store could not be read or written."""


class SandboxError(DepthwallError):
    """Generated code cannot be run safely, or the sandbox itself failed."""


def get_first_line(error: BaseException) -> str:
    """Return the first line of the error's message, or its type name if the message is empty."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
