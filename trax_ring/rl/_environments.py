"""New environments from a name, from a function, or as copies of the user's own."""

import contextlib
import copy
import functools
import io
import pickle
from collections.abc import Callable
from typing import Any, TypeAlias

from trax_ring.support.extras import import_extra

Environment: TypeAlias = Any
"""A Gymnasium name, an environment to copy, or a function that makes one or a vector of them."""

_PASS_A_FUNCTION = (
    "Pass a function that makes and sets up a new environment at each call, such as "
    "lambda: gymnasium.make(...)."
)


class Maker:
    """Makes environments that play as `env` does, and share nothing with it or with each other."""

    def __init__(self, env: Environment) -> None:
        self._gymnasium = import_extra("gymnasium", "rl")
        self._name = env if isinstance(env, str) else None
        self._made: list[Any] = []
        self._make: Callable[[], Any]
        if isinstance(env, str):
            self._make = functools.partial(named, env)
        elif isinstance(env, self._gymnasium.Env):
            self._make = _copier(env)
        elif callable(env):
            self._make = env
        else:
            raise _no_environment(env)

    def single(self) -> Any:
        """One new environment, or the vector environment that the user's function makes."""
        env = self._make()
        if not isinstance(env, self._gymnasium.Env | self._gymnasium.vector.VectorEnv):
            raise _no_environment(env)
        for part in _parts_of(env):
            if any(part is earlier for earlier in self._made):
                raise ValueError(f"env gave the same environment twice. {_PASS_A_FUNCTION}")
            self._made.append(part)
        return env

    def vector(self, n_envs: int) -> Any:
        """A new vector environment that resets in the step after an episode's end."""
        if self._name is not None:
            envs = named(self._name, n_envs)
        elif isinstance(envs := self.single(), self._gymnasium.Env):
            first = envs
            makers = [lambda: first, *[self.single] * (n_envs - 1)]
            envs = self._gymnasium.vector.SyncVectorEnv(makers)
        mode = envs.metadata.get("autoreset_mode", "NextStep")
        if getattr(mode, "value", mode) != "NextStep":
            envs.close()
            raise ValueError(
                f"The vector environment has the autoreset mode {mode}. Use Gymnasium's default, "
                "NEXT_STEP, or pass a function that makes a single environment."
            )
        return envs


def named(name: str, n_envs: int | None = None, **options: Any) -> Any:
    """The Gymnasium environment of this name, or a vector of `n_envs` of them."""
    gymnasium = import_extra("gymnasium", "rl")
    try:
        if n_envs is None:
            return gymnasium.make(name, **options)
        return gymnasium.make_vec(name, n_envs, **options)
    except gymnasium.error.Error as error:
        raise ValueError(f"Cannot make the environment {name!r}: {error}") from error


def name_of(env: Any) -> str:
    """The name under which an environment is registered, or else that of its class."""
    first = _parts_of(env)[0]
    spec = getattr(first, "spec", None) or getattr(env, "spec", None)
    return getattr(spec, "id", type(first).__name__)


def _parts_of(env: Any) -> list[Any]:
    """The environments under all wrappers, as far as they live in this process."""
    bare = getattr(env, "unwrapped", env)
    is_vector = hasattr(bare, "num_envs") and hasattr(bare, "envs")
    return [part.unwrapped for part in bare.envs] if is_vector else [bare]


def _no_environment(given: Any) -> ValueError:
    return ValueError(
        "env must be a Gymnasium name, a gymnasium.Env, or a function that makes a new Env or "
        f"VectorEnv at each call; got {given!r}."
    )


def _copier(env: Any) -> Callable[[], Any]:
    """A function that makes copies of `env` as it is now."""
    _check_rebuilds(env.unwrapped)
    classes: list[type] = []
    pickled = _pickled(env, classes, str(env))

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> type:
            return classes[index]

    return lambda: Unpickler(io.BytesIO(pickled)).load()


def _pickled(value: Any, classes: list[type], subject: str) -> bytes:
    """`value` with its lambdas, which `deepcopy` would leave pointing at the original.

    Classes are only listed in `classes`, since cloudpickle would redefine those of a script.
    """
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if not isinstance(part, type):
                return None
            if part not in classes:
                classes.append(part)
            return classes.index(part)

    try:
        Pickler(file := io.BytesIO()).dump(value)
    except Exception as error:  # A class may raise anything in its `__getstate__`.
        raise ValueError(f"Cannot copy {subject} ({error}). {_PASS_A_FUNCTION}") from error
    return file.getvalue()


def _check_rebuilds(env: Any) -> None:
    """Refuses an `EzPickle` environment that differs from what its constructor makes.

    Its copies are made by calling the constructor again, so they would lose any later change.
    """
    from gymnasium.utils import EzPickle

    if not isinstance(env, EzPickle):
        return
    classes: list[type] = []
    rebuilt: Any = copy.deepcopy(env)
    with contextlib.closing(rebuilt):
        for name, own in vars(env).items():
            subject = f"the attribute {name} of {type(env).__name__}"
            ours, theirs = (_pickled(v, classes, subject) for v in (own, vars(rebuilt).get(name)))
            if name != "spec" and ours != theirs:  # `gymnasium.make` adds the spec
                raise ValueError(f"Copies would not have {subject} as it is. {_PASS_A_FUNCTION}")
