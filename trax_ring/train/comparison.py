"""Runs side by side: what differs in how they were set up, and what they scored."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from trax_ring.storage import weight_files
from trax_ring.support import gin_state
from trax_ring.train import curves, definition
from trax_ring.train.definition import Definition
from trax_ring.train.history import History
from trax_ring.train.record import Entry, Record, as_text

Row = Sequence[str]
_ABSENT = "-"
_MOST_LAYERS = 12


@dataclasses.dataclass(frozen=True)
class StoredRun:
    """What a checkpoint tells of its run, without the arrays."""

    record: Record
    definition: Definition
    step: int
    history: History
    directions: Mapping[str, bool | None]

    @classmethod
    def read(cls, checkpoint: Path) -> Self:
        """Its record gets an entry for each of gin's bindings."""
        contents = weight_files.read(checkpoint, lazily=True)
        if "step" not in contents:
            raise ValueError(f"{checkpoint} holds weights but no run. Name a run's folder.")
        bindings: Record = {
            key: (" ".join(line.partition("=")[2].replace("\\\n", "").split()), {})
            for key, line in gin_state.statements(contents["gin_config"]).items()
        }
        history = History.from_dict(contents["history"])
        record = contents["record"] | bindings
        return cls(
            record, contents["definition"], contents["step"], history, contents["directions"]
        )


def differences(runs: Sequence[StoredRun]) -> list[Row]:
    """A row for each setting that differs, with its value in each run."""
    recorded = list(_recorded_differences(runs))
    layers = [row for row in recorded if row[0].startswith("model/")]
    rows = [row for row in recorded if row not in layers[_MOST_LAYERS:]]
    if n_more := len(layers[_MOST_LAYERS:]):
        rows.insert(rows.index(layers[_MOST_LAYERS - 1]) + 1, [f"({n_more} more; see config.gin)"])
    # Users' functions and optax's transformations are known only by what they compute.
    for kind in ("model", "loss", "optimizer"):
        versions = _versions([run.definition for run in runs], kind)
        told = [
            tuple(r[i + 1] for r in recorded if r[0].startswith(kind)) for i in range(len(runs))
        ]
        if len(set(zip(told, versions, strict=True))) > len(set(told)):
            rows.append([f"{kind}: what it computes", *(f"version {n}" for n in versions)])
    return rows


def _versions(definitions: Sequence[Definition], kind: str) -> list[int]:
    """A number for each run, the same for those whose subjects of this kind compute the same."""

    def are_same(a: Definition, b: Definition) -> bool:
        return not any(subject.startswith(kind) for subject, _ in definition.differences(a, b))

    firsts = [next(i for i, a in enumerate(definitions) if are_same(a, b)) for b in definitions]
    return [sorted(set(firsts)).index(first) + 1 for first in firsts]


def _recorded_differences(runs: Sequence[StoredRun]) -> Iterator[Row]:
    subjects = dict.fromkeys(subject for run in runs for subject in run.record)
    for subject in sorted(subjects, key=lambda subject: not subject.startswith("model")):
        entries: list[Entry] = [run.record.get(subject, (_ABSENT, {})) for run in runs]
        if len({name for name, _ in entries}) > 1:
            yield subject, *map(as_text, entries)
            continue
        for key in dict.fromkeys(key for _, arguments in entries for key in arguments):
            values = [arguments.get(key, _ABSENT) for _, arguments in entries]
            if len(set(values)) > 1:
                yield f"{subject}: {key}", *values


def scores(runs: Sequence[StoredRun], names: Sequence[str]) -> Iterator[Row]:
    """The last value of each metric and, if any run had a better one, each run's best."""
    yield "step", *(str(run.step) for run in runs)
    for mode, name in itertools.product(("eval", "train"), names):
        series = [run.history.get(mode, name) for run in runs]
        if not any(series):
            continue
        label = f"{mode} {name.removeprefix('metrics/')}"
        yield label, *(f"{points[-1][1]:.5g}" if points else _ABSENT for points in series)
        is_higher = next((run.directions[name] for run in runs if name in run.directions), None)
        if mode == "eval" and is_higher is not None:
            best = [_best(points, is_higher) for points in series]
            if any(b and b[1] != points[-1][1] for b, points in zip(best, series, strict=True)):
                yield "  best", *(f"{b[1]:.5g} at step {b[0]}" if b else _ABSENT for b in best)


def metrics_of(runs: Sequence[StoredRun], wanted: Sequence[str]) -> list[str]:
    """The names in the history for those `wanted`; by default the scores, losses and rates."""
    names = curves.names_in(run.history for run in runs)
    if not wanted:
        return [n for n in names if n.startswith("metrics/") or n.endswith(("/loss", "_rate"))]
    by_short_name = {name.removeprefix("metrics/"): name for name in names}
    if unknown := [name for name in wanted if name.removeprefix("metrics/") not in by_short_name]:
        raise ValueError(f"No run has {unknown[0]!r}. Choose from: {', '.join(by_short_name)}.")
    return [by_short_name[name.removeprefix("metrics/")] for name in wanted]


def _best(points: Sequence[tuple[int, float]], is_higher: bool) -> tuple[int, float] | None:
    finite = [point for point in points if math.isfinite(point[1])]
    return (max if is_higher else min)(finite, key=lambda point: point[1], default=None)
