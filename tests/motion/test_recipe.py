import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from trax_ring import layers as tl
from trax_ring import models, shapes
from trax_ring.motion import recipe
from trax_ring.motion.networks import load_ring
from trax_ring.motion.simulator import Simulator
from trax_ring.supervised import configuration, trainer_lib


def steps_taken(gradient, n_steps=1, **options):
    settings = {"inner_opt": "sgd", "adap_clip": None, "glob_clip": None} | options
    optimizer = recipe.make_optimizer(1.0, n_episodes=2, n_steps_per_episode=2, **settings)
    weights = jnp.full(1, 3.0)
    state, update, found = optimizer.init(weights), jax.jit(optimizer.update), []
    for _ in range(n_steps):
        change, state = update(jnp.full(1, gradient), state, weights)
        found.append(-float(change[0]))
    return found


def test_the_optimizers_schedules():
    assert_allclose(steps_taken(1.0, 5), (1 + np.cos(np.arange(5) * np.pi / 4)) / 2, atol=1e-6)
    assert_allclose(steps_taken(1.0, 4, cos_decay_twice=True), [1, 0.505, 0.01, 0.005], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"glob_clip": 0.7}, 0.7),
        ({"adap_clip": 0.1}, 0.3),
        ({"scale_grads": 10.0, "skip_large_update_warmup": 0}, 50),
        ({"skip_large_update_max_normsq": 25.0, "skip_large_update_warmup": 0}, 0),
        ({"inner_opt": "lamb"}, 3),
    ],
)
def test_the_optimizers_stages(options, expected):
    assert_allclose(steps_taken(5.0, **options), [expected], rtol=1e-5)


def write_recording(path, n_samples=50, first=0, **changes):
    """Three bodies whose accelerometers count the samples."""
    counter = np.broadcast_to(first + np.arange(n_samples)[:, None, None], (n_samples, 3, 3))
    fields = {
        "acc": 9.81 * counter,
        "gyr": np.zeros((n_samples, 3, 3)),
        "quat": np.tile([2.0, 0, 0, 0], (n_samples, 3, 1)),
        "rate": 100,
        "joint_axes": np.eye(3),
    }
    np.savez(path, **{k: v for k, v in (fields | changes).items() if v is not None})
    return path


def test_windows_stay_inside_one_file_and_out_of_the_held_out_part(tmp_path):
    truth = np.tile([1.0, 0, 0, 0], (50, 3, 1))
    truth[20, 1] = np.nan
    files = [
        write_recording(tmp_path / "a.npz", quat=truth),
        write_recording(tmp_path / "b.npz", 30, first=100, rate=50),
    ]
    inputs = recipe.recorded_inputs(files, [-1, 0], 1000, 5, bodies=[1, 2], imu_dropout=[0, 0.5])
    x, targets, weights = map(np.array, next(inputs.train_stream()))
    counters = x[:, :, 0, 0].round()
    assert_allclose(np.diff(counters), 1)
    assert set(counters[:, 0]) == {*range(36), *range(100, 120)}
    assert_allclose(x[:, :, 0, 3], np.where(counters < 100, 0.1, 0.2), rtol=1e-5)
    assert_allclose(x[0, 0, :, 7:], [[0, 0, 0], [0, 0, 1 / 0.57]], rtol=1e-5)
    assert np.mean(x[:, 1, 1, 0] == 0) == pytest.approx(0.5, abs=0.05)
    assert_allclose(targets[..., 0], 1)
    assert_allclose(weights, np.stack([counters != 20] * 2, -1))
    ((x, _, weights),) = inputs.eval_stream()
    scored = np.array(x[:, :, 0, 0].round())[np.array(weights[..., 0]) > 0]
    assert scored.tolist() == [*range(40, 50), *range(124, 130)]


