"""A user's data once it is split and its coding is known."""

import dataclasses
import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trax_ring.data.coding import Coding
from trax_ring.data.indexed import Augment, IndexedInputs, Rows
from trax_ring.data.splits import Parts
from trax_ring.storage.ledger import Ledger
from trax_ring.support.types import Batch

COPIED = "a copy of an example in another part"


@dataclasses.dataclass(frozen=True)
class RawExamples:
    """Examples before any scaling.

    Attributes:
      names: Where each one is: the number of its line or row, or the path of its file.
      read: Gives the raw numbers for an array of indices.
      answers: The id of each one's class, or its number, if they are known.
      unit: What the names are of: 'line', 'row' or 'file'.
    """

    names: np.ndarray
    read: Callable[[np.ndarray], np.ndarray]
    answers: np.ndarray | None = None
    unit: str = "row"

    def __len__(self) -> int:
        return len(self.names)

    def part(self, rows: np.ndarray) -> "RawExamples":
        """These rows alone."""
        answers = None if self.answers is None else self.answers[rows]
        return RawExamples(self.names[rows], lambda some: self.read(rows[some]), answers, self.unit)

    @classmethod
    def joined(cls, parts: Sequence["RawExamples"]) -> "RawExamples":
        """Examples with answers, one part after another and all in memory."""
        fields = ((p.names, p.read(np.arange(len(p))), p.answers) for p in parts)
        names, raw, answers = map(np.concatenate, zip(*fields, strict=True))
        return cls(names, raw.__getitem__, answers, parts[0].unit)

    def place(self, row: int) -> str:
        """Where an example is, for a message."""
        return f"{self.unit} {self.names[row]}"

    def split(self, parts: Parts, ledger: Ledger) -> list["RawExamples"]:
        """The three parts. The ledger gets the examples that are in none."""
        if len(left := np.delete(np.arange(len(self)), np.concatenate(parts))):
            ledger.set_aside(COPIED, self.place(left[0]), len(left))
        return [self.part(rows) for rows in parts]

    def without_copies(self, is_copy: np.ndarray, name: object, ledger: Ledger) -> "RawExamples":
        """The user's own held-out part, called `name`, less what copies an example to train on."""
        if is_copy.mean() > 0.5:
            raise ValueError(
                f"{is_copy.sum():,} of the {len(self):,} held-out examples in {name} are in the "
                "training data too, so their score would say nothing. Hold out other data, or "
                "leave out held_out (--held-out) to have a share set aside."
            )
        if is_copy.any():
            ledger.set_aside(COPIED, self.place(int(is_copy.argmax())), is_copy.sum())
        return self.part(np.flatnonzero(~is_copy))


@dataclasses.dataclass(frozen=True)
class Prepared:
    """The three parts, and what the first has taught.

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
    """Coded batches. It evaluates on the validation part if there is one, else the held-out one.

    Printing it says how the data was understood.
    """

    def __init__(self, prepared: Prepared, batch_size: int, augment: Augment | None = None) -> None:
        def coded(part: RawExamples) -> Rows:
            def take(rows: np.ndarray) -> Batch:
                assert part.answers is not None
                return coding.features.coded(part.read(rows)), coding.target.coded(
                    part.answers[rows]
                )

            return Rows(len(part), take)

        self.prepared, coding = prepared, prepared.coding
        evaluated = prepared.validation or prepared.held_out or prepared.training
        super().__init__(
            coded(prepared.training), coded(evaluated), batch_size, augment=augment, coding=coding
        )

    def facts(self) -> dict[str, str]:
        # Another split would put rows that the model has seen into the held-out part.
        targets = np.ascontiguousarray(self.prepared.training.answers, np.float32)
        return super().facts() | {
            "split": f"targets with the checksum {zlib.crc32(targets.data)}",
            "version of the data": f"contents with the checksum {self.prepared.checksum}",
        }

    def __str__(self) -> str:
        return "\n".join(f"{subject}: {text}" for subject, text in self.prepared.summary().items())
