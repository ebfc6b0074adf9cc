# pyright: basic, reportCallIssue=false, reportArgumentType=false
"""One kernel for all of `formulas.py`, on tensors of any shape and strides. Nothing is compiled for a shape.

It goes row by row. A row of dense float32 is used where it lies, and any other is made so in scratch first.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types

from .formulas import FOLDS, FORMULAS
from .lanes import (
    BITS,
    FLOAT,
    INT32,
    INT64,
    LANES,
    VECTOR,
    Address,
    Count,
    Lanes,
    as_float,
    emit_load,
    emit_pointer,
    emit_store,
    instruction,
    kernel,
    load,
    read,
    splat,
    store,
    subroutine,
    word,
    words,
    write,
)
from .vectors import Vector

OPERATIONS = {name: number for number, name in enumerate([*FORMULAS, *FOLDS])}
_FIRST_FOLD = len(FORMULAS)
# What an operand holds: the size of its elements in bytes, or for a number, nothing.
NUMBER, BOOLS, FLOATS, INTEGERS = 0, 1, 4, 8
OPERANDS = 5  # the result, and the most that a formula takes
# A long row is taken in pieces of this many elements.
PIECE = 512
SCRATCH = OPERANDS * PIECE

# The arguments are: the operation, a row's length and a plane's rows; each operand's kind and its strides
# within a row and between rows; and for each plane, each operand's start. A NUMBER's start is the number.
# Strides and starts are in bytes.
_STRIDES, _STARTS = 3, 3 + 3 * OPERANDS

_BYTE = ir.IntType(8)
_Places = types.UniTuple(types.int64, 2 * (OPERANDS - 1))


def _emit_switch(builder: Any, number: Any, cases: dict[int, Callable[[], None]]) -> None:
    end = builder.append_basic_block()
    switch = builder.switch(number, end)
    for value, emit in cases.items():
        switch.add_case(INT64(value), block := builder.append_basic_block())
        builder.position_at_end(block)
        emit()
        builder.branch(end)
    builder.position_at_end(end)


@instruction(types.none, Count, Address, _Places, Count)
def _map(builder: Any, operation: Any, out: Any, places: Any, count: Any) -> None:
    """`places` are each input's address and step: 1, or 0 to repeat one vector. `count` is whole vectors."""
    from numba.core import cgutils  # private; see `lanes.py`

    values = cgutils.unpack_tuple(builder, places)

    def emit(formula: Any) -> None:
        used = values[: 2 * formula.__code__.co_argcount]
        with cgutils.for_range_slice(builder, INT64(0), count, INT64(LANES)) as (j, _):
            inputs = [
                emit_load(builder, emit_pointer(builder, builder.add(x, builder.mul(j, step))))
                for x, step in zip(used[::2], used[1::2], strict=True)
            ]
            result = formula(*(Vector(builder, x) for x in inputs))
            emit_store(builder, emit_pointer(builder, builder.add(out, j)), result.value)

    _emit_switch(builder, operation, {OPERATIONS[name]: partial(emit, f) for name, f in FORMULAS.items()})


@instruction(types.none, Count, Address, Address, Count, Count)
def _fold(builder: Any, operation: Any, out: Any, x: Any, step: Any, count: Any) -> None:
    """Takes `count` floats into the one at `out`."""
    from numba.core import cgutils  # private; see `lanes.py`

    out = emit_pointer(builder, out)

    def emit(start: float, combine: Any) -> None:
        def combined(a: Any, b: Any) -> Any:
            return combine(Vector(builder, a), Vector(builder, b)).value

        first = builder.insert_element(VECTOR([start] * LANES), builder.load(out), INT32(0))
        total = cgutils.alloca_once_value(builder, first)
        with cgutils.for_range_slice(builder, INT64(0), count, INT64(LANES)) as (j, _):
            at = emit_pointer(builder, builder.add(x, builder.mul(j, step)))
            value = emit_load(builder, at, builder.sub(count, j), start)
            builder.store(combined(builder.load(total), value), total)
        lanes = builder.load(total)
        for power in range(LANES.bit_length() - 1):
            partners = BITS([lane ^ (1 << power) for lane in range(LANES)])
            lanes = combined(lanes, builder.shuffle_vector(lanes, lanes, partners))
        builder.store(builder.extract_element(lanes, INT32(0)), out)

    _emit_switch(builder, operation, {OPERATIONS[name]: partial(emit, *f) for name, f in FOLDS.items()})


