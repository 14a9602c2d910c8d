import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from trax_ring.motion import simulator
from trax_ring.motion.simulator import JOINTS, Mechanism, MotionConfig, Sensors, Simulator, preset

EXACT = {"acc_noise": 0, "acc_bias": 0, "gyr_noise": 0, "gyr_bias": 0}
AT_ORIGIN = {"offset_min": 0, "offset_max": 0}


def draw(simulate, n):
    return [jax.tree.map(np.array, simulate(jax.random.PRNGKey(i))) for i in range(n)]


def rotation(motion, body):
    return Rotation.from_quat(motion.quaternions[:, body], scalar_first=True)


def joint(motion, parent, child):
    return rotation(motion, parent).inv() * rotation(motion, child)


def n_directions(vectors):
    return np.sum(np.linalg.svd(vectors - vectors.mean(0))[1] > 1e-2)


@functools.cache
def zoo():
    """Every kind of joint, as a child of the last body, with flawless sensors at the joints."""
    n = len(JOINTS)
    axes = np.zeros((n + 1, 3))
    axes[JOINTS.index("rr")] = 0, 3, 4
    mechanism = Mechanism([n] * n + [-1], [*JOINTS, "cor"], axes)
    simulate = Simulator(mechanism, "standard", Sensors(**EXACT, **AT_ORIGIN), [100, 200], 600)
    return simulate, draw(simulate, 6)


def test_is_a_function_of_the_key_alone():
    simulate, motions = zoo()
    assert_array_equal(simulate(jax.random.PRNGKey(1)).acc, motions[1].acc)
    assert not np.allclose(motions[0].acc, motions[1].acc)
    assert {float(motion.rate) for motion in motions} == {100, 200}


def test_sensors_are_the_derivatives_of_the_truth():
    for motion in zoo()[1][:3]:
        for body in range(len(JOINTS) + 1):
            turn = rotation(motion, body)
            rates = (turn[:-1].inv() * turn[1:]).as_rotvec() * motion.rate
            assert_allclose(motion.gyr[1:-1, body], (rates[1:] + rates[:-1]) / 2, atol=1e-3)
            acceleration = np.diff(motion.positions[:, body], 2, axis=0) * motion.rate**2
            expected = turn[1:-1].inv().apply(acceleration + np.array([0, 0, 9.81]))
            assert_allclose(motion.acc[1:-1, body], expected, atol=0.05)


@pytest.mark.parametrize(
    ("names", "n_turns", "n_slides"),
    [
        (["frozen"], 0, 0),
        (["rx", "ry", "rz", "rr"], 1, 0),
        (["saddle", "rsaddle", "rr_imp"], 2, 0),
        (["spherical"], 3, 0),
        (["px", "py", "pz"], 0, 1),
        (["p3d"], 0, 3),
        (["free_2d"], 1, 2),
        (["free", "cor"], 3, 3),
    ],
)
def test_each_joint_has_its_degrees_of_freedom(names, n_turns, n_slides):
    motion = zoo()[1][0]
    for body in map(JOINTS.index, names):
        turn = joint(motion, -1, body)
        place = (
            rotation(motion, -1).inv().apply(motion.positions[:, body] - motion.positions[:, -1])
        )
        assert n_directions(place) == n_slides
        # Rotation matrices with 0, 1, 2 or 3 free angles span 0, 2, at most 8, or 9 dimensions.
        span = n_directions(turn.as_matrix().reshape(-1, 9))
        assert span in [[0], [2], range(3, 9), [9]][n_turns]


def test_hinges_turn_about_the_axes_that_are_reported():
    signs = set()
    for motion in zoo()[1]:
        axes = dict(zip(JOINTS, motion.joint_axes, strict=False))
        assert_allclose(np.abs([axes["ry"], axes["rr"]]), [[0, 1, 0], [0, 0.6, 0.8]], atol=1e-6)
        signs.add(axes["ry"][1])
        assert np.count_nonzero(motion.joint_axes.any(axis=1)) == 5
        for name, least, most in [("rr", 0, 1e-3), ("rr_imp", 1, 15)]:
            moved = joint(motion, -1, JOINTS.index(name)).apply(axes[name]) - axes[name]
            assert least <= np.degrees(np.linalg.norm(moved, axis=1).max()) < most
    assert signs == {-1, 1}


