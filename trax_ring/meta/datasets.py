"""Labelled examples from arrays or files, prepared for drawing episodes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.meta import parts
from trax_ring.storage import pickles
from trax_ring.storage.archives import read_arrays
from trax_ring.storage.files import PathLike
from trax_ring.storage.ledger import Ledger
from trax_ring.support.checks import check_choice, check_unset
from trax_ring.support.config import configurable
from trax_ring.support.progress import progress_bar

Normalization = Literal["dataset", "pixel", "image"] | None
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_NPZ_NAMES = [("images", "labels"), ("inputs", "labels"), ("x", "y")]


@configurable
class Dataset:
    """Examples sorted by class, from which task streams draw.

    Args:
      inputs: `[N, features]`, `[N, height, width]` or `[N, height, width, channels]`.
        Bytes count as fractions of 255.
      labels: `[N]` numbers or strings.
      classes: Keep only these labels, and number them in this order. By default all, sorted.
      size: Resize images bilinearly to this `(height, width)`, or to a square.
      normalization: 'dataset' gives the whole set zero mean and unit variance; 'pixel' centres
        each pixel on its own and gives the set unit variance; 'image' standardises each
        example; None does nothing.

    Attributes:
      classes: The label behind each class number.
      counts: The examples in each class.
      input_shape: The shape of one example; images have a channel axis.
    """

    def __init__(
        self,
        inputs: Any,
        labels: Any,
        classes: Sequence[Any] | None = None,
        size: int | Sequence[int] | None = None,
        normalization: Normalization = "dataset",
    ) -> None:
        inputs, labels = np.asarray(inputs), np.asarray(labels)
        _check_examples(inputs, labels)
        check_choice("normalization", normalization, ("dataset", "pixel", "image", None))
        members = _rows_by_label(labels.ravel(), classes)
        self.classes = list(members)
        self.counts = np.array([len(rows) for rows in members.values()])
        self._starts = np.cumsum(self.counts) - self.counts

        # Bytes stay bytes until drawn: the data is compiled into the training step.
        self._unit = 255.0 if inputs.dtype == np.uint8 else 1.0
        inputs = inputs[np.concatenate(list(members.values()))]
        inputs = inputs if inputs.dtype == np.uint8 else inputs.astype(np.float32)
        inputs = inputs[..., None] if inputs.ndim == 3 else inputs
        self._inputs = inputs if size is None else _resized(inputs, size)
        self.input_shape: tuple[int, ...] = self._inputs.shape[1:]

        self._per_image = normalization == "image"
        self._mean: Any = 0.0
        if normalization in ("dataset", "pixel"):
            self._mean = self._inputs.mean(axis=0 if normalization == "pixel" else None)
            self._unit = _spread(self._inputs, self._mean) or 1.0

    def __len__(self) -> int:
        return len(self._inputs)

    def take(self, classes: jax.Array, positions: jax.Array) -> jax.Array:
        """The normalised examples at these positions within these classes; positions wrap."""
        starts, counts = jnp.asarray(self._starts)[classes], jnp.asarray(self.counts)[classes]
        x = (jnp.asarray(self._inputs)[starts + positions % counts] - self._mean) / self._unit
        if self._per_image:
            x = parts.layer_norm(x.reshape(-1, math.prod(self.input_shape))).reshape(x.shape)
        return x.astype(jnp.float32)


@configurable
def digits_dataset(
    split: Literal["train", "test", "all"] = "train",
    classes: Sequence[int] | None = None,
    size: int | Sequence[int] | None = None,
    normalization: Normalization = "dataset",
) -> Dataset:
    """The 1,797 8×8 digits that ship with scikit-learn; every fifth is in 'test'.

    The other arguments are those of `Dataset`.
    """
    from sklearn.datasets import load_digits

    digits = load_digits()
    is_test = np.arange(len(digits.target)) % 5 == 0
    splits: dict[str, Any] = {"train": ~is_test, "test": is_test, "all": slice(None)}
    check_choice("split", split, splits)
    rows = splits[split]
    return Dataset(digits.images[rows] / 16, digits.target[rows], classes, size, normalization)


@configurable
def read_dataset(
    path: PathLike,
    labels_path: PathLike | None = None,
    classes: Sequence[Any] | None = None,
    size: int | Sequence[int] | None = None,
    normalization: Normalization = "dataset",
) -> Dataset:
    """Reads a data set from files. The last three arguments are those of `Dataset`.

    Args:
      path: A folder in which each sub-folder with images is a class, named by its relative
        path; or an .npz file with `images` and `labels` (or `inputs` and `labels`, or `x` and
        `y`); or an IDX file of images, as MNIST comes, gzipped or not.
      labels_path: The IDX file of labels. By default it has the name of `path` with 'labels'
        for 'images' and 'idx1' for 'idx3'.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(
            f"There is no data set at {path}. None is downloaded: give the path of your own copy."
        )
    if path.is_dir() or path.suffix.lower() == ".npz":
        check_unset(read_dataset, "except with an IDX file", labels_path=labels_path)
    if path.is_dir():
        return Dataset(*_read_folder(path, size), classes, None, normalization)
    if path.suffix.lower() == ".npz":
        return Dataset(*_read_npz(path), classes, size, normalization)
    images = _read_idx(path)
    if labels_path is None:
        labels_path = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
        if labels_path == path or not labels_path.exists():
            raise ValueError(f"Found no labels next to {path}. Name their file in labels_path.")
    return Dataset(images, _read_idx(Path(labels_path).expanduser()), classes, size, normalization)


