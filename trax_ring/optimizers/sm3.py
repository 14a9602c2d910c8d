"""SM3 (Anil, Gupta, Koren and Singer, 2019)."""

import enum
import functools
from typing import Any

import gin
import jax
import jax.numpy as jnp

from trax_ring._config import configurable
from trax_ring.optimizers.base import Optimizer, OptParams

__all__ = ["SM3", "MomentumType"]


@gin.constants_from_enum(module="trax_ring.optimizers")
class MomentumType(enum.Enum):
    """How SM3 smooths its scaled gradients `p`; in gin, `%MomentumType.NESTEROV` and so on."""

    EMA = 1  # m = βm + (1 - β)p
    HEAVY_BALL = 2  # m = βm + p
    NESTEROV = 3  # m = βm + p, but the step is βm + p once more


# Not built on optax, whose version has one kind of momentum and adds epsilon under the root.
@configurable
class SM3(Optimizer):
    """Like AdaGrad, but it keeps only an upper bound on `Σg²` for each slice along each axis.

    The slot is `(momentum, [one vector of bounds per axis], [])`.

    Args:
      learning_rate: The step size.
      momentum: The decay `β` of the momentum.
      second_moment_averaging: 1 sums `g²` over all steps; less is the decay of a running mean.
      weight_decay: This multiple of the weights is added to the scaled gradient.
      momentum_type: A `MomentumType`.
      clip_grad_norm: The largest joint L2 norm of the gradients, if any.
    """

    def __init__(
        self,
        learning_rate: float = 0.01,
        momentum: float = 0.9,
        second_moment_averaging: float = 1.0,
        weight_decay: float = 0.0,
        momentum_type: MomentumType = MomentumType.EMA,
        clip_grad_norm: float | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            clip_grad_norm,
            momentum=momentum,
            second_moment_averaging=second_moment_averaging,
            weight_decay=weight_decay,
        )
        self._momentum_type = MomentumType(momentum_type)

    def init(self, weights: Any) -> tuple[jax.Array, list[jax.Array], list[jax.Array]]:
        return jnp.zeros_like(weights), [jnp.zeros(n, weights.dtype) for n in weights.shape], []

    def update(
        self, step: Any, grads: Any, weights: Any, slots: Any, opt_params: OptParams
    ) -> tuple[Any, Any]:
        momentum, bounds, _ = slots
        axes = range(weights.ndim)
        others = [tuple(other for other in axes if other != axis) for axis in axes]
        # A scalar has no axis to keep a bound along, so it is scaled by its newest gradient alone.
        bound = functools.reduce(jnp.minimum, map(jnp.expand_dims, bounds, others)) if axes else 0
        decay = opt_params["second_moment_averaging"]
        squares = decay * bound + jnp.where(decay == 1, 1, 1 - decay) * jnp.square(grads)
        scaled = grads / (jnp.sqrt(squares) + 1e-16) + opt_params["weight_decay"] * weights

        beta = opt_params["momentum"]
        share = 1 - beta if self._momentum_type is MomentumType.EMA else 1
        direction = momentum = beta * momentum + share * scaled
        if self._momentum_type is MomentumType.NESTEROV:
            direction = beta * momentum + scaled
        new_bounds = [squares.max(other) for other in others]
        return weights - opt_params["learning_rate"] * direction, (momentum, new_bounds, [])
