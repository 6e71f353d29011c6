"""Interleaved tables, in which one SIMD pass scores a group of sixteen rows.

A table is a uint32 array of shape (group_count, line_count, LANES). Each line is one cache line,
with four bytes of each row. If ``bits`` is ``BINARY``, these are the bits of a Hamming code.
Otherwise they are fields of 1, 2, 4 or 8 bits, and two more lines hold each row's ``scale`` and
``bias`` as float32. Field p of byte i is dimension ``p * byte_count + i``, and decodes to ``scale *
(field - midpoint)``.

Tables are passed by address, since a search reads the tables of any number of segments.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from slidekin.core.types import Float32Array
from slidekin.kernels.simd import (
    CACHE_LINE_BYTES,
    I32,
    I64,
    emit_call,
    emit_load,
    emit_paired_products,
    emit_prefetch,
)
from slidekin.kernels.topk import Scalar, noalloc_kernel

LANES = 16
FULL_LANE_MASK = 2**LANES - 1
BINARY = 0
UNROLLED_LINE_COUNT = 4
"""The number of field lines is a multiple of this. Separate accumulators hide the latency."""

type Table = NDArray[np.uint32]
type Keys = NDArray[np.int32]
type SignedBytes = NDArray[np.int8]

_INT_VECTOR, _FLOAT_VECTOR = ir.VectorType(I32, LANES), ir.VectorType(ir.FloatType(), LANES)


def create_table(rows: Table) -> Table:
    """Convert ``rows`` of 32-bit words to a cache-aligned table."""
    padded = np.pad(rows, ((0, -len(rows) % LANES), (0, 0)))
    return align_table(padded.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1))


def align_table(table: Table) -> Table:
    """Return ``table`` or a cache-aligned copy. A load across two lines takes twice as long."""
    if table.flags.c_contiguous and table.ctypes.data % CACHE_LINE_BYTES == 0:
        return table
    buffer = np.empty(table.nbytes + CACHE_LINE_BYTES, np.uint8)
    copy = buffer[-buffer.ctypes.data % CACHE_LINE_BYTES :][: table.nbytes].view(np.uint32)
    copy.reshape(table.shape)[:] = table
    return copy.reshape(table.shape)


def _emit_broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, I32(0))
    return builder.shuffle_vector(vector, vector, _INT_VECTOR(None))


def _emit_byte_dot(context: Any, builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane of ``total`` the dot product of its four unsigned and four signed bytes."""
    if "+avx512vnni" in context.codegen().magic_tuple()[2]:
        return emit_call(
            builder, "llvm.x86.avx512.vpdpbusd.512", _INT_VECTOR, total, unsigned, signed
        )
    int16_type, int32_type = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(I32, 2 * LANES)
    a, b, byte_shift = (
        builder.bitcast(unsigned, int16_type),
        builder.bitcast(signed, int16_type),
        int16_type(8),
    )
    for left, right in ((builder.shl(a, byte_shift), builder.shl(b, byte_shift)), (a, b)):
        high_bytes = builder.lshr(left, byte_shift), builder.ashr(right, byte_shift)
        total = builder.add(
            total,
            emit_paired_products(
                builder, *(builder.sext(operand, int32_type) for operand in high_bytes)
            ),
        )
    return total


