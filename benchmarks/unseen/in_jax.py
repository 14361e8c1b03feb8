"""The programs in JAX."""

from functools import partial

import jax
from jax import Array, lax, nn
from jax import numpy as jnp

from benchmarks.unseen import programs
from benchmarks.unseen.programs import DISTANCES
from benchmarks.workload import Function


def _modulation_vjp(*arrays: Array) -> tuple[Array, ...]:
    return jax.vjp(partial(programs.modulation_by, nn.silu), *arrays[:3])[1](arrays[3])


def _adapter_vjp(*arrays: Array) -> tuple[Array, ...]:
    return jax.vjp(lambda x, down, up: x @ down @ up, *arrays[:3])[1](arrays[3])


def _votes(points: Array, normal: Array) -> Array:
    places = programs.distance(*points.T, *normal)
    return jnp.zeros(DISTANCES, jnp.int32).at[places].add(1, mode="promise_in_bounds")


def _holt_winters(sales: Array, rates: Array) -> Array:
    first = programs.first_state(jnp.zeros_like, sales)
    return lax.scan(partial(programs.one_day, tuple(rates)), first, sales)[1]


def _steered_power(*arrays: Array) -> Array:
    """One frequency at a time keeps the beams in the cache."""

    def step(power: Array, factors: tuple[Array, Array]) -> tuple[Array, None]:
        real, imaginary = jnp.split(factors[0] @ factors[1], 2)
        return power + real * real + imaginary * imaginary, None

    silence = jnp.zeros((arrays[0].shape[1], arrays[2].shape[2]), jnp.float32)
    return lax.scan(step, silence, programs.real_factors_in(jnp, *arrays))[0]


FORMULAS: dict[str, Function] = {
    "shading": partial(programs.shading_by, jnp.sqrt, nn.relu),
    "welch": partial(programs.welch_in, jnp),
    "modulation-vjp": _modulation_vjp,
    "modulation-vjp: derived": partial(programs.modulation_vjp_by, nn.sigmoid, jnp.sum),
    "adapter-vjp": _adapter_vjp,
    "adapter-vjp: derived": partial(programs.adapter_vjp_by, jnp.transpose),
    "thin-edges": partial(programs.thin_edges_in, jnp, jnp.int16),
    "weno": partial(programs.weno_by, jnp.concatenate),
    "weno: one division": partial(programs.weno_by, jnp.concatenate, divides_once=True),
    "hough": jax.vmap(_votes, (None, 0)),
    "hough: angles": lambda points, normals: lax.map(partial(_votes, points), normals),
    "holt-winters": _holt_winters,
    "steered-power": _steered_power,
}
