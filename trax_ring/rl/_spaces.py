"""Gymnasium's spaces as plain values: what a network sees, and what its outputs mean."""

import dataclasses
import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from trax_ring.rl import distributions


@dataclasses.dataclass(frozen=True)
class Space:
    """An array of numbers between `low` and `high`: real ones, or else choices."""

    low: np.ndarray
    high: np.ndarray
    is_discrete: bool
    path: tuple[str | int, ...] = ()
    """Its keys within a `Dict` or `Tuple`."""

    @property
    def counts(self) -> np.ndarray:
        """How many values each choice has, as a vector."""
        return np.ravel(self.high.astype(int) - self.low + 1)

    def __str__(self) -> str:
        name = "".join(f"{key}: " for key in self.path)
        if self.is_discrete:
            return f"{name}choices from {self.low.tolist()} to {self.high.tolist()}"
        return f"{name}numbers of shape {self.low.shape}"


@dataclasses.dataclass(frozen=True)
class Spaces:
    """The parts of an environment's observations, and its actions."""

    observations: tuple[Space, ...]
    actions: Space

    @classmethod
    def of(cls, envs: Any) -> "Spaces":
        """Those of a vector environment. One that a network cannot serve is refused."""
        space = envs.single_action_space
        actions = _space(space)
        if actions is None or not (actions.is_discrete or actions.low.dtype.kind == "f"):
            raise ValueError(
                f"The action space {space} is not supported. Wrap the environment so that it is "
                "Discrete, MultiDiscrete, MultiBinary or a Box of floats."
            )
        return cls(tuple(_parts(envs.single_observation_space, ())), actions)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Spaces":
        """Undoes `dataclasses.asdict`."""
        parts = tuple(Space(**part) for part in stored["observations"])
        return cls(parts, Space(**stored["actions"]))

    @property
    def facts(self) -> dict[str, str]:
        """What an environment must share with the one that a network was made for."""
        actions = self.actions
        bounds = f" from {actions.low.tolist()} to {actions.high.tolist()}"
        return {
            "observation space": "; ".join(map(str, self.observations)),
            "action space": f"{actions}{'' if actions.is_discrete else bounds}",
        }

    @property
    def distribution(self) -> distributions.Distribution:
        """The distribution over actions, before they are moved into their range."""
        if self.actions.is_discrete:
            return distributions.Categorical(self.actions.counts.max(), self.actions.low.shape)
        return distributions.Gaussian(self.actions.low.shape, std=0.0, learn_std="separate")

    @functools.cached_property
    def feature_shape(self) -> tuple[int, ...]:
        """The shape of one observation's `features`."""
        if self._is_one_box:
            return self.observations[0].low.shape
        return (len(self.is_real),)

    @property
    def is_real(self) -> np.ndarray:
        """For each feature, whether it is a measurement and not part of a one-hot code."""
        parts = self.observations
        sizes = [part.counts.sum() if part.is_discrete else part.low.size for part in parts]
        return np.repeat([not part.is_discrete for part in parts], sizes)

    def features(self, observations: Any) -> np.ndarray:
        """A batch as float32. A `Box` keeps its shape; the rest is as Gymnasium flattens it."""
        columns = [_columns(part, observations) for part in self.observations]
        return np.concatenate(columns, axis=1).reshape(-1, *self.feature_shape)

    @property
    def _is_one_box(self) -> bool:
        first, *others = self.observations
        return not (others or first.is_discrete or first.path) and first.low.ndim > 0


def in_range(points: Any, low: np.ndarray, high: np.ndarray) -> Any:
    """Actions from a distribution's points: choices count from `low`, and ±1 are the bounds."""
    if low.dtype.kind != "f":
        return points + low
    # Some environments write the largest float where they mean no bound.
    is_bounded = np.maximum(np.abs(low), np.abs(high)) < np.finfo(np.float32).max
    least, most = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
    return (least / 2 + most / 2 + (most / 2 - least / 2) * points).clip(low, high)


def within_bounds(actions: Any, space: Any) -> np.ndarray:
    """The nearest actions that lie between `space.low` and `space.high`, in the type of those."""
    dtype = space.low.dtype
    rounded = actions if dtype.kind == "f" else np.round(actions)
    return np.asarray(np.clip(rounded, space.low, space.high), dtype)


def _columns(part: Space, observations: Any) -> np.ndarray:
    try:
        values = np.asarray(functools.reduce(operator.getitem, part.path, observations), np.float32)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"An observation must hold {part} ({error!r}).") from error
    if values.shape[1:] != part.low.shape:
        raise ValueError(f"An observation must hold {part}; got the shape {values.shape[1:]}.")
    values = values.reshape(len(values), -1)
    if not np.isfinite(values).all():
        raise ValueError(f"An observation is not finite, in its {part}.")
    if not part.is_discrete:
        return values
    places = (values - part.low.ravel()).T
    codes = [column[:, None] == np.arange(n) for column, n in zip(places, part.counts, strict=True)]
    one_hot = np.concatenate(codes, axis=1, dtype=np.float32)
    if one_hot.sum() != values.size:
        raise ValueError(f"An observation must hold {part}; got {np.unique(values).tolist()}.")
    return one_hot


def _parts(space: Any, path: tuple[str | int, ...]) -> Iterator[Space]:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _parts(inner, (*path, key))
    elif isinstance(space, spaces.MultiBinary):  # one feature each, as Gymnasium flattens it
        yield Space(np.zeros(space.shape), np.ones(space.shape), False, path)
    elif part := _space(space):
        yield dataclasses.replace(part, path=path)
    else:
        raise ValueError(
            f"The observation space {space} is not supported. Wrap the environment so that it is "
            "a Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those."
        )


def _space(space: Any) -> Space | None:
    from gymnasium import spaces

    if isinstance(space, spaces.Box):
        return Space(space.low, space.high, False)
    if isinstance(space, spaces.MultiBinary):
        return Space(np.zeros(space.shape, space.dtype), np.ones(space.shape, space.dtype), True)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return Space(np.asarray(space.start), np.asarray(space.start + counts - 1), True)
    return None
