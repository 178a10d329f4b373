"""The resources that a run's studies share: options, stores and models."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from model_arms.pricing import CostLimit
from model_arms.store import Store
from prereg.evaluation import paths
from prereg.evaluation.cases import Case
from prereg.evaluation.evaluator import Evaluator
from prereg.evaluation.lab import BaseLab
from prereg.evaluation.model_pool import ModelPool
from prereg.evaluation.model_resolver import ModelResolver
from prereg.evaluation.options import RunOptions
from prereg.evaluation.source_files import SourceFiles
from prereg.evaluation.state import EvaluationState
from prereg.lock.checker import LockChecker
from prereg.lock.lockfile import RUN_LOG_FILE_NAME, Lock
from prereg.lock.replay import PytestSettings
from prereg.lock.run_log import RunLog
from prereg.runner.study_run import StudyRun
from prereg.study import Study


@dataclass(eq=False)
class Run:
    options: RunOptions
    pool: ModelPool
    create_lab: Callable[[EvaluationState], BaseLab]
    settings: PytestSettings
    working_directory: Path
    variation: str | None = None
    project_root: Path | None = None
    """Overrides each study's project root."""
    registers_stores: bool = True
    studies: dict[Path, StudyRun] = field(default_factory=dict)
    _stores: dict[Path, Store] = field(default_factory=dict)
    _exit_stack: ExitStack = field(default_factory=ExitStack)

    def __post_init__(self) -> None:
        if self.options.max_cost is not None:
            self.pool.cost_limit = CostLimit(self.options.max_cost)

    def open_study(
        self, directory: Path, study: Study, cases: Sequence[Case], files: Iterable[Path]
    ) -> StudyRun:
        project_root = self.project_root or paths.find_project_root(directory, self.working_directory)
        lock = Lock.read(directory)
        evaluator = Evaluator(
            directory,
            study,
            self.options,
            partial(self._open_store, project_root),
            self.pool,
            self.create_lab,
            _create_model_resolver(directory, study, self.options, lock),
            self.variation,
            legacy_records=any(entry.terms and entry.terms.legacy for entry in lock.entries),
        )
        source = SourceFiles(directory, project_root, files)
        source.check_definitions(cases)
        # A built-in study may be installed, so it has only the copy beside the default store.
        log_directories = [] if source.is_built_in else [directory]
        log_directories += [project_root / paths.STORE_DIRECTORY] if self.registers_stores else []
        run_log = RunLog([parent / RUN_LOG_FILE_NAME for parent in log_directories], lock)
        checker = LockChecker(evaluator, cases, source, lock, run_log, self.settings)
        name = directory.name
        while any(other.name == name for other in self.studies.values()):
            name += "'"
        self.studies[directory] = StudyRun(name, project_root, checker)
        return self.studies[directory]

    def get_store_directory(self, project_root: Path) -> Path:
        return self.options.store or project_root / paths.STORE_DIRECTORY

    def close(self) -> None:
        self.pool.close()
        self._exit_stack.close()

    def _open_store(self, project_root: Path) -> Store:
        if project_root not in self._stores:
            directory = self.get_store_directory(project_root)
            if self.options.published:  # its records need no store, and should leave none behind
                directory = Path(
                    self._exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="depthwall-"))
                )
            elif self.registers_stores:
                paths.register_store(project_root, directory)
            self._stores[project_root] = self._exit_stack.enter_context(Store(directory))
        return self._stores[project_root]


def _create_model_resolver(directory: Path, study: Study, options: RunOptions, lock: Lock) -> ModelResolver:
    """The lock's latest pin of the default model takes precedence over the study's declaration."""
    all_terms = lock.active_terms.values()
    default_pins = [terms.model for terms in all_terms if terms.model]
    pins = default_pins + [pin for terms in all_terms for pin in terms.named_models.values()]
    revisions = {pin.name: pin.revision for pin in pins if pin.revision and ":" not in pin.revision}
    default_model = default_pins[-1].name if default_pins else study.model
    return ModelResolver(directory, options, default_model, revisions)
