"""Where SciPy, or another arrangement, may beat the program's own formula."""

import numpy as np
from scipy import sparse

from benchmarks.tuning.applications import programs
from benchmarks.workload import Array, Function

BLOCK = 2**14


def _black_scholes(*arrays: Array) -> tuple[Array, Array]:
    """A block at a time, to stay in the cache."""
    call, put = np.empty_like(arrays[0]), np.empty_like(arrays[0])
    for first in range(0, len(call), BLOCK):
        own = slice(first, first + BLOCK)
        call[own], put[own] = programs.black_scholes_in(np, *(each[own] for each in arrays))
    return call, put


def _sparse_product(rows: Array, columns: Array, entries: Array, x: Array) -> Array:
    return sparse.coo_array((entries, (rows, columns)), (len(x), len(x))) @ x


FORMULAS: dict[str, Function] = {
    "black-scholes": _black_scholes,
    "sparse-product": _sparse_product,
    "projection: turned": lambda x, w, bias: np.maximum((w @ x.T).T + bias, 0),
}
