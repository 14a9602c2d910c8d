import numpy as np
import pytest

from tests.motion.human.conftest import rms
from trax_ring.motion import human


def tracked(shared, name, **options):
    data = dict(np.load(shared / f"data/human/{name}.npz"))
    return data, human.track(data["acc"], data["gyr"], data["rate"], data["names"], **options)


def test_a_lunge_has_the_laboratory_s_angles(shared):
    pose = dict(np.load(shared / "data/human/legs/phan_static.npz"))
    data, result = tracked(shared, "legs/phan_lunge_2", static=(pose["acc"], pose["gyr"]))
    truth = np.radians(data["angles_deg"] - pose["angles_deg"].mean(0))
    for name, true in zip(data["angle_names"], truth.T, strict=True):
        assert rms(result.angles[name], true) < 6.5, name
    assert len(result.repetitions) == 1 and result.strides.empty


def test_strides_are_as_long_as_the_heel_s_way(shared):
    data, result = tracked(shared, "feet/gaitmap")
    table = result.strides
    ends = (100 * table[["start_s", "end_s"]].to_numpy()).round().astype(int)
    heel = data["heel"][ends, (table.side == "r").to_numpy(int)[:, None], :2]
    assert np.abs(table.length_m - np.linalg.norm(heel[:, 1] - heel[:, 0], axis=1)).mean() < 0.03
    assert result.gait["stance_share_l"] == pytest.approx(0.62, abs=0.03)


def test_after_a_stroke_both_feet_cover_the_same_way_in_turns(shared):
    _, result = tracked(shared, "no_truth/stroke_007")
    sides = result.strides[result.strides.toe_off_s > 15].side.to_numpy()
    assert len(sides) > 40 and (sides[1:] != sides[:-1]).all()
    assert abs(result.gait["length_asymmetry"]) < 0.08


def walked(shared, name):
    data = dict(np.load(shared / f"data/gait/walks/ipol_{name}.npz"))
    return data, human.track(data["acc"][:, 1:], data["gyr"][:, 1:], 100, ["foot_l", "foot_r"])


@pytest.mark.parametrize("name", ["1-3", "13-3", "19-5"])
def test_healthy_people_look_healthy_and_keep_their_strides(shared, name):
    data, result = walked(shared, name)
    for side in "lr":
        own = result.strides[result.strides.side == side]
        assert len(own) >= len(data[f"swings_{side}"]) - 2  # It may count turns on the spot.
        assert result.gait[f"length_variability_{side}"] < 0.07
    assert abs(result.gait["length_asymmetry"]) < 0.03
    assert set(result.strides.kind) == {"starting", "steady", "turning", "stopping"}


def test_a_jog_keeps_all_its_strides(shared):
    data = dict(np.load(shared / "data/gait/feet/pyshoe_2017-12-15-18-03-05.npz"))
    table = human.track(data["acc"], data["gyr"], 200, ["foot_r"]).strides
    places = data["heel"][(200 * table[["start_s", "end_s"]].to_numpy()).round().astype(int), 0, :2]
    assert len(table) == 26 and set(table.activity) == {"running"}
    assert np.abs(table.length_m - np.hypot(*np.diff(places, axis=1)[:, 0].T)).mean() < 0.05


def test_a_whole_walk_with_feet_and_a_back_sensor_has_no_flagged_figure(shared):
    data = dict(np.load(shared / "data/gait/walks/ipol_1-5.npz"))
    result = human.track(data["acc"], data["gyr"], 100, ["lumbar", "foot_l", "foot_r"])
    assert not result.doubts and np.isfinite(result.angles["pelvis_tilt"]).all()
