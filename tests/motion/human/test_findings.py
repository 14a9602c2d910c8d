import re
import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.motion.human.conftest import LEGS
from trax_ring.motion import human
from trax_ring.motion.human import anatomy, figures
from trax_ring.motion.human.findings import ASSUMPTIONS, WARNINGS
from trax_ring.motion.tracking.findings import WORDING

PYTHON = re.compile(r"[_={}`]|--|\bNaN\b")


def numbers_in(*texts):
    fields = {field for text in texts for _, field, _, _ in string.Formatter().parse(text)}
    return {f for f in fields if f and not f.isdigit()} - {"subjects", "name", "angles", "s"}


def test_every_statement_is_a_sentence_for_a_clinician():
    assert not WARNINGS.keys() & ASSUMPTIONS.keys()
    for kind, texts in (WARNINGS | ASSUMPTIONS).items():
        numbers = dict.fromkeys(numbers_in(*texts), 2)
        finding = human.Finding(kind, tuple(LEGS[1:5]), numbers, ("knee_flexion_l",))
        assert re.fullmatch(r"[A-Z\d].*\.", finding.statement), kind
        assert not PYTHON.search(str(finding) if finding.is_assumption else finding.statement), kind


def test_what_the_tracker_finds_about_sensors_has_words_for_people():
    of_network = {"unseen", "long chain", "other rate", "rate out of range"}
    for kind in WORDING.keys() - of_network - {"other axis", "axis sign"}:
        assert numbers_in(*WARNINGS[kind]) <= numbers_in(WORDING[kind])


def test_a_finding_is_worded_in_two_parts():
    angles = ("hip_flexion_l", "hip_rotation_l", "ankle_inversion_l")
    finding = human.Finding("forward unknown", ("lumbar", "shank_l"), figures=angles)
    assert "the lower back and the left shank, so the hip and ankle angles" in finding.statement
    assert "--forward lumbar=" in finding.remedy
    assert str(finding) == f"{finding.statement} {finding.remedy}"


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sets(st.sampled_from(human.SEGMENTS), min_size=1))
def test_every_angle_rests_on_a_sensor_that_gives_its_sign(chosen):
    sensors = tuple(segment for segment in human.SEGMENTS if segment in chosen)
    level = dict.fromkeys([*sensors, *anatomy.missing_thighs(sensors)], np.array([1.0, 0, 0, 0]))
    assert figures.signed_by(sensors, sensors) == tuple(human.joint_angles(level))
    for sensor in sensors:
        signed, measured = (f([sensor], sensors) for f in (figures.signed_by, figures.angles_from))
        assert set(signed) <= set(measured)


@pytest.mark.parametrize("mirror", [1, -1])
def test_a_gap_flags_only_its_own_figures(sensed, result, mirror):
    names = ["thigh_r", "shank_r", "foot_r"]
    acc, gyr = sensed.acc[:400, 4:].copy(), sensed.gyr[:400, 4:]
    acc[:50, 0] = np.nan
    # Of a recording and its mirror image, one is tracked as the other.
    turned = human.orienting.Samples(tuple(names), acc, gyr, 100).turned(
        result.calibration.rotations(names)
    )
    upright = human.Calibration(dict.fromkeys(names, human.Mounting(np.eye(4)[0], 0, 0)))
    acc, gyr = turned.acc * [1, mirror, 1], turned.gyr * [mirror, 1, mirror]
    doubts = human.track(acc, gyr, 100, names, calibration=upright).doubts
    assert list(doubts) == ["knee_flexion_r"]
    assert doubts["knee_flexion_r"] == (
        human.Finding("gap", ("thigh_r",), {"seconds": 0.5}, ("knee_flexion_r",)),
    )


def test_a_warning_that_touches_no_figure_is_dropped(sensed):
    foot = sensed.acc[:500, 6:], sensed.gyr[:500, 6:], 100, ["foot_r"]
    findings = human.track(*foot, standing=(3, 4)).findings
    assert "restless standing" not in [finding.kind for finding in findings]


def test_a_wrong_unit_is_told_even_without_figures(sensed):
    result = human.track(sensed.acc[:100, :1] / 9.81, sensed.gyr[:100, :1], 100, ["torso"])
    assert "acc unit" in [finding.kind for finding in result.findings]