def test_motion_keeps_to_its_config():
    limits = {"ang0_min": 0, "ang0_max": 0, "rom_halfsize": 0.5, "dang_max": 1.0, "dpos_max": 2.0}
    calm = MotionConfig(**limits, interpolation_method="linear", pos_min=(0, 0, -0.1), pos_max=0.2)
    resting = MotionConfig(include_standstills_prob=1.0)
    faster = {"ry": {"dang_min": 2.0, "dang_max": 2.5, "rom_halfsize": 3.0}}
    config = MotionConfig(
        **vars(calm)
        | {"T": 30, "changes": [(20, resting)], "joint_type_specific_overwrites": faster}
    )
    mechanism = Mechanism([-1] * 3, ["rx", "ry", "pz"])
    for motion in draw(Simulator(mechanism, config, Sensors(**EXACT, **AT_ORIGIN)), 3):
        assert motion.acc.shape == (3000, 3, 3)
        speed = np.linalg.norm(motion.gyr, axis=-1)
        assert 0.25 < rotation(motion, 0).magnitude().max() < 0.53
        assert 0.8 < speed[:, 0].max() < 1.1
        assert 2 < speed[:, 1].max() < 2.75
        assert -0.12 < motion.positions[:, 2, 2].min() < -0.05
        assert 0.15 < motion.positions[:, 2, 2].max() < 0.22
        assert speed[1800:2000].max() > 1
        assert speed[2150:].max() < 1e-3
        assert_allclose(np.linalg.norm(motion.acc[2200:], axis=-1), 9.81, atol=0.01)


@functools.cache
def still():
    """Three bodies that all but stand still, with every fault that a sensor can have."""
    sensors = Sensors(imu_dropout=[0, 0.5, 1], axis_dropout=[0, 0.5, 0], mounting_angle=[0, 0, 0.3])
    config = MotionConfig(include_standstills_prob=1.0, ang0_min=0, ang0_max=0)
    return draw(
        Simulator(Mechanism([-1, 0, 1], ["free", "rx", "rx"]), config, sensors, 50, 400), 60
    )


def test_noise_and_bias():
    gyr = np.degrees([motion.gyr[:, 0] for motion in still()])
    assert gyr.std(axis=1).mean() == pytest.approx(0.5, rel=0.02)
    assert gyr.mean(axis=1).std() == pytest.approx(0.5 / 3**0.5, rel=0.15)
    acc = np.array([motion.acc[:, 0] for motion in still()]) - [0, 0, 9.81]
    assert acc.std(axis=1).mean() == pytest.approx(0.03, rel=0.02)
    assert 0.09 < np.abs(acc.mean(axis=1)).max() < 0.11


def test_dropout_geometry_and_mounting():
    missing = np.mean([np.isnan(motion.gyr).all(axis=(0, 2)) for motion in still()], axis=0)
    assert_allclose(missing, [0, 0.5, 1], atol=0.15)
    known = np.mean([motion.joint_axes.any(axis=1) for motion in still()], axis=0)
    assert_allclose(known, [0, 0.5, 1], atol=0.15)
    gaps = [motion.positions[0, 1, 0] - motion.positions[0, 0, 0] for motion in still()]
    assert -0.1 < min(gaps) < 0.05
    assert 0.3 < max(gaps) < 0.45
    assert 0.25 < max(rotation(motion, 2)[0].magnitude() for motion in still()) <= 0.3
    for motion in still():
        in_world = rotation(motion, 2)[0].apply(motion.joint_axes[2])
        assert_allclose(np.abs(in_world), [1, 0, 0], atol=1e-5)


def test_anchors_and_loose_mounts():
    # The root cannot move, so the body that stays put is the anchor.
    mechanism = Mechanism([-1, 0, 1], ["frozen", "ry", "rz"], anchors=[0, 2])
    sensors = Sensors(**EXACT, loose_prob=[0, 0.5, 0])
    anchors, shakes = set(), []
    for motion in draw(Simulator(mechanism, ["standard", "expFast"], sensors, 100, 300), 16):
        (anchor,) = np.flatnonzero(np.ptp(motion.positions, axis=0).max(axis=1) < 1e-4)
        anchors.add(anchor)
        turn = rotation(motion, 1)
        rates = (turn[:-2].inv() * turn[2:]).as_rotvec() * 50
        shakes.append(np.abs(motion.gyr[1:-1, 1] - rates).mean())
    assert anchors == {0, 2}
    assert 4 <= np.sum(np.array(shakes) < 1e-4) <= 12
    assert 0.005 < max(shakes) < 1


def test_every_preset_builds():
    Simulator(motion=simulator.PRESETS)
    assert preset("expSlow", t_max=4).t_max == 4


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: Mechanism([-1, 1]), "cycle"),
        (lambda: Mechanism([-1, 0], ["free", "knee"]), "one joint for each"),
        (lambda: Mechanism([-1, 0], anchors=[2]), "anchors"),
        (lambda: Mechanism([-1, 0], joint_axes=[[1, 0, 0]] * 3), "each of the 2 bodies"),
        (lambda: MotionConfig(t_min=1), "must not be above t_max"),
        (lambda: MotionConfig(t_min=0), "positive"),
        (lambda: MotionConfig(range_of_motion_hinge_method="tanh"), "coinflip"),
        (lambda: Sensors(imu_dropout=50), "from 0 to 1"),
        (lambda: Simulator(motion="fast"), "choose from standard"),
        (lambda: Simulator(rates=0), "positive"),
        (lambda: Simulator(Mechanism([-1], ["frozen"])), "frozen"),
    ],
)
def test_bad_settings_are_refused(build, reason):
    with pytest.raises(ValueError, match=reason):
        build()
