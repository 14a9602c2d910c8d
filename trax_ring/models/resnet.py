"""Residual networks for images (He et al., arXiv:1512.03385). The parts of `ResNet` are:

stem/{conv, norm}   head
stage_N/block_M/{layer_K, projection}/{conv, norm}
"""

from collections.abc import Callable, Sequence

import jax.numpy as jnp

from trax_ring import layers as tl
from trax_ring.core.factories import factory

__all__ = ["ResNet", "Resnet50", "WideResnet"]

_BOTTLENECK_RATIO = 4


@factory
def ResNet(
    n_classes: int | None = 1000,
    depths: Sequence[int] = (3, 4, 6, 3),
    widths: Sequence[int] = (256, 512, 1024, 2048),
    d_stem: int = 64,
    bottleneck: bool = True,
    strides_first: bool = False,
    shrinks_first_stage: bool = False,
    mode: str = "train",
) -> tl.Layer:
    """`images [B, H, W, C] -> logits [B, n_classes]`. The defaults are those of ResNet-50.

    Args:
      n_classes: None leaves out the head, and gives the mean features `[B, widths[-1]]`.
      depths: The number of blocks in each stage. Each stage after the first halves the image.
      widths: The number of channels in each stage.
      d_stem: The number of channels before the first stage.
      bottleneck: Whether a block narrows to a quarter around one 3 x 3 convolution, or has two.
      strides_first: Whether a bottleneck strides in its first convolution, not its second.
      shrinks_first_stage: Whether the first stage halves the image too.
    """
    if len(depths) != len(widths):
        raise ValueError(f"Give one width for each depth; got {widths} and {depths}.")

    def convolution(name: str, width: int, size: int, stride: int = 1) -> tl.Layer:
        padding = [(size // 2, size // 2)] * 2
        conv = tl.Conv(width, (size, size), (stride, stride), padding, use_bias=False)
        norm = tl.BatchNorm(momentum=0.9, mode=mode)
        return tl.Serial(tl.Named("conv", conv), tl.Named("norm", norm), name=name)

    def block(name: str, d_input: int, width: int, stride: int) -> tl.Layer:
        shapes = [(width, 3, stride), (width, 3, 1)]
        if bottleneck:
            narrow = width // _BOTTLENECK_RATIO
            first, second = (stride, 1) if strides_first else (1, stride)
            shapes = [(narrow, 1, first), (narrow, 3, second), (width, 1, 1)]
        *inner, last = (convolution(f"layer_{i}", *shape) for i, shape in enumerate(shapes))
        fits = d_input == width and stride == 1
        shortcut = None if fits else convolution("projection", width, 1, stride)
        body = [[layer, tl.Relu()] for layer in inner]
        return tl.Serial(tl.Residual(body, last, shortcut=shortcut), tl.Relu(), name=name)

    def stage(index: int) -> tl.Layer:
        width, d_input = widths[index], [d_stem, *widths][index]
        first = block("block_0", d_input, width, 2 if index or shrinks_first_stage else 1)
        rest = [block(f"block_{i}", width, width, 1) for i in range(1, depths[index])]
        return tl.Serial(first, rest, name=f"stage_{index}")

    return tl.Serial(
        convolution("stem", d_stem, 7, 2),
        tl.Relu(),
        tl.Fn("Pad", lambda x: jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])),
        tl.MaxPool((3, 3), (2, 2)),
        [stage(index) for index in range(len(depths))],
        tl.Mean((1, 2)),
        [] if n_classes is None else tl.Named("head", tl.Dense(n_classes)),
    )


@factory
def Resnet50(
    d_hidden: int = 64,
    n_output_classes: int = 1001,
    mode: str = "train",
    norm: Callable[..., tl.Layer] = tl.BatchNorm,
    non_linearity: Callable[[], tl.Layer] = tl.Relu,
) -> tl.Layer:
    """`[B, 224, 224, C] -> logits`: Trax's ResNet-50, for its checkpoints. Prefer `ResNet`."""

    def normed(width: int, size: int, stride: int = 1) -> list[tl.Layer]:
        padding = "SAME" if size > 1 else "VALID"
        return [tl.Conv(width, (size, size), (stride, stride), padding), norm(mode=mode)]

    def block(width: int, stride: int, projects: bool) -> list[tl.Layer]:
        narrow = [normed(width, 1, stride), non_linearity(), normed(width, 3), non_linearity()]
        shortcut = normed(_BOTTLENECK_RATIO * width, 1, stride) if projects else None
        residual = tl.Residual(narrow, normed(_BOTTLENECK_RATIO * width, 1), shortcut=shortcut)
        return [residual, non_linearity()]

    blocks = [
        block(d_hidden * 2**stage, 2 if stage and not i else 1, projects=not i)
        for stage, depth in enumerate((3, 4, 6, 3))
        for i in range(depth)
    ]
    stem = [tl.ToFloat(), normed(d_hidden, 7, 2), non_linearity(), tl.MaxPool((3, 3), (2, 2))]
    return tl.Serial(stem, blocks, tl.AvgPool((7, 7)), tl.Flatten(), tl.Dense(n_output_classes))


@factory
def WideResnet(
    n_blocks: int = 3,
    widen_factor: int = 1,
    n_output_classes: int = 10,
    bn_momentum: float = 0.9,
    mode: str = "train",
) -> tl.Layer:
    """`[B, 32, 32, C] -> logits`: Trax's wide ResNet (arXiv:1605.07146)."""

    def conv(width: int, stride: int = 1) -> tl.Layer:
        return tl.Conv(width, (3, 3), (stride, stride), "SAME")

    def activated() -> list[tl.Layer]:
        return [tl.BatchNorm(momentum=bn_momentum, mode=mode), tl.Relu()]

    def block(width: int, stride: int = 1) -> list[tl.Layer]:
        return [*activated(), conv(width, stride), *activated(), conv(width)]

    def group(width: int, stride: int) -> list[tl.Layer]:
        first = tl.Residual(block(width, stride), shortcut=[conv(width, stride)])
        return [first, tl.Residual([block(width) for _ in range(n_blocks - 1)])]

    groups = [group(16 * 2**i * widen_factor, 2 if i else 1) for i in range(3)]
    top = [activated(), tl.AvgPool((8, 8)), tl.Flatten(), tl.Dense(n_output_classes)]
    return tl.Serial(tl.ToFloat(), conv(16), groups, top)
