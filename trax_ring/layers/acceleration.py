"""Running layers compiled, on one device or several."""

from typing import Any

import jax
import jax.numpy as jnp

from trax_ring.core import running
from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.layers.control import Wrapper
from trax_ring.parallel.devices import for_n_devices, jit_forward, reshape_by_device, unreplicate
from trax_ring.support.config import configurable
from trax_ring.support.types import Array, Tree

__all__ = [
    "Accelerate",
    "for_n_devices",
    "jit_forward",
    "mean_or_pmean",
    "on_accelerator",
    "on_cpu",
    "reshape_by_device",
    "unreplicate",
]


@configurable
class Accelerate(Wrapper):
    """The same function as `layer`, compiled, with the batch split over `n_devices`.

    A batch that does not divide is padded and the result trimmed. `weights` and `state` have a
    leading device axis if there are several devices; `sublayer` holds the plain ones.
    """

    def __init__(self, layer: Layer, n_devices: int | None = None) -> None:
        super().__init__(layer)
        info_of(self).is_wrapper = True
        self._n_devices = n_devices or jax.local_device_count()

    @running.passes_keys
    def forward(self, inputs: Any) -> Any:
        return running.run_on_devices(self.sublayer, inputs, self.rng, self._n_devices)

    def replicate_weights(self, weights: Any) -> None:
        """Takes weights without a device axis."""
        self.sublayer.weights = weights

    def replicate_state(self, state: Any) -> None:
        """Takes state without a device axis."""
        self.sublayer.state = state

    @property
    def weights(self) -> Any:
        return for_n_devices(self.sublayer.weights, self._n_devices)

    @weights.setter
    def weights(self, weights: Any) -> None:
        self.replicate_weights(unreplicate(weights, self._n_devices))

    @property
    def state(self) -> Any:
        return for_n_devices(self.sublayer.state, self._n_devices)

    @state.setter
    def state(self, state: Any) -> None:
        self.replicate_state(unreplicate(state, self._n_devices))


def mean_or_pmean(n_devices: int, x: Array, axis: int | None = None) -> jax.Array:
    """The mean of `x`, or with `axis=0` that over its leading axis, wherever its parts lie."""
    return jnp.mean(jnp.asarray(x), axis)


def on_cpu(x: Tree) -> Tree:
    """The arrays of `x` in the CPU's memory."""
    return jax.device_put(x, jax.local_devices(backend="cpu")[0])


def on_accelerator(x: Tree) -> Tree:
    """The arrays of `x` on this process's first device."""
    return jax.device_put(x, jax.local_devices()[0])
