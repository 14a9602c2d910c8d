"""BERT (Devlin et al., arXiv:1810.04805). Its parts have these paths:

embedding   segments   positions   embedding_norm   pooler   head
block_N/attention/{query, key, value, output, norm}
block_N/feed_forward/{up, down, norm}
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import layers as tl
from trax_ring.core.factories import factory
from trax_ring.support.checks import check_choice
from trax_ring.support.types import Array

__all__ = ["BERT"]

_SMALL = tl.RandomNormalInitializer(0.02)


@factory
def BERT(
    vocab_size: int = 30522,
    d_model: int = 768,
    d_ff: int = 3072,
    n_layers: int = 12,
    n_heads: int = 12,
    max_len: int = 512,
    n_segments: int = 2,
    pad_id: int = 0,
    head: str = "hidden",
    n_classes: int = 2,
    takes_segments: bool = False,
    dropout: float = 0.1,
    attention_dropout: float = 0.1,
    head_dropout: float | None = None,
    epsilon: float = 1e-12,
    ff_activation: Callable[[], tl.Layer] = tl.Gelu,
    mode: str = "train",
    *,
    separator_id: int | None = None,
) -> tl.Layer:
    """`tokens [B, L] ->` what `head` says: an encoder in which each token sees all but padding.

    Args:
      pad_id: The token that pads a row on the right.
      head: "hidden" gives the last hidden states `[B, L, d_model]`. The others give logits:
        "sequence" `[B, n_classes]`, "token" `[B, L, n_classes]` and "masked" `[B, L, vocab_size]`.
      takes_segments: Whether a second input `[B, L]` says which text of a pair each token is in.
      head_dropout: The dropout before a classifier, if it is not `dropout`.
      separator_id: The token that ends each text of a pair. If it is given, a call outside `jit`
        refuses a pair that comes without its segments.
    """
    check_choice("head", head, ("hidden", "sequence", "token", "masked"))
    mode = "eval" if mode == "predict" else mode

    def norm(name: str = "norm") -> tl.Layer:
        return tl.Named(name, tl.LayerNorm(epsilon=epsilon))

    def normed_residual(name: str, layer: tl.Layer) -> tl.Layer:
        return tl.Serial(tl.Residual(layer, tl.Dropout(dropout, mode=mode)), norm(), name=name)

    def block(index: int) -> tl.Layer:
        """`x, mask -> x, mask`"""
        return tl.Serial(
            normed_residual("attention", tl.Attention(d_model, n_heads, attention_dropout, mode)),
            normed_residual("feed_forward", tl.DenseFeedForward(d_model, d_ff, ff_activation)),
            name=f"block_{index}",
        )

    def one_segment(tokens: Array) -> tuple[Array, Array]:
        if separator_id is not None and not isinstance(tokens, jax.core.Tracer):
            _refuse_pairs(np.asarray(tokens), pad_id, separator_id)
        return tokens, jnp.zeros_like(tokens)

    def table(name: str, n_rows: int) -> tl.Layer:
        return tl.Named(name, tl.Embedding(n_rows, d_model, kernel_initializer=_SMALL))

    embedding = table("embedding", vocab_size)
    top: list[tl.Layer] = []
    if head == "sequence":
        first = tl.Fn("FirstToken", lambda x: x[:, 0])
        top += [first, tl.Named("pooler", tl.Dense(d_model, _SMALL)), tl.Tanh()]
    if head in ("sequence", "token"):
        rate = dropout if head_dropout is None else head_dropout
        top += [tl.Dropout(rate, mode=mode), tl.Named("head", tl.Dense(n_classes, _SMALL))]
    if head == "masked":
        transform = [tl.Named("transform", tl.Dense(d_model)), ff_activation(), norm()]
        bias = tl.Named("bias", tl.Weights(tl.RandomNormalInitializer(0.0), (vocab_size,)))
        top += [tl.Serial(transform, tl.Unembedding(embedding), bias, tl.Add(), name="head")]

    return tl.Serial(
        [] if takes_segments else tl.Fn("OneSegment", one_segment, n_out=2),
        tl.Select([0, 1, 0]),
        tl.Parallel(embedding, table("segments", n_segments), tl.PaddingMask(pad_id)),
        tl.Add(),
        tl.Named("positions", tl.PositionalEncoding(max_len, mode=mode)),
        norm("embedding_norm"),
        tl.Dropout(dropout, mode=mode),
        [block(index) for index in range(n_layers)],
        tl.Select([0], n_in=2),
        top,
    )


def _refuse_pairs(rows: np.ndarray, pad_id: int, separator_id: int) -> None:
    for number, row in enumerate(rows):
        is_separator = row[row != pad_id] == separator_id
        if is_separator.sum() == 2 and is_separator[-1]:
            raise ValueError(
                f"Row {number} is a pair of texts, whose score would be wrong without its "
                "segments. Load the model with takes_segments=True, and give it what "
                "tokenizer.batch_pairs gives. For one text that spells out a separator, give "
                "segments of zeros."
            )
