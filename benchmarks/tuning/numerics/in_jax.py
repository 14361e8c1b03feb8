"""The programs in JAX."""

from functools import partial

from jax import Array, lax
from jax import numpy as jnp

from benchmarks.tuning.numerics import programs
from benchmarks.workload import Function


def _heat(first: Array) -> Array:
    step = lambda _, u: u.at[1:-1, 1:-1].set(programs.interior_step(u))
    return lax.fori_loop(0, programs.STEPS, step, first)


def _tridiagonal(*bands: Array) -> Array:
    zero = jnp.zeros_like(bands[0][0])
    _, swept = lax.scan(lambda *step: (programs.eliminated(*step),) * 2, (zero, zero), bands)
    return lax.scan(lambda x, row: (row[1] - row[0] * x,) * 2, zero, swept, reverse=True)[1]


FORMULAS: dict[str, Function] = {
    "heat": _heat,
    "jacobi": programs.jacobi,
    "n-body": partial(programs.n_body_in, jnp, lax.rsqrt),
    "tridiagonal": _tridiagonal,
}
