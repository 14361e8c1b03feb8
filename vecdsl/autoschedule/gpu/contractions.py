"""Tiles for a reduction whose terms read each element many times, as a matrix product does."""

import math
from dataclasses import dataclass
from itertools import permutations

from vecdsl.autoschedule.boxes import hull, length, tile_of
from vecdsl.autoschedule.directing import adds_floats
from vecdsl.autoschedule.gpu.traffic import SECTOR, Traffic, power_of_two
from vecdsl.autoschedule.model import Read
from vecdsl.autoschedule.traits import advancing, has_even_ranges
from vecdsl.lang.dtypes import widened
from vecdsl.lang.expr import Expr, walk
from vecdsl.lang.stages import Func, Reduce
from vecdsl.target import Gpu

# A float sum adds at most this many terms in a row. Longer ones need a second tile, in float64.
LONGEST_RUN = 4096
_SHORTEST_SIDE, _LONGEST_SIDE, _THREADS_PER_SIDE = 16, 128, 16
_DEPTH, _STATE_BYTES, _MOST_TERM_COST = 16, 256, 16
_MOST_CACHED_BYTES = 20 << 10
_LEAST_PER_PART = 256
_SIDES, _EACH, _DEPTHS = (16, 4, 8, 32), (1, 2, 4, 8, 16), (16, 4, 8, 32)


@dataclass(frozen=True)
class Side:
    """A block's tile along `var` has `threads`, each of which has `groups` of `lanes` elements."""

    var: Expr
    threads: int
    groups: int
    lanes: int = 1

    @property
    def length(self) -> int:
        return self.threads * self.groups * self.lanes


@dataclass(frozen=True)
class Contraction:
    """A block copies `cached` for `depth` terms at a time. `blocks` share each tile's terms."""

    rows: Side
    columns: Side
    ranges: list[Expr]
    depth: int
    blocks: int
    cached: list[str]


