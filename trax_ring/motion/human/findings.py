"""The warnings and assumptions about a person's trial, and the words for them.

A kind is one entry of a table: its statement, and then its remedy if it has one. These may use the
finding's numbers by name, and the following fields.

    {0}, {1}, ...  each subject, as in "the left shank"
    {subjects}     all of them, as in "the pelvis and the left shank"
    {name}         the first one as options spell it, shank_l
    {angles}       the figures, as in "the hip and knee angles"
    {s}            the plural's s, unless the number `count` is 1
"""

from dataclasses import dataclass

from trax_ring.motion import tracking
from trax_ring.motion.human import words

_NAME_FORWARD = (
    "Name the sensor's axis that points forward, as in forward={{'{name}': '-z'}} "
    "(--forward {name}=-z)."
)
_NAME_STANDING = (
    "Name the seconds of standing with standing= (--standing), or record it apart and give it "
    "with static= (--static)."
)
_CHECK_NAMES = "Check which sensor was on which segment."

WARNINGS: dict[str, tuple[str, ...]] = {
    "acc unit": (
        "The sensor on {0} typically reads an acceleration of {usual:.3g}, far from gravity.",
        "Give acc in m/s², with gravity in it (--acc-unit).",
    ),
    "gyr unit": (
        "The sensor on {0} reads turns that are faster than a person can make.",
        "Give gyr in rad/s, not °/s (--gyr-unit).",
    ),
    "gap": ("The sensor on {0} lacks samples for up to {seconds:.1f} s, which have no result.",),
    "jump": (
        "The gyroscope on {0} jumps at {time:.1f} s, so results around there are unreliable.",
    ),
    "jumps": (
        "The gyroscope on {0} jumps {count} times, first at {time:.1f} s, so results around there "
        "are unreliable.",
    ),
    "no standing": (
        "The person is not seen to stand upright and still, so the angles have no zero and are "
        "left empty.",
        _NAME_STANDING,
    ),
    "restless standing": (
        "The person moves while said to stand, so the angles' zeros may be off.",
        "Give seconds of stillness with standing= (--standing).",
    ),
    "standing unproven": (
        "Nothing shows whether the person stands or sits in the pause that was taken for standing. "
        "If they sit, {angles} are wrong.",
        _NAME_STANDING,
    ),
    "seated": (
        "The person seems to sit where standing was assumed, so the angles' zeros may be off.",
        _NAME_STANDING,
    ),
    "forward unknown": (
        "The motion does not show which way is forward for {subjects}, so {angles} are left empty.",
        _NAME_FORWARD,
    ),
    "forward weak": (
        "The motion shows only weakly which way is forward for {subjects}, so {angles} may be "
        "upside down.",
        _NAME_FORWARD,
    ),
    "forward vague": (
        "The motion hardly tells forward from sideways for {subjects}, so {angles} may mix up the "
        "two.",
        _NAME_FORWARD,
    ),
    "swapped in limb": (
        "The sensors on {0} and {1} seem swapped: in standing, that on {1} is the higher one.",
        _CHECK_NAMES,
    ),
    "swapped sides": (
        "Left and right seem swapped: {0} moves with {1}, and {2} with {3}.",
        _CHECK_NAMES,
    ),
    "swapped limbs": (
        "The left and right limbs seem swapped: {0} hangs from the right side of the body.",
        _CHECK_NAMES,
    ),
    "slip": (
        "The sensor on {0} or {1} seems to have slipped by {degrees:.0f}° at about {time:.0f} s.",
        "Track the parts before and after apart (--start, --end).",
    ),
    "impossible pose": (
        "The joint between {0} and {1} keeps a pose that it hardly can. One of their sensors may "
        "have moved since the person stood, or the person did not stand upright.",
    ),
    "no height": (
        "The person's height is not known, so a sensor on the back gives no length and no speed.",
        "Give it in m with height= (--height).",
    ),
    "no steady strides": (
        "The person only starts, stops and turns, so the figures come from such strides, and "
        "there is no variability or asymmetry.",
        "Record a straight walk of ten steps or more.",
    ),
    "mostly unsteady": (
        "Only {count} of {total} strides are steady, so the figures show the best of this person's "
        "walking. The table of walks has the speed of all strides.",
    ),
    "no trunk": (
        "The sensor on {0} swings faster than a back can, so it may be on a limb.",
        _CHECK_NAMES,
    ),
    "few strides": (
        "There are too few steady strides to tell variability and asymmetry from chance.",
        "Record a longer walk.",
    ),
    "unmeasured strides": ("{count} of {total} strides are counted but could not be measured.",),
    "halts": (
        "The person makes {count} halt{s} in mid-walk. The strides around a halt are left out, "
        "so the gait is less even than its variability says.",
    ),
    "foot lacks strides": (
        "The sensor on {0} misses {count} stride{s} between those of the other foot.",
    ),
    "feet disagree": (
        "The strides of the two feet differ in length by {percent:.0f}%, although both cover the "
        "same ground. A sensor may sit loosely or be badly calibrated.",
    ),
}

ASSUMPTIONS: dict[str, tuple[str, ...]] = {
    "standing": ("The person stands upright from {start:.1f} s to {end:.1f} s.",),
    "standing apart": (
        "Standing was recorded apart, so rotations about a limb's length are zero on average "
        "while its joint is nearly straight.",
    ),
    "earlier calibration": ("The sensors sit as they did when the calibration was made.",),
    "no samples": ("There are no samples from {subjects}, which counts as having no sensor.",),
    "inferred thigh": (
        "{0} has no sensor, so the angles next to it are inferred by a model. They can look "
        "healthier than they are.",
    ),
    "lumbar for pelvis": ("The sensor on the lower back stands in for the pelvis.",),
    "other activity": (
        "The figures are of one activity, and leave out {count} stride{s} of another.",
    ),
    "no angles": (
        "The recording lasts over three hours, so it gives gait and totals but no angles.",
    ),
    "strides from trunk": (
        "Strides come from a sensor on the back. With that, even healthy people can show 10% of "
        "step time asymmetry or of variability in stride length.",
    ),
    "strides from shank": (
        "Strides come from {subjects}, which is less exact than a sensor on the foot.",
    ),
}


@dataclass(frozen=True)
class Finding(tracking.Finding[str]):
    """What a check found about a person's segments, or what was assumed about them.

    Attributes:
      figures: The names of the angles and gait figures that it makes unreliable or leaves empty.
    """

    figures: tuple[str, ...] = ()

    @property
    def is_assumption(self) -> bool:
        """Whether it is a choice that was made, and no warning."""
        return self.kind in ASSUMPTIONS

    @property
    def statement(self) -> str:
        """What was found, in a clinician's words."""
        statement = self._texts()[0]
        return statement[0].upper() + statement[1:]

    @property
    def remedy(self) -> str:
        """What to do about it, with the keyword and the option. It may be empty."""
        return " ".join(self._texts()[1:])

    def __str__(self) -> str:
        return f"{self.statement} {self.remedy}".rstrip()

    def _texts(self) -> list[str]:
        subjects = [f"the {words.spoken(segment)}" for segment in self.subjects]
        joints = dict.fromkeys(name.partition("_")[0] for name in self.figures)
        fields = {
            "subjects": words.listed(subjects),
            "name": next(iter(self.subjects), ""),
            "angles": f"the {words.listed(joints)} angles",
            "s": "" if self.numbers.get("count") == 1 else "s",
        }
        texts = (ASSUMPTIONS if self.is_assumption else WARNINGS)[self.kind]
        return [text.format(*subjects, **fields, **self.numbers) for text in texts]
