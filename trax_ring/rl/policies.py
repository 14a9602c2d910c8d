"""A trained policy: acting, scoring, recording, and its file."""

import contextlib
import copy
import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trax_ring import layers as tl
from trax_ring import shapes
from trax_ring.core import recipes
from trax_ring.rl import _environments, _networks, _rollouts
from trax_ring.rl._environments import Environment, Maker
from trax_ring.rl._networks import Body
from trax_ring.rl._spaces import Spaces, within_bounds
from trax_ring.storage import weight_files
from trax_ring.storage.files import PathLike, atomic_path
from trax_ring.support.checks import check_counts
from trax_ring.support.extras import import_extra
from trax_ring.support.progress import progress_bar

__all__ = ["TrainedPolicy", "load_policy"]

FILE_NAME = "policy.pkl.gz"
_EPISODES_AT_ONCE = 16


class TrainedPolicy:
    """Gives the likeliest action for an observation. `PPO.policy` and `load_policy` make one.

    Attributes:
      model: A layer from a batch of features to actions, with normalisation and bounds.
      mean_return: Its score in the evaluation for which it was kept, if any.
    """

    def __init__(self, model: tl.Layer, spaces: Spaces, trees: tuple[Any, Any]) -> None:
        self._model, self._spaces, self._trees = model, spaces, jax.device_put(trees)
        self.mean_return: float | None = None

    @property
    def model(self) -> tl.Layer:
        """The layer from a batch of observations to actions, with its weights."""
        model = copy.deepcopy(self._model)  # An agent's policies share their layers.
        model.weights, model.state = self._trees
        return model

    def __call__(self, observation: Any) -> Any:
        """The action for one observation, as `env.step` takes it."""
        batch = jax.tree.map(
            lambda part: np.asarray(part)[None], observation, is_leaf=lambda x: isinstance(x, list)
        )
        action = self.act_on_batch(batch)[0]
        return action if self._spaces.actions.is_discrete else np.asarray(action)

    def act_on_batch(self, observations: Any) -> np.ndarray:
        """The actions for a vector environment's observations."""
        actions = _actions(self._model, *self._trees, self._spaces.features(observations))
        return within_bounds(np.asarray(actions), self._spaces.actions)

    def evaluate(
        self, env: Environment, episodes: int = 100, seed: int | None = None
    ) -> np.ndarray:
        """The returns of that many new episodes in `env`, which is given as to `PPO`."""
        check_counts(episodes=episodes)
        with contextlib.closing(Maker(env).vector(min(episodes, _EPISODES_AT_ONCE))) as envs:
            for subject, fact in Spaces.of(envs).facts.items():
                if fact != (own := self._spaces.facts[subject]):
                    raise ValueError(f"This policy's {subject} is {own}, but env's is {fact}.")
            return _rollouts.episode_returns(envs, self.act_on_batch, episodes, seed)

    def record(
        self, env: Environment, path: PathLike, seed: int | None = None, max_steps: int = 1000
    ) -> float:
        """Writes an episode as a GIF, cut off after `max_steps`, and gives its return.

        An environment that is not given by name needs `render_mode='rgb_array'`.
        """
        from PIL import Image

        def frame() -> Image.Image:
            return Image.fromarray(played.render()).quantize(method=Image.Quantize.FASTOCTREE)

        check_counts(max_steps=max_steps)
        if isinstance(env, str):
            import_extra("pygame", "rl")
            env = functools.partial(_environments.named, env, render_mode="rgb_array")
        with contextlib.closing(Maker(env).single()) as played:
            if played.render_mode != "rgb_array" or hasattr(played, "num_envs"):
                raise ValueError("To record, give one environment with render_mode='rgb_array'.")
            seen, total = played.reset(seed=seed)[0], 0.0
            frames = [frame()]
            for _ in progress_bar("Recording", range(max_steps)):
                seen, reward, terminated, truncated, _ = played.step(self(seen))
                total += float(reward)
                frames.append(frame())
                if terminated or truncated:
                    break
            # Browsers slow down frames that are shorter than 20 ms.
            duration = max(1000 / played.metadata.get("render_fps", 30), 20)
        with atomic_path(Path(path).expanduser()) as partial:
            options = {"append_images": frames[1:], "duration": duration, "optimize": False}
            frames[0].save(partial, "GIF", save_all=True, loop=0, **options)
        return total

    def save(self, path: PathLike) -> None:
        """Writes a file for `load_policy` and `trax-ring export`."""
        contents = {
            "flat_weights": weight_files.flatten(self._trees[0]),
            "flat_state": weight_files.flatten(self._trees[1]),
            **weight_files.signature_fields(_signature(self._spaces)),
            "spaces": dataclasses.asdict(self._spaces),
            "mean_return": self.mean_return,
        }
        with contextlib.suppress(ValueError):  # A body with code of its own must be given again.
            contents["model_recipe"] = recipes.describe(self._model, {})
        weight_files.write(contents, path)


def load_policy(path: PathLike, body: Body | None = None) -> TrainedPolicy:
    """The best policy of a `PPO` run's folder, or the one in a file. It needs no Gymnasium.

    `body` is that of the run, and is needed only if it holds code of your own.
    """
    file = Path(path).expanduser()
    file = file / FILE_NAME if file.is_dir() else file
    if not file.exists():
        raise FileNotFoundError(f"There is no policy at {file}. Name the output_dir of a PPO run.")
    contents = weight_files.read(file)
    if "spaces" not in contents:
        raise ValueError(f"{file} holds no policy. Name a PPO run's folder or its {FILE_NAME}.")
    spaces = Spaces.from_dict(contents["spaces"])
    if body is not None:
        model = _networks.deciding(_networks.actor(spaces, body), spaces)
    elif "model_recipe" in contents:
        model = recipes.rebuild(contents["model_recipe"], lambda name: None)
    else:
        raise ValueError(f"The network in {file} has code of your own. Pass the run's body=.")
    model.init_from_file(file, input_signature=_signature(spaces))
    policy = TrainedPolicy(model, spaces, (model.weights, model.state))
    policy.mean_return = contents["mean_return"]
    return policy


def _signature(spaces: Spaces) -> shapes.ShapeDtype:
    return shapes.ShapeDtype((1, *spaces.feature_shape), np.float32)


@functools.partial(jax.jit, static_argnums=0)
def _actions(model: tl.Layer, weights: Any, state: Any, features: np.ndarray) -> jax.Array:
    return model.pure_fn(features, weights, state, np.zeros(2, np.uint32), mode="eval")[0]
