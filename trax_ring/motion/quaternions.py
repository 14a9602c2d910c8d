"""Rotations as unit quaternions `[..., 4]`: scalar first (wxyz), Hamilton product, radians.

A quaternion `q` turns a vector into `q ⊗ v ⊗ q*`, as in SciPy; an orientation is body→world with
z up. `q` and `-q` are the same rotation. Every function broadcasts over leading axes, works under
`jit` and `vmap`, and has finite gradients at the identity.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy.spatial.transform import Rotation

__all__ = [
    "angle",
    "angle_between",
    "conjugate",
    "from_axis_angle",
    "from_rotvec",
    "from_scipy",
    "heading",
    "identity",
    "multiply",
    "normalize",
    "random",
    "relative",
    "rotate",
    "slerp",
    "tilt",
    "tilt_between",
    "to_matrix",
    "to_rotvec",
    "to_scipy",
    "wrap_to_pi",
]

_TINY = 1e-16  # A squared length below this counts as zero.


def identity(shape: tuple[int, ...] = ()) -> Array:
    """No rotation, `[*shape, 4]`."""
    return jnp.broadcast_to(jnp.array([1.0, 0.0, 0.0, 0.0]), (*shape, 4))


def random(key: Array, shape: tuple[int, ...] = ()) -> Array:
    """Uniformly distributed rotations, `[*shape, 4]`."""
    return normalize(jax.random.normal(key, (*shape, 4)))


def multiply(p: ArrayLike, q: ArrayLike) -> Array:
    """`p ⊗ q`: the rotation `q`, then `p`."""
    pw, px, py, pz = jnp.unstack(jnp.asarray(p), axis=-1)
    qw, qx, qy, qz = jnp.unstack(jnp.asarray(q), axis=-1)
    return jnp.stack(
        [
            pw * qw - px * qx - py * qy - pz * qz,
            pw * qx + px * qw + py * qz - pz * qy,
            pw * qy - px * qz + py * qw + pz * qx,
            pw * qz + px * qy - py * qx + pz * qw,
        ],
        axis=-1,
    )


def conjugate(q: ArrayLike) -> Array:
    """`q*`: the inverse rotation."""
    q = jnp.asarray(q)
    return q * np.array([1, -1, -1, -1], q.dtype)


def relative(parent: ArrayLike, child: ArrayLike) -> Array:
    """The child→parent rotation `parent* ⊗ child` of two body→world orientations."""
    return multiply(conjugate(parent), child)


def normalize(x: ArrayLike) -> Array:
    """Quaternions or vectors scaled to length one along the last axis; zeros stay zeros."""
    x = jnp.asarray(x)
    length = _length(x)
    return x / jnp.where(length == 0, 1, length)


def rotate(q: ArrayLike, vectors: ArrayLike) -> Array:
    """`vectors [..., 3]` turned by `q`: for an orientation, from body to world coordinates."""
    q, vectors = jnp.asarray(q), jnp.asarray(vectors)
    twice = 2 * jnp.cross(q[..., 1:], vectors)
    return vectors + q[..., :1] * twice + jnp.cross(q[..., 1:], twice)


def from_axis_angle(axis: ArrayLike, angle: ArrayLike) -> Array:
    """The right-handed rotation by `angle [...]` about the unit vector `axis [..., 3]`."""
    half = jnp.asarray(angle)[..., None] / 2
    vector = jnp.sin(half) * jnp.asarray(axis)
    scalar = jnp.broadcast_to(jnp.cos(half), (*vector.shape[:-1], 1))
    return jnp.concatenate([scalar, vector], axis=-1)


def from_rotvec(rotvec: ArrayLike) -> Array:
    """The rotation about `rotvec [..., 3]` by its length."""
    rotvec = jnp.asarray(rotvec)
    half = _length(rotvec) / 2
    return jnp.concatenate([jnp.cos(half), rotvec * jnp.sinc(half / jnp.pi) / 2], axis=-1)


def to_rotvec(q: ArrayLike) -> Array:
    """The axis times the angle, `[..., 3]`, of length at most π."""
    q = jnp.asarray(q)
    q = jnp.where(q[..., :1] < 0, -q, q)
    sine = _length(q[..., 1:])
    ratio = jnp.arctan2(sine, q[..., :1]) / jnp.where(sine == 0, 1, sine)
    return 2 * jnp.where(sine == 0, 1, ratio) * q[..., 1:]


def to_matrix(q: ArrayLike) -> Array:
    """The rotation matrices `[..., 3, 3]`."""
    q = jnp.asarray(q)
    return rotate(q[..., None, :], jnp.eye(3, dtype=q.dtype)).mT


def angle(q: ArrayLike) -> Array:
    """How far `q` turns, `[...]`, from 0 to π."""
    q = jnp.asarray(q)
    return _twice_arctan(_length(q[..., 1:])[..., 0], jnp.abs(q[..., 0]))


def angle_between(p: ArrayLike, q: ArrayLike) -> Array:
    """The angle `[...]` of the rotation from `p` to `q`."""
    return angle(relative(p, q))


def heading(q: ArrayLike) -> Array:
    """The turn about the vertical in an orientation `q = heading(q) ⊗ tilt(q)`.

    A body that is exactly upside down has no heading, and gets the identity.
    """
    q = jnp.asarray(q)
    about_z = q * np.array([1, 0, 0, 1], q.dtype)
    return jnp.where(_length(about_z) == 0, identity(), normalize(about_z))


def tilt(q: ArrayLike) -> Array:
    """An orientation without its heading: a rotation about a horizontal axis."""
    return relative(heading(q), q)


def tilt_between(p: ArrayLike, q: ArrayLike) -> Array:
    """The angle `[...]` between the verticals of two orientations, whatever their headings."""
    error = multiply(p, conjugate(q))
    return _twice_arctan(_length(error[..., 1:3])[..., 0], _length(error[..., ::3])[..., 0])


def slerp(p: ArrayLike, q: ArrayLike, fraction: ArrayLike) -> Array:
    """The rotation `fraction [...]` of the way from `p` to `q`, along the shorter arc."""
    step = from_rotvec(jnp.asarray(fraction)[..., None] * to_rotvec(relative(p, q)))
    return normalize(multiply(p, step))


def wrap_to_pi(angles: ArrayLike) -> Array:
    """The same angles in [-π, π)."""
    return (jnp.asarray(angles) + jnp.pi) % (2 * jnp.pi) - jnp.pi


def to_scipy(q: ArrayLike) -> Rotation:
    """A SciPy `Rotation` of `[4]` or `[T, 4]`: the way to Euler angles and other forms."""
    return Rotation.from_quat(np.array(q, np.float64), scalar_first=True)


def from_scipy(rotation: Rotation) -> np.ndarray:
    """The quaternions of a SciPy `Rotation`."""
    return rotation.as_quat(scalar_first=True)


def _length(x: Array) -> Array:
    """The norm over the last axis, kept; at zero its gradient is zero, where sqrt's is NaN."""
    squared = jnp.sum(x * x, axis=-1, keepdims=True)
    zero = squared < _TINY
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, squared)))


def _twice_arctan(sine: Array, cosine: Array) -> Array:
    """An angle from its half's sine and cosine, with a finite gradient if both are zero."""
    return 2 * jnp.arctan2(sine, jnp.where(sine == 0, 1, cosine))
