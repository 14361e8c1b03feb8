"""The programs in JAX."""

from functools import partial

import jax
from jax import Array
from jax import numpy as jnp

from benchmarks.tuning.images import programs
from benchmarks.workload import Function


def _variation_vjp(images: Array, d_loss: Array) -> Array:
    (d_images,) = jax.vjp(partial(programs.variation_in, jnp), images)[1](d_loss)
    return d_images


FORMULAS: dict[str, Function] = {
    "unsharp": programs.unsharp,
    "opening": partial(programs.opening_in, jnp),
    "life": lambda cells: programs.life_in(jnp.concatenate, cells).astype(jnp.uint8),
    "warp": partial(programs.warp_in, jnp, lambda x: x.astype(jnp.int32)),
    "variation-vjp": _variation_vjp,
}
