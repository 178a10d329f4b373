"""The innermost loops, eight items at a time. Each may read or write up to seven items past the end of a row.

Rows are short and of every length, so a loop over single items spends its time on mispredicted exits.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from oracle.kernels.pointers import instruction
from substrates.domains import MAGNITUDE_LIMIT

LANES = 8
MODULUS = 60
CELL, WORD = ir.IntType(32), ir.IntType(64)
CELL_VECTOR, WORD_VECTOR = ir.VectorType(CELL, LANES), ir.VectorType(WORD, LANES)
HASH_MULTIPLIERS = (
    0x1E3779B1,
    0x05EBCA6B,
    0x42B2AE35,
    0x27D4EB2F,
    0x165667B1,
    0x53A2646D,
    0x7FEB352D,
    0x2C1B3C6D,
)


def _splat_constant(value: int, vector: Any = CELL_VECTOR) -> Any:
    return vector([value] * LANES)


def _broadcast_word(builder: Any, word: Any) -> Any:
    left = builder.insert_element(_splat_constant(0), builder.trunc(word, CELL), CELL(0))
    return builder.shuffle_vector(left, left, _splat_constant(0))


def _load_vector(builder: Any, pointer: Any, offset: Any, vector: Any = CELL_VECTOR) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer()), align=4)


def _store_vector(builder: Any, value: Any, pointer: Any, offset: Any) -> None:
    builder.store(value, builder.bitcast(builder.gep(pointer, [offset]), value.type.as_pointer()), align=4)


def _reduce_lanes(builder: Any, name: str, vector: Any) -> Any:
    """The lanes joined by add or by or, as a word."""
    item = vector.type.element
    function = ir.FunctionType(item, [vector.type])
    name = f"llvm.vector.reduce.{name}.v{LANES}{item}"
    return builder.zext(
        builder.call(cgutils.get_or_insert_function(builder.module, function, name), [vector]), WORD
    )


def _as_bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), WORD)


@contextmanager
def _iterate_blocks(builder: Any, count: Any) -> Iterator[tuple[Any, Any]]:
    """A loop that gives where a block starts, and which of its items are in the row."""
    with cgutils.for_range_slice(builder, WORD(0), count, WORD(LANES)) as (start, _):
        positions = builder.add(_broadcast_word(builder, start), CELL_VECTOR(list(range(LANES))))
        yield start, builder.icmp_signed("<", positions, _broadcast_word(builder, count))


@instruction
def hash_row(_typing: Any, row: Any, width: Any) -> Any:
    """A row's hash, of 32 bits."""

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        hash_state = cgutils.alloca_once_value(builder, _broadcast_word(builder, args[1]))
        with _iterate_blocks(builder, args[1]) as (start, in_bounds):
            cells = builder.select(in_bounds, _load_vector(builder, args[0], start), _splat_constant(0))
            product = builder.mul(
                builder.add(builder.load(hash_state), cells), CELL_VECTOR(list(HASH_MULTIPLIERS))
            )
            builder.store(builder.xor(product, builder.lshr(product, _splat_constant(15))), hash_state)
        return _reduce_lanes(builder, "add", builder.load(hash_state))

    return types.int64(row, types.int64), emit_code


@instruction
def rows_equal(_typing: Any, left: Any, right: Any, width: Any) -> Any:
    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        differences = cgutils.alloca_once_value(builder, WORD(0))
        with _iterate_blocks(builder, args[2]) as (start, in_bounds):
            mismatch_mask = builder.icmp_signed(
                "!=", _load_vector(builder, args[0], start), _load_vector(builder, args[1], start)
            )
            block_result = _as_bits(builder, builder.and_(mismatch_mask, in_bounds))
            builder.store(builder.or_(builder.load(differences), block_result), differences)
        return builder.icmp_signed("==", builder.load(differences), WORD(0))

    return types.boolean(left, right, types.int64), emit_code


@instruction
def copy_cells(_typing: Any, source: Any, target: Any, width: Any) -> Any:
    def emit_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        with _iterate_blocks(builder, args[2]) as (start, _):
            _store_vector(builder, _load_vector(builder, args[0], start), args[1], start)
        return context.get_dummy_value()

    return types.none(source, target, types.int64), emit_code


@instruction
def gather_cells(_typing: Any, values: Any, positions: Any, result: Any, count: Any) -> Any:
    """result[i] = values[positions[i]]. The positions past the last must be safe to read too."""

    def emit_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values, positions, result, count = args
        with _iterate_blocks(builder, count) as (start, _):
            for lane in range(LANES):
                i = builder.add(start, WORD(lane))
                value = builder.load(builder.gep(values, [builder.load(builder.gep(positions, [i]))]))
                builder.store(value, builder.gep(result, [i]))
        return context.get_dummy_value()

    return types.none(values, positions, result, types.int64), emit_code


