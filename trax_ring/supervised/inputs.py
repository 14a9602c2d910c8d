"""Where early Trax kept what is now `data.inputs`."""

from trax_ring.data.inputs import Inputs, batcher, make_inputs

__all__ = ["Inputs", "batcher", "make_inputs"]
