"""Element-wise work and reductions on tensors, as calls of the kernel in `kernels/elementwise.py`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels import elementwise
from ..kernels.calling import run
from ..kernels.elementwise import BOOLS, FLOATS, INTEGERS, NUMBER, OPERANDS, OPERATIONS
from ..kernels.formulas import FOLDS

Operand = Tensor | float
KINDS = {torch.float32: FLOATS, torch.bool: BOOLS, torch.int64: INTEGERS}

_Strides = tuple[int, ...]  # in bytes


class _Walk(NamedTuple):
    """A way through the elements of some operands: along rows, then from row to row, then by planes."""

    length: int
    rows: int
    along: _Strides  # one for each operand
    between: _Strides
    planes: list[_Strides]  # how far each operand's plane lies from its start


def apply(formula: str, out: Tensor, *inputs: Operand) -> None:
    """The inputs are broadcast to `out`, which may be one of them."""
    operands = out, *inputs
    _launch(formula, _walk(out.shape, tuple(_strides(x, out.shape) for x in operands), 0), operands)


def fold(name: str, out: Tensor, x: Tensor) -> None:
    """Reduces x over the axes along which `out`, which is float32, has size 1."""
    apply("copy", out, FOLDS[name][0])
    strides = _strides(out, x.shape), _strides(x, x.shape)
    walk = _walk(x.shape, strides, 1)
    if not walk.along[0]:
        _launch(name, walk, (out, x))
        return
    # Each element of a row goes to a result of its own.
    strides += (strides[0],)
    if name == "sum":
        _launch("add", _walk(x.shape, (*strides, (0,) * x.ndim), 1), (out, x, out, 1.0))
    else:
        _launch("maximum" if name == "amax" else "minimum", _walk(x.shape, strides, 1), (out, x, out))


def _strides(x: Operand, shape: Sequence[int]) -> _Strides:
    if not isinstance(x, Tensor):
        return (0,) * len(shape)
    size = KINDS[x.dtype]
    own = (0 if length == 1 else stride * size for length, stride in zip(x.shape, x.stride(), strict=True))
    return (0,) * (len(shape) - x.ndim) + tuple(own)


@lru_cache(maxsize=4096)
def _walk(shape: tuple[int, ...], strides: tuple[_Strides, ...], leader: int) -> _Walk:
    """In the order in which the operand numbered `leader` lies in memory."""
    axes = [(size, steps) for size, *steps in zip(shape, *strides, strict=True) if size > 1]
    axes.sort(key=lambda axis: axis[1][leader] or math.inf)
    merged: list[tuple[int, list[int]]] = []
    for size, steps in axes:
        if merged and steps == [merged[-1][0] * step for step in merged[-1][1]]:
            merged[-1] = merged[-1][0] * size, merged[-1][1]
        else:
            merged.append((size, steps))
    merged += [(1, [0] * len(strides))] * (2 - len(merged))
    (length, along), *others = merged
    others.sort(key=lambda axis: -axis[0])  # as few planes as can be
    (rows, between), *outer = others
    planes = [(0,) * len(strides)]
    for size, steps in outer:
        planes = [
            tuple(start + index * step for start, step in zip(plane, steps, strict=True))
            for index in range(size)
            for plane in planes
        ]
    return _Walk(length, rows, tuple(along), tuple(between), planes)


def _launch(operation: str, walk: _Walk, operands: Sequence[Operand]) -> None:
    unused = OPERANDS - len(operands)
    arguments: list[float] = [OPERATIONS[operation], walk.length, walk.rows]
    for x, along, between in zip(operands, walk.along, walk.between, strict=True):
        arguments += KINDS[x.dtype] if isinstance(x, Tensor) else NUMBER, along, between
    arguments += (NUMBER, 0, 0) * unused
    starts = [x.data_ptr() if isinstance(x, Tensor) else float(x) for x in operands]
    for plane in walk.planes:
        arguments += (
            start + offset if offset else start for start, offset in zip(starts, plane, strict=True)
        )
        arguments += [0] * unused
    run(elementwise.apply, len(walk.planes), 0, elementwise.SCRATCH, *arguments)
