"""What `denoise` keeps of an image besides its pixels, and how it writes all of that back."""

import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.TiffImagePlugin import TiffImageFile

from trax_ring.storage import images
from trax_ring.variational.denoising import check_size

_TAG = ExifTags.Base
_LOSSY = ("JPEG", "MPO", "WEBP", "AVIF")
_UNITS_PER_INCH = {2: 1.0, 3: 2.54}


@dataclasses.dataclass(frozen=True)
class DecodedImage:
    """An image: its pixels, and what is only carried along.

    Attributes:
      pixels: `[height, width]`, or with channels. Grey that is stored as colour has none, since
        it has one noise and not three.
      mode: Pillow's name for the channels, without alpha.
      alpha: `[height, width]`, if there is transparency.
      dpi: The resolution across and down, if the file gives it.
      profile: The colour profile.
      scale: A TIFF's resolution in a unit that only its description names, as microscopes write.
    """

    pixels: np.ndarray
    mode: str
    alpha: np.ndarray | None
    dpi: tuple[float, ...] | None
    profile: bytes | None
    scale: dict[int, Any]


def read(path: Path) -> DecodedImage:
    """The upright image in a file. Raises ValueError if only a part of it could be read."""
    header = images.single(path)
    check_size(header.height, header.width, patch_size=1)
    with images.opened(header.path) as image:
        if header.page:  # it comes after its preview
            image.seek(header.page)
        decoded = _from_pillow(image)
        is_unsigned = isinstance(image, TiffImageFile) and 2 not in image.tag_v2.get(
            _TAG.SampleFormat, ()
        )
    has_wrapped = is_unsigned and decoded.pixels.min() < 0 and decoded.mode == "I"
    if flaw := "has integers past 31 bits" if has_wrapped else header.caveat:
        raise ValueError(
            f"{path} cannot be read in full: it {flaw}. Give each channel as a 16-bit or float "
            "grey image, or pass the array to variational.denoise."
        )
    return decoded


def read_mask(path: Path) -> np.ndarray:
    """True where the image is white, as it would look on black."""
    mask = read(path)
    shade = mask.pixels
    if shade.ndim == 3:
        shade = np.asarray(_to_pillow(dataclasses.replace(mask, alpha=None)).convert("L"))
    if mask.alpha is not None:
        shade = shade * (mask.alpha / 255)
        if not shade.any() and mask.alpha.min() < mask.alpha.max():
            raise ValueError(f"{path} is black and clear only. Paint what is to be filled white.")
    return shade > np.nanmax(shade) / 2


def check_fits(decoded: DecodedImage, path: Path) -> None:
    """Raises ValueError unless the format of `path` gives back any pixels of this kind."""
    shape, dtype = decoded.pixels.shape, decoded.pixels.dtype
    noise = np.random.default_rng(0).random(4099)
    if dtype.kind != "f":
        noise = np.iinfo(dtype).min + noise * (np.iinfo(dtype).max - np.iinfo(dtype).min)
    trial = dataclasses.replace(decoded, pixels=np.resize(noise.astype(dtype), shape))
    kind = _format_of(path)
    try:
        with Image.open(io.BytesIO(encoded(trial, path))) as image:
            back = _from_pillow(image)
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} cannot hold this image ({error}). Use .tif.") from error
    clear, found = (np.uint8(255) if p.alpha is None else p.alpha for p in (trial, back))
    is_rounded = kind in _LOSSY and dtype == np.uint8 and back.pixels.shape[:2] == shape[:2]
    kept = {
        "values": (is_rounded and ("CMYK" in back.mode) == ("CMYK" in trial.mode))
        or np.array_equal(back.pixels, trial.pixels),
        "transparency": np.shape(found) in ((), shape[:2]) and np.all(clear == found),
        "resolution": (kind == "TIFF" or not trial.scale)
        and (not trial.dpi or np.allclose(back.dpi or np.nan, trial.dpi, atol=0.5)),
    }
    if lost := [name for name, is_kept in kept.items() if not is_kept]:
        raise ValueError(f"{path} cannot hold this image's {' and '.join(lost)}. Use .tif.")


def encoded(decoded: DecodedImage, path: Path) -> bytes:
    """The contents of a file, in the format that `path` names."""
    kind = _format_of(path)
    options: dict[str, Any] = {"icc_profile": decoded.profile}
    if kind in _LOSSY:
        options["quality"] = 95
    if decoded.scale:
        options["tiffinfo"] = decoded.scale
    if decoded.dpi:
        options["dpi"] = decoded.dpi
        if kind in ("WEBP", "AVIF"):  # which have no field of their own for it
            options["exif"] = exif = Image.Exif()
            exif[_TAG.XResolution], exif[_TAG.YResolution] = decoded.dpi
    contents = io.BytesIO()
    _to_pillow(decoded).save(contents, kind, **options)
    return contents.getvalue()


def _format_of(path: Path) -> str:
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind not in Image.SAVE or path.is_dir():
        raise ValueError(f"{path} does not name an image file. End it in .png, .tif or .jpg.")
    return kind


def _from_pillow(stored: Image.Image) -> DecodedImage:
    tags = dict(stored.getexif())
    if tags.get(_TAG.Orientation, 1) in images.QUARTER_TURNS:
        order, names = -1, (_TAG.YResolution, _TAG.XResolution)
    else:
        order, names = 1, (_TAG.XResolution, _TAG.YResolution)
    dpi = None
    scale: dict[int, Any] = {}
    if stored.format != "TIFF" and all(stored.info.get("dpi", [0])):
        dpi = tuple(map(float, stored.info["dpi"][::order]))
    elif all(float(tags.get(name, 0)) > 0 for name in names):
        across, down = (float(tags[name]) for name in names)
        if factor := _UNITS_PER_INCH.get(tags.get(_TAG.ResolutionUnit, 2)):
            dpi = across * factor, down * factor
        elif stored.format == "TIFF" and (across, down) != (1, 1):
            scale = {_TAG.XResolution: across, _TAG.YResolution: down, _TAG.ResolutionUnit: 1}
            scale |= {tag: tags[tag] for tag in [_TAG.ImageDescription] if tag in tags}

    image, alpha = ImageOps.exif_transpose(stored), None
    profile = stored.info.get("icc_profile")
    if image.mode in (*images.DEEP_MODES, "CMYK", "LAB"):
        mode, pixels = image.mode, np.asarray(image)
        is_16_bits = stored.format == "PPM" and mode == "I"
        pixels = pixels.astype(np.uint16 if is_16_bits else pixels.dtype.newbyteorder("="))
    else:
        rgba = np.asarray(image.convert("RGBA"))
        is_grey = (rgba[..., :3] == rgba[..., :1]).all()
        pixels = rgba[..., 0] if is_grey else rgba[..., :3]
        alpha = rgba[..., 3] if image.has_transparency_data else None
        is_one_channel = image.mode in ("1", "L", "LA") or (image.mode == "P" and not profile)
        mode = "L" if is_grey and is_one_channel else "RGB"
    return DecodedImage(pixels, mode, alpha, dpi, profile, scale)


def _to_pillow(decoded: DecodedImage) -> Image.Image:
    pixels = decoded.pixels
    if pixels.ndim == 3:
        image = Image.frombytes(decoded.mode, pixels.shape[1::-1], pixels.tobytes())
    else:
        image = Image.fromarray(pixels)
        image = image.convert("RGB") if decoded.mode == "RGB" else image.copy()
    if decoded.alpha is not None:
        image.putalpha(Image.fromarray(decoded.alpha))
    return image
