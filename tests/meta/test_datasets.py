import gzip
import struct
import zipfile

import jax
import numpy as np
import pytest
from PIL import Image

from trax_ring import meta

IMAGES = np.random.default_rng(0).integers(256, size=(6, 4, 6), dtype=np.uint8)
LABELS = np.array([2, 0, 1, 2, 1, 0], np.uint8)


def contents(dataset):
    """All examples, class by class."""
    classes = np.repeat(np.arange(len(dataset.counts)), dataset.counts)
    return np.asarray(jax.jit(dataset.take)(classes, np.arange(len(dataset))))


def assert_holds_the_images(dataset, images=IMAGES):
    found = contents(dataset).reshape(3, 2, -1)
    expected = images[np.argsort(LABELS)].reshape(3, 2, -1) / 255
    np.testing.assert_allclose(np.sort(found, axis=1), np.sort(expected, axis=1), atol=1e-6)


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_folder(folder, images=IMAGES):
    for i, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        (folder / "set" / f"c{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / "set" / f"c{label}" / f"{i}.{'PNG' if i else 'tif'}")


@pytest.mark.parametrize("names", [("images", "labels"), ("X", "y")])
def test_npz(tmp_path, names):
    np.savez(tmp_path / "set.npz", **dict(zip(names, (IMAGES, LABELS[:, None]), strict=True)))
    assert_holds_the_images(meta.read_dataset(tmp_path / "set.npz", normalization=None))


def test_idx_finds_its_labels_or_is_told_them(tmp_path):
    images = tmp_path / "t-images-idx3-ubyte.gz"
    images.write_bytes(gzip.compress(idx(IMAGES)))
    with pytest.raises(ValueError, match="labels_path"):
        meta.read_dataset(images)
    (tmp_path / "answers").write_bytes(idx(LABELS))
    assert_holds_the_images(meta.read_dataset(images, tmp_path / "answers", normalization=None))
    (tmp_path / "t-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
    assert_holds_the_images(meta.read_dataset(images, normalization=None))


@pytest.mark.parametrize("images", [IMAGES, IMAGES.astype(np.uint16) * 257], ids=["8", "16"])
def test_a_folder_of_images_with_stray_files(tmp_path, images, capsys):
    write_folder(tmp_path, images)
    for stray in ("set/c0/._0.png", "set/c0/notes.txt", "set/c1/paper.pdf", "logo.png"):
        (tmp_path / stray).write_text("not an image")
    dataset = meta.read_dataset(tmp_path, normalization=None)
    assert dataset.classes == ["set/c0", "set/c1", "set/c2"]
    printed = capsys.readouterr().out
    assert "10 images and other entries read, 6 used" in printed and "logo.png" in printed
    assert_holds_the_images(dataset)


def test_a_folder_of_mixed_sizes_and_colours_needs_a_size(tmp_path):
    write_folder(tmp_path)
    Image.new("RGBA", (9, 9), (255, 0, 0, 255)).save(tmp_path / "set" / "c2" / "red.png")
    with pytest.raises(ValueError, match="size="):
        meta.read_dataset(tmp_path)
    dataset = meta.read_dataset(tmp_path, size=(2, 3), normalization=None)
    assert dataset.input_shape == (2, 3, 3)
    assert (contents(dataset) == [1, 0, 0]).all(axis=(1, 2, 3)).sum() == 1


def test_resizing_agrees_with_pillow():
    smaller = [Image.fromarray(image / 1.0).resize((3, 2), Image.BILINEAR) for image in IMAGES]
    dataset = meta.Dataset(IMAGES, LABELS, size=(2, 3), normalization=None)
    assert_holds_the_images(dataset, np.array(smaller))


@pytest.mark.parametrize(
    ("normalization", "centred_axes", "scaled_axes"),
    [("dataset", None, None), ("pixel", 0, None), ("image", (1, 2), (1, 2))],
)
def test_normalizations(normalization, centred_axes, scaled_axes):
    x = contents(meta.Dataset(IMAGES, LABELS, normalization=normalization))
    np.testing.assert_allclose(x.mean(axis=centred_axes), 0, atol=1e-5)
    np.testing.assert_allclose(x.std(axis=scaled_axes), 1, atol=1e-3)


def test_classes_are_numbered_by_their_place_in_the_list():
    dataset = meta.Dataset([[1], [2], [3]], ["a", "b", "c"], ["c", "a"], normalization=None)
    assert contents(dataset).tolist() == [[3], [1]]


def test_the_digits_splits_share_no_image():
    train, test = (meta.digits_dataset(split, normalization=None) for split in ("train", "test"))
    assert (len(train), len(test), train.input_shape) == (1437, 360, (8, 8, 1))
    assert len(np.unique(np.concatenate([contents(train), contents(test)]), axis=0)) == 1797


def test_real_files(shared, tmp_path):
    images = shared / "data" / "images"
    mnist = meta.read_dataset(images / "mnist" / "t10k-images-idx3-ubyte.gz")
    assert (len(mnist), mnist.input_shape, mnist.counts[1]) == (10000, (28, 28, 1), 1135)
    with zipfile.ZipFile(images / "omniglot" / "images_background_small1.zip") as archive:
        archive.extractall(tmp_path, [name for name in archive.namelist() if "Greek" in name])
    greek = meta.read_dataset(tmp_path, size=28)
    assert (greek.counts.tolist(), greek.input_shape) == ([20] * 24, (28, 28, 1))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("images", idx(IMAGES)[:-1], "not a whole IDX file"),
        ("images.gz", gzip.compress(idx(IMAGES))[:-12], "cut off or damaged"),
        ("table.csv", b"1,2,3\n", "not a whole IDX file"),
        ("set.npz", b"", "not a whole .npz file"),
    ],
    ids=["cut", "cut_gzip", "csv", "empty"],
)
def test_damaged_files_are_named(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=f"{name} is {message}"):
        meta.read_dataset(tmp_path / name)


def test_files_without_examples_say_what_is_missing(tmp_path):
    np.savez(tmp_path / "set.npz", photos=IMAGES)
    with pytest.raises(ValueError, match=r"holds \['photos'\]"):
        meta.read_dataset(tmp_path / "set.npz")
    with pytest.raises(ValueError, match="no images in sub-folders"):
        meta.read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": np.eye(6)}, "not one-hot"),
        ({"inputs": IMAGES * np.nan}, "NaN"),
        ({"inputs": np.ones(6)}, "inputs must be"),
        ({"classes": [0, 7]}, "distinct labels"),
        ({"size": 0}, "size must be"),
        ({"normalization": "unit"}, "normalization must be"),
    ],
)
def test_bad_arrays_are_explained(changes, message):
    with pytest.raises(ValueError, match=message):
        meta.Dataset(**{"inputs": IMAGES, "labels": LABELS} | changes)


def test_a_folder_loses_no_linked_class_and_clips_no_value(tmp_path):
    for folder in ("set/a", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        Image.new("L", (2, 2)).save(tmp_path / folder / "0.png")
    (tmp_path / "set/b").symlink_to(tmp_path / "elsewhere")
    assert meta.read_dataset(tmp_path / "set").classes == ["a", "b"]
    with pytest.raises(ValueError, match=r"labels_path=.* no effect"):
        meta.read_dataset(tmp_path / "set", "labels.csv")
    Image.fromarray(np.full((2, 2), np.int32(70000))).save(tmp_path / "set/a/1.tiff")
    with pytest.raises(ValueError, match="neither of 16 bits"):
        meta.read_dataset(tmp_path / "set")
