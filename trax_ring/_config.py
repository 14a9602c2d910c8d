"""Registration with gin, and a record of the call that built an object."""

import contextlib
import functools
import importlib.util  # noqa: F401  (gin uses it without importing it)
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import gin

Builder = TypeVar("Builder", bound=Callable[..., Any])


class Recipe(NamedTuple):
    """A call that builds an object again: what lets a model be stored without pickled code."""

    builder: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inner: "Recipe | None" = None
    """The call inside `builder` whose result it returned."""


def configurable(builder: Builder) -> Builder:
    """Registers a class or function with gin under its public package, e.g. `trax_ring.layers`."""
    parts = builder.__module__.split(".")
    depth = 3 if parts[1] == "supervised" else 2
    return cast(Builder, gin.configurable(builder, module=".".join(parts[:depth])))


def standing_in_for(original: Callable[..., Any]) -> Callable[[Builder], Builder]:
    """`functools.wraps`, plus the signature, since gin does not look behind a wrapper for it."""

    def decorate(wrapper: Builder) -> Builder:
        functools.update_wrapper(wrapper, original)
        wrapper.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
        return wrapper

    return decorate


def factory(function: Builder) -> Builder:
    """`configurable` for a function that builds a layer or an initializer; records its recipe."""

    @standing_in_for(function)
    def build(*args: Any, **kwargs: Any) -> Any:
        built = function(*args, **kwargs)
        # An argument that is handed back, as by `Branch(layer)`, keeps its own recipe.
        if not any(built is given for given in (*args, *kwargs.values())):
            built._recipe = Recipe(registered, args, kwargs, getattr(built, "_recipe", None))
        return built

    build._is_factory = True  # type: ignore[attr-defined]
    registered = configurable(build)
    return cast(Builder, registered)


@contextlib.contextmanager
def bindings_set_aside() -> Iterator[None]:
    """Runs a block from an empty gin configuration, then puts the user's back."""
    # gin's public interface can clear its configuration, but not restore it.
    stores: list[Any] = [gin.config._CONFIG, gin.config._OPERATIVE_CONFIG, gin.config._IMPORTS]
    saved = [store.copy() for store in stores]
    for store in stores:
        store.clear()
    try:
        with gin.unlock_config():
            yield
    finally:
        for store, contents in zip(stores, saved, strict=True):
            store.clear()
            store.update(contents)
