"""The one reader of image files, which Pillow decodes.

`pages` looks at a file's headers, and `read` gives its images as a person would see them:
upright, and on white where it is clear.
"""

import contextlib
import hashlib
import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

from trax_ring.storage.files import PathLike
from trax_ring.storage.ledger import Ledger

MAX_PIXELS = 120_000_000
"""The most in one image, and in all that threads decode at the same time."""
WHITE = 2**16 - 1
DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "I;16N", "F")
QUARTER_TURNS = (5, 6, 7, 8)
"""The orientations that swap height and width."""
DIM = "has 16 bits but uses at most 12, so that it is nearly black"

_TAG = ExifTags.Base
_PAGED = ("TIFF", "DCX")
_AT_A_TIME = 128
_STRIP_PIXELS = 2**20
_THREADS_FROM_PIXELS = 2**14  # reading a smaller image is mostly Python, which threads slow down
_PREVIEW_OR_MASK = 0b101  # in a TIFF's NewSubfileType
_LATER_FRAME = "a later frame of an animation"
_PREVIEW = "a preview, layer or mask of another image"

Mode = Literal["L", "RGB"]
_Result = TypeVar("_Result")


class Unreadable(ValueError):
    """What is wrong with an image and what to do, for a caller who knows its name."""


class ImageHeader(NamedTuple):
    """A file below `root`, or one of its pages, as its header describes it when upright.

    Attributes:
      page: Counted from 0.
      caveat: How Pillow's values fall short of the file's, if they do.
    """

    root: str
    file: str
    page: int
    height: int
    width: int
    has_colour: bool
    is_jpeg: bool
    caveat: str | None

    @property
    def name(self) -> str:
        """The file's path from the root, and the number of any page after the first."""
        return f"{self.file}#page={self.page + 1}" if self.page else self.file

    @property
    def path(self) -> str:
        """Where the file is."""
        return os.path.join(self.root, self.file)  # noqa: PTH118  (a Path costs a tenth of a read)


def pages(root: str, file: str, ledger: Ledger) -> list[ImageHeader]:
    """The images in a file. The ledger gets them, and the frames that are not images apart."""
    with opened(os.path.join(root, file)) as image:  # noqa: PTH118
        n_frames = max(getattr(image, "n_frames", 1), 1)
        found = [_described(image, root, file, 0)]
        if image.format in _PAGED:
            is_minor = [_is_minor(image)]
            for page in range(1, n_frames):
                image.seek(page)
                found.append(_described(image, root, file, page))
                is_minor.append(_is_minor(image))
            found = [header for header in found if not is_minor[header.page]] or found[:1]
        # A camera's .jpg has its preview as a second frame, and a PSD its layers.
        has_previews = image.format in ("TIFF", "PSD", "MPO") and file[-4:].lower() != ".mpo"
    ledger.n_read += n_frames
    if n_frames > len(found):
        ledger.set_aside(_PREVIEW if has_previews else _LATER_FRAME, file, n_frames - len(found))
    for header in found:
        if header.caveat:
            ledger.remark(header.caveat, header.name)
    return found


def single(path: PathLike) -> ImageHeader:
    """The image in a file that must hold no other."""
    with expecting_large_images():
        first, *others = pages("", os.fspath(path), ledger := Ledger())
    if others or _LATER_FRAME in ledger.aside:
        raise ValueError(f"{path} has several pages or frames. Give each as a file of its own.")
    return first


@contextlib.contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """An image that is not decoded yet. Whatever goes wrong is a ValueError that names it."""
    Image.init()
    # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles a turned one.
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            image = Image.open(file, formats=("PNG", "JPEG", *Image.ID))  # the usual ones first
            if image.format == "EPS":
                raise ValueError("it is PostScript, which is a program")
            yield image
        except MemoryError:
            raise
        except Unreadable as error:
            raise ValueError(f"Cannot read the image {path}: {error}") from None
        except Exception as error:  # Pillow's plugins raise errors of every type at a damaged file.
            is_unknown = isinstance(error, Image.UnidentifiedImageError)
            cause = "it is damaged, or in a format that Pillow lacks" if is_unknown else error
            raise ValueError(
                f"Cannot read the image {path}: {cause}. Save it again as PNG or JPEG, or take "
                "it out."
            ) from error


def expecting_large_images() -> contextlib.AbstractContextManager[Any]:
    """Spares the warning that Pillow gives below our own limit. It is not for worker threads."""
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)


