"""Where a call's arrays lie within their pages, which can matter more than the schedule does.

A load waits for an earlier store whose address ends in the same 12 bits, and a vector across two
cache lines costs two loads. Each process has its own luck, so a gain counts only if it is there
wherever the arrays lie.
"""

import itertools
import random
from collections.abc import Iterator

from vecdsl.lower.flatten import CACHE_LINE

PAGE = 4096
KINDS = 3
_MALLOC_ALIGNMENT = 16


def addresses(number: int, result: int) -> Iterator[int]:
    """For each argument of a call whose result lies at `result`. Numbers take the kinds in turn.

    They are: as in fresh pages, where NumPy's arrays start just before our results do, unless
    those start on a page; anywhere that `malloc` may put them; and on cache lines, as TensorFlow's.
    """
    if number % KINDS == 0:
        line = max(result % PAGE // CACHE_LINE - 1, 0)
        return itertools.repeat(line * CACHE_LINE + _MALLOC_ALIGNMENT)
    return scattered(number, _MALLOC_ALIGNMENT if number % KINDS == 1 else CACHE_LINE)


def scattered(seed: int, alignment: int = _MALLOC_ALIGNMENT) -> Iterator[int]:
    rng = random.Random(seed)
    return (rng.randrange(0, PAGE, alignment) for _ in itertools.count())
