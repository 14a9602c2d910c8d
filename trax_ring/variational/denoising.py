"""Denoising and inpainting with a dictionary that is learnt from the damaged image itself."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trax_ring.core.products import full_precision
from trax_ring.support.checks import check_counts
from trax_ring.support.progress import progress_bar
from trax_ring.train.rules.variational_em import VariationalEM
from trax_ring.variational import grouping
from trax_ring.variational.runs import WholeData, em_run, weights_after
from trax_ring.variational.searches import PursuitConfig
from trax_ring.variational.sssc import FEW_UNITS, SSSC, FewUnitsSSSC

MOST_PIXELS = 2**24
_NOISE_MARGIN = 1.1
_PIXELS_PER_ATOM = 128
_PLENTY_OF_PATCHES = 2**19
_PATCHES_PER_CALL = 512
_WARM_UP = 3
_SPREAD = 50.0
"""The deviation that images are scaled to, so that the models' absolute floors do not matter."""
_FAINT = 1.0
"""The variance, at that scale, below which noise is not worth refining."""
_LEARNING = PursuitConfig(n_states=6, n_parents=2, n_children=3, max_active=FEW_UNITS)
_CODING = PursuitConfig(
    n_states=12, n_parents=2, n_children=4, n_generations=12, max_active=FEW_UNITS
)


class Denoised(NamedTuple):
    """The result of `denoise`, in the units of the image."""

    image: np.ndarray
    """Float64 of the input's shape, not clipped."""
    noise_std: float
    """The estimated deviation of the noise that was removed."""
    dictionary: np.ndarray
    """`[channels * patch_size², n_atoms]`; without columns for an image of one colour."""


