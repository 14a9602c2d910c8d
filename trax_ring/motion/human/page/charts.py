"""The geometry of the report's charts. The page draws them as SVG, so they print sharply.

All places are in percent of the plot, from its top left corner.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from trax_ring.motion.formats.recording import runs
from trax_ring.motion.human import words
from trax_ring.motion.report.curves import extremes

_MOST_POINTS = 1200
_TIME_UNITS = {"h": 3600, "min": 60, "s": 1}

Ticks = list[tuple[float, str]]


class Chart(NamedTuple):
    """Paths from back to front, each with its CSS classes, and the labels of the axes."""

    title: str
    paths: list[tuple[str, str]]
    x_ticks: Ticks
    y_ticks: Ticks


class Scale(NamedTuple):
    """An upright axis."""

    values: np.ndarray  # Of the ticks.
    unit: str

    @classmethod
    def of(cls, values: ArrayLike, least_range: float, unit: str = "") -> "Scale":
        """Takes in the values. The least range keeps what hardly changes from looking wild."""
        low, high = np.nanmin(values), np.nanmax(values)
        spare = max(least_range - (high - low), 0) / 2
        bottom = low - spare if low < 0 else max(low - spare, 0)
        locator = MaxNLocator(5, steps=[1, 2, 5, 10])
        return cls(np.array(locator.tick_values(bottom, max(high, bottom + least_range))), unit)

    def __call__(self, values: ArrayLike) -> np.ndarray:
        return 100 * (self.values[-1] - np.asarray(values)) / np.ptp(self.values)

    def ticks(self) -> Ticks:
        decimals = max(0, -int(np.floor(np.log10(1.01 * (self.values[1] - self.values[0])))))
        labels = (words.number(value, decimals) + self.unit for value in self.values)
        return list(zip(self(self.values).tolist(), labels, strict=True))


def time_ticks(seconds: float) -> Ticks:
    """For an axis from the start of a recording to its end."""
    unit = next((unit for unit, size in _TIME_UNITS.items() if seconds > 3 * size), "s")
    end = seconds / _TIME_UNITS[unit]
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, end)
    return [(100 * tick / end, f"{tick:g} {unit}") for tick in ticks if tick <= end]


def spread(cycles: np.ndarray) -> np.ndarray:
    """[3, 101], the mean of cycles [n, 101], between one standard deviation less and more."""
    deviation = cycles.std(0, ddof=1) if len(cycles) > 1 else 0
    return cycles.mean(0) + np.outer([-1, 0, 1], deviation)


def over_cycle(
    title: str, cycles: Mapping[str, np.ndarray], marks: Mapping[str, float], scale: Scale
) -> Chart:
    """For each style the mean and spread of its cycles [n, 101], and an upright mark."""
    x, bands, lines = np.linspace(0, 100, 101), [], []
    for style, curves in cycles.items():
        low, mean, high = scale(spread(curves))
        bands.append((f"band {style}", _line(np.append(x, x[::-1]), np.append(low, high[::-1]))))
        lines.append((f"line {style}", _line(x, mean)))
        if np.isfinite(marks[style]):
            lines.append((f"line mark {style}", f"M{marks[style]:.1f},0V100"))
    x_ticks = [(float(tick), f"{tick}%") for tick in range(0, 101, 25)]
    return Chart(title, bands + lines, x_ticks, scale.ticks())


def over_time(title: str, curves: Mapping[str, np.ndarray], seconds: float, scale: Scale) -> Chart:
    """Each style's curve [T]. Long ones are thinned with their peaks kept."""
    paths = []
    for style, curve in curves.items():
        y = extremes(curve, -(-len(curve) // _MOST_POINTS))
        paths.append((f"line {style}", _line(np.linspace(0, 100, len(y)), scale(y))))
    return Chart(title, paths, time_ticks(seconds), scale.ticks())


def over_day(title: str, hourly: Mapping[str, np.ndarray], least_range: float) -> Chart:
    """Each style's value in each hour [24], as steps."""
    scale = Scale.of(np.concatenate([[0], *hourly.values()]), least_range)
    x = np.linspace(0, 100, 25).repeat(2)[1:-1]
    paths = [(f"line {style}", _line(x, scale(y).repeat(2))) for style, y in hourly.items()]
    x_ticks = [(100 * hour / 24, f"{hour}:00") for hour in range(0, 25, 6)]
    return Chart(title, paths, x_ticks, scale.ticks())


def dots(x: ArrayLike, y: ArrayLike) -> str:
    """A path whose caps are the dots. Each place is drawn once."""
    places = np.column_stack([x, y])
    places = np.unique(places[np.isfinite(places).all(1)].round(1), axis=0)
    return "".join(f"M{a:g},{b:g}h.01" for a, b in places)


def _line(x: np.ndarray, y: np.ndarray) -> str:
    """Breaks at NaN."""
    return "".join(
        "M" + " ".join(f"{a:.2f},{b:.1f}" for a, b in zip(x[i:j], y[i:j], strict=True))
        for i, j in runs(np.isfinite(y))
    )
