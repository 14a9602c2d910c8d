"""The one reader of image files, through everything that uses it."""

import json
import shutil
import threading
import time

import numpy as np
import pytest
from PIL import ExifTags, Image, TiffImagePlugin

from trax_ring import meta, pretrained
from trax_ring.data.pixels import Reader
from trax_ring.storage import image_folders, images
from trax_ring.storage.ledger import Ledger

GREY = np.repeat(np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6), 2, 0)
PLAIN = Image.fromarray(GREY)
TURNED = PLAIN.rotate(90, expand=True)
DEEP = Image.fromarray(GREY.astype(np.uint16) * 257)
EXIF = Image.Exif()
EXIF[ExifTags.Base.Orientation] = 6
FILES = {
    **{f"{mode}.png": (PLAIN.convert(mode), {}) for mode in ("L", "LA", "P", "RGB", "RGBA")},
    **{f"a.{suffix}": (PLAIN, {}) for suffix in ("jp2", "BMP", "gif", "tga", "pgm", "sgi")},
    "print.TIF": (PLAIN.convert("CMYK"), {}),
    "lossless.webp": (PLAIN, {"lossless": True}),
    "no suffix": (PLAIN, {"format": "png"}),
    "misnamed.jpg": (PLAIN, {"format": "png"}),
    **{f"deep.{suffix}": (DEEP, {}) for suffix in ("png", "tif", "jp2")},
    "float.tif": (Image.fromarray(GREY / np.float32(255)), {}),
    "black on clear.png": (Image.fromarray(np.dstack([0 * GREY, 255 - GREY])), {}),
    "turned.png": (TURNED, {"exif": EXIF}),
    "turned.tif": (TURNED, {"exif": EXIF}),
    "turned and packed.tif": (TURNED, {"exif": EXIF, "compression": "tiff_lzw"}),
    "phone.jpg": (TURNED, {"exif": EXIF, "quality": 100}),
}


@pytest.fixture
def forms(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "_STRIP_PIXELS", 20)
    (tmp_path / "set/a").mkdir(parents=True)
    for name, (image, options) in FILES.items():
        image.save(tmp_path / "set/a" / name, **options)
    return tmp_path / "set"


def arrays_in(source):
    return list(images.read(image_folders.listed(source, Ledger()), np.array))


def as_fit_reads(folder):
    return Reader(image_folders.listed(folder, Ledger()), (8, 6, 3), Ledger())(
        np.arange(len(FILES))
    )


def as_meta_reads(folder):
    dataset = meta.read_dataset(folder, normalization=None)
    return dataset.take(np.zeros(len(dataset), int), np.arange(len(dataset)))


def as_pretrained_reads(folder):
    settings = {"image_processor_type": "ConvNext", "do_resize": False, "do_normalize": False}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return pretrained.prepare_images(folder, list(folder.glob("a/*")))


@pytest.mark.parametrize("read", [as_fit_reads, as_meta_reads, as_pretrained_reads])
def test_every_form_of_an_image_looks_the_same_to_every_reader(forms, read):
    expected = np.broadcast_to(GREY[..., None] / 255, (len(FILES), 8, 6, 3))
    np.testing.assert_allclose(read(forms), expected, atol=0.005)


@pytest.mark.parametrize("n_channels", [1, 3])
def test_duplicates_in_any_form_share_a_digest_that_no_other_image_has(forms, n_channels):
    (forms / "a/phone.jpg").unlink()
    (forms / "b").mkdir()
    Image.fromarray(GREY.reshape(6, 8)).save(forms / "b/reshaped.png")
    Image.fromarray(np.asarray(DEEP) + (GREY == 0)).save(forms / "b/nearly.png")
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).save(forms / "b/shrunk in decoding.jpg")
    with Image.open(forms / "b/shrunk in decoding.jpg") as photo:
        photo.save(forms / "b/shrunk later.png")
    headers = image_folders.listed(forms, Ledger())
    reader = Reader(headers, (4, 4, n_channels), Ledger(), cached=True)
    *same, nearly, reshaped, jpeg, png = reader.digests()
    assert jpeg == png and len(set(same)) == 1 and len({*same, nearly, reshaped, jpeg}) == 4
    expected = Reader(headers, (4, 4, n_channels), Ledger())(np.array([5, 2]))
    shutil.rmtree(forms)
    np.testing.assert_equal(reader(np.array([5, 2])), expected)


