"""A GEMM micro-kernel: a small matrix product that is accumulated in vector registers.

Callers reduce each tile at once, so the full product never reaches memory, which BLAS cannot offer.
Numba's vectoriser does not keep a block of sums in registers, so this loop is written as generic
LLVM vector instructions, which LLVM maps to whatever the processor has.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic
from numpy.typing import NDArray

_TARGET = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = _TARGET.split(",")
"""The instruction sets that numba compiles for. NUMBA_CPU_FEATURES may limit the processor's."""
ROWS = 4
"""The height of a tile."""
LANES = 64 if "+avx512bw" in FEATURES else 16
"""The width of a tile, in output channels."""


def pack_panels(weight: NDArray[Any]) -> NDArray[Any]:
    """Pack a weight (C, K) as panels (P, K, LANES) of LANES channels, padding with zeros."""
    padded = np.pad(weight, ((0, -len(weight) % LANES), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, LANES, weight.shape[1]).transpose(0, 2, 1))


@intrinsic  # type: ignore[untyped-decorator]
def multiply_tile(typing: Any, rows: Any, start: Any, columns: Any, panel: Any, tile: Any) -> Any:
    """Set `tile` (ROWS, LANES) to `rows[start : start + ROWS] @ panel`.

    Only the `columns` of `rows` are summed, so the others must be zero. Past the end of `rows`,
    the last row repeats. All arrays are C-contiguous, and all but `columns` are of one type: a
    float, or int32. An int32 of `rows` or `panel` holds two int16 terms of the sum, which
    processors multiply at the cost of one float.
    """
    if any(array.layout != "C" or array.dtype != tile.dtype for array in (rows, panel, tile)):
        return None
    if columns.layout != "C" or columns.dtype != types.int32:
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, listed, right, out = (
            context.make_array(signature.args[position])(context, builder, arguments[position])
            for position in (0, 2, 3, 4)
        )
        count, depth = cgutils.unpack_tuple(builder, left.shape)
        index = count.type
        vector = ir.VectorType(context.get_value_type(tile.dtype), LANES)
        add_product = _add_pair_product if tile.dtype == types.int32 else _add_product

        def vector_pointer(array: Any, number: Any) -> Any:
            first = builder.gep(array.data, [builder.mul(number, index(LANES))])
            return builder.bitcast(first, vector.as_pointer())

        last = builder.sub(count, index(1))
        row_indices = [builder.add(arguments[1], index(row)) for row in range(ROWS)]
        row_indices = [
            builder.select(builder.icmp_signed("<", n, last), n, last) for n in row_indices
        ]
        accumulators = [cgutils.alloca_once_value(builder, vector(None)) for _ in row_indices]
        with cgutils.for_range(builder, listed.nitems) as term:
            column = builder.zext(builder.load(builder.gep(listed.data, [term.index])), index)
            weights = builder.load(vector_pointer(right, column), align=4)
            for number, accumulator in zip(row_indices, accumulators, strict=True):
                position = builder.add(builder.mul(number, depth), column)
                value = builder.load(builder.gep(left.data, [position]))
                values = builder.insert_element(vector(None), value, index(0))
                values = _shuffle(builder, values, [0] * LANES)
                builder.store(
                    add_product(builder, builder.load(accumulator), values, weights), accumulator
                )
        for row, accumulator in enumerate(accumulators):
            builder.store(builder.load(accumulator), vector_pointer(out, index(row)), align=4)

    return types.void(rows, types.intp, columns, panel, tile), emit


def _add_product(builder: Any, accumulator: Any, a: Any, b: Any) -> Any:
    return builder.fadd(accumulator, builder.fmul(a, b, flags=["contract"]), flags=["contract"])


def _add_pair_product(builder: Any, accumulator: Any, a: Any, b: Any) -> Any:
    halves, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(v, halves), wide) for v in (a, b)))
    even, odd = (_shuffle(builder, products, list(range(k, 2 * LANES, 2))) for k in (0, 1))
    return builder.add(accumulator, builder.add(even, odd))


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))
