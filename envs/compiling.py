"""numba's compiler, with its results kept on disk wherever there is a place for them."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba


def compile_cached(function: Callable[..., Any], *, nogil: bool = False) -> Any:
    """Compiled on first use. Processes may do so at once, as numba moves each file into place whole."""
    try:
        kernel: Any = numba.njit(cache=True, nogil=nogil, error_model="numpy")(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        _warn_once()
        return numba.njit(nogil=nogil, error_model="numpy")(function)
    if hasattr(kernel, "_cache"):  # it is private to numba
        kernel._cache = _ForgivingCache(kernel._cache)
    return kernel


def inlined(function: Callable[..., Any]) -> Any:
    """A part of other kernels, compiled into each. An ordinary call would count references to its arrays."""
    return numba.njit(inline="always", error_model="numpy")(function)


class _ForgivingCache:
    """Stands before numba's cache. That only saves time, so no fault in it stops a run."""

    def __init__(self, cache: Any) -> None:
        self.cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self.cache, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return self._load(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.cache.flush()  # an empty index, so that the kernel is compiled and saved anew
            return None

    def _load(self, signature: Any, context: Any) -> Any:
        """numba's own method first imports its whole compiler. Compiled code needs only the runtime."""
        try:
            from numba.core.runtime.nrt import rtsys

            rtsys.initialize(context)
            return self.cache._load_overload(signature, context)
        except (ImportError, AttributeError):  # a later numba
            return self.cache.load_overload(signature, context)

    def save_overload(self, *args: Any) -> None:
        try:
            self.cache.save_overload(*args)
        except Exception:  # a full disk, or a damaged index that could not be replaced
            _warn_once()


@cache
def _warn_once() -> None:
    logging.getLogger("covey").warning(
        "compiled code cannot be saved, so every run compiles it again; "
        "name a writable folder for it in the environment variable NUMBA_CACHE_DIR"
    )
