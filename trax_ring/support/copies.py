"""Copying the items of a user's data source, for code that keeps one while it reads the next."""

import copy

import jax
import numpy as np

from trax_ring.support.types import Tree


def copied(item: Tree) -> Tree:
    """`item` with NumPy arrays of its own, since a source may fill the same ones again."""
    if isinstance(item, np.ndarray):
        return item.copy()
    if type(item) is tuple:  # as most batches are, for which this is quicker than `tree.map`
        return tuple(map(copied, item))
    if isinstance(item, dict):  # whose keys JAX would sort
        own = copy.copy(item)
        for key, value in item.items():
            own[key] = copied(value)
        return own
    return jax.tree.map(
        lambda part: part if part is item else copied(part), item, is_leaf=lambda x: x is not item
    )
