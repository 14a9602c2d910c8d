"""The functions of Trax's back-end interface that are more than a JAX function renamed."""

import contextlib
import enum
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

__all__ = [
    "DEVICE_AXIS",
    "Backend",
    "backend_name",
    "custom_vjp",
    "dataset_as_numpy",
    "device_index",
    "index_add",
    "index_max",
    "index_min",
    "index_update",
    "is_backend",
    "mean_over_devices",
    "n_devices_in_step",
    "scan",
    "set_backend",
    "sum_over_devices",
    "use_backend",
]

DEVICE_AXIS = "batch"
"""The name of the axis over devices, for collectives inside a training step."""


class Backend(enum.Enum):
    """Trax's names for its back ends. Only JAX can be chosen."""

    JAX = "jax"
    TFNP = "tensorflow-numpy"
    NUMPY = "numpy"


def backend_name() -> str:
    """Returns "jax"."""
    return Backend.JAX.value


def is_backend(backend: Backend | str) -> bool:
    """Tells whether `backend` is JAX."""
    return backend in (Backend.JAX, Backend.JAX.value)


def set_backend(name: Backend | str | None) -> None:
    """Accepts JAX, or None for the default, and refuses any other back end."""
    if name is not None and not is_backend(name):
        raise ValueError(
            f"Unknown or unsupported back end {name!r}: JAX is the only one. "
            "To run a layer under TensorFlow, wrap it in trax_ring.AsKeras."
        )


@contextlib.contextmanager
def use_backend(name: Backend | str) -> Iterator[None]:
    """`set_backend` as a context manager."""
    set_backend(name)
    yield


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    xs: Any,
    init_value: Any,
    axis: int = 0,
    remat: bool = False,
) -> tuple[Any, Any]:
    """Runs `f(slice, carry) -> (result, carry)` along `axis`; returns `(results, last carry)`."""

    def step(carry: Any, slices: Any) -> tuple[Any, Any]:
        result, carry = f(slices, carry)
        return carry, result

    leading = jax.tree.map(lambda x: jnp.moveaxis(x, axis, 0), xs)
    body = jax.checkpoint(step, prevent_cse=False) if remat else step
    carry, results = jax.lax.scan(body, init_value, leading)
    return jax.tree.map(lambda y: jnp.moveaxis(y, 0, axis) if y.ndim > axis else y, results), carry


def n_devices_in_step() -> int:
    """The number of devices that share the running step; 1 outside of one."""
    try:
        return jax.lax.axis_size(DEVICE_AXIS)
    except NameError:
        return 1


def device_index() -> jax.Array | int:
    """Which of the devices in the running step this is; 0 outside of one."""
    return jax.lax.axis_index(DEVICE_AXIS) if n_devices_in_step() > 1 else 0


def sum_over_devices(tree: Any) -> Any:
    """Sums each array over the devices of the running step; the identity outside of one."""
    return jax.lax.psum(tree, DEVICE_AXIS) if n_devices_in_step() > 1 else tree


def mean_over_devices(tree: Any) -> Any:
    """Averages each array over the devices of the running step; the identity outside of one."""
    return jax.lax.pmean(tree, DEVICE_AXIS) if n_devices_in_step() > 1 else tree


def custom_vjp(
    f: Callable[..., Any],
    f_fwd: Callable[..., Any],
    f_bwd: Callable[..., Any],
    nondiff_argnums: tuple[int, ...] = (),
) -> Callable[..., Any]:
    """Gives `f` the gradient that `f_fwd` and `f_bwd` define, as in `jax.custom_vjp`."""
    function = jax.custom_vjp(f, nondiff_argnums=nondiff_argnums)
    function.defvjp(f_fwd, f_bwd)
    return function


def index_update(x: Any, idx: Any, y: Any) -> jax.Array:
    """Returns `x` with `x[idx]` set to `y`."""
    return jnp.asarray(x).at[idx].set(y)


def index_add(x: Any, idx: Any, y: Any) -> jax.Array:
    """Returns `x` with `y` added to `x[idx]`."""
    return jnp.asarray(x).at[idx].add(y)


def index_min(x: Any, idx: Any, y: Any) -> jax.Array:
    """Returns `x` with `x[idx]` lowered to `y` where that is less."""
    return jnp.asarray(x).at[idx].min(y)


def index_max(x: Any, idx: Any, y: Any) -> jax.Array:
    """Returns `x` with `x[idx]` raised to `y` where that is more."""
    return jnp.asarray(x).at[idx].max(y)


def dataset_as_numpy(dataset: Iterable[Any]) -> Iterator[Any]:
    """Yields the examples of a `tf.data.Dataset`, or of any iterable, with NumPy's arrays."""
    if hasattr(dataset, "as_numpy_iterator"):
        return iter(dataset.as_numpy_iterator())
    return (jax.tree.map(np.asarray, example) for example in dataset)
