"""The programs in TensorFlow's stock ops."""

from functools import partial
from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.unseen import programs
from benchmarks.unseen.programs import BITS, CENTRE, DISTANCES
from benchmarks.workload import Function

_LIBRARY = SimpleNamespace(
    abs=tf.abs,
    asarray=tf.cast,
    concatenate=tf.concat,
    isnan=tf.math.is_nan,
    sqrt=tf.sqrt,
    sum=tf.reduce_sum,
    swapaxes=lambda batch, *_: tf.transpose(batch, (1, 0, 2)),
    where=tf.where,
)


def _hough(points: Tensor, normals: Tensor) -> Tensor:
    x, y = tf.unstack(points, axis=1)
    places = tf.bitwise.right_shift(normals[:, :1] * x + normals[:, 1:] * y + CENTRE, BITS)
    return tf.raw_ops.DenseBincount(input=places, size=DISTANCES, weights=tf.zeros(0, tf.int32))


def _holt_winters(sales: Tensor, rates: Tensor) -> Tensor:
    rows, first = tf.unstack(rates), programs.first_state(tf.zeros_like, sales)
    step = lambda before, seen: programs.one_day(rows, before[0], seen)
    return tf.scan(step, sales, (first, sales[0]))[1]


FORMULAS: dict[str, Function] = {
    "shading": partial(programs.shading_by, tf.sqrt, tf.nn.relu),
    "welch": partial(programs.welch_in, _LIBRARY),
    "modulation-vjp": vjp(partial(programs.modulation_by, tf.nn.silu), 3),
    "modulation-vjp: derived": partial(programs.modulation_vjp_by, tf.sigmoid, tf.reduce_sum),
    "adapter-vjp": vjp(lambda x, down, up: x @ down @ up, 3),
    "thin-edges": partial(programs.thin_edges_in, _LIBRARY, partial(tf.cast, dtype=tf.int16)),
    "weno": partial(programs.weno_by, tf.concat),
    "hough": _hough,
    "holt-winters": _holt_winters,
    "steered-power": partial(programs.steered_power_in, _LIBRARY),
}
