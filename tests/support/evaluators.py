"""Calls evidence functions directly, without a pytest run around them."""

import io
from contextlib import contextmanager

from model_arms.store import Store
from prereg.evaluation.cases import BoundEvidence
from prereg.evaluation.evaluator import Evaluator
from prereg.evaluation.lab import BaseLab
from prereg.evaluation.model_pool import ModelPool
from prereg.evaluation.model_resolver import ModelResolver
from prereg.evaluation.options import RunOptions
from prereg.study import Evidence, Study


@contextmanager
def open_evaluator(directory, get_model=lambda choice, store: None, **fields):
    """One evaluator stands for one run. Those in the same `directory` share a store."""
    with Store(directory / ".depthwall") as store:
        pool = ModelPool(io.StringIO(), get_model)
        resolver = ModelResolver(directory, RunOptions())
        yield Evaluator(directory, Study(), RunOptions(), lambda: store, pool, BaseLab, resolver, **fields)


def bind_evidence(function, key="answers"):
    return BoundEvidence(Evidence(function), key, {})


def evaluate_records(directory, function, key="answers", **arguments):
    """Run the evidence live, and return its records by column."""
    with open_evaluator(directory, **arguments) as evaluator:
        return evaluator.evaluate_evidence(bind_evidence(function, key)).records
