"""Collects a study, fingerprints its rules, and applies a `Registrar` to its lock."""

from collections.abc import Callable
from pathlib import Path

from depthwall.errors import DepthwallError
from prereg.cli.pytest_invocation import CommandPlugin, run_with_plugin
from prereg.lock.registrar import Registrar
from prereg.plugin.runner import Runner

type ModelOption = tuple[str | None, str | None]
"""The values of `--model` and `--model-version`."""


class _ProbingPlugin(CommandPlugin):
    def prepare_runner(self, runner: Runner) -> None:
        runner.is_dry_run = True


def _apply_to_locks(study: str | Path | None, model: ModelOption, action: Callable[[Registrar], str]) -> str:
    def apply_to_each_study(runner: Runner) -> str:
        studies, messages = list(runner.run.studies.values()), list[str]()
        for study_run in studies:
            heading = f"{study_run.name}: " if len(studies) > 1 else ""
            try:
                registrar = Registrar(study_run.checker, study_run.project_root, *model)
                messages.append(heading + action(registrar))
            except DepthwallError as error:
                raise DepthwallError("\n".join([*messages, f"{heading}{error}"])) from error
        return "\n".join(messages)

    # The whole study is locked, whatever selection the project's settings add.
    return str(
        run_with_plugin(study, _ProbingPlugin(apply_to_each_study, runs_rules=True), ["-m", "", "-k", ""])
    )


def lock_study(
    study: str | Path | None, model: ModelOption, *, check: bool, full: bool, timestamp_url: str | None
) -> str:
    """Add a study's new predictions to its lock. It raises if a locked one has changed."""

    def lock_or_check(registrar: Registrar) -> str:
        message = registrar.check_lock(full=full) if check else registrar.lock_predictions()
        return f"{message}\n{registrar.add_timestamp(timestamp_url)}" if timestamp_url else message

    return _apply_to_locks(study, model, lock_or_check)


def amend_study(study: str | Path | None, model: ModelOption, reason: str) -> str:
    """Record each difference between a study and its lock, with the reason for it."""
    return _apply_to_locks(study, model, lambda registrar: registrar.amend_predictions(reason))
