"""One motion, written with every kind of skeleton."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from trax_ring.motion import human

X, Y, Z = np.eye(3)
TOES = np.array([0.14, 0, -0.07])
RAMP = np.clip(np.linspace(-0.25, 1, 20), 0, 1)  # It starts with standing.
PEAKS = {"hip_flexion": 40, "hip_adduction": -10, "hip_rotation": 15, "knee_flexion": 60}
PEAKS |= {"ankle_dorsiflexion": -15, "ankle_inversion": 5}
CLIP = human.posed({f"{k}_{s}": np.radians(v) * RAMP for k, v in PEAKS.items() for s in "lr"})


def exported(rest, n_bones=1, has_spine=True, up="z", clip=CLIP, thigh_scale=1.0):
    """`rest(segment, bone)` is the rotation from the segment's frame to that of its joint."""
    world = {"x": Rotation.from_rotvec(np.pi / 2 * Y), "y": Rotation.from_rotvec(-np.pi / 2 * X)}
    world, columns = world.get(up, Rotation.identity()), []

    def joint(name, segment, offset, bone, above, children):
        own = rest(segment, bone)
        turns = (
            world * Rotation.from_quat(clip.orientations[segment], scalar_first=True) * own.inv()
        )
        columns.append((above.inv() * turns).as_quat())
        head = f"{name}\n{{\nOFFSET {' '.join(map(str, offset))}\n"
        return f"{head}CHANNELS 3 Zrotation Xrotation Yrotation\n{children(own, turns)}}}\n"

    def chain(links, offset, above):
        if not links:
            return f"End Site\n{{\nOFFSET {' '.join(map(str, offset))}\n}}\n"
        (name, segment, bone), *below = links
        return joint(
            f"JOINT {name}",
            segment,
            offset,
            bone,
            above,
            lambda own, turns: chain(below, own.apply(bone), turns),
        )

    def body(own, turns):
        text = chain([("Spine", "torso", 0.4 * Z)], own.apply(0.1 * Z), turns) if has_spine else ""
        for side, sign in (("l", 1), ("r", -1)):
            links = [
                (f"bone_{kind}{i}{side}", f"{kind}_{side}", -0.43 * scale / n_bones * Z)
                for kind, scale in (("thigh", thigh_scale), ("shank", 1))
                for i in range(n_bones)
            ]
            links.append((f"foot_{side}", f"foot_{side}", TOES))
            text += chain(links, own.apply(0.09 * sign * Y), turns)
        return text

    hierarchy = joint("ROOT Hips", "pelvis", 0 * Z, Z, Rotation.identity(), body)
    rows = np.hstack([euler(quaternions) for quaternions in columns])
    frames = "".join(" ".join(map(str, row)) + "\n" for row in rows)
    return f"HIERARCHY\n{hierarchy}MOTION\nFrames: {len(rows)}\nFrame Time: 0.01\n{frames}"


def euler(quaternions):
    nudge = Rotation.from_rotvec([1e-5, 0, 0])  # SciPy warns of an exact gimbal lock.
    return (Rotation.from_quat(quaternions) * nudge).as_euler("ZXY", degrees=True)


def t_pose(segment, bone):
    return Rotation.identity()


def a_pose(splayed):
    def rest(segment, bone):
        angle = 0.35 * (segment[:-2] in splayed) * (1 if segment.endswith("_l") else -1)
        return Rotation.from_rotvec(angle * X)

    return rest


def along(axis, side_axis, mirrored=False):
    def rest(segment, bone):
        sign = -1 if mirrored and segment.endswith("_r") else 1
        return Rotation.align_vectors([sign * axis, side_axis], [bone, Y], [np.inf, 1])[0]

    return rest


def rolled(segment, bone):
    roll = 0.7 * (segment[:-2] in ("thigh", "shank"))
    return Rotation.from_rotvec(roll * Y) * along(Y, X)(segment, bone)


RESTS = {
    "T-pose": t_pose,
    "A-pose": a_pose(("thigh", "shank", "foot")),
    "A-pose with flat feet": a_pose(("thigh", "shank")),
    "along x": along(X, Z),
    "along y": along(Y, -X),
    "along -z": along(-Z, Y),
    "mirrored": along(X, Y, mirrored=True),
    "rolled": rolled,
}


def loaded(folder, text):
    (folder / "clip.bvh").write_text(text)
    return human.Clip.load(folder / "clip.bvh", smoothing=0)


@pytest.mark.parametrize("rest", RESTS)
@pytest.mark.parametrize(
    ("n_bones", "has_spine", "up"), [(1, True, "y"), (2, False, "z"), (3, True, "x")]
)
def test_any_rest_pose_and_extra_bones_give_the_same_angles(rest, n_bones, has_spine, up, tmp_path):
    clip = loaded(tmp_path, exported(RESTS[rest], n_bones, has_spine, up))
    for name, angle in clip.angles.items():
        np.testing.assert_allclose(angle, CLIP.angles[name], atol=1e-3, err_msg=name)


def test_sitting_throughout_is_read_as_sitting(tmp_path):
    bent = {f"{joint}_flexion_{side}": [1.5, 1.6] for joint in ("hip", "knee") for side in "lr"}
    for rest in (t_pose, along(X, Z)):
        clip = loaded(tmp_path, exported(rest, clip=human.posed(bent)))
        np.testing.assert_allclose(clip.angles["hip_flexion_l"], [1.5, 1.6], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"thigh_scale": 0.3}, "no thigh and shank"),
        ({"clip": human.posed({"knee_flexion_l": [1.4, 1.5]})}, "foot_l flat on the ground"),
        (
            {
                "clip": human.posed({"hip_flexion_l": [0.8] * 2, "hip_flexion_r": [0.8] * 2}),
                "has_spine": False,
            },
            "which way is up for the pelvis",
        ),
    ],
    ids=["no person", "never stands", "never upright"],
)
def test_what_the_file_leaves_open_is_refused(options, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        loaded(tmp_path, exported(along(X, Z), **options))
