"""The account of what came in: each row, image or page is used, or is counted with its reason."""

import dataclasses
from typing import NamedTuple


class Entry(NamedTuple):
    """How many there are, and where the first one is, such as 'line 7' or a file's name."""

    n: int
    first: str


@dataclasses.dataclass
class Ledger:
    """What was read, less what was set aside, is what was used.

    Attributes:
      unit: What is counted, in the plural.
      aside: What was left out, by its reason, such as 'without a target'.
      remarks: What was used though something is amiss, by the same kind of phrase.
      assumptions: What had to be guessed in order to read them.
    """

    unit: str = "rows"
    n_read: int = 0
    aside: dict[str, Entry] = dataclasses.field(default_factory=dict)
    remarks: dict[str, Entry] = dataclasses.field(default_factory=dict)
    assumptions: list[str] = dataclasses.field(default_factory=list)

    @property
    def n_used(self) -> int:
        """How many were not set aside."""
        return self.n_read - sum(entry.n for entry in self.aside.values())

    @property
    def is_clean(self) -> bool:
        """Whether all were used as they came."""
        return not (self.aside or self.remarks or self.assumptions)

    def set_aside(self, reason: str, first: str, count: int = 1) -> None:
        """Counts some of those read as left out."""
        _add(self.aside, reason, Entry(int(count), first))

    def remark(self, what: str, first: str, count: int = 1) -> None:
        """Counts some of those used as flawed."""
        _add(self.remarks, what, Entry(int(count), first))

    def assume(self, what: str) -> None:
        """Notes a guess, once."""
        if what not in self.assumptions:
            self.assumptions.append(what)

    def __str__(self) -> str:
        lines = [f"{self.n_read:,} {self.unit} read, {self.n_used:,} used"]
        for verb, entries in (("set aside", self.aside), ("used", self.remarks)):
            lines += [
                f"  {count:,} {verb}: {reason} ({'first: ' * (count > 1)}{first})"
                for reason, (count, first) in entries.items()
            ]
        return "\n".join(lines + [f"  assumed: {what}" for what in self.assumptions])


def _add(entries: dict[str, Entry], reason: str, new: Entry) -> None:
    count, first = entries.get(reason, (0, new.first))
    entries[reason] = Entry(count + new.n, first)
