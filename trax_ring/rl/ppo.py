"""Proximal policy optimisation on Gymnasium's vector environments."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import gin
import jax
import numpy as np

from trax_ring import layers as tl
from trax_ring.rl import _networks, _proximal, _rollouts, policies
from trax_ring.rl._environments import Environment, Maker, name_of
from trax_ring.rl._networks import Body
from trax_ring.rl._spaces import Spaces
from trax_ring.rl.policies import TrainedPolicy
from trax_ring.storage import run_folder
from trax_ring.storage.files import PathLike
from trax_ring.supervised.trainer_lib import plan_keywords
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable, forcing
from trax_ring.support.seeding import OwnGenerators
from trax_ring.train import Calendar, Plan, Run, Task, every
from trax_ring.train.callbacks import Callback, RunView
from trax_ring.train.history import History
from trax_ring.train.loggers import Terminal, file_loggers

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
      callbacks, loggers: As for a `Trainer`. They count a rollout with its update as one step.
      force: Write over files in `output_dir` that are named like a run's reports.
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
        shares = {"gamma": gamma, "gae_lambda": gae_lambda, "clip_range": clip_range}
        for name, share in shares.items():
            if not 0 <= share <= 1:
                raise ValueError(f"{name} must be between 0 and 1; got {share}.")
        maker = Maker(env)
        with contextlib.ExitStack() as resources:
            envs, eval_envs = (
                resources.enter_context(contextlib.closing(maker.vector(n_envs))) for _ in range(2)
            )
            self._spaces = spaces = Spaces.of(envs)
            rollouts = _rollouts.Rollouts(
                envs, spaces, self._present, rollout_length, n_epochs, gamma, gae_lambda
            )
            self._n_rows = n_rows = rollouts.n_rows
            if n_rows % n_minibatches:
                raise ValueError(f"n_minibatches must divide a rollout's {n_rows} steps.")
            if entropy_weight is None:
                entropy_weight = 0.1 if spaces.actions.is_discrete else 0.0
            actor = _networks.actor(spaces, body)
            model = tl.Serial(tl.Dup(), tl.Parallel(actor, _networks.critic(spaces, body)))
            task = Task(
                rollouts,
                _proximal.ProximalLoss(spaces.distribution, clip_range, entropy_weight),
                _proximal.clipped_adam,
                learning_rate,
                _proximal.Minibatches(n_minibatches),
            )
            facts = {"gamma": f"{gamma:g}", "number of steps in a rollout": str(n_rows)}
            keywords = plan_keywords(
                {"loggers": [_Returns(), *(file_loggers() if output_dir else ())]},
                callbacks=callbacks,
                loggers=loggers,
                n_devices=1,
                defined_by={"environment": name_of(envs), **spaces.facts, **facts},
                **forcing(force),
            )
            plan = Plan(model, [task], output_files=[policies.FILE_NAME], **keywords)
            self._run = Run(plan).open(output_dir, random_seed)
            resources.callback(self._run.close)
            self._deciding = _networks.deciding(actor, spaces)
            self._outputs = jax.jit(functools.partial(_proximal.outputs_and_values, model))
            self._eval_period = math.ceil(eval_frequency / n_rows)
            self._evaluation = _Evaluation(
                self, rollouts.returns, eval_envs, eval_episodes, body, self._run.seed
            )
            self._run.add_callback(self._evaluation)
            self._resources = resources.pop_all()

    @property
    def steps(self) -> int:
        """How many environment steps it has learned from."""
        return self._run.step * self._n_rows

    @property
    def history(self) -> History:
        """The metrics by rollout, with `return` under both 'train' and 'eval'."""
        return self._run.history

    @property
    def stop_reason(self) -> str | None:
        """Why the last `train` ended early, if it did."""
        return self._run.stop_reason

    @property
    def policy(self) -> TrainedPolicy:
        """The policy with the best evaluation, or the latest if there has been none."""
        return self._evaluation.best or self.latest_policy

    @property
    def latest_policy(self) -> TrainedPolicy:
        """The policy as it is now."""
        self._run.train_state.update_layers()
        model = self._deciding
        return TrainedPolicy(model, self._spaces, (model.weights, model.state))

    def train(self, steps: int, target_return: float | None = None) -> Self:
        """Trains until `steps` environment steps in all, rounded up to whole rollouts.

        It stops sooner once the mean of 100 evaluation episodes exceeds `target_return` by its
        standard error, or at a callback's request or a signal.
        """
        check_counts(steps=steps)
        run, last = self._run, math.ceil(steps / self._n_rows)
        if not self._evaluation.aim_at(target_return):
            due = every(self._eval_period, last)
            run.advance(last, Calendar(due, due, is_final=True))
        if run.failed:
            raise run_folder.failure_in(run.output_dir or Path(), run.stop_reason)
        return self

    def close(self) -> None:
        """Closes the environments and the loggers, and frees the folder."""
        self._resources.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _present(self) -> tuple[int, _rollouts.Network]:
        weights, state, _ = self._run.train_state.current()
        return self._run.step, lambda features: np.asarray(self._outputs(weights, state, features))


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


@dataclasses.dataclass(eq=False)
class _Evaluation(Callback):
    """At each report, plays episodes that nothing learns from, and keeps the best policy."""

    agent: PPO
    training_returns: list[float]
    envs: Any
    n_episodes: int
    body: Body | None
    seed: int
    target: float = math.inf
    best: TrainedPolicy | None = None

    def aim_at(self, target: float | None) -> bool:
        """Sets the return at which to stop. Tells whether the run has reached it already."""
        if target is not None and not self.n_episodes:
            raise ValueError("target_return needs evaluations. Leave eval_episodes above 0.")
        self.target = math.inf if target is None else target
        return any(
            low >= self.target for _, low in self.agent.history.get("eval", "return at least")
        )

    def on_start(self, run: RunView) -> None:
        run.directions["return"] = True
        self._file = run.output_dir and run.output_dir / policies.FILE_NAME
        if run.step and self.n_episodes and self._file and self._file.exists():
            self.best = policies.load_policy(self._file, self.body)

    def on_report(self, run: RunView) -> None:
        returns = self.training_returns
        played = {"return": float(np.mean(returns))} if returns else {}
        run.record("train", {"environment steps": self.agent.steps, **played})
        returns.clear()
        policy = self.agent.latest_policy
        if self.n_episodes:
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
            key = [self.seed, run.step, attempt]
            seed = int(np.random.default_rng(key).integers(2**30, 2**31))
            with OwnGenerators(seed):
                return _rollouts.episode_returns(self.envs, policy.act_on_batch, n_episodes, seed)

        scores, values = returns(self.n_episodes, 1), {}
        if scores.mean() >= self.target:  # perhaps by luck, so these episodes do not count
            scores = returns(max(self.n_episodes, _CONFIRMING_EPISODES), 2)
            values["return at least"] = scores.mean() - scores.std() / math.sqrt(len(scores))
        policy.mean_return = float(scores.mean())
        run.record("eval", {"return": policy.mean_return, **values})
        if is_done := values.get("return at least", -math.inf) >= self.target:
            run.request_stop(f"reached the target return of {self.target:g}")
        return is_done


class _Returns(Terminal):
    """Prints the returns, and leaves the losses to the log files."""

    def log(self, step: int, mode: str, metrics: Mapping[str, float]) -> None:
        if "return" in metrics:
            steps = metrics.get("environment steps")
            start = f"{steps:>11,.0f} steps: training" if steps else f"{'evaluation':>29}"
            self.message(f"{start} return {metrics['return']:.4g}")