@pytest.mark.parametrize(
    ("changes", "options", "reason"),
    [
        ({"quat": None}, {}, "has no quat"),
        ({}, {"imu_dropout": 50}, "from 0 to 1"),
        ({"gyr": np.zeros((49, 3, 3))}, {}, "gyr has shape"),
        ({"rate": 50}, {"takes_rate": False}, "runs at 100 Hz"),
        ({}, {"n_samples": 30}, "Lower n_samples"),
        ({}, {"bodies": [0, 1]}, "3 entries, but there are 2 bodies"),
        ({}, {"bodies": [1, 2, 3]}, "counted from 0"),
        ({}, {"files": []}, "no recordings"),
        ({}, {"files": __file__}, "not a whole .npz file"),
    ],
)
def test_unusable_recordings_are_refused(changes, options, reason, tmp_path):
    settings = {"files": write_recording(tmp_path / "a.npz", **changes), "n_samples": 5} | options
    with pytest.raises(ValueError, match=reason):
        recipe.recorded_inputs(parents=[-1, 0, 1], batch_size=2, **settings)


def test_a_network_without_the_rate_feature_is_trained_at_100_hz():
    with pytest.raises(ValueError, match="runs at 100 Hz"):
        recipe.simulated_inputs(Simulator(rates=[50, 100]), 2, takes_rate=False)


@pytest.mark.parametrize("name", ["ring_cpu", "ring_paper", "ring_finetune"])
def test_a_configs_parts_fit_together(name):
    """Traced at full size, which is as far as a test can take the paper's batch."""
    configuration.parse(name)
    bound = gin.get_bindings(trainer_lib.train)
    batch = jax.eval_shape(
        jax.vmap(bound["inputs"]().example_fn), jax.ShapeDtypeStruct((2, 2), np.uint32)
    )
    layer = tl.Serial(bound["model"](), tl.Branch(bound["loss_fn"](), *bound["metrics"].values()))
    assert {item.shape for item in layer.output_signature(shapes.signature(batch))} == {()}
    n_updates = gin.query_parameter("make_optimizer.n_steps_per_episode")
    assert n_updates * bound["update_rule"].length == batch[0].shape[1]
    bound["optimizer"]()


@pytest.mark.parametrize("name", ["ring_cpu", "ring_paper", "ring_finetune"])
def test_a_shortened_config_takes_a_step(name):
    shortened = [
        "steps = 1",
        "RING.hidden_state_dim = 4",
        "RING.message_dim = 2",
        "simulated_inputs.batch_size = 1",
        "Simulator.n_samples = 40",
        "TruncatedBackprop.length = 5",
        "train.eval_steps = 0",
        "train.n_devices = 1",
    ]
    configuration.parse(name, shortened)
    result = configuration.run(None)
    assert (result.step, result.failed) == (1, False)
    assert result.history.get("train", "training/gradients_l2")[0][1] > 0


def test_fine_tuning_on_recordings_starts_from_the_given_weights(tmp_path):
    start = models.RING([-1], hidden_state_dim=4, message_dim=0, stack_rnn_cells=1)
    start.init(shapes.ShapeDtype((1, 1, 1, 10)), jax.random.PRNGKey(0))
    start.save_to_file(tmp_path / "model.pkl.gz")
    rng = np.random.default_rng(0)
    file = write_recording(tmp_path / "a.npz", acc=rng.normal([0, 0, 9.81], size=(50, 3, 3)))
    shortened = [
        f"recorded_inputs.files = '{file}'",
        f"load_ring.weights = '{tmp_path}'",
        "parents = [-1, 0, 0]",
        "steps = 3",
        "recorded_inputs.n_samples = 10",
        "recorded_inputs.batch_size = 2",
        "TruncatedBackprop.length = 5",
        "angle_metrics.warm_up = 0",
        "make_optimizer.lr = 1e-3",
        "train.n_devices = 1",
    ]
    configuration.parse("ring_finetune_recordings", shortened)
    state = configuration.run(tmp_path / "run")
    errors = [error for _, error in state.history.get("eval", "metrics/mae_deg")]
    assert errors[-1] < errors[0]
    before, after = (
        jax.tree.leaves(load_ring([-1], w).weights) for w in (tmp_path, tmp_path / "run")
    )
    assert 0 < np.linalg.norm(after[0] - before[0]) < 0.01 * np.linalg.norm(before[0])