def _conversions(stored: Any, computed: Any, result: Any, *, truth: bool) -> tuple[Any, Any]:
    """Reading and writing integers or bools as floats, at an address in bytes."""

    @instruction(result, Address)
    def get(builder: Any, at: Any) -> Any:
        return builder.sitofp(builder.load(builder.inttoptr(at, stored.as_pointer()), align=1), computed)

    @instruction(types.none, Address, result)
    def put(builder: Any, at: Any, value: Any) -> None:
        if truth:
            value = builder.zext(builder.fcmp_unordered("!=", value, computed(None)), stored)
        else:
            value = builder.fptosi(value, stored)
        builder.store(value, builder.inttoptr(at, stored.as_pointer()), align=1)

    return get, put


_read_integer, _write_integer = _conversions(INT64, FLOAT, types.float32, truth=False)
_read_bool, _write_bool = _conversions(_BYTE, FLOAT, types.float32, truth=True)
_load_bools, _store_bools = _conversions(ir.VectorType(_BYTE, LANES), VECTOR, Lanes, truth=True)


@subroutine
def _gather(spare: int, at: int, kind: int, stride: int, count: int) -> None:
    whole = count - count % LANES if stride == 1 else 0
    for j in range(0, whole, LANES):
        store(spare + j, _load_bools(at + j))
    if count % LANES:  # what an earlier row left in the other lanes could be slow to compute with
        store(spare + count - count % LANES, splat(1))
    for j in range(whole, count):
        here = at + j * stride
        if kind == FLOATS:
            write(spare + j, read(here >> 2))
        else:
            write(spare + j, _read_bool(here) if kind == BOOLS else _read_integer(here))


@subroutine
def _scatter(at: int, spare: int, kind: int, stride: int, count: int) -> None:
    whole = count - count % LANES if stride == 1 else 0
    for j in range(0, whole, LANES):
        _store_bools(at + j, load(spare + j))
    for j in range(whole, count):
        here = at + j * stride
        if kind == FLOATS:
            write(here >> 2, read(spare + j))
        elif kind == BOOLS:
            _write_bool(here, read(spare + j))
        else:
            _write_integer(here, read(spare + j))


@subroutine
def _input(operand: int, scratch: int, arguments: int, plane: int, row: int, j: int, count: int) -> tuple:
    """The address and step of `count` elements from the j-th on, as whole vectors of floats."""
    kind, stride, between = words(arguments, _STRIDES + 3 * operand, 3)
    at = word(arguments, _STARTS + plane * OPERANDS + operand) + row * between + j * stride
    spare = scratch + operand * PIECE
    if kind == FLOATS and stride == FLOATS and count % LANES == 0:
        return at >> 2, 1
    if stride:
        _gather(spare, at, kind, stride, count)
        return spare, 1
    if kind == NUMBER:
        store(spare, splat(as_float(at)))
    elif kind == FLOATS:
        store(spare, splat(read(at >> 2)))
    else:
        store(spare, splat(_read_bool(at) if kind == BOOLS else _read_integer(at)))
    return spare, 0


@kernel
def apply(first: int, last: int, scratch: int, arguments: int) -> None:
    """Each task is one plane."""
    operation, length, rows, kind, stride, between = words(arguments, 0, 6)
    whole = length - length % LANES
    for plane in range(first, last):
        for row in range(rows):
            j = 0
            while j < length:
                count = min(PIECE, whole - j) if j < whole else length - j
                out = word(arguments, _STARTS + plane * OPERANDS) + row * between + j * stride
                a, a_step = _input(1, scratch, arguments, plane, row, j, count)
                if operation >= _FIRST_FOLD:
                    _fold(operation, out >> 2, a, a_step, count)
                else:
                    b, b_step = _input(2, scratch, arguments, plane, row, j, count)
                    c, c_step = _input(3, scratch, arguments, plane, row, j, count)
                    d, d_step = _input(4, scratch, arguments, plane, row, j, count)
                    dense = kind == FLOATS and stride == FLOATS and j < whole
                    places = a, a_step, b, b_step, c, c_step, d, d_step
                    _map(operation, out >> 2 if dense else scratch, places, count)
                    if not dense:
                        _scatter(out, scratch, kind, stride, count)
                j += count
