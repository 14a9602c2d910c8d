"""Registration with gin, and a record of the call that built an object."""

import functools
import importlib.util  # noqa: F401  (gin uses it without importing it)
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import gin

Builder = TypeVar("Builder", bound=Callable[..., Any])


class Recipe(NamedTuple):
    """A call that builds an object again: what lets a model be stored without pickled code."""

    builder: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def configurable(builder: Builder) -> Builder:
    """Registers a class or function with gin under its public package, e.g. `trax_ring.layers`."""
    parts = builder.__module__.split(".")
    depth = 3 if parts[1] == "supervised" else 2
    return cast(Builder, gin.configurable(builder, module=".".join(parts[:depth])))


def factory(function: Builder) -> Builder:
    """`configurable` for a function that builds a layer or an initializer; records its recipe."""

    @functools.wraps(function)
    def build(*args: Any, **kwargs: Any) -> Any:
        built = function(*args, **kwargs)
        # An argument that is handed back, as by `Branch(layer)`, keeps its own recipe.
        if not any(built is given for given in (*args, *kwargs.values())):
            built._recipe = Recipe(registered, args, kwargs)
        return built

    registered = configurable(build)
    return cast(Builder, registered)
