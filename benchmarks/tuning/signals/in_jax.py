"""The programs in JAX."""

from functools import partial

import jax
from jax import Array, lax
from jax import numpy as jnp

from benchmarks.tuning.signals import programs
from benchmarks.tuning.signals.programs import RADIUS
from benchmarks.workload import Function


def _dense_vjp(x: Array, w: Array, b: Array, dy: Array) -> tuple[Array, Array, Array]:
    return jax.vjp(partial(programs.dense_in, jnp), x, w, b)[1](dy)


def _elman(inputs: Array, w: Array) -> Array:
    return lax.scan(lambda h, x: (jnp.tanh(x + h @ w),) * 2, jnp.zeros_like(inputs[0]), inputs)[1]


FORMULAS: dict[str, Function] = {
    "rotary": partial(programs.rotary_in, jnp),
    "dense-vjp": _dense_vjp,
    "elman": _elman,
    "bilateral": lambda image: programs.bilateral_in(jnp, jnp.pad(image, RADIUS, "edge")),
    "stereo": lambda *images: programs.stereo_in(jnp, *map(jnp.int16, images)),
    "stereo: keys": lambda *images: programs.stereo_by_keys(
        jnp, *map(jnp.int16, images), jnp.int32
    ),
    "lennard-jones": programs.forces,
    "lennard-jones: axes": partial(programs.forces_by_axes_in, jnp),
    "mixture": partial(programs.mixture_in, jnp),
    "mixture: products": lambda *arrays: jax.nn.softmax(
        programs.scores_by_products_in(jnp, *arrays)
    ),
    "autocorrelation": partial(programs.autocorrelation_in, jnp),
    "signed-distance": partial(programs.signed_distance_in, jnp),
}
