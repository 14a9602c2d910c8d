"""The functions and classes that a stored model may name. Opening a file calls no others."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.core import fixed_modes
from trax_ring.core.layer import Layer
from trax_ring.support.config import public_home
from trax_ring.support.recipes import is_factory, recipe_of, recording, set_recipe
from trax_ring.support.types import Builder

ADVICE = (
    "Put @trax_ring.interop.storable on the function that builds the model, or on each function "
    "and Layer class of your own in it, and import them before loading."
)

_storables: dict[str, Any] = {}


def storable(builder: Builder) -> Builder:
    """Lets stored models refer to a function or `Layer` class of your own, by its name.

    A layer that a storable function returns is stored as that call, so it may hold lambdas and
    anything else. The file holds no code: the process that loads it must import the definition.
    """
    if not builder.__name__.isidentifier():
        raise ValueError(f"storable needs a name to store: write {builder.__name__} with def.")

    watched = fixed_modes.watching(builder)

    @functools.wraps(builder)
    def build(*args: Any, **kwargs: Any) -> Any:
        with recording(build, args, kwargs) as recipe:
            built = watched(*args, **kwargs)
        is_new = not any(built is given for given in jax.tree.leaves((args, kwargs)))
        if isinstance(built, Layer) and is_new:
            set_recipe(built, recipe._replace(inner=recipe_of(built)))
        return built

    registered: Any = builder if isinstance(builder, type) else build
    registered._stored_name = f"storable>{builder.__name__}"
    _storables[registered._stored_name] = registered
    return cast(Builder, registered)


def name_of(value: Any, registered: Mapping[str, Any]) -> str | None:
    """The name under which `object_named` finds `value`, if there is one."""
    if name := getattr(value, "__dict__", {}).get("_stored_name"):
        return name
    for name, candidate in (*registered.items(), *_jax_functions().items()):
        if candidate is value:
            return name
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
    # The public package comes first, as its names outlast a move between modules.
    candidates = f"{public_home(module)}.{name}", f"{module}.{name}"
    return next((candidate for candidate in candidates if _is_same(_ours(candidate), value)), None)


def object_named(name: str, find_registered: Callable[[str], Any]) -> Any:
    """A layer class or factory of ours, a function of JAX's, or what the user has registered."""
    found = _storables.get(name) or _jax_functions().get(name) or _ours(name)
    found = found or find_registered(name)
    if found is None:
        raise ValueError(
            f"The stored model needs {name!r}, which is neither a layer of this release nor "
            "registered. Import the module that defines it before loading."
        )
    return found


def _ours(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    if not module.startswith("trax_ring."):
        return None
    try:
        found = getattr(importlib.import_module(module), attribute, None)
    except ModuleNotFoundError:
        return None
    is_layer_class = isinstance(found, type) and issubclass(found, Layer)
    return found if is_layer_class or is_factory(found) else None


def _is_same(ours: Any, value: Any) -> bool:
    """Also for the wrapper or subclass that gin makes for a reference such as `@scope/Relu`."""
    fields = "__module__", "__qualname__"
    return ours is not None and all(getattr(ours, f) == getattr(value, f, None) for f in fields)


@functools.cache
def _jax_functions() -> dict[str, Any]:
    """Activations and element-wise functions: nothing that touches a file."""
    ufuncs = [name for name, function in vars(np).items() if isinstance(function, np.ufunc)]
    return {
        **{
            f"jax.nn.{name}": f
            for name, f in vars(jax.nn).items()
            if callable(f) and name[0] != "_"
        },
        **{f"jax.numpy.{name}": getattr(jnp, name) for name in ufuncs if hasattr(jnp, name)},
    }
