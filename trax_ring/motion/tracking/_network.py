"""Runs RING over pieces of a recording, with bounded memory and few compilations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from trax_ring import layers as tl
from trax_ring import shapes
from trax_ring._files import PathLike
from trax_ring.motion import features, networks, published
from trax_ring.motion.tracking import _blocks
from trax_ring.motion.tracking import _rotations as rot
from trax_ring.motion.tracking._samples import Samples
from trax_ring.motion.tracking._skeleton import Link

Report = Callable[[float], object]
"""Is called with shares of a job as they are done, which add up to one."""

_CHUNK = 500
_TRAINED_RATES = 40.0, 200.0


def silent(share: float) -> None:
    """The `Report` that nobody reads."""


class Network:
    """RING on one graph, whose state goes on from call to call.

    Args:
        parents: The graph.
        axes: [N, 3], the given joint axes.
        rate: Samples per second.
        weights: As for `load_ring`.
        batch_size: The number B of recordings that run side by side.

    Attributes:
        warnings: About a rate that these weights were not trained on.
    """

    def __init__(
        self,
        parents: Sequence[int],
        axes: np.ndarray,
        rate: float,
        weights: PathLike,
        batch_size: int = 1,
    ) -> None:
        load = _load_published if weights in published.WEIGHT_SETS else _load
        layer, self._run = load(tuple(parents), weights)
        signature = shapes.ShapeDtype((batch_size, 1, len(parents), layer.n_features))
        self._weights, self._state = layer.weights, tl.carry_state(layer, signature)
        self._constants = jax.device_put((np.float32(axes), np.float32(rate)))
        self._block = _blocks.block_length(rate)

        low, high = _TRAINED_RATES if layer.takes_rate else (features.FIXED_RATE,) * 2
        trained = f"{low:g} to {high:g}" if layer.takes_rate else f"{low:g}"
        warning = f"The network was trained at {trained} Hz, not at {rate:g} Hz."
        self.warnings = [] if 0.99 * low <= rate <= 1.01 * high else [warning]

    def __call__(self, samples: Samples, is_last: bool, report: Report = silent) -> np.ndarray:
        """The raw output [T, B, N, 4] for samples [T, B, N].

        If no samples will follow, they are padded to whole chunks, so that one compilation serves
        recordings of every length.
        """
        n_samples = len(samples.acc)
        readings = np.concatenate([samples.acc, samples.gyr], -1, dtype=np.float32)
        if is_last:
            readings = np.pad(readings, [(0, -n_samples % _CHUNK), (0, 0), (0, 0), (0, 0)])
        outputs, done = [], 0
        for size in (_CHUNK, self._block, 1):
            while len(readings) - done >= size:
                piece = readings[done : done + size]
                output, self._state = self._run(piece, *self._constants, self._weights, self._state)
                outputs.append(np.asarray(output))
                done += size
                report(size / len(readings))
        raw = np.concatenate(outputs, dtype=float)[:n_samples]
        return rot.unit(raw + 1e-20 * rot.IDENTITY)  # An untrained network can give zeros.


class LinkNetwork:
    """RING on each link as a chain of its own, which is the kind of graph it was trained on.

    The arguments are as for `Network`.
    """

    def __init__(
        self, links: Sequence[Link], rate: float, weights: PathLike, batch_size: int = 1
    ) -> None:
        self._bodies: list[int] = []
        self._joints, parents, axes = [], [], []
        for link in links:
            start = len(self._bodies)
            if len(link.path) > 1:
                self._bodies += link.path
                parents += [-1, *range(start, len(self._bodies) - 1)]
                axes += [np.zeros(3), *link.axes]
            self._joints.append(slice(start + 1, len(self._bodies)))
        self._network = (
            Network(parents, np.array(axes), rate, weights, batch_size) if axes else None
        )
        self.warnings = self._network.warnings if self._network else []

    def __call__(
        self, samples: Samples, is_last: bool, report: Report = silent
    ) -> list[np.ndarray]:
        """Each link's joint rotations [T, B, len(path) - 1, 4] for samples [T, B, N]."""
        if self._network:
            raw = self._network(samples.at(np.s_[:, :, self._bodies]), is_last, report)
        else:
            raw = np.empty((*samples.acc.shape[:2], 0, 4))
            report(1)
        return [raw[:, :, joints] for joints in self._joints]


def _load(parents: tuple[int, ...], weights: PathLike) -> tuple[networks.TrainedRing, Callable]:
    layer = networks.load_ring(parents, weights)

    def run(readings: Any, axes: Any, rate: Any, weights: Any, state: Any) -> tuple[Any, Any]:
        acc, gyr = readings.swapaxes(0, 1)[..., :3], readings.swapaxes(0, 1)[..., 3:]
        inputs = features.network_input(acc, gyr, axes, rate if layer.takes_rate else None)
        raw, state = layer.pure_fn(inputs, weights, state, None)
        return raw.swapaxes(0, 1), state

    return layer, jax.jit(run)


# A file may change between calls, but the published weights do not.
_load_published = functools.lru_cache(maxsize=4)(_load)
