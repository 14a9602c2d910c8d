"""How a batch `(inputs, targets, loss weights)` meets a model and the layer that scores it."""

from typing import Any

import jax.numpy as jnp

from trax_ring import layers as tl
from trax_ring.support.types import Batch


class Fields:
    """Which fields of a batch `model` and then `scorer` take, and which are the loss weights."""

    def __init__(self, model: tl.Layer, scorer: tl.Layer) -> None:
        self._model, self._scorer = model, scorer
        self._n_taken = model.n_in + max(scorer.n_in - model.n_out, 0)

    def completed(self, batch: Batch, has_weights: bool | None, id_to_mask: int | None) -> Batch:
        """`batch` with loss weights, if they are needed: ones, and zeros for `id_to_mask`."""
        lacks_them = len(batch) == self._n_taken - 1 >= 2 and not has_weights
        if lacks_them or (id_to_mask is not None and self._n_scored(batch) == 2):
            batch = (*batch, jnp.ones(batch[-1].shape, jnp.float32))
        if len(batch) < (n_needed := max(self._n_taken, 3 if has_weights else 0)):
            raise ValueError(
                f"The model and {self._scorer.name} take {n_needed} fields, but a batch has "
                f"{len(batch)}. Batches are (inputs, targets, loss weights): if the weights are "
                "missing, add them with data.AddLossWeights or leave has_weights unset."
            )
        if id_to_mask is None:
            return batch
        if len(batch) < 3 or (self._scorer.n_in < 3 and tl.totals.stages_of(self._scorer) is None):
            raise ValueError(
                f"id_to_mask sets loss weights, which {self._scorer.name} does not take. Give it "
                "a third input for them, or unset id_to_mask."
            )
        *rest, targets, weights = batch
        weights = tl.totals.fitted_weights(weights, targets.shape)
        return (*rest, targets, weights * (targets != id_to_mask))

    def loss_weights(self, batch: Batch) -> Any:
        """The batch's loss weights, or None."""
        if self._n_scored(batch) != 3 or len(batch) < max(3, self._model.n_in + 1):
            return None
        targets, last = batch[-2:]
        if not hasattr(last, "dtype"):
            return None
        if len(batch) > self._n_taken:  # Whole numbers that nothing takes are more often ids.
            return None if jnp.issubdtype(last.dtype, jnp.integer) else last
        # After two outputs, the third input may as well be the targets.
        return last if self._model.n_out == 1 or last.shape == jnp.shape(targets) else None

    def _n_scored(self, batch: Batch) -> int:
        return len(batch) - self._model.n_in + self._model.n_out
