"""Records a function of tensors once, and replays its arithmetic: the CPU's counterpart of a CUDA graph.

A small update is mostly overhead: Python, autograd, views and allocations. A tape keeps only what computes,
each step writing to a fixed buffer. Most of torch's operations become kernels, which compiled code calls
one after another. They already do so while the tape is made, so that every call gives the same bits.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ..kernels.calling import mode
from .lowering import lower
from .program import Program

aten = torch.ops.aten

_ONLY_ALLOCATE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_CONSTANT = {"arange", "eye", "lift_fresh", "new_zeros", "ones_like", "scalar_tensor", "zeros", "zeros_like"}
_COPY = {"clone", "_to_copy"}
# The same draws, by methods that take a third of the time to call.
_DRAWS = {aten.rand.generator: Tensor.uniform_, aten.randn.generator: Tensor.normal_}
# Implied by the tensor that an operation writes to.
_OPTIONS = {"dtype", "layout", "device", "pin_memory"}
# A tape serves one set of input shapes. The oldest make way once there are more than this many,
_MOST_TAPES = 4
# if they also take more than this many bytes.
_MOST_BYTES = 32 << 20


class _Recording(Program):
    """It may be repeated for as long as all its `conditions` hold."""

    def __init__(self) -> None:
        super().__init__()
        self.conditions: dict[Callable[[], bool], None] = {}
        self.abandoned = False
        self.watching = ExitStack()


def call_on_tape(function: Callable[..., object], *arguments: object) -> None:
    """Now, and whenever a tape that is being made is replayed."""
    if mode.recording is not None:
        mode.recording.add(partial(function, *arguments))
    function(*arguments)


def replay_only_while(condition: Callable[[], bool]) -> None:
    """If a tape is being made, it will be passed over whenever `condition()` is false."""
    if not condition():
        abandon_recording()
    elif isinstance(mode.recording, _Recording):
        mode.recording.conditions[condition] = None


def abandon_recording() -> None:
    """If a tape is being made, its function finishes as plain torch, and the tape is never replayed."""
    if isinstance(mode.recording, _Recording):
        mode.recording.abandoned = True
        mode.recording.watching.close()


@contextmanager
def off_the_record() -> Iterator[None]:
    """A tape that is being made does not see the code inside."""
    recording = mode.recording
    mode.recording = None
    try:
        with _disable_current_modes():
            yield
    finally:
        mode.recording = recording


class Tapes:
    """The recordings of one function, which must keep its state in tensors that it changes in place, and must
    not branch on their values. They are used inside `computing()`, on the CPU."""

    def __init__(self) -> None:
        self.tapes: dict[Hashable, _Tape] = {}

    def call(self, function: Callable[..., Any], inputs: Sequence[Any], variant: Hashable = None) -> Any:
        """`function(*inputs)`, good until the next call. `variant` tells apart functions that differ.

        An input after the first may be None. The function gets an array as a tensor.
        """
        if not (mode.taped and getattr(inputs[0], "is_cpu", True)) or mode.recording is not None:
            return function(*map(_as_tensor, inputs))
        key = (variant, mode.bf16, mode.threads, *[None if x is None else x.shape for x in inputs])
        if (tape := self.tapes.get(key)) and tape.is_valid():
            return tape.replay(inputs)
        # Never a plain call, which would round in another way than a recording does after a resume.
        self.tapes.pop(key, None)
        while len(self.tapes) >= _MOST_TAPES and sum(t.size for t in self.tapes.values()) > _MOST_BYTES:
            del self.tapes[next(iter(self.tapes))]
        self.tapes[key] = tape = _Tape(function, list(map(_as_tensor, inputs)))
        return tape.result


def _as_tensor(x: Any) -> Any:
    return torch.from_numpy(x) if isinstance(x, np.ndarray) else x


class _Tape:
    def __init__(self, function: Callable[..., Any], inputs: Sequence[Tensor | None]) -> None:
        recorder = _Recorder()
        self.program = program = recorder.program
        self.memory = recorder.blocks
        self.outside = recorder.outside
        with torch.inference_mode(False):
            fixed = [None if x is None else x.clone(memory_format=torch.contiguous_format) for x in inputs]
            self.places: list[Any] = [
                (None, None) if x is None else (x.detach(), x.numpy(force=True)) for x in fixed
            ]
            mode.recording = program
            try:
                with program.watching:
                    program.watching.enter_context(recorder)
                    self.result = function(*fixed)
            finally:
                mode.recording = None
        blocks = sum(block.nbytes for block in self.memory.values())
        self.size = blocks + sum(x.nbytes for x in fixed if x is not None)

    def is_valid(self) -> bool:
        return not self.program.abandoned and all(condition() for condition in self.program.conditions)

    def replay(self, inputs: Sequence[Any]) -> Any:
        for (tensor, array), given in zip(self.places, inputs, strict=True):
            if isinstance(given, np.ndarray):
                array[...] = given
            elif given is not None:
                tensor.copy_(given)
        self.program.run()
        return self.result


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.program = _Recording()
        self.outside: list[Any] = []  # what kernels know by address alone, and so must not be freed
        self.blocks: dict[int, np.ndarray] = {}  # by address
        self.free: dict[int, list[np.ndarray]] = defaultdict(list)  # by size

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would spend seconds importing torch's compiler

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        if func._schema.is_mutable:
            changed = args[0] if args else None
            if isinstance(changed, Tensor) and self._lowered(func, args, kwargs, [changed]):
                return changed
            self.program.add(self._bound(func, args, kwargs))
            return func(*args, **kwargs)
        result: Any = func(*args, **kwargs)
        results: list[Any] = list(result) if isinstance(result, tuple | list) else [result]
        if not all(isinstance(x, Tensor | None) for x in results):
            raise RuntimeError(f"{func} hands a tensor's value to Python, which a tape cannot repeat")
        if name == "lift_fresh":  # of `torch.tensor(0.0)`, which may then be changed in place
            result = results[0].clone()
        elif func.is_view or name == "_unsafe_view" or result is None:
            return result
        results = [x if x is None else self._moved_in(x) for x in results]
        if name in _CONSTANT:
            self._copy(results[0], cast(Tensor, result))
        elif name in _ONLY_ALLOCATE or (
            all(x is not None for x in results) and self._lowered(func, args, kwargs, results)
        ):
            pass
        elif name in _COPY:
            self._copy(results[0], args[0])
        else:
            self.program.add(self._writing(func, args, kwargs, self._kept(results)))
        return results[0] if isinstance(result, Tensor) else type(result)(results)

    def _lowered(self, func: OpOverload, args: Any, kwargs: dict[str, Any], outs: list[Tensor]) -> bool:
        if done := lower(func, args, kwargs, outs, self._temporary):
            self.outside.append(self._kept([args, list(kwargs.values())]))
        return done

    def _copy(self, out: Tensor, x: Tensor) -> None:
        if not self._lowered(aten.copy_.default, (out, x), {}, [out]):
            self.program.add(partial(Tensor.copy_, self._kept(out), self._kept(x)))

    def _temporary(self, shape: Sequence[int]) -> Tensor:
        return self._moved_in(torch.empty(shape, dtype=torch.float32, device="cpu"))

    def _moved_in(self, x: Tensor) -> Tensor:
        """A copy in the tape's memory. Its block serves again once the function has let go of it, so a tape
        takes no more memory or cache than a plain call."""
        size = x.untyped_storage().nbytes()
        if not size:
            return x
        if self.free[size]:
            block = self.free[size].pop()
        else:
            block = torch.empty(size, dtype=torch.uint8, device="cpu").numpy()
            self.blocks[block.ctypes.data] = block
        lease = block[:]
        weakref.finalize(lease, self.free[size].append, block).atexit = False
        return _over(lease, x).copy_(x)

    def _kept(self, value: Any) -> Any:
        """What the tape holds of a tensor must not count as a use of its block."""
        if isinstance(value, list | tuple):
            return [self._kept(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        block = self.blocks.get(value.untyped_storage().data_ptr())
        return value.detach() if block is None else _over(block, value)

    def _bound(self, func: OpOverload, args: Any, kwargs: dict[str, Any]) -> Callable[[], object]:
        args = self._kept(args)
        floating = bool(args) and isinstance(args[0], Tensor) and args[0].is_floating_point()
        for index, (parameter, value) in enumerate(zip(func._schema.arguments, args, strict=False)):
            # torch would make a tensor of the number, and convert that, at every call.
            if floating and isinstance(value, int | float) and str(parameter.type) == "Tensor":
                args[index] = args[0].new_tensor(value)
        return partial(func._op, *args, **{key: self._kept(value) for key, value in kwargs.items()})

    def _writing(
        self, func: OpOverload, args: Any, kwargs: dict[str, Any], outs: list[Tensor | None]
    ) -> Callable[[], object]:
        if func in _DRAWS:
            return partial(_DRAWS[func], outs[0], generator=kwargs["generator"])
        if all(out is not None for out in outs) and (found := _out_variant(func)):
            variant, taken, out_names = found
            given = {key: value for key, value in kwargs.items() if key in taken}
            return self._bound(variant, args, given | dict(zip(out_names, outs, strict=True)))
        call = self._bound(func, args, kwargs)

        def compute_and_copy() -> None:
            values: Any = call()
            for out, value in zip(outs, [values] if isinstance(values, Tensor) else values, strict=True):
                if out is not None:  # a gradient that nobody wanted
                    out.copy_(value)

        return compute_and_copy


def _over(memory: np.ndarray, like: Tensor) -> Tensor:
    storage = torch.from_numpy(memory).untyped_storage()
    return like.new_empty(0).set_(storage, like.storage_offset(), like.shape, like.stride())


@cache
def _out_variant(func: OpOverload) -> tuple[OpOverload, set[str], list[str]] | None:
    """The overload that takes the same arguments and writes to given tensors, and the names of both."""

    def signature(arguments: Any) -> list[tuple[str, str]]:
        return [
            (a.name, str(a.type))
            for a in arguments
            if not (a.is_out or (a.kwarg_only and a.name in _OPTIONS))
        ]

    for overload in func.overloadpacket.overloads():
        variant = getattr(func.overloadpacket, overload)
        arguments = variant._schema.arguments
        outs = [a.name for a in arguments if a.is_out and str(a.type) == "Tensor"]
        # A generated overload only computes and copies, and some drop the arguments' dtype on the way.
        written = len(outs) == len(func._schema.returns) and torch.Tag.generated not in variant.tags
        if written and signature(arguments) == signature(func._schema.arguments):
            return variant, {a.name for a in arguments}, outs
    return None
