"""The call that built an object, recorded while it is built.

This one record serves to store a model without pickled code, to build it again, and to tell
whether a checkpoint is of the same run.
"""

import contextlib
import contextvars
import copy
import dataclasses
import enum
import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import gin
import jax
import numpy as np

from trax_ring.support.config import configurable, public_home, standing_in_for
from trax_ring.support.types import Builder

# The `bindings` of the calls that are under way in this thread, outermost first.
_under_way: contextvars.ContextVar[tuple[dict[str, Any], ...]] = contextvars.ContextVar(
    "calls under way", default=()
)


class Recipe(NamedTuple):
    """A call that builds an object again. `kwargs` includes what gin supplied."""

    builder: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inner: "Recipe | None" = None
    """The call inside `builder` whose result it returned."""
    bindings: Mapping[str, Any] | None = None
    """The gin bindings that reached the calls inside `builder`."""

    def arguments(self) -> dict[str, Any]:
        """The arguments by name, with the defaults of those that were left out."""
        try:
            call = inspect.signature(self.builder).bind_partial(*self.args, **self.kwargs)
        except (TypeError, ValueError):  # A decorator hides the true signature.
            return dict(self.kwargs)
        call.apply_defaults()
        named = [p.name for p in call.signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        return {name: call.arguments.get(name) for name in named} | self.kwargs


class Recorded:
    """A base class whose instances remember the arguments that they were built with."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        source = next(base for base in cls.__mro__ if "__init__" in vars(base))
        if source is object or (source is not cls and issubclass(source, Recorded)):
            return  # which also lets `dataclass` add its own constructor
        construct = vars(source)["__init__"]

        @standing_in_for(cls.__init__)
        def init(self: Recorded, *args: Any, **kwargs: Any) -> None:
            _note_bindings(cls, kwargs)
            if "__recipe__" in vars(self):  # A subclass is calling its base.
                return construct.__get__(self)(*args, **kwargs)
            with recording(type(self), args, kwargs) as recipe:
                set_recipe(self, recipe)
                return construct.__get__(self)(*args, **kwargs)

        cls.__init__ = init  # type: ignore[method-assign, assignment]


def recipe_of(thing: Any) -> Recipe | None:
    """The outermost call that built `thing`, if it was recorded."""
    recipe = getattr(thing, "__recipe__", None)
    return recipe_from_fields(thing) if recipe is None and isinstance(thing, Recorded) else recipe


def recipe_from_fields(thing: Any) -> Recipe | None:
    """The call that builds `thing` again, if it is an instance of a dataclass."""
    if not dataclasses.is_dataclass(thing) or isinstance(thing, type):
        return None
    fields = [field.name for field in dataclasses.fields(thing) if field.init]
    return Recipe(type(thing), (), {name: getattr(thing, name, None) for name in fields})


def are_built_alike(a: Any, b: Any) -> bool:
    """Whether these are one object, equal plain values, or the results of equal calls."""
    if (first := recipe_of(a)) and (second := recipe_of(b)) and a is not b:
        calls: Any = [jax.tree.flatten((r.builder, r.arguments())) for r in (first, second)]
        (ours, structure), (theirs, other) = calls
        return structure == other and all(map(are_built_alike, ours, theirs))
    return a is b or (isinstance(a, str | int | float) and type(a) is type(b) and a == b)


def set_recipe(thing: Any, recipe: Recipe | None) -> None:
    """Declares that `recipe` builds `thing`."""
    vars(thing)["__recipe__"] = recipe


@contextlib.contextmanager
def recording(
    builder: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[Recipe]:
    """Gives the recipe of a call, which collects the bindings that reach calls in the block."""
    bindings: dict[str, Any] = {}
    token = _under_way.set((*_under_way.get(), bindings))
    try:
        yield Recipe(builder, args, kwargs, None, bindings)
    finally:
        _under_way.reset(token)


def recorded(function: Builder) -> Builder:
    """`configurable` for a function that builds something, such as a layer; records its recipe."""

    @standing_in_for(function)
    def build(*args: Any, **kwargs: Any) -> Any:
        _note_bindings(registered, kwargs)
        with recording(registered, args, kwargs) as recipe:
            built = function(*args, **kwargs)
        # An argument that is handed back, as by `Branch(layer)`, keeps its own recipe.
        if not any(built is given for given in (*args, *kwargs.values())):
            set_recipe(built, recipe._replace(inner=recipe_of(built)))
        return built

    build._is_factory = True  # type: ignore[attr-defined]
    registered = configurable(build)
    return cast(Builder, registered)


def is_factory(builder: object) -> bool:
    """Whether `builder` was declared with `recorded`."""
    return getattr(builder, "_is_factory", False)


def incidental(*names: str) -> Callable[[Builder], Builder]:
    """Declares arguments that a resume may change, since they do not alter what is computed.

    On a class, this holds for its subclasses too, and for functions that return an instance.
    """

    def declare(builder: Builder) -> Builder:
        builder.__incidental__ = (*_incidental_of(builder), *names)  # type: ignore[attr-defined]
        return builder

    return declare


def calls_of(thing: Any) -> Iterator[Recipe]:
    """The calls that returned `thing`, outermost first."""
    recipe = recipe_of(thing)
    while recipe is not None:
        yield recipe
        recipe = recipe.inner


def essential_arguments(thing: Any, recipe: Recipe) -> dict[str, Any]:
    """The arguments of one of the calls behind `thing`, without the incidental ones."""
    left_out = {*_incidental_of(type(thing)), *_incidental_of(recipe.builder)}
    return {name: value for name, value in recipe.arguments().items() if name not in left_out}


def settings_of(thing: Any) -> dict[str, str]:
    """The plain values that `thing` was built with, as text that is the same in every process."""
    settings: dict[str, str] = {}
    for recipe in calls_of(thing):
        settings = as_texts(essential_arguments(thing, recipe)) | settings
    return settings


def as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Those of `values` that are numbers, words, or sequences of such."""
    return {name: text for name, value in values.items() if (text := _text(value))}


def is_ours(code: Any) -> bool:
    """Whether a function or class is part of this package."""
    return str(getattr(code, "__module__", "")).startswith("trax_ring.")


def _incidental_of(builder: Any) -> tuple[str, ...]:
    return getattr(builder, "__incidental__", ())


def _text(value: Any) -> str | None:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if value is None or isinstance(value, bool):
        return str(value)
    if isinstance(value, numbers.Real):
        return f"{float(value):.7g}"
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, str):
        return None if set(value) & set("./\\") else repr(value)  # A file may have moved.
    if isinstance(value, tuple | list | range):
        items = [_text(item) for item in value]
        return None if None in items or not items else f"({', '.join(map(str, items))})"
    return None


def _note_bindings(builder: Callable[..., Any], kwargs: Mapping[str, Any]) -> None:
    """Adds gin's bindings for this call to the recipes of the calls around it."""
    if not kwargs or not (around := _under_way.get()):
        return
    try:
        bound = gin.get_bindings(builder, resolve_references=False)
    except ValueError:  # gin does not know it
        return
    module = f"{public_home(builder.__module__)}." if is_ours(builder) else ""
    for name in filter(kwargs.__contains__, bound):
        key = f"{module}{builder.__name__}.{name}"
        # `kwargs` may hold the caller's value instead of gin's. Copying resolves references.
        value = around[0][key] if key in around[0] else copy.deepcopy(bound[name])
        for bindings in around:
            bindings[key] = value
