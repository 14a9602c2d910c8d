"""The network alone, on the user's own graph."""

import numpy as np

from trax_ring.motion import features
from trax_ring.motion.tracking import _rotations as rot
from trax_ring.motion.tracking._network import Network, Report, silent
from trax_ring.motion.tracking._samples import Holder
from trax_ring.motion.tracking._setup import Setup
from trax_ring.motion.tracking._skeleton import UNKNOWN, Poses

# The network states no confidence. It is typically this far off in rad, once it has settled.
_TYPICAL_TILT, _TYPICAL_JOINT = 0.04, 0.1
_SETTLING_SECONDS = 0.7


class Bare:
    """Causal unless `low_pass`, which needs the whole recording in one call."""

    def __init__(self, setup: Setup, low_pass: bool = False) -> None:
        self._setup, self._low_pass = setup, low_pass
        self._network = Network(setup.parents, setup.axes, setup.rate, setup.weights)
        self._holder = Holder(len(setup.parents), setup.rate)
        self._n_samples = 0
        self._is_root = np.less(setup.parents, 0)

    @property
    def warnings(self) -> list[str]:
        """About the network."""
        return self._network.warnings

    @property
    def lever_arms(self) -> np.ndarray:
        """[N, 2, 3], all unknown."""
        return np.full((len(self._is_root), 2, 3), np.nan)

    def push(self, readings: np.ndarray, is_last: bool = False, report: Report = silent) -> Poses:
        """The poses at the next `_samples.checked` readings."""
        raw = self._network(self._holder(readings).at(np.s_[:, None]), is_last, report)[:, 0]
        if self._low_pass:
            raw = rot.unit(np.asarray(features.low_pass(raw, self._setup.rate), float))
        # As `features.to_world`, which JAX would compile anew for each length.
        world = np.where(self._is_root[:, None], rot.inverse(raw), raw)
        placed = [body for body, parent in enumerate(self._setup.parents) if parent < 0]
        for parent in placed:
            children = np.flatnonzero(np.equal(self._setup.parents, parent))
            world[:, children] = rot.multiply(world[:, [parent]], raw[:, children])
            placed += children.tolist()

        seconds = (self._n_samples + np.arange(len(raw))[:, None]) / self._setup.rate
        self._n_samples += len(raw)
        typical = np.where(self._is_root, _TYPICAL_TILT, _TYPICAL_JOINT)
        return Poses(world, typical + (UNKNOWN - typical) * np.exp(-seconds / _SETTLING_SECONDS))
