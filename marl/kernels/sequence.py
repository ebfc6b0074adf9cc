# pyright: basic, reportCallIssue=false, reportArgumentType=false
"""Calls kernels one after another from compiled code, with no Python between them."""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types

from .lanes import INT64, Address, Count, instruction, kernel, words


@cache
def entry_point(compiled: Any) -> int:
    """Where the machine code of a `kernel(first, last, scratch, arguments)` starts, as a C function."""
    signature = (types.int64,) * 4
    compiled.compile(signature)
    return types.CompileResultWAP(compiled.overloads[signature]).__wrapper_address__()


@instruction(types.none, Count, Count, Address, Address)
def _call(builder: Any, entry: Any, tasks: Any, scratch: Any, arguments: Any) -> None:
    function = builder.inttoptr(entry, ir.FunctionType(ir.VoidType(), [INT64] * 4).as_pointer())
    builder.call(function, [INT64(0), tasks, scratch, arguments])


@kernel
def play(code: int, length: int, scratch: int) -> None:
    """`length` words hold each call: its `entry_point`, its tasks, how many arguments, and those."""
    at = 0
    while at < length:
        entry, tasks, count = words(code, at, 3)
        _call(entry, tasks, scratch, code + 2 * (at + 3))
        at += 3 + count
