"""torch's operations as kernels. `lower` finds the kernels for a call, or else the tape leaves it to torch.

Each rule takes the results, then the call's arguments by their names in torch's schema. Whether there is a
rule for a call depends on its shapes and types alone, so a run always computes it in the same way.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ..kernels import matrices
from ..kernels.calling import run
from ..kernels.formulas import FORMULAS
from .walks import KINDS, Operand, apply, fold

# Gives a dense float32 tensor of a shape, in the tape's memory.
Temporary = Callable[[Sequence[int]], Tensor]
Rule = Callable[..., None]

# They say how to lay out a result, or what it holds; the result itself shows that.
_LAYOUT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
# float32 counts exactly up to here.
_MOST_COUNTED = 2**24
# A running sum is one call for each step.
_MOST_SUMMED = 64
# Larger matrices do not stay in the cache, and are better left to torch's BLAS.
_LARGEST_MATRIX = 512 * 512


class _NoRule(Exception):
    """Raised by a rule before it has done anything."""


def lower(func: OpOverload, args: Any, kwargs: Any, outs: Sequence[Tensor], temporary: Temporary) -> bool:
    """Computes a call's results into `outs`, and says whether it could."""
    name = func.overloadpacket.__name__.removesuffix("_")
    if func.namespace != "aten" or (rule := _rule(name)) is None:
        return False
    schema = func._schema.arguments
    given = {p.name: p.default_value for p in schema} | dict(
        zip((p.name for p in schema), args, strict=False)
    )
    given |= kwargs
    values = [x for value in given.values() for x in (value if isinstance(value, list | tuple) else [value])]
    inputs = [x for x in values if isinstance(x, Tensor)]
    if any(p.is_out for p in schema) or any(isinstance(x, complex) for x in values):
        return False
    if not (all(map(_is_plain, (*outs, *inputs))) and _in_float32(outs[0], inputs, name)):
        return False
    if func._schema.is_mutable and not all(_can_read(x, outs[0]) for x in inputs):
        return False
    try:
        rule(temporary, *outs, **{key: value for key, value in given.items() if key not in _LAYOUT})
    except _NoRule:
        return False
    return True


def _is_plain(x: Tensor) -> bool:
    return x.is_cpu and x.layout is torch.strided and x.dtype in KINDS and x.numel() > 0 and not x.is_neg()


def _in_float32(out: Tensor, inputs: Sequence[Tensor], name: str) -> bool:
    """Whether computing in float32 gives what torch does, which has exact integers."""
    if out.dtype is torch.int64:
        return name == "sum" and inputs[0].dtype is torch.bool and inputs[0].numel() < _MOST_COUNTED
    return out.dtype is torch.float32 or all(x.dtype is not torch.int64 for x in inputs)


def _can_read(x: Tensor, out: Tensor) -> bool:
    """While `out` is changed in place. torch has the errors for shapes that do not fit."""
    fits = x.ndim <= out.ndim and all(
        a in (1, b) for a, b in zip(x.shape[::-1], out.shape[::-1], strict=False)
    )
    if not fits or 0 in out.stride() or (x.is_floating_point() and not out.is_floating_point()):
        return False
    (start, stop), (out_start, out_stop) = _extent(x), _extent(out)
    same = start == out_start and x.shape == out.shape and x.stride() == out.stride()
    return same or stop <= out_start or out_stop <= start