def contraction_for(traffic: Traffic) -> Contraction | None:
    sides = _sides(traffic)
    if sides is None:
        return None
    ranges = traffic.nearest_last(traffic.ranges)
    lengths, blocks = _tile(traffic, sides)
    each = [max(n // _THREADS_PER_SIDE, min(n // SECTOR, 4)) for n in lengths]
    while math.prod(each) > _most_elements(traffic, blocks):
        at = each.index(max(each))
        each[at], lengths[at] = each[at] // 2, min(lengths[at], each[at] // 2 * _THREADS_PER_SIDE)
    model, stage = traffic.model, traffic.stage
    for at, var in enumerate(sides):
        threads = model.unless_set(stage, f"threads {var.attr}", _SIDES, lengths[at] // each[at])
        each[at] = model.unless_set(stage, f"{var.attr} each", _EACH, each[at])
        lengths[at] = threads * each[at]
    lanes = math.gcd(each[1], _column_lanes(traffic, sides[1]))
    rows = Side(sides[0], lengths[0] // each[0], each[0])
    columns = Side(sides[1], lengths[1] // each[1], each[1] // lanes, lanes)
    depth = model.unless_set(stage, "depth", _DEPTHS, _DEPTH)
    if model.is_fixed(stage, ranges[-1]):
        depth = min(length(traffic.box[ranges[-1]]), depth)
    return Contraction(rows, columns, ranges, depth, blocks, _cached(traffic, rows, columns, depth))


def _sides(traffic: Traffic) -> tuple[Expr, Expr] | None:
    """Two axes, along each of which some read stays where it is while the other moves it."""
    stage = traffic.stage
    if not isinstance(stage, Func) or not isinstance(stage.reduction, Reduce):
        return None
    is_even = has_even_ranges(stage)
    is_cheap = traffic.model.cost(stage.name, True) <= _MOST_TERM_COST
    if not is_even or not is_cheap or traffic.terms < SECTOR or traffic.constant:
        return None
    moving = [v for r in traffic.reads if not (v := _variables(r)).isdisjoint(traffic.ranges)]
    long = [var for var in traffic.axes if length(traffic.box[var]) >= _SHORTEST_SIDE]
    pairs = [
        (a, b)
        for a, b in permutations(reversed(long), 2)
        if traffic.axes.index(a) < traffic.axes.index(b) and not {a, b} & {*advancing(stage)}
        if all(any(x in each and y not in each for each in moving) for x, y in ((a, b), (b, a)))
    ]
    return max(
        pairs,
        key=lambda pair: math.prod(min(length(traffic.box[v]), _LONGEST_SIDE) for v in pair),
        default=None,
    )


def _tile(traffic: Traffic, sides: tuple[Expr, Expr]) -> tuple[list[int], int]:
    """A tile's lengths, and how many blocks share its terms, so that every core has work."""
    model, stage = traffic.model, traffic.stage
    whole = [length(traffic.box[var]) for var in sides]
    lengths = [min(power_of_two(each), _LONGEST_SIDE) for each in whole]
    if not all(model.is_fixed(stage, var) for var in traffic.axes):
        return lengths, 1
    # Each part leaves a whole result to be gathered, which must be small beside what it read.
    is_known = all(model.is_fixed(stage, var) for var in traffic.ranges)
    parts = traffic.terms // max(_LEAST_PER_PART, 0 if is_known else 4 * min(whole))
    parts = 1 if traffic.is_stepped or parts < 4 else parts

    def tiles() -> int:
        cuts = [math.ceil(a / b) for a, b in zip(whole, lengths, strict=True)]
        return traffic.elements // math.prod(whole) * math.prod(cuts)

    while tiles() < model.target.cores and max(lengths) > _SHORTEST_SIDE * (4 if parts > 1 else 2):
        lengths[lengths.index(max(lengths))] //= 2
    return lengths, max(min(2 * model.target.cores // tiles(), parts), 1)


def _most_elements(traffic: Traffic, blocks: int) -> int:
    """That one thread can keep in its registers."""
    stage, model = traffic.stage, traffic.model
    assert isinstance(stage, Func)
    assert isinstance(stage.reduction, Reduce)
    terms = [term for part in stage.reduction.accumulators for term in part.terms]
    size = sum(max(widened(term.dtype).itemsize, 4) for term in terms)
    is_short = traffic.terms <= LONGEST_RUN * blocks
    is_short &= all(model.is_fixed(stage, var) for var in traffic.ranges)
    return max(_STATE_BYTES // size // (4 if adds_floats(stage) and not is_short else 1), 1)


def _column_lanes(traffic: Traffic, column: Expr) -> int:
    moving = [read for read in traffic.reads if column in _variables(read)]
    is_contiguous = all(column in read.indices[-1].variables for read in moving)
    return Gpu.vector_bytes // 4 if is_contiguous else 1


def _cached(traffic: Traffic, rows: Side, columns: Side, depth: int) -> list[str]:
    cuts = dict.fromkeys((*traffic.axes, *traffic.ranges, *advancing(traffic.stage)), 1)
    cuts |= {rows.var: rows.length, columns.var: columns.length}
    cuts[traffic.nearest_last(traffic.ranges)[-1]] = depth
    shared = [r for r in traffic.reads if not {rows.var, columns.var} <= _variables(r)]
    return cacheable(traffic, list(dict.fromkeys(read.source for read in shared)), cuts)


def cacheable(traffic: Traffic, sources: list[str], cuts: dict[Expr, int]) -> list[str]:
    """Those of `sources` of which a tile reads a small box."""
    model, tile, found = traffic.model, tile_of(traffic.box, cuts), []
    left = 2 * _MOST_CACHED_BYTES
    for source in sources:
        reads = [read for read in traffic.reads if read.source == source]
        is_stored = model.safe.domains[source].is_bounded and source not in model.per_read
        if not is_stored or not all(_is_affine(i) for read in reads for i in read.indices):
            continue
        count = math.prod(map(length, hull([model.footprint(read, tile) for read in reads])))
        size = count * model.element_bytes(source)
        if count > 1 and size <= min(_MOST_CACHED_BYTES, left):
            found.append(source)
            left -= size
    return found


def _variables(read: Read) -> set[Expr]:
    return {var for index in read.indices for var in index.variables}


def _is_affine(index: Expr) -> bool:
    def is_linear(node: Expr) -> bool:
        scales = node.op == "mul" and any(each.op == "const" for each in node.args)
        return scales or not node.variables or node.op in ("var", "add", "sub", "neg", "min", "max")

    return not index.reads and all(map(is_linear, walk([index])))
