"""Copying the items of a user's data source, for code that keeps one while it reads the next."""

import copy

import jax
import numpy as np

from trax_ring.support.types import Tree


def copied(item: Tree) -> Tree:
    """`item` with NumPy arrays of its own, since a source may fill the same ones again."""
    # JAX would sort the keys of a dict.
    return jax.tree.map(_copied_part, item, is_leaf=lambda part: isinstance(part, dict))


def _copied_part(part: Tree) -> Tree:
    if isinstance(part, dict):
        own = copy.copy(part)
        for key, value in part.items():
            own[key] = copied(value)
        return own
    return part.copy() if isinstance(part, np.ndarray) else part
