"""A model as JSON: the calls that built it, from which it is built again without pickled code.

A description is `{"version", "calls", "value", "frozen", "frozen_arrays"}`. Each call names its
builder, and its arguments refer to earlier calls by number, so a shared layer is built once.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gin
import jax
import numpy as np

from trax_ring.core import stored_names
from trax_ring.core.freezing import freeze, unfreeze
from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.core.trees import walk
from trax_ring.shapes import ShapeDtype
from trax_ring.support.checks import check_format_version
from trax_ring.support.gin_state import bindings_set_aside
from trax_ring.support.recipes import Recipe, recipe_of, settings_of

FORMAT_VERSION = 1

Json = Any
Finder = Callable[[str], Any]
_PLAIN = (type(None), bool, int, float, str)


def describe(value: Any, registered: Mapping[str, Any]) -> dict[str, Json]:
    """Describes a layer, or any argument of one. `registered` names the user's own objects."""
    writer = _Writer(registered)
    description = {"version": FORMAT_VERSION, "value": writer.encode(value), "calls": writer.calls}
    if isinstance(value, Layer):
        description["frozen"] = list(_frozen_paths(value))
        description["frozen_arrays"] = [sorted(info_of(part).frozen_arrays) for part in walk(value)]
        _check_rebuilt(value, description, registered.get)
    return description


def rebuild(description: Mapping[str, Json], find_registered: Finder) -> Any:
    """Undoes `describe`. A layer comes back without weights."""
    check_format_version("This model", description["version"], FORMAT_VERSION)
    built: list[Any] = []

    def decode(stored: Json) -> Any:
        match stored:
            case {"call": number}:
                return built[number]
            case {"name": name}:
                return stored_names.object_named(name, find_registered)
            case {"tuple": items}:
                return tuple(map(decode, items))
            case {"dict": pairs}:
                return dict(map(decode, pairs))
            case {"array": values, "dtype": dtype}:
                return np.array(values, dtype)[()]
            case {"shape": shape, "dtype": dtype}:
                return ShapeDtype(shape, np.dtype(dtype))
            case {"dtype": dtype}:
                return np.dtype(dtype)
            case {"partial": function, "args": args, "kwargs": kwargs}:
                return functools.partial(decode(function), *decode(args), **decode(kwargs))
            case [*items]:
                return list(map(decode, items))
        return stored

    with bindings_set_aside():
        for call in description["calls"]:
            builder = stored_names.object_named(call["builder"], find_registered)
            gin.clear_config()
            for parameter, bound in decode(call["bindings"]).items():
                gin.bind_parameter(parameter, bound)
            built.append(builder(*decode(call["args"]), **decode(call["kwargs"])))
    value = decode(description["value"])
    if "frozen" in description:
        unfreeze(value)
        for path in description["frozen"]:
            freeze(functools.reduce(lambda layer, i: layer.sublayers[i], path, value))
        for part, names in zip(walk(value), description.get("frozen_arrays", ()), strict=False):
            info_of(part).frozen_arrays = frozenset(names)
    return value


class _Writer:
    """Encodes values, and lists the calls behind them in an order in which they can be made."""

    def __init__(self, registered: Mapping[str, Any]) -> None:
        self.calls: list[Json] = []
        self._registered = registered
        self._numbers: dict[int, int] = {}

    def encode(self, value: Any, owner: Any = None) -> Json:
        """`owner` is the layer that was given `value`, for the error message."""
        encode = functools.partial(self.encode, owner=owner)
        if type(value) in _PLAIN:
            return value
        if isinstance(value, str):
            return str(value)
        if type(value) is list:
            return list(map(encode, value))
        if type(value) in (tuple, range):
            return {"tuple": list(map(encode, value))}
        if type(value) is dict:
            return {"dict": [encode(list(pair)) for pair in value.items()]}
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return {"array": np.asarray(value).tolist(), "dtype": value.dtype.name}
        if isinstance(value, ShapeDtype):
            return {"shape": list(value.shape), "dtype": np.dtype(value.dtype).name}
        if _is_dtype(value):
            return {"dtype": np.dtype(value).name}
        if isinstance(value, functools.partial):
            arguments = {"args": encode(value.args), "kwargs": encode(value.keywords)}
            return {"partial": encode(value.func), **arguments}
        if recipe := recipe_of(value):
            owner = value if isinstance(value, Layer) else owner
            return {"call": self._number_of(value, recipe, owner)}
        return {"name": self._name_of(value, owner)}

    def _number_of(self, built: Any, recipe: Recipe, owner: Any) -> int:
        if id(built) not in self._numbers:
            call = {
                "builder": self._name_of(recipe.builder, owner),
                "args": self.encode(list(recipe.args), owner),
                "kwargs": self.encode(recipe.kwargs, owner),
                "bindings": self.encode(dict(recipe.bindings or {}), owner),
            }
            self._numbers[id(built)] = len(self.calls)
            self.calls.append(call)
        return self._numbers[id(built)]

    def _name_of(self, value: Any, owner: Any) -> str:
        if name := stored_names.name_of(value, self._registered):
            return name
        what = getattr(value, "__qualname__", f"an object of type {type(value).__name__}")
        where = ""
        if owner is not None:
            where = f" in the layer {owner.name}"
            if line := info_of(owner).built_at:
                where += f" ({line.filename}, line {line.lineno})"
        raise ValueError(
            f"Cannot store {what}{where}: a stored model holds no code. {stored_names.ADVICE}"
        )


def _check_rebuilt(model: Layer, description: Mapping[str, Json], find: Finder) -> None:
    """Refuses a description that would not give `model` back, before it replaces any file."""
    advice = (
        f"Cannot store {model.name}: the recorded calls do not build it again. Pass what gin or a "
        "later change gave it as arguments instead."
    )
    try:
        rebuilt = rebuild(description, find)
    except (TypeError, RuntimeError) as error:  # what a missing required argument raises
        raise ValueError(advice) from error
    if _parts(rebuilt) != _parts(model):
        raise ValueError(advice)
    if _sharing(rebuilt) != _sharing(model):
        raise ValueError(
            f"Cannot store {model.name}: a layer was taken out of one of its parts and used "
            f"again, or put in afterwards. {stored_names.ADVICE}"
        )


def _parts(model: Layer) -> list[tuple[str, dict[str, str]]]:
    return [(layer.name, settings_of(layer)) for layer in walk(model)]


def _is_dtype(value: Any) -> bool:
    is_scalar_type = isinstance(value, type) and (
        value in (bool, int, float) or issubclass(value, np.generic) or "dtype" in vars(value)
    )
    return is_scalar_type or isinstance(value, np.dtype)


def _frozen_paths(layer: Layer) -> Iterator[list[int]]:
    """The sublayer indices that lead to each part that is frozen throughout."""
    if all(info_of(part).is_frozen for part in walk(layer)):
        yield []
        return
    for i, sublayer in enumerate(layer.sublayers):
        yield from ([i, *path] for path in _frozen_paths(sublayer))


def _sharing(layer: Layer) -> list[int]:
    """For each layer of the tree, where it first occurs."""
    first: dict[int, int] = {}
    return [first.setdefault(id(part), i) for i, part in enumerate(walk(layer))]
