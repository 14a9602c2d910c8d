"""What `denoise` keeps of an image. The denoiser, which has its own tests, changes nothing here."""

import struct
import zlib

import numpy as np
import pytest
from packaging.version import Version
from PIL import Image

from trax_ring import cli, variational
from trax_ring.cli import images

RANDOM = np.random.default_rng(0).random((9, 10, 4))
BYTES = (256 * RANDOM).astype(np.uint8)
IMAGES = {
    "grey": Image.fromarray(BYTES[..., 0]),
    "grey and alpha": Image.fromarray(BYTES[..., :2].copy()),
    "colour": Image.fromarray(BYTES[..., :3].copy()),
    "colour and alpha": Image.fromarray(BYTES),
    "print": Image.frombytes("CMYK", (10, 9), BYTES.tobytes()),
    "16 bits": Image.fromarray((65536 * RANDOM[..., 0]).astype(np.uint16)),
    "32 bits": Image.fromarray((2e6 * RANDOM[..., 0] - 1e6).astype(np.int32)),
    "float": Image.fromarray(RANDOM[..., 0].astype(np.float32)),
}
HOLDS = {
    "tif": set(IMAGES),
    "png": {"grey", "grey and alpha", "colour", "colour and alpha", "16 bits"},
    "webp": {"grey", "grey and alpha", "colour", "colour and alpha"},
    "jpg": {"grey", "colour", "print"},
    "bmp": {"grey", "colour"},
    "gif": set(),  # it has no resolution
    "ico": set(),
    "pdf": set(),
}
if Version(Image.__version__) >= Version("13.1"):  # the first that writes a BMP's alpha
    HOLDS["bmp"] |= {"colour and alpha"}


@pytest.fixture(autouse=True)
def _unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = variational.Denoised
    monkeypatch.setattr(variational, "denoise", lambda x, _: result(x.astype(float), 0.0, None))


@pytest.mark.filterwarnings("ignore:Saving I mode images as PNG")  # Pillow 12, in a trial
@pytest.mark.parametrize("suffix", HOLDS)
@pytest.mark.parametrize("kind", IMAGES)
def test_all_of_an_image_is_kept_or_the_format_is_refused(kind, suffix, tmp_path, capsys):
    image, output = IMAGES[kind], tmp_path / f"out.{suffix}"
    image.save("in.tif", dpi=(300, 150))
    status = cli.main(["denoise", "in.tif", "-o", str(output)])
    assert (status == 0) == output.exists() == (kind in HOLDS[suffix]), capsys.readouterr().err
    if status:
        return
    with Image.open(output) as found:
        dpi = found.info.get("dpi") or (found.getexif()[282], found.getexif()[283])
        np.testing.assert_allclose(np.array(dpi, float), (300, 150), atol=0.1)
        if "alpha" in kind:
            np.testing.assert_array_equal(found.getchannel("A"), image.getchannel("A"))
        if suffix not in ("jpg", "webp"):
            assert found.mode == image.mode
            np.testing.assert_array_equal(found, image)


def test_a_microscopes_scale_is_kept():
    tags = {270: "ImageJ=1.54\nunit=micron\n", 282: 2.5, 283: 2.5, 296: 1}
    IMAGES["16 bits"].save("in.tif", tiffinfo=tags)
    assert cli.main(["denoise", "in.tif", "-o", "out.png"]) == 1
    assert cli.main(["denoise", "in.tif", "-o", "out.tif"]) == 0
    with Image.open("out.tif") as found:
        assert {tag: found.tag_v2[tag] for tag in tags} == tags


def deep_colour_png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header, rows = struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0), zlib.compress(bytes(8 * 49))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))


def test_an_image_that_would_be_read_in_part_is_refused(tmp_path, capsys):
    for name in ("pages.tif", "pages.gif"):
        IMAGES["grey"].save(name, save_all=True, append_images=[IMAGES["grey"].rotate(90)])
    (tmp_path / "deep.png").write_bytes(deep_colour_png())
    (tmp_path / "deep.ppm").write_bytes(b"P6 8 8 65535\n" + bytes(8 * 48))
    for path in sorted(tmp_path.iterdir()):
        assert cli.main(["denoise", str(path), "-o", "out.tif"]) == 1
        assert {"deep": "in full", "pages": "several pages"}[path.stem] in capsys.readouterr().err


def test_a_mask_marks_what_looks_white(tmp_path):
    marked = RANDOM[..., 0] < 0.3
    white, level = np.full(marked.shape, 255, np.uint8), 255 * marked.astype(np.uint8)
    for pixels in (
        marked,
        np.dstack([white, white, white, level]),
        np.dstack([level, white]),
        np.where(marked, 0.9, 0.1).astype(np.float32),
        np.where(marked, 60_000, 300).astype(np.uint16),
    ):
        Image.fromarray(pixels).save("mask.tif")
        np.testing.assert_array_equal(images.read_mask(tmp_path / "mask.tif"), marked)
    Image.fromarray(np.dstack([0 * white, level])).save("mask.tif")
    with pytest.raises(ValueError, match="black and clear only"):
        images.read_mask(tmp_path / "mask.tif")
