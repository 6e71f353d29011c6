"""Integer SIMD primitives, written as portable LLVM vector IR.

numba's loop vectorizer cannot keep sixteen accumulators in registers. Explicit vector IR runs two
to five times as fast. LLVM still selects the instructions (on x86, ``psadbw`` and ``pmaddwd``), so
the module is independent of the processor.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from slidekin.kernels.layouts import HAMMING_LANES

TILE_ROWS = 4
"""The number of stored rows that one call of a tile intrinsic compares."""

I32, I64 = ir.IntType(32), ir.IntType(64)
CACHE_LINE_BYTES = 64
_PREFETCH_BYTES = 4096


def emit_call(builder: Any, name: str, return_type: Any, *args: Any) -> Any:
    signature = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def emit_load(builder: Any, array: Any, offset: Any, value_type: Any) -> Any:
    start = builder.gep(array.data, [offset])
    return builder.load(builder.bitcast(start, value_type.as_pointer()), align=1)


def emit_prefetch(builder: Any, pointer: Any, offset_bytes: Any) -> None:
    """Prefetch the cache line at ``pointer + offset_bytes``. An invalid address does not fault."""
    byte_pointer = builder.bitcast(pointer, cgutils.voidptr_t)
    read_access, max_locality, data_cache = I32(0), I32(3), I32(1)
    emit_call(
        builder,
        "llvm.prefetch.p0",
        ir.VoidType(),
        builder.gep(byte_pointer, [offset_bytes]),
        read_access,
        max_locality,
        data_cache,
    )


def _emit_absolute_differences(builder: Any, a: Any, b: Any) -> Any:
    name = f"llvm.abs.v{a.type.count}i32"
    return emit_call(builder, name, a.type, builder.sub(a, b), cgutils.false_bit)


def emit_paired_products(builder: Any, a: Any, b: Any) -> Any:
    products, lane_count = builder.mul(a, b), a.type.count
    half_type = ir.VectorType(I32, lane_count // 2)
    even, odd = (
        builder.shuffle_vector(products, products, half_type(list(range(first, lane_count, 2))))
        for first in (0, 1)
    )
    return builder.add(even, odd)


def _create_tile_intrinsic(
    emit_term: Callable[[Any, Any, Any], Any], step: int, lane_count: int, query_count: int
) -> Any:
    """Create the intrinsic ``compute_tile(rows, first, last, codes, query)``.

    ``rows`` and ``codes`` are C-ordered uint8 matrices whose width is a multiple of ``step``. It
    sums ``emit_term`` over each pair of ``TILE_ROWS`` rows from index ``first`` and ``query_count``
    codes from index ``query``, and returns the sums in query-major order. Row indices are clamped
    to ``last``.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, first, last, _, query = args
        rows, codes = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 3)
        )
        width, index_type = builder.extract_value(rows.shape, 1), first.type
        row_indices = [builder.add(first, index_type(i)) for i in range(TILE_ROWS)]
        row_indices = [
            builder.select(builder.icmp_signed("<", row_id, last), row_id, last)
            for row_id in row_indices
        ]
        zero = ir.VectorType(I32, lane_count)(None)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in range(TILE_ROWS * query_count)]

        def load_widened(matrix: Any, row: Any, column: Any) -> Any:
            offset = builder.add(builder.mul(row, width), column)
            if matrix is rows and query_count == 1:
                offset_bytes = builder.mul(width, index_type(TILE_ROWS))
                emit_prefetch(builder, builder.gep(rows.data, [offset]), offset_bytes)
            byte_vector = emit_load(builder, matrix, offset, ir.VectorType(ir.IntType(8), step))
            return builder.zext(byte_vector, ir.VectorType(I32, step))

        with cgutils.for_range_slice(builder, index_type(0), width, index_type(step)) as (
            column,
            _,
        ):
            stored = [load_widened(rows, row_index, column) for row_index in row_indices]
            for query_index in range(query_count):
                query_vector = load_widened(
                    codes, builder.add(query, index_type(query_index)), column
                )
                for total, row in zip(sums[query_index * TILE_ROWS :], stored, strict=False):
                    builder.store(
                        builder.add(builder.load(total), emit_term(builder, row, query_vector)),
                        total,
                    )

        reduction_name = f"llvm.vector.reduce.add.v{lane_count}i32"
        totals = [emit_call(builder, reduction_name, I32, builder.load(total)) for total in sums]
        return context.make_tuple(builder, signature.return_type, totals)

    @intrinsic
    def compute_tile(
        _context: Any, rows: Any, first: Any, last: Any, codes: Any, query: Any
    ) -> Any:
        return_type = types.UniTuple(types.int32, TILE_ROWS * query_count)
        return return_type(rows, types.intp, types.intp, codes, types.intp), generate_code

    return compute_tile


