"""The DSLs: operations, pipelines, tasks and their files."""

from depthwall.errors import DepthwallError, OperationError
from depthwall.jsonl import Problem
from substrates.domains import Integers, Letters, Registers, Values
from substrates.export import as_python
from substrates.files import load_tasks, read_tasks
from substrates.loading import load_substrate
from substrates.shapes import (
    Assign,
    Chunks,
    Distinct,
    Function,
    Keep,
    Map,
    NotApplicable,
    Pairs,
    Pick,
    Scan,
    Sort,
)
from substrates.substrate import Substrate
from substrates.tasks import Example, Pipeline, Skeleton, Task, skeleton_of
from substrates.values import Value, same, to_canonical_json

__all__ = [
    "Assign",
    "Chunks",
    "DepthwallError",
    "Distinct",
    "Example",
    "Function",
    "Integers",
    "Keep",
    "Letters",
    "Map",
    "NotApplicable",
    "OperationError",
    "Pairs",
    "Pick",
    "Pipeline",
    "Problem",
    "Registers",
    "Scan",
    "Skeleton",
    "Sort",
    "Substrate",
    "Task",
    "Value",
    "Values",
    "as_python",
    "load_substrate",
    "load_tasks",
    "read_tasks",
    "same",
    "skeleton_of",
    "to_canonical_json",
]
