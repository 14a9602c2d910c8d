"""The network alone, on the user's own graph."""

import numpy as np

from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.calibration import Learned
from trax_ring.motion.tracking.samples import Samples
from trax_ring.motion.tracking.setup import Report, Setup, silent
from trax_ring.motion.tracking.skeleton import UNKNOWN, Poses

# The network states no confidence. It is typically this far off in rad, once it has settled.
_TYPICAL_TILT, _TYPICAL_JOINT = 0.04, 0.1
_SETTLING_SECONDS = 0.7


class NetworkOnly:
    """Causal unless `low_pass`, which needs the whole recording in one call."""

    def __init__(self, setup: Setup, low_pass: bool = False) -> None:
        from trax_ring.motion import features  # Like the network, it loads JAX.
        from trax_ring.motion.tracking.network import Network

        self._setup, self._low_pass = setup, features.low_pass if low_pass else None
        usual = "100hz" if setup.rate == features.FIXED_RATE else "rate"  # As its authors choose.
        weights = usual if setup.weights is None else setup.weights
        self._network = Network(setup.parents, setup.axes, setup.rate, weights)
        self._n_samples = 0
        self._is_root = np.less(setup.parents, 0)

    @property
    def learned(self) -> Learned:
        """Only its findings."""
        return Learned({}, {}, list(self._network.findings))

    def push(
        self,
        samples: Samples,
        mag: np.ndarray | None,
        is_last: bool = False,
        report: Report = silent,
    ) -> Poses:
        """As `Causal.push`, but with no use for a magnetometer."""
        raw = self._network(samples.readings[:, None], is_last, report)[:, 0]
        if self._low_pass:
            raw = rot.unit(np.asarray(self._low_pass(raw, self._setup.rate), float))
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
        uncertainty = typical + (UNKNOWN - typical) * np.exp(-seconds / _SETTLING_SECONDS)
        return Poses(world, uncertainty, np.full_like(uncertainty, UNKNOWN))
