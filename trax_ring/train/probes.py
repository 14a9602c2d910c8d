"""What a user's function or an optax transformation computes, told by running it on fixed inputs.

A recipe can name such code, but cannot say whether it is still the same. Its results can, and
unlike its source or its jaxpr they survive a refactoring, another machine and another JAX.
"""

import functools
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from trax_ring import layers as tl
from trax_ring.core.info import info_of
from trax_ring.shapes import ShapeDtype
from trax_ring.support.types import Tree

Probe = dict[str, Any]
"""Results in plain containers: `values`, and their `tolerance` for rounding."""

_MAX_PROBE_SIZE = 2**20
_INPUT_RANGES = (-2, 2), (0.05, 0.95), (-40, 40)
_STAND_IN_INPUTS = [ShapeDtype(s, t) for t in (np.float32, np.int32) for s in ((2, 4, 6), (2, 6))]

_SMALL = {"kernel": ShapeDtype((1, 1)), "bias": ShapeDtype((1,))}
_FIRST_STEPS = 12
_STEPS = (*range(_FIRST_STEPS), 100, 1000, 10_000, 100_000)
# Four weights are zero and have a gradient. Two have no gradient, so only weight decay moves them.
_WEIGHTS = np.array([0, 0, 0, 0, 0.7, -1.3], np.float32)
_HAS_GRADIENT = _WEIGHTS == 0
_GRADIENT_SCALES = np.array([1, 1e-6, 1e3], np.float32)  # These bring out epsilon and clipping.


def probe_layer(layer: tl.Layer) -> dict[str, Probe]:
    """Summaries of the layer's outputs, by the shapes of the inputs, the most telling first.

    There is none of a layer that is random in 'eval' mode, has side effects or is very large.
    """
    candidates: list[Sequence[Tree]] = []
    if (signature := info_of(layer).signature) is not None:
        # With two rows the probe is cheap, and does not depend on the batch size.
        candidates.append([jax.tree.map(_with_two_rows, signature), signature])
    if info_of(layer).is_function:  # for a resume whose first batch has other shapes
        candidates.append([x if layer.n_in == 1 else (x,) * layer.n_in for x in _STAND_IN_INPUTS])
    found = (_first_result(functools.partial(_run_layer, layer), each) for each in candidates)
    return dict(filter(None, found))


def have_same_outputs(old: Probe, new: Probe) -> bool:
    """Compares two of `probe_layer`'s summaries for the same inputs."""
    tolerance = np.maximum(old["tolerance"], new["tolerance"])[:, None]
    return bool(np.all(np.abs(np.subtract(old["values"], new["values"])) <= tolerance))


def probe_optimizer(transformation: Any, weights: Tree) -> Probe | None:
    """The updates for fixed gradients, by step, array, scale of the gradients and weight.

    Only a transformation that picks parts of the model's tree is run on one like `weights`.
    """
    return _first_result(functools.partial(_run_optimizer, transformation), [_SMALL, weights])


def first_update(transformation: Any, weights: Tree) -> float | None:
    """How far a gradient of one moves a weight of zero: for Adam and SGD, the learning rate."""

    def run(like: Tree) -> float:
        zeros = jax.tree.map(lambda x: np.zeros((1,) * len(x.shape), np.float32), like)
        update = optax.with_extra_args_support(transformation).update

        def changes(zeros: Tree) -> Tree:
            ones = jax.tree.map(jnp.ones_like, zeros)
            return update(ones, transformation.init(zeros), zeros, value=jnp.float32(1))[0]

        return max(np.abs(change).item() for change in jax.tree.leaves(jax.jit(changes)(zeros)))

    return _first_result(run, [_SMALL, weights])


def rate_ratios(old: Probe, new: Probe) -> dict[int, float] | None:
    """By step, the old learning rate over the new one, if they differ.

    None if the updates differ by more than the rate. Weight decay may or may not follow the rate.
    """
    a, b = np.array(old["values"]), np.array(new["values"])
    if a.shape != b.shape:
        return {}
    tolerance = max(old["tolerance"], new["tolerance"])
    old_size, new_size = _largest(a[:, :, :1]), _largest(b[:, :, :1])
    is_still = np.minimum(old_size, new_size) < 1e-25  # as at the start of a warm-up
    ratios = (old_size + 1e-30) / (new_size + 1e-30)
    rounding = tolerance * np.where(_HAS_GRADIENT, _largest(a), np.abs(a)) + 1e-30
    agrees = (np.abs(a - ratios * b) <= rounding) | (~_HAS_GRADIENT & (np.abs(a - b) <= rounding))
    if not np.all(agrees | is_still):
        return None
    changed = np.argwhere(np.abs(ratios - 1) > tolerance)
    return {_STEPS[place[0]]: float(ratios[tuple(place)]) for place in changed}


