"""Data pipelines: stages from stream to stream, and the `Inputs` that the trainer reads."""

from trax_ring.data import inputs
from trax_ring.data.inputs import *  # noqa: F403
from trax_ring.data.keyed import KeyedInputs

__all__ = ["KeyedInputs", "inputs"]
__all__ += inputs.__all__
