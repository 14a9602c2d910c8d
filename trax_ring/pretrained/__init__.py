"""Pretrained models from the Hugging Face hub or a folder, as plain layers."""

from trax_ring.pretrained._images import prepare_images
from trax_ring.pretrained._loading import base_of_run, build, labels, load
from trax_ring.pretrained._saving import save
from trax_ring.pretrained._source import pinned
from trax_ring.pretrained._tokenizer import tokenizer

__all__ = [
    "base_of_run",
    "build",
    "labels",
    "load",
    "pinned",
    "prepare_images",
    "save",
    "tokenizer",
]
