"""Real Trax (the extra `trax`), imported so that it can live beside this package."""

import importlib
from types import ModuleType
from typing import Any
from unittest import mock

import gin

from trax_ring._extras import import_extra

__all__ = ["import_trax"]


def import_trax(*submodules: str) -> ModuleType:
    """Imports real Trax without registering its names with gin, and returns the package.

    Both packages define `train`, `MLP`, `Adam` and so on, so after a plain `import trax` gin
    refuses a binding such as `train.steps` as ambiguous. Call this first; later imports of Trax
    then find it loaded. Whatever was imported before stays registered.

    Args:
      *submodules: Parts that `import trax` leaves out and that you need too, such as `"rl"`.
    """
    with mock.patch.multiple(
        gin, configurable=_unregistered, external_configurable=_unregistered, register=_unregistered
    ):
        trax = import_extra("trax", "trax")
        for name in submodules:
            importlib.import_module(f"trax.{name}")
    return trax


def _unregistered(target: Any = None, *_: Any, **__: Any) -> Any:
    """Stands in for gin's decorators, used bare or with arguments."""
    return target if callable(target) else _unregistered
