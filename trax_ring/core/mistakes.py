"""Calls that newcomers from other frameworks make, each refused with its cure."""

import jax
import numpy as np

from trax_ring.core.info import Node, info_of
from trax_ring.shapes import Signature
from trax_ring.support.recipes import is_factory
from trax_ring.support.types import Tree


def check_signature(signature: Signature) -> None:
    """Refuses a bare shape, as in `init((2, 5))`."""
    leaves = jax.tree.leaves(signature)
    if leaves and all(isinstance(leaf, int | np.integer) for leaf in leaves):
        is_flat = isinstance(signature, tuple | list) and np.ndim(signature[0]) == 0
        shape = tuple(signature) if is_flat else (2, 5)
        raise ValueError(
            f"Write init(shapes.ShapeDtype({shape})), or init(shapes.signature(x)) for inputs x: "
            f"init needs the shape and type of each input, and {signature} has no type."
        )


def check_second_argument(layer: Node, x: Tree, weights: Tree) -> None:
    """Refuses a second input where the weights go, as in `model(x, y)`."""
    if not isinstance(weights, np.ndarray | jax.Array):
        return
    if layer.n_in > 1 and not isinstance(x, tuple | list):
        raise ValueError(
            f"Pass the {layer.n_in} inputs of {layer.name} as one tuple, as in layer((x, y)): "
            "the second argument of a call is the weights."
        )
    is_tree = isinstance(own := layer.weights, tuple | list | dict) and len(own) > 0
    if is_tree or info_of(layer).is_function:
        raise ValueError(
            f"Call {layer.name} with its inputs alone, as in layer(x), and a loss as in "
            "loss((outputs, targets)): the second argument of a call is the weights."
        )


def advice_for(item: object) -> str:
    """What to do about something that stands where a layer should."""
    name = getattr(item, "__name__", "")
    if isinstance(item, type) or is_factory(item):
        return f"Call it to build the layer, as in {name}()."
    if callable(item) and not name:
        return 'Wrap a module as interop.FromModule(module), and a function as tl.Fn("f", f).'
    if callable(item):
        code = name if name.isidentifier() else "f"
        return (
            f'Wrap a function of arrays as tl.Fn("{code}", {code}), and call a function that '
            "builds a layer."
        )
    return ""
