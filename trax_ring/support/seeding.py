"""Seeded stand-ins for the global random generators of Python and NumPy."""

import random

import numpy as np
from numpy.random import mtrand


class OwnGenerators:
    """Inside `with`, `random` and `np.random` draw from this seed, and go on from the last block.

    So users' code repeats its draws from run to run, and the global generators stay as they were.
    """

    def __init__(self, *seed: int) -> None:
        self._numpy: np.random.BitGenerator = np.random.MT19937(seed)
        self._python = random.Random(str(seed)).getstate()

    def __enter__(self) -> None:
        self._outer = mtrand.get_state(legacy=False)
        self._swap()

    def __exit__(self, *exception: object) -> None:
        self._swap()
        if self._outer["has_gauss"]:  # a normal deviate that NumPy had drawn in advance
            mtrand.set_state(self._outer)

    def _swap(self) -> None:
        present = mtrand.get_bit_generator(), random.getstate()
        mtrand.set_bit_generator(self._numpy)
        random.setstate(self._python)
        self._numpy, self._python = present
