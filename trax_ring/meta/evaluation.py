"""Scoring a learner step by step: the meta-loss, the evaluation table and its plot."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from trax_ring import layers as tl
from trax_ring.core.factories import factory
from trax_ring.data import keyed
from trax_ring.layers import totals
from trax_ring.meta.baselines import SGD
from trax_ring.meta.online import OnlineLearner, is_regression
from trax_ring.meta.tasks import Tasks
from trax_ring.storage.files import PathLike, atomic_path
from trax_ring.support.checks import check_choice, check_counts
from trax_ring.support.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

_EPISODES_AT_ONCE = 32
_SGD_RATES = np.geomspace(1e-4, 1, 17, dtype=np.float32)


@factory
def MetaLoss(loss_type: str = "mean") -> tl.Layer:
    """`logits, labels ->` the cross-entropy over all steps ('mean') or at the last ('last').

    If a learner ran on several kinds of episodes, each kind counts the same. Labels with a last
    axis of 1 are scored by the squared error. Others give NaN unless they are shares of classes.
    """
    check_choice("loss_type", loss_type, ("mean", "last"))
    first_step = 0 if loss_type == "mean" else -1

    def totals_of(logits: Any, labels: Any) -> totals.Totals:
        kinds = jax.tree.leaves(jax.tree.map(_losses, logits, labels))
        means = jnp.stack([losses[:, first_step:].mean() for losses in kinds])
        return means.mean() * len(kinds[0]), len(kinds[0])

    return tl.Metric("MetaLoss", totals_of, higher_is_better=False)


def check_labels(tasks: Tasks) -> None:
    """Refuses a stream whose first episode has labels that are neither classes nor one number."""
    labels = np.atleast_1d(jax.jit(lambda key: tasks(key)[1])(keyed.held_out_key()))
    unfit = labels[~np.asarray(_is_distribution(labels))]
    if len(unfit) and not is_regression(labels):
        raise ValueError(
            f"A task has the label {unfit[0].tolist()}. Labels must be [T, B, classes] and "
            "one-hot, or [T, B, 1] for a regression."
        )


class Evaluator:
    """Runs a learner and tuned SGD on the same held-out episodes each time.

    `loss_type` is that of the `MetaLoss` for which SGD is tuned.
    """

    def __init__(
        self, learner: OnlineLearner, tasks: Mapping[str, Tasks], n_episodes: int, loss_type: str
    ) -> None:
        check_counts(eval_episodes=n_episodes)
        for stream in tasks.values():
            check_labels(stream)
        self._tasks, self._n_episodes, self._loss_type = tasks, n_episodes, loss_type
        self._scorers = {
            name: jax.jit(functools.partial(_score, learner, stream))
            for name, stream in tasks.items()
        }
        self._of_sgd: dict[str, np.ndarray] = {}

    def table(self, weights: Any) -> "pd.DataFrame":
        """One row for each data set, episode and step."""
        import pandas as pd

        return pd.concat([self._rows(name, weights) for name in self._scorers], ignore_index=True)

    def _rows(self, name: str, weights: Any) -> "pd.DataFrame":
        import pandas as pd

        loss, accuracy = self._scores(name, functools.partial(self._scorers[name], weights))
        if name not in self._of_sgd:
            self._of_sgd[name] = self._tuned_sgd(name)
        episode, step = np.indices(loss.shape[:2]).reshape(2, -1)
        return pd.DataFrame(
            {
                "dataset": name,
                "batch": episode,
                "inner_step": step,
                "loss": loss.mean(axis=2).ravel(),
                "accuracy": accuracy.mean(axis=2).ravel(),
                "examples_seen": step * loss.shape[2],
                "sgd_loss": self._of_sgd[name][0].mean(axis=2).ravel(),
                "sgd_accuracy": self._of_sgd[name][1].mean(axis=2).ravel(),
            }
        )

    def _tuned_sgd(self, name: str) -> np.ndarray:
        scorer = jax.jit(functools.partial(_score_sgd, self._tasks[name]))
        scores = self._scores(f"SGD on {name}", scorer)
        losses = scores[:, 0, :, 0 if self._loss_type == "mean" else -1 :].mean(axis=(1, 2, 3))
        return scores[np.nan_to_num(losses, nan=np.inf).argmin()]

    def _scores(self, label: str, scorer: Callable[[np.ndarray], jax.Array]) -> np.ndarray:
        n_chunks = -(-self._n_episodes // _EPISODES_AT_ONCE)
        chunks = np.arange(n_chunks * -(-self._n_episodes // n_chunks)).reshape(n_chunks, -1)
        scores = [
            np.asarray(scorer(chunk)) for chunk in progress_bar(f"Evaluating {label}", chunks)
        ]
        return np.concatenate(scores, axis=-3)[..., : self._n_episodes, :, :]


def summarize(table: "pd.DataFrame") -> "pd.DataFrame":
    """An evaluation table's `loss`, `accuracy`, `sgd_loss` and `sgd_accuracy` by data set.

    These are means over all steps. With the prefix `final_` they are those of the last step.
    """
    scores = [name for name in table if name.endswith(("loss", "accuracy"))]

    def means(rows: "pd.DataFrame") -> "pd.DataFrame":
        by_step = rows.groupby("dataset", sort=False)[scores]
        return by_step.agg(lambda column: column.mean(skipna=False))

    is_last = table["inner_step"] == table.groupby("dataset")["inner_step"].transform("max")
    return means(table).join(means(table[is_last]).add_prefix("final_"))


def plot_accuracy(table: "pd.DataFrame", path: PathLike) -> None:
    """Draws accuracy against examples seen, with its standard error, and tuned SGD's as dashes.

    If a data set has no accuracy, as in a regression, it draws the losses.
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    score = "accuracy" if table.groupby("dataset")["accuracy"].count().all() else "loss"
    lines = {}
    for name, rows in table.groupby("dataset", sort=False):
        by_examples = rows.groupby("examples_seen")
        mean, error = by_examples[score].mean(), by_examples[score].sem()
        (lines[name],) = axes.plot(mean)
        color = lines[name].get_color()
        axes.fill_between(mean.index, mean - error, mean + error, color=color, alpha=0.2, lw=0)
        if f"sgd_{score}" in table:
            of_sgd = by_examples[f"sgd_{score}"].mean()
            (lines[f"{name}, tuned SGD"],) = axes.plot(of_sgd, "--", color=color, lw=1)
    axes.set(xlabel="examples seen", ylabel=score, ylim=(0, 1 if score == "accuracy" else None))
    axes.grid(alpha=0.3)
    for label in axes.legend(lines.values(), lines.keys(), loc="best").get_texts():
        label.set_parse_math(False)
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=120)


