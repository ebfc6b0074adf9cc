# pyright: basic, reportCallIssue=false, reportArgumentType=false
"""Matrix products for operands that sit in the cache, callable from inside a kernel.

A BLAS call cannot be made from the middle of a fused layer without packing its operands anew, which at
these sizes costs as much as the product. Here a tile of the result stays in registers while the inner
dimension is summed in order, so each element's value is the same wherever it lies in the matrix.
"""

from typing import Any

from llvmlite import ir
from numba import types

from .lanes import (
    BITS,
    HAS_BF16,
    INT64,
    LANES,
    VECTOR,
    Address,
    Count,
    Lanes,
    emit_call,
    emit_fma,
    emit_load,
    emit_pointer,
    emit_splat,
    emit_store,
    instruction,
    load,
    load_first,
    read,
    store,
    store_first,
    subroutine,
    write,
)

# A wide tile is 6 rows of WIDE vectors: 24 of AVX-512's 32 registers, or 12 of AVX2's 16.
WIDE = 4 if LANES == 16 else 2

# What a product's sums start from. Any other value is the address of a bias for each row.
ZERO, ADD = 0, 1
# What decides whether a sum is multiplied by `slope`. Any other value is the address of a matrix laid out
# like the result, where it is not positive: the gradient of a leaky ReLU.
NEVER, IF_NEGATIVE = 0, 1


def _dot_bf16(builder: Any, a: Any, b: Any, c: Any) -> Any:
    pairs = ir.VectorType(_BFloat(), 2 * LANES)
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    return emit_call(builder, name, VECTOR, c, builder.bitcast(a, pairs), builder.bitcast(b, pairs))


