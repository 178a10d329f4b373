"""Operations on a study that call no model: listing prompts and estimating power."""

from collections.abc import Sequence
from pathlib import Path

from depthwall.errors import DepthwallError
from prereg.cli.pytest_invocation import CommandPlugin, run_with_plugin
from prereg.evaluation.executors import DryRunExecutor
from prereg.evaluation.queries import get_task_id
from prereg.plugin.runner import Runner
from prereg.runner.power_simulation import simulate_power
from prereg.statistics.power import PowerCurve, PowerSettings
from prereg.statistics.study_simulator import MissingAssumptionError


def list_prompts(
    study: str | Path | None, condition: str, task: str | None = None, options: Sequence[str] = ()
) -> list[str]:
    """Return a condition's distinct prompts for one task, by default the first."""

    def collect_prompts(runner: Runner) -> list[str]:
        conditions: dict[str, None] = {}
        for evaluator, bound in runner.list_selected_evidence():
            executor = DryRunExecutor()
            evaluator.dry_run(bound, executor)
            for (name, _), queries in executor.queries.items():
                conditions[name] = None
                task_id = task or str(get_task_id(queries[0].ask.task))
                transcripts = [
                    query.question.transcript
                    for query in queries
                    if str(get_task_id(query.ask.task)) == task_id
                ]
                if name == condition and transcripts:
                    return list(dict.fromkeys(transcripts))
        if condition in conditions:
            raise DepthwallError(
                f"the condition {condition!r} has no task {task!r}; expected --task to be one of its task ids"
            )
        raise DepthwallError(f"no condition {condition}; expected one of {', '.join(conditions)}")

    return list(run_with_plugin(study, CommandPlugin(collect_prompts), options))


def compute_power(
    study: str | Path | None, settings: PowerSettings, options: Sequence[str] = ()
) -> dict[str, PowerCurve | MissingAssumptionError]:
    """Simulate each selected rule at the registered size, and at sizes towards the target power."""
    plugin = CommandPlugin(lambda runner: simulate_power(runner.run, runner.cases.values(), settings))
    return dict(run_with_plugin(study, plugin, options))
