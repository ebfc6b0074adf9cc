# pyright: basic, reportArgumentType=false
"""The element-wise operations that a tape computes by itself.

Each has the name of torch's operation, and its parameters those in torch's schema. A default stands for an
argument that is None. True is 1, and False 0.
"""

import math
from collections.abc import Callable

from .vectors import Vector, builtin, exp, fma, is_nan, log, log1p, maximum, minimum, sigmoid, tanh, where

_LARGEST = (2 - 2.0**-23) * 2.0**127


def _lerp(self: Vector, end: Vector, weight: Vector) -> Vector:
    """From the nearer end, so that both ends are exact."""
    near = abs(weight) < 0.5
    return fma(where(near, weight, weight - 1), end - self, where(near, self, end))


def _nan_to_num(
    self: Vector, nan: Vector = 0.0, posinf: Vector = _LARGEST, neginf: Vector = -_LARGEST
) -> Vector:
    return where(is_nan(self), nan, where(self == math.inf, posinf, where(self == -math.inf, neginf, self)))


def _softplus(self: Vector, beta: Vector, threshold: Vector) -> Vector:
    return where(self * beta > threshold, self, log1p(exp(self * beta)) / beta)


def _softplus_backward(grad_output: Vector, self: Vector, beta: Vector, threshold: Vector) -> Vector:
    return where(self * beta > threshold, grad_output, grad_output * sigmoid(self * beta))


def _huber(error: Vector, delta: Vector) -> Vector:
    return where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta))


FORMULAS: dict[str, Callable[..., Vector]] = {
    "add": lambda self, other, alpha: fma(other, alpha, self),
    "sub": lambda self, other, alpha: fma(other, -alpha, self),
    "rsub": lambda self, other, alpha: fma(self, -alpha, other),
    "mul": lambda self, other: self * other,
    "div": lambda self, other: self / other,
    "addcmul": lambda self, tensor1, tensor2, value: fma(value * tensor1, tensor2, self),
    "lerp": _lerp,
    "copy": lambda src: src,
    "neg": lambda self: -self,
    "abs": lambda self: abs(self),
    "sign": lambda self: where(self > 0, 1, where(self < 0, -1, 0)),
    "copysign": lambda self, other: builtin("copysign", self, other),
    "reciprocal": lambda self: 1 / self,
    "sqrt": lambda self: builtin("sqrt", self),
    "rsqrt": lambda self: 1 / builtin("sqrt", self),
    "exp": lambda self: exp(self),
    "log": lambda self: log(self),
    # Choices.
    "maximum": lambda self, other: maximum(self, other),
    "minimum": lambda self, other: minimum(self, other),
    "clamp": lambda self, min=-math.inf, max=math.inf: minimum(maximum(self, min), max),
    "where": lambda condition, self, other: where(condition != 0, self, other),
    "masked_fill": lambda self, mask, value: where(mask != 0, value, self),
    "nan_to_num": _nan_to_num,
    "eq": lambda self, other: where(self == other, 1, 0),
    "ne": lambda self, other: where(self != other, 1, 0),
    "lt": lambda self, other: where(self < other, 1, 0),
    "le": lambda self, other: where(self <= other, 1, 0),
    "gt": lambda self, other: where(self > other, 1, 0),
    "ge": lambda self, other: where(self >= other, 1, 0),
    "logical_and": lambda self, other: where((self != 0) & (other != 0), 1, 0),
    # Activations, and their gradients.
    "relu": lambda self: where(self < 0, 0, self),
    "threshold_backward": lambda grad_output, self, threshold: where(self <= threshold, 0, grad_output),
    "leaky_relu": lambda self, negative_slope: where(self > 0, self, self * negative_slope),
    "leaky_relu_backward": lambda grad_output, self, negative_slope: where(
        self > 0, grad_output, grad_output * negative_slope
    ),
    "tanh": lambda self: tanh(self),
    "tanh_backward": lambda grad_output, output: grad_output * fma(-output, output, 1),
    "sigmoid": lambda self: sigmoid(self),
    "sigmoid_backward": lambda grad_output, output: grad_output * (1 - output) * output,
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    # These are parts of other operations, which torch has no name for.
    "huber": lambda self, target, delta: _huber(abs(self - target), delta),
    "huber_gradient": lambda grad_output, self, target, delta: (
        grad_output * minimum(maximum(self - target, -delta), delta)
    ),
    "exp_of_difference": lambda self, other: exp(self - other),
    "index_if_equal": lambda self, other, index: where((self == other) | is_nan(self), index, math.inf),
}

# The reductions: what each starts from, and how it takes in a further value.
FOLDS: dict[str, tuple[float, Callable[[Vector, Vector], Vector]]] = {
    "sum": (0.0, lambda total, value: total + value),
    "amax": (-math.inf, maximum),
    "amin": (math.inf, minimum),
}
