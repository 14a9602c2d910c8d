"""Spreading arrays and functions over devices.

With several devices an array has a leading axis with one slice on each. With one it has none.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from trax_ring.fastmath import DEVICE_AXIS

Forward = Callable[[Any, Any, Any, Any], tuple[Any, Any]]
"""`(x, weights, state, rng) -> (outputs, new_state)`, like `Layer.pure_fn`."""


def mesh_of(devices: Sequence[Any]) -> Mesh:
    """The one-dimensional mesh over `devices`."""
    return Mesh(np.array(devices), (DEVICE_AXIS,), axis_types=(AxisType.Auto,))


def first_devices(n_devices: int) -> list[Any]:
    """The first `n_devices` devices of this process."""
    available = jax.local_devices()
    if not 1 <= n_devices <= len(available):
        raise ValueError(
            f"{n_devices} devices were asked for, but JAX sees {len(available)} "
            f"({available[0].platform}). Ask for fewer; on a CPU, JAX_NUM_CPU_DEVICES makes more."
        )
    return available[:n_devices]


def reshape_by_device(x: Any, n_devices: int, devices: Sequence[Any] | None = None) -> Any:
    """Reshapes each `[B, ...]` array to `[n_devices, B / n_devices, ...]`, a slice per device."""
    return _place(split_rows(x, n_devices), n_devices, devices)


def split_rows(x: Any, n_devices: int) -> Any:
    """`reshape_by_device` without moving anything."""

    def split(array: Any) -> Any:
        if np.ndim(array) == 0 or len(array) % n_devices:
            raise ValueError(
                f"A batch of shape {np.shape(array)} cannot be split evenly over {n_devices} "
                f"devices. Make the batch size a multiple of {n_devices}, or use fewer devices."
            )
        return array.reshape(n_devices, len(array) // n_devices, *array.shape[1:])

    return jax.tree.map(split, x)


def for_n_devices(x: Any, n_devices: int, devices: Sequence[Any] | None = None) -> Any:
    """Gives each array a leading axis with one copy per device, if there are several."""
    if n_devices == 1:
        return x

    def copies(array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return np.broadcast_to(array, (n_devices, *array.shape))
        return jnp.broadcast_to(array, (n_devices, *jnp.shape(array)))

    return _place(jax.tree.map(copies, x), n_devices, devices)


def unreplicate(x: Any, n_devices: int | None = None) -> Any:
    """Undoes `for_n_devices`: takes the first copy of each array, unless `n_devices` is 1."""

    def first_copy(array: Any) -> Any:
        if isinstance(array, jax.core.Tracer) or not isinstance(array, jax.Array):
            return array[0]
        return array.addressable_data(0)[0]  # other processes' copies are out of reach

    return x if n_devices == 1 else jax.tree.map(first_copy, x)


def on_each_device(
    function: Callable[..., Any], mesh: Mesh, n_shared: int = 0
) -> Callable[..., Any]:
    """Runs `function` on each device's slice of its arguments, and stacks the results.

    The last `n_shared` arguments have no device axis and reach every device whole.
    """
    has_device_axis = mesh.size > 1
    sliced = PartitionSpec(DEVICE_AXIS) if has_device_axis else PartitionSpec()

    def on_one(own: Any, shared: Any) -> Any:
        if not has_device_axis:
            return function(*own, *shared)
        results = function(*jax.tree.map(lambda array: array[0], own), *shared)
        return jax.tree.map(lambda array: jnp.expand_dims(array, 0), results)

    # With check_vma JAX would sum the gradients of shared inputs itself, and the mean that
    # callers take over devices would then be too large by the number of devices.
    mapped = jax.shard_map(
        on_one, mesh=mesh, in_specs=(sliced, PartitionSpec()), out_specs=sliced, check_vma=False
    )
    return lambda *args: mapped(args[: len(args) - n_shared], args[len(args) - n_shared :])


def jit_forward(forward: Forward, n_devices: int, do_mean: bool = True) -> Forward:
    """Compiles `forward`, splitting batch and key over `n_devices` and joining the outputs.

    Weights and state have the axis of `for_n_devices`. With several devices, `do_mean` averages
    each output over its first axis, which suits losses and metrics.
    """
    if n_devices == 1:
        return jax.jit(forward)
    mapped = jax.jit(on_each_device(forward, mesh_of(first_devices(n_devices))))

    def join(output: jax.Array) -> jax.Array:
        joined = output.reshape(-1, *output.shape[2:])
        return joined.mean(axis=0) if do_mean else joined

    def predict(x: Any, weights: Any, state: Any, rng: Any) -> tuple[Any, Any]:
        keys = _place(jax.random.split(rng, n_devices), n_devices, None)
        outputs, new_state = mapped(reshape_by_device(x, n_devices), weights, state, keys)
        return jax.tree.map(join, outputs), new_state

    return predict


def forward_any_batch(forward: Forward, n_devices: int) -> Forward:
    """`jit_forward` for plain weights and state, and a batch of any size."""
    compiled = jit_forward(forward, n_devices, do_mean=False)
    if n_devices == 1:
        return compiled

    def predict(x: Any, weights: Any, state: Any, rng: Any) -> tuple[Any, Any]:
        size = len(jax.tree.leaves(x)[0])
        n_padding = -size % n_devices
        padded = jax.tree.map(lambda a: jnp.pad(a, [(0, n_padding)] + [(0, 0)] * (a.ndim - 1)), x)
        weights, state = for_n_devices((weights, state), n_devices)
        outputs, new_state = compiled(padded, weights, state, rng)
        outputs = jax.tree.map(lambda y: y[:size] if len(y) == size + n_padding else y, outputs)
        return outputs, unreplicate(new_state)

    return predict


def _place(tree: Any, n_devices: int, devices: Sequence[Any] | None) -> Any:
    """Puts slice i of each array on device i. Each process copies only its own slices."""
    if devices is None:
        if n_devices > jax.local_device_count():
            return tree
        devices = first_devices(n_devices)
    sharding = NamedSharding(mesh_of(devices), PartitionSpec(DEVICE_AXIS))
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(
        lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__), tree
    )
