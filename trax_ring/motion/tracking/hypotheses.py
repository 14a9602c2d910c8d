"""The multi-hypothesis filter: several solutions for one link, kept until the data decide.

Nothing tells at first how two sensors are turned against each other about the vertical, and motion
in a plane leaves two answers, half a turn apart, that only the accelerations tell apart. Each
hypothesis is a path through the latest blocks, which Gauss-Newton steps keep improving. Older
blocks are *settled* (marginalised): they live on only in the belief at the path's start.
"""

from collections.abc import Callable, Sequence

import numpy as np

from trax_ring.motion.tracking import beliefs, noise
from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.beliefs import AXIS, Belief
from trax_ring.motion.tracking.kernels import blocks as bl
from trax_ring.motion.tracking.kernels import constraints as cs
from trax_ring.motion.tracking.kernels import kalman, slips
from trax_ring.motion.tracking.kernels import state as st
from trax_ring.motion.tracking.skeleton import UNKNOWN, Link

OPEN_BLOCKS = 25  # How many are left unsettled.
CREDIBLE = 0.025  # The stated bound takes in every hypothesis that is this likely.
MAX_STEPS = 10  # Over a whole stretch.

_TOLERANCE = 5e-4  # rad, the mean change of the relative rotation at which to stop
_RESTING = 0.1  # Blocks with less `activity` gain little from being left open,
_OPEN_AT_REST = 10  # so only this many are, which is enough for a slip to show.
_FIRST_GUESS = 2.0  # The number of blocks that the first guess of a scatter counts as.
_MERGING_ANGLE = 0.15  # rad; hypotheses that have come this close are one
_TEMPERATURE = 2.0  # Divides log-likelihoods, since real errors last longer than the model's.
_PRUNING_MARGIN = 15.0  # A hypothesis that is then behind by this much is pruned.
_MISFIT = 0.02  # And so much of them in each block of motion is put down to the model's own faults.
_PARALLEL = 0.5  # By this much sensors are likelier to be parallel than half a turn apart.
_IN_LINE = 1.0  # And by this much an axis that is known already starts in line.


