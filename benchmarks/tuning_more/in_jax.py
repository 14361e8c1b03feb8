"""The programs in JAX."""

from functools import partial
from math import prod

import jax
from jax import Array, lax
from jax import numpy as jnp

from benchmarks.tuning_more import programs
from benchmarks.tuning_more.programs import BINS, STRIDE
from benchmarks.workload import Function


def _rms_norm_vjp(x: Array, gain: Array, dy: Array) -> tuple[Array, Array]:
    return jax.vjp(partial(programs.rms_norm_in, lax.rsqrt), x, gain)[1](dy)


def _stem(x: Array, w: Array, bias: Array) -> Array:
    axes = "NHWC", "HWIO", "NHWC"
    y = lax.conv_general_dilated(x, w, (STRIDE, STRIDE), "VALID", dimension_numbers=axes)
    return jax.nn.relu(y + bias)


def _deposit(points: Array, weights: Array) -> Array:
    numbers = programs.bin_numbers(lambda x: x.astype(jnp.int32), points)
    return jax.ops.segment_sum(weights, numbers, prod(BINS)).reshape(BINS)


def _tridiagonal(*bands: Array) -> Array:
    zero = jnp.zeros_like(bands[0][0])
    _, swept = lax.scan(lambda *step: (programs.eliminated(*step),) * 2, (zero, zero), bands)
    return lax.scan(lambda x, row: (row[1] - row[0] * x,) * 2, zero, swept, reverse=True)[1]


FORMULAS: dict[str, Function] = {
    "group-norm": partial(programs.group_norm_in, jnp),
    "rms-norm-vjp": _rms_norm_vjp,
    "stem": _stem,
    "opening": partial(programs.opening_in, jnp),
    "jacobi": programs.jacobi,
    "similarities": partial(jnp.einsum, "ink,jnk->nij"),
    "log-sum-exp": lambda x: jax.nn.logsumexp(x, 1),
    "deposit": _deposit,
    "tridiagonal": _tridiagonal,
}
