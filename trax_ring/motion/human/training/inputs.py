"""The batches that teach the network a thigh."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trax_ring import data
from trax_ring.motion.human import trials
from trax_ring.motion.human.clips import Clip
from trax_ring.motion.human.orienting import Samples
from trax_ring.motion.human.thighs import frames
from trax_ring.motion.human.training import bodies, sequences
from trax_ring.motion.human.training.sequences import LabelledSequence
from trax_ring.motion.human.whole_recording import track
from trax_ring.storage.files import PathLike
from trax_ring.support.config import configurable

_N_FRAMES, _SHORTEST = 256, 50
_N_ROWS, _N_HELD_OUT = 1_000_000, 192
_JUMBLED = 0.2
_EVERY = 5  # Each fifth clip is held out, and the last fifth of each recording.


@configurable
def thigh_inputs(
    clips: PathLike | None = None,
    recordings: PathLike | Sequence[PathLike] = (),
    batch_size: int = 12,
    segments: Mapping[str, str] | None = None,
    reading: Mapping[str, Any] | None = None,
) -> data.IndexedInputs:
    """Rows of ten seconds of both legs, which are made as training goes.

    Args:
      clips: A folder of motion capture, as `Clip.load` reads it, besides the generated movements.
      recordings: Trials with sensors on thigh and shank, as `trax-ring gait` takes them. They then
        make up half of the training, and all of the evaluation.
      batch_size: Rows in a batch.
      segments: A part of a sensor's name → its segment, for names that do not tell it.
      reading: Options of `read_recording`, such as `{"rate": 100}`.
    """
    captured = list(_clips_in(Path(clips).expanduser())) if clips is not None else []
    paths = [recordings] if isinstance(recordings, str | os.PathLike) else recordings
    recorded = list(_sequences_in(paths, segments, reading or {})) if paths else []
    cuts = [len(sequence.frames) - len(sequence.frames) // _EVERY for sequence in recorded]
    training = _Rows(
        _N_ROWS,
        [clip for i, clip in enumerate(captured, 1) if i % _EVERY],
        [sequence.part(slice(cut)) for sequence, cut in zip(recorded, cuts, strict=True)],
        recorded_share=0.5,
    )
    held_out = _Rows(
        _N_HELD_OUT,
        captured[_EVERY - 1 :: _EVERY],
        [sequence.part(slice(cut, None)) for sequence, cut in zip(recorded, cuts, strict=True)],
        recorded_share=1.0,
    )
    return data.IndexedInputs(training, held_out, batch_size, has_weights=True)


@dataclasses.dataclass(frozen=True, eq=False)
class _Rows:
    """Each row is a few sequences with gaps between, which teach the network to start anew."""

    n_rows: int
    clips: list[Clip]
    recorded: list[LabelledSequence]
    recorded_share: float

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rng, start = np.random.default_rng((self.n_rows, index)), 0
        inputs = np.zeros((2, _N_FRAMES, frames.N_SENSORS, frames.N_FEATURES), np.float32)
        targets = np.full((2, _N_FRAMES, frames.JUMBLED + 1), np.nan, np.float32)
        while (n_free := _N_FRAMES - start) >= _SHORTEST:
            wanted = int(rng.integers(_SHORTEST, _N_FRAMES))
            sequence = self._sequence(wanted if wanted < n_free - _SHORTEST else n_free, rng)
            span = slice(start, start + len(sequence.frames))
            for leg in range(2):
                seen, is_jumbled = sequence.frames, rng.random() < _JUMBLED
                targets[leg, span, frames.JUMBLED] = is_jumbled
                if is_jumbled:  # As before a calibration knows where forward is.
                    halves = np.repeat(rng.integers(2, size=2), 3)
                    seen = frames.turned(seen, np.pi * np.append(rng.uniform(0, 2), halves))
                else:
                    targets[leg, span, : frames.JUMBLED] = sequence.targets[:, leg]
                inputs[leg, span] = frames.by_leg(seen)[leg] * _worn(len(seen), rng)
            start = span.stop + 2
        is_known = np.isfinite(targets) & (inputs[:, :, frames.SHANK, :1] > 0.99)
        return inputs, np.nan_to_num(targets), is_known.astype(np.float32)

    def _sequence(self, n_frames: int, rng: np.random.Generator) -> LabelledSequence:
        if rng.random() < self.recorded_share and self.recorded:
            lengths = np.array([len(sequence.frames) for sequence in self.recorded])
            sequence = self.recorded[rng.choice(len(lengths), p=lengths / lengths.sum())]
            start = int(rng.integers(max(len(sequence.frames) - n_frames, 0) + 1))
            return sequence.part(slice(start, start + n_frames))
        clip = sequences.movement(self.clips, (n_frames + 7) / frames.RATE, rng)
        return sequences.simulated(clip, rng).part(slice(n_frames))


def _worn(n_frames: int, rng: np.random.Generator) -> np.ndarray:
    """[K, 6, 1], which sensors the network is given for a leg."""
    pelvis, feet, other_leg, other_thigh = rng.random(4) < [0.6, 0.65, 0.7, 0.12]
    has = [pelvis, True, feet, other_leg and other_thigh, other_leg, other_leg and feet]
    worn = np.tile(has, (n_frames, 1))
    if rng.random() < 0.15:  # One of them drops out for a while, or throughout.
        start, stop = np.sort(rng.integers(-n_frames, 2 * n_frames, 2)).clip(0)
        worn[start:stop, rng.choice(np.delete(range(len(has)), frames.SHANK))] = False
    return worn[..., None]


def _clips_in(folder: Path) -> Iterator[Clip]:
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".npz", ".bvh"))
    if not paths:
        raise ValueError(f"{folder} is no folder with motion clips, as .bvh or .npz files.")
    for path in paths:
        clip = Clip.load(path)
        if len(clip.positions) < clip.rate:
            raise ValueError(f"{path} lasts under a second. Take it out of the folder.")
        try:
            yield bodies.upright(clip)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def _sequences_in(
    paths: Sequence[PathLike], mapping: Mapping[str, str] | None, reading: Mapping[str, Any]
) -> Iterator[LabelledSequence]:
    """The thighs' sensors give the truth. A recording of standing serves the trials beside it."""
    found = trials.find_trials(paths, mapping)
    statics = trials.statics_among(found)
    for trial in found:
        if trial in statics.values():
            continue
        try:
            recording = trials.read_trial(trial.paths, mapping, **reading)
            static = None
            if trial.folder in statics:
                pose = trials.read_static(statics[trial.folder], mapping, **reading)
                static = trials.matched(pose, recording)
            arrays = recording.acc, recording.gyr, recording.rate, recording.names
            result = track(*arrays, static=static, progress=True)
        except ValueError as error:
            raise ValueError(f"In the trial {trial.name}: {error}") from error
        knees = [name for name in result.angles if "knee" in name and name not in result.inferred]
        if not any(np.isfinite(result.angles[name]).any() for name in knees):
            raise ValueError(
                f"The trial {trial.name} gives no measured knee angle to learn from. It needs "
                f"sensors on a thigh and its shank. {' '.join(result.warnings)}"
            )
        samples = Samples.checked(*arrays)
        samples = samples.turned(result.calibration.rotations(samples.segments))
        tracked = np.stack([result.orientations[segment] for segment in samples.segments], 1)
        yield sequences.measured(samples, tracked, tracked)
