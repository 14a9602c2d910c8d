"""One row for each layer and model: the code that builds it, and inputs to run it on."""

import ast
from typing import Any, NamedTuple

import jax
import numpy as np

from trax_ring import layers, models

_random = np.random.default_rng(0)


def floats(*shape):
    return _random.normal(size=shape).astype(np.float32)


KEY = np.array([0, 7], np.uint32)
SEQUENCE, SECOND, THIRD = floats(2, 5, 4), floats(2, 5, 4), floats(2, 5, 4)
ROWS, STATE, IMAGE = floats(2, 4), floats(2, 8), floats(2, 5, 5, 4)
SHARES = 1 / (1 + np.exp(SEQUENCE))
TOKENS = np.array([[1, 3, 2, 0, 0], [2, 2, 1, 3, 0]], np.int32)
GUESSES = SEQUENCE + 4 * np.eye(4, dtype=np.float32)[TOKENS] * np.float32([[[1]], [[0.1]]])
WEIGHTS = np.array([[1, 2, 0.5, 0, 0], [1, 1, 1, 3, 0]], np.float32)
MASK = (TOKENS != 0)[:, None, None]
BITS = (SECOND > 0).astype(np.float32)
QKV = SEQUENCE, SECOND, THIRD
SIZES = "d_model=4, d_ff=4, n_heads=2, max_len=8"


class Case(NamedTuple):
    code: str
    inputs: Any
    unlike_trax: str | None = None
    """Why Trax cannot be the reference for this row."""

    def build(self, layers=layers, models=models):
        # At the top of Trax's layers, a research function hides attention's DotProductAttention.
        names = {**vars(layers), **vars(layers.attention), **vars(models)}
        names |= {"jax": jax, "jnp": jax.numpy}
        return eval(compile(self.code, __file__, "eval"), names)

    def names(self):
        return {node.id for node in ast.walk(ast.parse(self.code)) if isinstance(node, ast.Name)}


def on(inputs, *codes, unlike_trax=None):
    return [Case(code, inputs, unlike_trax) for code in codes]


COMBINATORS = [
    *on(
        SEQUENCE,
        "Serial()",
        "Serial(Dense(4), [Dropout(0.5), [Dense(4)]], name='Named')",
        "Serial([Dense(4)] * 2, [Relu()] * 2)",
        "Branch(Dense(4), [], [Dropout(0.5), Dense(4)])",
        "Residual(Dense(4))",
        "Residual(Dense(4), Dropout(0.5), shortcut=Dense(4))",
        "Dup()",
        "Split(2)",
        "Fn('Square', lambda x: x * x)",
        "PureLayer(jnp.sin)",
        "Cache(Serial(Dense(4), Dropout(0.5)))",
        "BatchLeadingAxes(Serial(Dense(4), Dropout(0.5)))",
        "BatchLeadingAxes(Dense(4), 2)",
        "Chunk(Serial(Dense(4), Dropout(0.5)), 1)",
        "Chunk(Dense(4), 3)",
        "SerialWithSideOutputs([Dup(), Branch(Dense(4), Exp(), Tanh())], [1, 2])",
        "Bidirectional(GRU(4))",
        "AssertShape('b5d', visible_layer=True)",
        "AssertFunction('...a->...b', Dense(4))",
    ),
    *on(
        (SEQUENCE, SECOND),
        "Parallel(Dense(4), [Dense(4), Dropout(0.5)])",
        "Select([1, 0, 1])",
        "Serial(Drop(), Tanh())",
        "Swap()",
        "Add()",
        "Multiply()",
        "SubtractTop()",
        "Concatenate(axis=1)",
        "PrintShape(2)",
        "Cond(Fn('Yes', lambda x: x.max() > 0), Serial(Dense(4), Dropout(0.5)), Dense(4))",
        "Cond(Fn('No', lambda x: x.max() < 0), Dense(4))",
    ),
    *on(QKV, "Gate()"),
    *on(([SEQUENCE, (SECOND, THIRD)],), "FlattenList()"),
    *on((SEQUENCE, ROWS), "Scan(Serial(GRUCell(4), Dropout(0.5)), axis=1, remat=True)"),
    *on(SEQUENCE, "Remat(Dense(4))", unlike_trax="Trax has no such layer"),
    *on(SEQUENCE, "Named('head', Dense(4))", unlike_trax="Trax has no such layer"),
    *on(SEQUENCE, "Accelerate(Dense(4), 1)", unlike_trax="its trees are those of its sublayer"),
]

