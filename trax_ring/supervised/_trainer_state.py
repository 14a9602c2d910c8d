"""What `train` returns: the state of a run in Trax's layout."""

from typing import NamedTuple

import jax
import numpy as np

from trax_ring import layers as tl
from trax_ring.support.types import Tree
from trax_ring.train.history import History
from trax_ring.train.run import Run


class OptState(NamedTuple):
    """The `(model, loss)` weights, the update rule's state, and the optimizer's parameters."""

    weights: Tree
    slots: Tree
    opt_params: Tree


class _TrainerFields(NamedTuple):
    step: int
    opt_state: OptState
    history: History
    model_state: Tree


class TrainerState(_TrainerFields):
    """`(step, opt_state, history, model_state)`, with a leading device axis if there are several.

    In a run that shards its weights, the arrays have their true shapes and stay in their shards.
    `opt_state.weights[0]` and `model_state[0]` are the model's. `stop_reason` says why the run
    ended, `failed` whether it went wrong, as with a NaN, and `interrupted` whether a signal ended
    it. These three are not part of the tuple.
    """

    stop_reason: str | None = None
    failed: bool = False
    interrupted: bool = False


def state_of(run: Run) -> TrainerState:
    """A copy of the state of the run's first task."""
    cluster = run.cluster
    trees = *run.train_state.fetch(), jax.tree.map(np.asarray, run.optimizer_parameters())
    with run.plan.types():
        n_copies = 1 if run.plan.settings.cuts_weights else cluster.n_devices
        copies = tl.for_n_devices(trees, n_copies, cluster.devices)
        weights, state, slots, opt_params = jax.tree.map(jax.numpy.asarray, copies)
    result = TrainerState(run.step, OptState(weights, slots, opt_params), run.history, state)
    result.stop_reason, result.failed = run.stop_reason, run.failed
    result.interrupted = run.stop_signal is not None
    return result
