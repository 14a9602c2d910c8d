"""What holds for every layer and model."""

import jax
import numpy as np
import pytest

from tests.layers import table
from tests.programs import coarse_products
from trax_ring import shapes
from trax_ring.core import modes


@pytest.mark.parametrize("case", table.CASES, ids=lambda case: case.code)
def test_shapes_jit_grad_and_files(case, tmp_path):
    layer, signature = case.build(), shapes.signature(case.inputs)
    foreseen = layer.weights_and_state_signature(signature)
    weights, state = layer.init(signature, table.KEY)
    assert shapes.signature((weights, state)) == foreseen

    layer.save_to_file(tmp_path / "layer.pkl.gz", input_signature=signature)
    loaded = case.build()
    table.assert_trees_close(loaded.init_from_file(tmp_path / "layer.pkl.gz"), (weights, state), 0)

    compiled = jax.jit(lambda *arguments: table.run_and_differentiate(layer, *arguments))
    outputs, new_state, gradients = compiled(case.inputs, weights, state)
    assert not coarse_products(compiled.lower(case.inputs, weights, state).as_text())
    assert shapes.signature(outputs) == layer.output_signature(signature)
    assert all(np.isfinite(gradient).all() for gradient in gradients)

    modes.mark_trained(loaded, False)  # It would answer in 'eval' mode, and `layer` does not.
    table.assert_trees_close(loaded(case.inputs, rng=table.KEY), outputs)
    table.assert_trees_close(loaded.state, new_state)


def has_fixed_sizes(case):
    """Whether the weights, the state or a check are tied to the batch size or the length."""
    markers = (
        "LocallyConnected1d",
        "'predict'",
        "'b5d'",
        "BatchNorm((0, 2)",
        "NCHW",
        "MergeHeads(5",
        "MLP((4, 3))",
    )
    return any(marker in case.code for marker in markers)


@pytest.mark.parametrize(
    "case", [case for case in table.CASES if not has_fixed_sizes(case)], ids=lambda case: case.code
)
def test_traces_with_symbolic_batch_size_and_length(case):
    batch, length = jax.export.symbolic_shape("batch, length", constraints=["length >= 3"])

    def symbolic(array):
        sizes = [length if size == 5 else size for size in array.shape[1:]]
        return jax.ShapeDtypeStruct((batch, *sizes), jax.dtypes.canonicalize_dtype(array.dtype))

    def run(inputs):
        layer = case.build()
        weights, state = layer.init(shapes.signature(case.inputs), table.KEY)
        return layer.pure_fn(inputs, weights, state, table.KEY)[0]

    inputs = jax.tree.map(symbolic, case.inputs)
    for output in jax.tree.leaves(jax.eval_shape(run, inputs)):
        assert output.ndim == 0 or jax.export.is_symbolic_dim(output.shape[0])
