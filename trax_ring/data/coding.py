"""Preprocessing that is fitted to the training data, and stored with the model as plain values."""

import dataclasses
import functools
import json
import zlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np

from trax_ring import layers as tl
from trax_ring.core.factories import factory
from trax_ring.data.targets import Classes, Numbers, Target
from trax_ring.data.vocabularies import JsonTokenizer
from trax_ring.support.types import Array

_LINEAR_WITHIN = 4.0  # standard deviations
_FINEST_STEP = 2e-3  # standard deviations, to which a raw number in float32 must be right
_LOCALE_KEY = "spelling"  # in checkpoints and exports


@dataclasses.dataclass(frozen=True)
class Slot:
    """One raw number of a row: a column's number, the id of its category, or a part of its date.

    Attributes:
      kind: 'number', 'category', 'text', or of a date 'day' (since 1970), 'month', 'weekday' or
        'hour'.
      categories: The names of the ids, if the slot holds one. Any other value has the id -1.
      gain: One over the spread of a number, or zero if it never varied in training.
      has_gaps: Whether training had empty cells, which then get a feature of their own.
    """

    column: str
    kind: str
    categories: Sequence[str] = ()
    center: float = 0.0
    gain: float = 0.0
    has_gaps: bool = False

    @property
    def is_used(self) -> bool:
        """False for a number that never varied."""
        return bool(self.gain) or self.kind not in ("number", "day")


@dataclasses.dataclass(frozen=True)
class TableFeatures:
    """A row as one vector: scaled numbers, flags for empty cells, then one-hot categories.

    Attributes:
      slots: The raw numbers of a row, in order. NaN stands for an empty cell.
      locale: How the training file was written: its separator, encoding, decimal mark and so on.
      profiles: By column, its format and what its cells were like in training.
    """

    slots: Sequence[Slot]
    locale: Mapping[str, Any]
    profiles: Mapping[str, Mapping[str, Any]] = dataclasses.field(
        default_factory=dict, kw_only=True
    )

    @property
    def split_slots(self) -> list[int]:
        """Those that vary too little, for their size, to fit one float32, as time stamps may.

        Each holds its number as rounded, and a further raw number after the slots has the rest.
        """
        steps = (abs(slot.center) * slot.gain * np.finfo(np.float32).eps for slot in self.slots)
        return [i for i, step in enumerate(steps) if step > _FINEST_STEP]

    def raw_of(self, numbers: np.ndarray) -> np.ndarray:
        """The raw numbers of rows that have one number for each slot."""
        if not (places := self.split_slots):
            return numbers
        exact = numbers[:, places]
        raw = np.concatenate([numbers, exact - exact.astype(np.float32)], axis=1)
        raw[:, places] = exact.astype(np.float32)
        return raw

    @property
    def raw_shape(self) -> tuple[int, ...]:
        """The shape of one raw example."""
        return (len(self.slots) + len(self.split_slots),)

    @property
    def category_sizes(self) -> list[int]:
        """The widths of the one-hot blocks that end the vector."""
        slots = (slot for _, slot in self._by_name() if slot.categories)
        return [len(slot.categories) + slot.has_gaps for slot in slots]

    def encode(self, raw: Array, xp: ModuleType = np) -> Array:
        """The model's input. A far outlier is drawn in, and an unknown category is all zeros."""
        is_gap = xp.isnan(raw)
        raw = xp.where(is_gap, -1.0, raw)
        parts = []
        if places := [i for i, slot in self._by_name() if not slot.categories]:
            gaps = xp.take(is_gap, np.array(places), axis=1)
            gain = np.array([self.slots[i].gain for i in places])
            scaled = xp.where(gaps, 0.0, self._offsets(raw, places, xp) * gain)
            near = xp.clip(scaled, -_LINEAR_WITHIN, _LINEAR_WITHIN)
            parts.append(near + xp.sign(scaled) * xp.log(1 + xp.abs(scaled - near)))
            parts += [is_gap[:, i : i + 1] for i in places if self.slots[i].has_gaps]
        for i, slot in self._by_name():
            if slot.categories:
                parts.append(raw[:, i : i + 1] == np.arange(len(slot.categories), dtype=np.float32))
                parts += [is_gap[:, i : i + 1]] * slot.has_gaps
        return xp.concatenate([part.astype(np.float32) for part in parts], axis=1)

    def _offsets(self, raw: Array, places: Sequence[int], xp: ModuleType) -> Array:
        """How far these slots are from their centers. No step adds the small to the large."""
        center = np.array([self.slots[i].center for i in places])
        numbers = xp.take(raw, np.array(places), axis=1)
        if not (rests := {i: len(self.slots) + n for n, i in enumerate(self.split_slots)}):
            return numbers - center
        is_split = np.isin(places, list(rests))
        rounded = np.where(is_split, center.astype(np.float32), center)
        rest = xp.take(raw, np.array([rests.get(i, i) for i in places]), axis=1)
        return (numbers - rounded) + xp.where(is_split, rest - (center - rounded), 0.0)

    def _by_name(self) -> list[tuple[int, Slot]]:
        """So that the order of a file's columns does not change the model."""
        return sorted(enumerate(self.slots), key=lambda item: item[1].column.casefold())


