"""The programs in JAX."""

from functools import partial

import jax
from jax import Array, lax
from jax import numpy as jnp

from benchmarks.tuning.networks import programs
from benchmarks.tuning.networks.programs import STRIDE
from benchmarks.workload import Function


def _rms_norm_vjp(x: Array, gain: Array, dy: Array) -> tuple[Array, Array]:
    return jax.vjp(partial(programs.rms_norm_in, lax.rsqrt), x, gain)[1](dy)


def _cross_entropy_vjp(logits: Array, labels: Array, d_loss: Array) -> tuple[Array]:
    loss = lambda x: -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1)[:, 0]
    return jax.vjp(loss, logits)[1](d_loss)


def _stem(x: Array, w: Array, bias: Array) -> Array:
    axes = "NHWC", "HWIO", "NHWC"
    y = lax.conv_general_dilated(x, w, (STRIDE, STRIDE), "VALID", dimension_numbers=axes)
    return jax.nn.relu(y + bias)


FORMULAS: dict[str, Function] = {
    "batch-norm": partial(programs.batch_norm_in, jnp),
    "group-norm": partial(programs.group_norm_in, jnp),
    "rms-norm-vjp": _rms_norm_vjp,
    "cross-entropy-vjp": _cross_entropy_vjp,
    "depthwise": partial(programs.depthwise_in, jnp.pad),
    "stem": _stem,
    "adam": partial(programs.adam_in, jnp),
}
