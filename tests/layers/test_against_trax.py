"""Every layer and model next to real Trax's, from the same key and input."""

import re

import jax
import numpy as np
import pytest

from tests.layers import table
from trax_ring import layers as tl
from trax_ring import models, shapes

COMPARABLE = [case for case in table.CASES if not case.unlike_trax]

TESTED_ELSEWHERE = {
    "Layer",
    "LayerError",
    "ReversibleLayer",
    "SequenceLayer",
    "Summary",
    "InitializerFromFile",
    "Policy",
    "RING",
    "Resnet50",
    "WideResnet",
}


def test_no_public_layer_is_missing_from_the_table():
    public = {name for name in tl.__all__ + models.__all__ if name[0].isupper() and "_" not in name}
    in_table = set().union(*(case.names() for case in table.CASES))
    assert public - in_table == TESTED_ELSEWHERE


def test_the_encoder_has_traxs_trees_and_without_padding_its_numbers(trax):
    tokens = table.TOKENS[:, :3]
    ours, theirs = (m.TransformerEncoder(4, 3, 4, 4, 1, 2, 8) for m in (models, trax.models))
    trees = ours.init(shapes.signature(tokens), table.KEY)
    table.assert_trees_close(trees, theirs.init(trax.shapes.signature(tokens), table.KEY))
    both = jax.jit(lambda: [m.pure_fn(tokens, *trees, table.KEY)[0] for m in (ours, theirs)])
    table.assert_trees_close(*both())


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype.*int64")  # Trax's BatchNorm
@pytest.mark.parametrize("case", COMPARABLE, ids=lambda case: case.code)
def test_same_as_trax(case, trax):
    ours, theirs = case.build(), case.build(trax.layers, trax.models)
    assert (ours.n_in, ours.n_out) == (theirs.n_in, theirs.n_out)
    # Trax prints this one name with its placeholder unfilled.
    assert repr(ours) == re.sub(r"\{sigmoid_bias}", "0.5", repr(theirs))

    weights, state = ours.init(shapes.signature(case.inputs), table.KEY)
    expected = theirs.init(trax.shapes.signature(case.inputs), table.KEY)
    table.assert_trees_close((weights, state), expected)
    for found, wanted in zip(jax.tree.leaves(weights), jax.tree.leaves(expected[0]), strict=True):
        # Most biases start near 1e-6, where an absolute tolerance would accept any key.
        np.testing.assert_allclose(found, wanted, atol=1e-5 * np.abs(wanted).max())

    # Off the initial zeros and ones, so that every weight matters.
    noise = np.random.default_rng(1)
    weights = jax.tree.map(lambda w: np.float32(w) + noise.normal(0, 0.1, w.shape), weights)

    if case.code.startswith("BatchNorm"):  # Our averages follow faster early in a run.
        state = *state[:2], state[2] + 10**5

    def both(*arguments):
        return [table.run_and_differentiate(layer, *arguments) for layer in (ours, theirs)]

    table.assert_trees_close(*jax.jit(both)(case.inputs, weights, state))
