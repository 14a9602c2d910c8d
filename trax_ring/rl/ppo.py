"""Proximal policy optimisation on Gymnasium's vector environments."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import gin
import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import data
from trax_ring import layers as tl
from trax_ring.rl import _networks, _proximal, _rollouts, policies
from trax_ring.rl._environments import Environment, Maker, name_of
from trax_ring.rl._networks import Body
from trax_ring.rl._spaces import Spaces
from trax_ring.rl.policies import TrainedPolicy
from trax_ring.storage import run_folder
from trax_ring.storage.files import PathLike
from trax_ring.supervised import trainer_lib
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable, forcing, unless_bound
from trax_ring.support.types import Fields
from trax_ring.train.callbacks import Callback, RunView
from trax_ring.train.history import History
from trax_ring.train.loggers import Terminal, file_loggers
from trax_ring.train.plan import Calendar, every

__all__ = ["PPO", "train_ppo"]

_CONFIRMING_EPISODES = 100


@configurable
class PPO(contextlib.AbstractContextManager["PPO"]):
    """Trains a policy by PPO with GAE, resuming from `output_dir` if it has a run.

    Args:
      env: A Gymnasium name, an environment (which is copied), or a function that makes a new
        environment or vector environment at each call.
      output_dir: For the checkpoint, the logs and the best policy.
      n_envs: How many copies play at once, unless `env` makes a vector itself.
      rollout_length: The steps of each copy between updates.
      n_epochs: Passes over each rollout.
      n_minibatches: Optimizer steps in each pass.
      learning_rate: Adam's rate, or a function from the number of the rollout to it.
      gamma: The discount.
      gae_lambda: From 0 to 1, how far advantages rest on rewards and not on the critic.
      clip_range: How far an action's probability may usefully move in an update, as a share.
      entropy_weight: The reward for keeping actions random. By default it is 0.1 for choices,
        which otherwise settle before rare rewards are found, and 0 for continuous actions.
      body: Builds the hidden layers, once for the actor and once for the critic. By default
        there are two of 64 tanh units.
      eval_frequency: Environment steps between evaluations, each with a checkpoint.
      eval_episodes: Episodes in each. With 0 the latest policy is kept in place of the best.
      random_seed: Makes an unbroken run repeatable.
      callbacks, loggers: The `Trainer`'s, for which a rollout with its update is a step.
      force: As the `Trainer`'s.
    """

    def __init__(
        self,
        env: Environment = gin.REQUIRED,
        output_dir: PathLike | None = None,
        *,
        n_envs: int = 16,
        rollout_length: int = 64,
        n_epochs: int = 8,
        n_minibatches: int = 4,
        learning_rate: float | Callable[[int], float] = 1e-3,
        gamma: float = 0.99,
        gae_lambda: float = 0.9,
        clip_range: float = 0.2,
        entropy_weight: float | None = None,
        body: Body | None = None,
        eval_frequency: int = 16_384,
        eval_episodes: int = 32,
        random_seed: int | None = None,
        callbacks: Sequence[Any] | None = None,
        loggers: Sequence[Any] | None = None,
        force: bool = False,
    ) -> None:
        check_counts(n_envs=n_envs, n_epochs=n_epochs, n_minibatches=n_minibatches)
        check_counts(2, rollout_length=rollout_length)
        check_counts(eval_frequency=eval_frequency)
        check_counts(0, eval_episodes=eval_episodes)
        for name, share in {
            "gamma": gamma,
            "gae_lambda": gae_lambda,
            "clip_range": clip_range,
        }.items():
            if not 0 <= share <= 1:
                raise ValueError(f"{name} must be between 0 and 1; got {share}.")
        self._rollout_length, self._n_epochs = rollout_length, n_epochs
        self._discounts = gamma, gae_lambda
        self._collector: _rollouts.Collector | None = None
        maker = Maker(env)
        with contextlib.ExitStack() as resources:
            self._envs, eval_envs = (
                resources.enter_context(contextlib.closing(maker.vector(n_envs))) for _ in range(2)
            )
            self._spaces = spaces = Spaces.of(self._envs)
            self._n_rows = self._envs.num_envs * rollout_length
            if self._n_rows % n_minibatches:
                raise ValueError(f"n_minibatches must divide a rollout's {self._n_rows} steps.")
            if entropy_weight is None:
                entropy_weight = 0.1 if spaces.actions.is_discrete else 0.0
            self._eval_period = math.ceil(eval_frequency / self._n_rows)
            actor = _networks.actor(spaces, body)
            self._deciding = _networks.deciding(actor, spaces)
            self._model = tl.Serial(tl.Dup(), tl.Parallel(actor, _networks.critic(spaces, body)))
            self._outputs = jax.jit(self._outputs_and_values)
            usual = [_Returns(), *(file_loggers() if output_dir else ())]
            options = unless_bound(trainer_lib.Trainer, loggers=usual)
            given = {"callbacks": callbacks, "loggers": loggers}
            options |= {name: value for name, value in given.items() if value is not None}
            facts = {"gamma": f"{gamma:g}", "number of steps in a rollout": str(self._n_rows)}
            self._trainer = trainer_lib.Trainer(
                self._model,
                _proximal.ProximalLoss(spaces.distribution, clip_range, entropy_weight),
                _proximal.clipped_adam,
                learning_rate,
                data.Inputs(lambda n_devices: [self._blank_batch()]),
                output_dir,
                random_seed,
                n_devices=1,
                should_write_summaries=False,
                metrics={},
                update_rule=_proximal.Minibatches(n_minibatches),
                restore_data_position=False,
                defined_by={"environment": name_of(self._envs), **spaces.facts, **facts},
                **options | forcing(force),
            )
            resources.callback(self._trainer.close)
            self._judge = _Judge(self, eval_envs, eval_episodes, body, self._trainer.run.seed)
            self._trainer.run.add_callback(self._judge)
            self._resources = resources.pop_all()

    @property
    def steps(self) -> int:
        """How many environment steps it has learned from."""
        return self._trainer.step * self._n_rows

    @property
    def history(self) -> History:
        """The metrics by rollout, with `return` under both 'train' and 'eval'."""
        return self._trainer.history

    @property
    def stop_reason(self) -> str | None:
        """Why the last `train` ended early, if it did."""
        return self._trainer.stop_reason

    @property
    def policy(self) -> TrainedPolicy:
        """The policy with the best evaluation, or the latest if there has been none."""
        return self._judge.best or self.latest_policy

    @property
    def latest_policy(self) -> TrainedPolicy:
        """The policy as it is now."""
        self._trainer.run.train_state.update_layers()
        model = self._deciding
        return TrainedPolicy(model, self._spaces, (model.weights, model.state))

    def train(self, steps: int, target_return: float | None = None) -> Self:
        """Trains until `steps` environment steps in all, rounded up to whole rollouts.

        It stops sooner once the mean of 100 evaluation episodes exceeds `target_return` by its
        standard error, or at a callback's request or a signal.
        """
        check_counts(steps=steps)
        run, last = self._trainer.run, math.ceil(steps / self._n_rows)
        if not self._judge.aim_at(target_return):
            due = every(self._eval_period, last)
            with run.folder.locked():
                for _ in run.steps(last, Calendar(due, due, is_final=True), self._batches()):
                    pass
        if run.failed:
            raise run_folder.failure_in(run.output_dir or Path(), run.stop_reason)
        return self

    def close(self) -> None:
        """Closes the environments and the loggers, and frees the folder."""
        self._resources.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _batches(self) -> Iterator[Fields]:
        run = self._trainer.run
        while True:
            rng = np.random.default_rng([run.seed, run.step])
            seed = int(rng.integers(2**30))
            # An error may leave the environments in the middle of a step, so they then start anew.
            collector, self._collector = self._collector, None
            collector = collector or _rollouts.Collector(self._envs, self._spaces, seed)
            rollout = collector.rollout(self._network(), self._rollout_length)
            self._collector = collector
            self._judge.training_returns += collector.returns
            collector.returns.clear()
            yield self._batch(rollout, rng)

    def _network(self) -> Callable[[np.ndarray], np.ndarray]:
        weights, state, _ = self._trainer.run.train_state.current()
        return lambda features: np.asarray(self._outputs(weights, state, features))

    def _outputs_and_values(self, weights: Any, state: Any, features: jax.Array) -> jax.Array:
        key = np.zeros(2, np.uint32)
        (outputs, values), _ = self._model.pure_fn(features, weights[0], state[0], key, mode="eval")
        mean, variance, _ = jax.tree.leaves(state[1])
        return jnp.hstack([outputs, mean + jnp.sqrt(variance) * values])

    def _batch(self, rollout: _rollouts.Rollout, rng: np.random.Generator) -> Fields:
        gains = _rollouts.advantages(rollout, *self._discounts)
        returns, counted = gains + rollout.values[:-1], gains[rollout.counts]
        gains = (gains - counted.mean()) / (counted.std() or 1)
        fields = rollout.features, returns, rollout.outputs, rollout.points, gains, rollout.counts
        rows = [
            field.reshape(self._n_rows, *field.shape[2:]).astype(np.float32) for field in fields
        ]
        orders = [rng.permutation(self._n_rows) for _ in range(self._n_epochs)]
        return *rows, np.stack(orders, axis=1, dtype=np.int32)

    def _blank_batch(self) -> Fields:
        spaces = self._spaces
        outputs, points = (spaces.distribution.n_inputs,), spaces.actions.low.shape
        shapes = spaces.feature_shape, (), outputs, points, (), ()
        fields = [np.zeros((self._n_rows, *shape), np.float32) for shape in shapes]
        return *fields, np.zeros((self._n_rows, self._n_epochs), np.int32)


@configurable
def train_ppo(
    output_dir: PathLike,
    steps: int = 200_000,
    target_return: float | None = None,
    force: bool = False,
) -> PPO:
    """A job for `trax-ring train`: trains the `PPO` that gin describes."""
    with PPO(output_dir=output_dir, **forcing(force)) as agent:
        return agent.train(steps, target_return)


class _Judge(Callback):
    """At each report, plays episodes that nothing learns from, and keeps the best policy."""

    def __init__(
        self, agent: PPO, envs: Any, n_episodes: int, body: Body | None, seed: int
    ) -> None:
        self.best: TrainedPolicy | None = None
        self.training_returns: list[float] = []
        self._agent, self._envs, self._n_episodes, self._body = agent, envs, n_episodes, body
        self._seed, self._target = seed, math.inf

    def aim_at(self, target: float | None) -> bool:
        """Sets the return at which to stop. Tells whether the run has reached it already."""
        if target is not None and not self._n_episodes:
            raise ValueError("target_return needs evaluations. Leave eval_episodes above 0.")
        self._target = math.inf if target is None else target
        return any(
            low >= self._target for _, low in self._agent.history.get("eval", "return at least")
        )

    def on_start(self, run: RunView) -> None:
        run.directions["return"] = True
        self._file = run.output_dir and run.output_dir / policies.FILE_NAME
        if run.step and self._n_episodes and self._file and self._file.exists():
            self.best = policies.load_policy(self._file, self._body)

    def on_report(self, run: RunView) -> None:
        played = {"return": float(np.mean(self.training_returns))} if self.training_returns else {}
        run.record("train", {"environment steps": self._agent.steps, **played})
        self.training_returns.clear()
        policy = self._agent.latest_policy
        if self._n_episodes:
            is_done = self._evaluate(policy, run)
            record = self.best.mean_return if self.best else None
            if not is_done and record is not None and record > (policy.mean_return or 0):
                return
            self.best = policy
        if self._file:
            policy.save(self._file)

    def _evaluate(self, policy: TrainedPolicy, run: RunView) -> bool:
        def returns(n_episodes: int, attempt: int) -> np.ndarray:
            # Training's seeds lie below 2**30.
            key = [self._seed, run.step, attempt]
            seed = int(np.random.default_rng(key).integers(2**30, 2**31))
            return _rollouts.episode_returns(self._envs, policy.act_on_batch, n_episodes, seed)

        scores, values = returns(self._n_episodes, 1), {}
        if scores.mean() >= self._target:  # perhaps by luck, so these episodes do not count
            scores = returns(max(self._n_episodes, _CONFIRMING_EPISODES), 2)
            values["return at least"] = scores.mean() - scores.std() / math.sqrt(len(scores))
        policy.mean_return = float(scores.mean())
        run.record("eval", {"return": policy.mean_return, **values})
        if is_done := values.get("return at least", -math.inf) >= self._target:
            run.request_stop(f"reached the target return of {self._target:g}")
        return is_done


class _Returns(Terminal):
    """Prints the returns, and leaves the losses to the log files."""

    def log(self, step: int, mode: str, metrics: Mapping[str, float]) -> None:
        if "return" in metrics:
            steps = metrics.get("environment steps")
            start = f"{steps:>11,.0f} steps: training" if steps else f"{'evaluation':>29}"
            self.message(f"{start} return {metrics['return']:.4g}")
