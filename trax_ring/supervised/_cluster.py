"""The devices of a run, in this process and others, and moving trees to and from them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from trax_ring import fastmath
from trax_ring import layers as tl
from trax_ring.layers import _devices
from trax_ring.supervised.rules.base import Sharded


class Cluster:
    """By default, every device of every process."""

    def __init__(self, n_devices: int | None = None, devices: Sequence[Any] | None = None) -> None:
        self.n_processes = jax.process_count()
        self.is_chief = jax.process_index() == 0
        if self.n_processes > 1 and (devices or n_devices not in (None, jax.device_count())):
            raise ValueError(
                "A run over several processes uses all their devices: unset n_devices."
            )
        if devices is None and n_devices is not None and self.n_processes == 1:
            devices = _devices.first_devices(n_devices)
        self.devices = list(devices or jax.devices())
        self.n_devices = len(self.devices)
        self._mesh = _devices.mesh_of(self.devices)

    def describe(self) -> str:
        """For example '4 cpu devices in 2 processes'."""
        text = f"{self.n_devices} {self.devices[0].device_kind} device{'s' * (self.n_devices > 1)}"
        return text + (f" in {self.n_processes} processes" if self.n_processes > 1 else "")

    def compile(self, function: Callable[..., Any], n_shared: int, **options: Any) -> Any:
        """Compiles `function` for each device's slice of all but its last `n_shared` arguments."""
        return jax.jit(_devices.on_each_device(function, self._mesh, n_shared), **options)

    def place(self, tree: Any) -> Any:
        """Copies `tree` to every device, apart from its `Sharded` parts, which are split."""
        # From fresh copies, since a step gives the buffers up for reuse.
        tree = jax.tree.map(np.array, tree)
        if self.n_devices == 1:
            return jax.device_put(tree, NamedSharding(self._mesh, PartitionSpec()))

        def place_part(part: Any) -> Any:
            if isinstance(part, Sharded):
                return self.split(self.pad(part))
            return tl.for_n_devices(part, self.n_devices, self.devices)

        return jax.tree.map(place_part, tree, is_leaf=_is_sharded)

    def fetch(self, tree: Any, like: Any = None) -> Any:
        """Undoes `place`, into NumPy arrays. `like` gives the lengths of the `Sharded` parts."""

        def fetch_part(part: Any, whole: Any) -> Any:
            if isinstance(part, Sharded):
                return jax.tree.map(
                    lambda rows, full: rows[: full.shape[0]], self.join(part), whole
                )
            return self.first_copy(part)

        return jax.tree.map(fetch_part, tree, tree if like is None else like, is_leaf=_is_sharded)

    def first_copy(self, array: jax.Array) -> np.ndarray:
        """The value of an array that is the same on every device."""
        if self.n_devices == 1:
            return np.array(array)
        return np.array(array.addressable_data(0))[0, ...]

    def pad(self, batch: Any) -> Any:
        """Appends rows of zeros until the batch divides evenly."""

        def pad_rows(array: Any) -> Any:
            n_missing = -len(array) % self.n_devices
            widths = [(0, n_missing)] + [(0, 0)] * (array.ndim - 1)
            return np.pad(array, widths) if n_missing else array

        return jax.tree.map(pad_rows, batch)

    def split(self, batch: Any) -> Any:
        """Gives each device its rows of a batch that every process holds whole."""
        if self.n_devices == 1:
            return batch
        return tl.reshape_by_device(batch, self.n_devices, self.devices)

    def split_own_share(self, share: Any) -> Any:
        """Gives each device of this process its rows of the process's own batch."""
        if self.n_processes == 1:
            return self.split(share)
        sharding = NamedSharding(self._mesh, PartitionSpec(fastmath.DEVICE_AXIS))
        slices = _devices.split_rows(share, jax.local_device_count())
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), slices)

    def join(self, batch: Any) -> Any:
        """Undoes `split`, into NumPy arrays. Every process must take part."""
        if self.n_processes > 1:
            batch = multihost_utils.process_allgather(batch, tiled=True)
        if self.n_devices == 1:
            return jax.tree.map(np.array, batch)
        return jax.tree.map(lambda slices: np.concatenate(np.asarray(slices)), batch)

    def from_each_process(self, number: int) -> list[int]:
        """Every process's `number`, which is below 2**31. Every process must take part."""
        if self.n_processes == 1:
            return [number]
        return np.ravel(multihost_utils.process_allgather(np.int32(number))).tolist()


def _is_sharded(node: Any) -> bool:
    return isinstance(node, Sharded)