def _check_examples(inputs: np.ndarray, labels: np.ndarray) -> None:
    if not 2 <= inputs.ndim <= 4 or not inputs.size or inputs.dtype.kind not in "biuf":
        raise ValueError(
            "inputs must be numbers of shape [N, features] or [N, height, width(, channels)]; "
            f"got {inputs.dtype} of shape {inputs.shape}."
        )
    if labels.shape not in ((len(inputs),), (len(inputs), 1)):
        raise ValueError(
            f"{len(inputs)} examples need labels of shape ({len(inputs)},), not one-hot; "
            f"got {labels.shape}."
        )
    for name, array in (("inputs", inputs), ("labels", labels)):
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"The {name} hold NaN or infinity. Drop those examples or fill them.")


def _rows_by_label(labels: np.ndarray, classes: Sequence[Any] | None) -> dict[Any, np.ndarray]:
    """The rows of each class. They are shuffled, since episodes read them consecutively."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    found, starts = np.unique(labels[order], return_index=True)
    members = dict(zip(found.tolist(), np.split(order, starts[1:]), strict=True))
    if classes is None:
        return members
    if not len(classes) or len(set(classes)) < len(classes) or set(classes) - members.keys():
        raise ValueError(
            f"classes must list distinct labels of the data set; got {list(classes)}. "
            f"Its {len(members)} labels begin {list(members)[:10]}."
        )
    return {label: members[label] for label in classes}


def _spread(inputs: np.ndarray, mean: Any) -> float:
    """The root mean square around `mean`, without a float copy of the whole set."""
    blocks = np.array_split(inputs, math.ceil(len(inputs) / 1024))
    return math.sqrt(
        sum(np.square(block - mean, dtype=float).sum() for block in blocks) / inputs.size
    )


def _height_and_width(size: int | Sequence[int]) -> tuple[int, int]:
    if np.shape(size) not in ((), (2,)) or np.min(size) < 1:
        raise ValueError(f"size must be a positive number or (height, width); got {size}.")
    height, width = np.broadcast_to(size, 2).tolist()
    return height, width


def _resized(images: np.ndarray, size: int | Sequence[int]) -> np.ndarray:
    parts.require_images(images.shape[1:])
    shape = (len(images), *_height_and_width(size), images.shape[3])
    return np.asarray(jax.image.resize(images.astype(np.float32), shape, "bilinear"))


def _read_npz(path: Path) -> tuple[np.ndarray, np.ndarray]:
    known = {name for pair in _NPZ_NAMES for name in pair}
    arrays = read_arrays(path, known, pickles.unpacked_limit())
    for inputs, labels in _NPZ_NAMES:
        if inputs in arrays and labels in arrays:
            return arrays[inputs], arrays[labels]
    with np.load(path) as archive:
        raise ValueError(f"{path} holds {archive.files}. Name the arrays 'images' and 'labels'.")


def _read_idx(path: Path) -> np.ndarray:
    """An IDX file: two zero bytes, the type, the number of axes, their sizes, then the values."""
    with path.open("rb") as stored:
        file = pickles.unpacked(stored, str(path))
        try:
            magic = file.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
                raise ValueError("it does not begin like one")
            shape = np.frombuffer(file.read(4 * magic[3]), ">u4")
            return np.frombuffer(file.read(), _IDX_TYPES[magic[2]]).reshape(shape)
        except ValueError as error:
            raise ValueError(
                f"{path} is not a whole IDX file ({error}). Give an IDX file, an .npz file or an "
                "unpacked folder of images."
            ) from error


def _read_folder(folder: Path, size: int | Sequence[int] | None) -> tuple[np.ndarray, list[str]]:
    """Prints its ledger if anything in the folder is left out or flawed."""
    from trax_ring.storage import image_folders, images

    files = []
    for file in sorted(image_folders.files_below(folder, ledger := Ledger()), key=Path):
        if "/" in file:
            files.append(file)
        else:
            image_folders.pass_over("not in the folder of a class", file, ledger)
    if not files:
        raise ValueError(f"{folder} has no images in sub-folders. Give each class a folder.")
    headers = image_folders.headers_in(folder, files, ledger)
    sides = None if size is None else _height_and_width(size)

    def reduce(flat: Any) -> tuple[np.ndarray, bool]:
        return images.resized(flat, *sides or (flat.height, flat.width)), images.is_dim(flat)

    arrays: list[np.ndarray] = []
    bar = progress_bar(f"Reading {folder.name}", headers, unit="image")
    for header, (array, is_dim) in zip(bar, images.read(headers, reduce), strict=True):
        arrays.append(array)
        if is_dim:
            ledger.remark(images.DIM, header.name)
        if array.shape[:2] != arrays[0].shape[:2]:
            raise ValueError(
                f"{header.path} has {array.shape[:2]} pixels and {headers[0].path} has "
                f"{arrays[0].shape[:2]}. Pass size= to bring all images to one size."
            )
    if any(array.dtype != np.uint8 for array in arrays):
        arrays = [array / np.float32(np.iinfo(array.dtype).max) for array in arrays]
    if ledger.aside or ledger.remarks:
        print(f"{folder}: {ledger}")
    shape = max(array.shape for array in arrays)  # grey images among colour ones become colour
    labels = [header.file.rpartition("/")[0] for header in headers]
    return np.stack([np.broadcast_to(array, shape) for array in arrays]), labels
