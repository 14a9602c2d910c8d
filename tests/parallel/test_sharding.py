"""However a run is spread over devices and parts, it ends where one device does."""

import functools
import gc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.pretrained.test_loading import TINY
from trax_ring import data, models, optimizers, pretrained
from trax_ring import layers as tl
from trax_ring.parallel import layouts
from trax_ring.storage import shards
from trax_ring.supervised import callbacks, checkpoints, rules, trainer_lib
from trax_ring.train import checkpointer, memory

RNG = np.random.default_rng(0)
TOKENS = RNG.integers(0, 11, (2, 8, 6), np.int32)
UNEVEN = (RNG.random((2, 8, 6)) * (RNG.random((2, 8, 6)) < 0.6)).astype(np.float32)
UNEVEN[:, ::2] = 0  # so that a whole part has no weight
ROWS = [
    (np.float32(t), t[:, 0] % 3, w[:, 0] + (np.arange(8) == 1))
    for t, w in zip(TOKENS, UNEVEN, strict=True)
]
TEXT = list(zip(TOKENS, np.roll(TOKENS, 1, -1), UNEVEN, strict=True))
SPLITS = {"0/kernel": -1, "2/kernel": 0}
MODELS = {
    "mlp": (lambda: models.MLP((16, 7, 3), flatten=False), ROWS),
    "llama": (lambda: models.Llama(11, 8, 12, 1, 2, max_len=6, tie_embeddings=True), TEXT),
}
WAYS = {
    "sharded": {"shard_weights": True},
    "tensor": {"tensor_parallel": 2},
    "accumulated": {"accumulate": 2},
    "uneven parts": {"accumulate": 3, "n_devices": 1, "remat": "*"},
    "all": {"shard_weights": True, "tensor_parallel": 2, "accumulate": 2, "remat": "*"},
}


def trainer(kind="mlp", folder=None, loss="auto", optimizer=None, model=None, **options):
    build, batches = MODELS[kind]
    if kind == "mlp" and "tensor_parallel" in options:
        options.setdefault("split_weights", SPLITS)
    inputs = data.Inputs(lambda _: batches, lambda _: batches)
    optimizer = optimizer or optimizers.Momentum(0.02)
    options = {"loggers": (), "should_write_summaries": False, "random_seed": 0} | options
    return trainer_lib.Trainer(model or build(), loss, optimizer, None, inputs, folder, **options)


def result(made, steps=3):
    state = made.train(steps, eval_frequency=0)
    made.close()
    return made.model_weights, state.history.get("eval", "metrics/loss")[-1][1]


@functools.cache
def on_one_device(kind):
    return result(trainer(kind, n_devices=1))


def assert_close(found, expected):
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5, rtol=0), found, expected)


@pytest.mark.parametrize(
    "way",
    [
        pytest.param(way, marks=pytest.mark.four_devices) if "tensor_parallel" in options else way
        for way, options in WAYS.items()
    ],
)
@pytest.mark.parametrize("kind", MODELS)
def test_it_ends_where_one_device_does(kind, way):
    assert_close(result(trainer(kind, **WAYS[way])), on_one_device(kind))


@pytest.mark.parametrize(
    "loss",
    [
        lambda: tl.Serial(tl.LogSoftmax(), tl.CrossEntropySum()),
        lambda: tl.Serial(tl.WeightedCategoryCrossEntropy(id_to_mask=1), tl.Log()),
        lambda: tl.Fn("Spread", lambda y, t: jnp.std(y - t[:, None], 0).sum()),
        lambda: tl.Metric("Sure", lambda y, t: ((y[:, 0] * t).sum(), jnp.exp(y[:, 1] / 9).sum())),
    ],
    ids=["a sum", "a function of a mean", "rows that meet", "a count that is learnt"],
)
def test_accumulation_gives_the_whole_batchs_update_for_any_loss(loss):
    whole, parts = (result(trainer(loss=loss, n_devices=1, accumulate=n), 2) for n in (1, 3))
    assert_close(parts[0], whole[0])
    assert parts[1] == pytest.approx(whole[1], rel=1e-5)


def test_truncated_backprop_trains_ring_with_sharded_weights():
    x = RNG.normal(size=(4, 6, 2, 9)).astype(np.float32)
    inputs = data.Inputs(*[lambda _: [(x, np.tanh(x[..., :4]))]] * 2)

    def weights(**options):
        ring = models.RING((-1, 0), hidden_state_dim=8, message_dim=4)
        rule, sgd = rules.TruncatedBackprop(3), optimizers.Momentum(0.05)
        options |= {"update_rule": rule, "random_seed": 0, "eval_steps": 0, "loggers": ()}
        trainer_lib.train(None, ring, tl.L2Loss, inputs, sgd, steps=2, **options)
        return ring.weights

    assert_close(weights(shard_weights=True), weights(n_devices=1))