class _BFloat(ir.Type):
    """LLVM's bfloat, which llvmlite has no name for."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def _tile(rows: int, vectors: int, multiply_add: Any, *, ragged: bool = False, lanewise: bool = False) -> Any:
    """c[i, j] = start + sum over k of a[i, k] b[k, j], where each b[k, j] and c[i, j] is a vector.

    a[i, k] is one float, or a vector too if `lanewise`. A `ragged` tile touches only `count` columns.
    """

    @instruction(types.none, types.UniTuple(Count, 10), Count, Count, types.float32)
    def tile(builder: Any, place: Any, start: Any, gate: Any, slope: Any) -> None:
        from numba.core import cgutils  # private; see `lanes.py`

        c, c_i, a, a_i, a_k, b, b_k, b_j, depth, count = cgutils.unpack_tuple(builder, place)
        count = count if ragged else None
        c, a, b, bias, gates = (emit_pointer(builder, address) for address in (c, a, b, start, gate))

        def at(pointer: Any, index: Any, stride: Any) -> Any:
            return builder.gep(pointer, [builder.mul(stride, INT64(index) if type(index) is int else index)])

        def cell(matrix: Any, i: int, j: int) -> Any:
            return at(at(matrix, i, c_i), j, INT64(LANES))

        def leak(total: Any, test: Any) -> None:
            value = builder.load(total)
            leaked = builder.fmul(value, emit_splat(builder, slope))
            builder.store(builder.select(builder.fcmp_ordered(">", test, VECTOR(None)), value, leaked), total)

        cells = [(i, j) for i in range(rows) for j in range(vectors)]
        sums = {place: cgutils.alloca_once_value(builder, VECTOR(None)) for place in cells}
        with builder.if_then(builder.icmp_signed("==", start, INT64(ADD))):
            for i, j in cells:
                builder.store(emit_load(builder, cell(c, i, j), count), sums[i, j])
        with builder.if_then(builder.icmp_signed(">", start, INT64(ADD))):
            for i, j in cells:
                builder.store(emit_splat(builder, builder.load(at(bias, i, INT64(1)))), sums[i, j])
        with cgutils.for_range(builder, depth) as loop:
            a_column, b_row = at(a, loop.index, a_k), at(b, loop.index, b_k)
            right = [emit_load(builder, at(b_row, j, b_j), count) for j in range(vectors)]
            for i in range(rows):
                pointer = at(a_column, i, a_i)
                left = emit_load(builder, pointer) if lanewise else emit_splat(builder, builder.load(pointer))
                for j in range(vectors):
                    builder.store(multiply_add(builder, left, right[j], builder.load(sums[i, j])), sums[i, j])
        with builder.if_then(builder.icmp_signed("==", gate, INT64(IF_NEGATIVE))):
            for total in sums.values():
                leak(total, builder.load(total))
        with builder.if_then(builder.icmp_signed(">", gate, INT64(IF_NEGATIVE))):
            for i, j in cells:
                leak(sums[i, j], emit_load(builder, cell(gates, i, j), count))
        for i, j in cells:
            emit_store(builder, cell(c, i, j), builder.load(sums[i, j]), count)

    return tile


def _product(multiply_add: Any) -> Any:
    wide_6, wide_5, wide_4 = (_tile(rows, WIDE, multiply_add) for rows in (6, 5, 4))
    flat_2, flat_1 = (_tile(rows, 4, multiply_add) for rows in (2, 1))
    narrow_8, narrow_1 = (_tile(rows, 1, multiply_add, ragged=True) for rows in (8, 1))

    @subroutine
    def product(
        c: int,
        c_i: int,
        a: int,
        a_i: int,
        a_k: int,
        b: int,
        b_k: int,
        m: int,
        n: int,
        depth: int,
        start: int,
        gate: int,
        slope: float,
    ) -> None:
        # A tile needs about ten sums under way to keep the arithmetic busy, so a few rows take more columns.
        flat = m < 4 or m == 7
        span = (4 if flat else WIDE) * LANES
        j = 0
        while j < n:
            wide = n - j >= span
            i = 0
            while i < m:
                left = m - i
                corner = i * c_i + j
                bias = start + i if start > ADD else start
                gates = gate + corner if gate > IF_NEGATIVE else gate
                place = (c + corner, c_i, a + i * a_i, a_i, a_k, b + j, b_k, LANES, depth, n - j)
                if not wide and left >= 8:
                    narrow_8(place, bias, gates, slope)
                    i += 8
                elif not wide:
                    narrow_1(place, bias, gates, slope)
                    i += 1
                elif flat and left > 1:
                    flat_2(place, bias, gates, slope)
                    i += 2
                elif flat:
                    flat_1(place, bias, gates, slope)
                    i += 1
                elif left == 4 or left == 8:
                    wide_4(place, bias, gates, slope)
                    i += 4
                elif left % 6 == 0 or left > 25:
                    wide_6(place, bias, gates, slope)
                    i += 6
                else:
                    wide_5(place, bias, gates, slope)
                    i += 5
            j += span if wide else LANES

    return product


# c [m, n] = start + a [m, depth] @ b [depth, n], gated. x_i and x_k are strides; b's and c's rows are dense.
product = _product(emit_fma)
# The same, where each float of a and b holds two bfloat16 (see `pair_up`), so that depth is halved.
product_bf16 = _product(_dot_bf16) if HAS_BF16 else product

_lanes_44, _lanes_41, _lanes_14, _lanes_11 = (
    _tile(rows, vectors, emit_fma, lanewise=True) for rows in (WIDE, 1) for vectors in (4, 1)
)


@subroutine
def lanewise_product(
    c: int, a: int, a_i: int, a_k: int, b: int, b_k: int, b_j: int, m: int, n: int, depth: int, add: int
) -> None:
    """One product for each lane, of matrices of vectors. Strides count vectors, and c [m, n] is dense."""
    a_i, a_k, b_k, b_j = a_i * LANES, a_k * LANES, b_k * LANES, b_j * LANES
    start = ADD if add else ZERO
    i = 0
    while i < m:
        tall = m - i >= WIDE
        j = 0
        while j < n:
            wide = n - j >= 4
            corner = c + (i * n + j) * LANES
            place = (corner, n * LANES, a + i * a_i, a_i, a_k, b + j * b_j, b_k, b_j, depth, 0)
            if tall and wide:
                _lanes_44(place, start, NEVER, 0)
            elif tall:
                _lanes_41(place, start, NEVER, 0)
            elif wide:
                _lanes_14(place, start, NEVER, 0)
            else:
                _lanes_11(place, start, NEVER, 0)
            j += 4 if wide else 1
        i += WIDE if tall else 1


@instruction(Lanes, Lanes, Lanes)
def _pair(builder: Any, low: Any, high: Any) -> Any:
    low, high = (builder.add(builder.bitcast(x, BITS), BITS([0x8000] * LANES)) for x in (low, high))
    low, high = builder.lshr(low, BITS([16] * LANES)), builder.and_(high, BITS([-0x10000] * LANES))
    return builder.bitcast(builder.or_(low, high), VECTOR)


@subroutine
def pair_up(out: int, out_i: int, x: int, x_i: int, partner: int, rows: int, columns: int) -> None:
    """Round to bfloat16, and put each x[i, j] in one float with the element `partner` floats further on.

    A sum does not care in which order its terms come, so pairing the two halves of the inner dimension
    serves as well as pairing neighbours, and needs no shuffle.
    """
    left = columns % LANES
    for i in range(rows):
        at, to = x + i * x_i, out + i * out_i
        for j in range(0, columns - left, LANES):
            store(to + j, _pair(load(at + j), load(at + j + partner)))
        if left:
            at, to = at + columns - left, to + columns - left
            store_first(to, _pair(load_first(at, left), load_first(at + partner, left)), left)


_BITS_OF_A_LANE = [1 << power for power in range(LANES.bit_length() - 1)]


def _emit_rows(builder: Any, x: Any, stride: Any, rows: Any) -> list[Any]:
    """Pointers to LANES rows. The last of `rows` stands in for those past it."""
    x, last = emit_pointer(builder, x), builder.sub(rows, INT64(1))
    indices = [builder.select(builder.icmp_signed("<", INT64(i), rows), INT64(i), last) for i in range(LANES)]
    return [builder.gep(x, [builder.mul(stride, i)]) for i in indices]


def _emit_swap(builder: Any, a: Any, b: Any, bit: int) -> tuple[Any, Any]:
    """The lanes of a that have `bit` change places with those of b that have not."""
    first = [LANES + k - bit if k & bit else k for k in range(LANES)]
    second = [LANES + k if k & bit else k + bit for k in range(LANES)]
    return builder.shuffle_vector(a, b, BITS(first)), builder.shuffle_vector(a, b, BITS(second))


@instruction(types.none, Address, Count, Address, Count, Count)
def transpose_block(builder: Any, out: Any, out_i: Any, x: Any, x_i: Any, rows: Any) -> None:
    """A square of LANES rows, of which x has `rows`. Each round swaps one bit of the row and the column."""
    out = emit_pointer(builder, out)
    vectors = [emit_load(builder, row) for row in _emit_rows(builder, x, x_i, rows)]
    for bit in _BITS_OF_A_LANE:
        for low in (i for i in range(LANES) if not i & bit):
            vectors[low], vectors[low + bit] = _emit_swap(builder, vectors[low], vectors[low + bit], bit)
    for i, vector in enumerate(vectors):
        emit_store(builder, builder.gep(out, [builder.mul(out_i, INT64(i))]), vector)


@instruction(Lanes, Address, Count, Count, Address, Count)
def _dots(builder: Any, x: Any, x_i: Any, rows: Any, y: Any, length: Any) -> Any:
    from numba.core import cgutils  # private; see `lanes.py`

    pointers, y = _emit_rows(builder, x, x_i, rows), emit_pointer(builder, y)
    sums = [cgutils.alloca_once_value(builder, VECTOR(None)) for _ in pointers]
    with cgutils.for_range_slice(builder, INT64(0), length, INT64(LANES)) as (k, _):
        factor = emit_load(builder, builder.gep(y, [k]))
        for row, total in zip(pointers, sums, strict=True):
            value = emit_load(builder, builder.gep(row, [k]))
            builder.store(emit_fma(builder, value, factor, builder.load(total)), total)
    vectors = [builder.load(total) for total in sums]
    for bit in _BITS_OF_A_LANE:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.fadd(*_emit_swap(builder, a, b, bit)) for a, b in pairs]
    return vectors[0]


@subroutine
def dots(
    out: int, out_i: int, x: int, x_i: int, rows: int, y: int, length: int, add: int, spare: int
) -> None:
    """out[i] (+)= x[i] . y, for a `length` of whole vectors. Such a thin product is not worth a transpose."""
    for i in range(0, rows, LANES):
        sums = _dots(x + i * x_i, x_i, rows - i, y, length)
        if out_i == 1:
            store_first(out + i, sums + load_first(out + i, rows - i if add else 0), rows - i)
            continue
        store(spare, sums)
        for k in range(min(LANES, rows - i)):
            at = out + (i + k) * out_i
            write(at, read(at) + read(spare + k) if add else read(spare + k))