class Hypothesis:
    """One solution.

    Attributes:
      start: The belief before any block.
      states: [n + 1, S, LENGTH], the path through the n open blocks.
      settled: The path before and its constraints' squares and slips, in pieces.
      covariance: That of the last state.
      cost: The negative log-likelihood of all blocks.
      scatter: [n, COUNT], the constraints' mean squares.
      variances: [n + 1, 2], as in `kalman.backward`.
    """

    def __init__(self, start: Belief) -> None:
        self.start = start
        self._prior: kalman.Prior | None = None  # Once a block is settled.
        self.states = start.state[None].copy()
        self.settled: list[tuple[np.ndarray, ...]] = []
        self._squares = np.empty((0, cs.COUNT))
        self._slips = np.empty((0, len(start.state)))
        self.covariance = start.covariance
        self.cost = self._settled_cost = 0.0
        self._memory = noise.first_memory(_FIRST_GUESS)
        self.scatter = self._memory[None, : cs.COUNT] / _FIRST_GUESS
        turns = start.covariance.diagonal().reshape(-1, st.WIDTH)[:, :3]
        self.variances = np.array([[turns[0, :2].sum(), turns.sum()]])

    def predict(self, blocks: np.ndarray, workspace: kalman.Workspace) -> None:
        """Lengthens the path through further blocks by dead reckoning."""
        self.states = np.concatenate([self.states, np.empty((len(blocks), *self.states.shape[1:]))])
        st.predict(self.states[-1 - len(blocks) :], blocks, workspace.change[0])

    def improve(
        self,
        blocks: np.ndarray,
        evidence: noise.Evidence,
        workspace: kalman.Workspace,
        n_settled: int = 0,
        with_variances: bool = False,
    ) -> None:
        """Takes a Gauss-Newton step, and then settles the first `n_settled` blocks."""
        states, size = self.states, len(self.covariance)
        centres, costs = np.empty((len(blocks), 3)), np.empty(len(blocks))
        cs.locate(states, blocks, workspace.rows, centres)
        slips.detect(states, blocks, self._slips)  # Only where the path is more than reckoning.
        slipped = np.zeros(blocks.shape[:2])
        slipped[: len(self._slips)] = self._slips
        weights = evidence.weights(states, centres, slipped, self._squares, self._memory)
        prior = self._prior or self._first_prior()
        settled = kalman.Prior(*map(np.empty_like, prior))
        self.covariance = np.empty((size, size))
        model = states, blocks, weights.noise, weights.walk, weights.idle
        n_gains = kalman.forward(
            *model, prior, self.covariance, n_settled, settled, costs, workspace
        )
        squares, self.variances = np.zeros((len(blocks), cs.COUNT)), np.empty((len(states), 2))
        pulls = np.zeros((1 + size * with_variances, size))
        kalman.backward(*model, n_gains, pulls, squares, self.variances, workspace)
        costs += weights.costs
        self.cost, self.scatter = self._settled_cost + costs.sum(), weights.scatter
        if n_settled:
            self._prior, self._memory = settled, weights.memory[n_settled]
            self._settled_cost += costs[:n_settled].sum()
            self.settled.append((states[:n_settled], squares[:n_settled], slipped[:n_settled]))
        self.states, self._squares = states[n_settled:], squares[n_settled:]
        self._slips = slipped[n_settled:]

    def _first_prior(self) -> kalman.Prior:
        state, covariance = self.start.about_axes(self.states[0][AXIS])
        return kalman.Prior(state, np.zeros(len(covariance)), covariance)

    def reopen(self) -> None:
        """Takes the settled blocks back into the path, with the latest calibration throughout."""
        pieces, self.settled = [*self.settled, (self.states, self._squares, self._slips)], []
        self.states, self._squares, self._slips = map(np.concatenate, zip(*pieces, strict=True))
        self.states[..., st.MOVING : st.WIDTH] = self.states[-1, :, st.MOVING : st.WIDTH]
        self._prior, self._settled_cost = None, 0.0
        self._memory = noise.first_memory(1e-6)

    def refit_axes(self, given: np.ndarray) -> None:
        """Puts in the best of all axes, where small steps could stay with a worse one."""
        axes = rot.steadiest_axes(rot.mean_matrix(beliefs.relative(self.states)))
        self.states[AXIS] = -axes if axes[1] @ given < 0 else axes


