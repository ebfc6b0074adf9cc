# pyright: basic, reportCallIssue=false, reportArgumentType=false, reportOptionalMemberAccess=false
"""A SIMD vector of float32 for numba, and the decorator that compiles kernels.

numba's own vectoriser gives up on the short loops that small networks are made of, so kernels spell their
vectors out. LLVM lowers them to whatever the CPU has: AVX-512, AVX2, NEON or scalar code.

An *address* is an integer that counts floats, not bytes, so that `matrix + row * stride` is a row.

A kernel that a tape can replay is `kernel(first, last, scratch, arguments)`. It does the tasks from `first`
to `last`, has working memory at `scratch`, and reads all else from 64-bit words at `arguments`.

Any release of numba may change its private parts. The kernels reach for those only while they are being
compiled, never on import, so that `trial.py` can find a change and leave the work to plain torch.
"""

import operator
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ...envs.compiling import compile_cached

NUMBA_SETTINGS = getattr(numba, "config", None)


def _features() -> list[str]:
    """Of the CPU that numba compiles for: this one, unless numba's environment variables say otherwise."""
    if (chosen := getattr(NUMBA_SETTINGS, "CPU_FEATURES", None)) is not None:
        return chosen.split(",")
    if not getattr(NUMBA_SETTINGS, "ENABLE_AVX", True):
        return []
    try:
        return binding.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot tell on some ARM systems
        return []


FEATURES = set(_features())
LANES = 16 if "+avx512f" in FEATURES else 8
# Before LLVM 16, which numba has from 0.62 on, the instruction took integers.
HAS_BF16 = "+avx512bf16" in FEATURES and binding.llvm_version_info >= (16,)

FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
VECTOR, BITS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)

# numba refreshes a cached kernel only when its own file changes, not when a kernel that it calls does.
_FILES = sorted(path for path in Path(__file__).parent.glob("*.py") if path.stem != "calling")
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in _FILES))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, keep the result on disk, and run without the GIL."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    return compile_cached(function, nogil=True)


def subroutine(function: Callable[..., Any]) -> Any:
    """A part of a kernel, never called from Python. Compiled once, however many constants it is given."""
    kinds = {int: types.int64, float: types.float32, bool: types.boolean}
    signature = tuple(kinds[kind] for name, kind in function.__annotations__.items() if name != "return")
    compiled: Any = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)
    compiled.get_call_template = lambda _, named: type(compiled).get_call_template(compiled, signature, named)
    return compiled


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


Lanes = _LanesType()
Address = Count = types.int64


def instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)`, which writes LLVM IR, into a function that kernels can call."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def typed(context: Any, *given: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                from numba.core import cgutils

                pairs = zip(cgutils.unpack_tuple(builder, values[0]), given, parameters, strict=True)
                value = emit(builder, *(context.cast(builder, *pair) for pair in pairs))
                return context.get_dummy_value() if result is types.none else value

            return result(types.StarArgTuple.from_types(given)), generate

        typed.__name__, typed.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typed)

    return decorate


def emit_call(builder: Any, name: str, result: Any, *values: Any, flags: Sequence[str] = ()) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, values, fastmath=flags)


def emit_pointer(builder: Any, address: Any, element: Any = FLOAT) -> Any:
    return builder.inttoptr(builder.shl(address, INT64(2)), element.as_pointer())


def emit_splat(builder: Any, value: Any) -> Any:
    vector = ir.VectorType(value.type, LANES)
    first = builder.insert_element(vector(ir.Undefined), value, INT32(0))
    return builder.shuffle_vector(first, first, BITS([0] * LANES))


def _first(builder: Any, count: Any) -> Any:
    return builder.icmp_signed(
        "<", BITS(list(range(LANES))), emit_splat(builder, builder.trunc(count, INT32))
    )


def emit_load(builder: Any, pointer: Any, count: Any = None, padding: float = 0.0) -> Any:
    pointer = builder.bitcast(pointer, VECTOR.as_pointer())
    if count is None:
        return builder.load(pointer, align=4)
    name = f"llvm.masked.load.v{LANES}f32.p0"
    rest = VECTOR([padding] * LANES)
    return emit_call(builder, name, VECTOR, pointer, INT32(4), _first(builder, count), rest)


def emit_store(builder: Any, pointer: Any, value: Any, count: Any = None) -> None:
    pointer = builder.bitcast(pointer, VECTOR.as_pointer())
    if count is None:
        builder.store(value, pointer, align=4)
        return
    # A masked store takes some processors twenty times as long as a whole one.
    with builder.if_else(builder.icmp_signed(">=", count, INT64(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(value, pointer, align=4)
        with part:
            name = f"llvm.masked.store.v{LANES}f32.p0"
            emit_call(builder, name, ir.VoidType(), value, pointer, INT32(4), _first(builder, count))


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, a, b, c)


def _emit_word(builder: Any, arguments: Any, index: Any) -> Any:
    return builder.load(builder.gep(emit_pointer(builder, arguments, INT64), [index]))


@instruction(types.int64, Address, Count)
def word(builder: Any, arguments: Any, index: Any) -> Any:
    """One of a kernel's arguments."""
    return _emit_word(builder, arguments, index)


def _words(_: Any, arguments: Any, first: Any, count: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral):
        return None
    result = types.UniTuple(types.int64, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = (builder.add(values[1], INT64(index)) for index in range(len(result)))
        return context.make_tuple(builder, result, [_emit_word(builder, values[0], at) for at in places])

    return result(Address, Count, count), generate


# words(arguments, first, count): `count` of a kernel's arguments, from the `first` on. `count` is a constant.
words: Any = intrinsic(prefer_literal=True)(_words)


@instruction(types.float32, types.int64)
def as_float(builder: Any, bits: Any) -> Any:
    """An argument that was given as a Python float."""
    return builder.fptrunc(builder.bitcast(bits, ir.DoubleType()), FLOAT)


@instruction(types.float32, Address)
def read(builder: Any, address: Any) -> Any:
    """One float."""
    return builder.load(emit_pointer(builder, address))


@instruction(types.none, Address, types.float32)
def write(builder: Any, address: Any, value: Any) -> None:
    """One float."""
    builder.store(value, emit_pointer(builder, address))


@instruction(Lanes, Address)
def load(builder: Any, address: Any) -> Any:
    return emit_load(builder, emit_pointer(builder, address))


@instruction(types.none, Address, Lanes)
def store(builder: Any, address: Any, value: Any) -> None:
    emit_store(builder, emit_pointer(builder, address), value)


@instruction(Lanes, Address, Count)
def load_first(builder: Any, address: Any, count: Any) -> Any:
    """At most `count` floats, then zeros. Memory beyond them is not touched."""
    return emit_load(builder, emit_pointer(builder, address), count)


@instruction(types.none, Address, Lanes, Count)
def store_first(builder: Any, address: Any, value: Any, count: Any) -> None:
    emit_store(builder, emit_pointer(builder, address), value, count)


@instruction(types.none, Address)
def prefetch(builder: Any, address: Any) -> None:
    """Starts bringing a line into the second-level cache. Any address is harmless."""
    emit_call(
        builder, "llvm.prefetch.p0", ir.VoidType(), emit_pointer(builder, address), *map(INT32, (0, 2, 1))
    )


@instruction(Lanes, types.float32)
def splat(builder: Any, value: Any) -> Any:
    return emit_splat(builder, value)


@instruction(Lanes, Lanes, Lanes, Lanes)
def if_positive(builder: Any, test: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, VECTOR(None)), then, otherwise)


@instruction(Lanes, Lanes, Lanes)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """`b` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@instruction(Lanes, Lanes)
def sqrt(builder: Any, value: Any) -> Any:
    return emit_call(builder, f"llvm.sqrt.v{LANES}f32", VECTOR, value)


@instruction(types.float32, Lanes)
def total(builder: Any, value: Any) -> Any:
    name = f"llvm.vector.reduce.fadd.v{LANES}f32"
    return emit_call(builder, name, FLOAT, FLOAT(-0.0), value, flags=("reassoc",))


@instruction(Lanes, Lanes)
def exp(builder: Any, x: Any) -> Any:
    """For x from -80 to 0, as 2^n e^r with |r| <= ln(2) / 2 and Taylor's series for e^r; error 3e-7."""

    def constant(value: float) -> Any:
        return VECTOR([value] * LANES)

    n = emit_call(builder, f"llvm.rint.v{LANES}f32", VECTOR, builder.fmul(x, constant(1.4426950408889634)))
    r = emit_fma(builder, n, constant(-0.6931471805599453), x)
    series = constant(1 / 720)
    for factorial in (120, 24, 6, 2, 1, 1):
        series = emit_fma(builder, series, r, constant(1 / factorial))
    power = builder.shl(builder.add(builder.fptosi(n, BITS), BITS([127] * LANES)), BITS([23] * LANES))
    return builder.fmul(series, builder.bitcast(power, VECTOR))


def _define(symbol: Any, opcode: str) -> None:
    @type_callable(symbol)
    def _(context: Any) -> Any:
        return lambda a, b: Lanes if a == Lanes and b == Lanes else None

    @lower_builtin(symbol, _LanesType, _LanesType)
    def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, opcode)(*values)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
