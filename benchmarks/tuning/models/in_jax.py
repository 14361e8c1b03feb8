"""The programs in JAX."""

from functools import partial

import jax
from jax import Array, lax
from jax import numpy as jnp

from benchmarks.tuning.models import programs
from benchmarks.tuning.models.programs import REACH
from benchmarks.workload import Function


def _snake_vjp(x: Array, alpha: Array, dy: Array) -> tuple[Array, Array]:
    return jax.vjp(partial(programs.snake_in, jnp), x, alpha)[1](dy)


def _keypoints_vjp(maps: Array, d_row: Array, d_column: Array) -> Array:
    return jax.vjp(partial(programs.keypoints_in, jnp), maps)[1]((d_row, d_column))[0]


def _selective_scan(x: Array, dt: Array, a: Array, b: Array, c: Array) -> Array:
    a, inputs = a.T, [each.swapaxes(0, 1) for each in (x, dt, b, c)]
    step = lambda h, now: programs.scan_step_in(jnp, a, h, *now)
    return lax.scan(step, jnp.zeros((len(x), *a.shape), x.dtype), inputs)[1].swapaxes(0, 1)


FORMULAS: dict[str, Function] = {
    "box-overlaps": partial(programs.box_overlaps_in, jnp),
    "detrend": partial(programs.detrend_in, jnp),
    "detrend: products": partial(programs.detrend_by_products_in, jnp),
    "snake-vjp": _snake_vjp,
    "snake-vjp: derived": partial(programs.snake_vjp_in, jnp),
    "keypoints-vjp": _keypoints_vjp,
    "keypoints-vjp: derived": partial(programs.keypoints_vjp_in, jnp),
    "acoustic-wave": lambda now, *rest: programs.leapfrog(jnp.pad(now, REACH), *rest),
    "demosaic": lambda raw: programs.demosaic_in(jnp, jnp.pad(raw, 1, "reflect")),
    "demosaic: masks": lambda raw: programs.demosaic_by_masks_in(jnp, jnp.pad(raw, 1, "reflect")),
    "skinning": lambda p, joints, w, bones: programs.skinning_in(jnp, p, w, bones[joints]),
    "skinning: terms": partial(programs.skinning_by_terms, partial(jnp.take, axis=0, mode="clip")),
    "selective-scan": _selective_scan,
    "linear-attention": partial(programs.linear_attention_in, jnp, lambda x: jax.nn.elu(x) + 1),
}
