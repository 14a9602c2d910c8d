"""Gin adds a note and its own frames to each error. Whoever has bound nothing is spared them."""

import functools
import re
from collections.abc import Callable
from typing import Any, Self, cast

import wrapt

from trax_ring.support import gin_state
from trax_ring.support.types import Builder

_UNBOUND = re.compile(r"Required bindings for `(\S+)` not .*?\['(\w+)'")


def with_plain_errors(registered: Builder) -> Builder:
    """A class or function that gin has registered, and still knows."""
    if not isinstance(registered, type):
        return cast(Builder, _Function(registered))
    construct = vars(registered)["__init__"]
    init = functools.wraps(construct)(lambda *args, **kwargs: _call(construct, args, kwargs))
    registered.__init__ = init  # type: ignore[misc]
    return cast(Builder, registered)


class _Function(wrapt.ObjectProxy):
    """It equals the function, as `gin.get_bindings` demands, and is copied and pickled like one."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _call(self.__wrapped__, args, kwargs)

    def __deepcopy__(self, _: object = None) -> Self:
        return self

    __copy__ = __deepcopy__

    def __reduce_ex__(self, _: object) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if gin_state.is_in_use():
            raise
        plain = _without_gin(error)
    raise plain


def _without_gin(error: Exception) -> BaseException:
    if unbound := _UNBOUND.match(str(error)):
        return TypeError(f"{unbound[1]} needs the argument {unbound[2]!r}.")
    original = error.__context__
    # Gin raises a subclass of the original, whose traceback starts in gin's own frame.
    if original and type(original) in type(error).__bases__ and original.__traceback__:
        return original.with_traceback(original.__traceback__.tb_next)
    return error
