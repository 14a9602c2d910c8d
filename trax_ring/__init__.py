"""Layer combinators in Trax's style, on current JAX."""

__version__ = "0.1.0"