def read(
    headers: Sequence[ImageHeader],
    reduce: Callable[[Image.Image], _Result],
    mode: Mode | None = None,
    at_least: int | None = None,
) -> Iterator[_Result]:
    """Decodes the images, in as many threads as have room for the largest of them.

    Args:
      reduce: Makes something small of each upright and `flattened` image, which it may not keep.
      mode: By default, colour for the images that have it.
      at_least: A JPEG may be shrunk in decoding, which is faster, to sides of this length.
    """

    def of_one_file(pages: Sequence[ImageHeader]) -> list[_Result]:
        results = []
        with opened(pages[0].path) as image:  # once, since a TIFF's pages are a linked list
            for page in pages:
                if image.format in _PAGED:
                    image.seek(page.page)
                if at_least and page.is_jpeg:
                    image.draft(None, (at_least, at_least))
                ImageOps.exif_transpose(image, in_place=True)
                flat = flattened(image, mode or ("RGB" if page.has_colour else "L"))
                results.append(reduce(flat))
        return results

    for start in range(0, len(headers), _AT_A_TIME):
        some = headers[start : start + _AT_A_TIME]
        files = [list(same) for _, same in itertools.groupby(some, lambda p: (p.root, p.file))]
        largest = max(header.height * header.width for header in some)
        n_threads = min(MAX_PIXELS // largest, os.cpu_count() or 1)
        with expecting_large_images():
            if n_threads < 2 or largest < _THREADS_FROM_PIXELS:
                done = list(map(of_one_file, files))
            else:
                with ThreadPoolExecutor(n_threads) as pool:
                    done = list(pool.map(of_one_file, files))
        yield from itertools.chain.from_iterable(done)


def flattened(image: Image.Image, mode: Mode) -> Image.Image:
    """On white and in `mode`; but grey of more than 8 bits becomes floats from 0 to `WHITE`."""
    if image.mode == mode and not image.has_transparency_data:
        return image
    flat = Image.new("F" if image.mode in DEEP_MODES else mode, image.size)
    for top, strip in _strips(image):
        flat.paste(_in_floats(strip) if flat.mode == "F" else _on_white(strip, mode), (0, top))
    return flat


def resized(flat: Image.Image, height: int, width: int) -> np.ndarray:
    """`[height, width, channels]`: bytes, or of a deep image 16 bits."""
    if flat.size != (width, height):
        flat = flat.resize((width, height), Image.Resampling.BILINEAR)
    if flat.mode == "F":
        return np.asarray(flat).astype(np.uint16)[..., None]
    return np.ndarray((height, width, len(flat.mode)), np.uint8, flat.tobytes())


def is_dim(flat: Image.Image) -> bool:
    """Whether an image of 16 bits uses at most 12, as those of many cameras and scanners do."""
    return flat.mode == "F" and 0 < np.max(flat.getextrema()) < 2**12


def digest(flat: Image.Image, mode: Mode) -> int:
    """64 bits that depend on the pixels alone, and not on the format or depth that held them."""
    hashed = hashlib.sha256(b"%d %d" % flat.size)
    for _, strip in _strips(flat):
        if strip.mode == "F":
            values = np.asarray(strip).round()
            if (values % (WHITE // 255)).any():
                hashed.update(values.astype(np.uint16).tobytes())
                continue
            strip = in_bytes(strip, mode)
        hashed.update(strip.tobytes())
    return int.from_bytes(hashed.digest()[:8], signed=True)


def in_bytes(flat: Image.Image, mode: Mode) -> Image.Image:
    """A flattened image in `mode`, even if it was deep."""
    if flat.mode != "F":
        return flat
    return flat.point(lambda value: value * (255 / WHITE) + 0.5).convert("L").convert(mode)


def _described(image: Image.Image, root: str, file: str, page: int) -> ImageHeader:
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(f"it has more than {MAX_PIXELS:,} pixels. Shrink it, or take it out.")
    # Asking a PNG that has no EXIF data for it would decode all of it.
    is_turned = "exif" in image.info and image.getexif().get(_TAG.Orientation) in QUARTER_TURNS
    height, width = image.size if is_turned else image.size[::-1]
    has_colour = image.mode not in ("1", "L", "LA", *DEEP_MODES)
    is_jpeg = image.format in ("JPEG", "MPO")
    return ImageHeader(root, file, page, height, width, has_colour, is_jpeg, _caveat(image))


def _is_minor(image: Any) -> bool:
    kind = image.tag_v2.get(_TAG.NewSubfileType, 0) if image.format == "TIFF" else 0
    return bool(kind & _PREVIEW_OR_MASK)


def _caveat(image: Any) -> str | None:
    """What Pillow does to the samples without a word."""
    narrowed = "has more than 8 bits with colour or transparency, and is read at 8"
    if image.format == "TIFF":
        tags = image.tag_v2
        if image.mode in DEEP_MODES:
            is_negative = tags.get(_TAG.PhotometricInterpretation) == 0
            return "stores white as zero, and is read as its negative" if is_negative else None
        if np.max(tags.get(_TAG.SampleFormat, 1)) == 2:
            return "has signed bytes, which are read without their sign"
        return narrowed if np.max(tags.get(_TAG.BitsPerSample, 1)) > 8 else None
    if image.mode in DEEP_MODES:
        is_clear = image.has_transparency_data
        return "has 16 bits and a clear value, which is read as opaque" if is_clear else None
    for codec, _, _, how in image.tile if image.mode != "1" else ():
        if re.search(r";16[BLN]|SGI16", f"{codec}{how}") or ("ppm" in codec and how[-1] > 255):
            return narrowed
    return None


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Bands of rows with their tops, so that no step makes another copy of a large image."""
    n_rows = max(_STRIP_PIXELS // image.width, 1)
    if n_rows >= image.height:
        yield 0, image
        return
    for top in range(0, image.height, n_rows):
        yield top, image.crop((0, top, image.width, min(top + n_rows, image.height)))


def _on_white(image: Image.Image, mode: Mode) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return (image.convert("RGB") if image.mode == "LAB" else image).convert(mode)


def _in_floats(image: Image.Image) -> Image.Image:
    values = np.asarray(image, np.float32) * (WHITE if image.mode == "F" else 1)
    if not 0 <= values.min() <= values.max() <= WHITE:
        raise Unreadable(
            "its values are neither of 16 bits nor floats from 0 to 1, so what is white is not "
            "known. Scale them to one of those ranges."
        )
    return Image.fromarray(values)
