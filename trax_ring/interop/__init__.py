"""Keras, exported formats, Flax, Equinox and real Trax. None is imported until it is used."""

from typing import TYPE_CHECKING

from trax_ring.core.stored_names import storable
from trax_ring.interop._single_step import SingleStep, single_step
from trax_ring.interop.exporting import Interface, export_model
from trax_ring.interop.modules import FromModule
from trax_ring.interop.real_trax import FromTrax, import_trax

if TYPE_CHECKING:
    from trax_ring.interop.keras_layer import AsKeras, TraxKerasLayer

__all__ = [
    "AsKeras",
    "FromModule",
    "FromTrax",
    "Interface",
    "SingleStep",
    "TraxKerasLayer",
    "export_model",
    "import_trax",
    "single_step",
    "storable",
]


def __getattr__(name: str) -> type:
    if name not in ("AsKeras", "TraxKerasLayer"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from trax_ring.interop.keras_layer import AsKeras

    return AsKeras
