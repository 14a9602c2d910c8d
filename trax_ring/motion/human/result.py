"""What tracking a person yields."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from trax_ring.motion.human import gait
from trax_ring.motion.human.calibration import Calibration
from trax_ring.motion.human.findings import Finding


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The motion of a person over T samples. Times are seconds since the first of them.

    Attributes:
      angles: Name → [T] in rad, with clinical signs and zero when standing. NaN in gaps, and
        throughout if `warnings` says that the sign or the zero could not be found.
      strides: One row for each stride of a walk. It has the `side`, `l` or `r`; `start_s` and
        `end_s`, at which the foot rests; the `length_m` and `rise_m` between those places and the
        foot's `turn_rad` to the left; the events `previous_contact_s`, `toe_off_s` and
        `contact_s`; `duration_s` from contact to contact, `stance_share` and `speed_m_s`; and its
        `bout`. What needs the previous contact is NaN in a foot's first stride.
      repetitions: One row for each repetition of an exercise. It has the `angle` that moves most;
        `start_s`, `peak_s` and `end_s`; that angle's `peak_rad` and `range_rad`; and the range of
        every angle, as in `knee_flexion_l_range_rad`.
      calibration: How the sensors sit, for this person's other trials and for live use.
      orientations: Segment → [T, 4], segment to world, wxyz. Segments that no chain of sensors
        joins, such as two feet alone, share their heading only if `mag` was given.
      rate: Samples per second.
      sensors: The segments that carry one. A thigh without one is inferred if its shank has one.
      inferred: The name of each angle that such a thigh goes into → [T], its 95% bound in rad.
      findings: What is doubtful, and what was taken for granted or chosen.
    """

    angles: dict[str, np.ndarray]
    strides: pd.DataFrame
    repetitions: pd.DataFrame
    calibration: Calibration
    orientations: dict[str, np.ndarray]
    rate: float
    sensors: tuple[str, ...]
    inferred: dict[str, np.ndarray]
    findings: tuple[Finding, ...] = ()

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What was taken for granted or chosen, in sentences."""
        return tuple(str(finding) for finding in self.findings if finding.is_assumption)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What is doubtful and what to do about it, in sentences."""
        return tuple(str(finding) for finding in self.findings if not finding.is_assumption)

    @property
    def doubts(self) -> dict[str, tuple[Finding, ...]]:
        """The name of each figure that is in doubt or left empty → the findings that say why."""
        names = dict.fromkeys(name for finding in self.findings for name in finding.figures)
        return {name: tuple(f for f in self.findings if name in f.figures) for name in names}

    @property
    def time(self) -> np.ndarray:
        """[T], seconds since the first sample."""
        return np.arange(len(next(iter(self.orientations.values())))) / self.rate

    @property
    def bouts(self) -> pd.DataFrame:
        """One row for each walk: `bout`, `start_s`, `end_s`, `strides` and `distance_m`."""
        return gait.bouts(self.strides)

    @property
    def gait(self) -> dict[str, float]:
        """Speed, cadence, and each side's means, variability and asymmetry, in straight walking."""
        return gait.summary(self.strides)

    def cycles(self, angle: str) -> np.ndarray:
        """[strides, 101], an angle in rad at each percent of its side's cycles of straight walking.

        An angle of the trunk follows the right foot's cycles, or the left's if there are no others.
        """
        if angle not in self.angles:
            raise ValueError(f"There is no angle {angle!r}, only {', '.join(self.angles)}.")
        cycles = gait.steady(self.strides)
        own = cycles[cycles.side == (angle[-1] if angle[-2] == "_" else cycles.side.max())]
        return gait.over_cycles(
            self.angles[angle], self.rate, own.previous_contact_s, own.contact_s
        )

    def __repr__(self) -> str:
        return (
            f"Result({len(self.angles)} angles over {len(self.time) / self.rate:.1f} s, "
            f"{len(self.strides)} strides, {len(self.repetitions)} repetitions, "
            f"{len(self.warnings)} warnings)"
        )
