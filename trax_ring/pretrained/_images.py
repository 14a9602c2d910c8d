"""Images as a pretrained model expects them. transformers' processors are the guide."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trax_ring.pretrained._source import Source
from trax_ring.storage.files import PathLike
from trax_ring.support.progress import progress_bar

if TYPE_CHECKING:
    from PIL.Image import Image

_UNCROPPED_FROM = 384  # pixels; larger inputs are squeezed into the square instead
BILINEAR, _BICUBIC = 2, 3


def prepare_images(name: PathLike, images: Sequence[Any]) -> np.ndarray:
    """`[B, H, W, 3]`: images scaled, cropped and normalized as in the training of model `name`.

    Each image is a file, a PIL image or an array of bytes. It is turned upright, and put on white
    where it is transparent.
    """
    if isinstance(images, str | os.PathLike) or not len(images):
        raise ValueError("Give the images as a list, even if there is only one.")
    processor = _Processor.of(Source.find(name))
    bar = progress_bar("Reading images", images)
    arrays = [_prepared(image, index, processor) for index, image in enumerate(bar)]
    if len({array.shape for array in arrays}) > 1:
        raise ValueError(
            f"The images differ in size, and {name} sets do_resize to false. Give them one size."
        )
    return processor.normalized(np.stack(arrays))


@dataclasses.dataclass(frozen=True)
class _Processor:
    """The keys that act on an image in transformers, with its defaults."""

    do_resize: bool = True
    size: Any = _UNCROPPED_FROM
    default_to_square: bool = False
    crop_pct: float = 224 / 256
    resample: int = _BICUBIC
    do_center_crop: bool = False
    crop_size: Any = None
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: Any = 0.5
    image_std: Any = 0.5
    input_data_format: str = "channels_last"
    squeezed_to: tuple[int, ...] = ()

    @classmethod
    def of(cls, source: Source) -> "_Processor":
        """The model's settings. Any that cannot be followed is refused by its name."""
        nested = source.json("processor_config.json").get("image_processor")
        settings = nested or source.json("preprocessor_config.json")
        kind = settings.get("image_processor_type") or settings.get("feature_extractor_type")
        # ViT's squeezes each image into its size, as the model of a saved run expects.
        is_squeezed = str(kind).startswith("ViT") and _height_and_width(settings.get("size"))
        if not (str(kind).startswith("ConvNext") or is_squeezed):
            raise ValueError(
                f"{source.name} has no preprocessor_config.json in the form that ResNets use, only "
                f"{kind}. Scale and normalize the images yourself."
            )
        given = {f.name: settings[f.name] for f in dataclasses.fields(cls) if f.name in settings}
        given = ({"resample": BILINEAR} if is_squeezed else {}) | given
        # A null turns a step off, and leaves a number at its default.
        self = cls(**{k: v for k, v in given.items() if v is not None or k.startswith("do_")})
        refused = {
            "size": self.do_resize and not (is_squeezed or self._edge),
            "default_to_square": self.default_to_square and isinstance(self.size, int),
            "resample": self.resample not in range(6),
            "crop_size": self.do_center_crop and not _height_and_width(self.crop_size),
            "input_data_format": self.input_data_format != "channels_last",
        }
        if key := next(filter(refused.get, refused), None):
            raise ValueError(
                f"{source.name} prepares images with {key}={getattr(self, key)!r}, which is not "
                "supported. Scale and normalize the images yourself."
            )
        return dataclasses.replace(self, squeezed_to=is_squeezed or ())

    def pixels(self, image: "Image") -> np.ndarray:
        """One image, scaled and cropped."""
        if self.do_resize and self.squeezed_to:
            image = image.resize((self.squeezed_to[1], self.squeezed_to[0]), self.resample)
        elif self.do_resize and self._edge >= _UNCROPPED_FROM:
            image = image.resize((self._edge, self._edge), self.resample)
        elif self.do_resize:
            shorter = int(self._edge / self.crop_pct)
            width, height = (shorter * side // min(image.size) for side in image.size)
            image = _centre(image.resize((width, height), self.resample), self._edge, self._edge)
        if self.do_center_crop:
            image = _centre(image, *_height_and_width(self.crop_size))
        return np.asarray(image)

    def normalized(self, pixels: np.ndarray) -> np.ndarray:
        """The model's input, from bytes."""
        batch = pixels.astype(np.float32)
        if self.do_rescale:
            batch *= self.rescale_factor
        if self.do_normalize:
            batch -= np.float32(self.image_mean)
            batch /= np.float32(self.image_std)
        return batch

    @property
    def _edge(self) -> int:
        """The side of the scaled image; zero if `size` has another form."""
        size = self.size.get("shortest_edge") if isinstance(self.size, Mapping) else self.size
        return size if isinstance(size, int) else 0


def _height_and_width(size: Any) -> tuple[int, ...]:
    """Nothing if `size` has another form."""
    match size:
        case int(side):
            return side, side
        case [int(height), int(width)] | {"height": int(height), "width": int(width)}:
            return height, width
    return ()


def _centre(image: "Image", height: int, width: int) -> "Image":
    """What lies outside a smaller image is black."""
    top, left = (image.height - height) // 2, (image.width - width) // 2
    return image.crop((left, top, left + width, top + height))


def _prepared(given: Any, index: int, processor: _Processor) -> np.ndarray:
    from PIL import Image, ImageOps

    from trax_ring.storage import images

    def reduce(flat: Image.Image, caveat: str | None = None) -> np.ndarray:
        # A model that learns from such images adapts to them, but a pretrained one cannot.
        if flat.mode == "F" and (flaw := images.DIM if images.is_dim(flat) else caveat):
            raise images.Unreadable(f"it {flaw}. Scale it to bytes, with 255 for white.")
        return processor.pixels(images.in_bytes(flat, "RGB"))

    if isinstance(given, str | os.PathLike):
        header = images.single(Path(given).expanduser())
        return next(images.read([header], lambda flat: reduce(flat, header.caveat), "RGB"))
    try:
        image = given if isinstance(given, Image.Image) else Image.fromarray(np.asarray(given))
    except TypeError:
        raise ValueError(
            f"Image {index} is an array of {np.asarray(given).dtype} with the shape "
            f"{np.shape(given)}. Give bytes (uint8), as [height, width] or [height, width, 3]."
        ) from None
    try:
        return reduce(images.flattened(ImageOps.exif_transpose(image), "RGB"))
    except images.Unreadable as error:
        raise ValueError(f"Cannot use image {index}: {error}") from None
