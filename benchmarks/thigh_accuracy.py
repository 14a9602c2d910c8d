"""Errors of thighs without a sensor: the network alone, the estimator alone, and both.

python benchmarks/thigh_accuracy.py DIR [simulated] [real] [--weights RUN]

DIR has `mocap/*.npz`, of which each fifth was held out from training, and `legs/*.npz`.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from people_accuracy import referenced, rms

from trax_ring.motion import human
from trax_ring.motion.human import training
from trax_ring.motion.human.orienting import Samples
from trax_ring.motion.human.thighs import frames
from trax_ring.motion.human.thighs.estimator import Estimator
from trax_ring.motion.human.thighs.prior import Prior
from trax_ring.motion.human.training import bodies, sequences

WORN = {"pelvis, shanks, feet": [1, 1, 1, 0, 1, 1], "one shank and foot": [0, 1, 1, 0, 0, 0]}
N_PEOPLE = 20


def knees(seen: np.ndarray, prior: Prior) -> dict[str, np.ndarray]:
    """In degrees, [2, K] each. Alone, the estimator starts from a thigh that hangs down."""
    outputs, found = prior.offline(seen), {}
    guess, bound = outputs[..., frames.KNEE], np.exp(outputs[..., frames.BOUNDS.start])
    hanging = np.maximum(-frames.swings(seen[:, :, frames.SHANK, frames.UP]), 0)
    found["network"] = guess
    found["estimator"] = Estimator(2).correct(seen, hanging, 0 * guess + 0.5, True)
    found["both"] = Estimator(2).correct(seen, guess, bound / 2, True)
    found["bound"] = np.hypot(bound, found["both"] - guess)
    return {name: np.degrees(angle) for name, angle in found.items()}


def movements(folder: Path) -> dict[str, Callable]:
    clips = [bodies.upright(human.Clip.load(p)) for p in sorted(folder.glob("mocap/*.npz"))[4::5]]
    return {
        "held-out clips": lambda b, d: b.following(clips[d.integers(len(clips))], 10, d),
        "walking": lambda b, d: training.gait(b, 10, d),
        "stiff knees": lambda b, d: training.gait(b, 10, d, stiffness=(0.6, 0.6)),
        "crouch": lambda b, d: training.gait(b, 10, d, crouch=30),
        "stairs": lambda b, d: training.gait(b, 10, d, d.choice(["upstairs", "downstairs"])),
        "lunges": lambda b, d: training.exercise(b, 10, d, "lunge"),
        "squats": lambda b, d: training.exercise(b, 10, d, "squat"),
        "sit to stand": lambda b, d: training.exercise(b, 10, d, "sit to stand"),
    }


def simulated(folder: Path, weights: Path | None) -> None:
    rows, prior = [], Prior(weights)
    for name, move in movements(folder).items():
        for seed in range(N_PEOPLE):
            rng = np.random.default_rng(seed)
            sequence = sequences.simulated(move(training.Body.random(rng), rng), rng)
            true = np.degrees(sequence.targets[..., frames.KNEE].T)
            for sensors, worn in WORN.items():
                found = knees(frames.by_leg(sequence.frames) * np.c_[worn], prior)
                bound, both = found.pop("bound"), found["both"]
                rows.append(
                    {"sensors": sensors, "movement": name}
                    | {way: rms(angle - true) for way, angle in found.items()}
                    | {"bound": bound.mean(), "covered %": 100 * np.mean(abs(both - true) < bound)}
                    | {"peak": (both.max(1) - true.max(1)).mean()}
                    | {"least": (both.min(1) - true.min(1)).mean()}
                )
    print(pd.DataFrame(rows).groupby(["sensors", "movement"]).mean().round(1).to_string())


def real_errors(folder: Path, weights: Path | None) -> Iterator[dict]:
    prior = Prior(weights)
    for source, samples, still, truth in referenced(folder / "legs"):
        acc, gyr, rate, names = samples
        if len(names) == 2:
            continue
        acc = np.where(np.char.startswith(names, "thigh")[:, None], np.nan, acc)
        offline = human.track(acc, gyr, rate, names, **still, weights=weights)
        options = {"calibration": offline.calibration, "online": True, "weights": weights}
        results = {"offline": offline, "live": human.track(acc, gyr, rate, names, **options)}
        turned = Samples.checked(acc, gyr, rate, names)
        turned = turned.turned(offline.calibration.rotations(turned.segments))
        tracked = np.stack([offline.orientations[name] for name in turned.segments], 1)
        parts = knees(frames.by_leg(sequences.measured(turned, tracked, tracked).frames), prior)
        for name in truth.keys() & offline.inferred.keys():
            row, scored = {"source": source, "angle": name[:-2]}, np.isfinite(truth[name])
            for way in ("network", "estimator") if "knee" in name else ():
                curve = parts[way]["lr".index(name[-1])]
                curve = np.interp(offline.time, frames.centres(np.arange(len(curve))), curve)
                row[way] = rms((curve - truth[name])[scored])
            for mode, result in results.items():
                error = (np.degrees(result.angles[name]) - truth[name])[scored]
                bound = np.degrees(result.inferred[name])[scored]
                row |= {mode: rms(error), f"{mode} bound": bound.mean()}
                row[f"{mode} covered %"] = 100 * np.mean(np.abs(error) < bound)
            yield row


def real(folder: Path, weights: Path | None) -> None:
    table = pd.DataFrame(real_errors(folder, weights))
    print(table.groupby(["source", "angle"]).mean().round(1).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["simulated", "real"])
    parser.add_argument("--weights", type=Path)
    args = parser.parse_args()
    for part in args.parts:
        {"real": real, "simulated": simulated}[part](args.data, args.weights)
