"""Runs the trained network over frames, with one compilation for recordings of every length."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trax_ring import layers as tl
from trax_ring import shapes
from trax_ring.motion.human.thighs import frames, network
from trax_ring.storage import weight_files
from trax_ring.storage.files import PathLike
from trax_ring.storage.run_folder import checkpoint_in
from trax_ring.support.config import configurable

_CHUNK = 128
_FRAME = frames.N_SENSORS, frames.N_FEATURES


@configurable
def load_thigh_network(weights: PathLike | None = None, mode: str = "eval") -> tl.Layer:
    """The `ThighNetwork` of a training folder or a checkpoint, or else the one that is shipped."""
    path = Path(weights or Path(__file__).with_name("weights.pkl.gz")).expanduser()
    path = checkpoint_in(path) or path
    if not path.is_file():
        raise ValueError(f"There are no weights at {path}. Give a folder that thighs.gin trained.")
    arrays = weight_files.model_arrays(weight_files.read(path), "weights")
    model = network.ThighNetwork(np.shape(arrays[0])[-1], mode)
    try:
        model.init_from_file(path, True, shapes.ShapeDtype((1, 2, 1, *_FRAME)))
    except ValueError as error:
        raise ValueError(f"{path} holds another model than thighs.gin trains.") from error
    return model


class _Parts:
    """The network's named parts, each compiled by itself."""

    def __init__(self, weights: PathLike | None) -> None:
        model = load_thigh_network(weights)
        layers = {name: tl.find(model, name) for name in ("past", "future", "live", "offline")}
        self.run = {
            name: functools.partial(jax.jit(layer.pure_fn), weights=layer.weights, rng=None)
            for name, layer in layers.items()
        }
        signature = shapes.ShapeDtype((2, 1, *_FRAME))
        self.states = {name: layer.state for name, layer in layers.items()}
        self.states |= {
            name: tl.carry_state(layers[name], signature) for name in ("past", "future")
        }


# A file may change between calls, but the shipped weights do not.
_shipped = functools.cache(lambda: _Parts(None))


class Prior:
    """The network's outputs [2, K, 6] for the frames [2, K, 6, 10] of both legs."""

    def __init__(self, weights: PathLike | None) -> None:
        self._parts = _shipped() if weights is None else _Parts(weights)
        self._past = self._parts.states["past"]

    def live(self, seen: np.ndarray) -> np.ndarray:
        """Goes on from the frames of the calls before."""
        n_whole = seen.shape[1] // _CHUNK * _CHUNK
        outputs = [np.empty((2, 0, frames.N_OUTPUTS))]
        for piece in (*_chunks(seen[:, :n_whole], _CHUNK), *_chunks(seen[:, n_whole:], 1)):
            memory, self._past = self._parts.run["past"](piece, state=self._past)
            outputs.append(self._head("live", memory))
        return np.concatenate(outputs, 1)

    def offline(self, seen: np.ndarray) -> np.ndarray:
        """For a whole recording. Empty frames after its end are a gap, as in training."""
        n_frames = seen.shape[1]
        padded = np.pad(seen, [(0, 0), (0, -n_frames % _CHUNK), (0, 0), (0, 0)])
        past, future = self._memory("past", padded), self._memory("future", padded[:, ::-1])
        both = np.concatenate([past, future[:, ::-1]], -1)
        outputs = [self._head("offline", piece) for piece in _chunks(both, _CHUNK)]
        return np.concatenate(outputs, 1, dtype=float)[:, :n_frames]

    def _memory(self, name: str, seen: np.ndarray) -> np.ndarray:
        memories, state = [], self._parts.states[name]
        for piece in _chunks(seen, _CHUNK):
            memory, state = self._parts.run[name](piece, state=state)
            memories.append(memory)
        return np.concatenate(memories, 1)

    def _head(self, name: str, memory: Any) -> np.ndarray:
        return np.asarray(self._parts.run[name](memory, state=self._parts.states[name])[0])


def _chunks(array: np.ndarray, size: int) -> Iterator[np.ndarray]:
    for start in range(0, array.shape[1], size):
        yield array[:, start : start + size].astype(np.float32)
