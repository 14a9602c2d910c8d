"""Layer combinators in Trax's style, on current JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from trax_ring.support.keras_hook import announce_to_keras

if TYPE_CHECKING:
    from trax_ring import data, fastmath, layers, models, optimizers, shapes, supervised
    from trax_ring.fitting import evaluate as evaluate
    from trax_ring.fitting import fit as fit
    from trax_ring.fitting import predict as predict

__version__ = "0.3.0"

__all__ = ["data", "fastmath", "layers", "models", "optimizers", "shapes", "supervised"]

# Everything is imported on first use, so that a program pays only for what it touches.
_APPLICATIONS = ("fitting", "meta", "motion", "rl", "variational")
_PACKAGES = (*__all__, *_APPLICATIONS, "interop", "pretrained", "text", "train")
_RENAMED = {"lr": "train.lr_schedules", "math": "fastmath"}
_HOMES = {
    **dict.fromkeys(("fit", "evaluate", "predict"), "fitting"),
    **dict.fromkeys(("AsKeras", "TraxKerasLayer"), "interop.keras_layer"),
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES or name in _RENAMED:
        return importlib.import_module(f"{__name__}.{_RENAMED.get(name, name)}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_PACKAGES, *_RENAMED, "fit", "evaluate", "predict"})


announce_to_keras()
