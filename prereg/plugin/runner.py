"""The hooks that run predictions: selection, gates, and turning outcomes into verdicts."""

import json
import os
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from types import ModuleType

import pytest

from depthwall.errors import DepthwallError
from model_arms.model import Model
from model_arms.providers.provider import Provider
from model_arms.store import Store
from prereg.document import RunReport
from prereg.evaluation.cases import BoundEvidence, Case, check_ids, sort_after_gates
from prereg.evaluation.cost_estimate import describe_cost
from prereg.evaluation.evaluator import Evaluator
from prereg.evaluation.lab import BaseLab
from prereg.evaluation.model_pool import ModelPool
from prereg.evaluation.queries import ModelChoice
from prereg.lock.replay import PytestSettings
from prereg.plugin import options, selection
from prereg.plugin.outcomes import set_outcome
from prereg.plugin.rule_probe import RuleProbe
from prereg.runner.report_builder import build_run_report
from prereg.runner.run import Run
from prereg.statistics.records import Records
from prereg.study import Evidence
from prereg.verdicts.assertions import RefutedError, classify_error
from prereg.verdicts.recorder import AssertionRecorder, Inconclusive
from prereg.verdicts.status import Verdict, get_exit_status


@dataclass
class _PredictionState:
    """The state of the prediction that is running."""

    recorder: AssertionRecorder
    errors: list[BaseException] = field(default_factory=list)
    exit_stack: ExitStack = field(default_factory=ExitStack)
    is_in_rule: bool = False
    decided_at_state: tuple[int, ...] | None = None

    @property
    def state(self) -> tuple[int, ...]:
        return len(self.errors), len(self.recorder.controls), len(self.recorder.comparisons)