def _create_min_hamming_intrinsic(query_count: int) -> Any:
    """Create the intrinsic ``find_min_hamming(interleaved, group, words, query)``.

    The arrays are C-ordered uint64. For each of ``query_count`` rows of ``words`` from index
    ``query``, it returns the minimum Hamming distance to the rows of ``group``.
    """
    vector_type = ir.VectorType(I64, HAMMING_LANES)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, group, _, query = args
        interleaved, words = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2)
        )
        width, index_type = builder.extract_value(words.shape, 1), group.type
        sums = [cgutils.alloca_once_value(builder, vector_type(None)) for _ in range(query_count)]
        broadcast_mask = ir.VectorType(I32, HAMMING_LANES)(None)
        with cgutils.for_range(builder, width) as loop:
            row = builder.add(builder.mul(group, width), loop.index)
            offset = builder.mul(row, index_type(HAMMING_LANES))
            stored = emit_load(builder, interleaved, offset, vector_type)
            if query_count == 1:
                for line in range(0, 8 * HAMMING_LANES, CACHE_LINE_BYTES):
                    offset_bytes = index_type(_PREFETCH_BYTES + line)
                    emit_prefetch(builder, builder.gep(interleaved.data, [offset]), offset_bytes)
            for query_index, total in enumerate(sums):
                word_offset = builder.add(
                    builder.mul(builder.add(query, index_type(query_index)), width), loop.index
                )
                word = emit_load(builder, words, word_offset, ir.VectorType(I64, 1))
                differing = builder.xor(stored, builder.shuffle_vector(word, word, broadcast_mask))
                bit_counts = emit_call(
                    builder, f"llvm.ctpop.v{HAMMING_LANES}i64", vector_type, differing
                )
                builder.store(builder.add(builder.load(total), bit_counts), total)
        reduction_name = f"llvm.vector.reduce.smin.v{HAMMING_LANES}i64"
        minima = [emit_call(builder, reduction_name, I64, builder.load(total)) for total in sums]
        return context.make_tuple(builder, signature.return_type, minima)

    @intrinsic
    def find_min_hamming(
        _context: Any, interleaved: Any, group: Any, words: Any, query: Any
    ) -> Any:
        return types.UniTuple(types.int64, query_count)(
            interleaved, types.intp, words, types.intp
        ), generate_code

    return find_min_hamming


def _define_popcount(_context: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _c, builder, _s, args: builder.ctpop(args[0])


compute_l1_4x1 = _create_tile_intrinsic(
    _emit_absolute_differences, step=64, lane_count=64, query_count=1
)
compute_l1_4x4 = _create_tile_intrinsic(
    _emit_absolute_differences, step=64, lane_count=64, query_count=4
)
compute_dot_4x1 = _create_tile_intrinsic(
    emit_paired_products, step=32, lane_count=16, query_count=1
)
compute_dot_4x4 = _create_tile_intrinsic(
    emit_paired_products, step=32, lane_count=16, query_count=4
)
find_min_hamming_x1 = _create_min_hamming_intrinsic(query_count=1)
find_min_hamming_x4 = _create_min_hamming_intrinsic(query_count=4)
popcount: Any = intrinsic(_define_popcount)
