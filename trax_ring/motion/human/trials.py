"""From files and folders to trials, and from the sensors' names to segments."""

import collections
import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trax_ring.motion.formats import Recording, labels, read_recording
from trax_ring.motion.formats.files import TABLES, no_tables_in
from trax_ring.motion.formats.recording import distinct
from trax_ring.motion.human import anatomy
from trax_ring.storage.files import PathLike

_READABLE = {*TABLES, ".npz", ".zip"}
_ANY = "*"  # In a mapping, every sensor whose name tells no segment.
_DEEPEST = 4  # Levels of folders.
_STATIC = re.compile(r"(?<![a-z])(static|standing|[nt]_?pose)[\W_\d]*$", re.I)


class Trial(NamedTuple):
    """The files or folders of one recording.

    Attributes:
      name: Distinct among those found together.
      paths: Those of the trunk first, and then of each limb outwards.
      folder: The one that holds it, beside any other trials of the person.
    """

    name: str
    paths: tuple[Path, ...]
    folder: Path

    @property
    def is_static(self) -> bool:
        """Whether its name says that it is a recording of standing."""
        return bool(_STATIC.search(self.name.rpartition("/")[2]))


def find_trials(
    paths: Iterable[PathLike], mapping: Mapping[str, str] | None = None, skip: Sequence[Path] = ()
) -> list[Trial]:
    """Groups files into trials.

    A file or folder whose name tells a segment is one sensor. Those of a folder make one trial,
    unless a segment comes twice: then the rest of their names tells the trials apart. Any other
    file is a trial by itself, and any other folder is searched.

    Args:
      paths: Files and folders.
      mapping: A part of a sensor's name → its segment, for names that do not tell it.
      skip: Files and folders to pass over.
    """
    mapping, skipped = _checked(mapping), {path.resolve() for path in skip}
    given = list(dict.fromkeys(Path(os.path.abspath(Path(path).expanduser())) for path in paths))  # noqa: PTH100
    if missing := next((path for path in given if not path.exists()), None):
        raise FileNotFoundError(f"There is no file or folder {missing}.")
    found = list(_trials_among(given, mapping, skipped, _DEEPEST))
    if not found:
        raise no_tables_in(given[0]) if given else ValueError("Give at least one file or folder.")
    top = Path(os.path.commonpath([folder for folder, _, _ in found]))
    names = distinct([(folder / name).relative_to(top).as_posix() for folder, name, _ in found])
    return [
        Trial(name, files, folder) for name, (folder, _, files) in zip(names, found, strict=True)
    ]


def read_trial(
    paths: Sequence[PathLike], mapping: Mapping[str, str] | None = None, **options: Any
) -> Recording:
    """`read_recording` with these options, with the sensors named after their segments.

    Sensors whose names tell no segment are left out, with a warning.
    """
    recording, mapping = read_recording(paths, **options), _checked(mapping)
    segments = {name: _segment(name, mapping) for name in recording.names}
    if len(paths) == len(segments):  # A file's name may tell what its columns do not.
        for name, path in zip(recording.names, map(Path, paths), strict=True):
            segments[name] = segments[name] or _segment(path.stem, mapping)
    segments = {name: segment or mapping.get(_ANY) for name, segment in segments.items()}
    known = {name: segment for name, segment in segments.items() if segment}
    unknown = [name for name in segments if name not in known]
    cure = f"Name {'their segments' if unknown[1:] else 'its segment'}, as in --segments"
    if not known:
        raise ValueError(
            f"No segment is told by {', '.join(unknown)}. {cure} {unknown[0]}=thigh_l."
        )
    anatomy.checked_segments(list(known.values()))
    renamed = [f"{name} on {segment}" for name, segment in known.items() if name != segment]
    told = [f"The sensors are {', '.join(renamed)}."] if renamed else []
    left = [f"{name} is left out. {cure} {name}=torso." for name in unknown]
    return dataclasses.replace(
        recording.select(list(known)),
        names=tuple(known.values()),
        assumptions=(*told, *recording.assumptions),
        warnings=(*left, *recording.warnings),
    )


