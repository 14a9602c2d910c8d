"""A user's data once it is split and its preprocessing is fitted."""

import dataclasses
import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trax_ring.data.coding import Coding
from trax_ring.data.indexed import Augment, IndexedInputs, Rows
from trax_ring.data.splits import Parts
from trax_ring.storage.ledger import Ledger
from trax_ring.support.types import Fields

DUPLICATE = "a duplicate of an example in another part"


@dataclasses.dataclass(frozen=True)
class RawExamples:
    """Examples before any scaling.

    Attributes:
      names: Where each one is: the number of its line or row, or the path of its file.
      read: Gives the raw numbers for an array of indices.
      targets: The id of each one's class, or its number, if they are known.
      unit: What the names are of: 'line', 'row' or 'file'.
    """

    names: np.ndarray
    read: Callable[[np.ndarray], np.ndarray]
    targets: np.ndarray | None = None
    unit: str = "row"

    def __len__(self) -> int:
        return len(self.names)

    def part(self, rows: np.ndarray) -> "RawExamples":
        """These rows alone."""
        targets = None if self.targets is None else self.targets[rows]
        return RawExamples(self.names[rows], lambda some: self.read(rows[some]), targets, self.unit)

    @classmethod
    def joined(cls, parts: Sequence["RawExamples"]) -> "RawExamples":
        """Examples with targets, one part after another and all in memory."""
        fields = ((p.names, p.read(np.arange(len(p))), p.targets) for p in parts)
        names, raw, targets = map(np.concatenate, zip(*fields, strict=True))
        return cls(names, raw.__getitem__, targets, parts[0].unit)

    def place(self, row: int) -> str:
        """Where an example is, for a message."""
        return f"{self.unit} {self.names[row]}"

    def split(self, parts: Parts, ledger: Ledger) -> list["RawExamples"]:
        """The three parts. The ledger gets the examples that are in none."""
        if len(left := np.delete(np.arange(len(self)), np.concatenate(parts))):
            ledger.set_aside(DUPLICATE, self.place(left[0]), len(left))
        return [self.part(rows) for rows in parts]

    def without_duplicates(
        self, is_duplicate: np.ndarray, name: object, ledger: Ledger
    ) -> "RawExamples":
        """The user's own held-out part, called `name`, less the duplicates of training examples."""
        if is_duplicate.mean() > 0.5:
            raise ValueError(
                f"{is_duplicate.sum():,} of the {len(self):,} held-out examples in {name} are in "
                "the training data too, so their score would say nothing. Hold out other data, or "
                "leave out held_out (--held-out) to have a share set aside."
            )
        if is_duplicate.any():
            ledger.set_aside(DUPLICATE, self.place(int(is_duplicate.argmax())), is_duplicate.sum())
        return self.part(np.flatnonzero(~is_duplicate))


@dataclasses.dataclass(frozen=True)
class Prepared:
    """The three parts, and the preprocessing that was fitted to the training part.

    Attributes:
      notes: How the data was understood, by subject.
      ledgers: What became of all that was read: under 'Data', and perhaps 'Held-out data'.
      checksum: Of the contents of what is trained and validated on, which define the run.
      time_axis: The feature of a table by which its rows follow each other in time, if any.
    """

    training: RawExamples
    validation: RawExamples
    held_out: RawExamples
    coding: Coding
    notes: Mapping[str, str]
    ledgers: Mapping[str, Ledger] = dataclasses.field(default_factory=dict)
    checksum: int = 0
    time_axis: str | None = None

    def summary(self) -> dict[str, str]:
        """The ledgers, the sizes of the parts, the target, and the notes."""
        parts = {"train": self.training, "validate": self.validation, "hold out": self.held_out}
        sizes = ", ".join(f"{len(part):,} to {use}" for use, part in parts.items() if len(part))
        target = self.coding.target
        return {
            **{subject: str(ledger) for subject, ledger in self.ledgers.items()},
            "Examples": sizes,
            f"Target {target.name!r}": target.describe(),
            **self.notes,
        }


class PreparedInputs(IndexedInputs):
    """Preprocessed batches. It evaluates on the validation part, or else the held-out one.

    Printing it says how the data was understood.
    """

    def __init__(self, prepared: Prepared, batch_size: int, augment: Augment | None = None) -> None:
        def encoded(part: RawExamples) -> Rows:
            def take(rows: np.ndarray) -> Fields:
                assert part.targets is not None
                features = coding.features.encode(part.read(rows))
                return features, coding.target.encode(part.targets[rows])

            return Rows(len(part), take)

        self.prepared, coding = prepared, prepared.coding
        evaluated = prepared.validation or prepared.held_out
        super().__init__(
            encoded(prepared.training),
            encoded(evaluated) or None,
            batch_size,
            augment=augment,
            coding=coding,
        )

    def facts(self) -> dict[str, str]:
        # Another split would put rows that the model has seen into the held-out part.
        targets = np.ascontiguousarray(self.prepared.training.targets, np.float32)
        return super().facts() | {
            "split": f"targets with the checksum {zlib.crc32(targets.data)}",
            "version of the data": f"contents with the checksum {self.prepared.checksum}",
        }

    def summary(self) -> str:
        return str(self)

    def __str__(self) -> str:
        return "\n".join(f"{subject}: {text}" for subject, text in self.prepared.summary().items())
