"""Runs RING over pieces of a recording, with bounded memory and few compilations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from trax_ring import layers as tl
from trax_ring import shapes
from trax_ring.motion import features, networks, published
from trax_ring.motion.tracking import blocks
from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.findings import Finding
from trax_ring.motion.tracking.setup import Report, silent
from trax_ring.storage.files import PathLike

_CHUNK = 500
_TRAINED_RATES = 40.0, 200.0


class Network:
    """RING on one graph, whose state goes on from call to call.

    Args:
      parents: The graph.
      axes: [N, 3], the given joint axes.
      rate: Samples per second.
      weights: As for `load_ring`.
      batch_size: The number B of recordings that run side by side.
      enough: Where the rate is a multiple of this or more, the network sees only so many of the
        samples, and each of its outputs is held until the next.

    Attributes:
      findings: About a rate that these weights were not trained on.
    """

    def __init__(
        self,
        parents: Sequence[int],
        axes: np.ndarray,
        rate: float,
        weights: PathLike,
        batch_size: int = 1,
        enough: float = np.inf,
    ) -> None:
        load: Callable = _compiled_published if weights in published.WEIGHT_SETS else _Compiled
        compiled = load(tuple(parents), weights)
        layer = compiled.layer
        signature = shapes.ShapeDtype((batch_size, 1, len(parents), layer.n_features))
        self._state = tl.carry_state(layer, signature)
        low, high = _TRAINED_RATES if layer.takes_rate else (features.FIXED_RATE,) * 2
        self._stride = max(1, int(rate // max(enough, low)))
        block = max(1, blocks.block_length(rate) // self._stride)
        self._runs = [(_CHUNK, compiled.run), (block, compiled.run_short), (1, compiled.run)]
        self._constants = jax.device_put((np.float32(axes), np.float32(rate / self._stride)))
        self._n_samples = 0
        self._held = np.zeros((1, batch_size, len(parents), 4))

        kind = "rate out of range" if layer.takes_rate else "other rate"
        untrained = Finding[int](kind, (), {"low": low, "high": high, "rate": rate})
        self.findings = [] if 0.99 * low <= rate / self._stride <= 1.01 * high else [untrained]

    def __call__(self, readings: np.ndarray, is_last: bool, report: Report = silent) -> np.ndarray:
        """The raw output [T, B, N, 4] for readings [T, B, N, 6].

        If no samples will follow, they are padded to whole chunks, so that one compilation serves
        recordings of every length.
        """
        is_seen = (self._n_samples + np.arange(len(readings))) % self._stride == 0
        self._n_samples += len(is_seen)
        readings = readings[is_seen].astype(np.float32)
        if is_last:
            readings = np.pad(readings, [(0, -len(readings) % _CHUNK), (0, 0), (0, 0), (0, 0)])
        outputs, done = [self._held], 0
        for size, run in self._runs:
            while len(readings) - done >= size:
                piece = readings[done : done + size]
                output, self._state = run(piece, *self._constants, self._state)
                outputs.append(np.asarray(output))
                done += size
                report(size / len(readings))
        raw = np.concatenate(outputs, dtype=float)[np.cumsum(is_seen)]
        self._held = raw[-1:]
        return rot.unit(raw + 1e-20 * rot.IDENTITY)  # An untrained network can give zeros.


class _Compiled:
    """A trained layer as functions (readings [T, B, N, 6], axes, rate, state) -> raw, state."""

    def __init__(self, parents: tuple[int, ...], weights: PathLike) -> None:
        self.layer = networks.load_ring(parents, weights)
        self.run = functools.partial(jax.jit(self._apply), self.layer.weights)
        self.run_short = jax.jit(self._apply_with_constant_weights)

    def _apply(self, weights: Any, readings: Any, axes: Any, rate: Any, state: Any) -> Any:
        acc, gyr = readings.swapaxes(0, 1)[..., :3], readings.swapaxes(0, 1)[..., 3:]
        inputs = features.network_input(acc, gyr, axes, rate if self.layer.takes_rate else None)
        raw, state = self.layer.pure_fn(inputs, weights, state, None)
        return raw.swapaxes(0, 1), state

    def _apply_with_constant_weights(self, *arguments: Any) -> Any:
        # The layer rearranges its matrices on each call, which takes as long as 25 samples. This
        # does it once, at the price of a slower compilation.
        with jax.ensure_compile_time_eval():
            return self._apply(self.layer.weights, *arguments)


# A file may change between calls, but the published weights do not.
_compiled_published = functools.lru_cache(maxsize=4)(_Compiled)
