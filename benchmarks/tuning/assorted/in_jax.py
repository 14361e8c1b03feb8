"""The programs in JAX."""

from functools import partial

import jax
from jax import Array, lax
from jax import numpy as jnp

from benchmarks.tuning.assorted import programs
from benchmarks.tuning.assorted.programs import FAR, HEIGHT, WIDTH
from benchmarks.workload import Function


def _short_convolution_vjp(x: Array, w: Array, dy: Array) -> tuple[Array, Array]:
    return jax.vjp(programs.short_convolution, x, w)[1](dy)


def _seams(energy: Array) -> Array:
    step = lambda above, row: (programs.seam_row(jnp.minimum, jnp.concatenate, above, row),) * 2
    return lax.scan(step, jnp.zeros_like(energy[:, 0]), energy.swapaxes(0, 1))[1].swapaxes(0, 1)


def _depth_map(rows: Array, columns: Array, depths: Array) -> Array:
    far = jnp.full(HEIGHT * WIDTH, FAR, depths.dtype)
    pixels = programs.pixels_in(jnp, rows, columns)
    return far.at[pixels].min(depths, mode="drop").reshape(HEIGHT, WIDTH)


FORMULAS: dict[str, Function] = {
    "haversine": partial(programs.haversine_in, jnp),
    "divergence": partial(programs.divergence_in, jnp),
    "short-convolution-vjp": _short_convolution_vjp,
    "gray-scott": partial(programs.gray_scott_by_rolls, jnp.roll),
    "gray-scott: slices": partial(programs.gray_scott_by_slices, lambda t: jnp.pad(t, 1, "wrap")),
    "pyramid": programs.pyramid_by_slices,
    "perceptron": partial(programs.perceptron_in, jnp),
    "kalman": programs.kalman_by_products,
    "seams": _seams,
    "depth-map": _depth_map,
    "power-iteration": partial(programs.power_iteration_in, jnp),
    "power-iteration: products": partial(programs.power_iteration_by_products_in, jnp),
}
