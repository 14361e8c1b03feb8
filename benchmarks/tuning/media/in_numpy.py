"""Where another arrangement, or a block at a time, may beat the program's own formula."""

from functools import partial

import numpy as np
from scipy import fft

from benchmarks.tuning.media import programs
from benchmarks.tuning.media.programs import COSINES, WORKLOADS
from benchmarks.workload import Array, Function, as_tuple


def _in_blocks(formula: Function, rows: int, batched: int, *arrays: Array) -> tuple[Array, ...]:
    """Only the first `batched` arrays have the batch's axis."""
    block = lambda first: [each[first : first + rows] for each in arrays[:batched]]
    firsts = range(0, len(arrays[0]), rows)
    parts = [as_tuple(formula(*block(first), *arrays[batched:])) for first in firsts]
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _dice_vjp(logits: Array, masks: Array, dy: Array) -> Array:
    out = np.empty_like(logits)
    for c in range(len(dy)):
        own = slice(c, c + 1)
        out[:, own] = WORKLOADS["dice-vjp"].formula(logits[:, own], masks[:, own], dy[own])
    return out


def _shallow_water(*fields: Array) -> tuple[Array, ...]:
    wide, after = [np.pad(each, 1, "wrap") for each in fields], tuple(map(np.empty_like, fields))
    for i in range(0, len(fields[0]), 32):
        parts = programs.water_step([each[i : i + 34] for each in wide])
        for whole, part in zip(after, parts, strict=True):
            whole[i : i + 32] = part
    return after


def _block_dct(image: Array, steps: Array) -> Array:
    return fft.dctn(programs.blocks_in(np, image), axes=(2, 3), norm="ortho", workers=-1) / steps


def _link_scores(entities: Array, relations: Array, triples: Array) -> tuple[Array, ...]:
    def scores(ids: Array) -> Array:
        moved = entities.take(ids[:, 0], 0)
        moved *= relations.take(ids[:, 1], 0)
        return np.einsum("nd,nd->n", moved, entities.take(ids[:, 2], 0))

    return _in_blocks(scores, 512, 1, triples)


FORMULAS: dict[str, Function] = {
    "cielab: blocks": partial(_in_blocks, WORKLOADS["cielab"].formula, 32, 1),
    "cielab: logarithms": partial(_in_blocks, partial(programs.cielab_by_logarithms_in, np), 32, 1),
    "swiglu-vjp: blocks": partial(_in_blocks, WORKLOADS["swiglu-vjp"].formula, 24, 3),
    "spectral-shape: products": partial(
        _in_blocks, partial(programs.spectral_shape_by_products_in, np), 512, 1
    ),
    "dice-vjp: classes": _dice_vjp,
    "shallow-water: blocks": _shallow_water,
    "block-dct: one product": partial(programs.block_dct_by_one_product_in, np, COSINES),
    "block-dct: scipy": _block_dct,
    "up-convolution: blocks": partial(_in_blocks, WORKLOADS["up-convolution"].formula, 1, 1),
    "volume-rendering: blocks": partial(_in_blocks, WORKLOADS["volume-rendering"].formula, 512, 3),
    "link-scores: blocks": _link_scores,
}
