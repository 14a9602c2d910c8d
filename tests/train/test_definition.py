"""Telling a resume from another run, by recipes and by probes."""

import dataclasses
import functools
import json
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from trax_ring import layers as tl
from trax_ring import optimizers, shapes
from trax_ring.supervised import rules
from trax_ring.train.definition import RATE, definition_of, differences

FACTOR = 2


def define(layer=None, optimizer=None, rule=None, shape=(8, 9)):
    model = tl.Serial(layer or [], tl.Dense(2))
    model.init(shapes.ShapeDtype(shape))
    optimizing = types.SimpleNamespace(built=optimizer or optimizers.SGD())
    task = types.SimpleNamespace(
        loss=tl.Serial(), rule=rule or rules.Backprop(), optimizing=optimizing
    )
    settings = types.SimpleNamespace(defined_by=None)
    return definition_of(types.SimpleNamespace(model=model, tasks=[task], settings=settings))


def changed(old, new):
    return dict(differences(json.loads(json.dumps(old)), new))


def fn(f):
    return tl.Fn("Own", f)


class Gain(tl.Layer):
    def init_weights_and_state(self, input_signature):
        self.weights = jax.random.normal(self.rng, input_signature.shape[-1:])

    def forward(self, x):
        return x * self.weights * FACTOR


class Noise(tl.Layer):
    def forward(self, x):
        return x + jax.random.normal(self.rng, x.shape)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (lambda x: x * 2, lambda x: x * 2.02),
        (jax.nn.relu, lambda x: jnp.clip(x, 0, 6)),
        (lambda x: x @ np.eye(9), lambda x: x @ np.eye(9)[::-1]),
        (lambda x: jnp.log(x).sum(-1, keepdims=True), lambda x: jnp.log2(x).sum(-1, keepdims=True)),
        (*(functools.partial(jax.nn.leaky_relu, negative_slope=a) for a in (0.1, 0.2)),),
    ],
)
def test_another_function_is_noticed(old, new):
    assert "Own with other outputs" in changed(define(fn(old)), define(fn(new)))["model"]


@pytest.mark.parametrize("build", [Gain, lambda: fn(lambda x: x * FACTOR)])
def test_a_global_constant_counts_at_any_batch_size(build, monkeypatch):
    before = define(build())
    assert not changed(before, define(build(), shape=(3, 9)))
    monkeypatch.setitem(globals(), "FACTOR", 300)
    assert list(changed(before, define(build(), shape=(3, 9)))) == ["model"]


def test_a_function_is_noticed_on_sequences_of_another_length():
    old, new = define(fn(lambda x: x * 2), shape=(2, 5, 3)), define(fn(jnp.exp), shape=(2, 7, 3))
    assert list(changed(old, new)) == ["model"]


def test_a_function_may_be_renamed_and_rewritten():
    def swish(x):
        return x / (1 + jnp.exp(-x))

    assert not changed(define(fn(jax.nn.silu)), define(fn(swish)))


def test_random_layers_and_side_effects_are_left_alone():
    calls = []

    def logged(x):
        jax.debug.callback(calls.append, x)
        return x

    before = define([Noise(), fn(logged)])
    with jax.threefry_partitionable(not jax.config.jax_threefry_partitionable):
        assert not changed(before, define([Noise(), fn(logged)]))
    assert not calls


def test_a_stored_definition_without_probes_still_tells_functions_by_name():
    stored = {"model": [("Serial", {}), ("Own", {"f": "relu"}), ("Dense_2", {})]}
    assert not changed(stored, define(fn(jax.nn.relu)))
    assert "f=relu where this one has silu" in changed(stored, define(fn(jax.nn.silu)))["model"]


@dataclasses.dataclass
class Damped(rules.Backprop):
    damping: float


class Sharp(rules.Backprop):
    def __init__(self, radius=0.05):
        self._radius = radius


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        (Damped(1), Damped(2), "Damped with damping=1 where this one has 2"),
        (Sharp(), Sharp(0.1), "Sharp with radius=0.05 where this one has 0.1"),
        (Sharp(), Sharp(radius=0.05), None),
        (rules.EvolutionStrategies(), rules.EvolutionStrategies(chunk_size=2), None),
    ],
)
def test_a_rule_is_known_by_its_settings(old, new, difference):
    assert changed(define(rule=old), define(rule=new)).get("update rule") == difference


def test_of_our_optimizers_only_the_rate_may_change():
    class Own(optimizers.Momentum):
        def __init__(self, lr, nesterov=True):
            super().__init__(lr, nesterov=nesterov)

    assert not changed(define(optimizer=Own(0.1)), define(optimizer=Own(0.2)))
    found = changed(define(optimizer=Own(0.1)), define(optimizer=Own(0.1, False)))
    assert found == {"optimizer": "Own with nesterov=True where this one has False"}


def clipped(limit):
    return optax.chain(optax.clip_by_global_norm(limit), optax.sgd(0.1))


def by_label(rate, **options):
    parts = {"a": optax.adam(rate, **options), "b": optax.sgd(0.1)}
    return optax.multi_transform(parts, (("a", "b"),))


def warmed(peak, n_steps):
    return optax.adamw(optax.warmup_cosine_decay_schedule(0, peak, 5, n_steps))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "subjects"),
    [
        (optax.adam(0.1), optax.chain(optax.scale_by_adam(), optax.scale(-0.1)), []),
        (optax.noisy_sgd(0.1, key=0), optax.noisy_sgd(0.2, key=0), [RATE]),
        (optax.adamw(0.1), optax.adamw(1e-6), [RATE]),
        (warmed(0.1, 1000), warmed(0.1, 5000), [RATE]),
        (optax.adamw(0.1), warmed(0.2, 50), [RATE]),
        (optax.lamb(0.1, weight_decay=0.1), optax.lamb(0.3, weight_decay=0.1), [RATE]),
        (optax.rmsprop(0.1, momentum=0.9), optax.rmsprop(0.2, momentum=0.9), [RATE]),
        (*(optax.adafactor(rate, weight_decay_rate=0.01) for rate in (0.1, 0.2)), [RATE]),
        (by_label(0.1), by_label(0.2), [RATE]),
        (by_label(0.1), by_label(0.1, b1=0.8), ["optimizer"]),
        (optax.adam(0.1), optax.yogi(0.1), ["optimizer"]),
        (optax.adam(0.1), optax.nadam(0.1), ["optimizer"]),
        (optax.adam(0.1), optax.adam(0.1, b2=0.99), ["optimizer"]),
        (optax.adam(0.1), optax.adam(0.1, eps=1e-7), ["optimizer"]),
        (optax.adam(0.1), optax.adamw(0.1), ["optimizer"]),
        (optax.adamw(0.1), optax.adamw(0.1, weight_decay=2e-4), ["optimizer"]),
        (optax.sgd(0.1, 0.9), optax.sgd(0.1, 0.8), ["optimizer"]),
        (optax.lion(0.1), optax.lion(0.1, b2=0.5), ["optimizer"]),
        (clipped(1.0), clipped(2.0), ["optimizer"]),
        (*(optax.MultiSteps(optax.sgd(0.1), k) for k in (2, 4)), ["optimizer"]),
    ],
)
def test_an_optax_transformation_is_known_by_its_updates(old, new, subjects):
    assert list(changed(define(optimizer=old), define(optimizer=new))) == subjects