CORE = [
    *on(
        SEQUENCE,
        "Dense(3)",
        "Dense(4, use_bias=False)",
        "Dropout(0.3)",
        "Dropout(0.3, shared_axes=[-2])",
        "Dropout(0.3, mode='eval')",
        "LocallyConnected1d(2, 3)",
        "LocallyConnected1d(2, 3, padding='SAME', use_bias=False)",
        "LocallyConnected1d(2, 5, padding='WRAP')",
        "Serial(Weights(RandomNormalInitializer(1.0), (4,)), Add())",
        "Serial(RandomUniform(1.0, 2.0, (4,)), Add())",
        "Flatten()",
        "Flatten(2)",
        "LogSoftmax()",
        "Softmax(1)",
        "LogSumExp()",
        "ArgMax()",
        "Mean(1, keepdims=True)",
        "Min()",
        "Max()",
        "Sum()",
        "ThresholdToBinary()",
        "SummaryScalar('depth')",
        "Negate()",
        "StopGradient()",
        "LayerNorm()",
        "LayerNorm(center=False)",
        "BatchNorm((0, 1), momentum=0.5)",
        "BatchNorm((0, 2), mode='eval')",
    ),
    *on(IMAGE, "BatchNorm()", "FilterResponseNorm()", "FilterResponseNorm(learn_epsilon=True)"),
    *on(TOKENS, "Embedding(4, 4)", "ToFloat()"),
]

ACTIVATIONS = [
    *on(
        2 * SEQUENCE,
        "Relu()",
        "ParametricRelu(2.0)",
        "LeakyRelu()",
        "Elu(0.5)",
        "Selu()",
        "Gelu()",
        "FastGelu()",
        "Sigmoid()",
        "Tanh()",
        "HardSigmoid()",
        "HardTanh()",
        "Softplus()",
        "Exp()",
        "Swish()",
        "ThresholdedLinearUnit()",
    ),
    *on(SHARES, "Log()"),
    *on(SEQUENCE, "Glu()", unlike_trax="Trax cannot construct it"),
]

INITIALIZERS = on(
    SEQUENCE,
    "Dense(4, GlorotNormalInitializer(scale=2.0), RandomUniformInitializer(0.5))",
    "Dense(3, GlorotUniformInitializer(), GlorotUniformInitializer())",
    "Dense(3, LeCunNormalInitializer(), LeCunUniformInitializer())",
    "Dense(3, KaimingNormalInitializer(), KaimingUniformInitializer())",
    "Dense(3, ScaledInitializer(1, 0, 2.0, 'fan_out', 'normal'))",
    "Dense(3, OrthogonalInitializer(2.0))",
    "Dense(8, OrthogonalInitializer())",
)

WINDOWS = [
    *on(
        IMAGE,
        "Conv(3, (2, 3))",
        "Conv(3, (2, 3), (2, 1), 'SAME', use_bias=False)",
        "Conv(3, (2, 2), dimension_numbers=('NCHW', 'OIHW', 'NCHW'))",
        "MaxPool()",
        "SumPool((2, 3), (2, 1))",
        "AvgPool((3, 3), padding='SAME')",
    ),
    *on(IMAGE[:, None], "Conv(3, (2, 3), padding='SAME')"),
    *on(
        SEQUENCE, "Conv1d(4, 3, 2)", "CausalConv(4)", "CausalDepthwiseConv()", "MaxPool((2,), (2,))"
    ),
]

NEWER = "Trax has no such layer"
VOLUME = floats(2, 5, 3, 3, 4)
EVERYDAY = [
    *on(
        IMAGE,
        "ConvTranspose(3, (3, 4), (2, 2), 'SAME')",
        "ConvTranspose(1, (2, 2), (3, 1), rhs_dilation=(1, 2))",
        "ConvTranspose(3, (3, 2), (2, 3), ((0, 3), (1, 0)), None, ('NCHW', 'OIHW', 'NCHW'))",
    ),
    *on(
        SEQUENCE,
        "Conv1d(4, 2, padding='SAME', dilation=2, groups=2)",
        "CausalConv(8, dilation=2, groups=4)",
        "ConvTranspose(4, (3,), 2, 1, output_padding=1, groups=2, use_bias=False)",
        "Upsample(3, 'linear')",
        "Reshape((2, -1))",
        "Residual(Dense(4), StochasticDepth(0.5))",
        "RandomFn('Noise', lambda key, x: x + jax.random.normal(key, x.shape))",
        unlike_trax=NEWER,
    ),
    *on(
        IMAGE,
        "Conv(4, (3, 3), 2, 1, groups=4)",
        "Upsample((2, 3))",
        "GroupNorm(2)",
        unlike_trax=NEWER,
    ),
    *on(VOLUME, "Conv(2, (3, 2, 2))", "ConvTranspose(2, (2, 2, 2), 2)", unlike_trax=NEWER),
]

