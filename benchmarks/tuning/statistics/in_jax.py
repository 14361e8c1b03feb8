"""The programs in JAX."""

from functools import partial
from math import prod

import jax
from jax import Array
from jax import numpy as jnp

from benchmarks.tuning.statistics import programs
from benchmarks.tuning.statistics.programs import BINS
from benchmarks.workload import Function


def _deposit(points: Array, weights: Array) -> Array:
    numbers = programs.bin_numbers(lambda x: x.astype(jnp.int32), points)
    return jax.ops.segment_sum(weights, numbers, prod(BINS)).reshape(BINS)


FORMULAS: dict[str, Function] = {
    "correlation": partial(programs.correlation_in, jnp),
    "summary": partial(programs.summary_in, jnp),
    "log-sum-exp": lambda x: jax.nn.logsumexp(x, 1),
    "gram": programs.gram,
    "similarities": partial(jnp.einsum, "ink,jnk->nij"),
    "mahalanobis": programs.mahalanobis,
    "segment-sum": lambda rows, ids: jax.ops.segment_sum(rows, ids, programs.SEGMENTS),
    "deposit": _deposit,
}
