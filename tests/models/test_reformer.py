"""The Reformers: next to Trax's, in the trainer, in decoding, and exported."""

import functools
import itertools
import random

import gin
import jax
import numpy as np
import pytest

from tests.layers import table
from tests.layers.table import KEY, assert_trees_close, on
from trax_ring import data, fastmath, interop, models, optimizers, shapes, supervised, text
from trax_ring import layers as tl
from trax_ring.supervised import _helpers, decoding, trainer_lib
from trax_ring.train import memory

TOKENS = np.random.default_rng(0).integers(2, 7, (8, 8), np.int32)
PADDED = TOKENS[:2] * (np.arange(8) < np.array([[5], [8]]))
LSH = functools.partial(tl.LSHSelfAttention, chunk_len=2, n_buckets=4, n_hashes=2)
LOCAL = functools.partial(tl.SelfAttention, chunk_len=3, n_chunks_before=1)
AXIAL = {"pos_type": "axial", "pos_axial_shape": (4, 8), "pos_d_axial_embs": (2, 6)}


def language_model(attention=tl.SelfAttention, n_layers=1, home=models, **options):
    return home.ReformerLM(7, 8, 8, 4, 4, n_layers, 2, attention_type=attention, **options)


def translator(**options):
    return models.Reformer(7, None, 8, 8, 1, 1, 2, max_len=16, **options)


def ready(model, inputs=TOKENS):
    model.init(shapes.signature(inputs), KEY)
    return model


def trained(model, folder=None, tokens=TOKENS, **options):
    inputs = data.Inputs(lambda _: itertools.repeat((tokens, tokens)))
    defaults = {"steps": 2, "n_devices": 1, "eval_steps": 0, "random_seed": 0, "loggers": []}
    optimizer = optimizers.SGD(0.1)
    trainer_lib.train(folder, model, inputs=inputs, optimizer=optimizer, **defaults | options)
    return model


def test_the_parts_have_paths():
    assert {
        "embedding/embedding",
        "positions/axis_1",
        "block_0/attention/norm/scale",
        "block_0/attention/heads/query",
        "block_0/feed_forward/up/kernel",
        "head/bias",
    } <= tl.named_weights(ready(language_model(LSH, **AXIAL))).keys()
    paths = [row.path for row in tl.summary(translator(), (TOKENS, TOKENS)).rows]
    assert "decoder/block_0/cross_attention/heads" in paths


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ff_sparsity": 4}, "no sparse"),
        ({"pos_type": "fixed-base"}, "pos_type must be"),
        ({"pos_axial_shape": (2, 4)}, "pos_type='axial'"),
        ({"pos_type": "no", "pos_max_offset_to_add": 2}, "no offset"),
        ({"attention": [LSH, LOCAL]}, "multiple of the 2"),
    ],
)
def test_an_argument_that_would_be_ignored_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        language_model(**options)


def test_a_gin_file_in_the_style_of_traxs_builds_the_model():
    gin.parse_config("""
        ReformerLM.attention_type = [@SelfAttention, @trax_ring.layers.LSHSelfAttention]
        trax_ring.models.ReformerLM.n_layers = 4
        SelfAttention.chunk_len = 128
        LSHSelfAttention.n_buckets = [64, 128]
    """)
    model = models.reformer.ReformerLM(7)
    names = [tl.find(model, f"block_{i}/attention/heads").name for i in range(4)]
    assert names == ["SelfAttention", "LSHSelfAttention"] * 2


def test_the_helpers_of_course_notebooks(tmp_path):
    def draws():
        key = _helpers.init_random_number_generators(31)
        return [*key.tolist(), random.random(), np.random.rand(), *tl.Dense(1).rng.tolist()]

    assert draws() == draws()
    assert draws()[:3] == [0, 31, random.Random(31).random()]
    assert fastmath.device_count() == jax.local_device_count()
    (example,) = fastmath.dataset_as_numpy([{"x": fastmath.numpy.ones(2)}])
    assert type(example["x"]) is np.ndarray
    ((*_, weights),) = supervised.inputs.add_loss_weights([(PADDED, PADDED)], id_to_mask=0)
    np.testing.assert_array_equal(weights, PADDED != 0)
    assert fastmath.index_min([3, 1], np.arange(2), 2).tolist() == [2, 1]
    assert fastmath.index_max([3, 1], np.arange(2), 2).tolist() == [3, 2]
    ready(tl.Dense(1)).save_to_file(tmp_path / "dense.pkl.gz")
    assert len(_helpers.unpickle_from_file(tmp_path / "dense.pkl.gz", True)["flat_weights"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"accumulate": 2},
        {"mixed_precision": True},
        {"remat": "block_0/attention/heads"},
        pytest.param({"n_devices": 4}, marks=pytest.mark.four_devices),
        pytest.param({"n_devices": 4, "shard_weights": True}, marks=pytest.mark.four_devices),
    ],
    ids=str,
)
def test_the_trainer_takes_the_plain_steps(options, monkeypatch):
    def after_training():
        model = tl.Serial(language_model(LSH, ff_activation=lambda: tl.BatchNorm((0, 1))))
        tl.freeze(tl.find(ready(model), "block_0/feed_forward/up"))
        trained(model, **options)
        return model.weights, model.state

    reversible = after_training()
    monkeypatch.setattr(tl, "ReversibleSerial", tl.Serial)
    assert_trees_close(reversible, after_training(), 1e-3 if "mixed_precision" in options else 1e-5)


