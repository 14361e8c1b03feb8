"""Where SciPy may beat the program's own formula."""

import numpy as np
from scipy import sparse

from benchmarks.tuning.statistics.programs import SEGMENTS
from benchmarks.workload import Array, Function


def _segment_sum(rows: Array, ids: Array) -> Array:
    entries = np.ones(len(ids), rows.dtype), ids, np.arange(len(ids) + 1)
    return sparse.csc_array(entries, (SEGMENTS, len(ids))) @ rows


FORMULAS: dict[str, Function] = {"segment-sum": _segment_sum}
