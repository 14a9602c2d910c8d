"""Convolutions, GroupNorm, Upsample and AdamW beside PyTorch's: errors and processor time.

python benchmarks/layers_torch.py PYTHON_WITH_TORCH

That Python runs this file too, so each side imports its library only when it starts.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# Our code, PyTorch's, and the shape of our input.
AGREEMENT = [
    ("Conv(6, (3,), 2, 2, dilation=2, groups=2)", "Conv1d(4, 6, 3, 2, 2, 2, 2)", (2, 11, 4)),
    ("Conv(6, (3, 2), (2, 1), (1, 0))", "Conv2d(4, 6, (3, 2), (2, 1), (1, 0))", (2, 7, 8, 4)),
    ("Conv(8, (3, 3), 2, 1, groups=4)", "Conv2d(4, 8, 3, 2, 1, groups=4)", (2, 7, 8, 4)),
    ("Conv(4, (3, 3), 1, 'SAME', groups=4)", "Conv2d(4, 4, 3, 1, 'same', groups=4)", (2, 7, 8, 4)),
    ("Conv(6, (2, 3, 2), dilation=2)", "Conv3d(4, 6, (2, 3, 2), dilation=2)", (2, 5, 6, 7, 4)),
    (
        "CausalConv(6, 3, dilation=4)",
        "Sequential(ZeroPad1d((8, 0)), Conv1d(4, 6, 3, dilation=4))",
        (2, 11, 4),
    ),
    ("ConvTranspose(6, (4, 4), 2, 'SAME')", "ConvTranspose2d(4, 6, 4, 2, 1)", (2, 5, 6, 4)),
    ("ConvTranspose(6, (2, 2), 2)", "ConvTranspose2d(4, 6, 2, 2)", (2, 5, 6, 4)),
    (
        "ConvTranspose(6, (3, 2), (2, 3), (1, 2), (2, 1), output_padding=(1, 2), groups=2)",
        "ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 2), (1, 2), 2, dilation=(2, 1))",
        (2, 5, 6, 4),
    ),
    ("ConvTranspose(4, (5,), 3, 1, groups=4)", "ConvTranspose1d(4, 4, 5, 3, 1, 0, 4)", (2, 7, 4)),
    ("ConvTranspose(6, (3, 3, 3), 2, 1)", "ConvTranspose3d(4, 6, 3, 2, 1)", (2, 3, 4, 5, 4)),
    ("Upsample((2, 3))", "Upsample(scale_factor=(2, 3))", (2, 5, 6, 4)),
    ("Upsample(3, 'linear')", "Upsample(scale_factor=3, mode='linear')", (2, 5, 4)),
    ("Upsample(2, 'linear')", "Upsample(scale_factor=2, mode='bilinear')", (2, 5, 6, 4)),
    ("Upsample(4, 'linear')", "Upsample(scale_factor=4, mode='trilinear')", (2, 1, 3, 4, 4)),
    ("GroupNorm(2)", "GroupNorm(2, 6)", (2, 5, 6, 6)),
    ("GroupNorm(2)", "GroupNorm(2, 8)", (3, 8)),
]

SPEED = [
    ("Conv(64, (3, 3), 1, 1)", "Conv2d(64, 64, 3, 1, 1)", (16, 32, 32, 64)),
    ("Conv(128, (4, 4), 2, 1)", "Conv2d(64, 128, 4, 2, 1)", (32, 32, 32, 64)),
    ("Conv(32, (3, 3, 3), 1, 1)", "Conv3d(16, 32, 3, 1, 1)", (2, 24, 24, 24, 16)),
    ("Conv1d(64, 3, dilation=8)", "Conv1d(64, 64, 3, dilation=8)", (32, 512, 64)),
    ("ConvTranspose(256, (4, 4))", "ConvTranspose2d(100, 256, 4)", (64, 1, 1, 100)),
    ("ConvTranspose(128, (4, 4), 2, 1)", "ConvTranspose2d(256, 128, 4, 2, 1)", (32, 8, 8, 256)),
    ("ConvTranspose(3, (4, 4), 2, 1)", "ConvTranspose2d(64, 3, 4, 2, 1)", (32, 32, 32, 64)),
    ("ConvTranspose(64, (2, 2), 2)", "ConvTranspose2d(128, 64, 2, 2)", (8, 32, 32, 128)),
    ("Conv(128, (3, 3), 1, 1, groups=8)", "Conv2d(128, 128, 3, 1, 1, 1, 8)", (16, 28, 28, 128)),
    ("Conv(128, (3, 3), 1, 1, groups=32)", "Conv2d(128, 128, 3, 1, 1, 1, 32)", (16, 28, 28, 128)),
    ("Conv(144, (3, 3), 1, 1, groups=144)", "Conv2d(144, 144, 3, 1, 1, 1, 144)", (16, 28, 28, 144)),
    ("Conv(144, (3, 3), 2, 1, groups=144)", "Conv2d(144, 144, 3, 2, 1, 1, 144)", (16, 28, 28, 144)),
    ("Conv(96, (7, 7), 1, 3, groups=96)", "Conv2d(96, 96, 7, 1, 3, 1, 96)", (16, 28, 28, 96)),
    ("GroupNorm(8)", "GroupNorm(8, 64)", (16, 32, 32, 64)),
    ("Upsample()", "Upsample(scale_factor=2)", (16, 32, 32, 64)),
    ("Upsample(2, 'linear')", "Upsample(scale_factor=2, mode='bilinear')", (16, 32, 32, 64)),
]

GRADIENTS = np.random.default_rng(0).normal(size=(200, 50)).astype(np.float32)


def milliseconds(job: Callable[[], object]) -> float:
    """The least processor time of a few runs, summed over threads."""

    def once() -> float:
        start = time.process_time()
        job()
        return time.process_time() - start

    return 1000 * min(once() for _ in range(5))


def run_torch(folder: Path) -> None:
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)

    def results(code: str, shape: tuple[int, ...]) -> dict[str, Any]:
        module = eval(code, vars(torch.nn))
        weights = [w.requires_grad_(False).uniform_(-0.5, 0.5) for w in module.parameters()]
        x = torch.randn(shape).movedim(-1, 1).contiguous()
        given = [each.requires_grad_() for each in (x, *weights)]
        y = module(x)
        mix = torch.randn(y.shape) / y[:, 0].numel() ** 0.5
        gradients = torch.autograd.grad(y, given, mix)
        arrays = [each.detach().numpy() for each in (y, mix, *given, *gradients)]
        spent = milliseconds(lambda: torch.autograd.grad(module(x), given, mix))
        return {"milliseconds": spent} | {f"arr_{i}": array for i, array in enumerate(arrays)}

    for i, (_, code, shape) in enumerate(AGREEMENT + SPEED):
        np.savez(folder / f"{i}.npz", **results(code, shape))
    weights = torch.ones(50, requires_grad=True)
    optimizer = torch.optim.AdamW([weights])
    for gradient in GRADIENTS:
        weights.grad = torch.tensor(gradient)
        optimizer.step()
    np.save(folder / "adamw.npy", weights.detach().numpy())


def as_ours(arrays: list[np.ndarray], is_transposed: bool) -> tuple[np.ndarray, ...]:
    """PyTorch's input and weights, or their gradients, laid out as the docstrings say."""
    x, *weights = arrays
    if is_transposed:
        weight, bias = weights
        w = np.concatenate(np.split(weight, len(bias) // weight.shape[1]), axis=1)
        weights[0] = np.moveaxis(np.flip(w, range(2, w.ndim)), (0, 1), (-2, -1))
    elif weights and weights[0].ndim > 1:
        weights[0] = np.moveaxis(weights[0], (0, 1), (-1, -2))
    return np.moveaxis(x, 1, -1), *weights


def compare(code: str, file: Path) -> tuple[float, float, float, float]:
    """The largest errors of the outputs and of the gradients, and both sides' times."""
    import jax

    from trax_ring import layers as tl

    layer, stored = eval(code, vars(tl)), dict(np.load(file))
    theirs, y, mix, *arrays = stored.values()
    given, gradients = (
        as_ours(half, "Transpose" in code)
        for half in (arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :])
    )

    @jax.jit
    def run(given: tuple[jax.Array, ...], mix: jax.Array) -> tuple[jax.Array, ...]:
        outputs, back = jax.vjp(lambda x, *w: layer.pure_fn(x, w, (), None)[0], *given)
        return outputs, *back(mix)

    inputs = jax.device_put((given, np.moveaxis(mix, 1, -1)))
    pairs = zip(run(*inputs), (np.moveaxis(y, 1, -1), *gradients), strict=True)
    first, *others = (np.abs(a - b).max() for a, b in pairs)
    return first, max(others), milliseconds(lambda: jax.block_until_ready(run(*inputs))), theirs


def adamw_error(file: Path) -> float:
    from trax_ring import optimizers

    optimizer, weights = optimizers.AdamW(), [np.ones(50, np.float32)]
    slots, settings = optimizer.tree_init(weights)
    for step, gradient in enumerate(GRADIENTS):
        weights, slots, _ = optimizer.tree_update(step, [gradient], weights, slots, settings)
    return np.abs(weights[0] - np.load(file)).max()


def main(python: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([python, __file__, "--torch", folder], check=True)
        print("largest error of outputs, of gradients")
        for i, (code, _, _) in enumerate(AGREEMENT):
            outputs, gradients, _, _ = compare(code, Path(folder, f"{i}.npz"))
            print(f"{outputs:8.1e} {gradients:8.1e}  {code}")
        error = adamw_error(Path(folder, "adamw.npy"))
        print(f"{error:8.1e} {'':8}  AdamW, after {len(GRADIENTS)} steps")
        print("ms of processor time for outputs and gradients: ours, PyTorch's")
        for i, (code, _, shape) in enumerate(SPEED, len(AGREEMENT)):
            _, _, ours, theirs = compare(code, Path(folder, f"{i}.npz"))
            print(f"{ours:8.0f} {theirs:8.0f}  {code} on {shape}")


if __name__ == "__main__":
    if sys.argv[1] == "--torch":
        run_torch(Path(sys.argv[2]))
    else:
        main(sys.argv[1])
