"""The bodies and joints that are simulated, and their forward kinematics."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trax_ring.models.ring import check_parents
from trax_ring.motion import quaternions
from trax_ring.motion.simulator.paths import Rotation, Vector, of_bodies, stored
from trax_ring.motion.simulator.random_pool import RandomPool
from trax_ring.support.config import configurable


class Coordinate(NamedTuple):
    """One degree of freedom: which limits it obeys, and which of a body's nine slots it moves.

    Slots 0-2 are rotations, outermost first. Slots 3-5 slide along the parent's x, y and z, and
    slots 6-8 along the body's own. A rotation's axis is "x", "y", "z", "any" or "across" the first.
    """

    kind: str
    slot: int
    axis: str = "x"


_BALL = tuple(Coordinate("ball", slot, axis) for slot, axis in enumerate("zyx"))
_SLIDE = tuple(Coordinate("slide", slot) for slot in (3, 4, 5))
_JOINTS: dict[str, tuple[Coordinate, ...]] = {
    "frozen": (),
    **{f"r{axis}": (Coordinate("hinge", 0, axis),) for axis in "xyz"},
    "rr": (Coordinate("hinge", 0, "any"),),
    "rr_imp": (Coordinate("hinge", 0, "any"), Coordinate("wobble", 1, "across")),
    "saddle": (Coordinate("saddle", 0, "y"), Coordinate("saddle", 1, "z")),
    "rsaddle": (Coordinate("saddle", 0, "any"), Coordinate("saddle", 1, "any")),
    "spherical": _BALL,
    **{f"p{axis}": (slide,) for axis, slide in zip("xyz", _SLIDE, strict=True)},
    "p3d": _SLIDE,
    "free_2d": (Coordinate("ball", 0, "x"), *_SLIDE[1:]),
    "free": (*_BALL, *_SLIDE),
    "cor": (*_BALL, *_SLIDE, *(Coordinate("cor", slot) for slot in (6, 7, 8))),
}
JOINTS = tuple(_JOINTS)

_HINGES = ("rx", "ry", "rz", "rr", "rr_imp")
_WOBBLE_SCALE = math.radians(7.5) / math.pi


@configurable
@dataclasses.dataclass(frozen=True)
class Mechanism:
    """A forest of N rigid bodies. At rest each body's frame is parallel to its parent's.

    Attributes:
      parents: Each body's parent, or -1 for the world.
      joints: Each body's joint to its parent, from `JOINTS`. By default roots move freely about a
        wandering centre ("cor") and the others are imperfect hinges ("rr_imp").
      joint_axes: `[3]` or `[N, 3]`, the axes of "rr" and "rr_imp" hinges. Zeros are drawn anew.
      offset_min: With `offset_max`, the box in the parent's frame from which the place of a joint
        is drawn: `[3]` or `[N, 3]`, in metres.
      anchors: The bodies that may make their root's motion; each tree draws one for each sequence.
        By default any body under a "free" or "cor" root may.
    """

    parents: Sequence[int] = (-1, 0)
    joints: Sequence[str] | None = None
    joint_axes: Any = None
    offset_min: Any = (0.0, -0.05, -0.05)
    offset_max: Any = (0.35, 0.05, 0.05)
    anchors: Sequence[int] | None = None

    def __post_init__(self) -> None:
        n_bodies = len(check_parents(self.parents))
        if len(self.joint_names) != n_bodies or not set(self.joint_names) <= set(JOINTS):
            raise ValueError(
                f"joints={self.joints!r} must list one joint for each of the {n_bodies} bodies, "
                f"from {', '.join(JOINTS)}."
            )
        if not set(self.anchors or ()) <= set(range(n_bodies)):
            raise ValueError(f"anchors={self.anchors} must be bodies from 0 to {n_bodies - 1}.")
        for name in ("joint_axes", "offset_min", "offset_max"):
            per_body(self, name, (n_bodies, 3))

    @property
    def joint_names(self) -> tuple[str, ...]:
        """`joints`, with the default filled in."""
        default = ("cor" if parent < 0 else "rr_imp" for parent in self.parents)
        return tuple(default if self.joints is None else self.joints)


def per_body(config: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A field of `config` that is given once or for each body, broadcast to `shape`."""
    value = getattr(config, name)
    try:
        array = np.broadcast_to(np.asarray(0 if value is None else value, np.float32), shape)
        return np.asarray_chkfinite(array)
    except ValueError:
        raise ValueError(
            f"{name}={value} must be finite, and given once or for each of the {shape[0]} bodies."
        ) from None


def coordinates(mechanism: Mechanism) -> list[tuple[int, Coordinate]]:
    """Every degree of freedom with its body, in the order of the curves."""
    joints = enumerate(mechanism.joint_names)
    return [(body, coordinate) for body, joint in joints for coordinate in _JOINTS[joint]]


class Poses(NamedTuple):
    """Body→world orientations, and the frames' origins."""

    orientations: Rotation
    positions: Vector


