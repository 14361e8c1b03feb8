"""A workload in a library that keeps arrays of its own, and may return before it is done."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workload import Array, Function


class Runner(NamedTuple):
    """`function` takes what `upload` gives. `wait` takes its latest result, and finishes all."""

    function: Function
    upload: Callable[[Array], Any] = np.asarray
    download: Callable[[Any], Array] = np.asarray
    wait: Callable[[Any], object] = lambda _: None
