"""Strapdown integration of a gyroscope. Vectors have their three components on the first axis."""

import numpy as np


def cross(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The cross product of [3, ...] vectors."""
    return np.array([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)])


class InertialFrame:
    """A sensor's orientations relative to its first, from [3, T, ...] `turns` in radians a step."""

    def __init__(self, turns: np.ndarray) -> None:
        steps = np.zeros_like(turns)
        steps[:, 1:] = (turns[:, 1:] + turns[:, :-1]) / 2
        steps[:, 1:] += cross(turns[:, :-1], turns[:, 1:]) / 12  # for an axis that turns meanwhile
        angle = np.sqrt((steps**2).sum(axis=0)) + 1e-12
        x, y, z = steps * (np.sin(angle / 2) / angle)
        # A quaternion as two complex numbers, whose product takes the fewest calls.
        a, b = np.cos(angle / 2) + 1j * z, y + 1j * x
        stride = 1
        while stride < len(a):  # after which each holds the product of twice that many steps
            a1, b1, a2, b2 = a[:-stride], b[:-stride], a[stride:], b[stride:]
            a[stride:], b[stride:] = a1 * a2 - b1.conj() * b2, b1 * a2 + a1.conj() * b2
            stride *= 2
        self._real, self._vector = a.real, np.array([b.imag, b.real, a.imag])

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """The sensor's [3, T, ...] vectors in the inertial frame."""
        twice = 2 * cross(self._vector, vectors)
        return vectors + self._real * twice + cross(self._vector, twice)
