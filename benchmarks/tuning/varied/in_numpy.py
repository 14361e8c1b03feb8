"""Where SciPy, another arrangement or a block at a time may beat the program's own formula."""

from functools import partial

import numpy as np
from scipy import signal

from benchmarks.tuning.varied import programs
from benchmarks.tuning.varied.programs import WORKLOADS
from benchmarks.workload import Array, Function, as_tuple


def _by_blocks(formula: Function, rows: int, *arrays: Array) -> tuple[Array, ...]:
    """The first axis of every array is cut into blocks that stay in the cache."""
    count, results = len(arrays[0]), list[Array]()
    for first in range(0, count, rows):
        own = slice(first, first + rows)
        parts = as_tuple(formula(*(each[own] for each in arrays)))
        results = results or [np.empty((count, *x.shape[1:]), x.dtype) for x in parts]
        for result, part in zip(results, parts, strict=True):
            result[own] = part
    return tuple(results)


def _vibration(x: Array) -> tuple[Array, ...]:
    return programs.vibration_in(np, x, lambda a, b: np.vecdot(a, b) / x.shape[1])


def _density_vjp(*arrays: Array) -> tuple[Array, ...]:
    """With the examples adjacent in memory, NumPy's inner loops are long."""
    return WORKLOADS["density-loss-vjp"].formula(*map(np.asfortranarray, arrays))


def _perona_malik(image: Array) -> Array:
    wide, smooth = np.pad(image, 1, "edge"), np.empty_like(image)
    for i in range(0, len(image), 24):
        smooth[i : i + 24] = programs.perona_malik_by_fluxes(np.asarray, wide[i : i + 26])
    return smooth


def _dilated_convolution(x: Array, w: Array, bias: Array) -> tuple[Array, ...]:
    return _by_blocks(partial(WORKLOADS["dilated-convolution"].formula, w=w, bias=bias), 1, x)


FORMULAS: dict[str, Function] = {
    "neurons: blocks": partial(_by_blocks, partial(programs.neurons_by_exponentials_in, np), 2**14),
    "vibration: blocks": partial(_by_blocks, _vibration, 128),
    "density-loss-vjp: blocks": partial(_by_blocks, _density_vjp, 2048),
    "perona-malik: blocks": _perona_malik,
    "median: slices": partial(_by_blocks, WORKLOADS["median"].formula, 1),
    "biquad: lfilter": lambda x, b, a: signal.lfilter(b, a, x),
    "biquad: sosfilt": lambda x, b, a: signal.sosfilt(np.concatenate([b, a])[None], x),
    "dilated-convolution: sequences": _dilated_convolution,
}
