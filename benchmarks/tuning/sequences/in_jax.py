"""The programs in JAX."""

import jax
from jax import Array, lax
from jax import numpy as jnp

from benchmarks.tuning.sequences import programs
from benchmarks.workload import Function


def _returns(rewards: Array, discounts: Array) -> Array:
    step = lambda g, each: (each[0] + each[1] * g,) * 2
    after = jnp.zeros_like(rewards[:, 0])
    return lax.scan(step, after, (rewards.T, discounts.T), reverse=True)[1].T


def _viterbi(emitted: Array, moves: Array) -> Array:
    step = lambda best, each: (programs.advanced(jnp.max, best, each, moves), None)
    return lax.scan(step, emitted[0], emitted[1:])[0]


FORMULAS: dict[str, Function] = {
    "fir": jax.vmap(jnp.correlate, (0, None)),
    "fir: slices": programs.fir_by_slices,
    "returns": _returns,
    "viterbi": _viterbi,
}
