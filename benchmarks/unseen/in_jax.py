"""The programs in JAX."""

from functools import partial

import jax
from jax import Array, lax
from jax import numpy as jnp

from benchmarks.unseen import programs
from benchmarks.workload import Function


def _variation_vjp(images: Array, d_loss: Array) -> Array:
    (d_images,) = jax.vjp(partial(programs.variation_in, jnp), images)[1](d_loss)
    return d_images


def _viterbi(emitted: Array, moves: Array) -> Array:
    step = lambda best, each: (programs.advanced(jnp.max, best, each, moves), None)
    return lax.scan(step, emitted[0], emitted[1:])[0]


FORMULAS: dict[str, Function] = {
    "adam": partial(programs.adam_in, jnp),
    "correlation": partial(programs.correlation_in, jnp),
    "summary": partial(programs.summary_in, jnp),
    "variation-vjp": _variation_vjp,
    "fir": jax.vmap(jnp.correlate, (0, None)),
    "fir: slices": programs.fir_by_slices,
    "life": lambda cells: programs.life_in(jnp.concatenate, cells).astype(jnp.uint8),
    "mahalanobis": programs.mahalanobis,
    "viterbi": _viterbi,
    "warp": partial(programs.warp_in, jnp, lambda x: x.astype(jnp.int32)),
}
