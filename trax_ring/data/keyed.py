"""Data that is a pure function of a random key, made on the devices that train on it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring.core.products import full_precision
from trax_ring.core.stack import as_items
from trax_ring.data._inputs import Inputs, StreamFn
from trax_ring.data._streams import Endless
from trax_ring.data.source import Source
from trax_ring.parallel.cluster import BY_ROWS, WHOLE, Cluster
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable
from trax_ring.support.types import Fields, Key, Tree


@configurable
class KeyedInputs(Inputs):
    """Batches whose examples come from `example_fn(key)`, which returns a tuple of arrays.

    The function is compiled and mapped over the batch. Each example has a key of its own, so a
    batch is the same on any number of devices, and a run resumes without replaying any data.
    Evaluation always sees the same held-out batches, whatever the run's seed.

    Args:
      example_fn: Makes one example, without a batch axis.
      batch_size: Examples per batch, over all devices together.
      n_keys: If given, training cycles through this many fixed batches.
      eval_example_fn: Makes the held-out examples; by default `example_fn`.
      eval_batch_size: By default `batch_size`.
      eval_stream: Opens a finite set of held-out batches, as in `Inputs`, instead of those two.
    """

    def __init__(
        self,
        example_fn: Callable[[Any], Any],
        batch_size: int,
        n_keys: int | None = None,
        eval_example_fn: Callable[[Any], Any] | None = None,
        eval_batch_size: int | None = None,
        eval_stream: StreamFn | None = None,
    ) -> None:
        check_counts(batch_size=batch_size, n_keys=n_keys, eval_batch_size=eval_batch_size)
        if eval_stream and (eval_example_fn or eval_batch_size):
            raise ValueError("Give eval_stream, or eval_example_fn and eval_batch_size, not both.")
        self.example_fn, self.batch_size, self.n_keys = example_fn, batch_size, n_keys
        self.eval_example_fn = eval_example_fn or example_fn
        self.eval_batch_size = eval_batch_size or batch_size
        compiled = functools.cache(_on_devices)
        training = _FromKeys(example_fn, batch_size, n_keys, training_key, compiled)
        held_out = _FromKeys(
            self.eval_example_fn, self.eval_batch_size, None, lambda _: held_out_key(), compiled
        )
        super().__init__(training, eval_stream or held_out)

    def train_stream(self, n_devices: int = 1) -> Iterator[Fields]:
        """The training batches of a run with seed 0, for use outside the trainer."""
        return Endless(super().train_stream(n_devices))

    def eval_stream(self, n_devices: int = 1) -> Iterator[Fields]:
        """The held-out batches."""
        stream = super().eval_stream(n_devices)
        return Endless(stream) if isinstance(self._eval_stream, Source) else stream


@dataclasses.dataclass
class _FromKeys(Source):
    """Batches that each device computes for itself from their position."""

    example_fn: Callable[[Key], Tree]
    batch_size: int
    n_keys: int | None
    key_for: Callable[[int], Key]
    compiled: Callable[..., Callable[..., Fields]]
    is_endless = True

    def batches(self, seed: int, start: int) -> Iterator[Fields]:
        rows = jnp.arange(self.batch_size)
        make = jax.jit(functools.partial(examples, self.example_fn, rows=rows))
        return self._from(make, seed, start)

    def own_batches(self, seed: int, start: int, cluster: Cluster) -> Iterator[Fields]:
        return self._from(self.compiled(self.example_fn, self.batch_size, cluster), seed, start)

    def place(self, batch: Fields, cluster: Cluster) -> Fields:
        return batch

    def one_pass(self, seed: int, cluster: Cluster) -> Iterator[Fields]:
        return itertools.islice(super().one_pass(seed, cluster), self.n_keys)

    def _from(self, make: Callable[..., Fields], seed: int, start: int) -> Iterator[Fields]:
        key = np.asarray(self.key_for(seed))
        return (make(key, np.int32(i % (self.n_keys or 2**31))) for i in itertools.count(start))


def training_key(seed: int) -> jax.Array:
    """The key from which all training examples of a run descend."""
    return fastmath.random.fold_in(fastmath.random.get_prng(seed), 0x7472)


def held_out_key() -> jax.Array:
    """The key from which all held-out examples descend."""
    return fastmath.random.fold_in(fastmath.random.get_prng(0), 0x6576)


@full_precision()
def examples(example_fn: Callable[[Any], Any], key: Any, position: Any, rows: Any) -> Any:
    """The given rows of batch number `position`."""
    batch_key = fastmath.random.fold_in(key, position)
    return jax.vmap(lambda row: example_fn(fastmath.random.fold_in(batch_key, row)))(rows)


def _on_devices(
    example_fn: Callable[[Key], Tree], batch_size: int, cluster: Cluster
) -> Callable[..., Fields]:
    cluster.refuse_uneven(batch_size)
    n_own = batch_size // cluster.n_shares

    def own_rows(key: Key, position: jax.Array) -> Fields:
        first = fastmath.device_index() * n_own
        return as_items(examples(example_fn, key, position, first + jnp.arange(n_own)))

    return jax.jit(cluster.on_each_device(own_rows, WHOLE, BY_ROWS))