@dataclasses.dataclass(frozen=True)
class TextFeatures(TableFeatures):
    """A row as the tokens of its one slot, a column of text.

    Attributes:
      tokenizer: The contents of a `tokenizer.json`.
      length: To how many tokens a text is cut or padded.
    """

    tokenizer: str = dataclasses.field(repr=False)
    pad_id: int
    length: int

    @property
    def raw_shape(self) -> tuple[int, ...]:
        return (self.length,)

    def encode(self, raw: Array, xp: ModuleType = np) -> Array:
        return raw.astype(np.int32)

    @functools.cached_property
    def loaded_tokenizer(self) -> JsonTokenizer:
        """The tokenizer that the stored JSON describes."""
        tokenizer = JsonTokenizer(json.loads(self.tokenizer))
        tokenizer.pad_id = self.pad_id
        return tokenizer


@dataclasses.dataclass(frozen=True)
class ArrayFeatures:
    """Arrays, which are shifted and scaled along their last axis if there is a `center`."""

    raw_shape: Sequence[int]
    center: Sequence[float] = ()
    gain: Sequence[float] = ()

    def encode(self, raw: Array, xp: ModuleType = np) -> Array:
        """The model's input."""
        if not self.center:
            return raw
        return ((raw - np.array(self.center)) * np.array(self.gain)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class ImageFeatures(ArrayFeatures):
    """Upright images `[height, width, channels]` from 0 to 1, in grey or in RGB."""


Features = TableFeatures | ArrayFeatures
_KINDS = {
    k.__name__: k
    for k in (TableFeatures, TextFeatures, ArrayFeatures, ImageFeatures, Classes, Numbers)
}


@dataclasses.dataclass(frozen=True)
class Coding:
    """A model's preprocessing: from raw data to its input, and from its output to a prediction."""

    features: Features
    target: Target

    def to_dict(self) -> dict[str, Any]:
        """The same in values that JSON can hold."""
        parts = {"features": self.features, "target": self.target}
        stored = {k: {"kind": type(v).__name__, **dataclasses.asdict(v)} for k, v in parts.items()}
        if isinstance(self.features, TableFeatures):
            stored["features"][_LOCALE_KEY] = stored["features"].pop("locale")
            if self.features.split_slots:
                return {**stored, "split_slots": self.features.split_slots}
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Coding":
        """Undoes `to_dict`."""

        def rebuilt(kind: str, **fields: Any) -> Any:
            if "slots" in fields:
                fields["slots"] = [Slot(**slot) for slot in fields["slots"]]
                fields["locale"] = fields.pop(_LOCALE_KEY)
            return _KINDS[kind](**fields)

        return cls(rebuilt(**stored["features"]), rebuilt(**stored["target"]))

    def fingerprint(self) -> str:
        """A short text that changes with the preprocessing, but not with rounding or the locale."""
        features, target, *_ = self.to_dict().values()
        stored = {
            name: {k: v for k, v in part.items() if k not in (_LOCALE_KEY, "profiles", "type")}
            for name, part in (("features", features), ("target", target))
        }
        rounded = json.loads(json.dumps(stored), parse_float=lambda text: f"{float(text):.6g}")
        return f"the fingerprint {zlib.crc32(json.dumps(rounded).encode()):08x}"


@factory
def Coded(model: tl.Layer, coding: Mapping[str, Any]) -> tl.Layer:
    """`model` from raw numbers to probabilities, or to numbers in their own units.

    `coding` is what `Coding.to_dict` gives.
    """
    known = Coding.from_dict(coding)
    return tl.Serial(
        tl.Fn("Features", lambda raw: known.features.encode(raw, jnp)),
        model,
        tl.Fn("Answer", lambda outputs: known.target.decode(outputs)),
    )


def center_and_gain(values: np.ndarray) -> tuple[float, float]:
    """The mean, and one over the standard deviation. Far outliers count as nearer ones."""
    if not len(values := values[np.isfinite(values)]) or values.min() == values.max():
        return float(values[0]) if len(values) else 0.0, 0.0
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    if low < high:
        values = values.clip(low - (high - low), high + (high - low))
    return float(values.mean()), float(1 / values.std())
