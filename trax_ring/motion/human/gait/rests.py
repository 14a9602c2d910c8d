"""The moments at which a foot rests on the ground, in any gait."""

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.signal import find_peaks

_WINDOW = 0.07  # s over which rest is judged. A running foot lies flat for about as long.
_PUSH = 2.5  # m/s² that count as much against rest as 1 rad/s does
_QUIET = 0.1  # rad/s, below which all is equally at rest
_RESTLESS = 0.7  # rad/s. The surroundings of a moment count as at least this restless.
_PRIOR = 0.5  # The log-odds that a moment is a rest if it is only as calm as they are.
_REACH = 0.1  # s from its calmest moment for which a rest may last
_AS_CALM = 1.5  # The factor by which its motion level may grow meanwhile.
_DRIFT = 0.05  # m/s by which integration is off between two rests, at the least
_DRIFT_SHARE = 0.03  # It is off by this share of all changes of speed besides.
_BROKEN = 4.0  # Times the usual drift, beyond which a swing costs no more.
_UNKNOWN = 1.5  # Likewise, what a swing costs whose drift is not known.
_MOST_SKIPPED = 12  # Calm moments in one swing.


def motion_level(acc: np.ndarray, gyr: np.ndarray, rate: float) -> np.ndarray:
    """[T] in rad/s, how much a foot moves. `acc` is without gravity."""
    squares = np.vecdot(gyr, gyr) + np.vecdot(acc, acc) / _PUSH**2
    width = 2 * round(_WINDOW * rate / 2) + 1
    return np.sqrt(uniform_filter1d(squares, width, mode="nearest").clip(0) + _QUIET**2)


def find(motion: np.ndarray, velocity: np.ndarray, effort: np.ndarray, rate: float) -> np.ndarray:
    """The samples of rest, one or more in each stance.

    A foot is calm in mid-air too, and a running one hardly anywhere, so no threshold finds them.
    They are the chain of calm moments that agree best in velocity, by the Viterbi algorithm. An
    error in one swing costs every chain alike, and so cannot hide the rests around it.

    Args:
      motion: [T], as above.
      velocity: [T, 3], the integral of the acceleration, which drifts.
      effort: [T], the size of its change in each sample, or NaN if that is not to be trusted.
      rate: Samples per second.
    """
    padded = np.pad(motion, 1, constant_values=np.inf)
    calm = find_peaks(-padded, distance=max(1, _WINDOW * rate))[0] - 1
    usual = uniform_filter1d(motion, max(1, round(rate)), mode="nearest").clip(_RESTLESS)
    calm = calm[motion[calm] < _AS_CALM * usual[calm]]
    if not len(calm):
        return calm
    rewards = 2 * np.log(usual[calm] / motion[calm]) + _PRIOR
    earlier = np.arange(len(calm))[:, None] + np.arange(-_MOST_SKIPPED, 0)
    starts, ends = calm[earlier.clip(0)], calm[:, None]
    drifts = np.nan_to_num(drift(velocity, effort, starts, ends), nan=_UNKNOWN)
    costs = np.log1p(drifts.clip(max=_BROKEN) ** 2) * (earlier >= 0)

    scores, choices = np.zeros(_MOST_SKIPPED + len(calm)), np.zeros(len(calm), int)
    for i, (cost, reward) in enumerate(zip(costs, rewards, strict=True)):
        options = scores[i : i + _MOST_SKIPPED] - cost
        choices[i] = best = options.argmax()
        scores[i + _MOST_SKIPPED] = options[best] + reward
    chain = [scores[_MOST_SKIPPED:].argmax()]
    while (before := earlier[chain[-1], choices[chain[-1]]]) >= 0:
        chain.append(before)
    return calm[chain[::-1]]


def drift(
    velocity: np.ndarray, effort: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """How far the velocity differs between samples, in units of what is usual between rests."""
    change = np.linalg.norm(velocity[ends] - velocity[starts], axis=-1)
    total, n_unsure = np.nancumsum(effort), np.cumsum(np.isnan(effort))
    usual = _DRIFT + _DRIFT_SHARE * (total[ends] - total[starts])
    return np.where(n_unsure[ends] == n_unsure[starts], change / usual, np.nan)


def around(rests: np.ndarray, motion: np.ndarray, rate: float) -> np.ndarray:
    """[T], whether a sample is near a rest and about as calm."""
    levels = np.zeros_like(motion)
    levels[rests] = motion[rests]
    return motion < _AS_CALM * maximum_filter1d(levels, 2 * round(_REACH * rate) + 1)
