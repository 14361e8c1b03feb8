import pickle
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import vecdsl as vd
import vecdsl.tf as vtf
from ops.beside_tensorflow import assert_same, noise
from vecdsl import ops

X = noise(3, 4)


def test_the_library_is_imported_at_first_use(fresh_process):
    source = """
        import sys, vecdsl as vd
        print("vecdsl.ops" in sys.modules, vd.ops.relu, "tensorflow" in sys.modules)
    """
    assert fresh_process(source) == "False <kernel relu> False"


def test_every_op_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "ops.md").read_text("utf-8")
    assert [name for name in ops.__all__ if f"`{name}" not in page] == []


def test_options_by_position_are_told_apart_in_every_copy():
    copy = ops.reduce_sum.on("cpu").with_schedule(vd.Schedule())
    for kernel in ops.reduce_sum, pickle.loads(pickle.dumps(copy)):
        for axis in 0, [1], np.int64(0), None:
            assert_same(kernel(X, axis), tf.reduce_sum(X, axis))
    assert pickle.loads(pickle.dumps(ops.exp)) is ops.exp


def test_tensors_by_name_and_out():
    out = np.empty((3, 8), np.float32)
    assert ops.concat(values=[X, X], axis=1, out=out, name="ignored") is out
    assert_same(out, np.hstack([X, X]))


def test_a_kernels_methods_take_the_same_arguments():
    x, w = vd.Spec((None, 8, 8, 2), np.float32), vd.Spec((3, 3, 2, 4), np.float32)
    assert "conv" in ops.conv2d.stages(x, w, [2, 2], "SAME")
    assert "__global__" in ops.relu.on("cuda").lower(x).source
    assert_same(ops.einsum.reference("ij->j", X), X.sum(0))


def test_a_vjp_takes_the_options_by_name():
    dy = noise(3, 8)
    assert_same(vd.vjp(ops.concat, 1)(X, X, dy, axis=1), dy[:, 4:])
    assert_same(vd.vjp(ops.einsum, 0)(X, X.T, equation="ij->ji"), X)
    step = lambda state, x: state + x
    assert_same(vd.vjp(ops.scan, 0)(X, X, fn=step), np.cumsum(X[::-1], 0)[::-1])


def test_as_a_tensorflow_op_with_a_run_time_batch():
    x, w = tf.constant(noise(2, 5, 5, 2)), tf.constant(noise(3, 3, 2, 3))

    def slopes(conv2d, max_pool2d):
        @tf.function(input_signature=[tf.TensorSpec([None, 5, 5, 2])])
        def step(x):
            with tf.GradientTape() as tape:
                tape.watch([x, w])
                y = max_pool2d(conv2d(x, w, [1, 1], "SAME"), 2, 2, padding="SAME")
            assert y.shape.as_list() == [None, 3, 3, 3]
            return y, *tape.gradient(y, [x, w])

        return step(x)

    ours = slopes(vtf.op(ops.conv2d), vtf.op(ops.max_pool2d))
    for pair in zip(ours, slopes(tf.nn.conv2d, tf.nn.max_pool2d), strict=True):
        assert_same(*pair)


def test_an_option_can_be_tensorflows_if_its_value_is_known():
    reshape, x = vtf.op(ops.reshape), tf.constant(X)
    assert reshape(x, x.shape[::-1]).shape == reshape(x, tf.constant([4, 3])).shape == (4, 3)
    with pytest.raises(ops.OptionError, match="`shape` must be a constant"):
        tf.function(lambda shape: reshape(x, shape), autograph=False)(tf.constant([4, 3]))


