"""What the report says, in a clinician's words and units."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jinja2
import numpy as np

from trax_ring.motion.human import anatomy, tables
from trax_ring.motion.human.page import charts, figure
from trax_ring.motion.human.result import Result
from trax_ring.storage.files import PathLike, atomic_path

_MOST_ROWS = 40
# In the order shown: each angle's name, and what it is when positive.
_ANGLES = {
    "hip_flexion": "thigh forward",
    "knee_flexion": "bent",
    "ankle_dorsiflexion": "toes up",
    "hip_adduction": "toward the midline",
    "hip_rotation": "inward",
    "ankle_inversion": "sole inward",
    "pelvis_tilt": "forward",
    "pelvis_obliquity": "left side up",
    "trunk_flexion": "forward",
    "trunk_bending": "to the right",
    "trunk_rotation": "to the left",
    "shoulder_flexion": "arm forward",
    "shoulder_adduction": "toward the midline",
    "shoulder_rotation": "inward",
    "elbow_flexion": "bent",
    "elbow_pronation": "palm backward",
    "wrist_flexion": "toward the palm",
    "neck_flexion": "forward",
    "neck_bending": "to the right",
    "neck_rotation": "to the left",
}
# A key of `Result.gait` → its label, its unit, the factor to that, and the number of decimals.
_OVERALL = {
    "speed_m_s": ("Speed", "m/s", 1, 2),
    "cadence_steps_min": ("Cadence", "steps/min", 1, 0),
    "double_support_share": ("Double support", "% of cycle", 100, 0),
    "strides": ("Strides averaged", "", 1, 0),
}
_BY_SIDE = {
    "length_m": ("Stride length", "m", 1, 2),
    "duration_s": ("Stride time", "s", 1, 2),
    "step_s": ("Step time", "s", 1, 2),
    "swing_s": ("Swing time", "s", 1, 2),
    "stance_share": ("Stance", "% of cycle", 100, 0),
}


class _Table(NamedTuple):
    head: list[str]
    rows: list[list[str]]


def write_report(
    path: PathLike,
    result: Result,
    *,
    title: str = "Movement report",
    assumptions: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> None:
    """Writes a page with the gait figures, left against right over the cycle, and a moving figure.

    Args:
      path: The .html file.
      result: What `track` returned. Its own assumptions and warnings are always shown.
      title: The page's heading.
      assumptions: More that was assumed, such as a `Recording`'s assumptions.
      warnings: More that is doubtful.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    figures, groups = result.gait, _groups(result)
    page = environment.get_template("page.html").render(
        title=title,
        facts=f"{len(result.time) / result.rate:.1f} s at {result.rate:g} Hz · sensors on "
        + ", ".join(map(_spoken, result.sensors)),
        warnings=[*warnings, *result.warnings],
        assumptions=[*result.assumptions, *assumptions],
        overall=[
            (label, _number(factor * figures[key], decimals), unit)
            for key, (label, unit, factor, decimals) in _OVERALL.items()
            if key in figures
        ],
        by_side=_by_side(figures),
        cycle_charts=list(_cycle_charts(result, groups)),
        time_charts=list(_time_charts(result, groups)),
        ranges=_ranges(result, groups),
        inferred=_inferred(result, groups),
        repetitions=_repetitions(result),
        n_repetitions=len(result.repetitions),
        leading=_spoken(result.repetitions.angle[0]) if len(result.repetitions) else "",
        bouts=_bouts(result),
        n_bouts=len(result.bouts),
        figure=figure.frames(result),
    )
    with atomic_path(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _groups(result: Result) -> dict[str, dict[str, str]]:
    """For each kind of angle that is known: `l`, `r`, or `c` for the trunk → its name."""
    known = {name for name, angle in result.angles.items() if np.isfinite(angle).any()}
    groups = {kind: {"l": f"{kind}_l", "r": f"{kind}_r", "c": kind} for kind in _ANGLES}
    groups = {
        kind: {s: n for s, n in names.items() if n in known} for kind, names in groups.items()
    }
    return {kind: names for kind, names in groups.items() if names}


def _cycle_charts(result: Result, groups: dict[str, dict[str, str]]) -> Iterator[charts.Chart]:
    toe_offs = 100 * result.strides[result.strides.used].groupby("side").stance_share.mean()
    for kind, names in groups.items():
        cycles = {side: np.degrees(result.cycles(name)) for side, name in names.items()}
        if cycles := {side: curves for side, curves in cycles.items() if len(curves)}:
            yield charts.over_cycle(_title(result, kind), _ANGLES[kind], cycles, toe_offs)


def _time_charts(result: Result, groups: dict[str, dict[str, str]]) -> Iterator[charts.Chart]:
    """A walk's other angles are plainer over the cycle, so it gets only the first three."""
    is_walk = bool(result.gait) and result.repetitions.empty
    for kind, names in list(groups.items())[: 3 if is_walk else None]:
        curves = {side: np.degrees(result.angles[name]) for side, name in names.items()}
        yield charts.over_time(_title(result, kind), _ANGLES[kind], curves, result.rate)


def _by_side(figures: dict[str, float]) -> _Table:
    rows = []
    for key, (label, unit, factor, decimals) in _BY_SIDE.items():
        name, cells = key.rpartition("_")[0], []
        for side in anatomy.SIDES:
            mean = factor * figures.get(f"{key}_{side}", np.nan)
            spread = mean * figures.get(f"{name}_variability_{side}", np.nan)
            cells.append(
                f"{_number(mean, decimals)} ± {_number(spread, decimals)}".removesuffix(" ± –")
            )
        if cells != ["–", "–"]:
            asymmetry = _number(100 * figures.get(f"{name}_asymmetry", np.nan), 1)
            rows.append([f"{label} ({unit})", *cells, asymmetry])
    for name, label in (("length", "Stride length"), ("duration", "Stride time")):
        shares = [figures.get(f"{name}_variability_{side}", np.nan) for side in anatomy.SIDES]
        rows.append([f"{label} variability (%)", *(_number(100 * s, 1) for s in shares), ""])
    return _Table(["", "Left", "Right", "Asym\xadmetry (%)"], rows)


def _ranges(result: Result, groups: dict[str, dict[str, str]]) -> _Table:
    figures, rows = tables.overview(result), []
    for kind, names in groups.items():
        ranges = {side: _degrees(figures[f"{name}_range_rad"]) for side, name in names.items()}
        cells = [ranges["c"]] if "c" in ranges else [ranges.get(s, "–") for s in anatomy.SIDES]
        rows.append([_title(result, kind), *cells])
    return _Table(["", "Left", "Right"], rows)


def _inferred(result: Result, groups: dict[str, dict[str, str]]) -> _Table:
    rows = []
    for kind, names in groups.items():
        bounds = {s: result.inferred[n] for s, n in names.items() if n in result.inferred}
        cells = {side: f"± {_degrees(np.nanmean(bound))}" for side, bound in bounds.items()}
        if cells:
            rows.append([_spoken(kind).capitalize(), *(cells.get(s, "–") for s in anatomy.SIDES)])
    return _Table(["", "Left", "Right"], rows)


def _title(result: Result, kind: str) -> str:
    sides = [name for s, name in anatomy.SIDES.items() if f"{kind}_{s}" in result.inferred]
    mark = {0: "", 1: f" ({''.join(sides)} inferred)", 2: " (inferred)"}[len(sides)]
    return _spoken(kind).capitalize() + mark


def _repetitions(result: Result) -> _Table:
    rows = [
        [
            str(i),
            f"{r.start_s:.1f}",
            f"{r.end_s - r.start_s:.1f}",
            *map(_degrees, (r.peak_rad, r.range_rad)),
        ]
        for i, r in enumerate(result.repetitions.head(_MOST_ROWS).itertuples(), 1)
    ]
    return _Table(["Repetition", "Start (s)", "Time (s)", "Peak", "Range"], rows)


def _bouts(result: Result) -> _Table:
    rows = [
        [str(b.bout), f"{b.start_s:.1f}", f"{b.end_s:.1f}", str(b.strides), f"{b.distance_m:.1f}"]
        for b in result.bouts.head(_MOST_ROWS).itertuples()
    ]
    return _Table(["Walk", "Start (s)", "End (s)", "Strides", "Distance (m)"], rows)


def _spoken(name: str) -> str:
    """`left knee flexion` for `knee_flexion_l`."""
    *words, last = name.replace("upperarm", "upper_arm").split("_")
    return " ".join([anatomy.SIDES[last], *words] if last in anatomy.SIDES else [*words, last])


def _number(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}f}".replace("-", "−") if np.isfinite(value) else "–"


def _degrees(radians: float) -> str:
    return f"{_number(np.degrees(radians), 0)}°".replace("–°", "–")
