"""`prepare_images`. The pixels of each kind of file are tested with the reader in storage."""

import json

import numpy as np
import pytest
from PIL import Image

from trax_ring import pretrained

PHOTO = np.random.default_rng(0).integers(256, size=(21, 34, 3), dtype=np.uint8)
SETTINGS = [
    {"size": 16},
    {"size": {"shortest_edge": 384}, "resample": 0},
    {"size": {"shortest_edge": 9}, "crop_pct": 0.5, "resample": 2, "image_mean": [0.1, 0.2, 0.3]},
    {"size": 16, "do_center_crop": True, "crop_size": {"height": 7, "width": 19}},
    {"do_resize": False, "do_center_crop": True, "crop_size": 8, "rescale_factor": 0.01},
    {"size": 8, "do_rescale": False, "do_normalize": False, "crop_size": 4, "do_pad": True},
    {"size": 8, "do_rescale": None, "image_std": [1, 2, 3]},
]


def model_with(folder, file="preprocessor_config.json", **settings):
    settings = {"image_processor_type": "ConvNextImageProcessor", **settings}
    nested = {"image_processor": settings} if file == "processor_config.json" else None
    (folder / file).write_text(json.dumps(nested or settings))
    return folder


@pytest.mark.parametrize("settings", SETTINGS)
def test_it_gives_what_transformers_does(settings, tmp_path):
    transformers = pytest.importorskip("transformers", minversion="5.4")
    theirs = transformers.ConvNextImageProcessorPil.from_pretrained(
        model_with(tmp_path, **settings)
    )
    expected = np.moveaxis(theirs([Image.fromarray(PHOTO)])["pixel_values"], 1, -1)
    np.testing.assert_allclose(pretrained.prepare_images(tmp_path, [PHOTO]), expected, atol=1e-5)


def test_a_last_crop_is_made_and_a_processors_settings_come_first(tmp_path):
    model_with(tmp_path, size=16)
    plain = {"do_resize": False, "do_rescale": False, "do_normalize": False}
    model_with(tmp_path, "processor_config.json", do_center_crop=True, crop_size=[5, 4], **plain)
    np.testing.assert_equal(pretrained.prepare_images(tmp_path, [PHOTO])[0], PHOTO[8:13, 15:19])


@pytest.mark.parametrize(
    "settings",
    [
        {"size": {"height": 8, "width": 8}},
        {"default_to_square": True},
        {"resample": "nearest-exact"},
        {"crop_size": {"shortest_edge": 4}, "do_center_crop": True},
        {"input_data_format": "channels_first"},
    ],
)
def test_a_key_that_is_not_followed_is_refused_by_name(settings, tmp_path):
    with pytest.raises(ValueError, match=f"with {next(iter(settings))}="):
        pretrained.prepare_images(model_with(tmp_path, **settings), [PHOTO])


def test_an_image_that_would_be_misread_is_refused_and_the_advice_works(tmp_path):
    grey, model = PHOTO[..., 0], model_with(tmp_path, size=8)
    Image.fromarray(dim := grey.astype(np.uint16) * 16).save(tmp_path / "dim.png")
    page = Image.fromarray(grey)
    page.save(tmp_path / "pages.tif", save_all=True, append_images=[page])
    page.save(tmp_path / "page.tif")
    for refused, advice, followed in [
        ([tmp_path / "dim.png"], "at most 12.* Scale it to bytes", [np.uint8(dim // 16)]),
        ([tmp_path / "pages.tif"], "a file of its own", [tmp_path / "page.tif"]),
        ([np.dstack([grey / 255] * 3)], "Give bytes", [np.dstack([grey] * 3)]),
        (tmp_path / "page.tif", "as a list", [tmp_path / "page.tif"]),
    ]:
        with pytest.raises(ValueError, match=advice):
            pretrained.prepare_images(model, refused)
        found, expected = (pretrained.prepare_images(model, x) for x in (followed, [page]))
        np.testing.assert_equal(found, expected)