def _define_counter(comparison: str) -> Any:
    def count(_typing: Any, row: Any, width: Any, value: Any) -> Any:
        def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            total = cgutils.alloca_once_value(builder, WORD(0))
            with _iterate_blocks(builder, args[1]) as (start, in_bounds):
                match_mask = builder.icmp_signed(
                    comparison, _load_vector(builder, args[0], start), _broadcast_word(builder, args[2])
                )
                block_result = builder.ctpop(_as_bits(builder, builder.and_(match_mask, in_bounds)))
                builder.store(builder.add(builder.load(total), block_result), total)
            return builder.load(total)

        return types.int64(row, types.int64, types.int64), emit_code

    return instruction(count)


count_below, count_equal = _define_counter("<"), _define_counter("==")


@instruction
def compute_residue_offsets(_typing: Any, values: Any, count: Any, stride: Any, offsets: Any) -> Any:
    """Set offsets[i] to the residue of values[i], times `stride`. Returns the residues' set and their sum."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, count, stride, offsets = args
        present_residues = cgutils.alloca_once_value(builder, _splat_constant(0, WORD_VECTOR))
        total = cgutils.alloca_once_value(builder, _splat_constant(0))
        with _iterate_blocks(builder, count) as (start, in_bounds):
            shifted_values = builder.add(
                _load_vector(builder, values, start), _splat_constant(MODULUS * MAGNITUDE_LIMIT)
            )
            residues = builder.select(
                in_bounds, builder.urem(shifted_values, _splat_constant(MODULUS)), _splat_constant(0)
            )
            _store_vector(builder, builder.mul(residues, _broadcast_word(builder, stride)), offsets, start)
            bits = builder.shl(builder.zext(in_bounds, WORD_VECTOR), builder.zext(residues, WORD_VECTOR))
            builder.store(builder.or_(builder.load(present_residues), bits), present_residues)
            builder.store(builder.add(builder.load(total), residues), total)
        results = (
            _reduce_lanes(builder, "or", builder.load(present_residues)),
            _reduce_lanes(builder, "add", builder.load(total)),
        )
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(types.int64, 2)(values, types.int64, types.int64, offsets), emit_code


def _store_and_get_mask(builder: Any, common: Any, result: Any) -> Any:
    _store_vector(builder, common, result, WORD(0))
    return _as_bits(builder, builder.icmp_signed("!=", common, _splat_constant(0, WORD_VECTOR)))


def _reduce_rows(
    builder: Any, combine_vectors: Any, identity_value: int, words: Any, step: Any, offsets: Any, count: Any
) -> Any:
    accumulator = cgutils.alloca_once_value(builder, _splat_constant(identity_value, WORD_VECTOR))
    with cgutils.for_range(builder, count) as loop:
        start = builder.gep(words, [builder.mul(loop.index, step)])
        row = _load_vector(builder, start, builder.load(builder.gep(offsets, [loop.index])), WORD_VECTOR)
        builder.store(combine_vectors(builder.load(accumulator), row), accumulator)
    return builder.load(accumulator)


@instruction
def intersect_rows(_typing: Any, words: Any, step: Any, offsets: Any, count: Any, result: Any) -> Any:
    """AND together the LANES words at each `i * step + offsets[i]`. Returns a bit for each non-zero one."""

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _store_and_get_mask(builder, _reduce_rows(builder, builder.and_, -1, *args[:4]), args[4])

    return types.int64(words, types.int64, offsets, types.int64, result), emit_code


@instruction
def intersect_with_union(_typing: Any, words: Any, offsets: Any, count: Any, result: Any) -> Any:
    """Keep the bits of `result` that are set at any offset. Returns the same as `intersect_rows`."""

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        union = _reduce_rows(builder, builder.or_, 0, args[0], WORD(0), args[1], args[2])
        return _store_and_get_mask(
            builder, builder.and_(union, _load_vector(builder, args[3], WORD(0), WORD_VECTOR)), args[3]
        )

    return types.int64(words, offsets, types.int64, result), emit_code


@instruction
def prefetch_address(_typing: Any, pointer: Any) -> Any:
    def emit_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        function = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, CELL, CELL, CELL])
        prefetch_intrinsic = cgutils.get_or_insert_function(builder.module, function, "llvm.prefetch.p0")
        builder.call(
            prefetch_intrinsic, [builder.bitcast(args[0], cgutils.voidptr_t), CELL(0), CELL(3), CELL(1)]
        )
        return context.get_dummy_value()

    return types.none(pointer), emit_code
