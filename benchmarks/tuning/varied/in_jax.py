"""The programs in JAX."""

from functools import partial

import jax
from jax import Array, lax, nn
from jax import numpy as jnp

from benchmarks.tuning.varied import programs
from benchmarks.tuning.varied.programs import BINS, DILATION
from benchmarks.workload import Function

_log_sum_exp = partial(nn.logsumexp, axis=1)


def _density_vjp(*arrays: Array) -> tuple[Array, ...]:
    *inputs, targets, dy = arrays
    loss = lambda *inputs: programs.density_loss_by(jnp.exp, _log_sum_exp, *inputs, targets)
    return jax.vjp(loss, *inputs)[1](dy)


def _contrastive_vjp(a: Array, b: Array, dy: Array) -> tuple[Array, ...]:
    return jax.vjp(partial(programs.contrastive_in, jnp, _log_sum_exp), a, b)[1](dy)


def _split_sums(bins: Array, *values: Array) -> tuple[Array, ...]:
    features = jnp.arange(bins.shape[1])
    empty = jnp.zeros((len(features), BINS), jnp.float32)
    return tuple(empty.at[features, bins].add(x[:, None]) for x in values)


def _split_sums_by_features(bins: Array, *values: Array) -> tuple[Array, ...]:
    pairs = jnp.stack(values, 1)
    sums = lax.map(lambda x: jax.ops.segment_sum(pairs, x.astype(jnp.int32), BINS), bins.T)
    return sums[..., 0], sums[..., 1]


def _biquad(x: Array, b: Array, a: Array, unroll: int = 1) -> Array:
    rest = jnp.zeros_like(x[:, 0])
    return lax.scan(partial(programs.one_sample, b, a), (rest, rest), x.T, unroll=unroll)[1].T


def _dilated_convolution(x: Array, w: Array, bias: Array) -> Array:
    causal, layout = [((len(w) - 1) * DILATION, 0)], ("NWC", "WIO", "NWC")
    y = lax.conv_general_dilated(x, w, (1,), causal, None, (DILATION,), layout)
    return x + nn.relu(y + bias)


FORMULAS: dict[str, Function] = {
    "neurons": partial(programs.neurons_in, jnp),
    "neurons: exponentials": partial(programs.neurons_by_exponentials_in, jnp),
    "vibration": partial(programs.vibration_in, jnp),
    "density-loss-vjp": _density_vjp,
    "density-loss-vjp: derived": partial(programs.density_vjp_by, jnp.exp, nn.softmax),
    "contrastive-vjp": _contrastive_vjp,
    "contrastive-vjp: derived": partial(programs.contrastive_vjp_in, jnp),
    "perona-malik": partial(programs.perona_malik_by_masks_in, jnp, partial(jnp.pad, pad_width=1)),
    "median": partial(programs.median_in, jnp),
    "split-sums": _split_sums,
    "split-sums: features": _split_sums_by_features,
    "biquad": _biquad,
    "biquad: unrolled": partial(_biquad, unroll=4),
    "dilated-convolution": _dilated_convolution,
    "dilated-convolution: product": partial(programs.dilated_by_product_in, jnp, nn.relu),
}
