"""The producers that are worth computing inside a stage's tiles."""

import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple, TypeAlias

from vecdsl.autoschedule.boxes import Box, Factors, length, tile_of
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.traits import is_shifted
from vecdsl.lang.expr import Expr, walk
from vecdsl.lang.stages import Stage
from vecdsl.target import Target

_MOST_MEMBERS = 48

# For each variable of a stage, the leader's cut variables that its part moves with.
_Follows: TypeAlias = Mapping[Expr, set[Expr]]


class Candidate(NamedTuple):
    """Each of the `tiles` would compute `box` of `stage`, which the tiles `cut` along some axes."""

    stage: Stage
    box: Box
    tiles: float
    cut: Set[Expr]


def members(
    model: Model[Target],
    cuts: Mapping[str, Factors],
    free: Set[str],
    gain_of: Callable[[Candidate], float],
) -> tuple[dict[str, Box], dict[str, float]]:
    """What a tile computes of each stage, readers first, and the gains of the producers.

    The first of `cuts` is the leader's, and the others are cut alike.
    """
    first, factors = next(iter(cuts.items()))
    leader, gains = model.stages[first], dict[str, float]()
    boxes = {name: tile_of(model.whole(model.stages[name]), cuts[name]) for name in cuts}
    tiles = math.prod(length(model.whole(leader)[v]) / length(boxes[first][v]) for v in factors)
    summing = {n for n in cuts if any(r.var in cuts[n] for r in model.stages[n].ranges)}
    unbounded = {var for var in factors if not model.is_fixed(leader, var)}
    follows = {n: {v: {cut} for v, cut in zip(cuts[n], factors, strict=False)} for n in cuts}
    pending, seen = [(-math.inf, name) for name in sorted(cuts)], set(cuts)
    while pending and len(gains) < _MOST_MEMBERS:
        _, name = heapq.heappop(pending)
        if name not in cuts:
            stage, reads = model.stages[name], [r for r in model.reads_of[name] if r.host != name]
            if any(r.host not in boxes or (r.host in summing and not r.in_terms) for r in reads):
                continue
            # What all tiles along a guessed length compute again could cost its square.
            follows[name] = _followed(stage, model.independent(stage), reads, follows)
            if unbounded.difference(*follows[name].values()):
                continue
            if model.evaluations(stage, model.whole(stage), False) < tiles:
                continue
            box, cut = model.needed(name, boxes), {v for v, by in follows[name].items() if by}
            box = {**box, **{v: model.whole(stage)[v] for v in _torn(stage, reads, follows)}}
            repeats = tiles * _wrapping(name, box, model)
            repeats *= min(sum(_share_of_tiles(r, boxes[r.host], model) for r in reads), 1)
            if (gain := gain_of(Candidate(stage, box, repeats, cut))) <= 0:
                continue
            boxes[name], gains[name] = box, gain
        for source in {read.source for read in model.reads_by[name]} & free - seen:
            seen.add(source)
            heapq.heappush(pending, (-model.positions[source], source))
    return boxes, gains


def _share_of_tiles(read: Read, tile: Box, model: Model[Target]) -> float:
    """Those that meet the source, which may be just one piece of a concatenation."""
    whole, share = model.whole(model.stages[read.host]), 1.0
    for index, ends in zip(read.indices, model.ends(read.source), strict=True):
        for var in [each for each in read.in_guard if is_shifted(index, each)]:
            share *= min((length(ends) + length(tile[var]) - 1) / length(whole[var]), 1)
    return share


def _wrapping(name: str, box: Box, model: Model[Target]) -> int:
    """The tiles at both ends of an axis that wraps need all of it, which triples the work.

    A remainder beside a quotient is a reshape, and no wrap.
    """
    stage, axes = model.stages[name], set[Expr]()
    for read in model.reads_of[name]:
        ops = [{each.op for each in walk([index]) if each.variables} for index in read.indices]
        if not any("floordiv" in each for each in ops):
            axes |= {axis.var for axis, own in zip(stage.axes, ops, strict=True) if "mod" in own}
    return math.prod(3 for var in axes if 2 * length(box[var]) < length(model.whole(stage)[var]))


def _followed(
    stage: Stage,
    independent: Sequence[Expr],
    reads: Sequence[Read],
    follows: Mapping[str, _Follows],
) -> dict[Expr, set[Expr]]:
    found = {
        axis.var: set.intersection(*[_moved(r.indices[at], follows[r.host]) for r in reads])
        for at, axis in enumerate(stage.axes)
        if axis.var in independent
    }
    return found | {r.var: _moved(r.start, found) & _moved(r.stop, found) for r in stage.ranges}


def _torn(stage: Stage, reads: Sequence[Read], follows: Mapping[str, _Follows]) -> Iterator[Expr]:
    """Axes that are read at places which only the middle tile has together, as in `x @ x.T`."""
    for at, axis in enumerate(stage.axes):
        cuts = [each for r in reads if (each := _moved(r.indices[at], follows[r.host]))]
        if cuts and not set.intersection(*cuts):
            yield axis.var


def _moved(index: Expr, by: _Follows) -> set[Expr]:
    return {cut for v in index.variables if not index.reads for cut in by.get(v, ())}
