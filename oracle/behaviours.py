"""Behavioural hashes of pipelines, for train and test sets that share no behaviour.

A behaviour is a pipeline's outputs on a fixed set of probe inputs for each substrate.
"""

import hashlib
import marshal
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from depthwall.seeds import derive_seed, digest
from oracle.budget import SPLITS
from oracle.machine import get_machine
from oracle.pipeline_runner import PipelineRunner
from substrates import DepthwallError, Example, Pipeline, Problem, Substrate, Task
from substrates.domains import FrozenValue
from substrates.files import read_tasks

PROBE_COUNT = 128
BAND_SIZE = 16
TEST_SPLIT_MODULUS = 5

type ProbeOutputs = tuple[FrozenValue | None, ...]
type Behaviour = tuple[int, ...]
"""A hash for each band of probes. Pipelines that differ only on rare inputs agree on some band."""


@cache
def _get_probes(substrate: Substrate) -> tuple[FrozenValue, ...]:
    return tuple(map(substrate.domain.freeze_value, substrate.domain.sample_inputs("behaviour", PROBE_COUNT)))


@cache
def _get_runner(substrate: Substrate) -> PipelineRunner | None:
    return None if get_machine(substrate).calls_python else PipelineRunner(substrate, _get_probes(substrate))


def _compute_outputs(substrate: Substrate, pipeline: Pipeline) -> ProbeOutputs:
    if runner := _get_runner(substrate):
        return runner.compute_outputs(pipeline)
    if not pipeline:
        return _get_probes(substrate)
    apply_last = substrate.get_operation(pipeline[-1]).apply_step
    return tuple(
        None if state is None else apply_last(state)
        for state in _get_prefix_outputs(substrate, pipeline[:-1])
    )


_get_prefix_outputs = lru_cache(maxsize=512)(_compute_outputs)  # pipelines often share a prefix


@lru_cache(maxsize=1 << 15)
def compute_behaviour(substrate: Substrate, pipeline: Pipeline) -> Behaviour:
    outputs, hashes = _compute_outputs(substrate, pipeline), []
    for start in range(0, PROBE_COUNT, BAND_SIZE):
        band = outputs[start : start + BAND_SIZE]
        if band.count(None) < BAND_SIZE:
            serialized_band = marshal.dumps((start, band), 2)  # later versions depend on object identity
            band_hash = hashlib.blake2b(serialized_band, digest_size=8)
            hashes.append(int.from_bytes(band_hash.digest(), signed=True))
    return tuple(hashes)


@lru_cache(maxsize=1 << 15)
def assign_split(substrate: Substrate, pipeline: Pipeline) -> str:
    """Assign by the minimum hash of a single output (MinHash).

    Pipelines that differ only on rare inputs then nearly always get the same split.
    """
    outputs = enumerate(_compute_outputs(substrate, pipeline)[: 2 * BAND_SIZE])
    hashes = [
        derive_seed(i, substrate.domain.thaw_value(output)) for i, output in outputs if output is not None
    ]
    return "test" if min(hashes, default=0) % TEST_SPLIT_MODULUS == 0 else "train"


@dataclass(frozen=True, eq=False)
class BehaviourFilter:
    """Which behaviours a set of tasks may have."""

    split: str | None
    bands: NDArray[np.int64]
    """The sorted band hashes of the excluded pipelines."""
    examples: list[tuple[Example, ...]]
    """The examples of the excluded tasks whose pipeline is unknown."""
    tag: str
    """Distinguishes the task ids from those of other sets with the same seed."""

    @classmethod
    def from_options(
        cls, substrate: Substrate, split: str | None, excluded_paths: Iterable[str | Path]
    ) -> BehaviourFilter:
        if split not in (None, *SPLITS):
            raise DepthwallError(f"Unknown split {split!r}; expected one of {SPLITS}")
        bands, examples = set[int](), []
        for path in excluded_paths:
            for task in _read_excluded_tasks(substrate, path):
                if _has_known_target(substrate, task):
                    bands.update(compute_behaviour(substrate, task.target))
                else:
                    examples.append(task.examples)
        tag = f"-{split}" if split else ""
        if bands or examples:
            tag += f"-x{digest(sorted(bands), examples)[:6]}"
        return cls(split, np.array(sorted(bands), np.int64), examples, tag)

    def accepts_pipeline(self, substrate: Substrate, pipeline: Pipeline) -> bool:
        if self.split is not None and assign_split(substrate, pipeline) != self.split:
            return False
        if len(self.bands):
            band_hashes = np.array(compute_behaviour(substrate, pipeline), np.int64)
            if np.any(self.bands.take(self.bands.searchsorted(band_hashes), mode="clip") == band_hashes):
                return False
        return not any(substrate.fits(pipeline, examples) for examples in self.examples)


def _has_known_target(substrate: Substrate, task: Task) -> bool:
    if task.target_ops is None or not set(task.target_ops) <= substrate.operations.keys():
        return False
    return substrate.fits(task.target_ops, task.examples)


def _read_excluded_tasks(substrate: Substrate, path: str | Path) -> Iterable[Task]:
    """Raise on an invalid line, since skipping it would leak its behaviour."""
    task = None
    for task in read_tasks(path, substrate.domain.exact):
        if isinstance(task, Problem):
            raise DepthwallError(str(task))
        try:
            substrate.check_examples(task.examples)
        except DepthwallError as error:
            raise DepthwallError(f"{path}: task {task.task_id}: {error}") from None
        yield task
    if task is None:
        raise DepthwallError(f"{path} contains no tasks to exclude; expected at least one")
