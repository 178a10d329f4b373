"""The search. A set of pipelines is a layered graph whose paths they are, and each example narrows it."""

from typing import Any

import numpy as np

from oracle.kernels.heap import allocate_root, allocate_structs, free_block
from oracle.kernels.intern_table import InternTable, create_intern_table, get_next_row, intern_row
from oracle.kernels.jit import entry, kernel
from oracle.kernels.passes import Traversal, add_leaf, create_traversal, traverse_graph
from oracle.kernels.pointers import Cells, Words, as_struct, as_words, offset_pointer, struct
from oracle.kernels.predicates import compute_output_predicates
from oracle.kernels.pruning import Pruner, create_pruner, find_possible_last_ops
from oracle.kernels.steps import MACHINE_ADDRESS, OUT_OF_MEMORY, ROW_WIDTH, STOP_REASON, Machine

JOB_WORDS = 3


@struct
class SearchJob:
    """One call from Python. It owns all of the memory."""

    traversal: Traversal
    depth: int
    graph: InternTable  # the answer


@kernel
def _build_complete_graph(job: SearchJob) -> InternTable:
    op_count = job.traversal.machine.op_count
    graph = create_intern_table(job, 2 * op_count, 0)
    add_leaf(graph, 0)
    for child in range(job.depth):
        edges = get_next_row(graph)
        for op in range(op_count):
            edges[2 * op], edges[2 * op + 1] = op, child
        intern_row(graph, 2 * op_count)
    return graph


@kernel
def _find_fits(job: SearchJob, examples: Cells, count: int, max_depth: int) -> InternTable:
    machine = job.traversal.machine
    last_ops = find_possible_last_ops(machine, examples, count)
    predicates = compute_output_predicates(machine, examples, count)
    first_pruner = create_pruner(
        job, machine, examples, max_depth, last_ops, predicates
    )  # it serves every depth
    while True:
        graph = traverse_graph(
            job.traversal, _build_complete_graph(job), job.depth, examples, first_pruner, True
        )
        for example in range(1, count):
            if not graph.size:
                break
            input_value = offset_pointer(examples, 2 * example * ROW_WIDTH)
            pruner = create_pruner(job, machine, input_value, job.depth, last_ops, predicates)
            previous_graph = graph
            graph = traverse_graph(job.traversal, graph, job.depth, input_value, pruner, False)
            free_block(previous_graph)
            free_block(pruner)
        if graph.size or job.depth >= max_depth:
            return graph
        job.depth += 1


@kernel
def _split_by_behaviour(job: SearchJob, graph: InternTable, inputs: Cells, count: int) -> InternTable:
    for index in range(count):
        if graph.starts[graph.size] == 2 * (job.depth + 1):  # a single path
            break
        previous_graph = graph
        graph = traverse_graph(
            job.traversal,
            graph,
            job.depth,
            offset_pointer(inputs, index * ROW_WIDTH),
            as_struct(Pruner, 0),
            False,
        )
        free_block(previous_graph)
    return graph


@kernel
def _run_job(
    job: SearchJob,
    shared: Words,
    rows: Cells,
    count: int,
    max_depth: int,
    cells: Cells,
    starts: Words,
    size: int,
) -> None:
    job.traversal = create_traversal(job, as_struct(Machine, shared[MACHINE_ADDRESS]), shared, max_depth)
    if size:
        graph = allocate_structs(job, InternTable, 1)
        graph.cells, graph.starts, graph.size = cells, starts, size
        job.graph = _split_by_behaviour(job, graph, rows, count)
    else:
        job.graph = _find_fits(job, rows, count >> 1, max_depth)


@kernel
def _export_graph(graph: InternTable, words: Words) -> None:
    words[0] = graph.size
    for node in range(graph.size + 1):
        words[node + 1] = graph.starts[node]
    for edge in range(graph.starts[graph.size] >> 1):
        words[graph.size + 2 + edge] = as_words(graph.cells)[edge]


@entry
def run_search(
    shared: Any, rows: Any, min_depth: int, max_depth: int, cells: Any, starts: Any
) -> tuple[int, Any]:
    """A depth and a graph: how many nodes it has, their starts, and then their cells.

    Given an empty graph, `rows` are inputs and outputs in turn, and the result holds the pipelines that fit
    them at the least depth in the range that has any. Given another, `rows` are inputs, and the result has
    one leaf for each behaviour on them. It is invalid if `shared[STOP_REASON]` is set.
    (The two are one entry so that they are compiled once.)
    """
    job = as_struct(SearchJob, allocate_root(offset_pointer(shared, 0), JOB_WORDS))
    job.depth = min_depth
    try:
        _run_job(
            job,
            offset_pointer(shared, 0),
            offset_pointer(rows, 0),
            len(rows),
            max_depth,
            offset_pointer(cells, 0),
            offset_pointer(starts, 0),
            len(starts) - 1,
        )
    except Exception:
        shared[STOP_REASON] = shared[STOP_REASON] or OUT_OF_MEMORY
    depth, graph = job.depth, job.graph
    words = np.empty(0 if shared[STOP_REASON] else graph.size + 2 + (graph.starts[graph.size] >> 1), np.int64)
    if len(words):
        _export_graph(graph, offset_pointer(words, 0))
    free_block(job)
    return depth, words
