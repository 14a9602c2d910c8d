"""From folders of pictures to examples, which are read only when they are needed."""

import collections
import dataclasses
import os
import re
import tempfile
import warnings
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from trax_ring.data import columns
from trax_ring.data.coding import Coding, ImageFeatures
from trax_ring.data.prepared import Prepared, RawExamples
from trax_ring.data.splits import Splitter
from trax_ring.data.targets import Classes, classes_target, in_order
from trax_ring.storage.files import PathLike
from trax_ring.support.progress import progress_bar

MAX_IMAGES = 5_000_000
MAX_PIXELS = 120_000_000
LONGEST_SIDE = 64

# Pillow cannot open the last two by itself. They are listed so that they are not passed over.
_SUFFIXES = [
    "png",
    "jpg",
    "jpeg",
    "jfif",
    "bmp",
    "gif",
    "tif",
    "tiff",
    "webp",
    "ppm",
    "pgm",
    "avif",
    "heic",
    "heif",
]
_HELD_OUT_FOLDERS = ("test", "testing", "val", "valid", "validation", "eval")
_DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "F")
_WHITE = 2**16 - 1
_CACHE_BYTES = 2**31
_SAMPLE = 500  # pictures that give the mean and spread of each channel


def prepare(
    folder: PathLike,
    *,
    held_out: float | PathLike | None,
    validation: float,
    group: str | None,
    size: Sequence[int] | None,
    seed: int,
) -> Prepared:
    """Lists, checks and splits the pictures. `from_images` describes the arguments."""
    root, held_out = _training_and_held_out(Path(folder).expanduser(), held_out)
    names = listed(root)
    labels = _labels(root, names)
    classes = in_order(columns.common_names(labels))
    ids = columns.ids_of(labels, classes)
    share = 0.0 if isinstance(held_out, Path) else held_out
    groups = np.array([_group_of(name, group) for name in names]) if group else None
    parts = Splitter(len(names), seed, ids, groups).parts(share, validation)
    classes = in_order(columns.common_names(labels[parts.training]))
    ids = columns.ids_of(labels, classes)
    target = classes_target("class", classes, ids[parts.training].astype(int))

    _surveyed(root, names[np.concatenate(parts[1:])])
    usual_size, has_colour = _surveyed(root, names[parts.training])
    shape = (*(size or usual_size), 3 if has_colour else 1)
    whole = RawExamples(names, Reader(root, names, shape, cached=True), ids, "file")
    training, validating, aside = map(whole.part, parts)
    sample = np.unique(np.linspace(0, len(training) - 1, _SAMPLE).astype(int))
    moments = [
        (x.mean((0, 1, 2), float), np.square(x).mean((0, 1, 2), float))
        for x in map(training.read, sample[:, None])
    ]
    mean, square = np.mean(moments, axis=0)
    gain = 1 / np.sqrt(np.maximum(square - mean**2, 1e-8))
    coding = Coding(ImageFeatures(shape, mean.tolist(), gain.tolist()), target)
    if isinstance(held_out, Path):
        aside = labelled(held_out, coding)
        _surveyed(held_out, aside.names)
    note = f"{shape[1]} wide and {shape[0]} high, in {'colour' if has_colour else 'grey'}"
    return Prepared(training, validating, aside, coding, {"Pictures": note})


def unlabelled(source: PathLike, coding: Coding) -> RawExamples:
    """One picture, or all below a folder, for a trained model."""
    path = Path(source).expanduser()
    root, names = (
        (path.parent, np.array([path.name], object)) if path.is_file() else (path, listed(path))
    )
    return RawExamples(names, Reader(root, names, coding.features.raw_shape), unit="file")


def labelled(folder: PathLike, coding: Coding) -> RawExamples:
    """`unlabelled`, with the classes that the folders name."""
    assert isinstance(coding.target, Classes)
    examples = unlabelled(folder, coding)
    ids = columns.ids_of(_labels(Path(folder), examples.names), coding.target.classes)
    if (ids < 0).all():
        raise ValueError(
            f"No folder in {folder} is named for one of the model's classes, such as "
            f"{coding.target.classes[0]!r}. Name the folder that holds a folder for each class."
        )
    return dataclasses.replace(examples, answers=ids)