def denoise(
    image: Any,
    missing: Any = None,
    *,
    patch_size: int = 8,
    n_atoms: int | None = None,
    epochs: int = 30,
    n_patches: int = 30_000,
    refinements: int = 8,
    seed: int = 0,
) -> Denoised:
    """Removes white noise of unknown strength from an image, and fills in its missing pixels.

    Spike-and-slab sparse coding is fitted to patches of the image, less their means. Every patch
    is then replaced by its posterior mean, and the overlaps are averaged. That estimate is refined
    with a low-rank model for each group of similar patches.

    Args:
      image: `[height, width]` or `[height, width, channels]`, in any units. NaN is missing.
      missing: `[height, width]`, true where a pixel is to be filled in.
      patch_size: The side of a patch, in pixels.
      n_atoms: The size of the dictionary. By default 256, or fewer for an image so small that
        they would learn its noise.
      epochs: EM iterations.
      n_patches: The most patches to learn from.
      refinements: Rounds of refining. They are left out where pixels are missing.
      seed: Fixes the result.
    """
    check_counts(4, patch_size=patch_size, n_atoms=n_atoms)
    check_counts(epochs=epochs, n_patches=n_patches)
    check_counts(0, refinements=refinements)
    pixels = _checked(image, missing, patch_size)
    filled = _roughly_filled(pixels)
    scale = np.sqrt(np.nanvar(pixels, axis=(0, 1)).mean()) / _SPREAD
    if scale <= 1e-14 * np.abs(filled).max():
        return Denoised(
            filled.reshape(np.shape(image)), 0.0, np.zeros((pixels.shape[2] * patch_size**2, 0))
        )

    patches = _Patches(pixels / scale, filled / scale, patch_size)
    n_atoms = n_atoms or min(max(pixels[..., 0].size // _PIXELS_PER_ATOM, 16), 256)
    generator = np.random.default_rng(seed)
    chosen = generator.choice(len(patches), min(n_patches, len(patches)), replace=False)
    model = _learnt(patches, chosen, n_atoms, epochs, generator)
    restored = _restored(patches, model, seed) * scale
    noise = min(_noise_variance(patches, chosen), float(model.theta["sigma2"][0])) * scale**2
    restored = _with_unexplained_detail(restored, pixels, noise)
    if patches.observed_share == 1 and noise > _FAINT * scale**2:
        restored = grouping.refined(pixels, restored, math.sqrt(noise), patch_size - 1, refinements)
    return Denoised(restored.reshape(np.shape(image)), math.sqrt(noise), model.theta["W"] * scale)


class _Patches:
    """Overlapping patches that cover an image, cut out when they are needed.

    A large image gets a patch at every second to fourth pixel only, which saves most of the time.
    """

    def __init__(self, pixels: np.ndarray, filled: np.ndarray, size: int) -> None:
        self.image_shape, self.size = pixels.shape, size
        self.observed_share = float(np.isfinite(pixels).mean())
        self._windows, self._filled = (
            sliding_window_view(image, (size, size), axis=(0, 1)) for image in (pixels, filled)
        )
        n_places = self._windows.shape[:2]
        stride = min(math.ceil(math.sqrt(math.prod(n_places) / _PLENTY_OF_PATCHES)), size // 2)
        self._rows, self._columns = (np.union1d(np.arange(0, n, stride), n - 1) for n in n_places)

    def __len__(self) -> int:
        return len(self._rows) * len(self._columns)

    def corners(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of these patches' first pixels."""
        row, column = np.divmod(numbers, len(self._columns))
        return self._rows[row], self._columns[column]

    def means(self, numbers: np.ndarray) -> np.ndarray:
        """`[N, channels, 1, 1]`"""
        return self._filled[self.corners(numbers)].mean(axis=(2, 3), keepdims=True)

    def centred(self, numbers: np.ndarray, filled: bool = False) -> np.ndarray:
        """`[N, channels * size * size]`, with NaN where pixels are missing unless `filled`."""
        windows = (self._filled if filled else self._windows)[self.corners(numbers)]
        return (windows - self.means(numbers)).reshape(len(numbers), -1)


def _learnt(
    patches: _Patches, chosen: np.ndarray, n_atoms: int, epochs: int, generator: Any
) -> SSSC:
    data = patches.centred(chosen)
    starts = _starts(patches.centred(chosen, filled=True), n_atoms, generator)
    model = FewUnitsSSSC(n_atoms, data.shape[1], observed_share=patches.observed_share, **starts)
    rule = VariationalEM(_LEARNING, warmup_steps=_WARM_UP)
    run = em_run(model, rule, WholeData(data), callbacks=(), loggers=[])
    with run.open(seed=int(generator.integers(2**31))):
        model.weights = weights_after(run, _WARM_UP + epochs)  # the last finite ones will do
    return model


def _starts(data: np.ndarray, n_atoms: int, generator: Any) -> dict[str, Any]:
    """Atoms are random patches with structure, cleaned by shrinking their principal components."""
    variances, directions = np.linalg.eigh(data.T @ data / len(data))
    noise = max(float(np.quantile(variances, 0.3)), 0.01)
    shrinkage = np.maximum(1 - noise / np.maximum(variances, 1e-12), 1e-3)
    cleaned = (data @ directions * shrinkage) @ directions.T
    cleaned += 1e-3 * generator.normal(size=cleaned.shape)  # no two atoms alike, and none zero
    lengths = np.linalg.norm(cleaned, axis=1)
    picked = generator.choice(len(data), n_atoms, len(data) < n_atoms, lengths / lengths.sum())
    W = (cleaned[picked] / lengths[picked, None]).T * np.sqrt(np.mean(lengths**2))
    return {"W_init": W, "sigma2_init": noise, "mus_init": 0.0, "pies_init": 2 / n_atoms}


def _restored(patches: _Patches, model: SSSC, seed: int) -> np.ndarray:
    """The average, at each pixel, of the posterior means of the patches that cover it."""
    total, count = np.zeros(patches.image_shape), np.zeros((*patches.image_shape[:2], 1))
    key, has_missing = jax.random.key(seed), patches.observed_share < 1
    states = _CODING.initial_states(model, _PATCHES_PER_CALL, key)
    with progress_bar("Restoring", total=len(patches), unit="patch") as bar:
        for start in range(0, len(patches), _PATCHES_PER_CALL):
            numbers = np.arange(start, min(start + _PATCHES_PER_CALL, len(patches)))
            data = patches.centred(np.resize(numbers, _PATCHES_PER_CALL))
            with jax.enable_x64():
                coded = _coded(model, has_missing, model.weights, data, states, key, start)
            shape = len(numbers), -1, patches.size, patches.size
            estimates = np.asarray(coded)[: len(numbers)].reshape(shape) + patches.means(numbers)
            rows, columns = patches.corners(numbers)
            for down, right in itertools.product(range(patches.size), repeat=2):
                total[rows + down, columns + right] += estimates[:, :, down, right]
                count[rows + down, columns + right] += 1
            bar.update(len(numbers))
    return total / count


@functools.partial(jax.jit, static_argnums=(0, 1))
@full_precision()
def _coded(
    model: SSSC, has_missing: bool, weights: Any, data: Any, states: Any, key: Any, start: Any
) -> jax.Array:
    joint = model.joint(weights, (), data, has_missing)
    keys = jax.random.split(jax.random.fold_in(key, start), len(data))
    states, lpj, _ = _CODING.improve(joint, states, joint.lpj(states), keys)
    return joint.mean(states, jax.nn.softmax(lpj))


def _noise_variance(patches: _Patches, chosen: np.ndarray) -> float:
    """The mean of the patches' smallest principal variances, as many as look like noise alone.

    Those spread evenly about their mean, whereas structure makes the mean exceed the median.
    """
    data = patches.centred(chosen, filled=True)
    if len(data) < 4 * data.shape[1]:
        return math.inf  # too few patches to tell
    # Centring leaves one direction per channel without variance.
    variances = np.linalg.eigvalsh(data.T @ data / len(data))[patches.image_shape[2] :]
    while len(variances) > 1 and variances.mean() > np.median(variances):
        variances = variances[:-1]
    return max(float(variances.mean()), 0.0) / patches.observed_share


def _with_unexplained_detail(restored: np.ndarray, pixels: np.ndarray, noise: float) -> np.ndarray:
    """Puts back the share of the residual that is clearly more than noise, as in a clean image."""
    residual = pixels - restored
    power = np.nanmean(np.square(residual))
    if power <= _NOISE_MARGIN * noise:
        return restored
    return restored + (1 - _NOISE_MARGIN * noise / power) * np.nan_to_num(residual)


def _checked(image: Any, missing: Any, patch_size: int) -> np.ndarray:
    """`[height, width, channels]` of float64, with NaN for what is missing."""
    shape = np.shape(image)
    if len(shape) not in (2, 3) or (len(shape) == 3 and not 1 <= shape[2] <= 4):
        raise ValueError(
            f"An image is [height, width] or [height, width, up to 4 channels]; got {shape}."
        )
    check_size(shape[0], shape[1], patch_size)
    pixels = np.array(image, np.float64).reshape(*shape[:2], -1)
    if missing is not None:
        if np.shape(missing) != shape[:2]:
            raise ValueError(
                f"The mask has the height and width {np.shape(missing)}, but the image has "
                f"{shape[:2]}."
            )
        pixels[np.asarray(missing, bool)] = np.nan
    if np.isinf(pixels).any():
        raise ValueError("The image has infinite values. Mark what is missing with NaN or a mask.")
    if np.isnan(pixels).all(axis=(0, 1)).any():
        raise ValueError("Every pixel is missing. A mask is white where pixels are to be filled.")
    return pixels


def check_size(height: int, width: int, patch_size: int) -> None:
    """Raises ValueError for an image that is too small or too large to denoise."""
    if min(height, width) < patch_size:
        raise ValueError(
            f"The image has {width}x{height} pixels, and a patch needs {patch_size}x{patch_size}."
        )
    if height * width > MOST_PIXELS:
        raise ValueError(
            f"The image has {width}x{height} pixels, over the limit of {MOST_PIXELS:,}. "
            "Cut it into tiles."
        )


def _roughly_filled(pixels: np.ndarray) -> np.ndarray:
    """Missing values replaced by local means, over as wide an area as it takes to find any."""
    is_missing = np.isnan(pixels)
    if not is_missing.any():
        return pixels
    from scipy import ndimage

    def blurred(values: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(values, 1.0, axes=(0, 1))

    weights = blurred((~is_missing).astype(float))
    local = blurred(np.nan_to_num(pixels)) / np.where(weights > 0, weights, np.nan)
    if np.isnan(local).any():
        coarse = _roughly_filled(local[::2, ::2]).repeat(2, axis=0).repeat(2, axis=1)
        local = np.where(np.isnan(local), coarse[: len(local), : local.shape[1]], local)
    return np.where(is_missing, local, pixels)
