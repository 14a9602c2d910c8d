"""Track people: from the sensors' own files to clinical joint angles, gait figures and a report."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from trax_ring.cli import reading, values
from trax_ring.storage.files import check_outputs, writing

if TYPE_CHECKING:
    import pandas as pd

    from trax_ring.motion.formats import Recording
    from trax_ring.motion.human import Calibration, Result, Trial

_TABLES = "strides repetitions figures bouts turns transitions tests days hours"
_FILES = (
    *("report.html", "angles.csv", "angles.mot", "calibration.json"),
    *(f"{name}.csv" for name in _TABLES.split()),
)
_SUMMARY = "summary.csv"


class _Tracked(NamedTuple):
    """A trial's result, and the assumptions and warnings from reading its files."""

    name: str
    result: Result
    assumptions: list[str]
    warnings: tuple[str, ...]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the trials, what says how the sensors sit, and the options of reading."""
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=values.path,
        metavar="FILE_OR_FOLDER",
        help="one trial's files, or folders of trials",
    )
    add("-o", "--output", required=True, type=values.path, metavar="DIR", help="for the results")
    add(
        "--segments",
        type=lambda text: [
            values.assignment(w if "=" in w else f"*={w}") for w in values.words(text)
        ],
        action="extend",
        default=[],
        metavar="NAME=SEGMENT,...",
        help="for sensors whose names do not tell it, as in 00B42D51=thigh_l,00B42D4E=shank_l; "
        "a segment alone is that of any other sensor",
    )
    add("--height", type=values.height, metavar="M", help="the person's, for a sensor on the back")
    add(
        "--baseline",
        nargs="+",
        type=values.path,
        metavar="PATH",
        help="the files of an earlier visit, which the report then shows beside this one",
    )
    add(
        "--start-time",
        type=values.date_and_time,
        metavar="TIME",
        help="that of the first sample, as in '2026-05-04 09:30' (default: as the files say)",
    )
    add(
        "--time-zone",
        type=values.time_zone,
        metavar="NAME",
        help="the one whose days and hours are counted, as in Europe/Berlin",
    )
    add(
        "--forward",
        type=values.joint_axis,
        action="append",
        default=[],
        metavar="SEGMENT=AXIS",
        help="the sensor's axis that points forward, as in pelvis=-z, where a warning asks",
    )
    add(
        "--weights",
        type=values.path,
        metavar="DIR",
        help="a fine-tuned network for thighs without a sensor (default: the shipped one)",
    )
    standing = parser.add_argument_group("the standing pose (default: looked for)")
    add = standing.add_mutually_exclusive_group().add_argument
    add("--standing", type=values.seconds, metavar="S,S", help="its seconds in every trial")
    add("--static", nargs="+", type=values.path, metavar="PATH", help="a separate recording of it")
    add("--calibration", type=values.path, metavar="FILE", help="an earlier calibration.json")
    reading.add_options(parser)


def run(args: argparse.Namespace) -> None:
    """Tracks each trial into a folder of its own, and sums them up. A bad one stops no other."""
    import pandas as pd

    from trax_ring.motion import human
    from trax_ring.motion.formats.table import NoSamplesError

    mapping, summary = dict(args.segments), args.output / _SUMMARY
    if args.calibration and args.forward:
        raise ValueError("--forward has no effect with --calibration. Give it when you make one.")
    calibration = args.calibration and human.Calibration.load(args.calibration)
    given = [*(args.static or ()), *(args.baseline or ())]
    given += filter(None, [args.calibration, args.format, args.weights])
    if args.output.resolve() in map(Path.resolve, args.files):
        raise ValueError(f"{args.output} holds the trials. Write the results to another folder.")
    found = human.find_trials(args.files, mapping, skip=[args.output, *given])
    statics = _statics(args, found, mapping)
    trials = [trial for trial in found if trial not in statics.values()]
    inputs = [*given, *values.weight_files(args.weights)]
    inputs += [path for trial in found for path in trial.paths]
    for paths in ([summary], *([args.output / t.name / f for f in _FILES] for t in trials)):
        check_outputs(paths, inputs, args.force)
    baselines = _baselines(args, trials)
    track = _tracker(args, calibration)
    track_earlier = functools.cache(_tracker(_for_baseline(args)))

    rows: list[dict[str, Any]] = []
    for trial in trials:
        try:
            tracked = track(trial, statics.get(trial.folder))
            baseline = track_earlier(*baselines[trial]) if trial in baselines else None
            _write(args.output / trial.name, tracked, baseline, args.force)
        except (ValueError, OSError) as error:
            if len(trials) == 1:
                raise
            if isinstance(error, NoSamplesError) and _is_a_note(trial, args.files):
                print(f"{trial.name}: passed over, with no columns of an IMU.")
                continue
            print(f"{trial.name}: failed: {error}", file=sys.stderr)
            rows.append({"trial": trial.name, "status": "failed", "notes": str(error)})
        else:
            rows.append(_told(tracked))

    if not rows:
        raise ValueError(
            "None of the files has the columns of an IMU. Try `trax-ring inspect` on one."
        )
    if all(row["status"] == "failed" for row in rows):
        raise ValueError("Every trial failed, for the reasons above. Nothing was written.")
    table, first = pd.DataFrame(rows), ["trial", "status", "doubtful"]
    columns = [*first, *table.columns.difference([*first, "notes"], sort=False), "notes"]
    human.write_table(summary, table.reindex(columns=columns))
    n_failed = int((table.status == "failed").sum())
    if n_failed:
        raise ValueError(f"{n_failed} of {len(rows)} trials failed. {summary} says why.")
    print(f"Wrote {summary}, and a folder with tables and report.html for each trial beside it.")


def _statics(
    args: argparse.Namespace, trials: list[Trial], mapping: dict[str, str]
) -> dict[Path, Trial]:
    """Each folder's recording of standing: that of --static, or else one found by its name."""
    from trax_ring.motion import human

    if args.static:
        static, *others = human.find_trials(args.static, mapping)
        if others:
            raise ValueError(f"--static must be one recording, not {1 + len(others)}.")
        return {trial.folder: static for trial in trials}
    return {} if args.standing or args.calibration else human.trials.statics_among(trials)


