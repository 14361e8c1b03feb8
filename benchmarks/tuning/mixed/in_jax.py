"""The programs in JAX."""

from functools import partial

import jax
from jax import Array, lax, nn
from jax import numpy as jnp

from benchmarks.tuning.mixed import programs
from benchmarks.tuning.mixed.programs import LEVELS
from benchmarks.workload import Function


def _router(logits: Array) -> tuple[Array, Array]:
    gates, experts = lax.top_k(nn.softmax(logits), 2)
    return experts, gates


def _vjp(formula: Function, *arrays: Array) -> tuple[Array, ...]:
    return jax.vjp(partial(formula, jnp), *arrays[:-1])[1](arrays[-1])


def _cooccurrence(patches: Array) -> Array:
    count = lambda codes: jnp.zeros(LEVELS**2, jnp.float32).at[codes.astype(jnp.int32)].add(1)
    return programs.frequencies_in(jnp, lax.map(count, programs.pair_codes(patches)), patches)


def _runoff(fallen: Array, celsius: Array, demand: Array, capacity: Array) -> Array:
    def step(stores: tuple[Array, ...], today: tuple[Array, ...]) -> tuple[tuple, Array]:
        snow, soil, lost = programs.one_day_in(jnp, *stores, capacity, *today)
        return (snow, soil), lost

    return lax.scan(step, (jnp.zeros_like(capacity), capacity / 2), (fallen, celsius, demand))[1]


def _grouped_convolution(x: Array, w: Array, bias: Array) -> Array:
    layout, groups = ("NHWC", "HWIO", "NHWC"), len(bias) // w.shape[2]
    y = lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, layout, groups)
    return nn.relu(y + bias)


def _grouped_as_dense(x: Array, w: Array, bias: Array) -> Array:
    """The filter has zeros between groups. XLA's dense convolution can be far the faster."""
    groups = jnp.arange(len(bias)) // w.shape[2]
    dense = jnp.where(groups[:, None] == groups, jnp.tile(w, (len(bias) // w.shape[2], 1)), 0)
    return _grouped_convolution(x, dense, bias)


FORMULAS: dict[str, Function] = {
    "theta-e": partial(programs.theta_e_in, jnp),
    "theta-e: logarithms": partial(programs.theta_e_by_logarithms_in, jnp),
    "router": _router,
    "router: masked": partial(programs.router_in, jnp, jnp.max),
    "interactions-vjp": partial(_vjp, programs.interactions_in),
    "interactions-vjp: derived": partial(programs.interactions_vjp_in, jnp),
    "interactions-vjp: products": partial(programs.interactions_vjp_by_products_in, jnp),
    "response-norm-vjp": partial(_vjp, programs.response_norm_in),
    "response-norm-vjp: derived": partial(programs.response_norm_vjp_in, jnp),
    "optical-flow": partial(programs.optical_flow_by, partial(jnp.pad, pad_width=1, mode="edge")),
    "cooccurrence": _cooccurrence,
    "runoff": _runoff,
    "late-interaction": partial(programs.late_interaction_in, jnp, jnp.max),
    "grouped-convolution": _grouped_convolution,
    "grouped-convolution: dense": _grouped_as_dense,
}
