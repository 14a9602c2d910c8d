import itertools

import gin
import numpy as np
import pytest

from trax_ring import data
from trax_ring.parallel.cluster import Cluster


def repeating(*fields):
    return lambda n_devices: itertools.repeat(fields)


def test_shapes_come_from_the_first_and_last_fields():
    inputs = data.Inputs(repeating(np.ones((2, 3)), np.arange(2), np.ones((2, 4), np.float32)))
    assert (inputs.input_shape, inputs.input_dtype) == ((3,), np.float64)
    assert (inputs.target_shape, inputs.target_dtype) == ((4,), np.float32)
    assert inputs.example_shape_dtype == ([(2, 3), (2,), (2, 4)], [np.float64, int, np.float32])


def test_each_stream_is_the_one_given_or_else_the_training_stream():
    def firsts(inputs):
        streams = inputs.train_stream, inputs.eval_stream, inputs.train_eval_stream
        return [next(stream(1))[0] for stream in streams]

    assert firsts(data.Inputs(repeating(1), repeating(2), repeating(3))) == [1, 2, 3]
    assert firsts(data.Inputs(repeating(1), repeating(2))) == [1, 2, 1]
    assert firsts(data.Inputs(repeating(1))) == [1, 1, 1]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="lambda n_devices"):
        data.Inputs(iter([(1, 2)]))
    with pytest.raises(ValueError, match="no batch"):
        _ = data.make_inputs([lambda _: [], data.Batch(2)]).input_shape


def test_a_pipeline_is_written_in_gin():
    gin.external_configurable(lambda _: ((x, x % 2) for x in range(10)), "counting_examples")
    gin.parse_config("""
        make_inputs.train_stream = [@counting_examples, @data.Batch(), @data.AddLossWeights()]
        data.Batch.batch_size = 4
        data.AddLossWeights.id_to_mask = 0
    """)
    batches = list(data.make_inputs().eval_stream(1))
    np.testing.assert_equal(batches[2:], [([8, 9], [0, 1], [0, 1])])


def test_running_streams_are_built_from_lists_of_stages():
    assert list(data.make_additional_stream([lambda _: "ab"])) == ["a", "b"]
    mixed = data.make_parallel_stream([[lambda _: "aaaa"], [lambda _: "bb"]], (2, 1))
    assert "".join(mixed) == "ababaa"


def test_digits_are_split_and_come_in_a_seeded_order():
    def images(stream, n_batches):
        return [x.tobytes() for batch in itertools.islice(stream, n_batches) for x in batch[0]]

    inputs = data.digits_inputs(batch_size=3)
    assert inputs.example_shape_dtype[0] == [(3, 8, 8, 1), (3,), (3,)]
    train, held_out = images(inputs.train_stream(1), 479), images(inputs.eval_stream(1), 120)
    assert (len(set(train)), len(set(held_out))) == (1437, 360)
    assert not set(train) & set(held_out)
    assert train == images(inputs.train_stream(1), 479)
    reordered = images(data.digits_inputs(3, seed=1).train_stream(1), 479)
    assert reordered != train
    assert set(reordered) == set(train)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_copy_task_weighs_the_copy(reverse):
    text, _, weights = next(data.sequence_copy_inputs(9, 2, 6, 3, 4, reverse, 5).eval_stream(1))
    np.testing.assert_array_equal(weights, [[0, 0, 0, 0, 0, 1, 1, 1, 0, 0]] * 2)
    np.testing.assert_array_equal(text[:, 5:8], text[:, 1:4][:, :: -1 if reverse else 1])
    word, copy, weights = next(data.simple_sequence_copy_inputs(9, 2, 6, 3, 3).eval_stream(1))
    np.testing.assert_array_equal(word, copy)
    np.testing.assert_array_equal(weights, [np.arange(32) < 3] * 2)


@pytest.mark.parametrize("encdec", [False, True])
def test_the_sums_are_right(encdec):
    def written(tokens):
        return "".join("_0123456789+="[token] for token in tokens[::-1] if token)

    np.random.seed(0)
    batch = next(data.addition_inputs(13, 30, 9, 3, 9, encdec=encdec).train_stream(1))
    for inputs, targets, weights in zip(*batch, strict=True):
        question = written(inputs if encdec else inputs[weights == 0]).strip("=")
        assert 3 <= len(question) <= 9
        assert sum(map(int, question.split("+"))) == int(written(targets[weights == 1]))


def test_noise_and_waves_have_their_ranges():
    x, y = next(data.random_inputs((99, 2), np.float32, (1, 2), (99,)).train_stream(1))
    assert (x.shape, x.dtype, y.dtype) == ((99, 2), np.float32, np.int32)
    assert 1 <= x.min() < x.max() <= 2
    wave = next(data.sine_inputs(1, 4, 0.0, 2.0, 2.0).train_stream(1))[0]
    np.testing.assert_allclose(wave, [np.sin(np.arange(4) / 2)], atol=1e-6)


@pytest.mark.parametrize("batch_size", [7, 120, 2000])
def test_an_evaluation_of_digits_is_one_pass(batch_size):
    inputs = data.digits_inputs(batch_size)
    for stream, n_rows in [(inputs.eval_stream, 360), (inputs.train_eval_stream, 1437)]:
        first, second = ([x.tobytes() for batch in stream(4) for x in batch[0]] for _ in range(2))
        assert first == second
        assert len(first) == len(set(first)) == n_rows


def test_a_running_stream_loses_no_batch_and_is_evaluated_whole_each_time():
    inputs = data.make_inputs(iter([(1,), (2,)]), iter([(3,), (4,)]))
    assert list(inputs.train_stream(1)) == [(1,), (2,)]
    held_out, cluster = inputs.sources(1).held_out, Cluster(1)
    assert next(held_out.one_pass(0, cluster)) == (3,)
    assert [list(held_out.one_pass(0, cluster)) for _ in range(2)] == [[(3,), (4,)]] * 2


@pytest.mark.parametrize("variable_shapes", [False, True])
def test_the_batcher_weighs_each_target_once_and_no_padding(variable_shapes):
    examples = [(np.ones(n), np.arange(n)) for n in range(1, 40)]
    inputs = data.batcher([lambda: examples] * 2, variable_shapes, batch_shuffle_size=3)
    for stream in (inputs.train_stream, inputs.eval_stream, inputs.train_eval_stream):
        assert sum(weights.sum() for *_, weights in stream(4)) == sum(range(40))


def test_streams_that_never_end_say_so():
    digits, keyed = data.digits_inputs(), data.KeyedInputs(lambda key: (key,), 2)
    endless = [
        digits.train_stream(1),
        keyed.eval_stream(),
        data.sine_inputs(1, 4).eval_stream(1),
        data.make_inputs([], itertools.cycle("ab")).eval_stream(1),
        itertools.repeat(0),
    ]
    assert all(map(data.is_endless, endless))
    assert not any(map(data.is_endless, [digits.eval_stream(1), itertools.repeat(0, 3), [0]]))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4, "batch_size_per_device": 2},
        {"buckets": ([9], [4, 2]), "eval_batch_size": 2},
        {"buckets": ([9], [4, 2]), "max_eval_length": 2},
        {"variable_shapes": False, "strict_pad_on_len": True},
    ],
)
def test_the_batcher_refuses_what_would_do_nothing(options):
    with pytest.raises(ValueError, match=f"{list(options)[-1]}=.* no effect"):
        data.batcher([list, list], **options)