RECURRENT = [
    *on((ROWS, STATE), "LSTMCell(4)"),
    *on((STATE, ROWS), "GRUCell(4, forget_bias=0.5)"),
    *on((SEQUENCE, STATE), "LSTM(4, return_state=True, initial_state=True)"),
    *on(SEQUENCE, "MakeZeroState(2)", "LSTM(4)", "GRU(4, 'predict')", "SRU(4, Tanh())"),
    *on(QKV, "InnerSRUCell()"),
    *on(SEQUENCE, "GeneralGRUCell(lambda: Dense(4), Tanh)"),
    *on(IMAGE, "ConvGRUCell(4)"),
]

ATTENTION = [
    *on((*QKV, MASK), "PureAttention(2, 0.3)", "PureAttention(mode='viz')", "AttentionQKV(4, 2)"),
    *on((*QKV, MASK), "AttentionQKV(4, q_sparsity='noop', result_sparsity='noop')"),
    *on((*QKV, MASK[:, 0]), "DotProductAttention(0.3)"),
    *on(QKV, "DotProductCausalAttention(0.3)", "DotProductCausalAttention(0.3, 8, 'predict')"),
    *on((SEQUENCE, MASK), "Attention(4, 2, 0.3)", "EncoderDecoderMask()"),
    *on(
        SEQUENCE,
        "CausalAttention(4, 2, use_dconv=True)",
        "ConfigurableAttention(Dense(4), Tanh(), Exp(), Dense(4), DotProductCausalAttention(), 2)",
        "SplitIntoHeads(2)",
        "SplitIntoHeads(2, False)",
        "Serial(SplitIntoHeads(2), MergeHeads(2))",
        "PositionalEncoding(8, 0.3)",
        "PositionalEncoding(8, d_feature=2)",
        "PositionalEncoding(8, start_from_zero_prob=0.0, max_offset_to_add=3)",
        "PositionalEncoding(8, mode='predict')",
    ),
    *on(IMAGE, "MergeHeads(5, False)"),
    *on(TOKENS, "ShiftRight(2)", "ShiftRight(mode='predict')", "PaddingMask()"),
]

LANGUAGE = [
    *on(
        SEQUENCE,
        "RMSNorm()",
        "LoRA(3, 2)",
        "GroupedQueryAttention(4, 4, 2, 2, RotaryEncoding(8), dropout=0.3)",
        "DenseFeedForward(4, 6)",
        "GatedFeedForward(4, 6)",
        "Unembedding(Embedding(3, 4))",
        unlike_trax=NEWER,
    ),
    *on((SEQUENCE, SECOND), "RotaryEncoding(8, 100.0, 2.0, (4, 16))", unlike_trax=NEWER),
    *on(
        TOKENS,
        f"GPT2(4, n_layers=1, {SIZES})",
        f"Llama(4, n_layers=1, n_kv_heads=1, {SIZES}, mode='predict')",
        f"BERT(4, n_layers=1, {SIZES}, head='masked')",
        unlike_trax=NEWER,
    ),
    *on(IMAGE, "ResNet(3, (1,), (4,), 2)", unlike_trax=NEWER),
]

METRICS = [
    *on(
        (GUESSES, TOKENS),
        "CategoryCrossEntropy(0.1)",
        "CategoryAccuracy()",
    ),
    *on(
        (GUESSES.reshape(10, 4), TOKENS.ravel()),
        "MacroAveragedFScore(2.0)",
        "WeightedFScore(0.5, 1)",
    ),
    *on(
        (GUESSES, TOKENS, WEIGHTS),
        "WeightedCategoryCrossEntropy()",
        "WeightedCategoryCrossEntropy(0.2, cutoff=1.0)",
        "CrossEntropyLoss()",
        "CrossEntropyLossWithLogSoftmax()",
        "CrossEntropySum()",
        "WeightedCategoryAccuracy()",
        "Accuracy()",
        "SequenceAccuracy()",
        "MaskedSequenceAccuracy()",
    ),
    *on((SHARES, BITS, SHARES), "Accuracy(ThresholdToBinary())"),
    *on((SEQUENCE, BITS), "BinaryCrossEntropy()", "WeightedSum()"),
    *on((SEQUENCE, SECOND, SHARES), "L2Loss()", "SmoothL1Loss()"),
    *on(
        (SEQUENCE, BITS),
        "WeightedMean()",
        "Metric('Overlap', lambda x, y: ((x * y).sum(), y.sum()))",
        unlike_trax=NEWER,
    ),
    *on((GUESSES, TOKENS, WEIGHTS), "ClassWeights((1, 2, 0, 0.5))", unlike_trax=NEWER),
    *on(
        (SHARES, BITS, SHARES),
        "BinaryCrossEntropyLoss()",
        "BinaryCrossEntropySum()",
        unlike_trax="Trax averages over the batch before the weights apply",
    ),
    *on(
        (GUESSES, TOKENS, WEIGHTS),
        "AccuracyScalar()",
        "SequenceAccuracyScalar()",
        "SumOfWeights(id_to_mask=2)",
        unlike_trax="only early Trax has this name",
    ),
]

