"""Random walking, stair climbing and running, healthy or not."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import expit

from trax_ring.motion.human.clips import Clip
from trax_ring.motion.human.training.bodies import OUTWARD, RATE, Body, oriented, wander


class _Cycle(NamedTuple):
    """Textbook curves in degrees, at even steps from a foot's contact to its next."""

    seconds: float
    stance: float
    thigh: tuple[int, ...]  # Forward of the vertical.
    knee: tuple[int, ...]
    foot: tuple[int, ...]  # Toes up.

    def at(self, phases: np.ndarray) -> np.ndarray:
        """[..., 3], the three angles."""
        knots = np.transpose([(*curve, curve[0]) for curve in (self.thigh, self.knee, self.foot)])
        return CubicSpline(np.linspace(0, 1, len(knots)), knots, bc_type="periodic")(phases)


GAITS = {
    "walk": _Cycle(
        1.1, 0.62,
        (23, 23, 21, 17, 11, 5, 0, -5, -9, -13, -16, -15, -9, 0, 10, 18, 23, 26, 25, 23),
        (3, 10, 16, 18, 15, 11, 8, 5, 4, 6, 12, 23, 39, 54, 63, 62, 52, 35, 16, 3),
        (20, 7, 0, 0, 0, 0, 0, -1, -4, -9, -18, -35, -58, -70, -65, -48, -29, -9, 10, 21),
    ),
    "upstairs": _Cycle(
        1.4, 0.63,
        (52, 48, 36, 25, 15, 6, 2, 18, 45, 57),
        (65, 62, 48, 33, 22, 14, 12, 45, 88, 85),
        (0, 0, 0, 0, -2, -8, -28, -35, -28, -10),
    ),
    "downstairs": _Cycle(
        1.25, 0.61,
        (17, 18, 17, 15, 17, 24, 33, 40, 35, 23),
        (12, 24, 30, 30, 42, 66, 88, 85, 55, 20),
        (-20, -3, 0, 0, -3, -18, -40, -45, -32, -22),
    ),
    "run": _Cycle(
        0.72, 0.38,
        (25, 23, 5, -14, -18, -8, 10, 30, 38, 30),
        (18, 40, 36, 20, 25, 58, 88, 85, 55, 22),
        (10, 0, -5, -35, -70, -85, -75, -45, -10, 12),
    ),
}  # fmt: skip


def gait(
    body: Body,
    seconds: float,
    dice: np.random.Generator,
    kind: str = "walk",
    stiffness: tuple[float, float] = (0.0, 0.0),
    crouch: float = 0.0,
) -> Clip:
    """A person's own way of one of the `GAITS`, with turns, and often with a start and a stop.

    Args:
      body: The person.
      seconds: How long.
      dice: The random generator for all that is not given.
      kind: Its name. Stairs are mixed with walking to make ramps.
      stiffness: The share of its bend in swing that the left and the right knee lack.
      crouch: By how many degrees the knees never straighten.
    """
    cycle, time = GAITS[kind], np.arange(0, seconds, 1 / RATE)
    n_samples, is_walk = len(time), kind == "walk"
    size = dice.triangular(0.3, 1.0, 1.3) if is_walk else dice.uniform(0.8, 1.15)
    duration = cycle.seconds * dice.lognormal(0, 0.1) / size**0.45
    cycles = np.cumsum(1 + 0.05 * wander(dice, n_samples, 1.0)) / (duration * RATE) + dice.random()
    phases = cycles[:, None] + [0, dice.normal(0.5, 0.012)]
    phases += 0.012 * _periodic(phases, dice) + dice.normal(0, 0.008) * np.cos(2 * np.pi * phases)
    curves = cycle.at(phases)
    if "stairs" in kind and dice.random() < 0.4:
        curves += dice.uniform(0.2, 0.8) * (GAITS["walk"].at(phases) - curves)
    thigh, knee, foot = np.moveaxis(curves, -1, 0)

    sizes = size * (1 + 0.07 * wander(dice, n_samples, 0.7, 2))
    since_mid_stance = 2 * np.pi * (phases - cycle.stance / 2)
    stance = expit((np.cos(since_mid_stance) - np.cos(np.pi * cycle.stance)) * 9)
    loading = np.clip(np.cos(2 * np.pi * (phases - 0.17)), 0, 1) ** 2 * dice.normal(0, 5)
    swinging = np.clip(np.cos(np.pi * (phases % 1 - 0.73) * 1.3), 0, 1) ** 2
    knee = knee * sizes ** (1 - 0.65 * swinging) * dice.normal(1, 0.07) + loading
    lacking = np.multiply(stiffness, swinging * knee)
    bend = (crouch + dice.normal(0, 3.5)) * (1 - knee / 110)
    thigh = thigh * sizes ** (1 - 0.3 * swinging) + loading / 2 - 0.2 * lacking + 0.55 * bend
    thigh += dice.normal(0, 2.5) + 1.5 * _periodic(phases, dice)
    knee = np.maximum(knee - lacking + bend + 2 * _periodic(phases, dice), -8)
    foot = foot * sizes**0.8 * dice.normal(1, 0.1) + 0.6 * lacking * (1 - stance)
    foot -= dice.exponential(2 + 20 * np.array(stiffness)) * (1 - stance) ** 2  # A dropped foot.

    start, stop = np.where(dice.random(2) < 0.25, dice.uniform(0, 0.4, 2) * seconds, -9)
    going = expit(np.minimum(time - start, seconds - stop - time) / dice.uniform(0.08, 0.2))
    turning = going * dice.choice([3, 15, 50]) * wander(dice, n_samples, 1.0)  # °/s
    heading, beat = np.cumsum(turning) / RATE, 2 * np.pi * phases[:, :1]
    amplitudes = dice.normal([0, 3.5, -4.5], [1.5, 2, 2.5])
    wave = amplitudes * np.cos([2, 1, 1] * beat - dice.normal([0, 1, 0], 0.4))
    pelvis = going[:, None] * (wave + np.array([dice.normal(2 + crouch / 6, 4), 0, 0]))
    pelvis[:, 2] += heading
    # The pelvis sways over the foot that bears it, which does not follow a turn until it is lifted.
    sway = -dice.uniform(1, 3) * duration / 1.1 * np.sin(beat - 0.3)
    sideways = sway + OUTWARD * (dice.normal(-1, 2) + 0.2 * lacking)
    lead = -0.25 * duration * turning[:, None] * np.sin(since_mid_stance)
    legs = going[:, None, None] * np.stack([thigh, thigh - knee, foot, sideways, lead], -1)
    legs[..., 4] += heading[:, None]
    support = np.c_[stance, 0 * time]
    return body.supported(
        oriented(pelvis, legs, dice), support, dice.uniform(0.06, 0.17) * duration
    )


def _periodic(phases: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random curve over the cycle for each leg, of about unit spread. The two are alike."""
    sizes = (rng.normal(size=3) + 0.4 * rng.normal(size=(2, 3))) * [1, 0.8, 0.4]
    return np.vecdot(np.cos(2 * np.pi * (phases[..., None] * [1, 2, 3] + rng.random(3))), sizes)
