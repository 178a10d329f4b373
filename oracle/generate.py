"""Drawing tasks, and proving that no shorter pipeline fits them."""

import math
import random

from depthwall.seeds import digest, stream
from oracle.behaviours import BehaviourFilter
from oracle.budget import DEFAULT_BUDGET, Budget
from oracle.cells import Cell
from oracle.search import Search
from substrates import DepthwallError, Example, Pipeline, Substrate, Task, Value
from substrates.domains import FrozenValue

MAX_ATTEMPTS = 2000


def _draw_pipeline(substrate: Substrate, cell: Cell, rng: random.Random) -> Pipeline:
    destructive_positions = (
        None if cell.destructive is None else rng.sample(range(cell.depth), cell.destructive)
    )
    pipeline = []
    for position in range(cell.depth):
        kinds = [
            kind
            for kind in substrate.types
            if destructive_positions is None or kind.destructive == (position in destructive_positions)
        ]
        pipeline.append(rng.choice(substrate.choices[rng.choice(kinds).name]))
    return tuple(pipeline)


def _draw_examples(
    substrate: Substrate, cell: Cell, pipeline: Pipeline, rng: random.Random
) -> tuple[Example, ...] | None:
    domain, inputs = cell.inputs or substrate.domain, dict[FrozenValue, Value]()
    for _ in range(100 * cell.example_count):
        value = domain.draw(rng)
        inputs[domain.freeze_value(value)] = value
        if len(inputs) == cell.example_count:
            break
    else:
        raise DepthwallError(
            f"{substrate.name} has too few distinct inputs for {cell.example_count} examples"
            "; expected a larger domain or fewer examples"
        )
    outputs = []
    for value in inputs.values():
        output = substrate.outcome(pipeline, value)
        if output is None:
            return None
        outputs.append(output)
    if len(set(outputs)) < max(3, math.ceil(cell.variety * len(outputs))) or outputs == list(inputs):
        return None
    return tuple(map(Example, inputs.values(), map(domain.thaw_value, outputs), strict=True))


def _is_valid_task(search: Search, cell: Cell) -> bool:
    if cell.verified and search.find_shortest_fits(cell.depth - 1):
        return False
    if not cell.unambiguous:
        return True
    visible_search = search.with_examples(search.examples[: cell.visible])
    return all(
        visible_search.fits(depth).count == search.fits(depth).count for depth in range(cell.depth + 1)
    )


def _build_task(
    substrate: Substrate, cell: Cell, id_suffix: str, pipeline: Pipeline, examples: tuple[Example, ...]
) -> Task:
    receipt = {"exhaustive": True, "exhausted_depth": cell.depth - 1, "examples_sha256": digest(*examples)}
    return Task(
        task_id=f"{cell.name or substrate.name}-{cell.label}{id_suffix}",
        visible=examples[: cell.visible],
        label_probe=examples[cell.visible : cell.visible + cell.label_probe],
        hidden=examples[cell.visible + cell.label_probe :],
        depth=cell.depth,
        target_ops=pipeline,
        substrate=substrate.name,
        receipt=receipt if cell.verified else None,
    )


def generate_task(
    substrate: Substrate,
    cell: Cell,
    seed: int | str,
    index: int,
    budget: Budget = DEFAULT_BUDGET,
    behaviour_filter: BehaviourFilter | None = None,
) -> Task:
    """The task at one index. An undecided search raises: skipping that draw would bias the cell."""
    cell.check_feasibility(substrate)
    rng = stream(seed, substrate.name, cell.name, cell.label, cell.example_count, index)
    excluded_count = 0
    for _ in range(MAX_ATTEMPTS):
        pipeline = _draw_pipeline(substrate, cell, rng)
        examples = _draw_examples(substrate, cell, pipeline, rng)
        if examples is None:
            continue
        if behaviour_filter and not behaviour_filter.accepts_pipeline(substrate, pipeline):
            excluded_count += 1
        elif _is_valid_task(Search(substrate, examples, budget), cell):
            tag = behaviour_filter.tag if behaviour_filter else ""
            return _build_task(substrate, cell, f"{tag}-s{seed}-{index:04d}", pipeline, examples)
    if excluded_count:
        raise DepthwallError(
            f"{substrate.name} {cell.label} has too few behaviours: {MAX_ATTEMPTS} draws gave no task,"
            f" and {excluded_count} of them were excluded or in the other split; try a greater depth"
        )
    raise DepthwallError(
        f"{substrate.name} {cell.label} produced no task: {MAX_ATTEMPTS} draws were all rejected as"
        " collapsed, failing, too uniform or ambiguous"
        "; expected a depth and substrate with at least one valid task"
    )
