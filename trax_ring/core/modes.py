"""The mode that a layer runs in: that of the call, or else the one that it was built with."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any

import jax

from trax_ring.core.info import Node, info_of
from trax_ring.core.trees import Layered, N, walk

MODES = ("train", "eval", "predict", "collect", "viz")
STEP = "step"
"""A call mode that puts every layer in 'predict' mode. The caller must supply the caches."""

# JAX keeps compiled functions apart by this value, so that no `jit` replays another mode.
called = jax.make_user_context(None)


def is_mode(value: object) -> bool:
    """Tells a layer's mode from other things called mode, such as a way of padding."""
    return isinstance(value, str) and str(value) in MODES


def checked(mode: str) -> str:
    """Returns `mode`, unless it is misspelt."""
    if not is_mode(mode):
        raise ValueError(f"The mode must be one of {', '.join(map(repr, MODES))}; got {mode!r}.")
    return mode


def in_force(layer: Node, built_mode: str | None = None) -> str:
    """The mode of `layer` for now. With `built_mode`, that of a foreign layer which it runs.

    Which layers continue a sequence is settled when a model is built, as they need another state.
    The others, such as an encoder's, run in 'eval' mode during a call in 'predict' mode.
    """
    info, call = info_of(layer), called.value
    built = built_mode or _built_mode(layer)
    if built == "predict" or call == STEP:
        return "predict"
    mode = call or built or "train"
    if mode == "train" and (info.is_frozen or (info.is_trained and not call)):
        return "eval"
    return "eval" if built and mode == "predict" else mode


def mark_trained(model: Node, is_trained: bool = True) -> None:
    """Makes 'eval' the default mode of `model` in place of 'train', or undoes that."""
    for part in walk(model):
        info_of(part).is_trained = is_trained


def fingerprint(model: Node) -> Hashable:
    """The flags that decide the modes in `model`, as a key for caches of compiled functions."""
    return tuple((info.is_frozen, info.is_trained) for info in map(info_of, walk(model)))


def of_call(layer: Node, mode: str | None) -> contextlib.AbstractContextManager[Any]:
    """Runs a block in `mode`, if `layer` can. None keeps the mode of the call around it."""
    if mode is None:
        return contextlib.nullcontext()
    checked(mode)
    defaults = set(map(_built_mode, walk(layer))) - {None}
    if defaults and (mode == "predict") != ("predict" in defaults):
        raise ValueError(
            f"{layer.name} cannot run in {mode!r} mode: a model in 'predict' mode has another "
            f"state than in all others. Build it with mode={mode!r}, and give it the weights."
        )
    return called(str(mode))


def check_continuity(model: Node) -> None:
    """Refuses a 'predict' model in which a layer would forget the inputs of earlier calls."""
    unaware = [p.name for p in walk(model) if info_of(p).looks_back and not _built_mode(p)]
    if unaware and "predict" in map(_built_mode, walk(model)):
        raise ValueError(
            f"{unaware[0]} has no mode, in a model for 'predict' mode. Give it mode='predict' to "
            "go on from call to call, or mode='eval' if it always sees whole sequences."
        )


def bound(function: Callable[..., Any], mode: str | None) -> Callable[..., Any]:
    """`function`, run as a call in `mode` however late JAX traces it."""

    def run(*args: Any) -> Any:
        with called(mode):
            return function(*args)

    return run


def parts_in_predict_mode(layer: Layered[N]) -> list[N]:
    """The layers that go on from one call to the next."""
    return [part for part in walk(layer) if part.mode == "predict"]


def _built_mode(layer: Node) -> str | None:
    mode = info_of(layer).built_mode
    return mode if is_mode(mode) else None