def _baselines(
    args: argparse.Namespace, trials: list[Trial]
) -> dict[Trial, tuple[Trial, Trial | None]]:
    """Each trial's baseline, and the baseline's recording of standing.

    The baseline is the earlier trial of the same name, or the only earlier trial.
    """
    from trax_ring.motion import human

    if not args.baseline:
        return {}
    found = human.find_trials(args.baseline, dict(args.segments), skip=[args.output])
    statics = human.trials.statics_among(found)
    earlier = {trial.name: trial for trial in found if trial not in statics.values()}
    if len(earlier) == 1:
        earlier = dict.fromkeys((trial.name for trial in trials), *earlier.values())
    pairs = {trial: earlier[trial.name] for trial in trials if trial.name in earlier}
    if not pairs:
        raise ValueError(
            f"--baseline holds {', '.join(earlier)}, and no trial here has such a name. Give one "
            "earlier trial, or name the trials of both visits alike."
        )
    return {trial: (old, statics.get(old.folder)) for trial, old in pairs.items()}


def _for_baseline(args: argparse.Namespace) -> argparse.Namespace:
    """Without the options that hold for this visit's recordings alone."""
    own = dict.fromkeys(["standing", "start", "end", "start_time", "delays"])
    return argparse.Namespace(**vars(args) | own | {"forward": []})


def _tracker(
    args: argparse.Namespace, calibration: Calibration | None = None
) -> Callable[[Trial, Trial | None], _Tracked]:
    """Tracks a trial with its recording of standing, which is read once for all that share it."""
    from trax_ring.motion import human

    options = {"mapping": dict(args.segments), **reading.options(args)}
    read_static = functools.cache(functools.partial(human.trials.read_static, **options))

    def track(trial: Trial, static: Trial | None) -> _Tracked:
        recording = human.read_trial(trial.paths, **options)
        notes = []
        if static:
            notes.append(f"The person stands upright in {static.name}.")
        if recording.start:
            notes.append(f"All times count from {recording.start:g} s of the recording.")
        result = human.track(
            *(recording.acc, recording.gyr, recording.rate, recording.names),
            standing=args.standing and tuple(time - recording.start for time in args.standing),
            static=human.trials.matched(read_static(static), recording) if static else None,
            calibration=calibration,
            height=args.height,
            start_time=_start_time(args, recording),
            forward=dict(args.forward),
            weights=args.weights,
            progress=True,
        )
        if _is_long(result) and result.start_time and result.start_time.tzname() == "UTC":
            notes.append("Days and hours are those of UTC. For local ones, give --time-zone.")
        return _Tracked(trial.name, result, [*notes, *recording.assumptions], recording.warnings)

    return track