@pytest.mark.parametrize(
    "optimizer", [optimizers.Adam(0.1), optax.adam(0.1)], ids=["ours", "optax"]
)
@pytest.mark.four_devices
def test_a_device_holds_only_its_share_and_a_slot_lies_as_its_weight(optimizer):
    def on_first_device():
        gc.collect()
        own = (s.data for x in jax.live_arrays() for s in x.addressable_shards if s.device.id == 0)
        return sum({x.unsafe_buffer_pointer(): x.nbytes for x in own}.values())

    before = on_first_device()
    made = trainer(
        model=models.MLP((128, 128, 128, 3), flatten=False),
        optimizer=optimizer,
        shard_weights=True,
        tensor_parallel=2,
        split_weights={"2/kernel": -1, "4/kernel": 0},
    )
    made.train(2, eval_steps=0)
    share = 3 * 4 * made.run.n_weights() / 4
    assert share <= on_first_device() - before < 1.1 * share
    assert sum(made.run.footprints[0][:2]) == pytest.approx(share, rel=0.02)
    weights, _, slots = made.run.train_state.current()
    square = [
        [x.sharding.spec for x in jax.tree.leaves(t) if x.shape == (128, 128)]
        for t in (weights, slots)
    ]
    a, b = square[0]
    assert a != b and square[1] == (
        [a, a, b, b] if isinstance(optimizer, optimizers.Adam) else [a, b] * 2
    )


def test_what_a_sharded_run_hands_out_outlasts_further_steps():
    made = trainer(shard_weights=True)
    state = made.train(1, eval_steps=0)
    before = jax.tree.map(np.array, state.opt_state)
    made.train(2, eval_steps=0)
    assert_close(state.opt_state, before)


@pytest.mark.parametrize(
    ("first", "then"), [("sharded", "all"), ("tensor", "uneven parts"), ("accumulated", "sharded")]
)
@pytest.mark.four_devices
def test_a_run_resumes_on_another_mesh(tmp_path, first, then):
    result(trainer(folder=tmp_path, checkpoints_at=[1], **WAYS[first]), 2)
    assert_close(result(trainer(folder=tmp_path, **WAYS[then])), on_one_device("mlp"))
    assert len(list(tmp_path.glob("model.shards/*"))) == (then != "uneven parts")
    assert checkpoints.read(tmp_path / "model_1.pkl.gz")["step"] == 1
    model = MODELS["mlp"][0]()
    model.init_from_file(tmp_path / "model.pkl.gz")
    assert_close(model.weights, on_one_device("mlp")[0])
    started = trainer(init_checkpoint=tmp_path / "model.pkl.gz", shard_weights=True)
    assert_close(started.model_weights, model.weights)


@pytest.mark.parametrize("shard_weights", [False, True])
def test_a_checkpoint_that_overlaps_with_training_is_of_its_own_step(
    tmp_path, monkeypatch, shard_weights
):
    monkeypatch.setattr(checkpointer, "_BACKGROUND_FROM_BYTES", 0)
    result(trainer(folder=tmp_path, checkpoints_at=[3], shard_weights=shard_weights), 9)
    stored = checkpoints.read(tmp_path / "model_3.pkl.gz")
    assert_close(stored["flat_weights"], jax.tree.leaves(on_one_device("mlp")[0]))
    assert checkpoints.read(tmp_path)["step"] == 9


def test_the_best_weights_of_a_sharded_run_outlast_a_resume_and_predict(tmp_path):
    import trax_ring

    x = RNG.normal(size=(16, 4)).astype(np.float32)
    held_out = x + 1e-3, x[:, 0] < 0
    inputs = data.from_arrays(x, x[:, 0] > 0, 16, held_out=held_out)

    def train(steps, *more):
        options = {"callbacks": [callbacks.EarlyStopping, *more], "shard_weights": True}
        options |= {"optimizer": optimizers.SGD(0.5), "eval_frequency": 1, "loggers": ()}
        return trainer_lib.train(tmp_path, tl.Dense(2), inputs=inputs, steps=steps, **options)

    train(4, callbacks.StopAfter(2))
    best = min(loss for _, loss in train(4).history.get("eval", "metrics/loss"))
    assert trax_ring.evaluate(tmp_path, held_out)["log_loss"] == pytest.approx(best, 1e-5)


@pytest.mark.four_devices
def test_missing_shards_are_named(tmp_path):
    result(trainer(folder=tmp_path, shard_weights=True), 1)
    for file in tmp_path.glob("model.shards/*/**/d/*"):
        file.write_bytes(b"")
    with pytest.raises(ValueError, match="damaged"):
        checkpoints.read(tmp_path)
    shards.remove(tmp_path / "model.pkl.gz")
    with pytest.raises(ValueError, match=r"model\.shards.* is missing"):
        checkpoints.read(tmp_path)


