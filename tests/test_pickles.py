import gzip
import os
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from trax_ring import _pickles

dtypes = st.sampled_from([np.float32, np.float64, np.int32, np.uint8, bool])


@given(arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0)), st.integers(3, 5))
def test_arrays_come_back_under_every_protocol(array, protocol):
    contents = {"a": [array, array.T], "scalar": np.float32(2), "text": "é"}
    loaded = _pickles.loads(pickle.dumps(contents, protocol))
    np.testing.assert_equal(loaded, contents)
    assert loaded["a"][0].dtype == array.dtype


def test_jax_arrays_and_bfloat16_come_back_as_numpy():
    loaded = _pickles.loads(pickle.dumps(jnp.arange(3, dtype=jnp.bfloat16)))
    assert (type(loaded), loaded.dtype, loaded.tolist()) == (np.ndarray, jnp.bfloat16, [0, 1, 2])


def test_a_pickle_that_names_a_function_is_refused_without_calling_it(tmp_path):
    class Command:
        def __reduce__(self):
            return os.system, (f"touch {tmp_path / 'ran'}",)

    with pytest.raises(ValueError, match=r"refused: it asks for \w+\.system"):
        _pickles.loads(pickle.dumps(Command()))
    assert not (tmp_path / "ran").exists()


def test_arrays_of_objects_are_refused():
    with pytest.raises(ValueError, match="array of type object"):
        _pickles.loads(pickle.dumps(np.array([None])))


@given(st.integers(0, 150))
def test_a_file_cut_anywhere_is_reported(length):
    whole = gzip.compress(pickle.dumps(np.arange(100)))
    with pytest.raises(ValueError, match="cut off"):
        _pickles.loads(whole[:length])


def test_the_size_limit_can_be_set(monkeypatch):
    zipped = gzip.compress(pickle.dumps(bytes(10**6)))
    assert len(_pickles.loads(zipped)) == 10**6
    monkeypatch.setenv(_pickles.LIMIT_VARIABLE, "1000")
    with pytest.raises(ValueError, match="more than the limit of 1,000 bytes"):
        _pickles.loads(zipped)