def _start_time(args: argparse.Namespace, recording: Recording) -> pd.Timestamp | None:
    import pandas as pd

    time = recording.start_time
    if args.start_time:
        time = pd.Timestamp(args.start_time) + pd.Timedelta(seconds=recording.start)
    if time is None or args.time_zone is None:
        return time
    return time.tz_convert(args.time_zone) if time.tz else time.tz_localize(args.time_zone)


def _is_long(result: Result) -> bool:
    from trax_ring.motion.human.days import SHORTEST

    return result.seconds >= SHORTEST


def _is_a_note(trial: Trial, given: list[Path]) -> bool:
    """Whether it is one file that merely lies in a folder of trials."""
    return len(trial.paths) == 1 and trial.paths[0].resolve() not in map(Path.resolve, given)


def _write(folder: Path, tracked: _Tracked, baseline: _Tracked | None, force: bool) -> None:
    """Writes those of the `_FILES` that the trial has something for, and removes stale ones."""
    from trax_ring.motion import human

    name, result, assumptions, warnings = tracked
    tables = {"strides": result.strides, "repetitions": result.repetitions}
    further = {"figures": result.figures.reset_index(names="figure"), "bouts": result.bouts}
    further |= {"turns": result.turns, "transitions": result.transitions, "tests": result.tests}
    further |= {"days": result.days, "hours": result.hours} if _is_long(result) else {}
    tables |= {name: table for name, table in further.items() if len(table)}
    writers: dict[str, Callable[[Path], None]] = {
        f"{name}.csv": functools.partial(human.write_table, table=table)
        for name, table in tables.items()
    }
    if result.orientations:
        writers["angles.csv"] = functools.partial(human.write_angles, result=result)
        writers["angles.mot"] = functools.partial(human.write_mot, result=result)
        writers["calibration.json"] = result.calibration.save
    writers["report.html"] = functools.partial(
        human.write_report,
        result=result,
        title=name,
        assumptions=assumptions,
        warnings=warnings,
        baseline=baseline.result if baseline else None,
        baseline_title=baseline.name if baseline else "",
    )
    with writing([folder / name for name in writers], force=force) as partials:
        for write, partial in zip(writers.values(), partials, strict=True):
            write(partial)
    for name in set(_FILES).difference(writers):
        (folder / name).unlink(missing_ok=True)


def _told(tracked: _Tracked) -> dict[str, Any]:
    """Prints what a trial gave, and returns its row of the summary."""
    from trax_ring.motion import human

    name, result, assumptions, warnings = tracked
    print(f"{name}: {', '.join(_described(result))}.")
    for assumption in (*result.assumptions, *assumptions):
        print(f"  assumed: {assumption}")
    warnings += result.warnings
    reading.warn(f"{name}: {warning}" for warning in warnings)
    status = {"status": "ok", "doubtful": " ".join(result.doubts), "notes": " ".join(warnings)}
    kinds = {"activity": result.activity, "inferred": " ".join(result.inferred)}
    row = {"trial": name, **status, **{k: v for k, v in kinds.items() if v}}
    return row | human.overview(result)


def _described(result: Result) -> Iterator[str]:
    yield f"{result.seconds / 3600:.1f} h" if _is_long(result) else f"{result.seconds:.1f} s"
    yield f"{len(result.sensors)} sensor{'s' * (len(result.sensors) > 1)}"
    if result.activity:
        speed = result.gait.get("speed_m_s")
        yield f"{len(result.strides)} strides"
        pace = f" at {speed:.2f} m/s" if speed else ""
        yield f"of which {result.strides.used.sum()} sum up {result.activity}{pace}"
    for test in result.tests[result.tests.phase == "total"].head(3).itertuples():
        yield f"{test.test.replace('_', ' ')} in {test.duration_s:.1f} s"
    if len(result.repetitions):
        yield f"{len(result.repetitions)} repetitions of {result.repetitions.angle[0]}"
