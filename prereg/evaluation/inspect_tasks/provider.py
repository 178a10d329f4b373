"""A provider whose replies are Inspect's finished samples, one for each epoch."""

import json
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import inspect_ai
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.log import EvalSample, read_eval_log

from depthwall.errors import DepthwallError
from depthwall.seeds import digest
from model_arms.providers.provider import Plan, Provider, estimate_tokens
from model_arms.questions import Question, Reply, StopReason, TokenBound

NO_FINAL_TEXT = "(no final text)"
"""An agent can earn its score without one, and a blank answer would be a missing sample."""
ENDED_BY_STOP_REASON: dict[str, StopReason] = {
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "refused",
}


@dataclass
class SamplePlan(Plan):
    question: Question
    key: str

    def estimate_max_tokens(self) -> TokenBound:
        """This covers the first model call only, since a solver may make any number."""
        return TokenBound(estimate_tokens([self.question.prompt]), self.question.get_answer_budget(False))


@dataclass(eq=False)
class InspectProvider(Provider[SamplePlan]):
    task: inspect_ai.Task
    model: str
    version: str | None
    options: Mapping[str, Any]
    log_directory: Path
    samples_by_seed: dict[int, Sample]
    """A question's seed is a hash of its sample and of the task's settings."""

    def create_plan(self, question: Question) -> SamplePlan:
        return SamplePlan(
            question, digest("inspect", self.model, self.version, question.seed, question.sample)[:32]
        )

    def generate_replies(
        self, plans: Sequence[SamplePlan], on_token: Callable[[], object]
    ) -> Generator[Reply]:
        pending_plans = {
            (str(self.samples_by_seed[plan.question.seed].id), plan.question.sample + 1): plan
            for plan in plans
        }
        # A process that was killed left its log here, and the same samples are still pending.
        directory = self.log_directory / digest(sorted(plan.key for plan in plans))[:16]
        old_paths = set(directory.glob("*.eval"))
        for path in sorted(old_paths):
            if replies := [reply for reply in _read_replies(path, pending_plans) if not reply.missing_reason]:
                yield from replies
                return  # `Model.ask` calls again for the rest
        self._run_samples([self.samples_by_seed[plan.question.seed] for plan in plans], directory)
        for path in set(directory.glob("*.eval")) - old_paths:
            yield from _read_replies(path, pending_plans)
            header = read_eval_log(path, header_only=True)
            if header.status == "error":
                raise DepthwallError(
                    f"Inspect task {self.task.name!r} failed with the status 'error'; expected 'success':"
                    f" {header.error and header.error.message}"
                )
            if header.status != "success":  # Inspect handles Ctrl-C itself
                raise KeyboardInterrupt
        if pending_plans:
            raise DepthwallError(
                f"Inspect logged no result for {len(pending_plans)} samples of task {self.task.name!r}"
                "; expected one result for each sample"
            )

    def get_provenance(self) -> dict[str, Any]:
        versions = {"inspect_ai": version("inspect_ai")}
        return {"model": self.model, "backend": "inspect", "revision": self.version, "versions": versions}

    def _run_samples(self, samples: Sequence[Sample], directory: Path) -> None:
        task, dataset = copy(self.task), self.task.dataset
        # Inspect's `sample_id` filter takes quadratic time.
        distinct_samples = list({sample.id: sample for sample in samples}.values())
        task.dataset = MemoryDataset(distinct_samples, dataset.name, dataset.location)
        task.model = None
        options: dict[str, Any] = {"display": "none", "ctl_server": False, **self.options}
        try:
            inspect_ai.eval(
                task,
                model=self.model,
                log_dir=str(directory),
                log_format="eval",
                fail_on_error=False,
                **options,
            )
        except Exception as error:  # such as an unknown model or a missing API key
            raise DepthwallError(
                f"Inspect cannot run task {task.name!r} on model={self.model!r}; expected an Inspect model "
                f"name and its credentials: {error}"
            ) from error


def _read_replies(path: Path, pending_plans: dict[tuple[str, int], SamplePlan]) -> Iterator[Reply]:
    """Yield a reply for each pending sample in the log, and remove it from `pending_plans`."""
    log = read_eval_log(path, resolve_attachments=True, exclude_fields={"events", "store"})
    for sample in log.samples or []:
        # In an unfinished log, an error may be only the cancellation.
        if (log.status == "success" or not sample.error) and (str(sample.id), sample.epoch) in pending_plans:
            yield _build_reply(pending_plans.pop((str(sample.id), sample.epoch)), sample, path)


def _build_reply(plan: SamplePlan, sample: EvalSample, log_path: Path) -> Reply:
    stop_reason = sample.output.stop_reason if sample.output.choices else "stop"
    scores = {
        name: score.model_dump(mode="json", include={"value", "explanation"}, exclude_none=True)
        for name, score in (sample.scores or {}).items()
    }
    usages = sample.model_usage.values()
    return Reply(
        id=plan.key,
        prompt=plan.question.transcript,
        thought=_format_transcript(sample),
        answer=sample.output.completion if sample.output.completion.strip() else NO_FINAL_TEXT,
        ended="error" if sample.error else ENDED_BY_STOP_REASON.get(stop_reason, "stop"),
        forced=False,
        thinking_tokens=sum(usage.reasoning_tokens or 0 for usage in usages),
        sampled_tokens=sum(usage.output_tokens for usage in usages),
        prefill_tokens=sum(usage.total_tokens - usage.output_tokens for usage in usages),
        labels={},
        created=datetime.fromisoformat(sample.started_at).timestamp() if sample.started_at else time.time(),
        error=(sample.error.traceback or sample.error.message) if sample.error else None,
        # Inspect marks an unscored sample with NaN, which JSON lacks.
        metadata={
            "scores": json.loads(json.dumps(scores), parse_constant=lambda _: None),
            "log": log_path.name,
        },
    )


def _format_transcript(sample: EvalSample) -> str:
    lines = []
    for message in sample.messages:
        calls = getattr(message, "tool_calls", None) or []
        error = getattr(message, "error", None)
        parts = [message.text, *(f"{call.function}({json.dumps(call.arguments)})" for call in calls)]
        lines.append(f"{message.role}: {' '.join(filter(None, [*parts, error and error.message]))}")
    return "\n\n".join(lines)
