"""Where working a block at a time, to stay in the cache, may beat the program's own formula."""

from functools import partial

import numpy as np

from benchmarks.tuning.assorted import programs
from benchmarks.workload import Array, Function


def _in_blocks(formula: Function, rows: int, batched: int, *arrays: Array) -> Array:
    """Only the first `batched` arrays have the batch's axis."""
    block = lambda first: [each[first : first + rows] for each in arrays[:batched]]
    firsts = range(0, len(arrays[0]), rows)
    return np.concatenate([formula(*block(first), *arrays[batched:]) for first in firsts])


def _kalman(motion: Array, covariance: Array, noise: Array) -> Array:
    """BLAS's path for small products is quickest with nothing transposed."""
    return motion @ covariance @ motion.mT.copy() + noise


FORMULAS: dict[str, Function] = {
    "haversine: blocks": partial(_in_blocks, partial(programs.haversine_in, np), 2**14, 4),
    "divergence: blocks": partial(_in_blocks, partial(programs.divergence_in, np), 512, 2),
    "perceptron: blocks": partial(_in_blocks, partial(programs.perceptron_in, np), 2048, 1),
    "kalman: blocks": partial(_in_blocks, _kalman, 256, 2),
    "power-iteration: blocks": partial(
        _in_blocks, partial(programs.power_iteration_by_products_in, np), 1024, 2
    ),
}
