"""What a leader and its partners gain and lose, in cycles, by sharing their tiles."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from vecdsl.analysis.estimates import Ends
from vecdsl.autoschedule.boxes import Box, Factors, length
from vecdsl.autoschedule.cpu.cores import Core, Layouts
from vecdsl.autoschedule.cpu.gains import (
    AHEAD_BYTES_PER_CYCLE,
    BYTES_PER_CYCLE,
    NEAR_BYTES_PER_CYCLE,
    NEST,
)
from vecdsl.autoschedule.cpu.partners import is_product, partner_core
from vecdsl.autoschedule.cpu.prefetches import MOST_AHEAD
from vecdsl.autoschedule.cpu.vectors import core_of
from vecdsl.autoschedule.model import Model
from vecdsl.lang.stages import Stage
from vecdsl.target import Machine

# The passes over a shared sum's results for each core, to clear, widen and add up its copies.
_PASSES_OVER_COPIES = 16
# Products that share tiles must save this share of their time.
_DOUBT = 0.05


class Products(NamedTuple):
    """Of the contractions that share tiles: their `times` alone, their `layouts` and `loss`."""

    times: dict[str, float]
    layouts: Layouts
    loss: float


def products_among(
    leader: Stage,
    core: Core,
    partners: Mapping[str, Factors],
    tiles: int,
    model: Model[Machine],
    layouts: Layouts,
) -> Products:
    times = {leader.name: core.time} if partners and core.is_contraction else {}
    wished, loss = {**core.wishes, **layouts}, 0.0
    for name, factors in partners.items():
        if is_product(stage := model.stages[name], factors, model):
            once = core_of(stage, model.whole(stage), model, {})
            tiled = partner_core(stage, factors, model, wished)
            times[name], wished = once.time, {**tiled.wishes, **wished}
            loss += max(tiles * (tiled.time + tiled.burden) - once.time - once.burden, 0)
            if any(each.var in factors for each in stage.ranges):
                passes = tiles + _PASSES_OVER_COPIES * model.target.cores
                loss += passes * model.size(name) / AHEAD_BYTES_PER_CYCLE
    return Products(times, wished if times else layouts, loss + _DOUBT * sum(times.values()))


def gain_of_sharing(partners: Set[str], boxes: Mapping[str, Box], model: Model[Machine]) -> float:
    """Partners find in cache what another stage has read, if the tile is small enough.

    In a smaller one still, they can fetch the next tile's part.
    """
    readers: dict[tuple[str, tuple[Ends, ...]], set[str]] = defaultdict(set)
    for name, box in boxes.items():
        for read in model.reads_by[name]:
            readers[read.source, tuple(model.footprint(read, box))].add(name)

    def size(source: str, ends: Sequence[Ends]) -> int:
        return model.dtype(source).itemsize * math.prod(map(length, ends))

    total, cache = sum(size(*part) for part in readers), model.target.l2_bytes
    made = boxes.keys() & {source for (source, _), names in readers.items() if names & partners}
    # Even a large tile is better than all of a producer that overflows the second cache.
    if total > cache / 2 and not any(model.size(name) > 2 * cache for name in made):
        return -math.inf
    shared: float = sum(
        size(source, model.ends(source)) * min(len(names) - 1, len(names & partners))
        for (source, _), names in readers.items()
    )
    shared *= min(cache / max(total, 1), 1)
    shared /= 1 + any(size(*part) > MOST_AHEAD for part in readers) / 2
    cycles = shared / BYTES_PER_CYCLE - NEST * len(partners)
    if total > model.target.l1_bytes:
        again = sum(model.size(part[0]) * (len(names) - 1) for part, names in readers.items())
        cycles -= min(again / NEAR_BYTES_PER_CYCLE, shared / BYTES_PER_CYCLE / 2)
    return cycles
