"""The programs in TensorFlow's stock ops."""

from functools import partial
from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.tuning.sciences import programs
from benchmarks.workload import Function

_LIBRARY = SimpleNamespace(
    clip=tf.clip_by_value,
    concatenate=tf.concat,
    int32=tf.int32,
    minimum=tf.minimum,
    repeat=tf.repeat,
    reshape=tf.reshape,
    stack=tf.stack,
    sum=tf.reduce_sum,
    uint8=tf.uint8,
    zeros_like=tf.zeros_like,
)


def _time_warping(a: Tensor, b: Tensor) -> Tensor:
    a, n, m = tf.transpose(a), a.shape[1], b.shape[1]
    padded = tf.pad(tf.transpose(b)[::-1], [[n - 1, n - 1], [0, 0]])
    state = programs.borders_in(_LIBRARY, a)
    for first in reversed(range(n + m - 1)):
        state = programs.antidiagonal_in(_LIBRARY, a, padded[first : first + n], *state)
    return state[0][-1]


def _vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    corners, count = tf.unstack(faces, axis=1), vertices.shape[0]
    a, b, c = (tf.gather(vertices, each) for each in corners)
    normals = tf.linalg.cross(b - a, c - a)
    total = tf.add_n([tf.math.unsorted_segment_sum(normals, at, count) for at in corners])
    return total * tf.math.rsqrt(tf.reduce_sum(total * total, 1, keepdims=True))


def _backprojection(sinogram: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    side = programs.image_side(sinogram.shape[1])
    offsets = tf.range(side, dtype=cos.dtype) - side // 2
    pick = lambda view, at: tf.gather(view, tf.cast(at, tf.int32))
    step = lambda image, view: image + programs.shadow_in(tf, pick, offsets, *view)
    return tf.foldl(step, (sinogram, cos, sin), tf.zeros((side, side), cos.dtype))


FORMULAS: dict[str, Function] = {
    "nv12": lambda *tensors: programs.nv12_in(_LIBRARY, tf.cast, *tensors),
    "lattice-boltzmann": partial(programs.lattice_boltzmann_in, tf),
    "time-warping": _time_warping,
    "spectral-laplacian": partial(programs.spectral_laplacian_in, tf),
    "peaks-vjp": lambda *tensors: programs.peaks_vjp_in(_LIBRARY, *tensors),
    "vertex-normals": _vertex_normals,
    "backprojection": _backprojection,
    "crps": lambda members, y: programs.crps_by_shifts_in(_LIBRARY, tf.transpose(members), y),
    "log-mel": partial(programs.log_mel_in, tf.math),
}
