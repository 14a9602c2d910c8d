"""What one recording teaches about the sensors and joints, for use with the next."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trax_ring.motion.tracking import beliefs
from trax_ring.motion.tracking.beliefs import Belief
from trax_ring.motion.tracking.findings import Finding
from trax_ring.motion.tracking.joints import Frames
from trax_ring.motion.tracking.kernels import state as st
from trax_ring.storage.files import PathLike, atomic_path

_FORMAT = 2

# How far each part may have changed by the next recording, in its own unit.
_AGEING = np.zeros(st.WIDTH)
_AGEING[st.GYR_BIAS : st.GYR_BIAS + 3] = 0.01
_AGEING[st.ACC_BIAS : st.ACC_BIAS + 3] = 0.05
_AGEING[st.GAIN : st.GAIN + 9] = 0.002
_AGEING[st.ACC_GAIN] = 0.002
_AGEING[st.DELAY] = 0.005
_AGEING[st.ARM : st.ARM + 3] = 0.01
_AGEING[st.AXIS : st.AXIS + 3] = 0.03


class Learned(NamedTuple):
    """What an estimator has learned besides the poses."""

    links: dict[tuple[int, ...], Belief]  # By `Link.path`.
    irons: dict[int, Belief]  # Each magnetometer's distortions.
    findings: list[Finding[int]]

    def lever_arms(self, n_bodies: int) -> np.ndarray:
        """`Motion.lever_arms`."""
        arms = np.full((n_bodies, 2, 3), np.nan)
        for path, belief in self.links.items():
            if len(path) == 2:
                arms[path[1]] = belief.state[beliefs.ARM]
        return arms


@dataclass(frozen=True, eq=False)
class Calibration:
    """The sensors' errors, where they sit on their bodies, and the joints' axes and zero poses.

    It comes from `Motion.calibration` or `Tracker.calibration`, and holds for as long as the same
    sensors stay where they are.

    Attributes:
      parents: Each body's parent, -1 for a root.
      has_sensor: [N], whether each body had a sensor.
      joints: The axes and zero poses.
      links: The estimator's belief about each pair of neighbouring sensors, or lone sensor.
      irons: That about each magnetometer.
    """

    parents: tuple[int, ...]
    has_sensor: np.ndarray
    joints: Frames
    links: dict[tuple[int, ...], Belief]
    irons: dict[int, Belief]

    @classmethod
    def of(
        cls, parents: tuple[int, ...], has_sensor: np.ndarray, joints: Frames, learned: Learned
    ) -> "Calibration":
        """From what an estimator has learned, of which it keeps what does not follow the motion."""
        links = {}
        for path, belief in learned.links.items():
            n_sensors = len(belief.state)
            lasting = beliefs.parts(n_sensors, st.MOVING)
            links[path] = Belief.blank(n_sensors).taking(belief, lasting)
        return cls(parents, has_sensor.copy(), joints, links, dict(learned.irons))

    def prior(self, path: tuple[int, ...]) -> Belief | None:
        """The belief with which a link starts a new recording, if it is known."""
        if path not in self.links:
            return None
        state, covariance = self.links[path]
        ageing = np.tile(_AGEING**2, len(state))
        ageing[st.DELAY] = 0
        return Belief(state, covariance + np.diag(ageing))

    def save(self, path: PathLike) -> None:
        """Writes it to a NumPy `.npz` file."""
        arrays: dict[str, Any] = {"format": _FORMAT, "parents": self.parents}
        arrays |= {"has_sensor": self.has_sensor, **self.joints._asdict()}
        named = {"link " + " ".join(map(str, key)): value for key, value in self.links.items()}
        named |= {f"iron {body}": value for body, value in self.irons.items()}
        for name, belief in named.items():
            arrays |= {f"{field} {name}": array for field, array in belief._asdict().items()}
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: PathLike) -> "Calibration":
        """Reads what `save` wrote."""
        with Path(path).expanduser().open("rb") as file:
            try:
                with np.lib.npyio.NpzFile(file) as archive:
                    arrays = dict(archive)
                if arrays["format"] <= _FORMAT:
                    return cls._from_arrays(arrays)
            except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError):
                raise ValueError(
                    f"{path} is no calibration, or is damaged. Write one with Calibration.save."
                ) from None
        raise ValueError(f"{path} was written by a newer trax_ring. Upgrade to read it.")

    @classmethod
    def _from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Calibration":
        links, irons = {}, {}
        for name in (key.removeprefix("state ") for key in arrays if key.startswith("state ")):
            kind, *bodies = name.split()
            belief = Belief(*(arrays[f"{field} {name}"] for field in Belief._fields))
            if kind == "iron":
                irons[int(bodies[0])] = belief
                continue
            if arrays["format"] == 1:
                belief = _with_acc_gain(belief)
            # The kernels do not check their bounds.
            if [x.shape for x in belief] != [x.shape for x in Belief.blank(min(2, len(bodies)))]:
                raise ValueError(name)
            links[tuple(map(int, bodies))] = Belief(*(np.array(x, float) for x in belief))
        joints = Frames(*(arrays[field] for field in Frames._fields))
        return cls(tuple(arrays["parents"].tolist()), arrays["has_sensor"], joints, links, irons)


def _with_acc_gain(belief: Belief) -> Belief:
    """A link's belief from a file of format 1, which lacks the accelerometers' gain."""
    n_sensors = len(belief.state)
    covariance = Belief.blank(n_sensors).covariance
    is_stored = ~beliefs.parts(n_sensors, st.ACC_GAIN, st.ACC_GAIN + 1).ravel()
    covariance[np.ix_(is_stored, is_stored)] = belief.covariance
    return Belief(np.insert(belief.state, st.ACC_GAIN, 0, 1), covariance)
