"""Images as arrays of one shape, which are decoded when they are needed."""

import dataclasses
import functools
import tempfile
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from trax_ring.storage import images
from trax_ring.storage.images import WHITE, ImageHeader
from trax_ring.storage.ledger import Ledger
from trax_ring.support.progress import progress_bar

_CACHE_BYTES = 2**31


class Reader:
    """Gives images by their indices, upright and resized, with values from 0 to 1.

    With `cached`, it keeps the resized ones in a temporary file, so that each is decoded once.
    The ledger gets what only decoding shows.
    """

    def __init__(
        self,
        headers: Sequence[ImageHeader],
        shape: Sequence[int],
        ledger: Ledger,
        cached: bool = False,
    ) -> None:
        self._headers, self._shape, self._ledger = headers, tuple(shape), ledger
        self._mode: images.Mode = "RGB" if shape[2] == 3 else "L"
        self._least_side = 2 * max(shape[:2])
        self._n_bytes = 2 * int(np.prod(shape))
        self._is_cached = np.zeros(len(headers), bool)
        self._capacity = _CACHE_BYTES // self._n_bytes if cached else 0
        self._cache = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._cache.close)
        self._dim: set[int] = set()

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        batch = np.empty((len(indices), *self._shape), np.uint16)
        is_cached = self._is_cached[indices]
        for place in np.flatnonzero(is_cached).tolist():
            self._cache.seek(int(indices[place]) * self._n_bytes)
            self._cache.readinto(batch[place].data)
        decoded = self._decoded(indices[~is_cached].tolist(), digests=False)
        for place, (values, _) in zip(np.flatnonzero(~is_cached).tolist(), decoded, strict=True):
            batch[place] = values
        return batch / np.float32(WHITE)

    def digests(self) -> np.ndarray:
        """Decodes all images. Returns a number for each, which only its duplicates share."""
        decoded = self._decoded(range(len(self._headers)), digests=True)
        bar = progress_bar("Reading images", decoded, total=len(self._headers))
        digests = np.fromiter((digest for _, digest in bar), np.int64)
        # A large JPEG was shrunk in decoding, which its duplicate in another format was not.
        sizes = {_sides(header) for header in self._headers if not header.is_jpeg}
        again = [
            index
            for index, header in enumerate(self._headers)
            if header.is_jpeg
            and _sides(header) in sizes
            and _sides(header)[0] >= 2 * self._least_side
        ]
        digest = functools.partial(images.digest, mode=self._mode)
        in_full = images.read([self._headers[index] for index in again], digest, self._mode)
        digests[again] = list(progress_bar("Looking for duplicates", in_full, total=len(again)))
        return digests

    def _decoded(self, indices: Sequence[int], digests: bool) -> Iterator[tuple[np.ndarray, int]]:
        def reduce(flat: Image.Image) -> tuple[np.ndarray, int, bool]:
            small, values = images.resized(flat, *self._shape[:2]), np.empty(self._shape, np.uint16)
            values[:] = small if small.dtype == np.uint16 else small * np.uint16(WHITE // 255)
            return values, images.digest(flat, self._mode) if digests else 0, images.is_dim(flat)

        headers = [self._headers[index] for index in indices]
        results = images.read(headers, reduce, self._mode, self._least_side)
        for index, (values, digest, is_dim) in zip(indices, results, strict=True):
            if is_dim and index not in self._dim:
                self._dim.add(index)
                self._ledger.remark(images.DIM, self._headers[index].name)
            if index < self._capacity:
                self._cache.seek(index * self._n_bytes)
                self._is_cached[index] = self._cache.write(values.data) == self._n_bytes
            yield values, digest


@dataclasses.dataclass(frozen=True)
class Jitter:
    """Moves an image by up to `shift` of its size, and with `flip` mirrors every second one."""

    shift: float
    flip: bool

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        *moves, coin = rng.uniform(-1, 1, 3)
        for axis, move in enumerate(moves):
            size = image.shape[axis]
            image = image.take(np.arange(size) + round(move * self.shift * size), axis, mode="clip")
        return image[:, ::-1] if self.flip and coin > 0 else image


def _sides(header: ImageHeader) -> tuple[int, ...]:
    return tuple(sorted((header.height, header.width)))
