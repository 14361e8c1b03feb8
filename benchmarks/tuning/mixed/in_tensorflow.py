"""The programs in TensorFlow's stock ops."""

from functools import partial
from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.tuning.mixed import programs
from benchmarks.tuning.mixed.programs import LEVELS
from benchmarks.workload import Function


def _swapaxes(x: Tensor, a: int, b: int) -> Tensor:
    return tf.transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(len(x.shape))])


_LIBRARY = SimpleNamespace(
    arange=partial(tf.range, dtype=tf.int64),
    argmax=tf.argmax,
    einsum=tf.einsum,
    exp=tf.exp,
    log=tf.math.log,
    mean=tf.reduce_mean,
    minimum=tf.minimum,
    reshape=tf.reshape,
    sqrt=tf.sqrt,
    stack=tf.stack,
    sum=tf.reduce_sum,
    swapaxes=_swapaxes,
    where=lambda c, a, b: tf.where(c, tf.cast(a, tf.float32), tf.cast(b, tf.float32)),
)


def _router(logits: Tensor) -> tuple[Tensor, Tensor]:
    gates, experts = tf.math.top_k(tf.nn.softmax(logits), 2)
    return experts, gates


def _padded(x: Tensor) -> Tensor:
    x = tf.concat([x[:1], x, x[-1:]], 0)
    return tf.concat([x[:, :1], x, x[:, -1:]], 1)


def _cooccurrence(patches: Tensor) -> Tensor:
    codes = tf.cast(tf.reshape(programs.pair_codes(patches), (patches.shape[0], -1)), tf.int32)
    counts = tf.raw_ops.DenseBincount(input=codes, size=LEVELS**2, weights=tf.zeros(0))
    return programs.frequencies_in(_LIBRARY, counts, patches)


def _runoff(fallen: Tensor, celsius: Tensor, demand: Tensor, capacity: Tensor) -> Tensor:
    count = fallen.shape[0]
    start = 0, tf.zeros_like(capacity), capacity / 2, tf.TensorArray(tf.float32, count)

    def step(t: Tensor, snow: Tensor, soil: Tensor, days: tf.TensorArray) -> tuple:
        today = fallen[t], celsius[t], demand[t]
        snow, soil, lost = programs.one_day_in(_LIBRARY, snow, soil, capacity, *today)
        return t + 1, snow, soil, days.write(t, lost)

    return tf.while_loop(lambda t, *_: t < count, step, start)[3].stack()


def _grouped_convolution(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, w, 1, "SAME"), bias))


FORMULAS: dict[str, Function] = {
    "theta-e": partial(programs.theta_e_in, _LIBRARY),
    "theta-e: logarithms": partial(programs.theta_e_by_logarithms_in, _LIBRARY),
    "router": _router,
    "router: masked": partial(programs.router_in, _LIBRARY, tf.reduce_max),
    "interactions-vjp": vjp(partial(programs.interactions_in, _LIBRARY), 2),
    "interactions-vjp: derived": partial(programs.interactions_vjp_in, _LIBRARY),
    "interactions-vjp: products": partial(programs.interactions_vjp_by_products_in, _LIBRARY),
    "response-norm-vjp": vjp(partial(programs.response_norm_in, _LIBRARY), 3),
    "response-norm-vjp: derived": partial(programs.response_norm_vjp_in, _LIBRARY),
    "optical-flow": partial(programs.optical_flow_by, _padded),
    "cooccurrence": _cooccurrence,
    "runoff": _runoff,
    "late-interaction": partial(programs.late_interaction_in, _LIBRARY, tf.reduce_max),
    "grouped-convolution": _grouped_convolution,
}
