"""A column for a trained model: read in training's units, and compared with what training saw."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from trax_ring.data.coding import Slot
from trax_ring.data.columns import Column
from trax_ring.storage import formats, labels, times
from trax_ring.storage.cells import Cells
from trax_ring.storage.formats import Measure, Stated
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.locales import Evidence
from trax_ring.storage.numbers import NumberFormat
from trax_ring.storage.times import DAY, DateFormat, DurationFormat

_FEW_CELLS = 5
_TEN_YEARS = 3652  # days
_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": DAY, "day": DAY}
_SCALES_OF_BARE_NUMBERS: dict[str, list[float]] = {"%": [1, 0.01], "s": [1, 60, 3600, DAY]}
_SAME_UNIT = {"eur": "€", "usd": "$", "us$": "$", "gbp": "£", "fr.": "chf", "°": "°c"}


@dataclasses.dataclass(frozen=True)
class Profile:
    """What a column was like in training. Its format may be unknown."""

    format: Measure | None = None
    low: float = -np.inf
    high: float = np.inf
    share_empty: float = 0.9
    share_unknown: float = 0.9

    @classmethod
    def of(cls, slot: Slot, stored: Mapping[str, Any] | None) -> "Profile":
        """The stored profile, or as much of one as the slot tells."""
        if stored:
            return cls(
                **{
                    **stored,
                    "format": ("format" in stored and formats.from_dict(stored["format"])) or None,
                }
            )
        spread = 4 / slot.gain if slot.gain else np.inf
        return cls(None, slot.center - spread, slot.center + spread, 0.9 * slot.has_gaps)

    def distance(self, values: np.ndarray) -> float:
        """By what factor, in logarithm, values typically lie outside the range."""
        values = values[np.isfinite(values) & (values != 0)]
        nearest = values.clip(self.low, self.high)
        return (
            float(abs(np.log((abs(values) + 1e-12) / (abs(nearest) + 1e-12))).mean())
            if len(values)
            else 0.0
        )


class ColumnReader:
    """Reads the chunks of one column. Its format is settled by the first that has a value.

    Args:
      slot: The column's first.
      stated: What the user says of it. Such a column is never refused for being unlike training's.
      is_compared: Whether cells that are unlike training's are counted.
    """

    def __init__(
        self,
        slot: Slot,
        profile: Profile,
        stated: Stated | None,
        evidence: Evidence,
        ledger: Ledger,
        is_compared: bool,
    ) -> None:
        self._slot, self._profile, self._stated = slot, profile, stated
        self._evidence, self._ledger = evidence, ledger
        self._is_compared = is_compared and (slot.gain or slot.kind in ("category", "text"))
        self._format: Measure | None = None
        self._n_cells, self._counts = 0, collections.Counter[str]()
        self._examples: dict[str, str] = {}

    def read(self, cells: Cells) -> Column:
        """The next chunk."""
        slot = self._slot
        if self._stated == Stated("ignore"):
            cells = Cells(pd.Series(np.nan, cells.series.index, name=cells.name))
        self._n_cells += len(cells)
        if slot.kind == "text":
            self._count("empty", cells, cells.series.isna().to_numpy())
            return Column(slot.column, "text", cells.series.to_numpy())
        if slot.kind == "category":
            values = labels.LabelFormat(is_verbatim=any("." in x for x in slot.categories)).read(
                cells
            )
            self._compare_labels(cells, values)
            return Column(slot.column, "category", values)
        if slot.kind == "number":
            cells = _with_truths_as_numbers(cells) if self._profile.high < 5 else cells
        values, _ = formats.read(cells, format := self._format_for(cells))
        self._format = self._format if np.isnan(values).all() else format
        self._compare_numbers(cells, values)
        return Column(slot.column, "date" if slot.kind == "day" else "number", values, format)

    def check(self) -> None:
        """Refuses the column if most of it is of no use, far more than in training."""
        usual = {"empty": self._profile.share_empty, "unknown": self._profile.share_unknown}
        for flaw, count in self._counts.items() if not self._stated else ():
            if count > max(_FEW_CELLS, self._n_cells * (1 + usual.get(flaw, 0)) / 2):
                kind = {"day": "date", "text": "label"}.get(self._slot.kind, self._slot.kind)
                raise ValueError(
                    f"The column {self._slot.column!r} is {flaw} in {count:,} of {self._n_cells:,} "
                    f"rows, such as {self._examples[flaw]}. Training saw {self._seen()}. Correct "
                    f"the column; or, to use it as it is, give "
                    f"{formats.option(self._slot.column, kind)}."
                )

    def _seen(self) -> str:
        if names := self._slot.categories:
            return f"{', '.join(map(repr, names[:5])):.80}{', ...' * (len(names) > 5)}"
        ends = self._profile.low, self._profile.high
        if self._slot.kind == "day":
            return " to ".join(str(np.datetime64(int(end), "D")) for end in ends)
        return "text" if self._slot.kind == "text" else "{:.4g} to {:.4g}".format(*ends)

    def _compare_labels(self, cells: Cells, values: pd.Categorical) -> None:
        codes, spellings = values.codes, values.categories.to_numpy()
        ids = labels.ids_of(np.array([*spellings, None], object), names := self._slot.categories)
        self._count("empty", cells, np.isnan(ids)[codes])
        self._count("unknown", cells, (ids == labels.UNKNOWN)[codes])
        known = set(names)
        if (
            other := next(
                (i for i, x in enumerate(spellings) if ids[i] >= 0 and x not in known), -1
            )
            + 1
        ):
            old, new = spellings[other - 1], names[int(ids[other - 1])]
            self._ledger.assume(f"in {self._slot.column!r}, {old!r} is {new!r}, and so on")

    def _compare_numbers(self, cells: Cells, values: np.ndarray) -> None:
        low, high = self._profile.low, self._profile.high
        reach = max(high - low, _TEN_YEARS * (self._slot.kind == "day"))
        is_far = (values < low - reach) | (values > high + reach) | (abs(values) < low / 10)
        self._count("empty", cells, np.isnan(values))
        self._count("far outside training", cells, is_far)

    def _count(self, flaw: str, cells: Cells, is_such: np.ndarray) -> None:
        if self._is_compared and (count := int(is_such.sum())):
            self._counts[flaw] += count
            example = cells.place(is_such) if flaw == "empty" else cells.shown(is_such)
            self._examples.setdefault(flaw, example)
            self._ledger.remark(f"{self._slot.column!r} is {flaw}", cells.place(is_such), count)

    def _format_for(self, cells: Cells) -> Measure:
        """The settled format. What no cell has needed so far may still be filled in."""
        format = self._format
        if format is None:
            format = self._of_dates(cells) if self._slot.kind == "day" else self._of_numbers(cells)
        elif isinstance(format, NumberFormat):
            format = dataclasses.replace(format, decimal=self._evidence.decimal(cells))
        elif isinstance(format, DateFormat) and not format.pattern:
            format = dataclasses.replace(format, day_first=self._evidence.day_first(cells))
        elif isinstance(format, DurationFormat) and not format.pattern:
            patterns = _clock_patterns(cells)
            format = self._nearest(
                cells, [dataclasses.replace(format, pattern=x) for x in patterns]
            )
        return format

    def _of_dates(self, cells: Cells) -> DateFormat:
        trained = (
            self._profile.format if isinstance(self._profile.format, DateFormat) else DateFormat()
        )
        stated = self._stated or Stated("date")
        if "%" in trained.pattern and not (
            stated.pattern or trained.read(cells).is_unexplained.any()
        ):
            return trained
        around = 1920 + int(
            (
                self._slot.center
                if np.isinf(self._profile.low)
                else (self._profile.low + self._profile.high) / 2
            )
            // 365.25
        )
        first_year = stated.first_year or trained.first_year or around
        format = formats.date_format(
            cells, Stated("date", stated.pattern, first_year), self._evidence
        )
        if format.pattern and not stated.pattern:
            self._ledger.assume(f"{cells.name!r} holds {format}")
        return format

    def _of_numbers(self, cells: Cells) -> Measure:
        """The format that gives these cells in the unit that training had."""
        trained = self._profile.format
        assert not isinstance(trained, DateFormat)
        if cells.series.dtype.kind == "m" or ":" in cells.signs:
            return self._nearest(cells, self._durations(cells, trained))
        own = formats.number_format(cells, self._evidence)
        if trained is None or own.unit == trained.unit:
            return own
        scales: Sequence[float] = [1]
        if own.unit in _SECONDS and trained.unit in _SECONDS:
            scales = [_SECONDS[own.unit] / _SECONDS[trained.unit]]
        elif not own.unit:
            scales = _SCALES_OF_BARE_NUMBERS.get(trained.unit, [1])
        elif own.unit == "%" and not trained.unit:
            scales = [0.01 if self._profile.high < 5 else 1]
        elif (
            trained.unit
            and not self._stated
            and len({_SAME_UNIT.get(f.unit, f.unit) for f in (own, trained)}) > 1
        ):
            raise ValueError(
                f"{cells.shown(cells.has_text)} is in {own.unit}, and training had that column in "
                f"{trained.unit}. Convert it; or, if the two are one unit, give "
                f"{formats.option(self._slot.column, 'number')}."
            )
        return self._nearest(cells, [dataclasses.replace(own, scale=scale) for scale in scales])

    def _durations(
        self, cells: Cells, trained: NumberFormat | DurationFormat | None
    ) -> list[Measure]:
        if trained is None:  # With no unit on record, 1:30 is 1.5, and a typed duration is seconds.
            return [DurationFormat(times.HOURS, 1 if cells.is_typed else 1 / 3600)]
        known = (self._stated and self._stated.pattern) or getattr(trained, "pattern", "")
        patterns = [known] if known else _clock_patterns(cells)
        units = [_SECONDS[trained.unit]] if trained.unit in _SECONDS else [1, 60, 3600, DAY]
        return [DurationFormat(pattern, 1 / unit) for pattern in patterns for unit in units]

    def _nearest(self, cells: Cells, candidates: Sequence[Measure]) -> Measure:
        """The first of the formats whose numbers lie nearest to those of training."""
        if len(candidates) == 1:
            return candidates[0]
        best = min(candidates, key=lambda format: self._profile.distance(format.read(cells).values))
        values = best.read(cells).values
        if (is_telling := np.nan_to_num(values) != 0).any():
            unit = getattr(self._profile.format, "unit", "")
            value = values[is_telling][0] * (100 if unit == "%" else 1)
            self._ledger.assume(f"{cells.shown(is_telling)} is {value:.6g} {unit}".rstrip())
        return best


def _clock_patterns(cells: Cells) -> list[str]:
    return [times.HOURS, times.MINUTES] if cells.matches(times.TWO_FIELDS).any() else [""]


def _with_truths_as_numbers(cells: Cells) -> Cells:
    """A column of TRUE and FALSE, or of yes and no, as ones and zeros."""
    if cells.series.dtype.kind == "b":
        return Cells(cells.series.astype("Float64"))
    if (
        not cells.has(r"^\s*[A-Za-z]")
        or (cells.has_text & ~cells.matches("|".join(labels.TRUTHS))).any()
    ):
        return cells
    truths = pd.Series(cells.plain.to_numpy(False), cells.series.index, name=cells.name)
    return Cells(
        truths.map(labels.TRUTHS).astype(float).fillna(pd.Series(cells.typed_numbers, truths.index))
    )
