"""Delays at which two sensors' signals correlate, as candidates for the exact test in `delays`."""

from collections.abc import Iterator

import numpy as np

from trax_ring.motion.formats.strapdown import cross
from trax_ring.motion.formats.streams import Sensor

Span = tuple[float, float]

_STEP = 0.04  # s
_N_PEAKS = 4  # of each kind of signal
_APART = 0.25  # s between two peaks


def peaks(
    first: Sensor, probe: Span, second: Sensor, span: Span, shortest: float
) -> Iterator[tuple[float, float]]:
    """Where the first sensor's `probe` is found in the second's `span`, by `shortest` s or more.

    Yields each peak's height as a share of the highest, and what to add to the second's times.
    """
    for a, b in zip(_signals(first, probe), _signals(second, span), strict=True):
        n = a.shape[1] + b.shape[1] - 1
        size = 512 * -(-n // 512)
        products = np.fft.irfft(np.fft.rfft(a, size)[:, None] * np.fft.rfft(b[:, ::-1], size), size)
        lags = np.arange(n)
        overlap = np.minimum(np.minimum(lags + 1, n - lags), min(a.shape[1], b.shape[1]))
        # Chance alone grows as the root of the overlap; a very short one proves nothing.
        scores = np.sqrt(
            (products[..., :n] ** 2).sum(axis=(0, 1)) / overlap.clip(overlap.max() / 2)
        )
        scores[overlap < max(shortest / _STEP, 0.2 * overlap.max())] = 0
        delays = probe[0] - span[0] + (lags - b.shape[1] + 1) * _STEP
        highest = scores.max()
        for _ in range(_N_PEAKS if highest else 0):
            best = scores.argmax()
            yield scores[best] / highest, delays[best]
            scores[np.abs(delays - delays[best]) < _APART] = 0


def _signals(sensor: Sensor, span: Span) -> Iterator[np.ndarray]:
    """Two sets of [channels, n] changes, each uncorrelated and of one size, so that no mounting
    angle matters.

    The first has all that the sensor measures, in which neighbours share their impacts. The second
    has the terms of the squared acceleration at a joint nearby, which smooth motion shares too.
    """
    start, length = np.array(span[:1]), int((span[1] - span[0]) / _STEP)
    acc, gyr = (
        sensor.streams[key].excerpts(start, length, _STEP)[..., 0] for key in ("acc", "gyr")
    )
    spin_up = np.gradient(gyr, _STEP, axis=1)
    of_lever = cross(gyr, cross(gyr, acc)) + cross(acc, spin_up)
    squared = (acc**2).sum(axis=0)
    for channels in ([*acc, *gyr, np.sqrt(squared)], [squared, *of_lever]):
        changes = np.nan_to_num(np.gradient(channels, axis=1))
        sizes, directions = np.linalg.eigh(changes @ changes.T)
        whitening = directions / np.sqrt(sizes.clip(1e-9 * sizes[-1] + 1e-30))
        yield (whitening.T @ changes).astype("f4")
