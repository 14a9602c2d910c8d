"""What the trainer needs to train RING: its inputs and its optimizer."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from trax_ring import data
from trax_ring.motion import _ground_truth, features
from trax_ring.motion.simulator import Simulation, Simulator
from trax_ring.optimizers.guarded import skip_large_update
from trax_ring.storage.files import PathLike
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable

__all__ = ["make_optimizer", "recorded_inputs", "simulated_inputs"]

Example = tuple[Array, Array, Array]

_MAX_SKIPS_IN_A_ROW = 150


@configurable
def simulated_inputs(
    simulator: Simulator,
    batch_size: int,
    takes_rate: bool = True,
    n_keys: int | None = None,
    eval_batch_size: int | None = None,
) -> data.KeyedInputs:
    """Batches of `(features, targets, weights)` that are simulated as training goes.

    Args:
      simulator: Makes each sequence.
      batch_size: Sequences in a batch.
      takes_rate: Whether the sampling rate is a feature. If not, it must be 100 Hz.
      n_keys: If given, training cycles through this many fixed batches.
      eval_batch_size: Sequences in a held-out batch; by default `batch_size`.
    """
    _check_rates(simulator.rates, takes_rate)

    def example(key: Array) -> Example:
        return _example(simulator(key), True, simulator.parents, takes_rate)

    return data.KeyedInputs(example, batch_size, n_keys, eval_batch_size=eval_batch_size)


@configurable
def recorded_inputs(
    files: PathLike | Sequence[PathLike],
    parents: Sequence[int],
    batch_size: int,
    n_samples: int = 1000,
    bodies: Sequence[int] | None = None,
    eval_files: PathLike | Sequence[PathLike] | None = None,
    takes_rate: bool = True,
    imu_dropout: float | Sequence[float] = 0.0,
    axis_dropout: float | Sequence[float] = 0.0,
) -> data.KeyedInputs:
    """Batches of `(features, targets, weights)`: random windows of recordings with ground truth.

    Args:
      files: `.npz` files with `acc` and `gyr` `[T, N, 3]` in m/s² and rad/s, `quat` `[T, N, 4]`
        (wxyz, body→world), `rate` in Hz, and if known `joint_axes` `[N, 3]` and `valid` `[T, N]`.
        Truth that is NaN or not `valid` is left out of the loss.
      parents: The graph of the bodies that are used.
      batch_size: Windows in a batch.
      n_samples: The length of a window.
      bodies: Which of the files' bodies to use, in order; by default all.
      eval_files: The held-out recordings. By default the last fifth of each file is held out,
        and never less than a window. An evaluation scores each of their samples once.
      takes_rate: Whether the sampling rate is a feature. If not, it must be 100 Hz.
      imu_dropout: The chance, once or for each body, that a window goes without its IMU.
      axis_dropout: Likewise for the joint axis.
    """
    training = _ground_truth.read_all(files, parents, bodies)
    if eval_files is None:
        training, held_out = _ground_truth.hold_out(training, n_samples)
    else:
        held_out = _ground_truth.read_all(eval_files, parents, bodies)
    _check_rates([recording.rate for recording in training + held_out], takes_rate)

    draw, take = (
        _ground_truth.windows(recordings, n_samples, imu_dropout, axis_dropout)
        for recordings in (training, held_out)
    )

    def held_out_example(row: Array) -> Example:
        number, first_new = row
        window, valid = take(jax.random.key(number), number)
        is_new = jnp.arange(n_samples)[:, None] >= first_new
        return _example(window, valid & is_new, parents, takes_rate)

    rows = _ground_truth.covering(held_out, n_samples)
    batches = np.split(rows, range(batch_size, len(rows), batch_size))
    batch_of = jax.jit(jax.vmap(held_out_example))
    return data.KeyedInputs(
        lambda key: _example(*draw(key), parents, takes_rate),
        batch_size,
        eval_stream=lambda _: map(batch_of, batches),
    )


@configurable
def make_optimizer(
    lr: float,
    n_episodes: int,
    n_steps_per_episode: int = 6,
    adap_clip: float | None = 0.1,
    glob_clip: float | None = 0.2,
    skip_large_update_max_normsq: float = 100.0,
    skip_large_update_warmup: int = 300,
    inner_opt: Callable[..., optax.GradientTransformation] | str = optax.lamb,
    cos_decay_twice: bool = False,
    scale_grads: float | None = None,
    **inner_opt_kwargs: Any,
) -> optax.GradientTransformation:
    """The paper's optimizer: skip outliers, clip twice, then LAMB under a cosine decay.

    Args:
      lr: The first learning rate. It ends at 1e-7 of this.
      n_episodes: Trainer steps in the run.
      n_steps_per_episode: Updates in each: the sequence's length over the truncation length.
      adap_clip: The largest ratio of a unit's gradient norm to its weight norm, or None.
      glob_clip: The largest norm of the whole gradient, or None.
      skip_large_update_max_normsq: The squared gradient norm from which an update is dropped.
      skip_large_update_warmup: Updates before any finite one is dropped.
      inner_opt: A function from a schedule to an optimizer, or the name of one in `optax` or
        `optax.contrib`, such as "adam" or "muon".
      cos_decay_twice: Decay to 1% over the first half of the run, and again over the second.
      scale_grads: A factor for the gradient, applied before the clipping.
      **inner_opt_kwargs: Passed on to `inner_opt`.
    """
    check_counts(n_episodes=n_episodes, n_steps_per_episode=n_steps_per_episode)
    n_updates = n_episodes * n_steps_per_episode
    schedule = optax.cosine_decay_schedule(lr, n_updates, 1e-7)
    if cos_decay_twice:
        half = max(1, n_updates // 2)
        first = optax.cosine_decay_schedule(lr, half, 1e-2)
        second = optax.cosine_decay_schedule(lr * 1e-2, half)
        schedule = optax.join_schedules([first, second], [half])
    clipped = optax.chain(
        optax.identity() if scale_grads is None else optax.scale(scale_grads),
        optax.identity() if adap_clip is None else optax.adaptive_grad_clip(adap_clip),
        optax.identity() if glob_clip is None else optax.clip_by_global_norm(glob_clip),
        _named(inner_opt)(schedule, **inner_opt_kwargs),
    )
    return skip_large_update(
        clipped, skip_large_update_max_normsq, _MAX_SKIPS_IN_A_ROW, skip_large_update_warmup
    )


def _named(optimizer: Any) -> Callable[..., optax.GradientTransformation]:
    if isinstance(optimizer, str):
        found = getattr(optax, optimizer, None) or getattr(optax.contrib, optimizer, None)
        if not callable(found):
            raise ValueError(f"inner_opt={optimizer!r} is not in optax; try 'lamb' or 'adam'.")
        return found
    return optimizer


def _check_rates(rates: Any, takes_rate: bool) -> None:
    if not takes_rate and not np.allclose(rates, features.FIXED_RATE, rtol=1e-3):
        raise ValueError(
            f"A network without the rate feature runs at 100 Hz, but the data have "
            f"{np.unique(rates).tolist()} Hz. Set takes_rate=True."
        )


def _example(
    motion: Simulation | _ground_truth.Labelled,
    valid: Any,
    parents: Sequence[int],
    takes_rate: bool,
) -> Example:
    rate = motion.rate if takes_rate else None
    inputs = features.network_input(motion.acc, motion.gyr, motion.joint_axes, rate)
    valid = jnp.broadcast_to(valid, inputs.shape[:-1])
    # A joint's truth needs both of its bodies.
    weights = valid & (valid[:, np.asarray(parents)] | np.less(parents, 0))
    return inputs, features.from_world(motion.quaternions, parents), weights.astype(jnp.float32)