class MultiHypothesisFilter:
    """The competing hypotheses for one link, from their starts on.

    Attributes:
      hypotheses: Those that are not yet pruned, the likeliest first.
    """

    def __init__(self, link: Link, starts: Sequence[Belief]) -> None:
        self._link, self._start = link, starts[0]
        self.hypotheses = [Hypothesis(start) for start in starts]
        self._behind = np.zeros(len(starts))  # In log-likelihood.
        self._blocks = np.empty((0, len(link.sensors), bl.LENGTH))
        self._workspace = kalman.Workspace.of(0, len(link.sensors))
        self._motion = 0.0  # In blocks.

    @property
    def best(self) -> Hypothesis:
        """The likeliest."""
        return self.hypotheses[0]

    def extend(self, blocks: np.ndarray, n_steps: int, n_open: int = OPEN_BLOCKS) -> None:
        """Takes in the next blocks with so many steps, and leaves the last `n_open` open."""
        self._blocks = np.concatenate([self._blocks, blocks])
        activity = noise.activity(self._blocks)
        if activity.max() < _RESTING:
            n_open = min(n_open, _OPEN_AT_REST)
        n_settled = max(0, len(self._blocks) - n_open)
        evidence, workspace = self._prepared()
        for hypothesis in self.hypotheses:
            hypothesis.predict(blocks, workspace)
            for _ in range(n_steps - 1):
                hypothesis.improve(self._blocks, evidence, workspace)
            hypothesis.improve(self._blocks, evidence, workspace, n_settled)
        self._blocks = self._blocks[n_settled:]
        self._motion += activity[-len(blocks) :].sum()
        self._rank(can_drop=self._motion > OPEN_BLOCKS)

    def forget(self) -> None:
        """Lets go of the settled paths, which only `finish` needs."""
        for hypothesis in self.hypotheses:
            hypothesis.settled.clear()

    def finish(self, blocks: np.ndarray, on_step: Callable[[], object]) -> None:
        """Improves the paths through all blocks so far until they stand still."""
        self._blocks = blocks
        evidence, workspace = self._prepared()
        for hypothesis in self.hypotheses:
            hypothesis.reopen()
        unsteady = list(self.hypotheses)
        for step in range(MAX_STEPS - 1):
            for hypothesis in list(unsteady):
                if step < 2 and self._link.is_joint and not hypothesis.start.knows_axis:
                    hypothesis.refit_axes(self._link.axes[0])
                if len(self.hypotheses) == 1:  # Its start would now only bias it.
                    hypothesis.start = hypothesis.start.about_pose(hypothesis.states[0])
                before = beliefs.relative(hypothesis.states)
                hypothesis.improve(blocks, evidence, workspace)
                change = rot.angle(rot.between(before, beliefs.relative(hypothesis.states)))
                if change.mean() < _TOLERANCE:
                    unsteady.remove(hypothesis)
            self._rank(can_drop=step > 0)
            on_step()
            unsteady = [hypothesis for hypothesis in unsteady if hypothesis in self.hypotheses]
            if not unsteady:
                break
        self.best.improve(blocks, evidence, workspace, with_variances=True)

    def spread(self, index: slice = slice(None)) -> np.ndarray:
        """For these states of the path, the uncertainty in rad due to the other hypotheses."""
        if len(self.hypotheses) == 1:
            return np.zeros(len(self.best.states[index]))
        best = beliefs.relative(self.best.states[index])
        others = beliefs.relative(np.stack([each.states[index] for each in self.hypotheses[1:]]))
        chances = np.exp(-self._behind) / np.exp(-self._behind).sum()
        shares = np.minimum(1, chances[1:, None] / CREDIBLE)
        return np.minimum((shares * rot.angle(rot.between(best, others)) / 2).max(0), UNKNOWN)

    def conclusion(self) -> Belief:
        """The belief after the last block. It leaves the joint open if hypotheses disagree."""
        belief = Belief(self.best.states[-1], self.best.covariance)
        if self.is_decided:
            return belief
        return belief.taking(self._start, beliefs.parts(len(belief.state), st.DELAY))

    @property
    def is_decided(self) -> bool:
        """Whether all hypotheses that matter agree."""
        return bool(self.spread(slice(-1, None))[0] < _MERGING_ANGLE)

    def _prepared(self) -> tuple[noise.Evidence, kalman.Workspace]:
        if len(self._workspace.errors) <= len(self._blocks):
            self._workspace = kalman.Workspace.of(*self._blocks.shape[:2])
        return noise.Evidence(self._blocks, self._link.is_joint), self._workspace

    def _rank(self, can_drop: bool) -> None:
        if len(self.hypotheses) == 1:
            return
        paths = beliefs.relative(np.stack([hypothesis.states for hypothesis in self.hypotheses]))
        costs = np.array([hypothesis.cost for hypothesis in self.hypotheses])
        costs = np.maximum(0, costs - costs.min() - _MISFIT * self._motion) / _TEMPERATURE
        costs -= _PARALLEL * (paths[..., 0] ** 2).mean(-1)
        if self._start.knows_axis:
            costs -= _IN_LINE * np.array([each.start is self._start for each in self.hypotheses])
        kept: list[int] = []
        for i in np.argsort(costs, kind="stable"):
            if kept and can_drop:
                apart = rot.angle(rot.between(paths[kept], paths[i])).mean(-1)
                is_close_behind = costs[i] < costs[kept[0]] + _PRUNING_MARGIN
                if (apart < _MERGING_ANGLE).any() or not is_close_behind:
                    continue
            kept.append(i)
        self.hypotheses = [self.hypotheses[i] for i in kept]
        self._behind = costs[kept] - costs[kept[0]]
