import numpy as np
import pytest
from PIL import Image

from trax_ring import cli, variational
from trax_ring.variational import denoising, grouping

STRIPES = np.tile(np.where(np.arange(32) % 8 < 4, 60.0, 190.0), (30, 1))


def command(*arguments):
    return cli.main(["denoise", *map(str, arguments)])


def error(found, clean):
    return np.sqrt(np.mean(np.square(found - clean)))


def test_a_colour_image_is_denoised_and_inpainted(tmp_path, capsys):
    rng = np.random.default_rng(0)
    clean = np.stack([STRIPES, 250 - STRIPES, np.full_like(STRIPES, 128)], axis=-1)
    damaged, missing = np.rint(rng.normal(clean, 10)), rng.random(STRIPES.shape) < 0.2
    damaged[missing] = 0
    alpha = rng.integers(256, size=STRIPES.shape)
    Image.fromarray(np.dstack([damaged, alpha]).astype(np.uint8)).save(tmp_path / "in.png")
    Image.fromarray(missing).save(tmp_path / "mask.png")

    small = ["--patch-size", 4, "--atoms", 8, "--epochs", 12]
    output = tmp_path / "new" / "out.png"
    assert command(tmp_path / "in.png", "-o", output, "--mask", tmp_path / "mask.png", *small) == 0

    restored = np.asarray(Image.open(output))
    assert error(restored[..., :3][~missing], clean[~missing]) < 6
    assert error(restored[..., :3][missing], clean[missing]) < 12
    np.testing.assert_array_equal(restored[..., 3], alpha)
    assert "standard deviation" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("mode", "written", "value"),
    [("L", "L", 77), ("I;16", "I;16", 40_000), ("RGB", "RGB", (9, 9, 9)), ("LA", "LA", (5, 6))],
)
def test_a_flat_image_keeps_its_values_and_type(tmp_path, mode, written, value):
    Image.new(mode, (9, 8), value).save(tmp_path / "in.png")
    assert command(tmp_path / "in.png", "-o", tmp_path / "out.png") == 0
    with Image.open(tmp_path / "out.png") as image:
        assert (image.mode, image.size, image.getpixel((3, 3))) == (written, (9, 8), value)


@pytest.mark.parametrize("deviation", [0, 3, 30])
def test_the_noise_level_is_found_without_the_model(deviation):
    image = np.random.default_rng(0).normal(np.tile(STRIPES, (3, 3)), deviation)[..., None]
    patches = denoising._Patches(image, image, 8)
    variance = denoising._noise_variance(patches, np.arange(len(patches)))
    assert np.sqrt(variance) == pytest.approx(deviation, rel=0.07, abs=1e-3)


@pytest.mark.parametrize(
    ("shape", "most"),
    [((30, 32, 1), 0.8), ((30, 32, 3), 0.8), ((8, 9, 1), 1.2)],
    ids=["grey", "colour", "too small for a whole group, and hardly harmed"],
)
def test_refining_improves_a_first_estimate_in_any_units(shape, most):
    clean = np.broadcast_to(STRIPES[: shape[0], : shape[1], None], shape)
    noise = np.random.default_rng(0).normal(0, 20, shape)
    first = clean + noise / 4
    refined = grouping.refined(clean + noise, first, 20, 5, 3)
    assert error(refined, clean) < most * error(first, clean)
    moved = grouping.refined(1e6 + (clean + noise) / 100, 1e6 + first / 100, 0.2, 5, 3)
    np.testing.assert_allclose((moved - 1e6) * 100, refined, atol=0.5)


def test_a_hole_of_any_size_is_filled():
    image = np.full((60, 50), np.nan)
    image[0, 0] = 3
    np.testing.assert_allclose(variational.denoise(image).image, np.full((60, 50), 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.png -o out.png", "absent.png"),
        ("text.png -o out.png", "Cannot read the image text.png"),
        ("tiny.png -o out.png", "a patch needs 8x8"),
        ("huge.png -o out.png", "over the limit"),
        ("white.png -o out.txt", "does not name an image file"),
        ("white.png -o white.png", "would overwrite"),
        ("white.png -o out.png --mask tiny.png", "The mask has"),
        ("white.png -o out.png --mask white.png", "Every pixel is missing"),
        ("white.png -o out.png --epochs 0", "epochs must be a whole number, at least 1"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.png").write_text("not an image")
    for name, side in {"tiny.png": 3, "white.png": 16, "huge.png": 4100}.items():
        if name in arguments:
            Image.new("1", (side, side), 1).save(name)
    assert command(*arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.glob("out.*"))
