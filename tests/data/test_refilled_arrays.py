"""A source may fill the same arrays again for each item, as readers of devices and files do."""

import numpy as np
import pytest

from tests.supervised import toys
from trax_ring import data
from trax_ring import layers as tl

ROWS = np.random.default_rng(0).normal(size=(12, 64, 256)).astype(np.float32)


def aligned_like(array):
    """JAX reads an array in place only if it starts at a multiple of 64 bytes."""
    raw = np.zeros(array.nbytes + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)


def fresh(n_devices=1):
    return ((x.copy(), x[:, :3].argmax(1).astype(np.int32)) for x in ROWS)


def refilled(n_devices=1):
    x, y = map(aligned_like, next(fresh()))
    for x[:], y[:] in fresh():
        yield x, y


@pytest.mark.parametrize(
    "stage",
    [
        data.Shuffle(4),
        data.Prefetch(3),
        data.Batch(5),
        data.BucketByLength([64], [5, 5]),
    ],
)
def test_a_stage_that_holds_items_keeps_their_values(stage):
    def read(source):
        np.random.seed(0)
        return list(stage(source()))

    np.testing.assert_equal(read(refilled), read(fresh))


@pytest.mark.parametrize("stage", [data.Shuffle(4), data.Prefetch(3)])
@pytest.mark.parametrize("keys", [("x", "label"), ("x", 0)])
def test_a_dict_keeps_its_values_and_the_order_of_its_keys(stage, keys):
    def read(source):
        np.random.seed(0)
        return list(stage(dict(zip(keys, item, strict=True)) for item in source()))

    found = read(refilled)
    assert {tuple(example) for example in found} == {keys}
    np.testing.assert_equal(found, read(fresh))


def test_examples_with_an_index_keep_their_values():
    class Reader:
        row = np.zeros(256, np.float32)

        def __len__(self):
            return 64

        def __getitem__(self, index):
            self.row[:] = ROWS[0, index]
            return self.row, index

    x, indices, _ = data.IndexedInputs(Reader(), batch_size=8).training_batch(0, 0)
    np.testing.assert_array_equal(x, ROWS[0, indices])


@pytest.mark.parametrize("by_hand", [False, True])
def test_training_and_evaluation_see_each_batch_as_it_was_given(by_hand):
    def trained(source):
        model = tl.Serial(tl.Dense(1024), tl.Relu(), tl.Dense(3))
        trainer = toys.trainer(model=model, inputs=data.Inputs(source, source))
        for batch in source() if by_hand else ():
            trainer.train_step(batch)
        state = trainer.train(24, len(ROWS))
        return state.opt_state.weights, state.history.get("eval", "metrics/loss")

    toys.assert_close(trained(refilled), trained(fresh))
