"""Unit quaternions (wxyz) in double precision, on any leading axes.

Live tracking calls these on a handful of rotations between two samples, where the call overhead of
JAX or SciPy would exceed the whole time allowed. Products are therefore written as one matrix
product with a constant table.
"""

from collections.abc import Sequence

import numpy as np

IDENTITY = np.array([1.0, 0.0, 0.0, 0.0])
UP = np.array([0.0, 0.0, 1.0])

_CONJUGATE = np.array([1.0, -1.0, -1.0, -1.0])
_SKEW = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1)  # [k, i, j] of (e_k ×)
_PRODUCT = np.zeros((4, 4, 4))  # [i, j, k]: component k of e_i ⊗ e_j
_PRODUCT[0] = _PRODUCT[:, 0] = np.eye(4)
_PRODUCT[1:, 1:, 0] = -np.eye(3)
_PRODUCT[1:, 1:, 1:] = _SKEW.transpose(0, 2, 1)
_SANDWICH = np.einsum("ajm,mbi,b->abij", _PRODUCT, _PRODUCT, _CONJUGATE)[..., 1:, 1:]
_MULTIPLY, _MATRIX = _PRODUCT.reshape(16, 4), _SANDWICH.reshape(16, 9)
_BETWEEN = (_CONJUGATE[:, None, None] * _PRODUCT).reshape(16, 4)


def _bilinear(p: np.ndarray, q: np.ndarray, table: np.ndarray, *shape: int) -> np.ndarray:
    pairs = p[..., None] * q[..., None, :]
    return pairs.reshape(-1, 16).dot(table).reshape(pairs.shape[:-2] + shape)


def multiply(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The rotation q followed by p."""
    return _bilinear(p, q, _MULTIPLY, 4)


def inverse(q: np.ndarray) -> np.ndarray:
    """The opposite rotation."""
    return q * _CONJUGATE


def between(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The orientation q as seen from p: child to parent, if both are body to world."""
    return _bilinear(p, q, _BETWEEN, 4)


def joint_rotations(q: np.ndarray, parents: Sequence[int]) -> np.ndarray:
    """Child to parent from body to world [..., N, 4]; a root keeps its own."""
    return np.where(np.less(parents, 0)[:, None], q, between(q[..., list(parents), :], q))


def matrix(q: np.ndarray) -> np.ndarray:
    """Rotation matrices [..., 3, 3]."""
    return _bilinear(q, q, _MATRIX, 3, 3)


def apply(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Matrix-vector products."""
    return (matrices @ vectors[..., None])[..., 0]


def rotate(q: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Vectors [..., 3] turned by q."""
    return apply(matrix(q), vectors)


def skew(vectors: np.ndarray) -> np.ndarray:
    """The matrices [..., 3, 3] that take the cross product with the vectors from the left."""
    return (vectors @ _SKEW.reshape(3, 9)).reshape(*vectors.shape, 3)


def length(vectors: np.ndarray) -> np.ndarray:
    """Euclidean lengths [..., 1], never exactly zero."""
    return np.sqrt(np.vecdot(vectors, vectors) + 1e-60)[..., None]


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors scaled to length one; zeros stay zeros."""
    return vectors / length(vectors)


def exp(rotation_vectors: np.ndarray) -> np.ndarray:
    """Quaternions from rotation vectors [..., 3] in rad."""
    size = length(rotation_vectors)
    half = size / 2
    return np.concatenate([np.cos(half), np.sin(half) / size * rotation_vectors], -1)


def about_up(angles: np.ndarray | float) -> np.ndarray:
    """Turns to the left about the vertical, by angles [...] in rad."""
    return exp(np.multiply.outer(angles, UP))


def log(q: np.ndarray) -> np.ndarray:
    """The shortest rotation vectors [..., 3] in rad."""
    w, sine = q[..., :1], length(q[..., 1:])
    return np.copysign(2 * np.arctan2(sine, np.abs(w)) / sine, w) * q[..., 1:]


def angle(q: np.ndarray) -> np.ndarray:
    """Angles of rotation [...] in [0, π]."""
    return length(log(q))[..., 0]


def blend(p: np.ndarray, q: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """The rotation that lies `share` of the shortest way from p to q."""
    return multiply(p, exp(share * log(between(p, q))))


def shortest_arc(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The smallest rotation that turns the direction `start` into the direction `end`."""
    start, end = np.broadcast_arrays(unit(start), unit(end))
    q = np.concatenate([1 + (start * end).sum(-1, keepdims=True), np.cross(start, end)], -1)
    # Between opposite directions any half turn about a perpendicular will do.
    perpendicular = np.cross(start, np.eye(3)[np.abs(start).argmin(-1)])
    half_turn = np.concatenate([np.zeros_like(q[..., :1]), perpendicular], -1)
    return unit(np.where(q[..., :1] < 1e-12, half_turn, q))


def twist(q: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """The part of q that turns about a unit axis, as angles [...] up to whole turns."""
    return 2 * np.arctan2((q[..., 1:] * axis).sum(-1), q[..., 0])


def wrapped(angles: np.ndarray) -> np.ndarray:
    """The same angles, from -π to π."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def continuous(q: np.ndarray) -> np.ndarray:
    """The same rotations [T, ..., 4], with signs that do not flip from one sample to the next."""
    flips = np.cumsum((q[1:] * q[:-1]).sum(-1, keepdims=True) < 0, axis=0) % 2
    return np.concatenate([q[:1], np.where(flips, -q[1:], q[1:])])


def mean(q: np.ndarray) -> np.ndarray:
    """The mean [4] of rotations [T, 4], whatever their signs."""
    return principal(q.T @ q)


def principal(moments: np.ndarray) -> np.ndarray:
    """The unit vectors [..., D] along which second moments [..., D, D] are largest."""
    return np.linalg.eigh(moments)[1][..., -1]


def mean_matrix(q: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """The weighted mean [3, 3] of the matrices of rotations [T, 4]."""
    moments = (q.T * weights) @ q
    return (moments.ravel() @ _MATRIX).reshape(3, 3) / np.trace(moments)


def steadiest_axes(mean_matrix: np.ndarray) -> np.ndarray:
    """The direction [2, ..., 3] that a joint's rotations move least, in parent and child."""
    in_parent, _, in_child = np.linalg.svd(mean_matrix)
    return np.stack([in_parent[..., 0], in_child[..., 0, :]])
