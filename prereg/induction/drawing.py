"""Draws verified tasks, and caches them in the store."""

import json
from functools import cache, partial
from itertools import batched
from pathlib import Path

import oracle
from depthwall.seeds import digest
from oracle import Budget, Cell
from prereg.evaluation.state import EvaluationState
from prereg.evaluation.workers import map_parallel_if_slow
from substrates import Substrate, Task
from substrates.files import parse_task

TASKS_PER_COMMIT = 256


@cache
def _compute_generator_version() -> str:
    """A change to the generator's source invalidates the cached tasks."""
    directory = Path(oracle.__file__).parent
    return digest([(directory / name).read_text(encoding="utf-8") for name in ("generate.py", "cells.py")])


def _draw_task_json(substrate: Substrate, cell: Cell, seed: int | str, budget: Budget, index: int) -> str:
    return json.dumps(oracle.generate_task(substrate, cell, seed, index, budget).as_row())


def draw_tasks(
    state: EvaluationState, substrate: Substrate, cell: Cell, indices: range, budget: Budget
) -> list[Task]:
    key_prefix = digest(_compute_generator_version(), substrate.definition, repr(cell), state.seed)
    keys = {index: f"{key_prefix}-{index}" for index in indices}
    texts = state.store.get_many("drawn", keys.values())
    missing_indices = [index for index, key in keys.items() if key not in texts]
    job = partial(_draw_task_json, substrate, cell, state.seed, budget)
    worker_count = max(state.options.workers, state.options.spare_core_count)
    for batch in batched(missing_indices, TASKS_PER_COMMIT, strict=False):
        new_texts = map_parallel_if_slow(job, batch, worker_count)
        texts |= state.store.put_many(
            "drawn", dict(zip(map(keys.__getitem__, batch), new_texts, strict=True))
        )
    return [parse_task(json.loads(texts[key])) for key in keys.values()]
