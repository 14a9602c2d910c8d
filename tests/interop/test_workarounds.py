"""Each test shows the fault behind a function of `_workarounds`. If it fails, delete them both."""

import inspect
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from packaging.version import Version

from tests import processes
from tests.test_requirements import EXTRAS
from trax_ring.interop import _workarounds


def stablehlo_version():
    """The version that JAX writes, from the header of an exported function."""
    header = jax.export.export(jax.jit(lambda: 0))().mlir_module_serialized
    return Version(header.partition(b"StableHLO_v")[2].partition(b"\0")[0].decode())


def test_jax_writes_graphs_too_new_for_the_oldest_tensorflow_and_has_no_setting_for_it():
    assert any(line.startswith("tensorflow>=2.20;") for line in EXTRAS["keras"])
    readable = Version(_workarounds.STABLEHLO_OF_TENSORFLOW_2_20)
    assert stablehlo_version() > readable
    settings = [*jax.config.values, *inspect.signature(jax.export.export).parameters]
    assert [name for name in settings if "stablehlo" in name or "target_version" in name] == []
    with _workarounds.older_stablehlo():
        assert stablehlo_version() == readable


def test_the_arange_of_jax2onnx_fails_on_a_free_size():
    jax2onnx = pytest.importorskip("jax2onnx")
    inputs = [jax.ShapeDtypeStruct(("batch", "length"), np.float32)]
    with _workarounds.current_functions(), pytest.raises(ValueError, match="Incompatible shapes"):
        jax2onnx.to_onnx(lambda x: x + jnp.arange(x.shape[1]), inputs)
    jax.clear_caches()


def test_jax2onnx_has_no_convolution_of_volumes():
    jax2onnx = pytest.importorskip("jax2onnx")
    inputs = [jax.ShapeDtypeStruct((1, 1, 2, 2, 2), np.float32)]
    with _workarounds.current_functions(), pytest.raises(NotImplementedError, match="layouts"):
        jax2onnx.to_onnx(lambda x: jax.lax.conv(x, x, (1, 1, 1), "VALID"), inputs)
    jax.clear_caches()


def test_jax2onnx_leaves_its_cumsum_in_place_and_an_export_does_not(tmp_path):
    pytest.importorskip("jax2onnx")
    code = f"""
import jax, jax.numpy as jnp, numpy as np
from trax_ring import interop, layers as tl, shapes
from trax_ring.interop import _workarounds
modules = jax, jnp, jax.lax, jax.nn, jax.random
before = [dict(vars(module)) for module in modules]
def changed():
    return [k for m, old in zip(modules, before) for k in old if vars(m)[k] is not old[k]]
model = tl.Serial(tl.Dense(2), tl.Fn("Sums", lambda x: jnp.cumsum(x, 1)))
model.init(signature := shapes.ShapeDtype((1, 3)))
interop.export_model(model, signature, {str(tmp_path / "model.onnx")!r}, "onnx")
print(changed())
import importlib, jax2onnx.plugins.jax.numpy.cumsum as plugin
importlib.reload(plugin)
print(changed())
"""
    assert processes.run("-c", code).splitlines()[-2:] == ["[]", "['cumsum']"]


def test_equinox_refuses_a_constant_as_new_state_under_shard_map():
    eqx = pytest.importorskip("equinox")
    index, whole = eqx.nn.StateIndex(jnp.array(True)), jax.sharding.PartitionSpec()
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("devices",))

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    def lowered(state):
        return state.set(index, jnp.array(False)).get(index)

    with pytest.raises(ValueError, match="different structures"):
        lowered(eqx.nn.State(index))
    with _workarounds.constants_in_equinox_states():
        assert not lowered(eqx.nn.State(index))


def test_gin_refuses_a_name_of_two_packages_and_cannot_forget_one():
    for package in ("one_package", "another_package"):
        gin.external_configurable(lambda size: size, "defined_twice", package)
    gin.clear_config()
    with pytest.raises(KeyError, match="Ambiguous"):
        gin.bind_parameter("defined_twice.size", 1)
    assert [name for name in dir(gin) if "register" in name] == ["register"]


def test_trax_inspects_the_stack_and_python_then_searches_all_modules(trax, monkeypatch):
    asked = []
    bystander = types.ModuleType("bystander")
    bystander.__getattr__ = lambda name: asked.append(name) or getattr(object, name)
    monkeypatch.setitem(sys.modules, "bystander", bystander)
    code = compile("decorator('...->...')", "<no file>", "eval")

    def define_layer():
        with ThreadPoolExecutor(1) as thread:  # whose stack has none of pytest's frames
            thread.submit(eval, code, {"decorator": trax.layers.assert_shape}).result()

    with _workarounds.quick_stack_inspection():
        define_layer()
    assert asked == []
    define_layer()
    assert "__file__" in asked


def test_trax_has_no_public_way_to_change_a_layers_mode(trax):
    layer = trax.layers.Dropout(0.5)
    calls = (layer.__call__, layer.pure_fn)
    names = [*dir(layer), *(name for call in calls for name in inspect.signature(call).parameters)]
    assert [name for name in names if "mode" in name] == ["_mode"]
