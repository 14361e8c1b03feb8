"""The programs in JAX."""

from functools import partial

import jax
from jax import Array, lax
from jax import numpy as jnp

from benchmarks.tuning import programs
from benchmarks.workload import Function


def _cross_entropy_vjp(logits: Array, labels: Array, d_loss: Array) -> tuple[Array]:
    loss = lambda x: -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1)[:, 0]
    return jax.vjp(loss, logits)[1](d_loss)


def _heat(first: Array) -> Array:
    step = lambda _, u: u.at[1:-1, 1:-1].set(programs.interior_step(u))
    return lax.fori_loop(0, programs.STEPS, step, first)


def _returns(rewards: Array, discounts: Array) -> Array:
    step = lambda g, each: (each[0] + each[1] * g,) * 2
    after = jnp.zeros_like(rewards[:, 0])
    return lax.scan(step, after, (rewards.T, discounts.T), reverse=True)[1].T


FORMULAS: dict[str, Function] = {
    "cross-entropy-vjp": _cross_entropy_vjp,
    "batch-norm": partial(programs.batch_norm_in, jnp),
    "depthwise": partial(programs.depthwise_in, jnp.pad),
    "unsharp": programs.unsharp,
    "heat": _heat,
    "gram": programs.gram,
    "segment-sum": lambda rows, ids: jax.ops.segment_sum(rows, ids, programs.SEGMENTS),
    "returns": _returns,
    "n-body": partial(programs.n_body_in, jnp, lax.rsqrt),
}
