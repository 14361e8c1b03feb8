import numpy as np
import pytest
import tensorflow as tf

import vecdsl as vd
import vecdsl.tf as vtf
from ops.beside_tensorflow import Call, agree, assert_same, noise
from vecdsl import ops

X = noise(3, 4, 5)


def test_rearranging():
    agree(
        Call("reshape", X, [-1, 6]),
        Call("reshape", X[:1, :1, :1], []),
        Call("squeeze", X[:1, :, :1]),
        Call("squeeze", X[:1, :, :1], [-1]),
        Call("expand_dims", X, -2),
        Call("transpose", X),
        Call("transpose", X, [1, 2, 0]),
        Call("reverse", X, [0, -1]),
        Call("broadcast_to", X[0, :, :1], [2, 4, 3]),
        Call("concat", [X, X[:, :1] + 1, X[:, :0]], 1),
        Call("stack", [X, -X], axis=-1),
        Call("stack", [X], 1),
        Call("concat", [X], 0),
        Call("add_n", [X]),
    )


def test_padding():
    sides = [[0, 0], [3, 1], [0, 2]]
    agree(
        Call("pad", X, sides),
        Call("pad", X, sides, constant_values=2.5),
        Call("pad", X, sides, "REFLECT"),
        Call("pad", X, [[3, 3], [0, 0], [1, 0]], "symmetric"),
    )


def test_slices_and_splits():
    agree(
        Call("slice", X, [1, 0, 2], [2, -1, 1]),
        Call("strided_slice", X, [2, -1], [-9, 0], [-1, -2]),
        Call("strided_slice", X, [1, 1, 1], [2, 2, 9], [1, 1, 2], 1, 2),
        Call("strided_slice", X, [0, 0, -2], [0, 0, -1], [1, 1, 1], 0, 0, 2, 1, 4),
        Call("split", X, 2, 1),
        Call("split", X, [1, -1, 2], axis=-1),
        Call("unstack", X),
    )


def test_gathers_and_segments():
    ids = np.int32([[2, 0], [1, 1], [0, 2]])
    agree(
        Call("gather", X, ids),
        Call("gather", X, 3, axis=-1),
        Call("gather", X, ids, None, 2, 1),
        Call("gather", X, ids, batch_dims=-1, axis=1),
        Call("unsorted_segment_sum", X, np.int64([3, -1, 3]), 5),
        Call("unsorted_segment_sum", X[:, :2], ids, 3),
    )


def test_segment_sum_counts_the_segments_of_ids_at_hand():
    for ids in [0, 0, 2], np.int64([1, 4, 4]):
        assert_same(ops.segment_sum(X, ids), tf.math.segment_sum(X, ids))
    unsigned = ops.segment_sum.reference(X, np.uint8([0, 0, 2]), None)
    assert_same(unsigned, tf.math.segment_sum(X, [0, 0, 2]))


def test_a_count_of_segments_can_be_an_array_at_hand():
    ids = np.int64([2, 0, 2])
    expected = tf.math.unsorted_segment_sum(X, ids, 3)
    assert_same(ops.unsorted_segment_sum(X, ids, ids.max() + 1), expected)
    assert_same(ops.segment_sum.reference(X, ids, num_segments=tf.constant(3)), expected)


def test_an_index_out_of_range_raises():
    with pytest.raises(vd.BoundsError, match="params"):
        ops.gather(X, [-1])
    with pytest.raises(vd.BoundsError):
        ops.unsorted_segment_sum(X, [0, 1, 2], 2)


def test_minus_one_beside_a_size_of_zero():
    cases = [((2, 0, 3), [-1, 0]), ((0, 0), [0, -1]), ((0, 6), [0, 4, -1]), ((0, 6), [2, -1])]
    agree(*[Call("reshape", np.zeros(old, np.float32), new) for old, new in cases])
    with pytest.raises(vd.ShapeError, match="as many elements"):
        ops.reshape(X, [0, -1])


def test_minus_one_beside_a_size_that_is_zero_in_some_calls():
    rows = vd.kernel(lambda x: ops.reshape(x, [x.shape[0], -1]))
    compiled = rows.compile(vd.Spec((None, None, 5), np.float32))
    for x in X, X[:0], X[:, :0], X[:0, :0]:
        for each in rows, compiled:
            assert_same(each(x), tf.reshape(x, [len(x), -1]))
    traced = tf.function(vtf.op(rows)).get_concrete_function(tf.TensorSpec([None, 4, 5]))
    assert traced.output_shapes.as_list() == [None, 20]


def test_sizes_are_options_inside_a_kernel():
    @vd.kernel
    def halves(x):
        n = x.shape[0]
        return ops.slice(ops.reshape(x, [n, -1]), [n // 2, 0], [n - n // 2, 2])

    compiled = halves.compile(vd.Spec((None, 4, 5), np.float32))
    assert_same(compiled(X), X[1:, 0, :2])
