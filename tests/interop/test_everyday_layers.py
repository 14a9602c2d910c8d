"""The layers of U-Nets, DCGANs and TCNs in exported files."""

import jax
import numpy as np
import pytest

from tests.layers import table
from trax_ring import interop, shapes
from trax_ring import layers as tl

CERTAIN = [case for case in table.EVERYDAY if "RandomFn" not in case.code]
each_layer = pytest.mark.parametrize("case", CERTAIN, ids=lambda case: case.code)


def exported(case, path, **options):
    layer = case.build()
    weights, _ = layer.init(shapes.signature(case.inputs), table.KEY)
    layer.weights = jax.tree.map(lambda w: w + 0.1, weights)
    return layer, interop.export_model(layer, case.inputs, path, path.suffix[1:], **options)


@each_layer
def test_as_a_keras_file(case, tmp_path):
    keras = pytest.importorskip("keras")
    layer, _ = exported(case, tmp_path / "layer.keras")
    found = keras.saving.load_model(tmp_path / "layer.keras")(case.inputs)
    np.testing.assert_allclose(found, layer(case.inputs, mode="eval"), atol=1e-5)


@each_layer
@pytest.mark.parametrize("is_fixed", [False, True], ids=["free", "fixed"])
def test_as_onnx(case, is_fixed, tmp_path):
    pytest.importorskip("jax2onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    x, path = case.inputs, tmp_path / "layer.onnx"
    sizes = {"batch_size": len(x), "length": x.shape[1]} if is_fixed else {}
    layer, interface = exported(case, path, **sizes)
    for axis, size in enumerate(interface.inputs["input"].shape):
        x = np.concatenate([x, -x], axis) if isinstance(size, str) else x
    assert is_fixed or len(x) > len(case.inputs)
    (found,) = onnxruntime.InferenceSession(path).run(None, {"input": x})
    np.testing.assert_allclose(found, layer(x, mode="eval"), atol=1e-5)


@interop.storable
def Noisy():
    return tl.RandomFn("Noise", lambda key, x: x + jax.random.normal(key, x.shape))


def test_a_random_function_is_stored_for_keras_and_refused_by_onnx(tmp_path):
    keras = pytest.importorskip("keras")
    pytest.importorskip("jax2onnx")
    zeros = np.zeros((2, 1000), np.float32)
    interop.export_model(Noisy(), zeros, tmp_path / "noisy.keras", "keras")
    assert abs(np.std(keras.saving.load_model(tmp_path / "noisy.keras")(zeros)) - 1) < 0.1
    with pytest.raises(ValueError, match="SavedModel"):
        interop.export_model(Noisy(), zeros, tmp_path / "noisy.onnx", "onnx")
