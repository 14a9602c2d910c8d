"""Data pipelines: stages from stream to stream, and the `Inputs` that the trainer reads."""

from trax_ring.data import inputs
from trax_ring.data.indexed import IndexedInputs
from trax_ring.data.inputs import *
from trax_ring.data.keyed import KeyedInputs
from trax_ring.data.readers import from_arrays, from_images, from_table
from trax_ring.data.source import Source
from trax_ring.data.texts import TextInputs, from_text

__all__ = ["IndexedInputs", "KeyedInputs", "from_arrays", "from_images", "from_table", "inputs"]
__all__ += ["Source", "TextInputs", "from_text"]
__all__ += inputs.__all__