class Runner:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.options, self.start_time = config, options.read_options(config), time.time()
        self.cases: dict[pytest.Item, Case] = {}
        """The selected cases, in run order."""
        self._all_cases: dict[pytest.Item, Case] = {}
        self._is_probing_ahead = self._has_probed_ahead = False
        self.is_dry_run = False
        """Each rule is only fingerprinted, and gives no verdict."""
        self.rule_probe = RuleProbe()
        self.usage_error: str | None = None
        self._prediction_state = _PredictionState(AssertionRecorder())
        self._progress = os.fdopen(os.dup(2), "w")  # output is not being captured yet
        config.add_cleanup(self._progress.close)
        study_options = vars(config.option).keys() - vars(config.known_args_namespace).keys()
        self._settings = PytestSettings(
            plugins=list(config.option.plugins),
            options={
                name: value
                for name in study_options
                if isinstance(value := getattr(config.option, name), str | int | float | list | Path)
            },
            environment=getattr(config, "initial_environment", None) or dict(os.environ),
            get_option=partial(options.get_option_value, config),
        )

    @cached_property
    def run(self) -> Run:
        config = self.config
        run = Run(
            self.options,
            ModelPool(self._progress, self._get_custom_model),
            create_lab=config.hook.pytest_prereg_lab(config=config) or BaseLab,
            settings=self._settings,
            working_directory=config.invocation_params.dir,
            variation=next((flag.partition("=")[0] for flag in options.list_variation_options(config)), None),
        )
        config.add_cleanup(run.close)
        return run

    def build_report(self) -> RunReport | None:
        option = self.config.option
        if not self.cases or self.is_dry_run or option.dry_run or option.collectonly or option.setuponly:
            return None
        return build_run_report(
            self.run, list(self.cases.values()), self.start_time, options.list_reported_options(self.config)
        )

    def list_selected_evidence(self) -> list[tuple[Evaluator, BoundEvidence]]:
        studies, cases = self.run.studies, self.cases.values()
        pairs = [(studies[case.directory].evaluator, bound) for case in cases for bound in case.evidence]
        return list(dict.fromkeys(pairs))

    def get_records(self, item: pytest.Item, evidence: Evidence) -> Records:
        if not (case := self._all_cases.get(item)):
            raise DepthwallError(
                f"Test {item.name} uses evidence {evidence.name}; expected it to have @prediction"
            )
        bound = next((bound for bound in case.evidence if bound.evidence is evidence), None)
        if bound is None:
            raise DepthwallError(
                f"Evidence {evidence.name} was requested dynamically; expected it as an argument"
            )
        study = self.run.studies[case.directory]
        if self.rule_probe.records is not None:
            return self.rule_probe.records[bound.key]
        return study.get_case_records(case, bound)

    def _get_custom_model(self, choice: ModelChoice, store: Store) -> Model | None:
        hook = self.config.hook
        if choice.name is None:
            model = hook.pytest_prereg_model(store=store, config=self.config)
        else:
            model = hook.pytest_prereg_named_model(name=choice.name, store=store, config=self.config)
        if isinstance(model, Provider):
            return Model.from_provider(model, store)
        if model is None or isinstance(model, Model):
            return model
        raise DepthwallError(
            f"The pytest_prereg_{'named_' if choice.name else ''}model hook returned {model!r:.80}; expected "
            "None, a Model or a Provider. Wrap a function in "
            "model_arms.providers.function_provider.FunctionProvider(function, name, version)"
        )

    def pytest_plugin_registered(self, plugin: object) -> None:
        for study in selection.find_studies(plugin) if isinstance(plugin, ModuleType) else []:
            for name, description in study.markers.items():
                self.config.addinivalue_line("markers", f"{name}: {description}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        """Other plugins select among whole studies, and then each prediction's gates are put before it."""
        collected_items, keyword = set(items), self.config.option.keyword
        with self._report_usage_errors(items):
            all_cases = {} if session.testsfailed else self._open_studies(items)
        if self.usage_error or not all_cases:
            return (yield)
        items += [item for item in all_cases if item not in collected_items]
        self.config.option.keyword = selection.rewrite_id_keywords(keyword, all_cases.values())
        yield
        self.config.option.keyword = keyword
        selected_cases = [all_cases[item] for item in items if item in all_cases and item in collected_items]
        if self.options.published:
            selected_cases = [
                case for case in selected_cases if all(bound.evidence.published for bound in case.evidence)
            ]
        with self._report_usage_errors(items):
            studies = {directory: study.checker.cases for directory, study in self.run.studies.items()}
            self._all_cases, items_by_case = all_cases, {case: item for item, case in all_cases.items()}
            self.cases = {items_by_case[case]: case for case in sort_after_gates(selected_cases, studies)}
            check_ids(
                [
                    case
                    for directory in {case.directory for case in selected_cases}
                    for case in studies[directory]
                ]
            )
            items[:] = [*self.cases, *(item for item in items if item not in all_cases)]
        directories = {case.directory for case in self.cases.values()}
        self.run.studies = {
            directory: study for directory, study in self.run.studies.items() if directory in directories
        }

    def _open_studies(self, items: list[pytest.Item]) -> dict[pytest.Item, Case]:
        items_by_directory: dict[Path, list[pytest.Function]] = {}
        for item in items:
            if isinstance(item, pytest.Function) and selection.is_prediction(item):
                items_by_directory.setdefault(item.path.resolve().parent, []).append(item)
        all_cases: dict[pytest.Item, Case] = {}
        for directory, collected_items in items_by_directory.items():
            cases = {item: selection.build_case(item) for item in selection.collect_study(collected_items)}
            conftest_paths = [
                Path(str(module.__file__)) for module in selection.find_conftests(self.config, directory)
            ]
            study = selection.get_declared_study(self.config, directory, cases.keys())
            self.run.open_study(
                directory,
                study,
                list(cases.values()),
                selection.list_test_files(collected_items[0]) + conftest_paths,
            )
            for item, case in cases.items():
                selection.add_id_keywords(item, case)
                if hasattr(self.config, "workerinput"):
                    item.add_marker(pytest.mark.xdist_group("predictions"))
                all_cases[item] = case
        return all_cases

    @contextmanager
    def _report_usage_errors(self, items: list[pytest.Item]) -> Iterator[None]:
        try:
            yield
        except (DepthwallError, pytest.Collector.CollectError) as error:
            self.usage_error, self.cases, items[:] = str(error), {}, []
            if not hasattr(self.config, "workerinput"):  # xdist treats a worker's exception as a crash
                raise pytest.UsageError(self.usage_error) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if not session.config.option.dry_run or session.testsfailed:
            return None
        try:
            lines = describe_cost(self.list_selected_evidence())
        except DepthwallError as error:
            pytest.exit(str(error), get_exit_status([Verdict.ERROR]))
        session.config.get_terminal_writer().write("\n".join(["", *lines, ""]))
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_probe_stopping_rules(self, item: pytest.Item) -> Generator[None, object, object]:
        """A sequential run also applies later and unselected rules, so their fingerprints come first."""
        if item in self.cases and not (self.is_dry_run or self._has_probed_ahead):
            selected_cases, studies = set(self.cases.values()), self.run.studies.values()
            cases = {case for study in studies for case in study.list_stopping_cases(selected_cases)}
            items = [other_item for other_item, case in self._all_cases.items() if case in cases]
            self._has_probed_ahead = self._is_probing_ahead = True
            for other_item, next_item in pairwise([*items, item]):
                other_item.ihook.pytest_runtest_protocol(item=other_item, nextitem=next_item)
            self._is_probing_ahead = False
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if item not in self.cases:
            return (yield)
        case = self.cases[item]
        self._prediction_state = _PredictionState(self.run.studies[case.directory].create_recorder(case))
        with self._prediction_state.exit_stack:
            return (yield)

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_probe_rule(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if case := self._all_cases.get(item):
            item.session._setupstate.teardown_exact(item)  # after a probe of an item out of order
            run_trial = partial(self.rule_probe.run_trial, item)
            self.run.studies[case.directory].checker.probe_rule(case, run_trial, for_locking=self.is_dry_run)
        if is_probe_only := self.is_dry_run or self._is_probing_ahead:
            item.session._setupstate.teardown_exact(nextitem)
        return is_probe_only or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item in self.cases and self.rule_probe.records is None:
            case, prediction_state = self.cases[item], self._prediction_state
            study = self.run.studies[case.directory]
            prediction_state.exit_stack.enter_context(
                study.observe_assertions(case, prediction_state.recorder)
            )
            study.check_preconditions(case)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        self._prediction_state.is_in_rule = True
        try:
            return (yield)
        finally:
            self._prediction_state.is_in_rule = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if item not in self.cases or self.rule_probe.records is not None:
            return report
        case, prediction_state = self.cases[item], self._prediction_state
        error = call.excinfo.value if call.excinfo else None
        if error:
            prediction_state.errors.append(
                classify_error(error, case.function.__code__, prediction_state.recorder)
            )
        vars(report).pop("wasxfail", None)
        if prediction_state.is_in_rule:  # a subtest's outcome waits for the verdict
            if call.when == "call":
                report.outcome, report.longrepr = "passed", None
            return report
        is_final = (
            call.when == "call"
            or error
            or prediction_state.decided_at_state not in (None, prediction_state.state)
        )
        if is_final:
            prediction_state.decided_at_state = prediction_state.state
            result = self.run.studies[case.directory].decide_verdict(
                case, prediction_state.recorder, prediction_state.errors
            )
            keeps_traceback = report.failed and not isinstance(
                error, DepthwallError | RefutedError | Inconclusive
            )
            set_outcome(report, item, case, result, keeps_traceback and result.verdict is Verdict.ERROR)
        return report

    def pytest_sessionfinish(self) -> None:
        if hasattr(self.config, "workeroutput"):
            document = self.build_report()
            verdict_count = sum(len(study.results) for study in self.run.studies.values())
            vars(self.config)["workeroutput"]["depthwall"] = {
                "usage_error": self.usage_error,
                "verdict_count": verdict_count,
                "document": document and json.dumps(document.model_dump(mode="json")),
                "project_root": str(self.project_root),
            }

    @property
    def project_root(self) -> Path:
        return next((study.project_root for study in self.run.studies.values()), self.config.rootpath)