def listed(root: Path) -> np.ndarray:
    """The pictures below `root`, by their paths from there, in order. Hidden ones are left out."""
    if not root.is_dir():
        raise FileNotFoundError(f"There is no folder {root}.")
    names: list[str] = []
    seen = set()
    for folder, subfolders, files in os.walk(root, onerror=_raise, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        start = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        names += [
            start + name
            for name in files
            if name[0] != "." and name.rpartition(".")[2].lower() in _SUFFIXES
        ]
        if len(names) > MAX_IMAGES:
            raise ValueError(f"{root} holds more pictures than the limit of {MAX_IMAGES:,}.")
    if not names:
        raise ValueError(f"{root} holds no pictures, whose names end in {', '.join(_SUFFIXES)}.")
    return np.array(sorted(names), object)


class Reader:
    """Gives pictures by their indices, upright and resized, with values from 0 to 1.

    With `cached`, it keeps the resized ones in a temporary file, so that each is decoded once.
    """

    def __init__(
        self, root: Path, names: np.ndarray, shape: Sequence[int], cached: bool = False
    ) -> None:
        self._root, self._names, self._shape = root, names, tuple(shape)
        self._n_bytes = 2 * int(np.prod(shape))
        self._is_cached = np.zeros(min(len(names), cached * _CACHE_BYTES // self._n_bytes), bool)
        self._cache = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._pool = ThreadPoolExecutor()
        weakref.finalize(self, self._cache.close)

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        pictures = np.empty((len(indices), *self._shape), np.uint16)
        unread = []
        for place, index in enumerate(indices.tolist()):
            if index < len(self._is_cached) and self._is_cached[index]:
                self._cache.seek(index * self._n_bytes)
                self._cache.readinto(pictures[place].data)
            else:
                unread.append((place, index))
        paths = [self._root / self._names[index] for _, index in unread]
        # Threads only slow down the reading of small files, which is mostly Python.
        each = self._pool.map if paths and paths[0].stat().st_size > 2**14 else map
        for (place, index), picture in zip(unread, each(self._decoded, paths), strict=True):
            pictures[place] = picture
            if index < len(self._is_cached):
                self._cache.seek(index * self._n_bytes)
                self._is_cached[index] = self._cache.write(picture.tobytes()) == self._n_bytes
        return pictures / np.float32(_WHITE)

    def _decoded(self, path: Path) -> np.ndarray:
        height, width, n_channels = self._shape
        with _opened(path) as image:
            image.draft(None, (2 * max(height, width),) * 2)  # a JPEG decodes faster when shrunk
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode in _DEEP_MODES:
                deep = np.asarray(image, np.float32) * (_WHITE if image.mode == "F" else 1)
                if not 0 <= deep.min() <= deep.max() <= _WHITE:
                    raise ValueError("its values are neither of 16 bits nor from 0 to 1")
                image, factor = Image.fromarray(deep), 1
            else:
                if image.has_transparency_data:
                    white = Image.new("RGBA", image.size, "white")
                    image = Image.alpha_composite(white, image.convert("RGBA"))
                image, factor = image.convert("RGB" if n_channels == 3 else "L"), _WHITE // 255
            small = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        picture = small.astype(np.uint16).reshape(height, width, -1) * np.uint16(factor)
        return np.broadcast_to(picture, self._shape)


@dataclasses.dataclass(frozen=True)
class Jitter:
    """Moves a picture by up to `shift` of its size, and with `flip` mirrors every second one."""

    shift: float
    flip: bool

    def __call__(self, picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        *moves, coin = rng.uniform(-1, 1, 3)
        for axis, move in enumerate(moves):
            size = picture.shape[axis]
            picture = picture.take(
                np.arange(size) + round(move * self.shift * size), axis, mode="clip"
            )
        return picture[:, ::-1] if self.flip and coin > 0 else picture


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path)
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(
            f"Cannot read the picture {path} ({error}). Save it as PNG or JPEG, or take it out."
        ) from None


def _surveyed(root: Path, names: np.ndarray) -> tuple[tuple[int, int], bool]:
    """Opens each header. Returns the commonest size, shrunk if need be, and if any has colour."""
    sizes: collections.Counter[tuple[int, int]] = collections.Counter()
    has_colour = False
    for name in progress_bar("Checking pictures", names):
        with _opened(root / name) as image:
            # Asking a PNG that has no EXIF data for it would decode all of it.
            turn = image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
            height, width = image.size if turn in (5, 6, 7, 8) else image.size[::-1]
            has_colour |= image.mode not in ("1", "L", "LA", *_DEEP_MODES)
        shrink = min(LONGEST_SIDE / max(height, width), 1)
        sizes[max(round(height * shrink), 1), max(round(width * shrink), 1)] += 1
    return max(sizes, key=sizes.__getitem__, default=(0, 0)), has_colour


def _training_and_held_out(
    root: Path, held_out: float | PathLike | None
) -> tuple[Path, float | Path]:
    """A folder that holds `train` and `test` is split already; those are not its classes."""
    own = {path.name.lower(): path for path in root.glob("*") if path.is_dir()}
    training = own.get("train") or own.get("training")
    if training and any(path.is_dir() for path in training.iterdir()):
        root = training
        if held_out is None:
            held_out = next((own[name] for name in _HELD_OUT_FOLDERS if name in own), None)
    if held_out is None:
        return root, 0.2
    return root, held_out if isinstance(held_out, float | int) else Path(held_out).expanduser()


def _labels(root: Path, names: np.ndarray) -> np.ndarray:
    if loose := next((name for name in names if "/" not in name), None):
        raise ValueError(f"{root / loose} has no class. Put each picture in a folder of its class.")
    shared: dict[str, str] = {}
    folders = (name.partition("/")[0] for name in names)
    return np.array([shared.setdefault(folder, folder) for folder in folders], object)


def _group_of(name: str, pattern: str) -> str:
    try:
        match = re.search(pattern, name)
    except re.error as error:
        raise ValueError(f"group={pattern!r} is not a regular expression: {error}.") from None
    if not match:
        raise ValueError(f"group={pattern!r} matches no part of {name}, so its group is unknown.")
    return match[0]


def _raise(error: OSError) -> None:
    raise error
