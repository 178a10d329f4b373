"""The scorer that runs a reply's code against unit tests."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from depthwall.errors import DepthwallError
from depthwall.text import escape_unprintable
from model_arms.grading.sandbox_pool import SandboxPool, map_in_threads
from model_arms.grading.unit_tests import assemble_sources, has_executable_statement, is_valid_python
from prereg.datasets.items import describe_item
from prereg.datasets.prompts import format_template
from prereg.scorers.cached import CachedScorer
from prereg.scorers.protocol import BatchScorer, Response, ScoringContext

MEMORY_BYTES = 1 << 30
_OUTCOMES_BY_KIND = {"value": "solved", "failed": "wrong", "invalid": "crashed"}


def run_unit_tests(tests: str, prefix: str = "", timeout: int = 5) -> BatchScorer:
    """Score a reply by running `prefix`, the reply's code and `tests` in the sandbox.

    Args:
        tests: Python that raises if the code is wrong, as a format string over the item's columns.
        prefix: Python to run first, also a format string. The reply may complete its last function.
        timeout: The limit on CPU time, and separately on time asleep, in whole seconds.

    Returns:
        A scorer whose `success` is whether the tests ran to their end.
    """
    for name, template in {"tests": tests, "prefix": prefix}.items():
        if not isinstance(template, str):
            raise DepthwallError(f"Invalid {name}={template!r:.60}; expected a format string")
    if type(timeout) is not int or timeout < 1:
        raise DepthwallError(f"Invalid timeout={timeout!r}; expected a whole number of seconds, at least 1")
    return UnitTestScorer(tests, prefix, timeout)


class _UnitTestJob(NamedTuple):
    prefix: str
    reply: str
    tests: str
    timeout: int


class UnitTestScorer(CachedScorer[_UnitTestJob]):
    def __init__(self, tests: str, prefix: str, timeout: int) -> None:
        self._tests, self._prefix, self._timeout = tests, prefix, timeout
        self._pools = {
            unconfined: SandboxPool(unconfined, timeout, MEMORY_BYTES) for unconfined in (False, True)
        }

    def check_environment(self, context: ScoringContext) -> None:
        with self._pools[context.unconfined].acquire_sandbox() as sandbox:
            sandbox.run_tests("", "", "")

    def create_job(self, response: Response) -> _UnitTestJob:
        item = response.item
        prefix, tests = (format_template(template, item)[0] for template in (self._prefix, self._tests))
        if problem := _find_test_problem(tests):
            raise DepthwallError(f"{describe_item(item)}: tests={self._tests!r:.60} gives {problem}")
        return _UnitTestJob(prefix, response.text, tests, self._timeout)

    def grade_jobs(self, jobs: Sequence[_UnitTestJob], context: ScoringContext) -> list[dict[str, Any]]:
        # Parsing changes the warning filters, so it stays on this thread.
        programs = [assemble_sources(job.prefix, job.reply) for job in jobs]

        def grade_job(index: int) -> dict[str, Any]:
            if (program := programs[index]) is None:
                return {"success": False, "outcome": "no_code", "reason": "the reply contains no code"}
            sources = (*program, jobs[index].tests)
            with self._pools[context.unconfined].acquire_sandbox("numpy" in "".join(sources)) as sandbox:
                result = sandbox.run_tests(*sources)
            outcome = _OUTCOMES_BY_KIND.get(result.kind, result.kind)
            default_reasons = {
                "crashed": "the program exited before the tests finished",
                "out_of_time": f"timed out after {self._timeout} s",
                "out_of_memory": f"needed more than {MEMORY_BYTES >> 20} MiB",
            }
            reason = escape_unprintable(result.detail or default_reasons.get(outcome, ""))
            return {"success": outcome == "solved", "outcome": outcome, "reason": reason}

        return map_in_threads(grade_job, range(len(jobs)))


@lru_cache(maxsize=1024)
def _find_test_problem(tests: str) -> str | None:
    if not is_valid_python(tests):
        return f"{tests!r:.80}; expected valid Python"
    if not has_executable_statement(tests):
        return "only definitions, which every reply would pass; expected an assert or a call such as check(f)"
    return None
