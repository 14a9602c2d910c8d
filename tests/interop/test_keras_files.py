"""Models trained under one back end of Keras, and opened by a new process under the other."""

import importlib.util
import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests import processes

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("keras"), reason="needs Keras")

TASKS = ("mlp", "gru", "transformer", "ring")

TRAIN = """
from tests.interop import keras_tasks
keras_tasks.train_and_save({folder!r})
"""
RELOAD = """
import {first}, {second}
import pathlib, numpy as np
for file in pathlib.Path({folder!r}).glob("*.keras"):
    inputs = [x for name, x in np.load(file.with_suffix(".npz")).items() if "arr" in name]
    model = keras.saving.load_model(file)
    outputs = model.predict_on_batch(inputs if inputs[1:] else inputs[0])
    np.save(file.with_suffix(".reloaded.npy"), outputs)
"""


def run(backend, *arguments):
    # The models are so small that optimizing them would take most of the time.
    processes.run_with_tensorflow(*arguments, KERAS_BACKEND=backend)


def test_models_learn_under_each_back_end_and_reload_under_the_other(tmp_path):
    by_jax, by_tensorflow = tmp_path / "jax", tmp_path / "tensorflow"
    by_jax.mkdir()
    by_tensorflow.mkdir()
    run("jax", "-c", TRAIN.format(folder=str(by_jax)))
    reload = RELOAD.format(first="trax_ring", second="keras", folder=str(by_jax))
    run("tensorflow", "-c", reload + TRAIN.format(folder=str(by_tensorflow)))
    run("jax", "-c", RELOAD.format(first="keras", second="trax_ring", folder=str(by_tensorflow)))

    for folder in (by_jax, by_tensorflow):
        for task in TASKS:
            with np.load(folder / f"{task}.npz") as trained:
                first, last = trained["losses"]
                error = np.abs(np.load(folder / f"{task}.reloaded.npy") - trained["outputs"]).max()
            print(f"{task} under {folder.name}: loss {first:.3f} to {last:.3f}, error {error:.1e}")
            assert last < first / 4, (folder.name, task)
            assert error < 1e-4, (folder.name, task)


def test_the_wrappers_tests_pass_under_the_other_back_end():
    other = "tensorflow" if os.environ.get("KERAS_BACKEND") == "jax" else "jax"
    tests = Path(__file__).with_name("test_keras_layer.py")
    run(other, "-m", "pytest", tests, "-q", "-p", "no:cacheprovider")


def test_without_the_extras_the_errors_name_the_install_command(tmp_path):
    code = """
import json, sys, trax_ring
messages = [sorted({"keras", "tensorflow"} & set(sys.modules))]
sys.modules.update(keras=None, tensorflow=None, jax2onnx=None)
from trax_ring import interop, layers as tl, shapes
for form in ("keras", "savedmodel", "onnx"):
    try:
        interop.export_model(tl.Relu(), shapes.ShapeDtype((1,)), f"{sys.argv[1]}/m.{form}", form)
    except ImportError as error:
        messages.append(str(error))
print(json.dumps(messages))
"""
    loaded, *messages = json.loads(
        processes.run_with_tensorflow("-c", code, tmp_path).splitlines()[-1]
    )
    assert loaded == []
    for message, extra in zip(messages, ("keras", "keras", "onnx"), strict=True):
        assert f"pip install '.[{extra}]'" in message