@pytest.mark.four_devices
def test_shards_are_read_back_from_below_a_path_that_is_a_glob_pattern(tmp_path):
    with pytest.raises(ValueError, match=r"neither \*\* nor"):
        trainer(folder=tmp_path / "rate=2**-3", shard_weights=True)
    folder = tmp_path / "widths=[512,512]" / "a*b?"
    result(trainer(folder=folder, checkpoints_at=[1], shard_weights=True), 2)
    assert_close(result(trainer(folder=folder, shard_weights=True)), on_one_device("mlp"))
    assert checkpoints.read(folder / "model_1.pkl.gz")["step"] == 1


@pytest.mark.four_devices
def test_shards_that_do_not_read_back_replace_none(tmp_path, monkeypatch):
    def spoilt(contents, checkpoint, name):
        contents, wait = start_writing(contents, checkpoint, name)
        wait()
        (shards.home_of(checkpoint) / name / "manifest.ocdbt").unlink()
        return contents, lambda: None

    folder, start_writing = tmp_path / "run", shards.start_writing
    result(trainer(folder=folder, shard_weights=True), 1)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="could not be read back"):
        patch.setattr(shards, "start_writing", spoilt)
        (failing := trainer(folder=folder, shard_weights=True)).train(2, eval_frequency=0)
    failing.close()
    assert checkpoints.read(folder)["step"] == len(list(folder.glob("model.shards/*"))) == 1
    moved = folder.rename(tmp_path / "moved")
    assert_close(result(trainer(folder=moved, shard_weights=True)), on_one_device("mlp"))


def test_accumulate_and_remat_each_lower_the_activations_that_a_run_announces(capsys):
    def activations(**options):
        tokens = np.zeros((8, 64), np.int32)
        made = trainer_lib.Trainer(
            models.Llama(11, 8, 64, 3, 2, max_len=64), "auto", optimizers.SGD(0.1), None,
            data.Inputs(*[lambda _: [(tokens, tokens)]] * 2), n_devices=1, **options,
        )  # fmt: skip
        made.train_step()
        assert str(made.run.footprints[0]) in capsys.readouterr().out
        return made.run.footprints[0].activations

    plain = activations()
    assert activations(accumulate=4) < 0.4 * plain and activations(remat="block_*") < 0.8 * plain


def test_too_little_memory_names_the_three_settings():
    advice = "shard_weights.*accumulate.*remat"
    huge = tl.Fn(
        "Huge",
        lambda x: x + jax.lax.stop_gradient(jnp.sort(x[..., None] * jnp.arange(2.0**26)).sum(-1)),
    )
    with pytest.raises(MemoryError, match=advice):
        trainer(model=tl.Serial(tl.Dense(999), huge), n_devices=1).train(1)
    with pytest.raises(MemoryError, match=advice), memory.advising():
        jnp.zeros(2**48).block_until_ready()


def test_the_advice_is_given_even_if_the_step_has_used_up_the_weights(monkeypatch):
    def fail_as_a_gpu_does(*_):
        for array in jax.tree.leaves(made.run.train_state.current()):
            array.delete()
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    made = trainer(model=tl.Dense(9), n_devices=1)
    monkeypatch.setattr(made.run.train_state, "start_step", fail_as_a_gpu_does)
    with pytest.raises(MemoryError, match="shard_weights"):
        made.train(1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tensor_parallel": 3}, "must divide the 4 devices"),
        ({"tensor_parallel": 2, "split_weights": None}, "would cut no weight"),
        ({"tensor_parallel": 2, "split_weights": {"0": 1}}, "axis 1 of 0/bias"),
        ({"tensor_parallel": 2, "split_weights": {"encoder": 1}}, "matches 'encoder'"),
        ({"remat": "block_*"}, "matches 'block_"),
        ({"accumulate": 0}, "at least 1"),
        ({"shard_weights": True, "update_rule": rules.EvolutionStrategies}, "do not apply"),
        ({"accumulate": 2, "update_rule": rules.TruncatedBackprop(2)}, "shorten its length"),
    ],
)
@pytest.mark.four_devices
def test_a_setting_that_cannot_apply_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        trainer(**options)


@pytest.mark.four_devices
def test_a_pretrained_model_is_read_into_shards_and_trains_as_on_one_device(monkeypatch):
    read, spread = [], layouts.spread
    monkeypatch.setattr(layouts, "spread", lambda *given: read.append(x := spread(*given)) or x)

    def model():
        return pretrained.load(TINY / "llama")

    found = result(trainer("llama", model=model, **WAYS["all"]))
    assert read and not any(array.is_fully_replicated for array in read)
    assert_close(found, result(trainer("llama", model=model, n_devices=1)))


@pytest.mark.four_devices
def test_no_device_holds_all_weights_or_gradients_even_during_a_step():
    made = trainer(model=models.MLP((256,) * 24, flatten=False), shard_weights=True, remat="*")
    made.train_step()
    assert made.run.footprints[0].activations < 0.6 * 4 * made.run.n_weights()
