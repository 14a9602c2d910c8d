"""Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019)."""

import jax
import jax.numpy as jnp
import optax

from trax_ring.core.dtypes import widened
from trax_ring.optimizers.base import Optimizer, OptParams
from trax_ring.support.config import configurable
from trax_ring.support.types import Array, Tree


class _Adam(Optimizer):
    """Adam's step. A subclass says how the weights decay."""

    def init(self, weights: Array) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros_like(widened(weights)), jnp.zeros_like(widened(weights))

    def update(
        self, step: Array | int, grads: Array, weights: Array, slots: Tree, opt_params: OptParams
    ) -> tuple[Array, Tree]:
        scale = optax.scale_by_adam(opt_params["b1"], opt_params["b2"], opt_params["eps"])
        state = optax.ScaleByAdamState(jnp.asarray(step), *widened(slots))
        direction, (_, m, v) = scale.update(grads, state)
        decayed = (1 - self._decay(opt_params)) * weights
        return decayed - opt_params["learning_rate"] * direction, (m, v)

    def _decay(self, opt_params: OptParams) -> Array:
        """The share of each weight that this step takes off."""
        raise NotImplementedError


@configurable
class Adam(_Adam):
    """Steps along `m̂ / (√v̂ + eps)`. The slot `(m, v)` holds running means of `g` and `g²`.

    Args:
      learning_rate: The step size.
      weight_decay_rate: The share of each weight lost per step, whatever the learning rate.
      b1: The decay of `m`.
      b2: The decay of `v`.
      eps: Keeps the division finite.
      clip_grad_norm: The largest joint L2 norm of the gradients, if any.
    """

    def __init__(
        self,
        learning_rate: float = 1e-4,
        weight_decay_rate: float = 1e-5,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-5,
        clip_grad_norm: float | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            clip_grad_norm,
            weight_decay_rate=weight_decay_rate,
            b1=b1,
            b2=b2,
            eps=eps,
        )

    def _decay(self, opt_params: OptParams) -> Array:
        return opt_params["weight_decay_rate"]


@configurable
class AdamW(_Adam):
    """Adam whose weight decay follows the learning rate, with PyTorch's defaults and numbers.

    Args:
      learning_rate: The step size.
      weight_decay: Each step takes the share `learning_rate * weight_decay` off every weight.
      b1: The decay of the running mean of `g`.
      b2: The decay of the running mean of `g²`.
      eps: Keeps the division finite.
      clip_grad_norm: The largest joint L2 norm of the gradients, if any.
    """

    def __init__(
        self,
        learning_rate: float = 1e-3,
        weight_decay: float = 1e-2,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
        clip_grad_norm: float | None = None,
    ) -> None:
        super().__init__(
            learning_rate, clip_grad_norm, weight_decay=weight_decay, b1=b1, b2=b2, eps=eps
        )

    def _decay(self, opt_params: OptParams) -> Array:
        return opt_params["learning_rate"] * opt_params["weight_decay"]
