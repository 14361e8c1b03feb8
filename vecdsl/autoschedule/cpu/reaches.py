"""What it costs the lanes of one vector to reach their elements of a read."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vecdsl.autoschedule.boxes import length
from vecdsl.autoschedule.cpu.cores import Layouts
from vecdsl.autoschedule.model import Model, Read, period_in, standing_in, stepped
from vecdsl.autoschedule.traits import advancing, is_shifted
from vecdsl.lang.expr import ZERO, Expr
from vecdsl.lang.stages import Func
from vecdsl.lower.flatten import LONGEST_UNPADDED_BYTES
from vecdsl.lower.gathering import MOST_COLUMNS
from vecdsl.lower.llvm.offsets import LANES_PER_PIECE, pieces
from vecdsl.lower.turning import LONGEST_DENSE_ROW, LONGEST_SHUFFLED_STRIDE
from vecdsl.schedule.widths import natural_lanes
from vecdsl.target import WORD, Machine

GATHER_PER_LANE, _SHIFTING = 2.5, 4
# Memory is slower when many rows are read at once.
_FAR_ROWS = 1.5
# To store a turned copy and load it again costs about as much as turning it once more.
LEAST_TURNERS, _LARGEST_ITEM = 3, 1024


class Reach(NamedTuple):
    """Loads and shuffles use different parts of a core, so they overlap."""

    loads: float = 1
    shuffles: float = 0

    def times(self, count: float) -> "Reach":
        return Reach(count * self.loads, count * self.shuffles)


class Item(NamedTuple):
    """A small vector or matrix in each lane. One `reach` serves all the reads at its `place`."""

    place: object
    reach: Reach


class Reacher:
    """For `lanes` along `vector`, and along the `short` axis if there is one.

    `wishes` gathers the layouts that suit those lanes, for the temporaries that have none yet.
    """

    def __init__(
        self,
        model: Model[Machine],
        layouts: Layouts,
        vector: Expr,
        lanes: int,
        short: Mapping[Expr, int],
        reads: Sequence[Read],
    ) -> None:
        self._model, self._vector, self._lanes, self._short = model, vector, lanes, short
        self._layouts, self.wishes = layouts, dict[str, int]()
        self._neighbours = Counter(map(_row_of, reads))
        for read in reads:
            moving = [at for at, index in enumerate(read.indices) if self._moves(index)]
            if moving and read.source not in layouts and is_pliable(read.source, model):
                axis = moving[0] if len(moving) == 1 and not short else len(read.indices) - 1
                self.wishes.setdefault(read.source, axis)

    def moves(self, read: Read) -> bool:
        return self._vector in read.variables or not read.variables.isdisjoint(self._short)

    def stride(self, read: Read, var: Expr) -> float:
        unit = self._layouts.get(read.source, self.wishes.get(read.source))
        return self._model.stride_in(read, var, unit)

    def is_apart(self, read: Read) -> bool:
        return not self._short and self.stride(read, self._vector) > 1

    def column(self, read: Read, variables: Sequence[Expr]) -> Expr | None:
        """Which of `variables` to unroll, so that a read whose lanes are apart can be turned."""
        if not self.is_apart(read) or self.stride(read, self._vector) == math.inf:
            return None
        return next((var for var in variables if self.stride(read, var) == 1), None)

    def reach(self, read: Read, unrolled: Mapping[Expr, int]) -> Reach:
        if not self.moves(read):
            return Reach()
        stride = self.stride(read, self._vector)
        if self._short:
            ((var, count),) = self._short.items()
            inner = self.stride(read, var)
            if self._lanes // math.gcd(self._lanes, count) % period_of(read, self._vector):
                # Each vector would start at another place in the period.
                return self._window(read, math.inf)
            is_run = (inner, stride) == (1, count) or (stride == 0 and inner < math.inf)
            pitch = stride / count + inner * count / self._lanes
            return Reach() if is_run else self._window(read, pitch)
        if stride <= 1:
            return Reach()
        column, beside = self.column(read, list(unrolled)), self._neighbours[_row_of(read)]
        spanned = math.prod(n for var, n in unrolled.items() if 0 < self.stride(read, var) < stride)
        is_item = len(unrolled) > 1 and not read.in_terms
        if is_item and stride <= min(spanned * beside, LONGEST_DENSE_ROW):
            return self._turned(read, stride, int(stride))
        if column is None and stride == math.inf:
            alone = self._window(read, stride)
            return Reach(0, alone.shuffles / math.sqrt(min(beside, MOST_COLUMNS)))
        if column is None:
            return self._turned(read, stride, beside)
        turned, machine = self._turned(read, stride, unrolled[column]), self._model.target
        if (turners := self._model.remembered(_turners)[read.source]) >= LEAST_TURNERS:
            return Reach(1 + turned.loads / turners, turned.shuffles / turners)
        is_far = stride > LONGEST_DENSE_ROW and self._model.size(read.source) > machine.l2_bytes
        return Reach(*[each * (_FAR_ROWS if is_far else 1) for each in turned])

    def in_step(self, read: Read, lanes: int) -> Reach | None:
        """For indices with quotients or remainders, if they are the same in each run of `lanes`."""
        model, vector = self._model, self._vector
        period = period_of(read, vector)
        if self._short or period < 2 or (lanes % period and period % lanes):
            return None
        unit = self._layouts.get(read.source, self.wishes.get(read.source))
        count = min(self._lanes, lanes)
        loads = len(pieces(model.remembered(Model.places, read, vector, count, unit), count))
        return Reach(loads, loads) if loads * LANES_PER_PIECE <= count else None

    def item(self, read: Read, unrolled: Mapping[Expr, int]) -> Item | None:
        """The item that `read` takes a part of, if each of its copies takes a fixed one."""
        model, stride = self._model, self.stride(read, self._vector)
        if self._short or stride <= 1 or (read.is_guarded and stride < math.inf):
            return None
        count = 1 + max(at for at, index in enumerate(read.indices) if self._moves(index))
        place, inside = read.indices[:count], read.indices[count:]
        size = math.prod(map(length, model.ends(read.source)[count:]))
        whole = model.whole(model.stages[read.host])
        fixed = {var for var, n in unrolled.items() if n == length(whole[var])}
        if not 1 < size <= LONGEST_DENSE_ROW or any(i.reads or i.variables - fixed for i in inside):
            return None
        if any(not index.variables.isdisjoint(unrolled) for index in place):
            return None
        if stride == math.inf:
            rows = size / math.sqrt(min(size, MOST_COLUMNS))
            return Item((read.source, place), self._window(read, stride).times(rows))
        is_dense = stride == size and read.source != read.host
        return (
            Item((read.source, place), self._turned(read, size, size).times(size))
            if is_dense
            else None
        )

    def _turned(self, read: Read, stride: float, columns: int) -> Reach:
        if stride <= min(columns, LONGEST_DENSE_ROW):
            return Reach(1, min(math.log2(self._lanes), math.ceil(math.log2(stride)) + 1))
        if stride <= LONGEST_SHUFFLED_STRIDE or columns < 2:
            return self._window(read, stride)
        columns = min(columns, self._lanes)
        pitch = 1 << (columns - 1).bit_length()
        pieces = self._lanes * columns.bit_count()
        return Reach(pieces / columns, (pieces - pitch + pitch * math.log2(pitch)) / columns)

    def _window(self, read: Read, stride: float) -> Reach:
        if stride <= LONGEST_SHUFFLED_STRIDE:
            return Reach(math.ceil(stride), math.ceil(stride))
        model, name = self._model, read.source
        is_in_a_row = stride == math.inf and not any(map(self._moves, read.indices[:-1]))
        size = model.dtype(name).itemsize
        count = math.prod(map(length, model.ends(name)[-1 if is_in_a_row else 0 :]))
        if model.is_known(name) and model.target.permutes(count, size):
            # Narrow elements are looked up in words, and then shifted.
            width = model.target.vector_bytes
            each = math.ceil(count * size / width) + 1 + _SHIFTING * (size < WORD)
            return Reach(0, each * self._lanes * max(size, WORD) / width)
        return Reach(0, GATHER_PER_LANE * self._lanes)

    def _moves(self, index: Expr) -> bool:
        return self._vector in index.variables or not index.variables.isdisjoint(self._short)


def _turners(model: Model[Machine]) -> Counter[str]:
    """For each argument of small items, how many stages read it alike and could share a copy."""
    found = Counter[str]()
    for name in model.inputs:
        reads, item = model.reads_of[name], math.prod(map(length, model.ends(name)[1:]))
        is_alike = len({read.indices for read in reads}) == 1
        found[name] = len(reads) * (is_alike and item <= _LARGEST_ITEM)
    return found


def period_of(read: Read, var: Expr) -> int:
    return 1 if any(index.reads for index in read.indices) else period_in(read.indices, var)


def _row_of(read: Read) -> object:
    """What reads of a few adjacent elements have in common. They are loaded together."""
    *row, last = read.indices or (ZERO,)
    if last.op == "const":
        return read.source, *row
    return read.source, *row, last.args[0] if last.reads and last.op in ("add", "sub") else last


def is_pliable(name: str, model: Model[Machine]) -> bool:
    """Whether its readers may choose the layout of a stage's buffer."""
    stage = model.stages.get(name)
    is_plain = (
        isinstance(stage, Func) and len(stage.axes) > 1 and name not in model.remembered(stepped)
    )
    return is_plain and name not in model.outputs and name not in model.per_read


