"""The cache protocol, with a layer that is written outside the package."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from trax_ring import interop, shapes, text
from trax_ring import layers as tl
from trax_ring.supervised import decoding

PROMPTS = [[3, 1, 4, 1, 5], [2], [6, 2, 6]]
KEY = np.array([0, 1], np.uint32)


class RunningSum(tl.SequenceLayer):
    """The sum of the inputs so far."""

    def __init__(self, mode="eval"):
        super().__init__(mode=mode)
        self._lengths = []

    def empty_cache(self, n_positions, n_padding):
        return None

    def init_weights_and_state(self, input_signature):
        self.state = None

    def forward(self, x):
        self._lengths.append(x.shape[1])
        sums = jnp.cumsum(x, 1)
        if self.mode == "predict":
            sums += 0 if self.state is None else self.state[:, None]
            self.state = sums[:, -1]
        return sums


class PaddedRunningSum(RunningSum):
    skips_padding = True

    def empty_cache(self, n_positions, n_padding):
        return None, -n_padding

    def forward(self, x):
        if self.mode != "predict":
            return super().forward(x)
        self.state, start = self.state
        is_token = start[:, None] + jnp.arange(x.shape[1]) >= 0
        sums = super().forward(x * is_token[..., None])
        self.state = self.state, start + x.shape[1]
        return sums


class History(tl.SequenceLayer):
    """The same sums, from a cache that grows with the sequence."""

    def empty_cache(self, n_positions, n_padding):
        return np.zeros((len(n_padding), n_positions, 8), np.float32), 0 * n_padding

    def forward(self, x):
        if self.mode != "predict":
            return jnp.cumsum(x, 1)
        history, used = self.state
        positions = used[0] + jnp.arange(x.shape[1])
        self.state = history.at[:, positions].set(x), used + x.shape[1]
        return jnp.cumsum(self.state[0], 1)[:, positions]


def language_model(mixer, mode="eval"):
    model = tl.Serial(
        tl.ShiftRight(mode=mode),
        tl.Embedding(7, 8),
        tl.PositionalEncoding(32, mode=mode),
        mixer,
        tl.Fn("Sine", lambda x: jnp.sin(3 * x)),
        tl.Dense(7),
    )
    model.init(shapes.ShapeDtype((1, 1), np.int32), KEY)
    return model


@pytest.fixture(scope="module")
def greedy():
    """The continuations of `PROMPTS`, read off one call on whole sequences for each token."""
    model = language_model(RunningSum())
    rows = np.array([prompt + [0] * (9 - len(prompt)) for prompt in PROMPTS])
    places = np.array([len(prompt) for prompt in PROMPTS])[:, None] + np.arange(4)
    for column in places.T:
        rows[range(3), column] = model(rows).argmax(-1)[np.arange(3), column]
    return np.take_along_axis(rows, places, 1).tolist()


@pytest.mark.parametrize(("kind", "lengths"), [(PaddedRunningSum, [16, 1]), (RunningSum, [16])])
def test_generate_uses_a_cache_that_skips_padding_and_no_other(kind, lengths, greedy):
    layer = kind()
    model = language_model(layer)
    layer._lengths.clear()
    assert text.generate_tokens(model, PROMPTS, 4, temperature=0) == greedy
    assert layer._lengths == lengths


def test_a_layer_that_declares_nothing_is_given_whole_sequences(greedy):
    model = language_model(tl.Fn("Sums", lambda x: jnp.cumsum(x, 1)))
    assert text.generate_tokens(model, PROMPTS, 4, temperature=0) == greedy


def test_sampling_and_beams_go_on_from_the_cache(greedy):
    model, prompt = language_model(RunningSum("predict"), "predict"), np.array(PROMPTS[:1])
    options = {"eos_id": -1, "max_length": 4}
    found = decoding.autoregressive_sample(model, prompt, temperature=0, **options)
    assert found.tolist() == greedy[:1]
    whole = language_model(RunningSum())
    for tokens, log_prob in decoding.beam_search(model, prompt, n_beams=3, **options):
        each = log_softmax(whole(np.hstack([prompt, tokens])), -1)[0, 5:]
        assert log_prob[0] == pytest.approx(each[range(4), tokens[0]].sum(), abs=1e-4)


def test_a_layer_that_would_forget_is_refused():
    model = tl.Serial(tl.Embedding(7, 7), tl.GRU(7, mode="eval"))
    with pytest.raises(ValueError, match="would forget each token"):
        decoding.autoregressive_sample(model)
    with pytest.raises(ValueError, match="shifts its input with ShiftRight"):
        decoding.autoregressive_sample(model, eval_mode=True)
    with pytest.raises(ValueError, match="RunningSum has no mode"):
        language_model(RunningSum(None), "predict")


def test_a_single_step_has_the_caches_of_a_fixed_size_as_its_states():
    x = np.random.default_rng(0).normal(size=(2, 5, 8)).astype(np.float32)
    model = tl.Serial(RunningSum(), tl.CausalConv(3))
    model.init(shapes.signature(x))
    step, signature = interop.single_step(model, shapes.signature(x))
    states = [np.zeros(item.shape, item.dtype) for item in signature[1:]]
    assert [state.shape for state in states] == [(2, 8), (2, 2, 8)]
    for t in range(5):
        y, *states = step((x[:, t], *states))
    np.testing.assert_allclose(y, model(x)[:, -1], atol=1e-5)
    with pytest.raises(ValueError, match="cache of a fixed size"):
        interop.single_step(History(), shapes.signature(x))
