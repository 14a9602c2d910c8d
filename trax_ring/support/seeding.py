"""Seeded stand-ins for the global random generators of Python and NumPy."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
from numpy.random import mtrand


@contextlib.contextmanager
def restoring_random() -> Iterator[None]:
    """Puts back the state of both generators. Each new layer draws a seed from Python's."""
    of_python, of_numpy = random.getstate(), np.random.get_state(legacy=False)
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


class OwnGenerators:
    """Inside `with`, `random` and `np.random` draw from this seed, and go on from the last block.

    So users' code repeats its draws from run to run, and the global generators stay as they were.
    """

    def __init__(self, *seed: int) -> None:
        self._numpy: np.random.BitGenerator = np.random.MT19937(seed)
        self._python = random.Random(str(seed)).getstate()

    def __enter__(self) -> None:
        present = mtrand.get_bit_generator(), random.getstate()
        mtrand.set_bit_generator(self._numpy)
        random.setstate(self._python)
        self._numpy, self._python = present

    def __exit__(self, *exception: object) -> None:
        self.__enter__()  # which swaps them back
