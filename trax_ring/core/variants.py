"""Running, in another mode, a user's layer whose constructor has acted on its `mode` argument.

Such a layer may keep `self._is_training = mode == "train"`. Building it again in both modes shows
which attributes depend on the mode, and a stand-in with the other mode's values runs in its place.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from trax_ring.core import modes, scopes
from trax_ring.support.config import Recipe

if TYPE_CHECKING:
    from trax_ring.core.layer import Layer

Path = tuple[Any, ...]

_BOOKKEEPING = {
    "_recipe",
    "_stored",
    "_rng_seed",
    "_caller",
    "_cached",
    "_name",
    "_default_mode",
    "_trained_for",
}
_IN_A_LAYER = object()


def runner_of(layer: "Layer") -> "Layer":
    """The layer itself, or its stand-in for the mode in force, which shares its arrays."""
    call = modes.called.value, layer._frozen
    if call == (None, False):
        return layer
    if call not in layer._cached:
        layer._cached[call] = _variant(layer)
    stand_in, changed = layer._cached[call]
    if not changed:
        return layer
    vars(stand_in).update(vars(layer) | changed)
    return stand_in


def _variant(layer: "Layer") -> tuple[Any, dict[str, Any]]:
    """The layer as built in the mode in force, and the attributes in which that one differs."""
    recipe = layer._recipe
    while recipe is not None:
        arguments = _arguments(recipe)
        functions = list(filter(inspect.isfunction, map(_unwrapped, arguments.values())))
        for held in map(_mode_held_by, arguments.values() if layer._is_function else ()):
            if modes.is_mode(held) and modes.in_force(held, layer._frozen) != held:
                raise _refusal(layer, held, "its function holds that mode")
        # Our own layers read the mode as they run, but may have handed it to a user's function.
        may_have_acted = not recipe.builder.__module__.startswith("trax_ring.") or any(
            "mode" in inspect.signature(function).parameters for function in functions
        )
        built_in = arguments.get("mode")
        if may_have_acted and modes.is_mode(built_in):
            mode = modes.in_force(str(built_in), layer._frozen)
            if mode != built_in:
                return _compared(layer, recipe, str(built_in), mode)
        recipe = recipe.inner
    return None, {}


def _compared(layer: "Layer", recipe: Recipe, built_in: str, mode: str) -> tuple[Any, Any]:
    other, same, again = (_rebuilt(recipe, each) for each in (mode, built_in, built_in))
    random_paths = _differences(same, again)
    dependent = _differences(same, other) - random_paths
    names = {path[0] for path in dependent}
    if any(_IN_A_LAYER in path for path in _settings(other) | _settings(same) if path[0] in names):
        raise _refusal(layer, built_in, f"it is made of other layers in {mode!r} mode")
    if altered := names & {path[0] for path in _differences(same, layer)}:
        raise _refusal(layer, built_in, f"its constructor does not give its {min(altered)} again")
    return other, {name: vars(other)[name] for name in names & vars(other).keys()}


def _refusal(layer: "Layer", built_in: str, reason: str) -> ValueError:
    return ValueError(
        f"{layer.name} was built in {built_in!r} mode and cannot run in "
        f"{modes.in_force(built_in, layer._frozen)!r} mode: {reason}. Write a layer that reads "
        "self.mode in forward, or build the model once for each mode."
    )


def _rebuilt(recipe: Recipe, mode: str) -> "Layer":
    args, kwargs = list(recipe.args), dict(recipe.kwargs)
    given = inspect.signature(recipe.builder).bind_partial(*args).arguments
    if "mode" in given:
        args[list(given).index("mode")] = mode
    else:
        kwargs["mode"] = mode
    with scopes.opened(), modes.called(None), jax.ensure_compile_time_eval():
        return recipe.builder(*args, **kwargs)


def _arguments(recipe: Recipe) -> dict[str, Any]:
    """The arguments by name, with the default of `mode`, which may be that of a base class."""
    given = inspect.signature(recipe.builder).bind_partial(*recipe.args).arguments | recipe.kwargs
    for builder in getattr(recipe.builder, "__mro__", [recipe.builder]):
        parameters = inspect.signature(builder).parameters
        if "mode" in parameters:
            return {"mode": parameters["mode"].default} | given
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            break
    return given


def _unwrapped(value: Any) -> Any:
    return value.func if isinstance(value, functools.partial) else value


def _mode_held_by(value: Any) -> Any:
    """The `mode` that a function has bound or closed over, if any."""
    if isinstance(value, functools.partial):
        return value.keywords.get("mode")
    return closure_of(value).get("mode") if inspect.isfunction(value) else None


def closure_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The variables that a function has closed over, by name."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            variables[name] = cell.cell_contents
    return variables


def _differences(a: "Layer", b: "Layer") -> set[Path]:
    return {path for path, _ in _settings(a).items() ^ _settings(b).items()}


def _settings(layer: "Layer") -> dict[Path, Any]:
    """All that the layer's attributes hold, as values that can be compared."""
    own = {name: value for name, value in vars(layer).items() if name not in _BOOKKEEPING}
    return dict(_leaves(own, (), {id(layer)}))


def _leaves(value: Any, path: Path, seen: set[int]) -> Iterator[tuple[Path, Any]]:
    parts: Any = {}
    outline: Any = type(value)
    if isinstance(value, np.ndarray | jax.Array) and not scopes.is_traced(value):
        outline = value.shape, np.asarray(value).tobytes()
    elif isinstance(value, dict | list | tuple):
        parts = value if isinstance(value, dict) else dict(enumerate(value))
    elif inspect.isclass(value) or inspect.ismodule(value):
        outline = value
    elif inspect.ismethod(value):
        outline = value.__func__
    elif not hasattr(value, "__dict__"):
        outline = repr(value)
    elif id(value) not in seen:
        seen.add(id(value))
        if recipe := getattr(value, "_recipe", None):
            # A sublayer sees to its own mode.
            outline, parts = recipe.builder, _arguments(recipe)
            parts = {k: v for k, v in parts.items() if not (k == "mode" and modes.is_mode(v))}
            path += (_IN_A_LAYER,) if hasattr(value, "_stored") else ()
        elif inspect.isfunction(value):
            outline, parts = value.__code__, {"defaults": value.__defaults__, **closure_of(value)}
        elif isinstance(value, functools.partial):
            parts = {"func": value.func, "args": value.args, **value.keywords}
        else:
            parts = vars(value)
    if path:
        yield path, outline
    for key, part in parts.items():
        yield from _leaves(part, (*path, key), seen)
