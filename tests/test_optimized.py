"""The numbers that users get. All other tests turn XLA's optimisations off, to compile faster.

Each case runs here, and in a child process with XLA's default flags. The checks inside a case thus
hold under both, and the arrays that it returns must agree.
"""

import pickle
import tempfile

import jax
import numpy as np
import pytest

from tests import processes
from tests.models import test_ring
from tests.supervised import toys
from trax_ring import data, models, optimizers, shapes, variational
from trax_ring.supervised import decoding

pytestmark = pytest.mark.slow

KEY = np.uint32([0, 1])
TOKENS = np.random.default_rng(0).integers(2, 50, (8, 12), np.int32)


def language_model(mode="train"):
    return models.TransformerLM(50, 32, 64, n_layers=2, n_heads=4, max_len=32, mode=mode)


def training_with_an_exact_resume():
    def weights_and_state(folder, steps):
        model = toys.classifier(width=64)
        trainer = toys.trainer(folder, model=model, optimizer=optimizers.Momentum, loggers=[])
        trainer.train(steps, eval_steps=0)
        return trainer.model_weights, trainer.model_state

    with tempfile.TemporaryDirectory() as folder:
        weights_and_state(folder, 3)
        resumed = weights_and_state(folder, 8)
    toys.assert_close(resumed, weights_and_state(None, 8))
    return resumed


def rematerialization():
    def weights(**options):
        inputs = data.Inputs(lambda _: [(TOKENS, TOKENS)])
        trainer = toys.trainer(model=language_model, inputs=inputs, loggers=[], **options)
        trainer.train(2, eval_steps=0)
        return trainer.model_weights

    found = weights(remat="*")
    toys.assert_close(found, weights(), 1e-5)
    return found


def decoding_from_a_cache():
    whole, cached = language_model("eval"), language_model("predict")
    for model in (whole, cached):
        model.init(shapes.signature(TOKENS[:, :1]), KEY)
    prompts, options = TOKENS[:, :4], {"batch_size": 8, "eos_id": -1, "max_length": 8}
    greedy = decoding.autoregressive_sample(cached, prompts, temperature=0.0, **options)
    logits = whole(np.hstack([prompts, greedy]), n_accelerators=1)
    np.testing.assert_array_equal(greedy, logits[:, 4:].argmax(-1))
    return greedy, logits, decoding.beam_search(cached, prompts, n_beams=3, **options)


def ring_and_its_gradient():
    parents, x = [-1, 0, 0], test_ring.inputs(1, 16, 3, 9)
    ring = test_ring.built(parents, x, hidden_state_dim=400, message_dim=200)

    def loss(weights):
        quaternions, _ = ring.pure_fn(x, weights, ring.state, KEY)
        return (quaternions * x[..., :4]).mean(), quaternions

    return jax.jit(jax.grad(loss, has_aux=True))(ring.weights)


def an_epoch_of_em():
    model = variational.BSC(H=8, D=16)
    settings = variational.ExpConfig(batch_size=32, seed=0, n_devices=1)
    points = np.random.default_rng(0).normal(size=(96, 16))
    search = variational.EVOConfig(10, 5, 2, crossover=False, n_children=3)
    list(variational.Training(settings, search, model, points).run(1))
    return dict(model.theta)


CASES = [
    training_with_an_exact_resume,
    rematerialization,
    decoding_from_a_cache,
    ring_and_its_gradient,
    an_epoch_of_em,
]
CHILD = """
import pathlib, pickle, sys, jax
from tests import test_optimized
arrays = jax.device_get(jax.tree.leaves(getattr(test_optimized, sys.argv[1])()))
pathlib.Path(sys.argv[2]).write_bytes(pickle.dumps(arrays))
"""


@pytest.mark.parametrize("case", CASES)
def test_xlas_optimisations_change_only_the_rounding(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where EM writes its log
    processes.run("-c", CHILD, case.__name__, tmp_path / "arrays", XLA_FLAGS="")
    optimized, plain = pickle.loads((tmp_path / "arrays").read_bytes()), jax.tree.leaves(case())
    assert plain
    for found, expected in zip(optimized, plain, strict=True):
        tolerance = 1e-4 * np.abs(expected).max() + 1e-6
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, equal_nan=False)
