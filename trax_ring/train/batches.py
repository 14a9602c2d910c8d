"""`Batch`: the fields that a model and its loss take, of which the last may be loss weights."""

from collections.abc import Iterable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import layers as tl
from trax_ring.core.stack import as_items
from trax_ring.layers import totals
from trax_ring.layers.loss_inputs import loss_input
from trax_ring.support.types import Array, Fields, Tree


@jax.tree_util.register_pytree_node_class
class Batch(tuple[Tree, ...]):
    """A tuple `(inputs, targets[, loss weights])` that knows whether it ends with loss weights.

    Any number of fields may stand for the inputs. `jax.tree.map` gives a `Batch` again.
    """

    has_weights: bool

    def __new__(cls, fields: Iterable[Tree], has_weights: bool = False) -> Self:
        batch = super().__new__(cls, fields)
        batch.has_weights = has_weights
        return batch

    @property
    def weights(self) -> Array | None:
        """The loss weights, if there are any."""
        return self[-1] if self.has_weights else None

    def with_weights(self) -> "Batch":
        """This batch with one more field: a loss weight of one for each target."""
        return Batch((*self, jnp.ones(self[-1].shape, jnp.float32)), True)

    def tree_flatten(self) -> tuple[tuple[Tree, ...], bool]:
        """The fields, and what JAX keeps beside them."""
        return tuple(self), self.has_weights

    @classmethod
    def tree_unflatten(cls, has_weights: bool, fields: Iterable[Tree]) -> Self:
        """Undoes `tree_flatten`."""
        return cls(fields, has_weights)


def as_batch(fields: Fields, model: tl.Layer) -> Batch:
    """`fields` as a `Batch`, whose loss weights are what follows the outputs and the targets."""
    if isinstance(fields, Batch):
        return fields
    if _n_scored(fields, model) != 3 or len(fields) < max(3, model.n_in + 1):
        return Batch(fields)
    *_, targets, last = fields
    # After two outputs the last field may be the targets, but weights would have their shape.
    fits = hasattr(last, "shape") and (model.n_out == 1 or last.shape == jnp.shape(targets))
    return Batch(fields, fits)


def make_batch(
    fields: Tree, model: tl.Layer, loss: tl.Layer, has_weights: bool | None, id_to_mask: int | None
) -> Batch:
    """What a source gives, as `model` and then `loss`, or a metric, take it.

    If the loss takes weights and they are missing, they are ones.
    """
    fields = as_items(fields)
    n_taken = _n_taken(model, loss)
    is_told = has_weights or (has_weights is False and len(fields) > n_taken)
    batch = Batch(fields, bool(has_weights)) if is_told else as_batch(fields, model)
    lacks_weights = len(batch) == n_taken - 1 >= 2 and not has_weights
    if lacks_weights or (id_to_mask is not None and _n_scored(batch, model) == 2):
        batch = batch.with_weights()
    if len(batch) < (n_needed := max(n_taken, 3 if has_weights else 0)):
        raise ValueError(
            f"The model and {loss.name} take {n_needed} fields, but a batch has "
            f"{len(batch)}. A batch is a tuple (inputs, targets, loss weights), and a dict counts "
            "as one field. If only the weights are missing, add them with data.AddLossWeights or "
            "leave has_weights unset."
        )
    if id_to_mask is None:
        return batch
    if len(batch) < 3 or (loss.n_in < 3 and totals.stages_of(loss) is None):
        raise ValueError(
            f"id_to_mask sets loss weights, which {loss.name} does not take. Give it "
            "a third input for them, or unset id_to_mask."
        )
    *rest, targets, weights = batch
    weights = totals.fitted_weights(weights, targets.shape) * (targets != id_to_mask)
    return Batch((*rest, targets, weights), True)


def refuse_ids_as_weights(batch: Batch, model: tl.Layer, loss: tl.Layer) -> None:
    """Refuses a field that would serve as loss weights, if it may well hold ids or labels."""
    if batch.has_weights and len(batch) > _n_taken(model, loss) and _may_be_ids(batch.weights):
        raise ValueError(
            f"A batch ends with whole numbers that {loss.name} does not take. Pass "
            "has_weights=True if they are loss weights, and False if they are not."
        )
    takes, before = loss_input(loss)
    gives_targets = takes and not before and (model.n_out, loss.n_in) == (2, 3)
    if gives_targets and not batch.has_weights and _may_be_ids(batch[model.n_in]):
        raise ValueError(
            f"The model gives {loss.name} its targets, so the batch's labels would become the loss "
            "weights. Write the loss as tl.Fn of the model's two outputs. If those whole numbers "
            "are weights, give them as floats."
        )


def _may_be_ids(field: Tree) -> bool:
    return np.asarray(field).dtype.kind in "iu" and not np.isin(field, (0, 1)).all()


def _n_taken(model: tl.Layer, loss: tl.Layer) -> int:
    return model.n_in + max(loss.n_in - model.n_out, 0)


def _n_scored(fields: Fields, model: tl.Layer) -> int:
    return len(fields) - model.n_in + model.n_out
