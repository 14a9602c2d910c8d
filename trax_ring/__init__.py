"""Layer combinators in Trax's style, on current JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from trax_ring.interop._keras_hook import announce_to_keras

if TYPE_CHECKING:
    from trax_ring import data, fastmath, layers, models, optimizers, shapes, supervised

__version__ = "0.1.0"

__all__ = ["data", "fastmath", "layers", "models", "optimizers", "shapes", "supervised"]

# Everything is imported on first use, so that a program pays only for what it touches.
_PACKAGES = (*__all__, "interop", "meta", "motion", "rl", "variational")
_RENAMED = {"lr": "supervised.lr_schedules", "math": "fastmath"}
_KERAS_NAMES = ("AsKeras", "TraxKerasLayer")


def __getattr__(name: str) -> Any:
    if name in _PACKAGES or name in _RENAMED:
        return importlib.import_module(f"{__name__}.{_RENAMED.get(name, name)}")
    if name in _KERAS_NAMES:
        return getattr(importlib.import_module(f"{__name__}.interop.keras_layer"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_PACKAGES, *_RENAMED})


announce_to_keras()
