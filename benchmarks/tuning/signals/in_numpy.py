"""Where another arrangement, or a block at a time, may beat the program's own formula."""

from functools import partial

import numpy as np

from benchmarks.tuning.signals import programs
from benchmarks.tuning.signals.programs import RADIUS
from benchmarks.workload import Array, Function


def _in_blocks(formula: Function, rows: int, batched: int, *arrays: Array) -> Array:
    """Only the first `batched` arrays have the batch's axis."""
    block = lambda first: [each[first : first + rows] for each in arrays[:batched]]
    firsts = range(0, len(arrays[0]), rows)
    return np.concatenate([formula(*block(first), *arrays[batched:]) for first in firsts])


def _bilateral(image: Array) -> Array:
    padded, rows = np.pad(image, RADIUS, "edge"), 48
    strips = (padded[i : i + rows + 2 * RADIUS] for i in range(0, len(image), rows))
    return np.concatenate([programs.bilateral_in(np, strip) for strip in strips])


def _stereo(left: Array, right: Array) -> Array:
    return programs.stereo_by_keys(np, left.astype(np.int16), right.astype(np.int16), np.int32)


def _mixture(*arrays: Array) -> Array:
    """With the points last, NumPy's inner loops are long."""
    scores = programs.scores_by_products_in(np, *arrays).T.copy()
    e = np.exp(scores - scores.max(0))
    return (e / e.sum(0)).T.copy()


FORMULAS: dict[str, Function] = {
    "rotary: blocks": partial(_in_blocks, partial(programs.rotary_in, np), 1, 1),
    "bilateral: blocks": _bilateral,
    "stereo: keys": _stereo,
    "lennard-jones: axes": partial(programs.forces_by_axes_in, np),
    "mixture: products": partial(_in_blocks, _mixture, 4096, 1),
    "autocorrelation: blocks": partial(
        _in_blocks, partial(programs.autocorrelation_in, np), 256, 1
    ),
    "signed-distance: blocks": partial(
        _in_blocks, partial(programs.signed_distance_in, np), 1024, 2
    ),
}