def _score(learner: OnlineLearner, tasks: Tasks, weights: Any, episodes: jax.Array) -> jax.Array:
    """The losses and the hits of these held-out episodes, as `[2, episodes, T, B]`."""
    batch, key = _held_out(tasks, episodes)
    return _losses_and_hits(*learner.pure_fn(batch, weights, learner.state, key, mode="eval")[0])


def _score_sgd(tasks: Tasks, episodes: jax.Array) -> jax.Array:
    """`_score` for a linear model from zero, by SGD and by Adam at each rate, on a first axis."""
    batch, key = _held_out(tasks, episodes)

    def at(optimizer: Literal["sgd", "adam"], rate: Any) -> jax.Array:
        sgd = SGD(1, optimizer=optimizer, learning_rate=rate, use_conv=False, zero_init=True)
        return _losses_and_hits(*sgd.pure_fn(batch, {}, (), key, mode="eval")[0])

    return jnp.concatenate(
        [jax.lax.map(functools.partial(at, name), _SGD_RATES) for name in ("sgd", "adam")]
    )


def _held_out(tasks: Tasks, episodes: jax.Array) -> tuple[Any, jax.Array]:
    data_key, learner_key = jax.random.split(keyed.held_out_key())
    batch = keyed.examples(tasks, data_key, 0, episodes)
    return batch, jax.random.fold_in(learner_key, episodes[0])


def _losses_and_hits(logits: jax.Array, labels: jax.Array) -> jax.Array:
    hits, losses = logits.argmax(axis=-1) == labels.argmax(axis=-1), _losses(logits, labels)
    return jnp.stack([losses, jnp.where(jnp.isnan(losses) | is_regression(labels), jnp.nan, hits)])


def _losses(logits: jax.Array, labels: jax.Array) -> jax.Array:
    if is_regression(labels):
        return jnp.square(logits - labels)[..., 0]
    losses = optax.softmax_cross_entropy(logits, jnp.asarray(labels, float))
    complaint = "Labels must be one-hot over two or more classes; one adds up to {}."
    return losses + totals.nan_unless(_is_distribution(labels), labels.sum(-1), complaint)


def _is_distribution(labels: ArrayLike) -> jax.Array:
    shares = jnp.asarray(labels, float)
    return (shares.min(-1) >= 0) & (abs(shares.sum(-1) - 1) < 0.01)
