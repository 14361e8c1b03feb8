"""The programs in JAX."""

from functools import partial

import jax
from jax import Array, lax
from jax import numpy as jnp

from benchmarks.tuning.applications import programs
from benchmarks.workload import Function


def _weighted_pool_vjp(scores: Array, values: Array, d_mean: Array) -> tuple[Array, Array]:
    pool = lambda scores, values: jnp.einsum("bt,btc->bc", jax.nn.softmax(scores), values)
    return jax.vjp(pool, scores, values)[1](d_mean)


def _sparse_product(rows: Array, columns: Array, entries: Array, x: Array) -> Array:
    return jax.ops.segment_sum(entries * x[columns], rows, len(x))


def _lenet(x: Array, w: Array, bias: Array) -> Array:
    features = jax.nn.relu(lax.conv(x, w, (1, 1), "VALID") + bias[:, None, None])
    return programs.pool_by_slices(jnp.maximum, features)


FORMULAS: dict[str, Function] = {
    "black-scholes": partial(programs.black_scholes_in, jnp),
    "sinkhorn": programs.sinkhorn,
    "weighted-pool-vjp": _weighted_pool_vjp,
    "guided": programs.guided,
    "sparse-product": _sparse_product,
    "summed-area": lambda images: images.cumsum(2).cumsum(1),
    "projection": partial(programs.projection_in, jnp),
    "lenet": _lenet,
    "cholesky": partial(lax.linalg.cholesky, symmetrize_input=False),
}
