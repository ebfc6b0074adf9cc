"""How torch code calls a kernel: when one applies, a tensor's address, and the use of further cores."""

import ctypes
import struct
import sys
import threading
from array import array
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from .trial import kernels_work

# Waking a thread costs about as much as this many multiply-adds.
_WORTH_A_THREAD = 8_000_000


class Recording(Protocol):
    def add(self, step: Callable[[], object]) -> None: ...


class _Mode(threading.local):
    def __init__(self) -> None:
        self.fused = True
        self.taped = False
        self.bf16 = False
        self.threads = 1
        self.pool: ThreadPoolExecutor | None = None
        self.recording: Recording | None = None  # a tape that is being made


class _Scratch(threading.local):
    """Each thread's working memory for kernels, which stays in its cache."""

    floats = start = 0

    def address(self, floats: int) -> int:
        if floats > self.floats:
            self.memory = np.zeros(floats + 16, np.float32)
            self.floats = floats
            self.start = (self.memory.ctypes.data // 4 + 15) // 16 * 16  # on a cache line
        return self.start


mode = _Mode()
_scratch = _Scratch()


@contextmanager
def computing(
    *, fused: bool = True, taped: bool = True, bf16: bool = False, threads: int = 1
) -> Iterator[None]:
    """Choose how the code inside computes. `fused=False` is plain torch, which other devices always use."""
    fused = fused and kernels_work()
    before = dict(vars(mode))
    torch_threads = torch.get_num_threads()
    # torch's own threads wait by spinning, which is many times slower than one thread if a core is busy.
    torch.set_num_threads(1 if fused else threads)
    with ThreadPoolExecutor(max(1, threads - 1)) as pool:
        vars(mode).update(fused=fused, taped=fused and taped, bf16=bf16, threads=threads, pool=pool)
        try:
            yield
        finally:
            vars(mode).update(before)
            torch.set_num_threads(torch_threads)


def keep_freed_memory() -> None:
    """Stop glibc from handing an update's buffers back to the system, only to fault them in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(-1, 128 << 20)  # M_TRIM_THRESHOLD
        mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD


def applies(tensor: Tensor) -> bool:
    return mode.fused and tensor.is_cpu and tensor.dtype is torch.float32 and kernels_work()


def address(tensor: Tensor | None) -> int:
    """Where a dense float32 tensor starts, counted in floats; 0 for None."""
    if tensor is None:
        return 0
    if tensor.dtype is not torch.float32 or not tensor.is_contiguous():
        raise TypeError(f"a kernel needs dense float32, not {tensor.dtype} with strides {tensor.stride()}")
    return tensor.data_ptr() >> 2


def scratch_address(floats: int) -> int:
    return _scratch.address(floats)


def start_of(words: "array[int]") -> int:
    return words.buffer_info()[0] >> 2


class Launch(NamedTuple):
    """A call of a kernel, shared out in `parts` among threads."""

    kernel: Callable[[int, int, int, int], None]
    tasks: int
    parts: int
    scratch: int
    arguments: "array[int]"

    def __call__(self) -> None:
        if self.parts < 2 or mode.pool is None:
            return self._part(0, self.tasks)
        mine, *others = pairwise(self.tasks * index // self.parts for index in range(self.parts + 1))
        futures = [mode.pool.submit(self._part, *span) for span in others]
        try:
            self._part(*mine)
        finally:  # no thread may outlive the tensors it writes to
            for future, span in zip(futures, others, strict=True):
                if future.cancel():  # its core is busy
                    self._part(*span)
                else:
                    future.result()

    def _part(self, first: int, last: int) -> None:
        self.kernel(first, last, _scratch.address(self.scratch), start_of(self.arguments))


def run(kernel: Callable[..., None], tasks: int, work: int, scratch: int, *arguments: float) -> None:
    """Has `kernel` do `tasks` independent tasks, now and whenever a tape that is being made is replayed.

    `work` is their multiply-adds in all, and `scratch` the floats of working memory that a call needs.
    """
    codes = "".join(["d" if isinstance(argument, float) else "q" for argument in arguments])
    parts = min(mode.threads, tasks, work // _WORTH_A_THREAD)
    launch = Launch(kernel, tasks, parts, scratch, array("q", struct.pack(codes, *arguments)))
    if mode.recording is not None:
        mode.recording.add(launch)
    launch()
