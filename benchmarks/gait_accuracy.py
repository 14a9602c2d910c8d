"""Errors of strides and gait figures on real recordings, trial by trial.

python benchmarks/gait_accuracy.py DIR [--trials]

DIR has `feet/*.npz` with a foot's place by Vicon, `walks/*.npz` with the contacts of both feet, and
`lumbar/*.npz` with the bouts of a reference system. docs/people.md names their sources.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from trax_ring.motion import human

NEAR = 0.2  # s, within which a contact counts as found


def feet(trial: dict) -> Iterator[tuple[str, float]]:
    rate, heel = float(trial["rate"]), trial["heel"][:, 0, :2]

    def ways(times: np.ndarray) -> np.ndarray:
        places = heel[np.round(times * rate).astype(int).clip(max=len(heel) - 1)]
        return np.linalg.norm(places[:, 1] - places[:, 0], axis=1)

    result = human.track(trial["acc"], trial["gyr"], rate, ["foot_r"])
    strides, rests = result.strides, trial["rests_s"]
    errors = strides.length_m - ways(strides[["start_s", "end_s"]].to_numpy())
    n_true = (ways(np.c_[rests[:-1], rests[1:]]) > 0.3).sum()
    yield f"foot: length in {result.activity}, cm", 100 * errors.abs().mean()
    yield "foot: strides too many or too few", abs((strides.length_m > 0.3).sum() - n_true)


def walks(trial: dict) -> Iterator[tuple[str, float]]:
    rate, names = float(trial["rate"]), ["lumbar", "foot_l", "foot_r"]
    lost = np.flatnonzero(np.isnan(trial["acc"][..., 0]).any(1)) / rate
    (start, end), results = trial["turn_s"], {}
    for source, kept in (("feet", slice(1, 3)), ("lumbar", slice(1))):
        samples = trial["acc"][:, kept], trial["gyr"][:, kept], rate, names[kept]
        results[source] = result = human.track(*samples, height=float(trial["height"]))
        lags = []
        for side, own in result.strides.groupby("side").contact_s:
            for toe_off, contact in trial[f"swings_{side}"][1:-1]:
                is_whole = not ((lost > toe_off - 1) & (lost < contact + 1)).any()
                if is_whole and (contact < start or toe_off > end):
                    lags.append((own - contact).abs().min())
        yield f"{source}: contacts missed", sum(lag > NEAR for lag in lags)
        yield f"{source}: contact, ms", 1000 * np.mean([lag for lag in lags if lag <= NEAR])
        figures = result.figures.value.abs()
        yield f"{source}: length variability, %", 100 * figures.filter(like="length_var").mean()
        yield f"{source}: step time asymmetry, %", 100 * figures.get("step_asymmetry", np.nan)
    yield "feet: length asymmetry, %", 100 * abs(results["feet"].gait["length_asymmetry"])
    for name in ("speed_m_s", "cadence_steps_min"):
        by_feet, by_back = (result.gait.get(name, np.nan) for result in results.values())
        yield f"lumbar against feet: {name}", abs(by_back - by_feet)


def lumbar(trial: dict) -> Iterator[tuple[str, float]]:
    samples = trial["acc"], trial["gyr"], float(trial["rate"]), ["lumbar"]
    strides = human.track(*samples, height=float(trial["height"])).strides
    for start, end, cadence, speed, *_ in trial["indip_bouts"]:
        inside = strides[strides.contact_s.between(start + NEAR, end + NEAR)]
        yield "lumbar, by bout: speed_m_s", abs(inside.speed_m_s.mean() - speed)
        yield "lumbar, by bout: cadence", abs((120 / inside.duration_s).mean() - cadence)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", action="store_true", help="print every trial's figures too")
    args = parser.parse_args()
    rows = [
        (path.stem, *row)
        for score in (feet, walks, lumbar)
        for path in sorted(args.data.glob(f"{score.__name__}/*.npz"))
        for row in score(dict(np.load(path)))
    ]
    table = pd.DataFrame(rows, columns=["trial", "figure", "value"])
    if args.trials:
        print(table.round(3).to_string(index=False))
    print(table.groupby("figure").value.agg(["count", "median", "max"]).round(3).to_string())
