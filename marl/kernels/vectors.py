# pyright: basic, reportCallIssue=false, reportArgumentType=false
"""Arithmetic that writes LLVM IR: a formula on `Vector`s reads as one on numbers, and becomes SIMD code.

The elementary functions are within a few units in the last place, and treat infinities and NaN as torch does.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .lanes import BITS, LANES, VECTOR, emit_call, emit_fma

_SMALLEST_NORMAL = 2.0**-126
# ln 2 in two parts, of which the first has so few bits that its multiples are exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds a float32 to a whole number, which is then in its low bits.
_ROUNDER = 1.5 * 2**23


class Test(NamedTuple):
    """A truth value in each lane."""

    builder: Any
    value: Any

    def __or__(self, other: "Test") -> "Test":
        return Test(self.builder, self.builder.or_(self.value, other.value))

    def __and__(self, other: "Test") -> "Test":
        return Test(self.builder, self.builder.and_(self.value, other.value))


def _value(x: "Vector | float") -> Any:
    return x.value if isinstance(x, Vector) else VECTOR([float(x)] * LANES)


def _arithmetic(opcode: str, *, swapped: bool = False) -> Callable[["Vector", "Vector | float"], "Vector"]:
    def method(self: "Vector", other: "Vector | float") -> "Vector":
        operands = (_value(other), self.value) if swapped else (self.value, _value(other))
        return Vector(self.builder, getattr(self.builder, opcode)(*operands))

    return method


def _comparison(symbol: str) -> Callable[["Vector", Any], Any]:
    def method(self: "Vector", other: "Vector | float") -> Test:
        compare = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        return Test(self.builder, compare(symbol, self.value, _value(other)))

    return method


class Vector:
    """LANES float32s."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__ = _arithmetic("fsub")
    __rsub__ = _arithmetic("fsub", swapped=True)
    __truediv__ = _arithmetic("fdiv")
    __rtruediv__ = _arithmetic("fdiv", swapped=True)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))

    def __neg__(self) -> "Vector":
        return Vector(self.builder, self.builder.fneg(self.value))

    def __abs__(self) -> "Vector":
        return builtin("fabs", self)

    @property
    def bits(self) -> Any:
        return self.builder.bitcast(self.value, BITS)

    def of_bits(self, bits: Any) -> "Vector":
        return Vector(self.builder, self.builder.bitcast(bits, VECTOR))


def builtin(name: str, x: Vector, *others: Vector) -> Vector:
    """One of LLVM's own functions."""
    values = (vector.value for vector in (x, *others))
    return Vector(x.builder, emit_call(x.builder, f"llvm.{name}.v{LANES}f32", VECTOR, *values))


def fma(a: Vector, b: Vector | float, c: Vector | float) -> Vector:
    return Vector(a.builder, emit_fma(a.builder, a.value, _value(b), _value(c)))


def where(test: Test, then: Vector | float, otherwise: Vector | float) -> Vector:
    return Vector(test.builder, test.builder.select(test.value, _value(then), _value(otherwise)))


def is_nan(x: Vector) -> Test:
    return Test(x.builder, x.builder.fcmp_unordered("uno", x.value, x.value))


def maximum(a: Vector, b: Vector) -> Vector:
    return where((a > b) | is_nan(a), a, b)


def minimum(a: Vector, b: Vector) -> Vector:
    return where((a < b) | is_nan(a), a, b)


def _integers(value: int) -> Any:
    return BITS([value] * LANES)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """They are those of 1, x, x^2 and so on."""
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = fma(total, x, coefficient)
    return total


def _exp_in_parts(x: Vector) -> tuple[Vector, Vector]:
    """2^n and e^r - 1, where x = n ln 2 + r. Outside about -87 to 88, 2^n is 0 or infinite."""
    builder = x.builder
    x = where(x < -88, -88, where(x > 88.8, 88.8, x))
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    power = x.of_bits(builder.shl(builder.add(rounded.bits, _integers(127)), _integers(23)))
    return power, fma(r * r, _polynomial(r, [1 / math.factorial(k) for k in range(2, 8)]), r)


def exp(x: Vector) -> Vector:
    power, rest = _exp_in_parts(x)
    return power * (rest + 1)


def expm1(x: Vector) -> Vector:
    power, rest = _exp_in_parts(x)
    return where(x > 20, power * (rest + 1), fma(power, rest, power - 1))


def log(x: Vector) -> Vector:
    """x = 2^n m with m within a factor of sqrt(2) of 1, and log m = 2 artanh((m - 1) / (m + 1))."""
    builder = x.builder
    tiny = x < _SMALLEST_NORMAL
    bits = where(tiny, x * 2.0**24, x).bits
    root_of_half = _integers(0x3F3504F3)
    exponent = builder.ashr(builder.sub(bits, root_of_half), _integers(23))
    m = x.of_bits(builder.sub(bits, builder.shl(exponent, _integers(23))))
    n = Vector(builder, builder.sitofp(exponent, VECTOR)) - where(tiny, 24, 0)
    s = (m - 1) / (m + 1)
    result = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])))
    return where(x > 0, where(x < math.inf, result, x), where(x == 0, -math.inf, math.nan))


def log1p(x: Vector) -> Vector:
    """The second factor undoes the rounding of 1 + x."""
    u = x + 1
    return where((u == 1) | (u == math.inf), x, log(u) * (x / (u - 1)))


def tanh(x: Vector) -> Vector:
    e = expm1(abs(x) * -2)
    return builtin("copysign", e / (e + 2), x)


def sigmoid(x: Vector) -> Vector:
    return 1 / (exp(-x) + 1)
