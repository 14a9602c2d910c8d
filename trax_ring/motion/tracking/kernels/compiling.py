"""Compiling the kernels once for arrays of every length, and keeping the result on disk."""

import contextlib
import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable)

# Sums may be reordered, which lets them use vector instructions. NaN and infinity keep their rules.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
_EDITION = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def part(function: _Function) -> _Function:
    """Lets kernels call a function. Called from Python, it stays plain Python."""
    return register_jitable(**_OPTIONS)(function)


def kernel(function: _Function) -> _Function:
    """Compiles a function when it is first called. Trouble with the cache only costs time."""
    # Numba would notice a change in the function's own file, but not in those of its parts.
    function.__qualname__ += f"_{_EDITION:x}"
    compiled = _compiler_of(function, cache=True)

    @functools.wraps(function)
    def call(*arguments: object) -> object:
        nonlocal compiled
        try:
            return compiled(*arguments)
        except Exception as error:  # A damaged file can raise anything as it is unpickled.
            types = tuple(map(numba.typeof, arguments))
            if types not in compiled.signatures:
                compiled = _compiled_again(function, types)
            elif not isinstance(error, OSError):  # The kernel ran, and may have changed its arrays.
                raise
        return compiled(*arguments)

    return cast(_Function, call)


def _compiler_of(function: Callable, cache: bool) -> Any:
    try:
        return numba.njit(cache=cache, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder can be written to.
        return numba.njit(nogil=True, **_OPTIONS)(function)


def _compiled_again(function: Callable, types: tuple) -> Any:
    """Replaces what the cache holds for `function`, or does without it if that is not allowed."""
    compiled = _compiler_of(function, cache=True)
    with contextlib.suppress(OSError):
        compiled.recompile()  # which empties the cache's index
        compiled.compile(types)
    return compiled if compiled.signatures else _compiler_of(function, cache=False)
