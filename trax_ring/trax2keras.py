"""The Keras wrapper, where Trax keeps it."""

from trax_ring.interop.keras_layer import AsKeras, TraxKerasLayer

__all__ = ["AsKeras", "TraxKerasLayer"]
