"""Cuts a forest of bodies into links between neighbouring sensors, and puts it together again."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.findings import Finding

UNKNOWN = np.pi / 2  # The uncertainty in rad of what no sensor sees: twice this takes in any pose.
_LONGEST_TRAINED_CHAIN = 4


class Link(NamedTuple):
    """The bodies from one sensor to the next; a sensor alone in its tree is a link by itself."""

    path: tuple[int, ...]
    axes: np.ndarray  # [len(path) - 1, 3], the given axis of each joint on the way, or zeros

    @classmethod
    def alone(cls, body: int) -> "Link":
        """One sensor by itself."""
        return cls((body,), np.zeros((0, 3)))

    @property
    def sensors(self) -> list[int]:
        """The S ends, which are two or one."""
        return [self.path[0], self.path[-1]][: len(self.path)]

    @property
    def is_joint(self) -> bool:
        """Whether the sensors are on a parent and its child."""
        return len(self.path) == 2

    @property
    def has_hidden(self) -> bool:
        """Whether there are bodies without a sensor in between."""
        return len(self.path) > 2


class LinkPoses(NamedTuple):
    """A link over T samples."""

    first: np.ndarray  # [T, 4], the first sensor, body to world
    steps: np.ndarray  # [T, len(path) - 1, 4], each body of the path seen from the one before
    tilt_uncertainty: np.ndarray  # [T]
    step_uncertainty: np.ndarray  # [T, len(path) - 1]


class Poses(NamedTuple):
    """All bodies over T samples, as in `Motion`."""

    quaternions: np.ndarray  # [T, N, 4]
    uncertainty: np.ndarray  # [T, N]
    heading_uncertainty: np.ndarray  # [T, N]


class Skeleton:
    """A forest of which some bodies carry a sensor.

    Attributes:
      has_sensor: [N].
      trees: The bodies of each tree.
      edges: Neighbours (near, far), outwards from each tree's first sensor, and their joint's row.
      links: Each starts at a tree's first sensor or at the end of an earlier link.
    """

    def __init__(self, parents: Sequence[int], axes: np.ndarray, has_sensor: np.ndarray) -> None:
        self._parents, self.has_sensor = parents, has_sensor.copy()
        self._neighbours: list[list[int]] = [[] for _ in parents]
        for body, parent in enumerate(parents):
            if parent >= 0:
                self._neighbours[body].append(parent)
                self._neighbours[parent].append(body)

        paths: list[tuple[int, ...]] = []
        self.trees: list[list[int]] = []
        self.edges: list[tuple[int, int, int]] = []
        self._roots = [body for body, parent in enumerate(parents) if parent < 0]
        for root in self._roots:
            # Starting nearest the root makes every link between neighbours run parent to child.
            outwards = [root, *(far for _, far in self._spread(root))]
            self.trees.append(outwards)
            start = next((body for body in outwards if has_sensor[body]), None)
            if start is not None:
                edges = self._spread(start)
                self.edges += [(*edge, self._joint(*edge)) for edge in edges]
                paths += _paths(start, edges, has_sensor) or [(start,)]
        self.links = [Link(path, axes[[self._joint(*e) for e in pairwise(path)]]) for path in paths]
        self._unseen = sorted(set(range(len(parents))).difference(*paths))

    def assemble(self, links: Sequence[LinkPoses], n_samples: int) -> Poses:
        """Chains the links' poses outwards. A body on no link copies its neighbour."""
        quaternions = np.full((n_samples, len(self._parents), 4), rot.IDENTITY)
        uncertainty, tilt, heading = np.full((3, *quaternions.shape[:2]), UNKNOWN)
        placed: set[int] = set()
        for (path, _), poses in zip(self.links, links, strict=True):
            if path[0] not in placed:
                quaternions[:, path[0]], tilt[:, path[0]] = poses.first, poses.tilt_uncertainty
                placed.add(path[0])
            # Where links share a body, the first one's view of it stands; the sensor at the end
            # is still placed by the whole of its own link.
            orientation = quaternions[:, path[0]]
            for k, (near, far) in enumerate(pairwise(path)):
                orientation = rot.multiply(orientation, poses.steps[:, k])
                if far not in placed:
                    quaternions[:, far] = orientation
                    uncertainty[:, self._joint(near, far)] = poses.step_uncertainty[:, k]
                    tilt[:, far] = np.hypot(tilt[:, near], poses.step_uncertainty[:, k])
                    placed.add(far)
        for near, far, _ in self.edges:
            if far not in placed:
                quaternions[:, far] = quaternions[:, near]
        for root in self._roots:
            uncertainty[:, root] = tilt[:, root]
        return Poses(quaternions, np.minimum(uncertainty, UNKNOWN), heading)

    def blanks(self, is_missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bodies and the joints [T, N] that have no result where sensors [T, N] are missing."""
        bodies = is_missing & self.has_sensor
        for link in self.links:
            bodies[:, list(link.path[1:-1])] = is_missing[:, link.sensors].any(1, keepdims=True)
        above = np.where(np.less(self._parents, 0), np.arange(len(self._parents)), self._parents)
        return bodies, bodies | bodies[:, above]

    def findings(self) -> list[Finding[int]]:
        """About bodies that the sensors see badly or not at all."""
        return [Finding("unseen", (body,)) for body in self._unseen] + [
            Finding("long chain", (path[0], path[-1]), {"count": len(path) - 2})
            for path, _ in self.links
            if len(path) > _LONGEST_TRAINED_CHAIN
        ]

    def _joint(self, one: int, other: int) -> int:
        """The child among two neighbours, whose row describes their joint."""
        return other if self._parents[other] == one else one

    def _spread(self, start: int) -> list[tuple[int, int]]:
        """The edges (near, far) of a body's tree, breadth first from it."""
        edges, queue = [], deque([(-1, start)])
        while queue:
            previous, body = queue.popleft()
            outwards = [(body, far) for far in self._neighbours[body] if far != previous]
            edges += outwards
            queue += outwards
        return edges


def _paths(
    start: int, edges: list[tuple[int, int]], has_sensor: np.ndarray
) -> list[tuple[int, ...]]:
    """The way to each further sensor from the last one before it."""
    trails: dict[int, tuple[int, ...]] = {start: (start,)}
    for near, far in edges:
        trails[far] = (near, far) if has_sensor[near] else (*trails[near], far)
    return [trails[far] for _, far in edges if has_sensor[far]]
