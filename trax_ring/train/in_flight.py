"""Steps that were started on the devices and whose metrics have not been read yet."""

import time
from typing import NamedTuple

from trax_ring.support.types import Fields
from trax_ring.train.steps import Scalars

_SECONDS_AHEAD = 0.05
_MOST_AHEAD = 24  # JAX makes the host wait at 32 anyway
_STEPS_PER_RISE = 8


class Started(NamedTuple):
    """A step that the devices may still be computing."""

    task: int
    step: int
    batch: Fields
    scalars: Scalars


class InFlight:
    """Lets the host run ahead of the devices: by one step, or by a moment if steps are quick.

    Waiting for each quick step would slow it down; running far ahead would delay a stop. Several
    processes must read each step at the same point, so they stay one step ahead.
    """

    def __init__(self, is_alone: bool = True) -> None:
        self._most = _MOST_AHEAD if is_alone else 1
        self._steps: list[Started] = []
        self._n_started = 0
        self._allowed = 1
        self._taken_at = time.perf_counter()

    def add(self, step: Started) -> list[Started]:
        """Notes a step that was just started. Returns the earlier ones if it is time to wait."""
        self._n_started += 1
        due = []
        if len(self._steps) >= self._allowed:
            now = time.perf_counter()
            fitting = int(_SECONDS_AHEAD * len(self._steps) / max(now - self._taken_at, 1e-9))
            self._allowed = max(1, min(fitting, self._most, self._n_started // _STEPS_PER_RISE))
            self._taken_at = now
            due = self.take_all()
        self._steps.append(step)
        return due

    def take_all(self) -> list[Started]:
        """Returns every step in flight, oldest first."""
        steps, self._steps = self._steps, []
        return steps
