"""Finds out whether the installed numba and llvmlite can still make covey's kernels."""

import logging
from functools import cache

import llvmlite
import numba
import numpy as np

from .lanes import exp, kernel, load_first, prefetch, splat, sqrt, store_first, total, words, write
from .products import NEVER, ZERO, product
from .sequence import entry_point, play


@kernel
def _sample(first: int, size: int, scratch: int, arguments: int) -> None:
    """Takes every way in which a kernel leans on the compiler: subroutines, loops, masks and LLVM's own."""
    out, x = words(arguments, 0, 2)
    prefetch(x)
    product(out, size, x, size, 1, x, size, size, size, size, ZERO, NEVER, 0)
    row = load_first(x, size)
    store_first(out + size * size, sqrt(exp(splat(0) - row)), size)
    write(out + size * size + size, total(row))


@cache
def kernels_work() -> bool:
    """Whether a sample kernel compiles and agrees with numpy. If not, warns once."""
    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    expected = np.r_[(x @ x).ravel(), np.exp(-x[0] / 2), x[0].sum()]
    found = np.zeros(len(expected), np.float32)
    try:
        code = np.array([entry_point(_sample), len(x), 2, found.ctypes.data // 4, x.ctypes.data // 4])
        play(code.ctypes.data // 4, len(code), 0)
    except Exception as error:  # a changed private part can raise anything
        problem = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
    else:
        if np.allclose(found, expected):
            return True
        problem = "a sample gave wrong numbers"
    logging.getLogger("covey").warning(
        f"covey's kernels do not work with numba {numba.__version__} and llvmlite {llvmlite.__version__} "
        f"({problem}), so it computes in plain torch, several times more slowly; "
        "upgrade covey, or install the numba that its constraints.txt names"
    )
    return False
