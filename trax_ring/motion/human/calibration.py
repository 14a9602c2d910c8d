"""How the sensors sit on one person."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trax_ring.motion.human import angles, figures
from trax_ring.motion.human.findings import Finding
from trax_ring.motion.tracking import rotations as rot
from trax_ring.storage.files import PathLike, atomic_path
from trax_ring.support.checks import check_format_version

_FORMAT = 1
_UNDECIDED, _UNSURE = 0.2, 0.02  # Chances that a segment faces backward.
_VAGUE = np.radians(25)


@dataclasses.dataclass(frozen=True, eq=False)
class Mounting:
    """How one sensor sits on its segment.

    Attributes:
      rotation: [4], the quaternion that turns a vector from the sensor's frame into the segment's.
      spread: In rad, how well the data fixed the forward direction about the segment's length.
      doubt: The chance that forward and backward are mixed up. Files store it by this name.
    """

    rotation: np.ndarray
    spread: float
    doubt: float

    @property
    def is_sure(self) -> bool:
        """Whether forward is told from backward reliably."""
        return self.doubt <= _UNSURE

    @property
    def flaw(self) -> str | None:
        """The kind of finding that says what is open about forward, if anything is."""
        if not self.is_sure:
            return "forward unknown" if self.doubt > _UNDECIDED else "forward weak"
        return "forward vague" if self.spread > _VAGUE else None


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """How the sensors sit on a person. It holds for as long as none is moved.

    Attributes:
      mountings: Segment → `Mounting`.
      has_standing: Whether a standing pose was found. Without one there are no angles.
      zeros: Joint → its flexion, adduction and rotation in rad when standing.
      palms: Wrist → by how many rad the palm is turned inward from forward when standing.
    """

    mountings: dict[str, Mounting]
    has_standing: bool = True
    zeros: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    palms: dict[str, float] = dataclasses.field(default_factory=dict)

    def rotations(self, segments: Sequence[str]) -> np.ndarray:
        """[N, 4], from sensor to segment."""
        if lacking := [segment for segment in segments if segment not in self.mountings]:
            raise ValueError(
                f"The calibration does not know {', '.join(lacking)}, only "
                f"{', '.join(self.mountings)}. Calibrate with all the sensors that you track."
            )
        return np.stack([self.mountings[segment].rotation for segment in segments])

    def angles(
        self, orientations: angles.Orientations, sensors: tuple[str, ...]
    ) -> dict[str, np.ndarray]:
        """The clinical angles in rad. Those whose sign or zero is unknown are NaN.

        `sensors` names the segments whose orientations are measured and not inferred.
        """
        measured = {joint.name for joint in angles.joints_of(sensors)}
        zeros = {joint: zero for joint, zero in self.zeros.items() if joint in measured}
        found = angles.joint_angles(orientations, zeros, self.palms)
        return found | {name: found[name] * np.nan for name in self.left_empty(sensors)}

    def left_empty(self, sensors: tuple[str, ...]) -> tuple[str, ...]:
        """The angles between these segments whose sign or zero is unknown."""
        lost = [s for s in sensors if not self.has_standing or self.mountings[s].doubt > _UNDECIDED]
        return figures.signed_by(lost, sensors)

    def findings(self, sensors: tuple[str, ...]) -> list[Finding]:
        """What it leaves open about the angles between these segments."""
        flawed: dict[str, list[str]] = {}
        for segment in sensors:
            kind = self.mountings[segment].flaw if self.has_standing else "no standing"
            if kind and figures.signed_by([segment], sensors):
                flawed.setdefault(kind, []).append(segment)
        return [
            Finding(kind, tuple(group), figures=figures.signed_by(group, sensors))
            for kind, group in flawed.items()
        ]

    def save(self, path: PathLike) -> None:
        """Writes it to a JSON file."""
        content = {"format": _FORMAT, **dataclasses.asdict(self)}
        with atomic_path(Path(path).expanduser()) as partial:
            text = json.dumps(content, indent=1, default=np.ndarray.tolist)
            partial.write_text(text + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: PathLike) -> "Calibration":
        """Reads what `save` wrote."""
        damaged = f"{path} is no calibration of a person, or is damaged. Use one that was saved."
        try:
            content = json.loads(Path(path).expanduser().read_bytes())
            version = content["format"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(damaged) from None
        check_format_version(path, version, _FORMAT)
        try:
            return cls(
                {
                    segment: Mounting(
                        rot.unit(_numbers(entry["rotation"], 4)),
                        float(entry["spread"]),
                        float(entry["doubt"]),
                    )
                    for segment, entry in content["mountings"].items()
                },
                bool(content["has_standing"]),
                {joint: _numbers(zero, 3) for joint, zero in content["zeros"].items()},
                {joint: float(palm) for joint, palm in content["palms"].items()},
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ValueError(damaged) from None


def loaded(calibration: Calibration | PathLike) -> Calibration:
    """The calibration itself, or that in a file."""
    return calibration if isinstance(calibration, Calibration) else Calibration.load(calibration)


def _numbers(values: object, count: int) -> np.ndarray:
    return np.asarray_chkfinite(values, float).reshape(count)
