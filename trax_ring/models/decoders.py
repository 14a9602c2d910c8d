"""The decoder-only language models that most pretrained weights are for.

They map `tokens [B, L]` to `logits [B, L, vocab_size]`. Unlike `TransformerLM` they do not shift
their input: the logits at a position are for the token after it. Their parts have these paths:

    embedding   positions   final_norm   head
    block_N/attention/{norm, query, key, value, output}
    block_N/feed_forward/{norm, gate, up, down}
"""

from collections.abc import Callable, Sequence

from trax_ring import layers as tl
from trax_ring.core.factories import factory

__all__ = ["GPT2", "Llama"]

_SMALL_ROWS = tl.RandomNormalInitializer(0.02)  # a tied table of unit rows gives huge first logits


@factory
def GPT2(
    vocab_size: int = 50257,
    d_model: int = 768,
    d_ff: int | None = None,
    n_layers: int = 12,
    n_heads: int = 12,
    max_len: int = 1024,
    dropout: float = 0.1,
    attention_dropout: float = 0.1,
    embedding_dropout: float = 0.1,
    epsilon: float = 1e-5,
    ff_activation: Callable[[], tl.Layer] = tl.FastGelu,
    tie_embeddings: bool = True,
    mode: str = "train",
) -> tl.Layer:
    """`tokens [B, L] -> logits [B, L, vocab_size]` for each next token: GPT-2, from 2019.

    `d_ff` defaults to `4 * d_model`. With `tie_embeddings` the head uses the embedding's table.
    """

    def norm(name: str = "norm") -> tl.Layer:
        return tl.Named(name, tl.LayerNorm(epsilon=epsilon))

    def block(index: int) -> tl.Layer:
        attention = tl.GroupedQueryAttention(
            d_model, n_heads, dropout=attention_dropout, max_inference_length=max_len, mode=mode
        )
        feed_forward = tl.DenseFeedForward(d_model, d_ff or 4 * d_model, ff_activation)
        return _block(
            index,
            [norm(), attention, tl.Dropout(dropout, mode=mode)],
            [norm(), feed_forward, tl.Dropout(dropout, mode=mode)],
        )

    embedding, head = _ends(vocab_size, d_model, tie_embeddings)
    return tl.Serial(
        embedding,
        tl.Named("positions", tl.PositionalEncoding(max_len, mode=mode)),
        tl.Dropout(embedding_dropout, mode=mode),
        [block(index) for index in range(n_layers)],
        norm("final_norm"),
        head,
    )


@factory
def Llama(
    vocab_size: int = 32000,
    d_model: int = 512,
    d_ff: int = 1376,
    n_layers: int = 6,
    n_heads: int = 8,
    n_kv_heads: int | None = None,
    d_head: int | None = None,
    max_len: int = 2048,
    rotary_base: float = 10000.0,
    rotary_stretch: float = 1.0,
    rotary_stretch_between: Sequence[float] | None = None,
    qkv_bias: bool = False,
    output_bias: bool = False,
    ff_bias: bool = False,
    attention_dropout: float = 0.0,
    epsilon: float = 1e-6,
    ff_activation: Callable[[], tl.Layer] = tl.Swish,
    tie_embeddings: bool = False,
    mode: str = "train",
) -> tl.Layer:
    """`tokens [B, L] -> logits [B, L, vocab_size]` for each next token: Llama (arXiv:2302.13971).

    With `qkv_bias` it is Qwen2. `tl.GroupedQueryAttention` and `tl.RotaryEncoding` explain the
    arguments for heads and positions.
    """

    def norm(name: str = "norm") -> tl.Layer:
        return tl.Named(name, tl.RMSNorm(epsilon))

    def block(index: int) -> tl.Layer:
        attention = tl.GroupedQueryAttention(
            d_model,
            n_heads,
            n_kv_heads,
            d_head,
            tl.RotaryEncoding(max_len, rotary_base, rotary_stretch, rotary_stretch_between, mode),
            use_bias=qkv_bias,
            use_output_bias=output_bias,
            dropout=attention_dropout,
            max_inference_length=max_len,
            mode=mode,
        )
        feed_forward = tl.GatedFeedForward(d_model, d_ff, ff_activation, ff_bias)
        return _block(index, [norm(), attention], [norm(), feed_forward])

    embedding, head = _ends(vocab_size, d_model, tie_embeddings)
    return tl.Serial(
        embedding, [block(index) for index in range(n_layers)], norm("final_norm"), head
    )


def _block(index: int, attention: list[tl.Layer], feed_forward: list[tl.Layer]) -> tl.Layer:
    return tl.Serial(
        tl.Residual(tl.Serial(attention, name="attention")),
        tl.Residual(tl.Serial(feed_forward, name="feed_forward")),
        name=f"block_{index}",
    )


def _ends(vocab_size: int, d_model: int, are_tied: bool) -> tuple[tl.Layer, tl.Layer]:
    table = tl.Embedding(vocab_size, d_model, kernel_initializer=_SMALL_ROWS)
    embedding = tl.Named("embedding", table)
    head = tl.Unembedding(embedding) if are_tied else tl.Dense(vocab_size, use_bias=False)
    return embedding, tl.Named("head", head)
