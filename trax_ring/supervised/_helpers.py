"""Small functions of Trax's `trainer_lib` and `training` that notebooks call."""

import random

import numpy as np

from trax_ring import fastmath
from trax_ring.storage import pickles
from trax_ring.storage.files import PathLike
from trax_ring.support.types import Key, Tree


def init_random_number_generators(seed: int | None = None) -> Key:
    """Seeds `random` and `np.random`, and so all layers built later. Returns the seed's key."""
    random.seed(seed)
    seed = random.randint(0, 2**31 - 1) if seed is None else seed
    np.random.seed(seed)
    return fastmath.random.get_prng(seed)


def unpickle_from_file(file_path: PathLike, gzip: bool = False) -> Tree:
    """Reads a pickle of plain containers and arrays. The file tells whether it is `gzip`."""
    return pickles.load(file_path)
