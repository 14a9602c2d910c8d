"""Ready-made models. Each is a function that builds a layer from the public combinators."""

from trax_ring.models.mlp import MLP

__all__ = ["MLP"]
