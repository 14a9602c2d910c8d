"""Track people: from the sensors' own files to clinical joint angles, gait figures and a report."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trax_ring.cli import reading, values
from trax_ring.storage.files import check_outputs, writing

if TYPE_CHECKING:
    from trax_ring.motion.formats import Recording
    from trax_ring.motion.human import Result, Trial

_FILES = "angles.csv strides.csv repetitions.csv angles.mot calibration.json report.html"
_SUMMARY = "summary.csv"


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
        type=lambda text: list(map(values.assignment, values.words(text))),
        action="extend",
        default=[],
        metavar="NAME=SEGMENT,...",
        help="for sensors whose names do not tell it, as in 00B42D51=thigh_l,00B42D4E=shank_l",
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
    given = [*(args.static or ()), *filter(None, [args.calibration, args.format, args.weights])]
    is_apart = all(args.output.resolve() != path.resolve() for path in args.files)
    if not is_apart:
        raise ValueError(f"{args.output} holds the trials. Write the results to another folder.")
    found = human.find_trials(args.files, mapping, skip=[args.output, *given])
    statics = _statics(args, found, mapping)
    trials = [trial for trial in found if trial not in statics.values()]
    inputs = [*given, *values.weight_files(args.weights)]
    inputs += [path for trial in found for path in trial.paths]
    outputs = {
        trial: [args.output / trial.name / name for name in _FILES.split()] for trial in trials
    }
    for paths in ([summary], *outputs.values()):
        check_outputs(paths, inputs, args.force)

    @functools.cache
    def read_static(trial: Trial) -> Recording:
        return human.trials.read_static(trial, mapping, **reading.options(args))

    rows: list[dict[str, Any]] = []
    for trial in trials:
        try:
            recording = human.read_trial(trial.paths, mapping, **reading.options(args))
            pose, notes = _standing(args, recording, statics.get(trial.folder), read_static)
            if recording.start:
                notes.append(f"All times count from {recording.start:g} s of the recording.")
            with writing(outputs[trial], inputs, args.force) as partials:
                result = human.track(
                    *(recording.acc, recording.gyr, recording.rate, recording.names),
                    calibration=calibration,
                    forward=dict(args.forward),
                    weights=args.weights,
                    progress=True,
                    **pose,
                )
                _write(partials, trial, recording, result, notes)
        except (ValueError, OSError) as error:
            if len(trials) == 1:
                raise
            if isinstance(error, NoSamplesError) and _is_a_note(trial, args.files):
                print(f"{trial.name}: passed over, with no columns of an IMU.")
                continue
            print(f"{trial.name}: failed: {error}", file=sys.stderr)
            rows.append({"trial": trial.name, "status": "failed", "notes": str(error)})
            continue
        warnings = [*recording.warnings, *result.warnings]
        print(f"{trial.name}: {_described(result)}")
        for assumption in (*notes, *result.assumptions, *recording.assumptions):
            print(f"  assumed: {assumption}")
        reading.warn(f"{trial.name}: {warning}" for warning in warnings)
        status = {"status": "ok", "doubtful": " ".join(result.doubts), "notes": " ".join(warnings)}
        inferred = {"inferred": " ".join(result.inferred)} if result.inferred else {}
        rows.append({"trial": trial.name, **status, **inferred, **human.overview(result)})

    if not rows:
        raise ValueError(
            "None of the files has the columns of an IMU. Try `trax-ring inspect` on one."
        )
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
    """Folder → the recording of standing for its trials: the given one, or one that is so named."""
    from trax_ring.motion import human

    if args.static:
        static, *others = human.find_trials(args.static, mapping)
        if others:
            raise ValueError(f"--static must be one recording, not {1 + len(others)}.")
        return {trial.folder: static for trial in trials}
    return {} if args.standing or args.calibration else human.trials.statics_among(trials)


def _standing(
    args: argparse.Namespace,
    recording: Recording,
    static: Trial | None,
    read: Callable[[Trial], Recording],
) -> tuple[dict[str, Any], list[str]]:
    """The keywords of `human.track` that say how the person stands, and what they assume."""
    from trax_ring.motion.human import trials

    if static is None:
        start = recording.start
        return {"standing": args.standing and tuple(time - start for time in args.standing)}, []
    pose = trials.matched(read(static), recording)
    return {"static": pose}, [f"The person stands upright in {static.name}."]


def _is_a_note(trial: Trial, given: list[Path]) -> bool:
    """Whether it is one file that merely lies in a folder of trials."""
    return len(trial.paths) == 1 and trial.paths[0].resolve() not in map(Path.resolve, given)


def _write(
    paths: list[Path], trial: Trial, recording: Recording, result: Result, notes: list[str]
) -> None:
    from trax_ring.motion import human

    angles, strides, repetitions, mot, calibration, report = paths
    human.write_angles(angles, result)
    human.write_table(strides, result.strides)
    human.write_table(repetitions, result.repetitions)
    human.write_mot(mot, result)
    result.calibration.save(calibration)
    assumed = [*notes, *recording.assumptions]
    human.write_report(
        report, result, title=trial.name, assumptions=assumed, warnings=recording.warnings
    )


def _described(result: Result) -> str:
    parts = [f"{len(result.time) / result.rate:.1f} s", f"{len(result.sensors)} sensors"]
    if gait := result.gait:
        parts.append(f"{len(result.strides)} strides at {gait['speed_m_s']:.2f} m/s")
    if len(result.repetitions):
        parts.append(f"{len(result.repetitions)} repetitions of {result.repetitions.angle[0]}")
    return ", ".join(parts) + "."
