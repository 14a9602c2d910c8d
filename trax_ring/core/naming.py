"""The `name=` that every layer takes, whether or not its constructor mentions it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

from trax_ring.core.info import Node, info_of
from trax_ring.support.recipes import incidental
from trax_ring.support.types import Builder

_NAME = inspect.Parameter(
    "name", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=str | None
)


def taking_name(builder: Builder, give: Callable[[str, Any, list[Any]], Node | None]) -> Builder:
    """`builder` with a keyword `name`, unless it takes one already.

    If a name is passed, the result is `give(name, what builder returned, its arguments)`.
    """
    signature = inspect.signature(builder)
    parameters = list(signature.parameters.values())
    if any(each.name == "name" or each.kind is each.VAR_KEYWORD for each in parameters):
        return builder

    @functools.wraps(builder)
    def build(*args: Any, name: str | None = None, **kwargs: Any) -> Any:
        built = builder(*args, **kwargs)
        return built if name is None else give(name, built, [*args, *kwargs.values()])

    signature = signature.replace(parameters=[*parameters, _NAME])
    for function in (build, inspect.unwrap(builder)):  # Gin reads the innermost one.
        function.__signature__ = signature  # type: ignore[union-attr]
    # A resume compares the names that layers end up with, and older runs lack this argument.
    return incidental("name")(cast(Builder, build))


def is_name(name: object) -> bool:
    """Whether `name` can stand in a path, where digits alone are a position."""
    return isinstance(name, str) and bool(name.strip("0123456789"))


def rename(layer: Node, name: str) -> None:
    """Gives `layer` this name in paths, printouts and errors."""
    if not is_name(name):
        raise ValueError(f'A layer\'s name must be a word, as in name="head"; got {name!r}.')
    info_of(layer).given_name = vars(layer)["_name"] = name
