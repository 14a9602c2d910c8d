"""From a folder of images for each class to examples, split so that a score can be believed."""

import collections
import re
import sys
import unicodedata
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from trax_ring.data.coding import Coding, ImageFeatures
from trax_ring.data.pixels import Reader
from trax_ring.data.prepared import Prepared, RawExamples
from trax_ring.data.splits import Parts, Splitter
from trax_ring.data.targets import UNKNOWN, Classes, classes_target, in_order
from trax_ring.storage import image_folders
from trax_ring.storage.files import PathLike
from trax_ring.storage.images import ImageHeader
from trax_ring.storage.ledger import Ledger

LONGEST_SIDE = 64

_TRAINING_FOLDERS = ("train", "training")
_HELD_OUT_FOLDERS = ("test", "testing", "val", "valid", "validation", "eval")
_SAMPLE = 500  # images that give the mean and spread of each channel
_ENOUGH_FILES = 5  # in a class, for a fifth of them to be held out whole


def prepare(
    folder: PathLike,
    *,
    held_out: float | PathLike | None,
    validation: float,
    group: str | None,
    size: Sequence[int] | None,
    seed: int,
) -> Prepared:
    """Lists, reads and splits the images. `from_images` describes the arguments."""
    top = Path(folder).expanduser()
    root, held_out = _training_and_held_out(top, held_out)
    ledgers = {"Data": (ledger := Ledger())}
    images = _in_classes(root, ledger)
    if root != top:
        _count_what_lies_beside(root, held_out, ledger)
    labels, others = _labels(images), []
    _check_classes(root, classes := in_order(set(labels)))
    share = 0.0 if isinstance(held_out, Path) else held_out
    if isinstance(held_out, Path):
        others = _in_classes(held_out, ledgers.setdefault("Held-out data", Ledger()))
    groups = np.array([_group_of(image.name, group) for image in images]) if group else None
    ids = _ids(labels, classes)

    def split(duplicates: np.ndarray | None) -> Parts:
        return Splitter(len(ids), seed, ids, groups, duplicates=duplicates).parts(share, validation)

    # Duplicates are found by decoding, for which the shape must be known.
    shape = _shape_for([images[row] for row in split(None).training], size)
    read = Reader([*images, *others], shape, ledger, cached=True)
    digests, other_digests = np.split(read.digests(), [len(images)])
    parts = _without_leaks(split(_inseparable(images, ids, digests)), digests)

    classes = in_order(set(labels[parts.training]))
    ids = _ids(labels, classes)
    target = classes_target("class", classes, ids[parts.training])
    training, validating, aside = _examples(images, read, ids).split(parts, ledger)
    for part, rows in zip((training, validating, aside), parts, strict=True):
        _remark_duplicates(part, digests[rows], ledger)
        _remark_unknown(part, ledger)
    if isinstance(held_out, Path):
        own = ledgers["Held-out data"]
        aside = _examples(
            others, lambda rows: read(rows + len(images)), _matched(others, classes, own)
        ).without_duplicates(np.isin(other_digests, digests), held_out, own)
        _remark_unknown(aside, own)

    coding = Coding(_features(training, shape), target)
    seen = np.concatenate(parts[:2])
    checksum = zlib.crc32(np.stack([digests[seen], ids[seen]]).astype("<i8").tobytes())
    note = f"{shape[1]} wide and {shape[0]} high, in {'colour' if shape[2] == 3 else 'grey'}"
    return Prepared(training, validating, aside, coding, {"Images": note}, ledgers, checksum)


def unlabelled(source: PathLike, coding: Coding, ledger: Ledger) -> RawExamples:
    """The pages of one file, or all images below a folder, for a trained model.

    The ledger gets them and whatever else is there. Reading them may add remarks to it.
    """
    images = image_folders.listed(Path(source).expanduser(), ledger)
    return _examples(images, Reader(images, coding.features.raw_shape, ledger))


def labelled(folder: PathLike, coding: Coding, ledger: Ledger) -> RawExamples:
    """`unlabelled`, with the classes that the folders name."""
    assert isinstance(coding.target, Classes)
    images = _in_classes(Path(folder).expanduser(), ledger)
    ids = _matched(images, coding.target.classes, ledger)
    examples = _examples(images, Reader(images, coding.features.raw_shape, ledger), ids)
    _remark_unknown(examples, ledger)
    return examples


def _examples(
    images: Sequence[ImageHeader],
    read: Callable[[np.ndarray], np.ndarray],
    ids: np.ndarray | None = None,
) -> RawExamples:
    return RawExamples(np.array([image.name for image in images], object), read, ids, "file")


def _training_and_held_out(
    root: Path, held_out: float | PathLike | None
) -> tuple[Path, float | Path]:
    """A folder that holds `train` and `test` is split already; those are not its classes."""
    if not root.is_dir():
        raise FileNotFoundError(f"There is no folder {root}.")
    own = _subfolders(root)
    training = next((own[name] for name in _TRAINING_FOLDERS if name in own), None)
    if training and _subfolders(training):
        root = training
        if held_out is None:
            held_out = next((own[name] for name in _HELD_OUT_FOLDERS if name in own), None)
    if held_out is None:
        return root, 0.2
    return root, held_out if isinstance(held_out, float | int) else Path(held_out).expanduser()


def _subfolders(folder: Path) -> dict[str, Path]:
    visible = (path for path in sorted(folder.iterdir()) if not image_folders.is_hidden(path.name))
    return {path.name.lower(): path for path in visible if path.is_dir()}


