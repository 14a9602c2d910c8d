"""The causal estimate for one link: extended Kalman filters that start at different headings.

Nothing tells how two sensors at rest are turned against each other about the vertical, and one
filter would not recover from a start that is far off. So several run side by side, and the one that
has lately fitted the constraints best is reported.
"""

import numpy as np

from trax_ring.motion.tracking import _constraints as cs
from trax_ring.motion.tracking import _rotations as rot
from trax_ring.motion.tracking import _state as st
from trax_ring.motion.tracking._blocks import Block
from trax_ring.motion.tracking._skeleton import Link

_HEADINGS = np.arange(4) * np.pi / 2
_SCATTER_SECONDS = 3.0
_MISFIT_SECONDS = 30.0
# Log-likelihood by which another start must lead the present one, and that of parallel sensors.
_LEAD = 3.0
_SETTLING_SECONDS = 2.0  # Of motion, before which the network's answers are wild.


class Filter:
    """Follows one link block by block.

    Args:
      link: The link.
      acc: [2, 3], its sensors' first accelerometer samples.

    Attributes:
      states: One for each start, at the end of the last block.
      best: The index of the one to report.
      rattle: [2], the recent mean of `Block.rattle`.
    """

    def __init__(self, link: Link, acc: np.ndarray) -> None:
        self._link = link
        self._n_blocks = 0
        self._unsettled = _SETTLING_SECONDS if link.has_hidden else 0.0
        self.best = 0
        self.states = _starts(link, acc)
        n_starts = len(self.states.values)
        self._covariance = np.tile(np.diag(st.INITIAL_VARIANCE), (n_starts, 1, 1))
        self._scatter = np.tile(cs.INITIAL_SCATTER, (n_starts, 1))
        self._misfit = np.zeros(n_starts)
        self.rattle = np.zeros(2)

    @property
    def state(self) -> st.State:
        """The best estimate at the end of the last block."""
        return self.states.at(self.best)

    @property
    def scatter(self) -> np.ndarray:
        """Its constraints' recent mean squares [COUNT]."""
        return self._scatter[self.best]

    @property
    def angle_variances(self) -> np.ndarray:
        """Its `_state.angle_variances` [2]."""
        return st.angle_variances(self._covariance[self.best])

    def update(self, block: Block) -> None:
        """Takes in the next block."""
        if self._unsettled > 0:
            block = self._follow_network(block)
        errors, jacobian = cs.residuals(self.states, block, self._link)
        squares = cs.squares(errors)
        noise = cs.variances(squares, self._scatter, block)
        precision, gain, covariance = condition(self._covariance, jacobian, noise)
        innovation = -errors.reshape(len(errors), -1)
        states = self.states.moved(innovation[:, None] @ gain)

        # Early on, errors come from what is not calibrated yet and tell no start from another.
        expected = ((jacobian @ self._covariance) * jacobian).reshape(*squares.shape, -1).sum(-1)
        seconds = block.seconds.item()
        self._misfit *= 1 - seconds / _MISFIT_SECONDS
        self._misfit += cs.misfit(squares, expected.min(0) / 3, block)

        # Nor do they belong in the scatter. The errors before and after an update multiply to the
        # constraint's own variance.
        remaining = -(noise * rot.apply(precision, innovation)).reshape(errors.shape)
        squares[:, cs.CENTRE] = np.abs((errors * remaining)[:, cs.CENTRE].mean(-1))
        # A plain mean while there are few blocks, with the initial guess counting as two.
        share = max(seconds / _SCATTER_SECONDS, 1 / (self._n_blocks + 3))
        self._scatter += share * (squares - self._scatter)
        self.rattle += share * (block.rattle - self.rattle)
        self._n_blocks += 1
        leads = np.bincount([0, self.best], minlength=len(self._misfit)) * _LEAD
        self.best = int(np.argmin(self._misfit - leads))

        self.states, transition = st.advance(states, block)
        added = st.process_variance(block, self._scatter[:, cs.CENTRE], self._scatter[:, cs.HINGE])
        self._covariance = propagate(covariance, transition, added)

    def _follow_network(self, block: Block) -> Block:
        """Takes over the network's heading, and gives a block in which the two agree.

        Across hidden bodies nothing else tells the heading. Averaging in the network's first
        answers would spoil it, and the gyroscopes' biases, for long.
        """
        activity = cs.activity(block).item()
        self._unsettled -= activity * block.seconds.item()
        first, second = self.states.orientation[0]
        offset = rot.multiply(rot.multiply(first, block.network), rot.inverse(second))
        heading = np.angle(np.exp(1j * rot.twist(offset, rot.UP)))
        error = np.zeros((2, st.WIDTH))
        error[1, st.TURN] = activity * heading * rot.UP
        self.states = self.states.moved(error)
        self._covariance[:, st.WIDTH + 2, st.WIDTH + 2] += activity * heading**2 / 10
        return block._replace(network=rot.between(*self.states.orientation[0]))


def condition(
    covariance: np.ndarray, jacobian: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Kalman's update: the innovations' precision, the transposed gain and the new covariance."""
    shared = jacobian @ covariance
    precision = np.linalg.inv(_plus_diagonal(shared @ jacobian.mT, noise))
    gain = precision @ shared
    return precision, gain, covariance - shared.mT @ gain


def propagate(covariance: np.ndarray, transition: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Kalman's prediction of the covariance."""
    moved = transition @ covariance @ transition.mT
    return _plus_diagonal((moved + moved.mT) / 2, added)


def _plus_diagonal(matrices: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    np.einsum("...ii->...i", matrices)[...] += diagonal
    return matrices


def _starts(link: Link, acc: np.ndarray) -> st.State:
    """States levelled by gravity, the first with the sensors as nearly parallel as can be."""
    level = rot.shortest_arc(acc, rot.UP)
    parallel = np.exp(1j * rot.twist(rot.multiply(level[0], rot.inverse(level[1])), rot.UP))
    axis = link.axes[0] if link.is_joint else np.zeros(3)
    # A given axis that is not vertical tells the heading better than the sensors' other axes.
    first, second = rot.rotate(level, axis)[:, :2] @ np.array([1, 1j])
    heading = np.angle(parallel + 10 * first * np.conj(second))
    headings = heading + (_HEADINGS if link.is_joint else _HEADINGS[:1])

    orientation = np.tile(level, (len(headings), 1, 1))
    orientation[:, 1] = rot.multiply(rot.exp(headings[:, None] * rot.UP), level[1])
    values = np.zeros((len(headings), 2, st.WIDTH))
    values[:, 1, st.AXIS] = axis if axis.any() else rot.unit(np.ones(3))
    relative = rot.between(orientation[:, 0], orientation[:, 1])
    values[:, 0, st.AXIS] = rot.rotate(relative, values[:, 1, st.AXIS])
    return st.State(orientation, values)
