"""The devices of a run, in this process and others, and moving trees to and from them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from trax_ring import fastmath
from trax_ring.parallel.devices import BY_ROWS, first_devices, mesh_of, on_each_device, placed
from trax_ring.parallel.layouts import in_pieces, is_in_shards

WHOLE = PartitionSpec()


class Sharded(NamedTuple):
    """Marks the part of a rule's state that is split over devices rather than copied to each.

    Every array in `rows` has the same leading length. `init` gives all rows; `update` sees one
    device's consecutive share. Where the count does not divide, rows of zeros fill the end, so an
    array of ones among them tells real rows from filling.
    """

    rows: Any


def specs_of(tree: Any) -> Any:
    """How each part of `tree` lies on the devices."""
    return jax.tree.map(
        lambda part: BY_ROWS if _is_marked_sharded(part) else WHOLE,
        tree,
        is_leaf=_is_marked_sharded,
    )


class Cluster:
    """By default, every device of every process. Arrays keep their true shapes on them.

    Attributes:
      n_shares: Into how many shares a batch is cut: one for every `n_tensor` devices.
    """

    def __init__(
        self,
        n_devices: int | None = None,
        devices: Sequence[jax.Device] | None = None,
        n_tensor: int = 1,
    ) -> None:
        self.n_processes = jax.process_count()
        self.is_chief = jax.process_index() == 0
        if self.n_processes > 1 and (devices or n_devices not in (None, jax.device_count())):
            raise ValueError(
                "A run over several processes uses all their devices: unset n_devices."
            )
        if devices and n_devices not in (None, len(devices)):
            raise ValueError(f"n_devices is {n_devices}, but {len(devices)} devices are given.")
        if devices is None and n_devices is not None and self.n_processes == 1:
            devices = first_devices(n_devices)
        self.devices = list(devices or jax.devices())
        self.n_devices = len(self.devices)
        self.n_shares, n_left = divmod(self.n_devices, n_tensor)
        if n_left:
            raise ValueError(
                f"tensor_parallel={n_tensor} must divide the {self.n_devices} devices."
            )
        self.mesh = mesh_of(self.devices, n_tensor)
        self.whole = NamedSharding(self.mesh, WHOLE)

    def describe(self) -> str:
        """For example '4 cpu devices in 2 processes'."""
        text = f"{self.n_devices} {self.devices[0].device_kind} device{'s' * (self.n_devices > 1)}"
        return text + (f" in {self.n_processes} processes" if self.n_processes > 1 else "")

    def shardings(self, specs: Any) -> Any:
        """`specs` on these devices."""
        return jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), specs)

    def on_each_device(
        self, function: Callable[..., Any], in_specs: Any, out_specs: Any
    ) -> Callable[..., Any]:
        """`devices.on_each_device` on these."""
        return on_each_device(function, self.mesh, in_specs, out_specs)

    def on_whole(self, function: Callable[[Any], Any], batch: Any) -> Any:
        """`function(batch)` as on one device, with the work spread by XLA. For use under `jit`."""
        spread = jax.tree.map(
            lambda x: jax.lax.with_sharding_constraint(x, self.shardings(BY_ROWS)) if x.ndim else x,
            batch,
        )
        # An axis of one, for the collectives in layers that expect to be given a share.
        return jax.vmap(function, None, None, fastmath.DEVICE_AXIS, 1)(spread)

    def by_rows(self, activations: Any) -> Any:
        """Keeps the rows of activations on their own devices, so that XLA moves the weights."""

        def held(array: Any) -> Any:
            if np.ndim(array) < 2 or not self.divides(array):
                return array
            free = [PartitionSpec.UNCONSTRAINED] * (array.ndim - 1)
            sharding = self.shardings(PartitionSpec(*BY_ROWS, *free))
            return jax.lax.with_sharding_constraint(array, sharding)

        return jax.tree.map(held, activations)

    def divides(self, batch: Any) -> bool:
        """Whether every device can have an equal share of each array."""
        return all(np.ndim(x) and len(x) % self.n_shares == 0 for x in jax.tree.leaves(batch))

    def refuse_uneven(self, batch_size: int) -> None:
        """Refuses a batch size that would leave some devices idle in every step."""
        if batch_size % (n := self.n_shares):
            raise ValueError(
                f"A batch of {batch_size} cannot be split evenly over {n} devices. "
                f"Make the batch size a multiple of {n}, or use fewer devices."
            )

    def padded(self, batch: Any) -> Any:
        """Appends rows of zeros until `batch` divides."""

        def pad_rows(array: Any) -> Any:
            n_missing = -len(array) % self.n_shares
            pad = np.pad if isinstance(array, np.ndarray) else jnp.pad
            return pad(array, [(0, n_missing)] + [(0, 0)] * (array.ndim - 1))

        return batch if self.divides(batch) else jax.tree.map(pad_rows, batch)

    def place(self, tree: Any) -> Any:
        """Copies `tree` to every device, apart from its `Sharded` parts, which are split."""
        # From fresh copies, since a step gives the buffers up for reuse.
        return jax.tree.map(
            lambda part: (
                self._put(self.padded(part), BY_ROWS)
                if _is_marked_sharded(part)
                else self._put(part, WHOLE)
            ),
            jax.tree.map(np.array, tree),
            is_leaf=_is_marked_sharded,
        )

    def reshard(self, tree: Any, shardings: Any) -> Any:
        """Gives each array its sharding. One that is whole must be so in every process."""

        def moved(array: Any, sharding: NamedSharding) -> jax.Array:
            if isinstance(array, jax.Array) and len(array.sharding.device_set) > 1:
                return jax.device_put(array, sharding)
            return in_pieces(np.asarray(array), sharding)

        return jax.tree.map(moved, tree, shardings)

    def fetch(self, tree: Any, like: Any = None, leaves_shards: bool = False) -> Any:
        """`tree` as NumPy arrays, cut to the lengths in `like`. Every process must take part."""

        def fetched(array: Any, whole: Any) -> np.ndarray:
            if is_in_shards(array):
                if leaves_shards:
                    return array
                array = multihost_utils.process_allgather(array, tiled=True)
            return np.array(array)[tuple(map(slice, np.shape(whole))) or ...]

        return jax.tree.map(fetched, tree, tree if like is None else like)

    def split(self, batch: Any) -> Any:
        """Gives each device its rows of a batch that every process holds, or else all rows."""
        if self.n_devices == 1:
            return batch
        return self._put(batch, BY_ROWS if self.divides(batch) else WHOLE)

    def split_shares(self, share: Any) -> Any:
        """`split` for the batch that the processes' shares make up. None if all are empty."""
        sizes = self.from_each_process(n_rows_of(share))
        if not any(sizes):
            return None
        if self.n_processes == 1:
            return self.split(share)
        if len(set(sizes)) == 1 and self._has_whole_shares(sum(sizes)):
            return self.join_own_rows(share)

        def joined(own: np.ndarray) -> np.ndarray:
            filled = np.pad(own, [(0, max(sizes) - len(own))] + [(0, 0)] * (own.ndim - 1))
            shares = multihost_utils.process_allgather(filled)
            return np.concatenate([rows[:n] for rows, n in zip(shares, sizes, strict=True)])

        return self.split(jax.tree.map(joined, share))

    def own_rows(self, n_rows: int) -> slice:
        """The rows of a batch that this process needs: those of its devices, or else all."""
        if self.n_processes == 1 or not self._has_whole_shares(n_rows):
            return slice(None)
        shares = self.shardings(BY_ROWS).addressable_devices_indices_map((n_rows,)).values()
        return slice(min(rows.start for (rows,) in shares), max(rows.stop for (rows,) in shares))

    def join_own_rows(self, share: Any) -> Any:
        """The batch of which each process gives its `own_rows`."""
        return jax.make_array_from_process_local_data(self.shardings(BY_ROWS), share)

    def from_each_process(self, number: int) -> list[int]:
        """Every process's `number`, which is below 2**31. Every process must take part."""
        if self.n_processes == 1:
            return [number]
        return np.ravel(multihost_utils.process_allgather(np.int32(number))).tolist()

    def _has_whole_shares(self, n_rows: int) -> bool:
        """Whether these rows divide, and no share belongs to several processes."""
        return n_rows % self.n_shares == 0 and self.n_shares % self.n_processes == 0

    def _put(self, tree: Any, spec: PartitionSpec) -> Any:
        return placed(tree, self.shardings(spec))


def n_rows_of(batch: Any) -> int:
    """The length of a batch's first array."""
    return (*np.shape(jax.tree.leaves(batch)[0]), 1)[0]


def _is_marked_sharded(node: Any) -> bool:
    return isinstance(node, Sharded)
