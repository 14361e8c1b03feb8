import numpy as np
import pytest
import tensorflow as tf

import vecdsl as vd
from ops.beside_tensorflow import Call, agree, noise
from vecdsl import ops

X, W = noise(2, 6, 7, 4), noise(3, 2, 4, 3)
SIDES = [[0, 0], [2, 0], [1, 1], [0, 0]]


def channels_first(function):
    """TensorFlow's CPU kernels want the channels last."""
    return lambda x, *rest: tf.experimental.numpy.moveaxis(
        function(tf.experimental.numpy.moveaxis(x, 1, -1), *rest[:-1]), -1, 1
    )


def grouped(x, w, *rest):
    """TensorFlow has no gradient for groups on a CPU."""
    count = x.shape[-1] // w.shape[2]
    pairs = zip(tf.split(x, count, -1), tf.split(w, count, -1), strict=True)
    return tf.concat([tf.nn.conv2d(*pair, *rest) for pair in pairs], -1)


def dilated(x, w, strides, padding, dilations):
    return tf.nn.convolution(x, w, strides, padding, dilations=dilations)


def sided(x, w, *_):
    return channels_first(tf.nn.conv2d)(x, w, [2, 1], SIDES, "NCHW")


FIRST, FIRST_SIDES = X.transpose(0, 3, 1, 2), [SIDES[0], SIDES[3], *SIDES[1:3]]
CALLS = {
    "same": Call("conv2d", X, W, 1, "SAME"),
    "strided": Call("conv2d", X, W, strides=[2, 3], padding="SAME"),
    "valid, two batch axes": Call("conv2d", X[:, None], W, [1, 2, 1, 1], "VALID"),
    "dilated": Call("conv2d", X, W, 1, "SAME", dilations=[2, 3], theirs=dilated),
    "explicit, NCHW": Call("conv2d", FIRST, W, [1, 1, 2, 1], FIRST_SIDES, "NCHW", theirs=sided),
    "1x1": Call("conv2d", X, W[:1, :1], [2, 3], "SAME"),
    "groups": Call("conv2d", X, noise(2, 2, 2, 6), 2, "SAME", theirs=grouped),
    "1-D": Call("conv1d", X[0], W[:, 0], 2, "SAME", "NHWC"),
    "1-D, NCW": Call(
        "conv1d", FIRST[0, :, :4], W[0], 1, "VALID", "NCW", theirs=channels_first(tf.nn.conv1d)
    ),
    "depthwise": Call("depthwise_conv2d", X, W[..., :1], [1, 2, 2, 1], "SAME"),
    "multiplier": Call("depthwise_conv2d", X, W, [1, 1, 1, 1], "VALID", dilations=[2, 1]),
    "max with ties": Call("max_pool2d", X.round(), 3, 2, "SAME"),
    "max, explicit": Call("max_pool2d", X - 9, [3, 2], 1, SIDES),
    "max, NCHW": Call(
        "max_pool2d", FIRST, 2, 2, "VALID", "NCHW", theirs=channels_first(tf.nn.max_pool2d)
    ),
    "mean": Call("avg_pool2d", X, [1, 3, 4, 1], [2, 1], "SAME"),
    "mean with gaps": Call("avg_pool2d", X, 2, 3, "VALID"),
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name):
    agree(CALLS[name])


def test_the_batch_and_the_image_can_have_run_time_sizes():
    def network(library, x, w):
        return library.max_pool2d(library.conv2d(x, w, 2, "SAME"), 2, 1, "SAME")

    kernel = vd.kernel(lambda x, w: network(ops, x, w))
    compiled = kernel.compile(vd.Spec((None, None, None, 4), np.float32), W)
    for x in X, X[:1, :5, :2]:
        np.testing.assert_allclose(compiled(x, W), network(tf.nn, x, W), atol=1e-5)
    assert compiled(X[:0], W).shape == (0, 3, 4, 3)


def test_on_the_emulator():
    agree(*[CALLS[name] for name in ("strided", "max with ties")], target="cuda-emulator")
