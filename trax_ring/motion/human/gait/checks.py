"""Quality checks for the figures of gait."""

from collections.abc import Iterator

import pandas as pd

from trax_ring.motion.human import anatomy
from trax_ring.motion.human.findings import Finding
from trax_ring.motion.human.gait import strides as stride_table
from trax_ring.motion.human.gait import summary, trajectories

_FEW = 5  # Strides of a foot, below which variability and asymmetry are mostly chance.
_LEAST_USED = 0.2  # The share of the strides, below which the steady ones are not typical.
_APART = 0.05  # The share by which two feet's strides may differ. They cover the same ground.
_MOST_UNMEASURED = 1 / 3  # Of the strides, above which the rest may not stand for them.


def find(strides: pd.DataFrame, sensors: tuple[str, ...], has_height: bool) -> Iterator[Finding]:
    """Given the table of `Result.strides`."""
    if strides.empty:
        return
    activity = stride_table.main_activity(strides)
    figures = summary.figures(strides, activity)
    names = tuple(figures.index)
    lengths = ("speed_m_s", *(name for name in names if name.startswith("length")))
    walkers = {side: sensors[i] for side, i in trajectories.walkers(sensors).items()}

    if count := int((strides.activity != activity).sum()):
        yield Finding("other activity", numbers={"count": count})
    if shanks := tuple(s for s in walkers.values() if anatomy.kind_of(s) == "shank"):
        yield Finding("strides from shank", shanks)
    if not walkers:
        rough = tuple(name for name in names if name.startswith(("step_asym", "length_var")))
        yield Finding("strides from trunk", figures=rough)
    if not (walkers or has_height):
        yield Finding("no height", figures=lengths)
    if (strides.kind[strides.used] != "steady").any():
        yield Finding("no steady strides", figures=names)
    elif strides.used.sum() < _LEAST_USED * len(strides):
        numbers = {"count": int(strides.used.sum()), "total": len(strides)}
        yield Finding("mostly unsteady", (), numbers, names)
    for_each_foot = [
        figures.strides.filter(like="variability"),
        figures.strides.filter(like="asymmetry") / 2,
    ]
    if scarce := tuple(name for name, count in pd.concat(for_each_foot).items() if count < _FEW):
        yield Finding("few strides", figures=scarce)
    if count := int((strides.quality == "doubtful").sum()):
        spoilt = names if count > _MOST_UNMEASURED * len(strides) else ()
        numbers = {"count": count, "total": len(strides)}
        yield Finding("unmeasured strides", (), numbers, spoilt or ("strides",))
    if count := stride_table.n_halts(strides):
        spreads = tuple(name for name in names if "variability" in name)
        yield Finding("halts", (), {"count": count}, spreads)

    if len(walkers) == 2:
        is_alone = (strides.side == strides.side.shift()) & (strides.kind == "steady")
        for side, count in strides.side[is_alone].value_counts().items():
            other = walkers["l" if side == "r" else "r"]
            yield Finding("foot lacks strides", (other,), {"count": count}, ("strides",))
        if "length_asymmetry" in names:
            share, margin, _ = figures.loc["length_asymmetry"]
            if abs(share) > _APART + margin:
                yield Finding("feet disagree", (), {"percent": 100 * abs(share)}, lengths)
