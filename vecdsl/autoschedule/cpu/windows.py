"""Cores for large windows, whose terms would each take a load of their own, and an unaligned one.

Terms are unrolled so that neighbouring results use the same vectors: those of the next rows, or of
the next vectors in a row.
"""

import math
from dataclasses import replace

from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.proposing import MOST_ROWS, Proposer
from vecdsl.autoschedule.cpu.reaches import Reacher, period_of
from vecdsl.autoschedule.cpu.timing import window_along
from vecdsl.autoschedule.model import Read
from vecdsl.autoschedule.traits import advancing, has_even_ranges
from vecdsl.lang.expr import Expr
from vecdsl.schedule.widths import MOST_LANES

# With more operations for each state, a term's load is hidden.
_MOST_OPERATIONS, _MOST_STATES = 2, 2
# A side of a window is unrolled whole, or else in pieces.
_LEAST_SIDE, _LONGEST_SIDE, _PIECE = 4, 8, 4
# The rows, by the vectors in each and by whether the side is longer than a piece.
_ROWS = {(1, False): 8, (1, True): 8, (2, False): 6, (2, True): 4}
# What a strip's weights cost, beside one vector of its results.
_BROADCASTING = 0.25
# So many vectors of results along a row, for a window of at least so many vectors.
_LEAST_VECTORS, _VECTORS, _LEAST_SPAN = 3, 8, 1.5
_LONG_WINDOW = 128


def sharing_loads(core: Core, own: Proposer, reacher: Reacher) -> Core | None:
    stage = own.stage
    is_plain = own.reduces and not (stage.step or advancing(stage))
    is_plain &= has_even_ranges(stage)
    states = own.state_registers
    is_cheap = own.timer.operations <= _MOST_OPERATIONS * states and states <= _MOST_STATES
    vector = core.vector
    is_elaborate = core.is_contraction or core.short or core.flat or core.packed_once
    if vector is None or vector not in own.axes or is_elaborate or not (is_plain and is_cheap):
        return None
    if any(
        reacher.is_apart(read) or _has_twin(read, own)
        for read in filter(reacher.moves, own.timer.hot)
    ):
        return None
    # A window's weights stay in cache, and strips would cut up its rows.
    core = replace(core, sweep=0, packed=(), sharing=(), copying=0)
    return _down_rows(core, own) or _along_a_row(core, vector, own)


def _has_twin(read: Read, own: Proposer) -> bool:
    """Whether another reduction takes the same window, and so can share its loads instead."""
    is_window = not any(map(read.variables.isdisjoint, (own.axes, own.ranges)))
    others = [each for each in own.model.reads_of[read.source] if each.host != read.host]
    return is_window and any(each.indices == read.indices for each in others)


def _down_rows(core: Core, own: Proposer) -> Core | None:
    rows = [var for var in own.axes if var is not core.vector and own.length(var) >= 2 * _PIECE]
    pairs = [(row, var) for row in rows for var in own.ranges if _slides(row, var, own)]
    is_shuffled = _is_shuffled(core, own)
    pairs = [(row, var) for row, var in pairs if own.length(var) >= _LEAST_SIDE - is_shuffled]
    if not pairs:
        return None
    row, var = pairs[-1]
    is_lone = core.unrolled.keys() == {var} and own.length(var) > _LONGEST_SIDE
    if not is_lone and not core.unrolled.keys().isdisjoint(own.ranges):
        return None
    side = own.length(var) if own.length(var) <= _LONGEST_SIDE else _PIECE
    # Half of the registers keep the loads for the next terms.
    room, extent = own.model.target.vector_registers // 2, own.extent(core)
    vectors = min((2, 1), key=lambda n: math.ceil(extent / own.native / n) * (n + _BROADCASTING))
    height = min(room // vectors // own.state_registers, _ROWS[vectors, side > _PIECE])
    if is_shuffled:
        most = min(room // own.state_registers, MOST_ROWS)
        vectors, height = 1, math.ceil(own.length(row) / math.ceil(own.length(row) / most))
    fitted = own.fitted(replace(core, lanes=own.native), vectors)
    return replace(fitted, unrolled={row: height, var: side})


def _is_shuffled(core: Core, own: Proposer) -> bool:
    """Whether small groups of lanes each share an element, as in a grouped convolution."""
    periods = [period_of(read, core.vector) for read in own.timer.hot if core.vector]
    return any(1 < period < own.native and not own.native % period for period in periods)


def _along_a_row(core: Core, vector: Expr, own: Proposer) -> Core | None:
    var, needed = own.ranges[-1], math.ceil(own.length(vector) / own.native)
    vectors = (
        math.ceil(needed / math.ceil(needed / _VECTORS))
        if own.is_whole(vector)
        else min(needed, _VECTORS)
    )
    lanes = min(vectors * own.native, MOST_LANES)
    is_long = (
        own.length(var) >= _LEAST_SPAN * own.native
        and own.length(vector) >= _LEAST_VECTORS * own.native
    )
    # One of several rows whose length is a guess may well be too short for so many lanes.
    is_long &= own.is_fixed(vector) or len(own.axes) == 1 or own.length(var) >= _LONG_WINDOW
    if not is_long or core.unrolled.keys() - {var} or not _slides(vector, var, own):
        return None
    return replace(core, lanes=lanes, unrolled={}, spacing=own.native)


def _slides(axis: Expr, var: Expr, own: Proposer) -> bool:
    """Whether the next term of some read is the same term of the next result."""
    pair = {var: 2}
    return own.is_fixed(var) and any(
        window_along(axis, read, pair, own.stage, own.model) > 1 for read in own.timer.hot
    )
