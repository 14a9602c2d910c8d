"""The optimizer protocol, and plain gradient descent."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from trax_ring.core.dtypes import widened
from trax_ring.support.config import configurable
from trax_ring.support.recipes import Recorded, incidental, is_ours

__all__ = ["SGD", "Optimizer", "clip_grads", "l2_norm"]

OptParams = Mapping[str, Any]


@incidental("learning_rate")
class Optimizer(Recorded):
    """Updates a tree of weights. A subclass defines `init` and `update` for a single array.

    Args:
      learning_rate: The step size, unless a schedule overrides it.
      clip_grad_norm: If given, gradients are scaled down so that their joint L2 norm is no larger.
      **init_opt_params: Further numbers for `update`.

    Attributes:
      opt_params: The learning rate and `init_opt_params`, as a dict of scalar arrays.
      slots: What the optimizer remembers, one entry per array of weights; None before `tree_init`.
    """

    def __init__(
        self,
        learning_rate: float = 0.01,
        clip_grad_norm: float | None = None,
        **init_opt_params: Any,
    ) -> None:
        if clip_grad_norm is not None and not clip_grad_norm > 0:
            raise ValueError(f"clip_grad_norm must be positive or None, not {clip_grad_norm}.")
        for name, value in {"learning_rate": learning_rate, **init_opt_params}.items():
            if isinstance(value, tuple | list | dict) and is_ours(type(self)):
                raise ValueError(
                    f"Give {type(self).__name__} one number for each setting, such as "
                    f"learning_rate=1e-3, and no weights: its {name} got a {type(value).__name__}."
                )
        self._clip_grad_norm = clip_grad_norm
        self.slots: tuple[Any, ...] | None = None
        self.opt_params: dict[str, Any] = {
            name: _scalar_array(value)
            for name, value in {**init_opt_params, "learning_rate": learning_rate}.items()
        }

    def init(self, weights: Any) -> Any:
        """Returns the first slot for one array of weights: an array, a tree of arrays or None."""
        raise NotImplementedError

    def update(
        self, step: Any, grads: Any, weights: Any, slots: Any, opt_params: OptParams
    ) -> tuple[Any, Any]:
        """Returns `(new_weights, new_slot)` for one array of weights. `step` counts from 0."""
        raise NotImplementedError

    def tree_init(
        self, weight_tree: Any, store_slots: bool = True
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns `(slots, opt_params)`, where `slots` is a flat tuple with one entry per array.

        `init` sees the weights as float32 or wider. With `store_slots=False` this is pure.
        """
        slots = tuple(map(self.init, jax.tree.leaves(widened(weight_tree))))
        if store_slots:
            self.slots = slots
        return slots, dict(self.opt_params)

    def tree_update(
        self,
        step: Any,
        grad_tree: Any,
        weight_tree: Any,
        slots: Sequence[Any],
        opt_params: OptParams,
        store_slots: bool = True,
    ) -> tuple[Any, tuple[Any, ...], dict[str, jax.Array]]:
        """Takes one step. With `store_slots=False` this is pure, and every argument may be traced.

        Args:
          step: The number of steps taken so far.
          grad_tree: Gradients, shaped like `weight_tree`.
          weight_tree: The weights. Their dtypes are kept; the arithmetic is float32 or wider.
          slots: From `tree_init` or the previous step.
          opt_params: From `tree_init`, usually with this step's `learning_rate` put in.
          store_slots: Whether to keep the new slots in `self.slots` too.

        Returns:
          New weights, new slots, and the norms `gradients_l2` and `weights_l2`, which are taken
          before clipping and updating.
        """
        stored, structure = jax.tree.flatten(weight_tree)
        weights, grads = widened((stored, jax.tree.leaves(grad_tree)))
        if not len(weights) == len(grads) == len(slots):
            raise ValueError(
                f"Got {len(weights)} arrays of weights, {len(grads)} gradients and {len(slots)} "
                "slots. Call tree_init on the same weights that you differentiate and update."
            )
        norms = {"gradients_l2": l2_norm(grads), "weights_l2": l2_norm(weights)}
        if self._clip_grad_norm is not None:
            grads = clip_grads(grads, self._clip_grad_norm)

        updated = [
            self.update(step, grad, weight, slot, opt_params)
            for grad, weight, slot in zip(grads, weights, slots, strict=True)
        ]
        new_weights = [
            jnp.asarray(new, jnp.result_type(old))
            for (new, _), old in zip(updated, stored, strict=True)
        ]
        new_slots = tuple(slot for _, slot in updated)
        if store_slots:
            self.slots = new_slots
        return jax.tree.unflatten(structure, new_weights), new_slots, norms


@configurable
class SGD(Optimizer):
    """Gradient descent: `w -= learning_rate * g`. It has no slots and no weight decay."""

    def __init__(self, learning_rate: float = 0.01, clip_grad_norm: float | None = None) -> None:
        super().__init__(learning_rate, clip_grad_norm)

    def init(self, weights: Any) -> None:
        return None

    def update(
        self, step: Any, grads: Any, weights: Any, slots: Any, opt_params: OptParams
    ) -> tuple[Any, None]:
        return weights - opt_params["learning_rate"] * grads, None


def l2_norm(tree: Any) -> jax.Array:
    """The L2 norm of all arrays in `tree` taken together."""
    # As dot products, since XLA's CPU back end would write all the squares out before adding them.
    # Flattening an array first would gather its shards.
    leaves = jax.tree.leaves(widened(tree))
    squares = (jnp.tensordot(x.conj(), x, x.ndim, precision="highest").real for x in leaves)
    return jnp.sqrt(sum(squares, jnp.float32(0)))


def clip_grads(grad_tree: Any, max_norm: float) -> Any:
    """Scales all gradients by one factor, so that their joint L2 norm is at most `max_norm`."""
    clipped, _ = optax.clip_by_global_norm(max_norm).update(widened(grad_tree), optax.EmptyState())
    return optax.tree.cast_like(clipped, grad_tree)


def _scalar_array(value: Any) -> Any:
    # NumPy rather than JAX: building an optimizer must not start a back end, which would be too
    # early for `jax.distributed`.
    if isinstance(value, float):
        return np.asarray(value, np.float32)
    if isinstance(value, int):
        return np.asarray(value, np.int32)
    return value
