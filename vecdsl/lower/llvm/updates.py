"""Write a scatter's update. Lanes that might share an element go one by one, so that all count."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from vecdsl.analysis.costs import cost_of
from vecdsl.lang.build import apply
from vecdsl.lang.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from vecdsl.lang.expr import walk
from vecdsl.lang.guards import is_all_data
from vecdsl.lower.llvm.abi import I1, I64, POINTER
from vecdsl.lower.llvm.expressions import Evaluation
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import across, lanes_of, opaque, shuffled, splat, widened
from vecdsl.lower.llvm.lanes import LaneReader, side_by_side
from vecdsl.lower.llvm.rows import in_rows
from vecdsl.lower.llvm.runs import RUN_LANES, Runs, has_runs
from vecdsl.lower.nests.combining import identity
from vecdsl.lower.statements import If, Update, own_expressions, variable

# The updates of a few lanes are written out. A loop over 32 at once can take twice as long.
_FEW_LANES, _LANES_AT_ONCE = 32, 8
_COMBINED_TYPES = (FLOAT32, FLOAT64, INT32, INT64)
# So many operations take about as long as a branch that is guessed wrong one time in four.
_MOST_WASTED_COST = 16


def cheap_updates_in(branch: If, frame: Frame) -> list[Update]:
    """The statements of a branch on data, if they are better run in vain than jumped over."""
    if frame.lanes or branch.otherwise or not is_all_data(branch.condition):
        return []
    body = in_rows(branch.then, frame)
    updates = [each for each in body if isinstance(each, Update)]
    own = {*walk(e for each in updates for e in own_expressions(each))} - {
        *walk([branch.condition])
    }
    is_cheap = sum(cost_of(each) for each in own if each.reads) <= _MOST_WASTED_COST
    return updates if is_cheap and len(updates) == len(body) else []


class Updater:
    def __init__(self, frame: Frame, update: Update, evaluation: Evaluation) -> None:
        self._frame, self._builder, self._update = frame, frame.builder, update
        self._evaluation, self._access = evaluation, evaluation.storer(update.target)
        self._values = [evaluation.value(each) for each in (update.value, *update.beside)]

    def write(self, seeks_runs: bool) -> None:
        builder, access, value = self._builder, self._access, self._values[0]
        if (count := access.short_run) and self._update.combiner != "set":
            self._in_pieces(count)
        elif access.lanes_are_apart:
            if self._update.combiner != "set":
                value = self._combined(self._evaluation.loader(self._update.target).load(), value)
            access.store(value)
        elif self._can_combine_lanes() and not self._frame.varies(self._update.target):
            place = access.address(self._evaluation.value(self._update.target.args[1]))
            self._one(place, side_by_side(builder, [*map(self._across_lanes, self._values)]))
        elif seeks_runs and self._can_combine_lanes() and not self._frame.lanes % RUN_LANES:
            offsets, _ = access.offsets()
            with builder.if_else(has_runs(builder, offsets)) as (in_runs, apart):
                with in_runs:
                    self._run_by_run(Runs(builder, offsets, self._frame.mask))
                with apart:
                    self._lane_by_lane()
        else:
            self._lane_by_lane()

    def _run_by_run(self, runs: Runs) -> None:
        values = [splat(self._builder, each, self._frame.lanes) for each in self._values]
        update = self._of_a_lane([runs.wholes(each, self._combined) for each in values])
        with self._frame.each_lane(runs.ends) as lane:
            update(lane)

    def _lane_by_lane(self) -> None:
        frame, builder, mask = self._frame, self._builder, self._frame.mask
        update = self._of_a_lane(self._values)
        if mask is None or frame.known_lanes:
            self._first_lanes(update, frame.known_lanes or frame.lanes or 1)
            return
        is_full = across(builder, "and", mask)
        with frame.only(is_full):
            self._first_lanes(update, frame.lanes)
        with frame.only(builder.not_(is_full)), frame.each_lane(mask) as lane:
            update(lane)

    def _of_a_lane(self, values: Sequence[ir.Value]) -> Callable[[ir.Value], None]:
        frame, access = self._frame, self._access
        offset, constant = access.offsets()
        first, offsets = access.address(I64(constant)), LaneReader(frame, [offset])
        rows = LaneReader(frame, [access.for_memory(each) for each in values])
        return lambda lane: self._one(access.address(offsets[lane], first), rows[lane])

    def _first_lanes(self, update: Callable[[ir.Value], None], count: int) -> None:
        """Many are read back in a loop, which is quicker than to take them out of registers."""
        builder, passes = self._builder, count // _LANES_AT_ONCE * (count > _FEW_LANES)
        if passes:
            with self._frame.counting(I64(0), I64(passes)) as (at, _):
                start = builder.mul(at, I64(_LANES_AT_ONCE))
                for lane in range(_LANES_AT_ONCE):
                    update(builder.add(start, I64(lane)))
        for lane in range(passes * _LANES_AT_ONCE, count):
            update(I64(lane))

    def write_if(self, condition: ir.Value) -> None:
        """For scalar code, with no branch: a point that does not count goes to a spare element."""
        builder, access = self._builder, self._access
        row = side_by_side(builder, [access.for_memory(each) for each in self._values])
        spare = self._frame.slot(row.type)
        self._frame.entry.store(ir.Constant(row.type, None), spare, align=1)
        real = access.address(access.offsets()[0])
        own, other = (builder.ptrtoint(each, I64) for each in (real, spare))
        # LLVM would find the select in this masking, and make a branch of it again.
        bits = opaque(builder, builder.sext(condition, I64))
        chosen = builder.add(other, builder.and_(builder.sub(own, other), bits))
        self._one(builder.inttoptr(chosen, POINTER), row)

    def _in_pieces(self, count: int) -> None:
        """A masked store would hold up the next load of the same row, or of its neighbour."""
        builder, access, first = self._builder, self._access, 0
        values = splat(builder, access.for_memory(self._values[0]), self._frame.lanes)
        for size in [1 << n for n in reversed(range(count.bit_length())) if count >> n & 1]:
            if size == 1:
                part = builder.extract_element(values, I64(first))
            else:
                part = shuffled(builder, values, range(first, first + size))
            self._one(access.address(I64(first), access.first_lane()), part)
            first += size

    def _can_combine_lanes(self) -> bool:
        is_plain = self._update.combiner != "set" and self._update.value.dtype in _COMBINED_TYPES
        return is_plain and self._frame.lanes > 1

    def _across_lanes(self, given: ir.Value) -> ir.Value:
        """The values of the lanes that are running, combined half with half."""
        frame, builder, lanes = self._frame, self._builder, self._frame.lanes
        nothing = identity(self._update.combiner, self._update.value.dtype)
        value, blank = (splat(builder, e, lanes) for e in (given, self._evaluation.value(nothing)))
        if frame.mask is not None:
            value = builder.select(frame.mask, value, blank)
        count = 1 << (lanes - 1).bit_length()
        value = shuffled(builder, value, [min(at, lanes) for at in range(count)], blank)
        while count := count // 2:
            halves = [shuffled(builder, value, range(at, at + count)) for at in (0, count)]
            value = self._combined(*halves)
        return builder.extract_element(value, I64(0))

    def _one(self, address: ir.Value, stored: ir.Value) -> None:
        access, result = self._access, self._held(stored)
        if self._update.combiner != "set":
            result = self._combined(self._held(access.read(address, lanes_of(stored))), result)
        access.write(access.for_memory(result), address)

    def _held(self, stored: ir.Value) -> ir.Value:
        is_bool = self._update.value.dtype == BOOL
        return self._builder.trunc(stored, widened(I1, lanes_of(stored))) if is_bool else stored

    def _combined(self, held: ir.Value, given: ir.Value) -> ir.Value:
        old, new = (variable(("update", role), self._update.value.dtype) for role in ("old", "new"))
        with self._frame.nested():
            self._frame.values[old], self._frame.values[new] = held, given
            return self._evaluation.value(apply(self._update.combiner, old, new))
