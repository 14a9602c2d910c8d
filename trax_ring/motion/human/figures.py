"""Which figures depend on which sensors, so that a finding can name those that it concerns."""

import functools
from collections.abc import Collection, Iterable
from typing import NamedTuple

from trax_ring.motion.human import anatomy, angles
from trax_ring.motion.human.gait import trajectories


class _Sources(NamedTuple):
    """The sensors that an angle comes from, and those of them whose heading gives its sign."""

    sensors: frozenset[str]
    signing: frozenset[str]


def depending_on(suspects: Collection[str], sensors: tuple[str, ...]) -> tuple[str, ...]:
    """All figures that the readings of the suspects among the sensors go into."""
    walkers = [sensors[i] for i in trajectories.walkers(sensors).values()]
    walks = any(s in suspects for s in walkers) if walkers else angles.base_of(sensors) in suspects
    return angles_from(suspects, sensors) + (("strides",) if walks else ())


def angles_from(suspects: Collection[str], sensors: tuple[str, ...]) -> tuple[str, ...]:
    """The angles among those figures."""
    return tuple(name for name, of in _sources(sensors).items() if of.sensors & {*suspects})


def signed_by(suspects: Collection[str], sensors: tuple[str, ...]) -> tuple[str, ...]:
    """The angles whose signs depend on where a suspect faces: those of the joints below it."""
    return tuple(name for name, of in _sources(sensors).items() if of.signing & {*suspects})


def changed_by_sitting(names: Iterable[str]) -> tuple[str, ...]:
    """Those of the angles that sitting is sure to change."""
    return tuple(n for n in names if n.startswith(("pelvis", "trunk", "hip", "knee", "ankle")))


@functools.cache
def _sources(sensors: tuple[str, ...]) -> dict[str, _Sources]:
    """By the angle's name. The shank takes the place of an inferred thigh."""
    found = {}
    if base := angles.base_of(sensors):
        found = dict.fromkeys(angles.PELVIS, _Sources(frozenset([base]), frozenset([base])))
    shanks = {thigh: anatomy.beside(thigh, "shank") for thigh in anatomy.missing_thighs(sensors)}
    for joint in angles.joints_of([*sensors, *shanks]):
        parent, child = (shanks.get(end, end) for end in (joint.parent, joint.child))
        both = frozenset([parent, child])
        signing = both if joint.child in shanks else frozenset([parent])
        found |= dict.fromkeys(joint.angles, _Sources(both, signing))
    return found
