"""Keras, exported formats and real Trax. Each name is imported on first use, as most are heavy."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trax_ring.interop._names import storable
    from trax_ring.interop._single_step import SingleStep, single_step
    from trax_ring.interop.exporting import Interface, export_model
    from trax_ring.interop.keras_layer import AsKeras, TraxKerasLayer
    from trax_ring.interop.real_trax import FromTrax, import_trax

__all__ = [
    "AsKeras",
    "FromTrax",
    "Interface",
    "SingleStep",
    "TraxKerasLayer",
    "export_model",
    "import_trax",
    "single_step",
    "storable",
]

_HOMES = {
    "_names": ("storable",),
    "_single_step": ("SingleStep", "single_step"),
    "exporting": ("Interface", "export_model"),
    "keras_layer": ("AsKeras", "TraxKerasLayer"),
    "real_trax": ("FromTrax", "import_trax"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
