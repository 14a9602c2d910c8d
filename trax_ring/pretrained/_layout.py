"""Which of a model's arrays make up each tensor of a safetensors file, and how."""

from typing import NamedTuple

import numpy as np

from trax_ring import layers as tl
from trax_ring.core import paths
from trax_ring.core.info import weight_names
from trax_ring.pretrained._families import Family

_LAST_WORDS = {
    "kernel": "weight",
    "scale": "weight",
    "embedding": "weight",
    "bias": "bias",
    "weights": "bias",
    "state/0": "running_mean",
    "state/1": "running_var",
}


class Tensor(NamedTuple):
    """Arrays by path, joined along their last axis, whose axes are then put in another order."""

    leaves: dict[str, paths.Leaf]
    axes: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in the file."""
        *leading, last = np.shape(next(iter(self.leaves.values())).array)
        joined = (*leading, last * len(self.leaves))
        return tuple(joined[axis] for axis in self.axes)

    def joined(self) -> np.ndarray:
        """The tensor."""
        whole = np.concatenate([leaf.array for leaf in self.leaves.values()], -1)
        return np.ascontiguousarray(
            whole.reshape(whole.shape[-len(self.axes) :]).transpose(self.axes)
        )

    def split(self, tensor: np.ndarray) -> dict[str, np.ndarray]:
        """Undoes `joined`."""
        parts = np.split(tensor.transpose(np.argsort(self.axes)), len(self.leaves), -1)
        return {
            path: np.ascontiguousarray(part, leaf.array.dtype).reshape(leaf.array.shape)
            for (path, leaf), part in zip(self.leaves.items(), parts, strict=True)
        }


def tensors_of(model: tl.Layer, family: Family, prefix: str) -> dict[str, Tensor]:
    """The tensors of a model by name."""
    first: dict[paths.Leaf, str] = {}
    for path, leaf in (paths.leaves(model) | paths.leaves(model, "state")).items():
        if leaf.name in _LAST_WORDS and weight_names(leaf.owner):
            first.setdefault(leaf, path)
    tensors: dict[str, Tensor] = {}
    for leaf, path in first.items():
        layer = path.removesuffix(f"/{leaf.name}")
        name = f"{family.tensor_of(layer).replace('~', prefix)}.{_LAST_WORDS[leaf.name]}"
        axes: tuple[int, ...] = (0, 1) if leaf.name in ("kernel", "embedding") else (-1,)
        if isinstance(leaf.owner, tl.Conv):
            axes = (3, 2, 0, 1)
        elif leaf.name == "kernel" and (family.transposes or layer == "head"):
            axes = (1, 0)
        tensors.setdefault(name, Tensor({}, axes)).leaves[path] = leaf
    return tensors
