"""RING: a recurrent network that estimates orientations on a graph of bodies."""

from trax_ring.models.ring._graph import check_parents
from trax_ring.models.ring._model import RING

__all__ = ["RING", "check_parents"]
