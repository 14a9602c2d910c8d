"""How one array of weights lies on a mesh."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from trax_ring.fastmath import DEVICE_AXIS
from trax_ring.parallel.devices import TENSOR_AXIS


def spec_for(
    shape: Sequence[int], mesh: Mesh, shards: bool, split_axis: int | None = None
) -> PartitionSpec:
    """Shards an array in its true shape, so only along axes that the devices divide evenly.

    Args:
      shards: Whether to spread it over all devices, along the longest axis that allows it.
      split_axis: The axis to split for tensor parallelism.
    """
    cuts: list[tuple[str, ...]] = [() for _ in shape]
    left = list(shape)

    def split(name: str, candidates: Sequence[int]) -> bool:
        n_parts = mesh.shape.get(name, 1)
        fitting = [axis for axis in candidates if left[axis] and left[axis] % n_parts == 0]
        if n_parts == 1 or not fitting:
            return False
        axis = max(fitting, key=lambda axis: (not cuts[axis], left[axis]))
        cuts[axis], left[axis] = (*cuts[axis], name), left[axis] // n_parts
        return True

    is_split = split_axis is not None and split(TENSOR_AXIS, [split_axis])
    for name in [DEVICE_AXIS, *([] if is_split else [TENSOR_AXIS])] if shards else ():
        split(name, range(len(shape)))
    return PartitionSpec(*(names or None for names in cuts))


def spread(array: np.ndarray, mesh: Mesh) -> jax.Array:
    """An array that every process holds, in shards on `mesh`. With an empty mesh, on one device."""
    if mesh.empty:
        return jax.device_put(array)
    return in_pieces(array, NamedSharding(mesh, spec_for(array.shape, mesh, shards=True)))


def in_pieces(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    """Copies each shard to its device. On a CPU, a mere view would keep the whole array alive."""
    return jax.make_array_from_callback(array.shape, sharding, lambda index: np.array(array[index]))


def is_in_shards(array: object) -> bool:
    """Whether `array` is split over devices."""
    return isinstance(array, jax.Array) and not array.is_fully_replicated
