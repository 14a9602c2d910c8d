"""Evidence on whether a person stands or sits during a pause, which still sensors cannot tell."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.signal import find_peaks

from trax_ring.motion.formats.recording import runs
from trax_ring.motion.human import anatomy
from trax_ring.motion.human.gait import footpaths
from trax_ring.motion.human.orienting import GRAVITY, Poses, Samples
from trax_ring.motion.tracking import rotations as rot

_HANGING = 0.12  # m of a thigh that show as height, which is more than its thickness can give
_TURNING = 2.0  # rad²/s³, the squared angular acceleration over time that shows half of an arm
_ALIKE, _UNLIKE = np.radians([12, 25])  # Between a pause's posture and that of walking.
_RISE = 0.15  # m that a trunk rises at least in standing up,
_RISING = 0.5  # s, and the spread in time over which that is summed
_DRIFTING = 3.0  # s, within which a sensor's errors hardly change
_BOUNCE = 0.3  # m/s², the least by which a step shows in the trunk's vertical acceleration
_JOLT = 0.07  # s, over which a foot's landing is smoothed into one bounce
_SLOWEST_STEP = 1.1  # s
_N_STEPS = 4  # In a row, that make a walk.
_STEADY = np.radians(8)  # The most that a walker's trunk tilts from one step to the next.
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
        lift = np.vecdot(samples.acc[:, 0], ups[:, 0])
        lift = np.nan_to_num(lift - np.nanmean(lift))
        steps = _steps(lift, ups[:, 0], samples.rate)
        middles = [(pause.start + pause.stop) // 2 for pause in pauses]
        votes += 2 * _is_up(middles, steps, lift, samples.rate)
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
    acc, gyr = (gaussian_filter1d(values, _JOLT * rate, axis=0) for values in moving)
    spin, change = rot.skew(gyr[1:]), rot.skew(np.diff(gyr, axis=0) * rate)
    carrier = change + spin @ spin
    is_known = np.isfinite(carrier.sum(2) + acc[1:]).all(1)
    rows = carrier[is_known].reshape(-1, 3)
    normal = rows.T @ rows + _TURNING * rate * np.eye(3)
    return np.linalg.solve(normal, rows.T @ acc[1:][is_known].ravel())


def _is_up(moments: list[int], steps: np.ndarray, lift: np.ndarray, rate: float) -> np.ndarray:
    """1 or -1 where the trunk's last and next move show it up or down, and otherwise 0.

    It is up before and after a step, after it rises, and before it sinks.
    """
    climb = _climb(lift, rate)
    transfers = find_peaks(np.abs(climb), height=_RISE)[0]
    around = np.concatenate([[-np.inf], steps, [np.inf]])
    later = np.searchsorted(around, transfers)
    transfers = transfers[around[later] - around[later - 1] > _SLOWEST_STEP * rate]  # No stairs.

    times = np.concatenate([[-1, len(lift)], steps, transfers])
    order, signs = np.argsort(times), np.sign(climb[transfers])
    before, after = (
        np.concatenate([[0, 0], np.ones(len(steps)), way * signs])[order] for way in (-1, 1)
    )
    following = np.searchsorted(times[order], moments)
    return np.sign(after[following - 1] + before[following]).astype(int)


def _climb(lift: np.ndarray, rate: float) -> np.ndarray:
    """[T], by how many m the trunk rises around each sample, given its vertical acceleration."""
    n_drifting = round(_DRIFTING * rate)
    velocity = np.cumsum(lift - gaussian_filter1d(lift, n_drifting)) / rate
    # Most of the time a trunk neither rises nor sinks, so the median is the drift.
    velocity -= median_filter(velocity, min(2 * n_drifting + 1, len(velocity)))
    return gaussian_filter1d(velocity, _RISING * rate) * _RISING * np.sqrt(2 * np.pi)


def _steps(lift: np.ndarray, ups: np.ndarray, rate: float) -> np.ndarray:
    """The samples at which a walker's trunk bounces. It does so in a rhythm, and keeps its tilt."""
    n_slowest, smooth = _SLOWEST_STEP * rate, gaussian_filter1d(lift, _JOLT * rate)
    steps = find_peaks(smooth, prominence=_BOUNCE, wlen=2 * n_slowest + 1)[0]
    is_steady = np.vecdot(ups[steps[1:]], ups[steps[:-1]]) > np.cos(_STEADY)
    walks = runs(is_steady & (np.diff(steps) < n_slowest), _N_STEPS)
    return np.array([step for first, last in walks for step in steps[first + 1 : last]], int)


def _stances(samples: Samples, poses: Poses) -> dict[int, np.ndarray]:
    """The position of each sensor that is seen to walk → the samples at which its foot is flat."""
    found = {}
    for i in footpaths.walkers(samples.segments).values():
        swings = [s for s in footpaths.swings(samples, poses.quaternions, i) if not s.doubt]
        ways = [rot.rotate(rot.inverse(poses.quaternions[s.start, i]), s.way) for s in swings]
        if np.linalg.norm(np.nansum(ways, axis=0)) > _WALK:
            found[i] = np.array([swing.start for swing in swings])
    return found
