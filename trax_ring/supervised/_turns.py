"""The trainer's arguments for a model whose parts have a loss each, and take turns."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias, TypeVar

from trax_ring.core.paths import Patterns
from trax_ring.support.checks import check_counts

Value = TypeVar("Value")
ByPart: TypeAlias = Value | Mapping[Any, Value]
"""One value, or one for each part of the model, under the part's path or a tuple of paths."""
Order = Sequence[Patterns] | Mapping[Any, int]
"""The parts of one round, or how many steps each takes in it."""


@dataclasses.dataclass(frozen=True)
class Turns:
    """The parts of a model that have a loss each, and the order in which they are trained.

    Attributes:
      parts: Their patterns. None stands for the whole model.
      order: One round of steps, as indices into `parts`.
    """

    parts: Sequence[Patterns | None] = (None,)
    order: Sequence[int] = (0,)

    @classmethod
    def of(cls, loss_fn: object, turns: Order | None) -> Self:
        """Reads the trainer's arguments of these names."""
        if not isinstance(loss_fn, Mapping):
            if turns is not None:
                raise ValueError("turns needs a loss for each part: loss_fn={'critic': ..., ...}.")
            return cls()
        parts = list(loss_fn)
        if isinstance(turns, Mapping):
            check_counts(**{f"The turns of {part!r}": count for part, count in turns.items()})
            turns = [part for part, count in turns.items() for _ in range(count)]
        if not parts or (turns is not None and set(turns) != set(parts)):
            raise ValueError(
                f"turns must list each of loss_fn's parts {parts} at least once, and nothing "
                f"else; got {turns!r}."
            )
        return cls(parts, [parts.index(part) for part in turns or parts])

    def value_for(self, part: Patterns | None, given: Any, name: str) -> Any:
        """A part's share of an argument, which is for all parts or is a dict like the losses."""
        if not isinstance(given, Mapping) or (part is None and name == "lr_schedule"):
            return given
        if part is None:
            raise ValueError(
                f"{name} is a dict by part, so loss_fn must be one too, and the parts then take "
                "turns. To update all parts in each step at rates of their own, give "
                "optax.multi_transform the labels from tl.weight_labels."
            )
        if set(given) != set(self.parts):
            raise ValueError(f"{name} needs the keys of loss_fn, {self.parts}; got {list(given)}.")
        return given[part]

    def which_task(self, step: int) -> int:
        """The index of the part that a step trains. Steps count from 1."""
        return self.order[(step - 1) % len(self.order)]

    def repeats_batch(self, step: int) -> bool:
        """Whether a step gets the batch of the step before."""
        return self._repeats[(step - 1) % len(self.order)]

    def steps_for(self, n_batches: int) -> int:
        """The steps of the whole rounds that take so many batches."""
        return math.ceil(n_batches / self._repeats.count(False)) * len(self.order)

    def facts(self) -> dict[str, str]:
        """What a resume must match."""
        if self.parts[0] is None:
            return {}
        return {"order of turns": str([self.parts[index] for index in self.order])}

    @functools.cached_property
    def _repeats(self) -> list[bool]:
        """A batch serves until a part would get it twice. So two parts in turn both see all."""
        repeats, served = [], set(self.order)
        for part in self.order:
            repeats.append(part not in served)
            served = {part} if part in served else served | {part}
        return repeats