def _count_what_lies_beside(training: Path, held_out: float | Path, ledger: Ledger) -> None:
    used = [path.resolve() for path in (training, held_out) if isinstance(path, Path)]
    reason = f"outside {' and '.join(repr(path.name) for path in used)}"
    for file in (unused := image_folders.files_below(training.parent, ledger, but=used)):
        image_folders.pass_over(reason, file, ledger)
    folders = {file.partition("/")[0] for file in unused if "/" in file}
    if len(used) == 1 and folders and not {f.lower() for f in folders} & {*_HELD_OUT_FOLDERS}:
        raise ValueError(
            f"{training} may be the training part, or a class like {min(folders)!r} beside it. If "
            "it is the training part, name it as the folder to read. If it is a class, rename it."
        )


def _in_classes(root: Path, ledger: Ledger) -> list[ImageHeader]:
    files = image_folders.files_below(root, ledger)
    if loose := next((file for file in files if "/" not in file), None):
        raise ValueError(f"{root / loose} has no class. Put each image in a folder of its class.")
    return image_folders.headers_in(root, files, ledger)


def _labels(images: Sequence[ImageHeader]) -> np.ndarray:
    folders = (sys.intern(image.file.partition("/")[0]) for image in images)
    return np.array(list(folders), object)


def _check_classes(root: Path, classes: Sequence[str]) -> None:
    names = {name.lower() for name in classes}
    if len(names) > 1 and names <= {*_TRAINING_FOLDERS, *_HELD_OUT_FOLDERS}:
        raise ValueError(
            f"The folders in {root}, {' and '.join(classes)}, name parts and not classes. Put the "
            "images in each into a folder for each class."
        )
    spellings: dict[str, str] = {}
    for name in classes:
        if (other := spellings.setdefault(_composed(name), name)) != name:
            raise ValueError(
                f"{root} has two folders called {name!r}, whose accents are encoded in two ways: "
                f"{other!a} and {name!a}. Move the images into one of them."
            )


def _composed(name: str) -> str:
    """macOS writes a letter and its accent apart, and other systems as one character."""
    return unicodedata.normalize("NFC", name)


def _ids(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    known = {name: index for index, name in enumerate(classes)}
    return np.array([known.get(label, UNKNOWN) for label in labels])


def _matched(images: Sequence[ImageHeader], classes: Sequence[str], ledger: Ledger) -> np.ndarray:
    """The ids of other images than training's, whose folders may be spelled another way."""
    labels = _labels(images)
    counts = collections.Counter(labels)
    for label in in_order(counts.keys() - set(classes)):
        alike = [name for name in classes if _composed(name) == _composed(label)] or [
            name for name in classes if _composed(name).casefold() == _composed(label).casefold()
        ]
        # A class that has a folder of its own is not meant by another one.
        if len(alike) == 1 and alike[0] not in counts:
            labels[labels == label] = alike[0]
            ledger.remark(f"taken for the class {alike[0]!r}", f"{label}/", counts[label])
    if ((ids := _ids(labels, classes)) == UNKNOWN).all():
        raise ValueError(
            f"No folder in {images[0].root} is named for one of the model's classes, such as "
            f"{classes[0]!r}. Name the folder that holds a folder for each class."
        )
    return ids


def _remark_unknown(examples: RawExamples, ledger: Ledger) -> None:
    if len(names := examples.names[examples.targets == UNKNOWN]):
        ledger.remark("of a class that training never saw, so a miss", names[0], len(names))


def _remark_duplicates(examples: RawExamples, digests: np.ndarray, ledger: Ledger) -> None:
    if len(names := np.delete(examples.names, np.unique(digests, return_index=True)[1])):
        ledger.remark("a duplicate of another image in the same part", names[0], len(names))


def _inseparable(images: Sequence[ImageHeader], ids: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """An id that duplicates share, as do the pages of a file if its class has files to spare."""
    files = np.array([image.file for image in images], object)
    starts_a_file = np.append(True, files[1:] != files[:-1])
    has_enough = np.bincount(ids[starts_a_file])[ids] >= _ENOUGH_FILES
    return np.where(has_enough, digests[starts_a_file][np.cumsum(starts_a_file) - 1], digests)


def _without_leaks(parts: Parts, digests: np.ndarray) -> Parts:
    """A page that two files share cannot follow both of them, so the later part loses it."""
    training, validation, held_out = parts
    validation = validation[~np.isin(digests[validation], digests[training])]
    seen = digests[np.concatenate([training, validation])]
    return Parts(training, validation, held_out[~np.isin(digests[held_out], seen)])


def _shape_for(images: Sequence[ImageHeader], size: Sequence[int] | None) -> tuple[int, ...]:
    """`size`, or the commonest one, shrunk if need be; and three channels if any has colour."""

    def shrunk(image: ImageHeader) -> tuple[int, int]:
        scale = min(LONGEST_SIDE / max(image.height, image.width), 1)
        return max(round(image.height * scale), 1), max(round(image.width * scale), 1)

    size = size or collections.Counter(map(shrunk, images)).most_common(1)[0][0]
    return *size, 3 if any(image.has_colour for image in images) else 1


def _features(training: RawExamples, shape: Sequence[int]) -> ImageFeatures:
    sample = np.unique(np.linspace(0, len(training) - 1, _SAMPLE).astype(int))
    moments = [
        (x.mean((0, 1, 2), float), np.square(x).mean((0, 1, 2), float))
        for x in map(training.read, sample[:, None])
    ]
    mean, square = np.mean(moments, axis=0)
    gain = 1 / np.sqrt(np.maximum(square - mean**2, 1e-8))
    return ImageFeatures(shape, mean.tolist(), gain.tolist())


def _group_of(name: str, pattern: str) -> str:
    try:
        match = re.search(pattern, name)
    except re.error as error:
        raise ValueError(f"group={pattern!r} is not a regular expression: {error}.") from None
    if not match:
        raise ValueError(f"group={pattern!r} matches no part of {name}, so its group is unknown.")
    return match[0]
