import keras
import numpy as np
import tensorflow as tf

import vecdsl as vd
from ops.beside_tensorflow import Call, agree, assert_same, noise
from vecdsl import ops

X = noise(3, 4, 5)


def test_running_sums_and_products():
    agree(
        Call("cumsum", X),
        Call("cumsum", X, -1, True, True),
        Call("cumprod", X, 1, exclusive=True),
        Call("cumprod", X, 2, reverse=True),
        Call("cumsum", np.int32([3, -1, 4])),
    )


def test_scan():
    step = lambda state, x: state * x + 1
    pair = lambda state, x: (state[0] * x[0] + x[1], state[1] + state[0])
    along_last = lambda fn, x, start, axis: tf.transpose(
        tf.scan(fn, tf.transpose(x), tf.fill([4, 3], start))
    )
    agree(
        Call("scan", step, X),
        Call("scan", step, X, noise(4, 5), reverse=True),
        Call("scan", step, X, 0.5, axis=-1, theirs=along_last),
        Call("scan", pair, (X, -X), (X[0], X[1])),
        Call("scan", lambda *given: list(pair(*given)), [X, -X], [X[0], X[1]]),
    )


def test_the_state_of_a_scan_widens_to_hold_its_steps():
    halved = lambda state, x: state / 2 + x
    assert_same(ops.scan(halved, np.int32([1, 1, 1])), np.float64([1, 1.5, 1.75]))
    shifted = lambda state, x: (state[1], state[1] + x)
    x, zero = np.float32([0.1, 1e5]), np.float16(0)
    before, totals = ops.scan.reference(shifted, x, (zero, zero))
    assert_same(totals, np.cumsum(x))
    assert_same(before, np.float32([0, 0.1]))


def attention(query, key, value, mask=None, scale=None, is_causal=False):
    """Keras has the heads after the positions."""
    is_bias = mask is not None and mask.dtype.is_floating
    tensors = [tf.transpose(x, [0, 2, 1, 3]) for x in (query, key, value)]
    masks = {"bias" if is_bias else "mask": mask}
    y = keras.ops.dot_product_attention(*tensors, **masks, scale=scale, is_causal=is_causal)
    return tf.transpose(y, [0, 2, 1, 3])


def test_attention():
    tensors = noise(1, 2, 3, 4), noise(1, 2, 5, 4), noise(1, 2, 5, 4, seed=1)
    bias = noise(1, 1, 3, 5)
    agree(
        Call("attention", *tensors, is_causal=True, theirs=attention),
        Call("attention", *tensors, bias > -0.5, 0.3, theirs=attention),
    )
    agree(Call("attention", *tensors, bias, theirs=attention), gradients=False)


def test_a_query_that_sees_no_key_gives_zeros():
    x = np.float32([[1, 2], [3, 4]])
    assert_same(ops.attention(x, x, x, [[False, False], [True, False]]), np.float32([[0, 0], x[0]]))


def test_attention_with_no_features_is_a_mean():
    x = np.float32([[1, 2], [3, 4]])
    assert_same(ops.attention.reference(x[:1, :0], x[:, :0], x), np.float32([[2, 3]]))


def test_lstm_cell():
    def in_keras(x, h, c, *weights):
        cell = keras.layers.LSTMCell(3)
        cell.build(x.shape)
        state = [each.value for each in cell.non_trainable_variables]
        return cell.stateless_call(weights, state, x, [h, c])[0][1]

    state, weights = (noise(2, 3), noise(2, 3, seed=1)), (noise(5, 12), noise(3, 12), noise(12))
    agree(Call("lstm_cell", noise(2, 5), *state, *weights, theirs=in_keras))


def dropout(x, rate, noise_shape, seed):
    seed = [seed, 0] if isinstance(seed, int) else seed
    return tf.nn.experimental.stateless_dropout(x, rate, seed, "philox", noise_shape)


def test_dropout_draws_tensorflows_numbers():
    agree(
        Call("dropout", X, 0.4, None, np.int64([2**40 + 3, -5]), theirs=dropout),
        Call("dropout", X.astype(np.float64), 0.5, [None, 1, 5], 7, theirs=dropout),
    )


def test_another_seed_drops_others_and_compiles_nothing():
    ones = np.ones(4001, np.float16)
    first, compiles = ops.dropout(ones, 0.25, seed=1), vd.cache_info().compiles
    second = ops.dropout(ones, 0.25, seed=2)
    assert vd.cache_info().compiles == compiles
    assert_same(second, dropout(ones, 0.25, None, 2))
    assert abs(np.mean((first == 0) & (second == 0)) - 1 / 16) < 0.02