MODELS = [
    *on(SEQUENCE, "MLP((4, 3))", "MLP((4,), Tanh, out_activation=True, flatten=False)"),
    *on(STATE, "TableMLP(3, (2, 4), (4,), d_embedding=2)", unlike_trax=NEWER),
    *on(IMAGE, "SmallResNet(3, (4,))", unlike_trax=NEWER),
    *on(SEQUENCE, f"TransformerDecoder(n_layers=1, {SIZES}, mode='eval')"),
    *on(
        TOKENS,
        "GRULM(4, 4)",
        "RNNLM(4, 4)",
        f"TransformerLM(4, n_layers=1, dropout_shared_axes=[-2], {SIZES})",
    ),
    *on(TOKENS, f"TransformerEncoder(4, 3, n_layers=1, {SIZES})", unlike_trax="it counts padding"),
    *on(
        (TOKENS, TOKENS[::-1, :3]),
        f"Transformer(4, None, n_encoder_layers=1, n_decoder_layers=1, {SIZES})",
        f"Transformer(4, 5, n_encoder_layers=1, n_decoder_layers=1, {SIZES}, mode='predict')",
        "LSTMSeq2SeqAttn(4, 4, 4, 1, 1)",
    ),
]

REVERSIBLE = [
    *on(
        (SEQUENCE, SECOND),
        "ReversibleHalfResidual(LayerNorm(), attention_layer=SelfAttention(2, 3, 2))",
        "ReversibleSerial(ReversibleHalfResidual(Dense(4), Dropout(0.5)), ReversibleSwap())",
        "ReversibleSelect([1, 0, 1])",
        "ReversibleConcatenatePair()",
        "ReversibleReshape((-1,), (-1, 1), 2)",
        "EncDecAttention(2, 3, 2, masked=False, attention_dropout=0.3)",
    ),
    *on(SEQUENCE, "SelfAttention(2, 3, 2, causal=True, output_dropout=0.3)"),
    *on((SEQUENCE, TOKENS != 0), "SelfAttention(2, 3, 2, True, masked=True, chunk_len=5)"),
    *on(SEQUENCE, "AxialPositionalEncoding((5, 1), (1, 3), dropout=0.3)"),
    *on(
        SEQUENCE,
        "LSHSelfAttention(2, 3, 2, chunk_len=2, n_buckets=4)",
        unlike_trax="its state holds no buckets",
    ),
    *on(TOKENS, f"ReformerLM(4, d_attention_key=2, d_attention_value=2, n_layers=1, {SIZES})"),
    *on(
        (TOKENS, TOKENS[::-1, :3]),
        f"Reformer(4, n_encoder_layers=1, n_decoder_layers=1, {SIZES})",
        unlike_trax="Trax's attention to the source ignores its queries",
    ),
]

CASES = [
    *LANGUAGE,
    *COMBINATORS,
    *CORE,
    *ACTIVATIONS,
    *INITIALIZERS,
    *WINDOWS,
    *EVERYDAY,
    *RECURRENT,
    *ATTENTION,
    *REVERSIBLE,
    *METRICS,
    *MODELS,
]


def run_and_differentiate(layer, inputs, weights, state):
    """Outputs, new state, and the gradients of a mix of all outputs for weights and inputs."""

    def mixed(weights, inputs):
        outputs, new_state = layer.pure_fn(inputs, weights, state, jax.numpy.asarray(KEY))
        total = sum(
            (output * np.cos(np.arange(output.size)).reshape(output.shape)).sum()
            for output in jax.tree.leaves(outputs)
        )
        return total, (outputs, new_state)

    gradients, results = jax.grad(mixed, (0, 1), has_aux=True, allow_int=True)(weights, inputs)
    return *results, [g for g in jax.tree.leaves(gradients) if g.dtype != jax.dtypes.float0]


def assert_trees_close(found, expected, tolerance=1e-5):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=False)