def _emit_lane_sums(
    context: Any, builder: Any, bits: int, group: Any, line_count: Any, query: Any
) -> Any:
    """Emit each row's Hamming distance to ``query``, or its fields' dot product with ``query``."""
    field_count, unroll_count = (1, 1) if bits == BINARY else (8 // bits, UNROLLED_LINE_COUNT)
    unroll_count = min(unroll_count, 8 // field_count)
    sums = [
        cgutils.alloca_once_value(builder, _INT_VECTOR(None))
        for _ in range(field_count * unroll_count)
    ]
    with cgutils.for_range_slice(builder, I64(0), line_count, I64(unroll_count)) as (first, _):
        for step in range(unroll_count):
            line = builder.add(first, I64(step))
            stored = builder.load(builder.gep(group, [line]), align=4)
            for field in range(field_count):
                total = sums[step * field_count + field]
                offset = builder.mul(builder.add(builder.mul(line_count, I64(field)), line), I64(4))
                query_word = _emit_broadcast(builder, emit_load(builder, query, offset, I32))
                if bits == BINARY:
                    bit_counts = emit_call(
                        builder, "llvm.ctpop.v16i32", _INT_VECTOR, builder.xor(stored, query_word)
                    )
                    builder.store(builder.add(builder.load(total), bit_counts), total)
                else:
                    # Mask the field in place, and shift its sum once after the loop.
                    mask = _INT_VECTOR(0x01010101 * (2**bits - 1) << bits * field)
                    masked = builder.and_(stored, mask)
                    updated = _emit_byte_dot(
                        context, builder, builder.load(total), masked, query_word
                    )
                    builder.store(updated, total)
    result = _INT_VECTOR(None)
    for i, total in enumerate(sums):
        result = builder.add(
            result, builder.ashr(builder.load(total), _INT_VECTOR(i % field_count * bits))
        )
    return result


def _create_score_intrinsic(bits: int) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, line_count, _, terms, lane_mask, _, offset = args
        factor, midpoint, base = cgutils.unpack_tuple(builder, terms)
        query, out = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in (2, 5)
        )
        group = builder.inttoptr(address, _INT_VECTOR.as_pointer())
        if bits != BINARY:
            line_count = builder.sub(line_count, I64(2))
        scores = builder.sitofp(
            _emit_lane_sums(context, builder, bits, group, line_count, query), _FLOAT_VECTOR
        )
        if bits != BINARY:
            trailer_pointers = [
                builder.gep(group, [builder.add(line_count, I64(i))]) for i in (0, 1)
            ]
            scale, bias = (
                builder.bitcast(builder.load(pointer, align=4), _FLOAT_VECTOR)
                for pointer in trailer_pointers
            )
            products = builder.fsub(scores, _emit_broadcast(builder, midpoint))
            products = builder.fmul(products, builder.fmul(scale, _emit_broadcast(builder, factor)))
            scores = builder.fadd(products, builder.fadd(bias, _emit_broadcast(builder, base)))
        lane_bits = _emit_broadcast(builder, builder.trunc(lane_mask, I32))
        lane_bits = builder.and_(lane_bits, _INT_VECTOR([1 << lane for lane in range(LANES)]))
        scores = builder.select(
            builder.icmp_signed("!=", lane_bits, _INT_VECTOR(None)),
            scores,
            _FLOAT_VECTOR(float("inf")),
        )
        target = builder.bitcast(builder.gep(out.data, [offset]), _FLOAT_VECTOR.as_pointer())
        builder.store(scores, target, align=4)
        return context.get_dummy_value()

    @intrinsic
    def score_lanes(
        _context: Any,
        address: Any,
        line_count: Any,
        query: Any,
        terms: Any,
        lane_mask: Any,
        out: Any,
        offset: Any,
    ) -> Any:
        integer_type, terms_type = types.int64, types.UniTuple(types.float32, 3)
        return types.void(
            integer_type, integer_type, query, terms_type, integer_type, out, integer_type
        ), generate_code

    return score_lanes


score_binary_group, _score_1bit, _score_2bit, _score_4bit, _score_8bit = map(
    _create_score_intrinsic, (BINARY, 1, 2, 4, 8)
)


@noalloc_kernel
def score_group(
    bits: int,
    address: int,
    line_count: int,
    query: SignedBytes,
    terms: tuple[Scalar, ...],
    lane_mask: int,
    out: Float32Array | Keys,
    offset: int,
) -> None:
    """Write the scores of the group at ``address`` to ``out[offset:]``.

    With ``terms`` (factor, midpoint, base), a score is ``base + bias + factor * scale * (fields ·
    query - midpoint)``. Lanes whose bit in ``lane_mask`` is clear get infinity.
    """
    if bits == 4:
        _score_4bit(address, line_count, query, terms, lane_mask, out, offset)
    elif bits == 8:
        _score_8bit(address, line_count, query, terms, lane_mask, out, offset)
    elif bits == 2:
        _score_2bit(address, line_count, query, terms, lane_mask, out, offset)
    elif bits == 1:
        _score_1bit(address, line_count, query, terms, lane_mask, out, offset)
    else:
        score_binary_group(address, line_count, query, terms, lane_mask, out, offset)


def _define_find_min_key(_context: Any, keys: Any, group: Any) -> Any:
    """Return the minimum 32-bit key of ``group``, with its lane index in the lowest four bits."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        group_keys = emit_load(builder, array, builder.mul(args[1], I64(LANES)), _INT_VECTOR)
        tagged = builder.or_(
            builder.and_(group_keys, _INT_VECTOR(-LANES)), _INT_VECTOR(list(range(LANES)))
        )
        return emit_call(builder, "llvm.vector.reduce.smin.v16i32", I32, tagged)

    return types.int32(keys, types.int64), generate_code


def _define_compare_keys(_context: Any, keys: Any, group: Any, limit: Any) -> Any:
    """Return the lane mask of the 32-bit keys of ``group`` that are at most ``limit``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        group_keys = emit_load(builder, array, builder.mul(args[1], I64(LANES)), _INT_VECTOR)
        flags = builder.icmp_signed("<=", group_keys, _emit_broadcast(builder, args[2]))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), I64)

    return types.int64(keys, types.int64, types.int32), generate_code


def _create_view_intrinsic(dtype: Any) -> Any:
    """Create ``view_array(address, count)``. A ``noalloc_kernel`` cannot call ``numba.carray``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, item_size = context.make_array(signature.return_type)(context, builder), I64(4)
        data = builder.inttoptr(args[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[args[1]], strides=[item_size], itemsize=item_size, meminfo=None
        )
        return array._getvalue()

    @intrinsic
    def view_array(_context: Any, address: Any, count: Any) -> Any:
        return types.Array(dtype, 1, "C", readonly=True)(types.int64, types.int64), generate_code

    return view_array


def _define_prefetch_line(_context: Any, address: Any) -> Any:
    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        emit_prefetch(builder, builder.inttoptr(args[0], cgutils.voidptr_t), I64(0))
        return context.get_dummy_value()

    return types.void(types.int64), generate_code


find_min_key: Any = intrinsic(_define_find_min_key)
compare_keys: Any = intrinsic(_define_compare_keys)
prefetch_line: Any = intrinsic(_define_prefetch_line)
view_floats, view_words = (
    _create_view_intrinsic(types.float32),
    _create_view_intrinsic(types.uint32),
)
