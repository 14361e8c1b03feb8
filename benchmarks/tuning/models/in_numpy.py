"""Where another arrangement, or a block at a time, may beat the program's own formula."""

from functools import partial

import numpy as np

from benchmarks.tuning.models import programs
from benchmarks.tuning.models.programs import REACH, WORKLOADS
from benchmarks.workload import Array, Function


def _in_blocks(formula: Function, rows: int, batched: int, *arrays: Array) -> Array:
    """Only the first `batched` arrays have the batch's axis."""
    block = lambda first: [each[first : first + rows] for each in arrays[:batched]]
    firsts = range(0, len(arrays[0]), rows)
    return np.concatenate([formula(*block(first), *arrays[batched:]) for first in firsts])


def _snake_vjp(x: Array, alpha: Array, dy: Array) -> tuple[Array, Array]:
    dx, d_alpha = np.empty_like(x), np.zeros_like(alpha)
    for first in range(0, x.shape[1], 128):
        own = np.s_[:, first : first + 128]
        dx[own], share = programs.snake_vjp_in(np, x[own], alpha, dy[own])
        d_alpha += share
    return dx, d_alpha


def _acoustic_wave(now: Array, before: Array, courant: Array) -> Array:
    wide, after = np.pad(now, REACH), np.empty_like(now)
    for i in range(0, len(now), 2):
        own = slice(i, i + 2)
        after[own] = programs.leapfrog(wide[i : i + 2 + 2 * REACH], before[own], courant[own])
    return after


def _demosaic(raw: Array) -> Array:
    wide, rgb = np.pad(raw, 1, "reflect"), np.empty((*raw.shape, 3), raw.dtype)
    for i in range(0, len(raw), 32):
        rgb[i : i + 32] = programs.demosaic_in(np, wide[i : i + 34])
    return rgb


FORMULAS: dict[str, Function] = {
    "box-overlaps: blocks": partial(_in_blocks, WORKLOADS["box-overlaps"].formula, 128, 1),
    "detrend: products": partial(programs.detrend_by_products_in, np),
    "snake-vjp: blocks": _snake_vjp,
    "keypoints-vjp: blocks": partial(_in_blocks, WORKLOADS["keypoints-vjp"].formula, 1, 3),
    "acoustic-wave: blocks": _acoustic_wave,
    "demosaic: blocks": _demosaic,
    "skinning: blocks": partial(_in_blocks, WORKLOADS["skinning"].formula, 2048, 3),
    "linear-attention: blocks": partial(_in_blocks, WORKLOADS["linear-attention"].formula, 1, 3),
}
