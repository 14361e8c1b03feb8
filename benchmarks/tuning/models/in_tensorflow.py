"""The programs in TensorFlow's stock ops."""

from functools import partial
from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.peers.in_tensorflow import vjp
from benchmarks.tuning.models import programs
from benchmarks.tuning.models.programs import REACH
from benchmarks.workload import Function

_LIBRARY = SimpleNamespace(
    amax=tf.reduce_max,
    arange=tf.range,
    clip=lambda x, least, _: tf.maximum(x, least),
    cos=tf.cos,
    exp=tf.exp,
    maximum=tf.maximum,
    mean=tf.reduce_mean,
    minimum=tf.minimum,
    ones_like=tf.ones_like,
    sin=tf.sin,
    stack=tf.stack,
    sum=tf.reduce_sum,
)


def _selective_scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    a, ys = tf.transpose(a), []
    h = tf.zeros((x.shape[0], *a.shape), x.dtype)
    for inputs in zip(*(tf.unstack(each, axis=1) for each in (x, dt, b, c)), strict=True):
        h, y = programs.scan_step_in(_LIBRARY, a, h, *inputs)
        ys.append(y)
    return tf.stack(ys, 1)


def _linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k = tf.nn.elu(q) + 1, tf.nn.elu(k) + 1
    return (q @ tf.matmul(k, v, transpose_a=True)) / (q @ tf.reduce_sum(k, 1)[:, :, None])


FORMULAS: dict[str, Function] = {
    "box-overlaps": lambda a, b: programs.box_overlaps_in(_LIBRARY, a, b),
    "detrend": lambda x: programs.detrend_in(_LIBRARY, x),
    "detrend: products": lambda x: programs.detrend_by_products_in(_LIBRARY, x),
    "snake-vjp": vjp(partial(programs.snake_in, tf), 2),
    "snake-vjp: derived": lambda *tensors: programs.snake_vjp_in(_LIBRARY, *tensors),
    "keypoints-vjp": lambda *tensors: programs.keypoints_vjp_in(_LIBRARY, *tensors),
    "acoustic-wave": lambda now, *rest: programs.leapfrog(tf.pad(now, [[REACH] * 2] * 3), *rest),
    "demosaic": lambda raw: programs.demosaic_in(tf, tf.pad(raw, [[1, 1]] * 2, "REFLECT")),
    "skinning": lambda p, joints, w, bones: programs.skinning_in(
        tf, p, w, tf.gather(bones, joints)
    ),
    "skinning: terms": lambda *tensors: programs.skinning_by_terms(tf.gather, *tensors),
    "selective-scan": _selective_scan,
    "linear-attention": _linear_attention,
}
