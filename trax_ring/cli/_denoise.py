"""Remove noise from an image, or fill in parts of it, by sparse coding of the image itself."""

import argparse
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.Image import Image

_SETTINGS = ("patch_size", "n_atoms", "epochs", "seed")
_DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "F")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument("image", type=Path, metavar="IN.png", help="grey or colour")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.png")
    parser.add_argument(
        "--mask", type=Path, metavar="MASK.png",
        help="an image of the same size, white where pixels are to be filled in, black elsewhere",
    )  # fmt: skip
    parser.add_argument("--patch-size", type=int, metavar="PIXELS", help="default: 8")
    parser.add_argument("--atoms", type=int, dest="n_atoms", metavar="N", help="default: up to 256")
    parser.add_argument("--epochs", type=int, metavar="N", help="default: 30")
    parser.add_argument("--seed", type=int, help="default: 0")


def run(args: argparse.Namespace) -> None:
    """Denoises the image, and writes it with the depth and transparency that it had."""
    import numpy as np

    from trax_ring import variational

    source = _opened(args.image)
    pixels, alpha = _pixels_and_alpha(source)
    if args.output.exists() and args.output.samefile(args.image):
        raise ValueError(f"The output would overwrite {args.image}. Choose another name.")
    _encoded(pixels, alpha, source, args.output)  # finds an unfit format before the long part
    args.output.parent.mkdir(parents=True, exist_ok=True)
    missing = None
    if args.mask:
        missing = np.asarray(_opened(args.mask).convert("L"))
        missing = missing > missing.max() / 2

    settings = {name: getattr(args, name) for name in _SETTINGS if getattr(args, name) is not None}
    result = variational.denoise(pixels, missing, **settings)

    restored = result.image
    if pixels.dtype.kind != "f":
        limits = np.iinfo(pixels.dtype)
        restored = np.clip(np.rint(restored), limits.min, limits.max)
    _write(_encoded(restored.astype(pixels.dtype), alpha, source, args.output), args.output)
    print(f"Removed noise of standard deviation {result.noise_std:.3g}. Wrote {args.output}.")


def _opened(path: Path) -> "Image":
    from PIL import Image, ImageOps

    from trax_ring.variational._denoising import check_size

    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            check_size(image.height, image.width, patch_size=1)
            return ImageOps.exif_transpose(image)
    except FileNotFoundError:
        raise
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read {path} as an image: {error}") from error


def _pixels_and_alpha(image: "Image") -> tuple[Any, "Image | None"]:
    """Grey `[height, width]` or RGB. Grey that is stored as colour has one noise, not three."""
    import numpy as np

    if image.mode in _DEEP_MODES:
        return np.asarray(image), None
    rgba = image.convert("RGBA")
    pixels = np.asarray(rgba)[..., :3]
    is_grey = (pixels == pixels[..., :1]).all()
    alpha = rgba.getchannel("A") if image.has_transparency_data else None
    return pixels[..., 0] if is_grey else pixels, alpha


def _encoded(pixels: Any, alpha: "Image | None", source: "Image", path: Path) -> bytes:
    import io

    from PIL import Image

    image = Image.fromarray(pixels)
    if source.mode in ("RGB", "RGBA"):
        image = image.convert("RGB")
    if alpha is not None:
        image.putalpha(alpha)
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind not in Image.SAVE or path.is_dir():
        raise ValueError(f"{path} does not name an image file. End it in .png, .tif or .jpg.")
    profile = None if source.mode == "CMYK" else source.info.get("icc_profile")
    quality = {"quality": 95} if kind in ("JPEG", "WEBP") else {}
    contents = io.BytesIO()
    try:
        image.save(contents, kind, icc_profile=profile, **quality)
    except OSError as error:
        raise ValueError(f"{path} cannot hold this image ({error}). Use .png or .tif.") from error
    return contents.getvalue()


def _write(contents: bytes, path: Path) -> None:
    from trax_ring._files import atomic_path

    with atomic_path(path) as partial:
        partial.write_bytes(contents)
