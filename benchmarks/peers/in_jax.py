"""The workloads in JAX, under `jax.jit`."""

from functools import reduce
from types import SimpleNamespace

import jax
import numpy as np
from jax import Array, lax
from jax import numpy as jnp

from benchmarks.runner import Runner
from benchmarks.workload import Function
from benchmarks.workloads import (
    attention,
    blur,
    harris,
    histogram,
    layer_norm,
    lstm,
    maps,
    moving_average,
    nearest,
    pooling,
)


def runner(formula: Function, device: str = "cpu") -> Runner:
    """`device` is "cpu" or "cuda"."""
    jax.config.update("jax_enable_x64", True)
    # The default is TF32 on a GPU.
    jax.config.update("jax_default_matmul_precision", "highest")
    place = jax.devices(device)[0]
    return Runner(
        jax.jit(formula),
        upload=lambda array: jax.device_put(array, place),
        download=np.asarray,
        wait=jax.block_until_ready,
    )


def _layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    return jax.nn.standardize(x, epsilon=layer_norm.EPSILON) * gain + bias


def _lstm(gates: Array, c: Array) -> tuple[Array, Array]:
    library = SimpleNamespace(sigmoid=jax.nn.sigmoid, tanh=jnp.tanh)
    return lstm.cell_in(library, jnp.split(gates, 4, axis=1), c)


def _moving_average(x: Array, unroll: int = moving_average.UNROLLED) -> Array:
    def step(row: Array, each: Array) -> tuple[Array, Array]:
        row = moving_average.DECAY * row + (1 - moving_average.DECAY) * each
        return row, row

    return lax.scan(step, x[0], x, unroll=unroll)[1]


def _convolution(x: Array, w: Array, bias: Array) -> Array:
    axes = "NHWC", "HWIO", "NHWC"
    y = lax.conv_general_dilated(x, w, (1, 1), "VALID", dimension_numbers=axes)
    return jax.nn.relu(y + bias)


def _max_pool(x: Array) -> Array:
    window, strides = ((1, n, n, 1) for n in (pooling.WINDOW, pooling.STRIDE))
    return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, "VALID")


def _max_of_slices(x: Array) -> Array:
    return reduce(jnp.maximum, pooling.taps(x))


def _solve(a: Array, b: Array) -> Array:
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=True)


FORMULAS: dict[str, Function] = {
    "launch": jnp.add,
    "chain": lambda x: maps.chain_in(jnp, x),
    "gelu": lambda x, bias, residual: jax.nn.gelu(x + bias, approximate=True) + residual,
    "softmax": jax.nn.softmax,
    "layer-norm": _layer_norm,
    "layer-norm-vjp": lambda x, gain, bias, dy: jax.vjp(_layer_norm, x, gain, bias)[1](dy),
    "lstm": _lstm,
    "lstm-vjp": lambda gates, c, d_c, d_h: jax.vjp(_lstm, gates, c)[1]((d_c, d_h)),
    "blur": blur.formula,
    "harris": harris.formula,
    "histogram": lambda x: jnp.bincount(x.astype(jnp.int32), length=histogram.BINS),
    "moving-average": _moving_average,
    "moving-average: rolled": lambda x: _moving_average(x, 1),
    "nearest": nearest.formula,
    "matmul": jnp.matmul,
    "convolution": _convolution,
    "max-pool": _max_pool,
    "max-pool: slices": _max_of_slices,
    "attention": lambda q, k, v: jax.nn.softmax(q @ k.mT * attention.SCALE) @ v,
    "solve": _solve,
    "batched-solve": _solve,
}
