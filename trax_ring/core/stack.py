"""Between a layer's values (one bare array, or a tuple) and a stack of items, top first."""

from collections.abc import Sequence

import jax
import numpy as np

from trax_ring.core.dtypes import check_32_bits
from trax_ring.support.types import Tree


def as_items(values: Tree) -> tuple[Tree, ...]:
    """The items in a layer's inputs or outputs."""
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def as_values(items: Sequence[Tree]) -> Tree:
    """Items in the form that a layer takes and gives."""
    return items[0] if len(items) == 1 else tuple(items)


def as_inputs(x: Tree, n_in: int) -> Tree:
    """What a caller passed to a layer, with an array for each item that is a list of numbers.

    Refuses whole numbers that JAX would wrap around.
    """
    if isinstance(x, jax.Array):
        return x
    if n_in == 1 and _is_list_of_numbers(x):
        x = _as_array(x)
    elif isinstance(x, tuple | list) and any(map(_is_list_of_numbers, x)):
        x = tuple(_as_array(item) if _is_list_of_numbers(item) else item for item in x)
    for leaf in jax.tree.leaves(x):
        if isinstance(leaf, np.ndarray | np.integer | int):
            check_32_bits(np.asarray(leaf))
    return x


def check_n_outputs(outputs: Tree, n_out: int) -> None:
    """Refuses outputs that are not `n_out` items. A single item may itself be a tuple."""
    if n_out > 1 and len(as_items(outputs)) != n_out:
        raise ValueError(f"Got {len(as_items(outputs))} outputs, but n_out is {n_out}.")


def _is_list_of_numbers(item: Tree) -> bool:
    leaves = jax.tree.leaves(item) if isinstance(item, list) else []
    return bool(leaves) and all(isinstance(leaf, int | float | np.generic) for leaf in leaves)


def _as_array(numbers: list[Tree]) -> np.ndarray:
    try:
        return np.asarray(numbers)
    except ValueError as error:
        raise ValueError("These lists differ in length. Pad them, to make an array.") from error