def natural_axis(name: str, model: Model[Machine]) -> int:
    """A temporary's last axis, unless a recurrence steps along it and has lanes along another."""
    stage, axis = model.stages[name], model.unit_axis(name, None)
    if stage.axes[axis].var not in advancing(stage) or stage.ranges:
        return axis
    whole, lanes = model.whole(stage), natural_lanes(stage, model.target)
    free = [var for var in model.independent(stage) if length(whole[var]) >= lanes]
    return [each.var for each in stage.axes].index(free[-1]) if free else axis


def runs_on(read: Read, outer: Expr, inner: Expr, model: Model[Machine], layouts: Layouts) -> bool:
    """Whether `read` moves with neither, or goes on from the end of `inner` into the next row."""
    if read.variables.isdisjoint((outer, inner)):
        return True
    host, rank = model.stages[read.host], len(read.indices)
    moving = [index for index in read.indices if not index.variables.isdisjoint((outer, inner))]
    is_plain = len(moving) == 2 and is_shifted(moving[0], outer) and moving[1] is inner
    is_plain &= read.in_guard.isdisjoint((outer, inner))
    if not is_plain or layouts.get(read.source, rank - 1) != rank - 1:
        return False
    count, row = length(model.whole(host)[inner]), length(model.ends(read.source)[-1])
    is_argument = read.source not in model.stages or read.source in model.outputs
    is_padded = not is_argument and row * model.dtype(read.source).itemsize > LONGEST_UNPADDED_BYTES
    steps = [model.stride_in(read, var, None) for var in (outer, inner)]
    return not is_padded and steps[0] == count * steps[1] and steps[1] < 1 << 20


def always_runs_on(read: Read, outer: Expr, inner: Expr, model: Model[Machine]) -> bool:
    """The same at any length of `inner`. Only an argument's rows are sure to have no padding."""
    if read.variables.isdisjoint((outer, inner)):
        return True
    moving = [at for at, i in enumerate(read.indices) if not i.variables.isdisjoint((outer, inner))]
    if read.is_guarded or [read.indices[at] for at in moving] != [outer, inner]:
        return False
    row, loop = model.safe.domains[read.source].spans[moving[1]], model.span(read.host, inner)
    same = model.remembered(standing_in)
    stops = {each.stop and same.get(each.stop, each.stop) for each in (row, loop)}
    is_whole = row.start is loop.start is ZERO and len(stops) == 1
    return is_whole and moving[1] == moving[0] + 1 and model.is_dense(read.source)
