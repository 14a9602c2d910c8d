"""Plots of a run: its free energy and its dictionary."""

import math
from typing import TYPE_CHECKING

import h5py
import numpy as np

from trax_ring.storage.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_free_energy(log_file: PathLike) -> "Figure":
    """The free energy per point over the epochs of a log, ours or TVO's."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    with h5py.File(log_file, "r") as log:
        first = -int(log["exp_config/warmup_Esteps"][()]) if "exp_config" in log else 0
        curves = {
            name: log[f"{name}_F"][:] for name in ("train", "valid", "test") if f"{name}_F" in log
        }
    if not curves:
        raise ValueError(f"{log_file} holds no free energy: no train_F, valid_F or test_F.")
    for name, F in curves.items():
        axes.plot(first + np.arange(len(F)), F, label=f"{name}: {F[-1]:.3f}")
    axes.set(xlabel="epoch", ylabel="free energy per point")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def plot_dictionary(W: np.ndarray, shape: tuple[int, int] | None = None) -> "Figure":
    """The columns of `W` `[D, H]` as tiles of `shape`: by default square, or else one row high."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    side = math.isqrt(len(W))
    height, width = shape or ((side, side) if side**2 == len(W) else (1, len(W)))
    n_tiles = W.shape[1]
    n_columns = 1 if height == 1 else min(max(math.isqrt(n_tiles), 8), n_tiles)
    n_rows = -(-n_tiles // n_columns)
    zoom = max(24 // width, 1)  # so that the lines between tiles are thinner than a pixel
    tiles = np.kron(W.T.reshape(n_tiles, height, width), np.ones((zoom, zoom)))
    gaps = [(0, n_rows * n_columns - n_tiles), (0, 1), (0, 1)]
    tiles = np.pad(tiles, gaps, constant_values=np.nan)
    sheet = np.block([list(row) for row in np.split(tiles, n_rows)])
    sheet = np.pad(sheet, [(1, 0), (1, 0)], constant_values=np.nan)

    figure = Figure(
        figsize=(7, min(0.8 + 6 * len(sheet) / sheet.shape[1], 8)), layout="constrained"
    )
    axes = figure.subplots()
    limit = np.abs(W).max()
    colours = colormaps["RdBu_r"].with_extremes(bad="0.35")
    figure.colorbar(axes.imshow(sheet, colours, vmin=-limit, vmax=limit, interpolation="nearest"))
    axes.set_axis_off()
    return figure
