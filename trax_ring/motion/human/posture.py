"""Evidence on whether a person stands or sits during a pause, which still sensors cannot tell."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from trax_ring.motion.human import anatomy, trunk
from trax_ring.motion.human.gait import trajectories
from trax_ring.motion.human.orienting import GRAVITY, Poses, Samples
from trax_ring.motion.tracking import rotations as rot

_HANGING = 0.12  # m of a thigh that show as height, which is more than its thickness can give
_TURNING = 2.0  # rad²/s³, the squared angular acceleration over time that shows half of an arm
_ALIKE, _UNLIKE = np.radians([12, 25])  # Between a pause's posture and that of walking.
_IMPACT = 0.07  # s, over which a foot's landing is smoothed out
_WALK = 1.5  # m that a foot must get ahead, which it cannot from a chair


def evidence(pauses: list[slice], samples: Samples, poses: Poses) -> np.ndarray:
    """For each pause, the votes for standing upright less those against it.

    A thigh that hangs has two votes, and so has what the trunk did before and after. A posture
    like that of walking has one, since some people sit as straight as they walk.
    """
    ups = poses.ups
    postures = rot.unit(np.array([ups[pause].mean(0) for pause in pauses]))
    hangs = np.zeros(len(pauses), bool)
    for i, segment in enumerate(samples.segments):
        if anatomy.kind_of(segment) == "thigh":
            # Lever arms need a neighbour that moves, and a pivot a joint that stays.
            lengths = np.stack([_bone(samples, poses, i), _pivot(samples, ups, i)], axis=1)
            hangs |= np.abs(postures[:, i] @ lengths).max(1) > _HANGING
    votes = 2 * hangs
    if samples.segments[0] in anatomy.TRUNK:
        acc, gyr, quaternions = (x[:, 0] for x in (samples.acc, samples.gyr, poses.quaternions))
        moves = trunk.analyse(acc, gyr, quaternions, samples.rate, None)
        middles = [(pause.start + pause.stop) / 2 / samples.rate for pause in pauses]
        votes += 2 * _is_up(middles, moves)
        steps = (moves.strides.contact_s * samples.rate).to_numpy(int).clip(max=len(ups) - 1)
        walking = {0: steps} if len(steps) else {}
    else:
        walking = _stances(samples, poses)
    if not walking:
        return votes
    usual = rot.unit(np.array([np.nanmedian(ups[at, i], axis=0) for i, at in walking.items()]))
    likeness = np.vecdot(postures[:, list(walking)], usual).min(1)
    votes += likeness > np.cos(_ALIKE)
    return np.where(likeness < np.cos(_UNLIKE), np.minimum(votes, 0), votes)


def _bone(samples: Samples, poses: Poses, i: int) -> np.ndarray:
    """[3] in m, from a segment's lower joint to its upper one. Its sensor stands in for either."""
    arms, is_child = poses.lever_arms, np.equal(anatomy.parents_of(samples.segments), i)
    return np.nansum([arms[i, 1], *-arms[is_child, 0]], axis=0)


def _pivot(samples: Samples, ups: np.ndarray, i: int) -> np.ndarray:
    """[3] in m, from the point that a segment turns about to its sensor, or zero if it is still."""
    rate, moving = samples.rate, (samples.acc[:, i] - GRAVITY * ups[:, i], samples.gyr[:, i])
    acc, gyr = (gaussian_filter1d(values, _IMPACT * rate, axis=0) for values in moving)
    spin, change = rot.skew(gyr[1:]), rot.skew(np.diff(gyr, axis=0) * rate)
    carrier = change + spin @ spin
    is_known = np.isfinite(carrier.sum(2) + acc[1:]).all(1)
    rows = carrier[is_known].reshape(-1, 3)
    normal = rows.T @ rows + _TURNING * rate * np.eye(3)
    return np.linalg.solve(normal, rows.T @ acc[1:][is_known].ravel())


def _is_up(moments: list[float], moves: trunk.Mobility) -> np.ndarray:
    """1 or -1 where the trunk's last and next move show it up or down, and otherwise 0.

    It is up before and after a step, after it rises, and before it sinks. If the two moves
    disagree, one in between was missed, and the person may sit.
    """
    steps, transitions = moves.strides.contact_s, moves.transitions
    times = np.r_[-np.inf, np.inf, steps, (transitions.start_s + transitions.end_s) / 2]
    order, signs = np.argsort(times), np.sign(transitions.rise_m)
    before, after = (np.r_[0, 0, np.ones(len(steps)), way * signs][order] for way in (-1, 1))
    following = np.searchsorted(times[order], moments)
    shown = np.array([after[following - 1], before[following]], int)
    return np.where(shown.min(0) < 0, -1, shown.max(0))


def _stances(samples: Samples, poses: Poses) -> dict[int, np.ndarray]:
    """The position of each sensor that is seen to walk → the samples at which its foot is flat."""
    found = {}
    for i in trajectories.walkers(samples.segments).values():
        starts, ways = trajectories.own_displacements(samples, poses.quaternions, i)
        if np.linalg.norm(np.nansum(ways, axis=0)) > _WALK:
            found[i] = starts
    return found