def statics_among(trials: Sequence[Trial]) -> dict[Path, Trial]:
    """Folder → its one trial that is named as a recording of standing, if it has others too."""
    statics = {}
    for folder in {trial.folder for trial in trials}:
        here = [trial for trial in trials if trial.folder == folder]
        if len(named := [trial for trial in here if trial.is_static]) == 1 and len(here) > 1:
            statics[folder] = named[0]
    return statics


def read_static(trial: Trial, mapping: Mapping[str, str] | None, **options: Any) -> Recording:
    """Reads all of a recording of standing, whatever the options cut from the other trials."""
    options |= {"start": None, "end": None}
    if not trial.paths[0].name.lower().endswith(".npz"):
        options |= {"align": "rows", "delays": None}  # Stillness shows no delay, and needs none.
    try:
        return read_trial(trial.paths, mapping, **options)
    except ValueError as error:
        raise ValueError(f"In the recording of standing, {trial.name}: {error}") from error


def matched(static: Recording, recording: Recording) -> tuple[np.ndarray, np.ndarray]:
    """`acc` and `gyr` of standing, for the sensors of a recording."""
    pose = static.select([name if name in static.names else None for name in recording.names])
    return pose.acc, pose.gyr


def _checked(mapping: Mapping[str, str] | None) -> dict[str, str]:
    return {key: anatomy.checked_segments([name])[0] for key, name in (mapping or {}).items()}


def _mention(key: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])", re.IGNORECASE)


def _segment(name: str, mapping: Mapping[str, str]) -> str | None:
    keys = [key for key in mapping if _mention(key).search(name)]
    return mapping[max(keys, key=len)] if keys else anatomy.segment_named(name)


def _trials_among(
    paths: list[Path], mapping: Mapping[str, str], skipped: set[Path], depth: int
) -> Iterator[tuple[Path, str, tuple[Path, ...]]]:
    """Each trial's folder, name and files."""
    sensors: dict[Path, dict[Path, str]] = collections.defaultdict(dict)
    for path in paths:
        segment = _segment(path.name if path.is_dir() else path.stem, mapping)
        if segment and not _holds_whole_recordings(path):
            sensors[path.parent][path] = segment
        elif not path.is_dir():
            yield path.parent, path.stem, (path,)
        elif depth:
            inner = [p for p in sorted(path.iterdir()) if _is_wanted(p, skipped)]
            yield from _trials_among(inner, mapping, skipped, depth - 1)
    for folder, segments in sensors.items():
        ordered = sorted(segments, key=lambda path: anatomy.SEGMENTS.index(segments[path]))
        parts = {path: (segments[path], labels.parse_name(path.stem)[0]) for path in ordered}
        names = {path: _rest_of_name(path.stem, mapping) for path in ordered}
        counts = collections.Counter((names[path], parts[path]) for path in ordered)
        groups = collections.defaultdict(list)
        for path in ordered:  # Two files of the same part of the same sensor are two trials.
            groups[path.stem if counts[names[path], parts[path]] > 1 else names[path]].append(path)
        if len({*parts.values()}) == len(ordered) and (len(groups) > 1 or depth < _DEEPEST):
            yield folder.parent, folder.name, tuple(ordered)
        else:
            for name in sorted(groups):
                yield folder, name or folder.name, tuple(groups[name])


def _holds_whole_recordings(path: Path) -> bool:
    """Whether it is an .npz file or a folder of such, whatever its name tells."""
    files = path.rglob("*") if path.is_dir() else [path]
    return {file.suffix.lower() for file in files} & _READABLE == {".npz"}


def _is_wanted(path: Path, skipped: set[Path]) -> bool:
    is_readable = path.is_dir() or path.suffix.lower() in _READABLE
    is_hidden = path.name.startswith((".", "~$", "__"))
    return is_readable and not is_hidden and path.resolve() not in skipped


def _rest_of_name(name: str, mapping: Mapping[str, str]) -> str:
    """A file's name without its sensor and its instrument."""
    for key in mapping:
        name = _mention(key).sub(" ", name)
    words = re.split(r"[\s_]+", anatomy.without_segment(name))
    return "_".join(word for word in words if word and not labels.parse_name(word)[0]).strip("-._")
