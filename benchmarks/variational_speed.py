"""Seconds per epoch of BSC and SSSC, and how they grow with the number of points.

    python benchmarks/variational_speed.py [IMAGE]

The patches come from IMAGE, or else from a photograph that scikit-learn ships.
The times do not include logging.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from trax_ring import variational

EPOCHS = 20


def noisy_patches(image: np.ndarray, per_side: int) -> np.ndarray:
    """All 8x8 patches of a square from the middle, with noise of deviation 25."""
    first = (len(image) - per_side - 7) // 2
    square = image[first : first + per_side + 7, first : first + per_side + 7]
    noisy = np.random.default_rng(0).normal(square, 25)
    return np.lib.stride_tricks.sliding_window_view(noisy, (8, 8)).reshape(-1, 64)


def seconds_per_epoch(model: Any, search: Any, data: np.ndarray) -> float:
    """The mean over the first epochs, after compiling."""
    with tempfile.TemporaryDirectory() as folder:
        conf = variational.ExpConfig(
            output=Path(folder, "log.h5"),
            log_blacklist=["train_states", "train_lpj"],
            init_from_data=True,
            seed=0,
        )
        logs = list(variational.Training(conf, search, model, data).run(EPOCHS))
    return float(np.mean([log.runtime for log in logs[1:]]))


def bsc(data: np.ndarray) -> float:
    search = variational.EVOConfig(30, 10, 1, crossover=False, n_children=2)
    return seconds_per_epoch(variational.BSC(64, 64, pies_init=2 / 64), search, data)


def sssc(data: np.ndarray) -> float:
    search = variational.EVOConfig(15, 5, 1, crossover=False, n_children=2)
    model = variational.SSSC(32, 64, pies_init=2 / 32, precision="float64")
    return seconds_per_epoch(model, search, data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="a grey image, at least 91 pixels square")
    path = parser.parse_args().image
    photo = Image.open(path) if path else Image.fromarray(load_sample_image("china.jpg"))
    image = np.asarray(photo.convert("L"), float)

    data = noisy_patches(image, 84)
    ours = {"BSC": bsc(data), "SSSC": sssc(noisy_patches(image, 15))}
    for name, seconds in ours.items():
        print(f"an epoch of {name}: {1e3 * seconds:.1f} ms")

    print(f"BSC, {len(data)} points: {1e6 * ours['BSC'] / len(data):.1f} µs per point")
    more = np.tile(data, (8, 1))
    print(f"BSC, {len(more)} points: {1e6 * bsc(more) / len(more):.1f} µs per point")


if __name__ == "__main__":
    main()
