"""Scoring a learner step by step: the meta-loss, the evaluation table and its plot."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from trax_ring import layers as tl
from trax_ring._checks import check_counts
from trax_ring._config import factory
from trax_ring._files import PathLike, atomic_path
from trax_ring._progress import progress_bar
from trax_ring.data import keyed
from trax_ring.meta._online import OnlineLearner
from trax_ring.meta._tasks import Tasks

if TYPE_CHECKING:
    import pandas as pd

_EPISODES_AT_ONCE = 32


@factory
def MetaLoss(loss_type: str = "mean") -> tl.Layer:
    """`logits, labels ->` the cross-entropy over all steps ('mean') or at the last ('last').

    If a learner ran on several kinds of episodes, each kind counts the same.
    """
    if loss_type not in ("mean", "last"):
        raise ValueError(f"loss_type must be 'mean' or 'last'; got {loss_type!r}.")
    first_step = 0 if loss_type == "mean" else -1

    def loss(logits: Any, labels: Any) -> jax.Array:
        kinds = jax.tree.leaves(jax.tree.map(optax.softmax_cross_entropy, logits, labels))
        return jnp.mean(jnp.stack([losses[:, first_step:].mean() for losses in kinds]))

    return tl.Fn("MetaLoss", loss)


class Evaluator:
    """Runs a learner on the same held-back episodes each time, compiled once for each stream."""

    def __init__(self, learner: OnlineLearner, tasks: Mapping[str, Tasks], n_episodes: int) -> None:
        check_counts(eval_episodes=n_episodes)
        self._n_episodes = n_episodes
        self._scorers = {
            name: jax.jit(functools.partial(_score, learner, stream))
            for name, stream in tasks.items()
        }

    def table(self, weights: Any) -> "pd.DataFrame":
        """One row for each data set, episode and step."""
        import pandas as pd

        return pd.concat([self._rows(name, weights) for name in self._scorers], ignore_index=True)

    def _rows(self, name: str, weights: Any) -> "pd.DataFrame":
        import pandas as pd

        n_chunks = -(-self._n_episodes // _EPISODES_AT_ONCE)
        chunks = np.arange(n_chunks * -(-self._n_episodes // n_chunks)).reshape(n_chunks, -1)
        scores = [
            np.asarray(self._scorers[name](weights, episodes))
            for episodes in progress_bar(f"Evaluating {name}", chunks)
        ]
        loss, accuracy = np.concatenate(scores, axis=1)[:, : self._n_episodes]
        episode, step = np.indices(loss.shape[:2]).reshape(2, -1)
        return pd.DataFrame(
            {
                "dataset": name,
                "batch": episode,
                "inner_step": step,
                "loss": loss.mean(axis=2).ravel(),
                "accuracy": accuracy.mean(axis=2).ravel(),
                "examples_seen": step * loss.shape[2],
            }
        )


def summarize(table: "pd.DataFrame") -> "pd.DataFrame":
    """An evaluation table's `loss`, `accuracy`, `final_loss` and `final_accuracy` by data set.

    The first two are means over all steps, and the others over the last step.
    """

    def means(rows: "pd.DataFrame") -> "pd.DataFrame":
        by_step = rows.groupby("dataset", sort=False)[["loss", "accuracy"]]
        return by_step.agg(lambda column: column.mean(skipna=False))

    is_last = table["inner_step"] == table.groupby("dataset")["inner_step"].transform("max")
    return means(table).join(means(table[is_last]).add_prefix("final_"))


def plot_accuracy(table: "pd.DataFrame", path: PathLike) -> None:
    """Draws accuracy against examples seen, with its standard error, a line for each data set."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    lines = {}
    for name, rows in table.groupby("dataset", sort=False):
        by_examples = rows.groupby("examples_seen")["accuracy"]
        mean, error = by_examples.mean(), by_examples.sem()
        (lines[name],) = axes.plot(mean)
        color = lines[name].get_color()
        axes.fill_between(mean.index, mean - error, mean + error, color=color, alpha=0.2, lw=0)
    axes.set(xlabel="examples seen", ylabel="accuracy", ylim=(0, 1))
    axes.grid(alpha=0.3)
    for label in axes.legend(lines.values(), lines.keys(), loc="lower right").get_texts():
        label.set_parse_math(False)
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=120)


def _score(learner: OnlineLearner, tasks: Tasks, weights: Any, episodes: jax.Array) -> jax.Array:
    """The losses and the hits of these held-back episodes, as `[2, episodes, T, B]`."""
    data_key, learner_key = jax.random.split(keyed.held_back_key())
    batch = keyed.examples(tasks, data_key, 0, episodes)
    key = jax.random.fold_in(learner_key, episodes[0])
    (logits, labels), _ = learner.pure_fn(batch, weights, learner.state, key)
    hits = logits.argmax(axis=-1) == labels.argmax(axis=-1)
    return jnp.stack([optax.softmax_cross_entropy(logits, labels), hits])
