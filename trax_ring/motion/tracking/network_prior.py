"""The network's joint rotations for the links that need them. It is loaded only if one does."""

from collections.abc import Sequence

import numpy as np

from trax_ring.motion.tracking.findings import Finding
from trax_ring.motion.tracking.setup import Report, Setup, silent
from trax_ring.motion.tracking.skeleton import Link

_ENOUGH_FOR_HIDDEN = 100.0  # Hz


class NetworkPrior:
    """RING on each link as a chain of its own, which is the kind of graph it was trained on.

    It is asked about links with hidden bodies, and about all joints if the user names weights.

    Attributes:
      is_needed: Whether there is any such link.
      findings: The network's.
    """

    def __init__(self, setup: Setup, links: Sequence[Link], batch_size: int = 1) -> None:
        self._bodies: list[int] = []
        self._joints: list[slice | None] = []
        parents, axes = [], []
        for link in links:
            start = len(self._bodies)
            if is_asked := link.has_hidden or (link.is_joint and setup.weights is not None):
                self._bodies += link.path
                parents += [-1, *range(start, len(self._bodies) - 1)]
                axes += [np.zeros(3), *link.axes]
            self._joints.append(slice(start + 1, len(self._bodies)) if is_asked else None)
        self.is_needed = bool(parents)
        self.findings: list[Finding[int]] = []
        if self.is_needed:
            from trax_ring.motion.tracking.network import Network

            # Between two sensors the network only steadies the heading, which is slow to change.
            enough = _ENOUGH_FOR_HIDDEN if any(link.has_hidden for link in links) else 0
            weights = "rate" if setup.weights is None else setup.weights
            self._network = Network(
                parents, np.array(axes), setup.rate, weights, batch_size, enough
            )
            self.findings = self._network.findings

    def __call__(
        self, readings: np.ndarray, is_last: bool, report: Report = silent
    ) -> list[np.ndarray | None]:
        """Each link's joint rotations [T, B, J, 4] or None, for the next readings [T, B, N, 6]."""
        if not self.is_needed:
            return [None] * len(self._joints)
        raw = self._network(readings[:, :, self._bodies], is_last, report)
        return [None if joints is None else raw[:, :, joints] for joints in self._joints]