def test_an_op_can_be_the_step_of_a_recurrence():
    @vd.kernel
    def twice_smoothed(x, w):
        @vd.recurrence((3, *x.shape), x.dtype)
        def steps(steps, t, b, i, c):
            return vd.where(t == 0, x[b, i, c], ops.conv1d(steps[t - 1], w, 1, "SAME")[b, i, c])

        return steps[2]

    x, w = noise(1, 5, 2), noise(3, 2, 2)
    assert_same(twice_smoothed(x, w), tf.nn.conv1d(tf.nn.conv1d(x, w, 1, "SAME"), w, 1, "SAME"))
    vd.check_grad(twice_smoothed, x, w)


IMAGE, FILTERS, SQUARE = noise(1, 5, 5, 4), noise(3, 3, 4, 2), noise(3, 3)
IDS, NONE, COUNT = np.int32([0, 1, 1]), [0, 0], vd.Spec((), np.int32)
BAD_OPTIONS = [
    ("`names` must be among abs, .*, not 'rleu'", lambda: ops.chain(X, ["exp", "rleu"])),
    ("`names` must be the names of one or more", lambda: ops.chain(X, [])),
    ("`padding` must be one of", lambda: ops.conv2d(IMAGE, FILTERS, 1, "FULL")),
    ("`padding` must be 4 pairs", lambda: ops.conv2d(IMAGE, FILTERS, 1, [1, 1])),
    ("`padding` must be .* for the batch", lambda: ops.conv2d(IMAGE, FILTERS, 1, [[1, 1]] * 4)),
    ("`padding` must be less", lambda: ops.max_pool2d(IMAGE, 2, 1, [NONE, [2, 0], NONE, NONE])),
    ("`strides` must be at least 1", lambda: ops.conv2d(IMAGE, FILTERS, 0, "SAME")),
    ("`strides` must be 1 or 2 or 4", lambda: ops.conv2d(IMAGE, FILTERS, [1, 1, 1], "SAME")),
    ("`data_format`", lambda: ops.avg_pool2d(IMAGE, 2, 2, "SAME", "HWCN")),
    ("`ksize` must be an integer", lambda: ops.max_pool2d(IMAGE, 1.5, 1, "SAME")),
    ("`ksize` must be the size", lambda: ops.max_pool2d(IMAGE, None, 1, "SAME")),
    ("`mode`", lambda: ops.pad(X, [NONE, NONE], "WRAP")),
    ("`paddings` must be at least 0", lambda: ops.pad(X, [NONE, [-1, 0]])),
    ("`dtype`", lambda: ops.cast(X, np.complex64)),
    ("`keepdims`", lambda: ops.reduce_sum(X, 0, "yes")),
    ("`perm`", lambda: ops.transpose(X, [0])),
    ("`shape`", lambda: ops.reshape(X, [-1, -1])),
    ("`strides`", lambda: ops.strided_slice(X, [0], [1], [0])),
    ("`values`", lambda: ops.concat([], 0)),
    ("`values` must be a list", lambda: ops.stack(X)),
    ("`inputs` must be a list", lambda: ops.add_n(X)),
    ("`values` must be a list of tensors only", lambda: ops.concat([X, None], 0)),
    ("`inputs` must be tensors only", lambda: ops.einsum("ij,ij", X, None)),
    ("`names` must be .* an order", lambda: ops.chain(X, {"abs", "exp"})),
    ("`constant_values` .* int32 can hold", lambda: ops.pad(IDS, [[1, 1]], constant_values=0.5)),
    ("`constant_values` .* int32 can hold", lambda: ops.pad(IDS, [[1, 1]], constant_values=2**31)),
    ("`equation`", lambda: ops.einsum("ij->k", X)),
    ("`adjoint_a`", lambda: ops.matmul(X, X, True, adjoint_a=True)),
    ("`rate`", lambda: ops.dropout(X, 1.0, seed=0)),
    ("`seed`", lambda: ops.dropout(X, 0.5)),
    ("`fn`", lambda: ops.scan(lambda state, x: (state, x), X)),
    ("`num_segments`", lambda: ops.segment_sum.stages(X, vd.Spec((3,), np.int32))),
]
BAD_SHAPES = [
    (r"broadcast.*\n.*add\(x=float32\[3, 4\], y=float32\[3, 3\]\)", lambda: ops.add(X, SQUARE)),
    ("`input` must have rank 4 or more", lambda: ops.conv2d(X, FILTERS, 1, "SAME")),
    ("channels of `input`", lambda: ops.conv2d(IMAGE[..., :3], FILTERS, 1, "SAME")),
    ("`filters` must fit", lambda: ops.conv2d(IMAGE[:, :2], FILTERS, 1, "VALID")),
    ("`filter` must have", lambda: ops.depthwise_conv2d(IMAGE[..., :1], FILTERS, 1, "SAME")),
    ("`bias` must have", lambda: ops.bias_add(X, X[:, 0])),
    ("`axis` is 2", lambda: ops.softmax(X, 2)),
    ("`axis` .* repeats", lambda: ops.reduce_max(X, [1, -1])),
    ("`axis` has 0", lambda: ops.squeeze(X, 0)),
    ("`shape` must hold", lambda: ops.reshape(X, [5, -1])),
    ("`size` must fit", lambda: ops.slice(X, [1, 0], [3, 1])),
    (r"`begin\[0\]`", lambda: ops.strided_slice(X, [3], [4], shrink_axis_mask=1)),
    ("`paddings` must be at most", lambda: ops.pad(X, [[3, 0], NONE], "REFLECT")),
    ("`num_or_size_splits`", lambda: ops.split(X, 2)),
    ("`values`", lambda: ops.concat([X, SQUARE], 0)),
    ("`segment_ids`", lambda: ops.segment_sum(X.T, IDS)),
    ("columns of `a`", lambda: ops.matmul(X, X)),
    ("`inputs` must agree on the size of 'j'", lambda: ops.einsum("ij,jk", X, X)),
    ("`matrix` must hold square", lambda: ops.triangular_solve(X, X)),
    ("`rhs` must have as many rows", lambda: ops.triangular_solve(SQUARE, X.T)),
    ("`output_type` must hold every", lambda: ops.argmax(noise(129), 0, np.int8)),
    ("`noise_shape` cannot", lambda: ops.dropout(X, 0.5, [-1, 4], 0)),
    ("`key`", lambda: ops.attention(X, SQUARE, X)),
]
BAD_CALLS = [
    ("`logits` must hold floats", lambda: ops.softmax(IDS)),
    ("`indices` must hold integers", lambda: ops.gather(X, X)),
    ("`num_segments` sets a shape", lambda: ops.unsorted_segment_sum.stages(X, IDS, COUNT)),
    ("`bias` must be a tensor", lambda: ops.bias_add(X, None)),
    ("`axis` both by position and by name", lambda: ops.softmax(X, 0, axis=1)),
    (r"takes \(logits, axis\)", lambda: ops.softmax(X, 0, 1)),
    ("`segment_ids` must hold integers", lambda: ops.segment_sum(X, [0, 1, np.nan])),
    ("`input_tensor` must hold numbers", lambda: ops.reduce_sum(X > 0)),
    ("`input_tensor` must hold numbers", lambda: ops.reduce_mean(X > 0)),
    ("`x` must hold numbers", lambda: ops.cumsum(X > 0)),
    ("`data` must hold numbers", lambda: ops.segment_sum(X > 0, IDS)),
    (r"conv2d\(input, filters, .*'padding'", lambda: ops.conv2d(IMAGE, FILTERS, 1)),
]
KINDS = {ops.OptionError: BAD_OPTIONS, vd.ShapeError: BAD_SHAPES, vd.DefinitionError: BAD_CALLS}


@pytest.mark.parametrize(
    "kind, text, call", [(kind, *case) for kind, cases in KINDS.items() for case in cases]
)
def test_bad_input_names_the_argument_and_the_line(kind, text, call):
    with pytest.raises(kind, match=rf"^test_calling.py:\d+: .*{text}"):
        call()