def move(pool: RandomPool, mechanism: Mechanism, curves: Array) -> tuple[Poses, Array]:
    """Draws a geometry and drives it with `curves [coordinates, T]`.

    Returns:
      The poses, and `[N, 3]` the axes of the hinges between bodies, zero for other joints.
    """
    parents = np.asarray(mechanism.parents)
    n_bodies = len(parents)
    axes = _rotation_axes(pool, mechanism)
    uniform = pool.uniform(n_bodies, 4)
    low, high = (per_body(mechanism, name, (n_bodies, 3)) for name in ("offset_min", "offset_max"))
    offsets = Vector.constant((low + (high - low) * uniform[:, :3]) * (parents >= 0)[:, None])

    slots = _fill_slots(mechanism, curves)
    turns = [stored(Rotation.about(Vector.constant(axes[:, i]), slots[i])) for i in range(3)]
    joints = stored(turns[0] @ turns[1] @ turns[2])
    places = offsets + Vector(*slots[3:6]) + joints.apply(Vector(*slots[6:]))
    poses = _anchor(_chain(Poses(joints, places), parents), mechanism, uniform[:, 3])
    is_hinge = np.isin(mechanism.joint_names, _HINGES) & (parents >= 0)
    return poses, axes[:, 0] * is_hinge[:, None]


def _fill_slots(mechanism: Mechanism, curves: Array) -> list[Array]:
    """The curves dealt out to the nine slots, each `[N, T]`, with zeros where a body has none."""
    listed = coordinates(mechanism)
    wobbles = np.array([[coordinate.kind == "wobble"] for _, coordinate in listed])
    curves = jnp.where(wobbles, (curves - curves.mean(1, keepdims=True)) * _WOBBLE_SCALE, curves)
    sources = np.full((9, len(mechanism.parents)), len(listed))
    for index, (body, coordinate) in enumerate(listed):
        sources[coordinate.slot, body] = index
    padded = stored(jnp.pad(curves, [(0, 1), (0, 0)]))
    return [padded[source] for source in sources]


def _rotation_axes(pool: RandomPool, mechanism: Mechanism) -> Array:
    """Unit axes `[N, 3, 3]` of each body's three rotations."""
    n_bodies = len(mechanism.parents)
    names = np.full((n_bodies, 3, 1), "x", object)
    for body, coordinate in coordinates(mechanism):
        if coordinate.slot < 3:
            names[body, coordinate.slot] = coordinate.axis
    fixed = (names == np.array(["x", "y", "z"])).astype(np.float32)
    fixed[:, 0] += per_body(mechanism, "joint_axes", (n_bodies, 3)) * (names[:, 0] == "any")

    axes = jnp.where(fixed.any(-1, keepdims=True), fixed, pool.normal(*fixed.shape))
    return quaternions.normalize(jnp.where(names == "across", jnp.cross(axes[:, :1], axes), axes))


def _chain(local: Poses, parents: np.ndarray) -> Poses:
    """Forward kinematics: poses in the world from each body's pose in its parent's frame."""

    def place(world: Poses, body_and_parent: Any) -> tuple[Poses, None]:
        body, parent = body_and_parent
        own, above = of_bodies(world, body), of_bodies(world, parent)
        position = above.positions + above.orientations.apply(own.positions)
        placed = stored(Poses(above.orientations @ own.orientations, position))
        return jax.tree.map(lambda paths, path: paths.at[body].set(path), world, placed), None

    by_depth = sorted(range(len(parents)), key=lambda body: len(_lineage(parents, body)))
    edges = np.array([(body, parents[body]) for body in by_depth if parents[body] >= 0], np.int32)
    return jax.lax.scan(place, local, edges)[0] if len(edges) else local


def _lineage(parents: Any, body: int) -> list[int]:
    """A body and its ancestors, up to its root."""
    lineage = [body]
    while parents[lineage[-1]] >= 0:
        lineage.append(parents[lineage[-1]])
    return lineage


def _anchor(poses: Poses, mechanism: Mechanism, luck: Array) -> Poses:
    """Moves each tree as a whole, so that its luckiest anchor takes the pose of its root."""
    roots = np.array([_lineage(mechanism.parents, body)[-1] for body in range(len(luck))])
    if mechanism.anchors is None:
        allowed = np.isin(mechanism.joint_names, ("free", "cor"))[roots]
    else:
        allowed = np.isin(np.arange(len(roots)), mechanism.anchors)
    candidates = allowed & (roots[:, None] == roots)
    anchors = jnp.where(candidates.any(axis=1), jnp.argmax(candidates * (1 + luck), axis=1), roots)

    root, anchor = stored((of_bodies(poses, roots), of_bodies(poses, anchors)))
    turn = stored(root.orientations @ anchor.orientations.inverse)
    positions = root.positions + turn.apply(poses.positions - anchor.positions)
    return stored(Poses(turn @ poses.orientations, positions))
