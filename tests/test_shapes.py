import numpy as np
import pytest

from trax_ring import shapes
from trax_ring.shapes import ShapeDtype


def test_a_shape_dtype_is_a_value():
    assert ShapeDtype([2, 3]) == ShapeDtype((2, 3), np.dtype("float32")) != ShapeDtype((2, 3), int)
    assert len({ShapeDtype([2, 3]), ShapeDtype((2, 3))}) == 1
    assert (
        repr(shapes.signature(np.zeros((2, 3), "f"))) == "ShapeDtype{shape:(2, 3), dtype:float32}"
    )
    assert ShapeDtype((2,)).replace(dtype=np.int32).as_tuple() == ((2,), np.int32)
    with pytest.raises(TypeError, match="tuple or a list"):
        ShapeDtype(3)


def test_signature_keeps_the_containers():
    x = np.zeros((2, 1), np.int32)
    of_x = ShapeDtype((2, 1), np.int32)
    assert shapes.signature([x, (x, {"a": x}), ()]) == [of_x, (of_x, {"a": of_x}), ()]


def test_splicing_joins_one_level():
    a, b = ShapeDtype((1,)), ShapeDtype((2,))
    assert shapes.splice_signatures(a, (b, a), ()) == (a, b, a)
    assert shapes.splice_signatures((a,)) == a


def test_shape_assertions():
    shapes.assert_same_shape(np.ones(2), np.zeros(2))
    with pytest.raises(AssertionError, match=r"expected \(3,\)"):
        shapes.assert_shape_equals(np.ones(2), (3,))
