"""Where another arrangement, or a block at a time, may beat the program's own formula."""

from functools import partial

import numpy as np

from benchmarks.tuning.sciences import programs
from benchmarks.workload import Array, Function


def _in_blocks(formula: Function, rows: int, batched: int, *arrays: Array) -> Array:
    """Only the first `batched` arrays have the batch's axis."""
    block = lambda first: [each[first : first + rows] for each in arrays[:batched]]
    firsts = range(0, len(arrays[0]), rows)
    return np.concatenate([formula(*block(first), *arrays[batched:]) for first in firsts])


def _nv12(luma: Array, chroma: Array) -> Array:
    strip = lambda i: programs.nv12_in(np, np.astype, luma[2 * i : 2 * i + 32], chroma[i : i + 16])
    return np.concatenate([strip(i) for i in range(0, len(chroma), 16)])


def _peaks_vjp(*arrays: Array) -> tuple[Array, ...]:
    *lines, grid, dy = arrays
    block = lambda h, c, w, dy: np.stack(programs.peaks_vjp_in(np, h, c, w, grid, dy), 1)
    gradients = _in_blocks(block, 32, 4, *lines, dy)
    return tuple(gradients[:, k].copy() for k in range(3))


def _crps(members: Array, observed: Array) -> Array:
    """In order, each member's share of the spread depends only on its rank."""
    n = members.shape[1]
    ranks = np.arange(1 - n, n, 2, dtype=members.dtype) / (n * n)
    return np.einsum("ij->i", abs(members - observed[:, None])) / n - np.sort(members) @ ranks


FORMULAS: dict[str, Function] = {
    "nv12: blocks": _nv12,
    "spectral-laplacian: blocks": partial(_in_blocks, programs.spectral_laplacian, 64, 2),
    "peaks-vjp: blocks": _peaks_vjp,
    "crps: sorted": partial(_in_blocks, _crps, 4096, 2),
    "log-mel: blocks": partial(_in_blocks, partial(programs.log_mel_in, np), 256, 2),
}
