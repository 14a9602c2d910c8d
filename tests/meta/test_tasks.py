import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trax_ring import meta

N_PER_CLASS = 6
seeds = st.integers(0, 2**32 - 1)


def traceable_dataset():
    """Five classes of 2×2 images whose pixels are 1000 + class, 100 + position in class, 2, 1."""
    labels, positions = np.divmod(np.arange(5 * N_PER_CLASS), N_PER_CLASS)
    pixels = np.stack(np.broadcast_arrays(1000 + labels, 100 + positions, 2, 1), axis=1)
    return meta.Dataset(pixels.reshape(-1, 2, 2), labels, normalization=None)


def fixed_tasks(x):
    return lambda key: (x[:, None], np.eye(len(x), dtype=np.float32)[:, None])


STREAMS = {
    "all_classes": lambda: meta.classification_tasks(traceable_dataset(), 10, batch_size=2),
    "three_classes": lambda: meta.classification_tasks(traceable_dataset(), 12, n_classes=3),
    "few_shot": lambda: meta.few_shot_tasks(traceable_dataset(), 3, n_shots=2, rotate=True),
    "random": lambda: meta.random_tasks(9, (3, 2), n_classes=4, n_examples=4),
    "sum": lambda: meta.sum_tasks(100, (3, 3, 1), batch_size=2),
    "projected": lambda: meta.with_projection(fixed_tasks(np.eye(64).reshape(64, 8, 8))),
    "permuted": lambda: meta.with_label_permutation(
        meta.with_pixel_permutation(fixed_tasks(np.arange(24.0).reshape(4, 3, 2)))
    ),
    "random_labels": lambda: meta.with_random_labels(fixed_tasks(np.ones((200, 1)))),
}


@functools.cache
def compiled(name):
    return jax.jit(STREAMS[name]())


def episode(name, seed):
    x, y = map(np.asarray, compiled(name)(np.array([0, seed], np.uint32)))
    assert (y.sum(axis=-1) == 1).all()
    return x, y.argmax(axis=-1)


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_is_a_function_of_its_key(name):
    first, again, other = (np.append(*episode(name, seed)) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@given(seeds)
def test_without_a_class_count_labels_are_the_data_sets(seed):
    x, labels = episode("all_classes", seed)
    assert x.shape == (10, 2, 2, 2, 1)
    np.testing.assert_array_equal(x[:, :, 0, 0, 0] - 1000, labels)


@given(seeds)
def test_each_label_is_one_class_whose_examples_do_not_repeat(seed):
    x, labels = episode("three_classes", seed)
    classes, positions = x[:, :, 0, 0, 0], x[:, :, 0, 1, 0]
    assert len(np.unique(classes)) == len(np.unique(labels))
    for label in np.unique(labels):
        assert len(np.unique(classes[labels == label])) == 1
        assert len(np.unique(positions[labels == label])) == min(
            (labels == label).sum(), N_PER_CLASS
        )


def test_every_class_comes_under_every_label():
    drawn = (episode("three_classes", seed) for seed in range(100))
    assert len({(x[0, 0, 0, 0, 0], labels[0, 0]) for x, labels in drawn}) == 5 * 3


@given(seeds)
def test_few_shot_shows_each_class_in_turn_and_asks_about_a_new_example(seed):
    x, labels = episode("few_shot", seed)
    pixels, labels = x.reshape(7, 4), labels.ravel()
    assert np.bincount(labels[:-1]).tolist() == [2, 2, 2]
    assert list(dict.fromkeys(labels)) == [0, 1, 2]
    assert len(np.unique(pixels, axis=0)) == 7
    class_and_turn = zip(labels, pixels.max(axis=1), pixels.argmax(axis=1), strict=True)
    assert len(set(class_and_turn)) == len(set(pixels.max(axis=1))) == 3


def test_few_shot_uses_all_four_turns():
    assert {episode("few_shot", seed)[0][0].argmax() for seed in range(30)} == {0, 1, 2, 3}


def test_the_random_task_repeats_its_examples_with_their_labels():
    x, labels = episode("random", 0)
    assert x.shape == (9, 1, 3, 2)
    assert len(np.unique(x, axis=0)) == 4
    np.testing.assert_array_equal(x[4:], x[:5])
    np.testing.assert_array_equal(labels[4:], labels[:5])


def test_the_sum_task_is_labelled_by_the_sign_of_the_sum():
    x, labels = episode("sum", 0)
    np.testing.assert_array_equal(x.sum(axis=(2, 3, 4)) >= 0, labels)
    assert 0.35 < labels.mean() < 0.65


def test_a_projection_keeps_shape_and_scale():
    matrix, _ = episode("projected", 0)
    assert matrix.shape == (64, 1, 8, 8)
    assert np.abs(matrix).max() <= np.sqrt(3 / 64)
    assert matrix.var() == pytest.approx(1 / 64, rel=0.05)
    narrow = meta.with_projection(STREAMS["sum"](), 5)
    assert jax.eval_shape(narrow, np.zeros(2, np.uint32))[0].shape == (100, 2, 5)


@given(seeds)
def test_permutations_hold_for_a_whole_episode(seed):
    x, labels = episode("permuted", seed)
    assert sorted(x[0].ravel()) == list(range(6))
    np.testing.assert_array_equal(np.diff(x, axis=0), 6)
    assert sorted(labels.ravel()) == [0, 1, 2, 3]


def test_random_labels_owe_nothing_to_the_true_ones():
    assert (episode("random_labels", 0)[1].ravel() == np.arange(200)).sum() < 6


def test_padding_appends_zeros():
    x, y = meta.with_padding(fixed_tasks(np.ones((2, 1, 2))), (2, 3), n_classes=3)(None)
    assert x[0, 0].tolist() == [[1, 1, 0], [0, 0, 0]]
    assert y[:, 0].tolist() == [[1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: meta.classification_tasks(data, 10, n_classes=6), "at most the 5"),
        (lambda data: meta.classification_tasks(data, 0), "length must be .* at least 1"),
        (lambda data: meta.few_shot_tasks(data, n_shots=6), "need 7 examples"),
        (lambda _: meta.with_padding(fixed_tasks(np.ones((2, 4))), (3,))(None), "Cannot pad"),
    ],
)
def test_impossible_tasks_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make(traceable_dataset())