def _extent(x: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr(), x.data_ptr() + (last + 1) * x.element_size()


@cache
def _rule(name: str) -> Rule | None:
    if name in _RULES or name not in FORMULAS:
        return _RULES.get(name)
    return partial(_by_formula, name, inspect.signature(FORMULAS[name]).parameters)


def _by_formula(
    name: str, parameters: Mapping[str, inspect.Parameter], _: Temporary, out: Tensor, /, **given: Any
) -> None:
    if not given.keys() >= parameters.keys() or given.get("rounding_mode"):
        raise _NoRule
    apply(name, out, *(p.default if given[key] is None else given[key] for key, p in parameters.items()))


# Element by element.


def _copy(_: Temporary, out: Tensor, /, self: Tensor) -> None:
    apply("copy", out, self)


def _fill(_: Temporary, out: Tensor, /, value: Operand = 0.0, self: object = None) -> None:
    apply("copy", out, value)


def _pow(_: Temporary, out: Tensor, /, self: Operand, exponent: Operand) -> None:
    if isinstance(exponent, Tensor) or exponent not in (1, 2):
        raise _NoRule
    apply("mul", out, self, self if exponent == 2 else 1.0)


def _huber(_: Temporary, out: Tensor, /, self: Tensor, target: Tensor, reduction: int, delta: float) -> None:
    if reduction:
        raise _NoRule
    apply("huber", out, self, target, delta)


def _huber_backward(
    _: Temporary,
    out: Tensor,
    /,
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    reduction: int,
    delta: float,
) -> None:
    if reduction:
        raise _NoRule
    apply("huber_gradient", out, grad_output, self, target, delta)


# Moving.


def _cat(_: Temporary, out: Tensor, /, tensors: Sequence[Tensor], dim: int) -> None:
    for place, x in zip(out.split([x.shape[dim] for x in tensors], dim), tensors, strict=True):
        apply("copy", place, x)


def _stack(_: Temporary, out: Tensor, /, tensors: Sequence[Tensor], dim: int) -> None:
    for place, x in zip(out.unbind(dim), tensors, strict=True):
        apply("copy", place, x)


def _view_backward(view: OpOverload, _: Temporary, out: Tensor, /, **given: Any) -> None:
    gradient, _sizes, *place = given.values()
    apply("copy", out, 0.0)
    apply("copy", view(out, *place), gradient)


# Reductions.


def _kept_shape(x: Tensor, dim: int | Sequence[int] | None) -> list[int]:
    if x.ndim == 0:
        return []
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return [1 if axis in {d % x.ndim for d in dims} else size for axis, size in enumerate(x.shape)]


def _folded(name: str, temporary: Temporary, x: Tensor, dim: int | Sequence[int] | None) -> Tensor:
    result = temporary(_kept_shape(x, dim))
    fold(name, result, x)
    return result


def _reduce(
    name: str, temporary: Temporary, out: Tensor, /, self: Tensor, dim: Any = None, keepdim: bool = False
) -> None:
    out = out.view(_kept_shape(self, dim))
    if out.dtype is torch.float32:
        fold(name, out, self)
    else:
        apply("copy", out, _folded(name, temporary, self, dim))


def _mean(temporary: Temporary, out: Tensor, /, self: Tensor, **axes: Any) -> None:
    _reduce("sum", temporary, out, self, **axes)
    apply("div", out, out, self.numel() // out.numel())


def _max(temporary: Temporary, *outs: Tensor, **given: Any) -> None:
    """With the first index at which it lies."""
    x = given["self"]
    if len(outs) != 2 or x.dtype is not torch.float32 or x.ndim == 0 or x.numel() >= _MOST_COUNTED:
        raise _NoRule
    dim = given["dim"] % x.ndim
    if x.shape[dim] > _MOST_SUMMED:
        raise _NoRule
    values, indices = (out.view(_kept_shape(x, dim)) for out in outs)
    fold("amax", values, x)
    found = temporary(x.shape)
    for index, (place, part) in enumerate(zip(found.split(1, dim), x.split(1, dim), strict=True)):
        apply("index_if_equal", place, part, values, index)
    apply("copy", indices, _folded("amin", temporary, found, dim))


def _cumsum(_: Temporary, out: Tensor, /, self: Tensor, dim: int) -> None:
    if self.ndim == 0 or self.shape[dim] > _MOST_SUMMED:
        raise _NoRule
    before: Operand = 0.0
    for place, part in zip(out.unbind(dim), self.unbind(dim), strict=True):
        apply("add", place, before, part, 1.0)
        before = place


def _softmax(temporary: Temporary, out: Tensor, /, self: Tensor, dim: int, half_to_float: bool) -> None:
    apply("exp_of_difference", out, self, _folded("amax", temporary, self, dim))
    apply("div", out, out, _folded("sum", temporary, out, dim))


def _log_softmax(temporary: Temporary, out: Tensor, /, self: Tensor, dim: int, half_to_float: bool) -> None:
    powers = temporary(self.shape)
    apply("sub", out, self, _folded("amax", temporary, self, dim), 1.0)
    apply("exp", powers, out)
    total = _folded("sum", temporary, powers, dim)
    apply("log", total, total)
    apply("sub", out, out, total, 1.0)


def _softmax_backward(
    temporary: Temporary, out: Tensor, /, grad_output: Tensor, output: Tensor, dim: int, input_dtype: object
) -> None:
    apply("mul", out, grad_output, output)
    apply("addcmul", out, out, output, _folded("sum", temporary, out, dim), -1.0)


def _log_softmax_backward(
    temporary: Temporary, out: Tensor, /, grad_output: Tensor, output: Tensor, dim: int, input_dtype: object
) -> None:
    apply("exp", out, output)
    apply("addcmul", out, grad_output, out, _folded("sum", temporary, grad_output, dim), -1.0)


def _bmm(temporary: Temporary, out: Tensor, /, self: Tensor, mat2: Tensor) -> None:
    count, m, n = out.shape
    depth = self.shape[2]
    if not out.is_contiguous() or max(m * depth, depth * n, m * n) > _LARGEST_MATRIX:
        raise _NoRule
    if mat2.stride(2) != 1 and n > 1:
        dense = temporary(mat2.shape)
        apply("copy", dense, mat2)
        mat2 = dense
    c, a, b = (x.data_ptr() >> 2 for x in (out, self, mat2))
    strides = a, *self.stride(), b, *mat2.stride()[:2]
    run(matrices.multiply, count, math.prod((count, m, n, depth)), 0, c, *strides, m, n, depth)


_RULES: dict[str, Rule] = {
    "clone": _copy,
    "_to_copy": _copy,
    "fill": _fill,
    "zero": _fill,
    "sgn": lambda _, out, /, self: apply("sign", out, self),
    "pow": _pow,
    "huber_loss": _huber,
    "huber_loss_backward": _huber_backward,
    "cat": _cat,
    "stack": _stack,
    "select_backward": partial(_view_backward, torch.ops.aten.select.int),
    "slice_backward": partial(_view_backward, torch.ops.aten.slice.Tensor),
    **{name: partial(_reduce, name) for name in ("sum", "amax", "amin")},
    "mean": _mean,
    "max": _max,
    "cumsum": _cumsum,
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax_backward_data": _log_softmax_backward,
    "bmm": _bmm,
}
