"""Where early Trax kept what is now `data.inputs`."""

from trax_ring.data.inputs import Inputs, add_loss_weights, batcher, make_inputs

__all__ = ["Inputs", "add_loss_weights", "batcher", "make_inputs"]