def test_all_that_a_folder_holds_is_used_or_counted(tmp_path):
    for name in ("a/deeper", "empty/within", "notes", ".git", "run"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("a/._b.png", "a/Thumbs.db", "a/data.h5", "notes/a.txt", "run/model.pkl.gz"):
        (tmp_path / name).write_text("BMI,age")
    for name in ("a/deeper/b.png", ".git/b.png", "run/learning_curve.png"):
        PLAIN.save(tmp_path / name)
    for link, target in {"0": "a", "a/up": "..", "a/gone.png": "nothing"}.items():
        (tmp_path / link).symlink_to(target)
    with TiffImagePlugin.AppendingTiffWriter(str(tmp_path / "a/scan.tif"), new=True) as scan:
        for page, is_preview in [(PLAIN, 0), (PLAIN.resize((2, 2)), 1), (TURNED, 0)]:
            page.save(scan, "tiff", tiffinfo={ExifTags.Base.NewSubfileType: is_preview})
            scan.newFrame()
    for name in ("film.gif", "film.png"):
        PLAIN.save(tmp_path / "a" / name, save_all=True, append_images=[PLAIN.rotate(180)])

    headers = image_folders.listed(tmp_path, ledger := Ledger())
    names = ["deeper/b.png", "film.gif", "film.png", "scan.tif", "scan.tif#page=3"]
    assert [header.name for header in headers] == [f"a/{name}" for name in names]
    np.testing.assert_array_equal(next(images.read(headers[-1:], np.array)), TURNED)
    assert ledger.n_used == len(headers)
    assert ledger.aside == {
        "hidden": (2, ".git"),
        "not an image": (3, "a/Thumbs.db"),
        "the folder of a run": (1, "run"),
        "a link to a folder that is read already, or lies above": (2, "0"),
        "a broken link, or no regular file": (1, "a/gone.png"),
        "a folder without images": (2, "empty/"),
        "a later frame of an animation": (2, "a/film.gif"),
        "a preview, layer or mask of another image": (1, "a/scan.tif"),
    }


@pytest.mark.filterwarnings("ignore:(Corrupt EXIF|Truncated File)")
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "gif", "jp2", "webp", "bmp", "heic"])
def test_a_file_that_is_cut_off_is_refused_until_it_is_taken_out(tmp_path, suffix):
    PLAIN.save(tmp_path / "whole.png")
    cut = tmp_path / f"cut.{suffix}"
    if suffix == "heic":
        cut.write_bytes(b"\0\0\0\x18ftypheic" * 9)
    else:
        Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64), dtype="u1")).save(cut)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    with pytest.raises(ValueError, match=f"Cannot read the image .*cut.{suffix}.* take it out"):
        arrays_in(tmp_path)
    cut.unlink()
    assert len(arrays_in(tmp_path)) == 1


@pytest.mark.parametrize("values", [np.float32(GREY), np.int32(GREY) - 9, GREY * np.float32("nan")])
def test_values_without_a_known_white_are_refused_until_they_are_scaled(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match=r"a\.tif: its values .* Scale them"):
        arrays_in(tmp_path)
    Image.fromarray(np.float32(np.nan_to_num(values) + 9) / 255).save(tmp_path / "a.tif")
    assert arrays_in(tmp_path)[0].shape == GREY.shape


def test_twelve_bits_in_sixteen_lose_none_and_are_counted(tmp_path):
    Image.fromarray(values := GREY.astype(np.uint16) * 17).save(tmp_path / "a.png")
    read = Reader(image_folders.listed(tmp_path, ledger := Ledger()), (8, 6, 1), ledger)
    for _ in range(2):
        np.testing.assert_allclose(read(np.array([0]))[0, ..., 0] * 65535, values, atol=0.01)
    assert ledger.remarks == {images.DIM: (1, "a.png")}


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_each_page_has_its_own_size_depth_and_orientation(tmp_path, compression):
    pages = [(TURNED, 6), (PLAIN.convert("P"), 1), (TURNED, 6), (DEEP, 1), (PLAIN.rotate(180), 3)]
    with TiffImagePlugin.AppendingTiffWriter(str(tmp_path / "a.tif"), new=True) as file:
        for page, turn in pages:
            tags = {ExifTags.Base.Orientation: turn}
            page.save(file, "tiff", tiffinfo=tags, compression=compression)
            file.newFrame()
    read = Reader(image_folders.listed(tmp_path, Ledger()), (8, 6, 1), Ledger())
    order = np.array([0, 1, 2, 3, 4, 4, 2, 2, 0])
    np.testing.assert_allclose(255 * read(order)[..., 0], [GREY] * len(order), atol=0.01)


@pytest.mark.parametrize(("side", "most"), [(9500, 1), (6000, 3)])
def test_threads_decode_no_more_at_once_than_one_image_may_have(forms, side, most, monkeypatch):
    def reduce(flat):
        time.sleep(0.01)
        return threading.get_ident()

    monkeypatch.setattr(images.os, "cpu_count", lambda: 64)
    large = [p._replace(height=side, width=side) for p in image_folders.listed(forms, Ledger())]
    assert 1 <= len(set(images.read(large, reduce))) <= most
