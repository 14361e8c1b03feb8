"""The programs in TensorFlow's stock ops."""

from types import SimpleNamespace

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.tuning.numerics import programs
from benchmarks.workload import Function

_LIBRARY = SimpleNamespace(stack=tf.stack, sum=tf.reduce_sum)


def _heat(u: Tensor) -> Tensor:
    widen = lambda interior: tf.pad(interior, [(1, 1)] * 2)
    border = u - widen(u[1:-1, 1:-1])
    for _ in range(programs.STEPS):
        u = border + widen(programs.interior_step(u))
    return u


def _tridiagonal(lower: Tensor, diagonal: Tensor, upper: Tensor, right: Tensor) -> Tensor:
    *bands, sides = map(tf.transpose, (upper, diagonal, lower, right))
    x = tf.linalg.tridiagonal_solve(bands, sides, "sequence", partial_pivoting=False)
    return tf.transpose(x)


FORMULAS: dict[str, Function] = {
    "heat": _heat,
    "jacobi": programs.jacobi,
    "n-body": lambda *arrays: programs.n_body_in(_LIBRARY, tf.math.rsqrt, *arrays),
    "tridiagonal": _tridiagonal,
}
