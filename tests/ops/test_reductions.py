import keras
import numpy as np
import tensorflow as tf

from ops.beside_tensorflow import Call, agree, noise

X = noise(2, 3, 5)


def test_reductions():
    agree(
        Call("reduce_sum", X),
        Call("reduce_sum", X, []),
        Call("reduce_mean", X, [0, -1], True),
        Call("reduce_prod", X, 1),
        Call("reduce_max", X.round(), -1),
        Call("reduce_min", X, 0, keepdims=True),
    )


def test_reductions_of_integers_and_bools():
    whole = (9 * X).astype(np.int32)
    agree(
        *[Call(name, whole, 2) for name in ("reduce_sum", "reduce_mean", "reduce_prod")],
        *[Call(name, X > 0, 0) for name in ("reduce_any", "reduce_all")],
        Call("argmax", X),
        Call("argmin", X, -1, np.int32),
        gradients=False,
    )


def test_softmax_family():
    agree(
        Call("softmax", X + 200),
        Call("softmax", X, 0),
        Call("log_softmax", 60 * X, axis=1),
        Call("reduce_logsumexp", X + 200, [0, 2]),
        Call("logsumexp", X, keepdims=True, theirs=tf.reduce_logsumexp),
    )


def test_infinite_and_half_precision_input():
    edges = np.float32([[-np.inf, -np.inf], [np.inf, 0], [-np.inf, 1]])
    large = (400 * X).astype(np.float16)
    in_float32 = lambda x: tf.cast(layer_norm(tf.cast(x, tf.float32)), tf.float16)
    agree(
        Call("reduce_logsumexp", edges, 1),
        Call("softmax", X.astype(np.float16)),
        Call("layer_normalization", large, theirs=in_float32),
        gradients=False,
    )


def layer_norm(x, gamma=None, beta=None, axis=-1, epsilon=1e-3):
    layer = keras.layers.LayerNormalization(axis, epsilon, beta is not None, gamma is not None)
    layer.build(x.shape)
    return layer.stateless_call([w for w in (gamma, beta) if w is not None], [], x)[0]


def test_normalizations():
    mean, offset, scale = (noise(5, seed=n) for n in range(3))
    agree(
        Call("bias_add", X, mean),
        Call("bias_add", X, noise(3), "NCW"),
        Call("moments", X, [0, 2]),
        Call("batch_normalization", X, mean, mean**2, offset, scale, 1e-2),
        Call("batch_normalization", X, mean, mean**2, None, None, variance_epsilon=0.1),
        Call("layer_normalization", X, scale, offset, theirs=layer_norm),
        Call("layer_normalization", X, noise(2, 5), None, [0, 2], 0.1, theirs=layer_norm),
        Call("l2_normalize", X, 1),
    )


def test_local_response_normalization():
    x, name = noise(1, 2, 2, 7), "local_response_normalization"
    agree(Call(name, x), Call(name, x, 2, 2.0, 0.3, 0.75), Call(name, x, 1, beta=1.3))