def _first_result(run: Callable[[Tree], Any], candidates: Iterable[Tree]) -> Any:
    """What `run` gives for the first candidate that the user's code accepts, or else None."""
    for candidate in candidates:
        with warnings.catch_warnings(action="ignore"), jax.default_matmul_precision("highest"):
            try:
                return run(candidate)
            except Exception:  # Any fault of the code itself comes out in the first step.
                continue
    return None


def _run_layer(layer: tl.Layer, signature: Tree) -> tuple[str, Probe] | None:
    leaves, structure = jax.tree.flatten((signature, layer.weights, layer.state))
    if sum(math.prod(np.shape(leaf)) for leaf in leaves) > _MAX_PROBE_SIZE:
        return None

    def arrays(limits: tuple[float, float], jitter: float = 0) -> list[np.ndarray]:
        draw: Any = np.random.RandomState(0).uniform  # the generator that NumPy never changes
        return [
            np.asarray(draw(*limits, x.shape) * (1 + draw(-jitter, jitter, x.shape)), x.dtype)
            for x in leaves
        ]

    def forward(arrays: list[jax.Array], key: jax.Array) -> Tree:
        x, weights, state = jax.tree.unflatten(structure, arrays)
        return layer.pure_fn(x, weights, state, key, mode="eval")[0]

    key, other_key = np.array([[0, 1], [0, 2]], np.uint32)
    first = arrays(_INPUT_RANGES[0])
    traced = jax.jit(forward).trace(first, key)
    if traced.jaxpr.effects:
        return None
    compiled, precision = traced.lower().compile(), _precision(traced.jaxpr)
    if np.any(_summary(compiled(first, key)) != _summary(compiled(first, other_key))):
        return None
    values, jittered = (
        np.array([_summary(compiled(arrays(limits, jitter), key)) for limits in _INPUT_RANGES])
        for jitter in (0, 1e-5)
    )
    # The jitter shows how far this function magnifies rounding errors.
    tolerance = precision * np.abs(values).max(1) + 10 * np.abs(values - jittered).max(1) + 1e-6
    inputs = [f"{np.dtype(x.dtype).name}{list(x.shape)}" for x in jax.tree.leaves(signature)]
    return ", ".join(inputs), {"values": values.tolist(), "tolerance": tolerance.tolist()}


def _summary(outputs: Tree) -> np.ndarray:
    """The root mean square and a few projections, on a scale on which no outlier hides the rest."""
    arrays = [np.ravel(x).real.astype(float) for x in jax.tree.leaves(outputs)]
    flat = np.arcsinh(np.nan_to_num(np.concatenate(arrays), posinf=0, neginf=0))
    draw = np.random.RandomState(1).uniform
    sums = [np.linalg.norm(flat), *(flat @ draw(-1, 1, flat.size) for _ in range(5))]
    return np.array(sums) / math.sqrt(flat.size)


def _run_optimizer(transformation: Any, like: Tree) -> Probe:
    weights = jax.tree.map(lambda x: np.array(_WEIGHTS, ndmin=len(x.shape)), like)
    draw = np.random.RandomState(0).uniform
    shape = len(_STEPS), len(_WEIGHTS)
    gradients = draw(-1, 2, shape) * 10 ** draw(-1, 1, shape) * _HAS_GRADIENT
    update = optax.with_extra_args_support(transformation).update

    def run(scale: jax.Array) -> jax.Array:
        fresh, counts = transformation.init(weights), jnp.array(_STEPS, jnp.int32)

        def step(state: Tree, given: tuple[jax.Array, jax.Array]) -> tuple[Tree, jax.Array]:
            count, gradient = given
            if optax.tree.get_all_with_path(fresh, "count"):  # Late steps show only the schedule.
                late = optax.tree.set(fresh, count=count)
                state = optax.tree.where(count < _FIRST_STEPS, state, late)
            spread = jax.tree.map(lambda w: scale * gradient.reshape(w.shape), weights)
            changes, state = update(spread, state, weights, value=jnp.float32(1))
            return state, jnp.stack([change.ravel() for change in jax.tree.leaves(changes)])

        return jax.lax.scan(step, fresh, (counts, jnp.asarray(gradients, jnp.float32)))[1]

    traced = jax.jit(jax.vmap(run, out_axes=2)).trace(_GRADIENT_SCALES)
    updates = np.array(traced.lower().compile()(_GRADIENT_SCALES), float)
    values = np.nan_to_num(updates, posinf=0, neginf=0).tolist()
    return {"values": values, "tolerance": _precision(traced.jaxpr)}


def _largest(updates: np.ndarray) -> np.ndarray:
    return np.abs(updates[..., _HAS_GRADIENT]).max(-1, keepdims=True)


def _precision(jaxpr: object) -> float:
    """By how much two machines may differ: far more if any value has only 16 bits."""
    return 3e-2 if "f16[" in str(jaxpr) else 1e-3


def _with_two_rows(x: ShapeDtype) -> ShapeDtype:
    return ShapeDtype((2, *x.shape[1:]) if x.shape else (), x.dtype)
