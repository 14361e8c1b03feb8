"""An order in which things can be computed."""

import heapq
from collections.abc import Iterable


def producers_first(count: int, reads: Iterable[tuple[int, int]]) -> list[int]:
    """The numbers below `count`, rising, except that each waits for those that it reads.

    `reads` are pairs of a reader and its source. Those that wait for a cycle are left out.
    """
    readers: list[list[int]] = [[] for _ in range(count)]
    waiting = [0] * count
    for reader, source in reads:
        readers[source].append(reader)
        waiting[reader] += 1
    ready, order = [at for at in range(count) if not waiting[at]], []
    while ready:
        order.append(heapq.heappop(ready))
        for reader in readers[order[-1]]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    return order