@pytest.mark.slow
def test_a_run_with_hashing_resumes_exactly_and_loads_for_decoding(tmp_path):
    trained(language_model(LSH), tmp_path, steps=1, eval_steps=1)
    resumed, straight = trained(language_model(LSH), tmp_path), trained(language_model(LSH))
    assert_trees_close((resumed.weights, resumed.state), (straight.weights, straight.state), 0)
    decoder = language_model(LSH, mode="predict")
    decoder.init_from_file(tmp_path / "model.pkl.gz", weights_only=True)
    sampled = decoding.autoregressive_sample(decoder, TOKENS[:1], 1, 0, eos_id=-1, max_length=4)
    assert text.generate_tokens(resumed, TOKENS[:1].tolist(), 4, 0) == sampled.tolist()


@pytest.mark.slow
def test_the_trainers_step_is_flat_in_depth_and_linear_in_length(monkeypatch):
    found = []

    def stop(footprint, _):
        found.append(footprint.activations - footprint.weights)  # without the gradients
        raise MemoryError

    def activations(attention, n_layers, length):
        model = language_model(attention, n_layers, max_len=length)
        with pytest.raises(MemoryError):
            trained(model, tokens=np.ones((1, length), np.int32))
        return found.pop()

    monkeypatch.setattr(memory, "refuse_if_too_large", stop)
    hashing = tl.LSHSelfAttention
    assert activations(hashing, 16, 2048) < 1.1 * activations(hashing, 2, 2048)
    assert activations(tl.SelfAttention, 1, 16384) < 5 * activations(tl.SelfAttention, 1, 4096)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"ff_chunk_size": 2}, {"attention": LOCAL, **AXIAL}])
def test_decoding_with_caches_gives_what_eval_mode_gives(options):
    whole, cached = (ready(language_model(mode=m, **options)) for m in ("eval", "predict"))
    sample = functools.partial(
        decoding.autoregressive_sample, temperature=0, eos_id=-1, max_length=6
    )
    prompts = [TOKENS[:1, :2], TOKENS[1:2, :7]]
    expected = [sample(whole, prompt, eval_mode=True)[0].tolist() for prompt in prompts]
    assert [sample(cached, prompt)[0].tolist() for prompt in prompts] == expected
    for model in (whole, cached):
        assert text.generate_tokens(model, [p[0].tolist() for p in prompts], 6, 0) == expected
    tokens, score = decoding.beam_search(cached, prompts[0], n_beams=3, eos_id=-1, max_length=4)[0]
    logits = whole(np.hstack([prompts[0], tokens]))
    scores = np.take_along_axis(jax.nn.log_softmax(logits[:, 2:]), tokens[..., None], -1)
    np.testing.assert_allclose(score, scores.sum(), rtol=1e-4)


