"""What a column was like in training, and the format that gives a later one in the same units."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trax_ring.data.coding import Slot
from trax_ring.storage import formats, times
from trax_ring.storage.cells import Cells, option
from trax_ring.storage.formats import ColumnSpec, ValueFormat
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.locales import LocaleDetector
from trax_ring.storage.numbers import NumberFormat
from trax_ring.storage.times import DAY, DateFormat, DurationFormat

_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": DAY, "day": DAY}
_UNITS_OF_TIME = (1, 60, 3600, DAY)
_SCALES_OF_BARE_NUMBERS: dict[str, Sequence[float]] = {"%": (1, 0.01), "s": _UNITS_OF_TIME}
_SYNONYMS = {"eur": "€", "usd": "$", "us$": "$", "gbp": "£", "fr.": "chf", "°": "°c"}


@dataclasses.dataclass(frozen=True)
class Profile:
    """A column in training: its format if that is known, its range, and its usual flaws."""

    format: ValueFormat | None = None
    low: float = -np.inf
    high: float = np.inf
    share_empty: float = 1.0
    share_unknown: float = 0.98
    words: Sequence[str] = ()

    @classmethod
    def of(cls, slot: Slot, stored: Mapping[str, Any] | None) -> "Profile":
        """The stored profile, or as much of one as the column's first slot tells."""
        if stored:
            format = formats.from_dict(stored["format"]) if "format" in stored else None
            return cls(**{**stored, "format": format})
        spread = 4 / slot.gain if slot.gain else 0
        return cls(None, slot.center - spread, slot.center + spread, float(slot.has_gaps))

    @property
    def holds_fractions(self) -> bool:
        """Whether 30% would be 0.3 in this column, and 'yes' would be 1."""
        return self.high < 5

    def distance(self, values: np.ndarray) -> float:
        """The logarithm of the factor by which values typically lie outside the range."""
        values = values[np.isfinite(values) & (values != 0)]
        nearest = np.maximum(abs(values.clip(self.low, self.high)), 1e-12)
        return float(abs(np.log(abs(values) / nearest)).sum() / max(len(values), 1))


@dataclasses.dataclass(frozen=True)
class FormatMatcher:
    """Finds the format of a later table's column. Each guess goes into the ledger."""

    profile: Profile
    stated: ColumnSpec | None
    detector: LocaleDetector
    ledger: Ledger

    def of_dates(self, cells: Cells) -> DateFormat:
        """A year of two digits falls in the century around those of training."""
        profile, stated = self.profile, self.stated or ColumnSpec("date")
        trained = profile.format if isinstance(profile.format, DateFormat) else DateFormat()
        has_pattern = "%" in trained.pattern and not stated.pattern
        if has_pattern and not trained.read(cells).is_unexplained.any():
            return trained
        middle_year = 1970 + int((profile.low + profile.high) / 2 // 365.25)
        first_year = stated.first_year or trained.first_year or middle_year - 50
        spec = ColumnSpec("date", stated.pattern, first_year)
        format = formats.date_format(cells, spec, self.detector)
        if format.pattern not in ("", stated.pattern, trained.pattern):
            self.ledger.assume(f"{cells.name!r} holds dates written as {format.pattern}")
        return self._noted(format, cells)

    def of_numbers(self, cells: Cells) -> ValueFormat:
        """Numbers or durations, with the factor that brings them to training's unit."""
        if cells.series.dtype.kind == "m" or ":" in cells.signs:
            return self._nearest(cells, self._of_durations(cells))
        own = formats.number_format(cells, self._decimal(cells))
        scales = self._scales(cells, own)
        return self._nearest(cells, [dataclasses.replace(own, scale=scale) for scale in scales])

    def completed(self, format: ValueFormat, cells: Cells) -> ValueFormat:
        """A settled format, with what no cell had needed before these."""
        if isinstance(format, NumberFormat):
            return dataclasses.replace(format, decimal=self._decimal(cells))
        if format.pattern:
            return format
        if isinstance(format, DateFormat):
            day_first = self.detector.day_first(cells)
            return self._noted(dataclasses.replace(format, day_first=day_first), cells)
        return self._nearest(cells, [DurationFormat(x, format.scale) for x in _clocks(cells)])

    @property
    def _unit(self) -> str:
        format = self.profile.format
        return format.unit if isinstance(format, NumberFormat | DurationFormat) else ""

    def _decimal(self, cells: Cells) -> str | None:
        trained = self.profile.format
        trained_mark = trained.decimal if isinstance(trained, NumberFormat) else None
        stated_mark = self.stated.decimal if self.stated else None
        return stated_mark or self.detector.decimal(cells, trained_mark)

    def _noted(self, format: DateFormat, cells: Cells) -> DateFormat:
        """Says so if the day and the month have changed places since training."""
        trained = self.profile.format
        was_day_first = trained.day_first if isinstance(trained, DateFormat) else None
        if {was_day_first, format.day_first} == {True, False}:
            order = DateFormat(format.day_first)
            self.ledger.assume(f"{cells.name!r} holds {order}, unlike training's")
        return format

    def _scales(self, cells: Cells, own: NumberFormat) -> Sequence[float]:
        unit, trained = (_SYNONYMS.get(unit, unit) for unit in (own.unit, self._unit))
        if unit == trained or self.profile.format is None:
            return [own.scale]
        if not unit:
            return _SCALES_OF_BARE_NUMBERS.get(trained, [1])
        if unit in _SECONDS and trained in _SECONDS:
            return [_SECONDS[unit] / _SECONDS[trained]]
        if trained and not self.stated:
            raise ValueError(
                f"{cells.shown(cells.has_text)} is in {unit}, and training had that column in "
                f"{trained}. Convert it; or, if the two are one unit, give "
                f"{option(cells.name, 'number')}."
            )
        self.ledger.assume(f"training had {cells.name!r} in {unit} too")
        return [0.01 if unit == "%" and self.profile.holds_fractions else 1]

    def _of_durations(self, cells: Cells) -> list[ValueFormat]:
        trained = self.profile.format
        if trained is None:  # With no unit on record, 1:30 is 1.5, and a typed duration is seconds.
            return [DurationFormat(times.HOURS, 1 if cells.is_typed else 1 / 3600)]
        known = trained.pattern if isinstance(trained, DurationFormat) else ""
        known = (self.stated.pattern if self.stated else "") or known
        units = [_SECONDS[self._unit]] if self._unit in _SECONDS else _UNITS_OF_TIME
        clocks = [known] if known else _clocks(cells)
        return [DurationFormat(clock, 1 / unit) for clock in clocks for unit in units]

    def _nearest(self, cells: Cells, candidates: Sequence[ValueFormat]) -> ValueFormat:
        """The first of the formats whose numbers lie nearest to those of training."""
        if len(candidates) == 1:
            return candidates[0]
        best = min(candidates, key=lambda format: self.profile.distance(format.read(cells).values))
        values = best.read(cells).values * (100 if self._unit == "%" else 1)
        if (is_telling := np.nan_to_num(values) != 0).any():
            value = f"{values[is_telling][0]:.6g} {self._unit}".rstrip()
            self.ledger.assume(f"{cells.shown(is_telling)} is {value}")
        return best


def _clocks(cells: Cells) -> list[str]:
    return [times.HOURS, times.MINUTES] if cells.matches(times.TWO_FIELDS).any() else [""]
