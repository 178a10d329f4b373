"""Sets as the bits of words: two machine instructions for them that numba does not offer."""

from typing import Any

from llvmlite import ir
from numba import types

from oracle.kernels.pointers import instruction


@instruction
def find_lowest_bit(_typing: Any, bits: Any) -> Any:
    """The index of the lowest set bit; 64 if there is none."""

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.int64), emit_code


@instruction
def count_bits(_typing: Any, bits: Any) -> Any:
    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), emit_code