@pytest.mark.slow
def test_the_translator_decodes_as_in_eval_mode_and_ignores_padding(tmp_path):
    whole, cached = ready(translator(mode="eval"), (PADDED, PADDED)), translator(mode="predict")
    whole.save_to_file(tmp_path / "model.pkl.gz")
    cached.init_from_file(tmp_path / "model.pkl.gz", weights_only=True)
    sampled = decoding.autoregressive_sample(cached, PADDED, 2, 0, eos_id=-1, max_length=5)
    logits, _ = whole((PADDED, sampled))
    np.testing.assert_array_equal(logits.argmax(-1), sampled)
    assert_trees_close(whole((PADDED[:1, :5], sampled[:1]))[0], logits[:1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        *on(
            PADDED,
            "ReformerLM(7, 8, 6, 3, 5, 2, 2, max_len=8)",
            "ReformerLM(7, 8, 6, 3, 5, 2, 2, attention_type=[SelfAttention, lambda **k: "
            "LSHSelfAttention(chunk_len=2, n_hashes=2, **k)])",
            "ReformerLM(7, 8, 6, 3, 5, 1, 2, pos_type='axial', pos_axial_shape=(2, 4), "
            "pos_d_axial_embs=(2, 6), ff_chunk_size=4, attention_chunk_size=1)",
            "ReformerLM(7, 8, 6, 3, 5, 1, 2, pos_type='no', attention_type=CausalAttention)",
        ),
        *on(
            (PADDED, TOKENS[:2, :3]),
            "Reformer(7, None, 8, 6, 1, 1, 2, max_len=8)",
            "Reformer(7, 9, 8, 6, 1, 1, 2, max_len=8, ff_dropout=0.3)",
        ),
    ],
    ids=lambda case: case.code,
)
def test_same_as_trax(case, trax, monkeypatch):
    module = trax.layers.research.efficient_attention
    attend = module.attend

    def mended(*arguments, q_info, kv_info, **options):
        """Trax adds one to its mask for a source, which hides all of it."""
        kv_info = kv_info - 1 if q_info is None else kv_info
        return attend(*arguments, q_info=q_info, kv_info=kv_info, **options)

    def results(model, signature):
        weights, state = model.init(signature(case.inputs), KEY)
        run = jax.jit(functools.partial(table.run_and_differentiate, model))
        outputs, _, gradients = run(case.inputs, weights, state)
        return weights, outputs, gradients

    monkeypatch.setattr(module, "attend", mended)
    ours, theirs = case.build(), case.build(trax.layers, trax.models)
    assert repr(ours) == repr(theirs)
    assert_trees_close(results(ours, shapes.signature), results(theirs, trax.shapes.signature))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:GzipFile was opened")  # by Trax
def test_traxs_file_loads_with_its_state_or_without(trax, tmp_path):
    hashing = functools.partial(trax.layers.LSHSelfAttention, chunk_len=8, n_chunks_before=0)
    theirs = language_model(hashing, home=trax.models, mode="eval")
    theirs.init(signature := trax.shapes.signature(TOKENS), KEY)
    theirs.save_to_file(str(tmp_path / "model.pkl.gz"), input_signature=signature)
    for mode in ("eval", "predict"):
        ours = language_model(
            functools.partial(LSH, chunk_len=8, n_chunks_before=0, n_hashes=1), mode=mode
        )
        ours.init_from_file(tmp_path / "model.pkl.gz", weights_only=mode == "predict")
        shifted = tl.ShiftRight()(TOKENS) if mode == "predict" else TOKENS
        assert_trees_close(ours(shifted), theirs(TOKENS))


EXPORTED = {
    "whole": lambda: (language_model(**AXIAL), PADDED),
    "local": lambda: (language_model(LOCAL), PADDED),
    "hashing": lambda: (language_model(LSH), PADDED),
    "translator": lambda: (translator(), (PADDED, PADDED)),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "format"),
    sorted({*itertools.product(EXPORTED, ["onnx", "keras"])} - {("hashing", "onnx")}),
)
def test_an_exported_model_gives_the_same_logits(name, format, tmp_path):
    runtime = pytest.importorskip({"onnx": "onnxruntime", "keras": "keras"}[format])
    model, example = EXPORTED[name]()
    path = tmp_path / f"model.{format}"
    interface = interop.export_model(ready(model, example), example, path, format)
    inputs = jax.tree.map(lambda _: TOKENS[:3, :7], example)
    if format == "onnx":
        feed = dict(zip(interface.inputs, jax.tree.leaves(inputs), strict=True))
        found = runtime.InferenceSession(path).run(None, feed)
    else:
        found = runtime.saving.load_model(path)(inputs)
    expected = model(inputs, mode="eval")
    assert_trees_close(np.asarray(jax.tree.leaves(found)[0]), jax.tree.leaves(expected)[0])


@pytest.mark.slow
def test_hashing_has_no_onnx_form_but_is_a_saved_model(tmp_path):
    tf, _ = map(pytest.importorskip, ("tensorflow", "jax2onnx"))
    model = ready(language_model(LSH, mode="eval"))
    with pytest.raises(ValueError, match="no ONNX form"):
        interop.export_model(model, TOKENS, tmp_path / "model.onnx", "onnx")
    interop.export_model(model, TOKENS, tmp_path / "model", "savedmodel")
    found = tf.saved_model.load(str(tmp_path / "model"))(TOKENS[:3, :7])
    assert_trees_close(np.asarray(found), model(TOKENS[:3, :7]))
