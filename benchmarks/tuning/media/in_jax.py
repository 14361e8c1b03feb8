"""The programs in JAX."""

from functools import partial

import jax
from jax import Array, lax, nn
from jax import numpy as jnp

from benchmarks.tuning.media import programs
from benchmarks.tuning.media.programs import COSINES
from benchmarks.workload import Function


def _swiglu_vjp(gate: Array, up: Array, dy: Array) -> tuple[Array, Array]:
    return jax.vjp(lambda gate, up: nn.silu(gate) * up, gate, up)[1](dy)


def _dice_vjp(logits: Array, masks: Array, dy: Array) -> Array:
    return jax.vjp(lambda x: programs.dice_in(jnp, nn.sigmoid(x), masks), logits)[1](dy)[0]


def _wrapped(fields: tuple[Array, ...]) -> list[Array]:
    return [jnp.pad(each, 1, "wrap") for each in fields]


def _volume_rendering(density: Array, gaps: Array, colours: Array) -> Array:
    def step(light: Array, kept: Array) -> tuple[Array, Array]:
        return light * kept, light * (1 - kept)

    weights = lax.scan(step, jnp.ones_like(density[:, 0]), jnp.exp(-density * gaps).T)[1]
    return jnp.einsum("sr,rsc->rc", weights, colours)


def _link_scores(entities: Array, relations: Array, triples: Array) -> Array:
    score = lambda ids: jnp.vdot(entities[ids[0]] * relations[ids[1]], entities[ids[2]])
    return lax.map(score, triples, batch_size=512)


FORMULAS: dict[str, Function] = {
    "cielab": partial(programs.cielab_in, jnp),
    "cielab: logarithms": partial(programs.cielab_by_logarithms_in, jnp),
    "swiglu-vjp": _swiglu_vjp,
    "swiglu-vjp: derived": partial(programs.swiglu_vjp_by, nn.sigmoid),
    "spectral-shape": partial(programs.spectral_shape_in, jnp),
    "spectral-shape: products": partial(programs.spectral_shape_by_products_in, jnp),
    "dice-vjp": _dice_vjp,
    "dice-vjp: derived": partial(programs.dice_vjp_in, jnp, nn.sigmoid),
    "shallow-water": lambda *fields: programs.water_step(_wrapped(fields)),
    "shallow-water: rolls": partial(programs.water_step_by_rolls_in, jnp),
    "block-dct": partial(programs.block_dct_in, jnp, COSINES),
    "block-dct: one product": partial(programs.block_dct_by_one_product_in, jnp, COSINES),
    "up-convolution": partial(programs.up_convolution_in, jnp, nn.relu),
    "volume-rendering": partial(programs.volume_rendering_in, jnp),
    "volume-rendering: sums": partial(programs.volume_rendering_by_sums_in, jnp),
    "volume-rendering: scan": _volume_rendering,
    "link-scores": partial(programs.link_scores_in, jnp, partial(jnp.take, axis=0, mode="clip")),
    "link-scores: blocks": _link_scores,
}
