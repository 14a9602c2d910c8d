"""What a model is to predict: classes, or numbers. Each kind knows its loss and its metrics."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import layers as tl
from trax_ring.layers.totals import Totals, ratio, weighted_totals
from trax_ring.support.names import UNKNOWN, folded
from trax_ring.support.types import Array

ClassWeights = Literal["balanced"] | Mapping[Any, float] | Sequence[float]


@dataclasses.dataclass(frozen=True)
class Classes:
    """A model gives a logit for each class, or with two classes perhaps one, for the second.

    Attributes:
      name: What the target is called.
      classes: The name of each id.
      counts: How many training examples each has.
      takes_logits: False if the model gives the probability of the second class instead.
      type: That of the user's own labels: 'str', 'int', 'float' or 'bool'.
    """

    name: str
    classes: Sequence[str]
    counts: Sequence[int]
    takes_logits: bool = True
    type: str = "str"

    @property
    def n_outputs(self) -> int:
        """How many outputs a model needs."""
        return len(self.classes)

    @property
    def labels(self) -> np.ndarray:
        """The label of each id, in the user's own type."""
        names = np.array(self.classes, object)
        if self.type == "bool":
            return np.array([name.lower() == "true" for name in names])
        return names if self.type == "str" else names.astype(self.type)

    def describe(self) -> str:
        """The classes, in words."""
        shown = [f"{name} ({n:,})" for name, n in zip(self.classes, self.counts, strict=True)]
        return f"{len(shown)} classes: {', '.join(shown[:10])}{', ...' * (len(shown) > 10)}"

    def encode(self, ids: np.ndarray) -> np.ndarray:
        """The targets of a batch."""
        return ids.astype(np.int32)

    def decode(self, outputs: Array) -> jax.Array:
        """The probability of each class."""
        if self.takes_logits:
            return jax.nn.softmax(self._logits(outputs))
        return jnp.stack([1 - outputs.ravel(), outputs.ravel()], -1)

    def weights(self, given: ClassWeights) -> list[float]:
        """A weight for each class. 'balanced' makes all classes count the same in total."""
        if given == "balanced":
            return [sum(self.counts) / len(self.counts) / max(n, 1) for n in self.counts]
        if isinstance(given, Mapping):
            by_name = {str(name): weight for name, weight in given.items()}
            if by_name.keys() <= set(self.classes):
                return [by_name.get(name, 1.0) for name in self.classes]
        elif not isinstance(given, str) and len(given) == len(self.classes):
            return list(given)
        raise ValueError(
            f"class_weights is {given!r}. Give 'balanced', or a weight for each of the classes "
            f"{list(self.classes)}, in a list or by name."
        )

    def loss(self) -> tl.Layer:
        """The cross-entropy."""

        def prepared(outputs: Array, ids: Array, weights: Array) -> tuple[Array, Array, Array]:
            return self._logits(outputs), ids, weights * (ids != UNKNOWN)

        stages = tl.Fn("Logits", prepared, n_out=3), tl.WeightedCategoryCrossEntropy()
        return tl.Serial(*stages, name="ClassLoss")

    def metrics(self) -> dict[str, tl.Layer]:
        """The accuracy, and the mean of each class's own."""

        def hits(outputs: Array, ids: Array) -> jax.Array:
            logits = self._logits(outputs)
            return jnp.where(jnp.isnan(logits).any(-1), jnp.nan, logits.argmax(-1) == ids)

        def overall(outputs: Array, ids: Array, weights: Array) -> Totals:
            return weighted_totals(hits(outputs, ids), weights)

        def by_class(outputs: Array, ids: Array, weights: Array) -> Totals:
            zeros = jnp.zeros(len(self.classes) + 1)  # UNKNOWN is the last
            right = zeros.at[ids].add(jnp.where(weights == 0, 0, weights * hits(outputs, ids)))
            return (right, zeros.at[ids].add(weights)), weights.sum()

        def mean_share(totals: tuple[Array, Array], _: Array) -> jax.Array:
            return ratio(ratio(*totals).sum(), (totals[1] > 0).sum())

        return {
            "accuracy": tl.Metric("Accuracy", overall, 3, higher_is_better=True),
            "balanced_accuracy": tl.Metric("BalancedAccuracy", by_class, 3, mean_share, True),
        }

    def _logits(self, outputs: Array) -> jax.Array:
        outputs = jnp.reshape(outputs, (-1, 1)) if outputs.ndim == 1 else jnp.asarray(outputs)
        if len(self.classes) == 2 and outputs.shape[1:] == (1,):
            return jnp.concatenate([jnp.zeros_like(outputs), outputs], -1)
        if outputs.ndim != 2 or outputs.shape[1] < len(self.classes):
            raise ValueError(
                f"{self.name!r} has {len(self.classes)} classes, but the model gives outputs of "
                f"shape {outputs.shape}. End it with Dense({len(self.classes)})."
            )
        return outputs[:, : len(self.classes)]


@dataclasses.dataclass(frozen=True)
class Numbers:
    """A model gives `(number - center) / scale`. The metrics are in the numbers' own units.

    Attributes:
      mean: That of the training examples, which is the guess to beat.
    """

    name: str
    mean: float
    center: float = 0.0
    scale: float = 1.0

    n_outputs = 1

    def describe(self) -> str:
        """The numbers, in words."""
        return f"numbers with a mean of {self.mean:.4g}"

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        """The targets of a batch, with a last axis like that of the outputs."""
        encoded = ((numbers - self.center) / self.scale).astype(np.float32)
        return encoded[:, None] if encoded.ndim == 1 else encoded

    def decode(self, outputs: Array) -> Array:
        """The numbers."""
        return outputs * self.scale + self.center

    def loss(self) -> tl.Layer:
        """The mean squared error of the scaled numbers."""
        return tl.L2Loss()

    def metrics(self) -> dict[str, tl.Layer]:
        """The root of the mean squared error, and the mean absolute error."""

        def mean_of(penalty: Any) -> Any:
            return lambda outputs, targets, weights: weighted_totals(
                penalty((outputs - targets) * self.scale), weights
            )

        def root(total: Array, count: Array) -> jax.Array:
            return jnp.sqrt(ratio(total, count))

        return {
            "mae": tl.Metric("MAE", mean_of(jnp.abs), 3, higher_is_better=False),
            "rmse": tl.Metric("RMSE", mean_of(jnp.square), 3, root, higher_is_better=False),
        }


Target = Classes | Numbers


def numbers_target(name: str, training: np.ndarray, scaled: bool = True) -> Numbers:
    """The target that these training numbers make."""
    mean, spread = float(training.mean()), float(training.std())
    if not spread:
        raise ValueError(f"{name!r} is {mean:g} in every training row: there is nothing to learn.")
    return Numbers(name, mean, mean, spread) if scaled else Numbers(name, mean)


def in_order(names: Iterable[str]) -> list[str]:
    """Numbers by size, then texts by the alphabet. Spelling decides only between equals."""

    def place(name: str) -> tuple[float, str, str]:
        size = float(name) if re.fullmatch(r"-?\d+(\.\d+)?", name) else np.inf
        return size, folded(name), name

    return sorted(names, key=place)


def classes_target(
    name: str, classes: Sequence[str], training: np.ndarray, type: str = "str"
) -> Classes:
    """The target that these ids of training examples make."""
    counts = np.bincount(training, minlength=len(classes))
    if np.count_nonzero(counts) < 2:
        raise ValueError(
            f"{name!r} has one class in the training part, {classes[training[0]]!r}. A model "
            "needs examples of at least two."
        )
    return Classes(name, list(classes), counts.tolist(), type=type)
