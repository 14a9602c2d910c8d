"""Exported models, run by their own runtimes."""

import sys

import jax
import numpy as np
import pytest

from trax_ring import interop, models, shapes
from trax_ring import layers as tl

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def tokens(*shape):
    return RNG.integers(0, 5, shape, np.int32)


def initialized(model, x):
    model.init(shapes.signature(x))
    return model


def sizes(ports):
    return {name: spec.shape for name, spec in ports.items()}


def operations(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from operations(attribute.g)


@pytest.fixture
def run_onnx():
    pytest.importorskip("jax2onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    return lambda path, **inputs: onnxruntime.InferenceSession(path).run(None, inputs)


@pytest.fixture(scope="module")
def translator():
    model = models.Transformer(5, None, 4, 4, 1, 1, n_heads=2, max_len=16, dropout=0.0)
    example = tokens(2, 4), tokens(2, 4)
    inputs = tokens(3, 7), tokens(3, 2)
    return initialized(model, example), example, inputs, model(inputs, n_accelerators=1)[0]


def test_a_transformer_in_onnx_takes_any_batch_and_two_lengths(translator, run_onnx, tmp_path):
    model, example, (source, target), expected = translator
    interface = interop.export_model(model, example, tmp_path / "model.onnx", "onnx")
    assert sizes(interface.outputs)["output_0"] == ("batch", "length_1", 5)
    logits, handed_through = run_onnx(tmp_path / "model.onnx", input_0=source, input_1=target)
    np.testing.assert_allclose(logits, expected, atol=1e-5)
    np.testing.assert_array_equal(handed_through, target)


def test_a_transformer_as_a_saved_model_takes_them_too(translator, tmp_path):
    tf = pytest.importorskip("tensorflow")
    model, example, inputs, expected = translator
    interop.export_model(tl.Relu(), floats(1), tmp_path / "model", "savedmodel")
    (tmp_path / "model/assets/words.txt").write_text("mine")
    interop.export_model(model, example, tmp_path / "model", "savedmodel")
    assert (tmp_path / "model/assets/words.txt").read_text() == "mine"
    logits, _ = tf.saved_model.load(str(tmp_path / "model"))(*inputs)
    np.testing.assert_allclose(logits, expected, atol=1e-5)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_an_image_model_is_exported_in_eval_mode_with_its_fixed_size(run_onnx, tmp_path):
    def build(mode):
        pooled = [
            tl.Conv(2, (3, 3)),
            tl.BatchNorm(momentum=0.5, mode=mode),
            tl.MaxPool((3, 2), (2, 1), "SAME"),
        ]
        return tl.Serial(pooled, tl.Dropout(0.5, mode=mode), tl.Flatten(), tl.Dense(3))

    x = floats(4, 8, 6, 1)
    model = initialized(build("train"), x)
    model(x, n_accelerators=1)
    interface = interop.export_model(model, x[:1], tmp_path / "model.onnx", "onnx")
    assert sizes(interface.inputs) == {"input": ("batch", 8, 6, 1)}
    expected = build("eval")(x, model.weights, model.state, n_accelerators=1)
    np.testing.assert_allclose(run_onnx(tmp_path / "model.onnx", input=x)[0], expected, atol=1e-5)


def test_a_step_in_onnx_has_no_loop_and_no_keys(run_onnx, tmp_path):
    onnx = pytest.importorskip("onnx")
    x, path = floats(1, 4, 3), tmp_path / "step.onnx"
    model = initialized(tl.Serial(tl.Dropout(0.5), tl.GRU(5), tl.Dense(2)), x)
    interface = interop.export_model(model, x, path, "onnx", step=True, batch_size=1)
    assert str(interface).splitlines() == [
        "in   input       float32[1, 3]",
        "in   state       float32[1, 5]",
        "out  output      float32[1, 2]",
        "out  next_state  float32[1, 5]",
    ]
    assert not {"Loop", "BitShift", "BitwiseXor", "Einsum"} & set(operations(onnx.load(path).graph))
    state = np.zeros((1, 5), np.float32)
    for t in range(4):
        y, state = run_onnx(path, input=x[:, t], state=state)
    np.testing.assert_allclose(y, tl.Serial(*model.sublayers[1:])(x)[:, -1], atol=1e-6)


def test_a_step_as_a_keras_file(tmp_path):
    keras = pytest.importorskip("keras")
    x = floats(3, 2, 3)
    model = initialized(tl.GRU(5), x)
    interop.export_model(model, x, tmp_path / "step.keras", "keras", step=True)
    step = keras.saving.load_model(tmp_path / "step.keras")
    _, state = step([x[:, 0], np.zeros((3, 5), np.float32)])
    y, _ = step([x[:, 1], np.asarray(state)])
    np.testing.assert_allclose(y, model(x)[:, 1], atol=1e-6)


def test_inputs_that_must_be_equally_long_share_a_name(run_onnx, tmp_path):
    x = floats(2, 3), floats(2, 3)
    interface = interop.export_model(tl.Add(), x, tmp_path / "add.onnx", "onnx")
    assert set(sizes(interface.inputs).values()) == {("batch", "length")}


def test_the_checks_compute_at_full_precision_whatever_the_default(run_onnx, tmp_path):
    def coarse_by_default(x):
        """Stands in for a GPU: rounds when computed, unless told not to, but not when converted."""
        is_converting = sys.modules["jax.numpy"].matmul is not matmul
        is_exact = is_converting or jax.default_matmul_precision.value == "highest"
        return x * (1.0 if is_exact else 1.01)

    matmul, x = jax.numpy.matmul, floats(2, 3)
    with jax.default_matmul_precision("tensorfloat32"):
        interop.export_model(tl.Fn("Coarse", coarse_by_default), x, tmp_path / "m.onnx", "onnx")
    np.testing.assert_array_equal(run_onnx(tmp_path / "m.onnx", input=x)[0], x)


def test_a_keras_export_that_would_not_open_by_itself_leaves_the_earlier_file(tmp_path):
    pytest.importorskip("keras")
    path = tmp_path / "model.keras"
    path.write_text("earlier")
    with pytest.raises(ValueError, match=r"Cannot store.*@trax_ring\.interop\.storable"):
        interop.export_model(tl.Fn("Square", lambda x: x * x), floats(2, 3), path, "keras")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_failed_export_leaves_the_earlier_file(run_onnx, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("earlier")
    noisy = tl.Serial(tl.RandomUniform(shape=(3,)), tl.Add())
    with pytest.raises(ValueError, match="SavedModel"):
        interop.export_model(noisy, floats(2, 3), path, "onnx")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "tflite"}, "must be one of keras, savedmodel, onnx"),
        ({"path": "model.h5"}, r"ends in \.onnx"),
        ({"path": "notes.txt", "format": "savedmodel"}, "a SavedModel is a folder"),
        ({"layer": tl.GRU(3, mode="predict")}, "mode='eval'"),
        ({"layer": tl.Add()}, "takes 2 arrays"),
        ({"input_signature": shapes.ShapeDtype((None, 3))}, "every size"),
        ({"batch_size": 0}, "cannot be 0"),
        ({"step": True, "length": 3}, "no length"),
    ],
)
def test_mistakes_are_named_and_write_nothing(changes, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").touch()
    arguments = {"layer": tl.Relu(), "input_signature": floats(2, 3), "path": "model.onnx"}
    with pytest.raises(ValueError, match=message):
        interop.export_model(**{"format": "onnx", **arguments, **changes})
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
