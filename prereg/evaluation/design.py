"""The design that a dry run reveals: its sizes and settings, and hashes of its items and requests."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from operator import attrgetter
from typing import Any

from depthwall.publishing import SecretScanner
from depthwall.seeds import digest
from model_arms import questions as protocol
from model_arms.questions import Question
from prereg.evaluation.executors import DryRunExecutor
from prereg.evaluation.queries import ModelChoice
from prereg.evaluation.state import EvaluationState

# Listed, so that a field that `Question` gains later does not change a locked design.
_LOCKED_SETTINGS = (
    "greedy",
    "thinking",
    "thinking_budget",
    "answer_budget",
    "labels",
    "code",
    "temperature",
    "top_p",
    "top_k",
    "system",
)


_get_settings = attrgetter(*_LOCKED_SETTINGS)


def describe_default_sampling() -> dict[str, Any]:
    return {
        "thinking": {
            **asdict(protocol.THINKING_SAMPLING),
            "answer_budget": protocol.ANSWER_BUDGET_AFTER_THOUGHT,
        },
        "direct": {**asdict(protocol.DIRECT_SAMPLING), "answer_budget": protocol.ANSWER_BUDGET_DIRECT},
    }


def is_free_text(question: Question) -> bool:
    return question.capability == "generation" and not question.code


def hash_tasks(state: EvaluationState) -> str:
    return digest([task.fingerprint for task in state.tasks.values()])


def describe_design(state: EvaluationState, executor: DryRunExecutor) -> dict[str, Any]:
    design: dict[str, Any] = {
        "seed": state.seed,
        **state.design,
        "tasks": len(state.tasks),
        "tasks_sha256": hash_tasks(state),
        "conditions": [
            {
                "condition": condition,
                "model": model,
                **_describe_questions([query.question for query in queries]),
            }
            for (condition, model), queries in executor.queries.items()
        ],
    }
    models = [_describe_model(choice) for name, choice in executor.models.items() if name is not None]
    if any(models):
        design["models"] = sorted(filter(None, models), key=str)
    if executor.queries:
        design["sampling"] = describe_default_sampling()
    return design


def _describe_model(choice: ModelChoice) -> dict[str, Any]:
    """The server's address and key are left out, because they do not identify the model."""
    settings = {key: value for key in ("version", "extra_body") if (value := getattr(choice.spec, key))}
    redacted_settings = json.loads(SecretScanner().redact_secrets(json.dumps(settings, default=str)))
    return {"model": choice.name, **redacted_settings} if settings else {}


def _describe_questions(questions: Sequence[Question]) -> dict[str, Any]:
    sha256 = hashlib.sha256()
    for question in questions:
        if likelihood := question.likelihood:
            sha256.update(ascii(tuple(likelihood)).encode())
        if question.history:
            sha256.update(ascii(question.messages).encode())
        sha256.update(
            ascii((question.prompt, question.seed, question.sample, _get_settings(question))).encode()
        )
    settings = dict(zip(_LOCKED_SETTINGS, _get_settings(questions[0]), strict=True))
    return {
        "questions": len(questions),
        "samples": len({question.sample for question in questions}),
        "settings": settings | {"labels": " ".join(questions[0].labels)},
        "first_prompt": questions[0].transcript,
        "questions_sha256": sha256.hexdigest(),
    }
