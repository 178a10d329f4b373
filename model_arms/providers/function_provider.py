"""A provider that calls a Python function, such as a retrieval pipeline or an agent."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from model_arms.providers.message_provider import DEFAULT_CONCURRENCY, MessageProvider
from model_arms.questions import Question

_LOOP_LOCK = threading.Lock()


class FunctionProvider(MessageProvider):
    """Answers each question with `function(messages)`, which returns text and may be async."""

    backend = "function"

    def __init__(
        self,
        function: Callable[[list[dict[str, str]]], Any],
        name: str,
        version: str,
        concurrency: int = DEFAULT_CONCURRENCY,
    ) -> None:
        super().__init__(name, version, concurrency)
        self._function = function

    def needs_exclusive_memory(self) -> bool:
        return False

    def generate(self, question: Question) -> Any:
        output = self._function(question.messages)
        if not inspect.isawaitable(output):
            return output
        with _LOOP_LOCK:
            loop = _start_event_loop()
        output = asyncio.run_coroutine_threadsafe(_await_output(output), loop).result()
        if isinstance(output, SystemExit):
            raise output
        return output


async def _await_output(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except SystemExit as exit_request:  # it would stop the loop, and the other calls would never finish
        return exit_request


@cache
def _start_event_loop() -> asyncio.AbstractEventLoop:
    """One loop serves the process, because async clients are bound to the loop that first used them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
