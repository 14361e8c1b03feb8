"""Load the lanes of an access in the quickest way that touches nothing it should not."""

from llvmlite import ir

from vecdsl.lang.build import all_of, conjuncts
from vecdsl.lang.dtypes import BOOL, is_float
from vecdsl.lang.expr import TRUE, ZERO, Expr
from vecdsl.lower.filling import ends_a_tile
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm.abi import I8, I32, I64, POINTER
from vecdsl.lower.llvm.instructions import (
    any_lane,
    fenced,
    fenced_mask,
    integers,
    intrinsic,
    lanes_of,
    like,
    shuffled,
    splat,
)
from vecdsl.lower.llvm.lanes import LaneReader, copy_running_lanes
from vecdsl.lower.llvm.memory import Access, zero
from vecdsl.lower.llvm.nearby import from_a_window
from vecdsl.lower.llvm.offsets import LANES_PER_PIECE, less_a_constant, pieces
from vecdsl.lower.llvm.tables import looked_up
from vecdsl.target import WORD

# Fewer lanes are read one by one as quickly as a table is permuted.
_LEAST_FOR_A_TABLE = 8


class Loader(Access):
    @property
    def is_table(self) -> bool:
        """Whether scattered lanes can find all of the buffer, or of their row, in registers."""
        frame, (_, _, count) = self._frame, self._table
        is_steady = self._load.attr not in frame.stored and frame.lanes >= _LEAST_FOR_A_TABLE
        return is_steady and frame.machine.permutes(count, self._load.dtype.itemsize)

    @property
    def _table(self) -> tuple[Expr, Expr, int]:
        """The start of their row or else of the buffer, the lanes' places in it, and its length."""
        offset = self._offset
        row, column = offset.args if offset.op == "add" else (ZERO, offset)
        is_safe = self._load.args[0] is TRUE or self._memory.count
        if column.op == "column" and is_safe and not self._frame.varies(row):
            return row, column, column.attr
        return ZERO, offset, self._memory.count or 0

    def load(self) -> ir.Value:
        predicate = None if self._load.args[0] is TRUE else self._value(self._load.args[0])
        if not self._frame.varies(self._offset):
            found = self._load_one(predicate)
        elif self._is_private:
            found = self._zero_unless(predicate, self._load_window([*range(self._frame.lanes)]))
        else:
            found = self._load_lanes(self._mask(predicate))
            # For AVX-512, LLVM 22 moves arithmetic on repeated bytes ahead of their shuffle, and
            # then never finishes with the vector that is half undefined.
            is_repeated = self._pattern is not None and not self.lanes_are_apart
            if is_repeated and self._type == I8 and self._frame.machine.has_avx512:
                found = fenced(self._builder, found, 1)
        if self._load.dtype == BOOL:
            return self._builder.icmp_unsigned("!=", found, ir.Constant(found.type, None))
        return found

    def _load_one(self, predicate: ir.Value | None) -> ir.Value:
        builder, address = self._builder, self.address(self._value(self._offset))
        is_safe = self._offset.op == "const" and 0 <= self._offset.attr < self._memory.private
        if predicate is None or is_safe:
            return self._zero_unless(predicate, self.read(address))
        wanted = (
            any_lane(builder, self._frame.masked(predicate)) if lanes_of(predicate) else predicate
        )
        found = self.read(builder.select(wanted, address, zero(builder.module)))
        return self._zero_unless(predicate, found) if lanes_of(predicate) else found

    def _load_lanes(self, mask: ir.Value | None) -> ir.Value:
        pattern, frame = self._pattern, self._frame
        if pattern is not None and mask is None and self._is_clustered(pattern):
            return self._load_window(pattern)
        if pattern is not None and mask is not None:
            can_mask = self._can_mask_window(pattern, mask is frame.prefix)
            has_one = can_mask and frame.machine.masks_loads(self._load.dtype.itemsize)
            # What was just stored in pieces is quickly read back only in the same pieces.
            is_plain = not has_one or self._load.attr in frame.stored
            if is_plain and (first := self._first_lanes(mask)) and self._is_short(first):
                return self._load_window(first)
            if not has_one and self._is_short(pattern) and self._memory.elements is not None:
                return self._load_inside(pattern, mask)
            if can_mask:
                return self._load_masked(pattern, mask)
        return self._gather(mask)

    def _gather(self, mask: ir.Value | None) -> ir.Value:
        builder, frame = self._builder, self._frame
        if self.is_table:
            (start, place, count), size = self._table, self._load.dtype.itemsize
            rest, constant = less_a_constant(place, True)
            offsets = splat(builder, self._value(rest), frame.lanes)
            places = builder.add(offsets, like(offsets, constant))
            first = self._value(start)
            if start is not ZERO and self._load.args[0] is not TRUE:
                # The guard may be all that keeps the row inside the buffer.
                last = builder.sub(self._memory.elements, I64(count))
                first = builder.select(builder.icmp_unsigned("<", first, last), first, last)
            table = self.address(first)
            return self._zero_unless(mask, looked_up(frame, table, count, self._type, size, places))
        if self._pattern is not None:
            return self._one_by_one(mask)
        (found,) = from_a_window(
            frame, self, self._load, [0], mask, lambda: [self._one_by_one(mask)]
        )
        return self._zero_unless(mask, found)

    def _one_by_one(self, mask: ir.Value | None) -> ir.Value:
        builder, frame = self._builder, self._frame
        vector = ir.VectorType(self._type, frame.lanes)
        if frame.machine.has_masked_memory and self._load.dtype.itemsize >= WORD:
            places, size = self._addresses(), I32(self._load.dtype.itemsize)
            args = [places, size, self._all(mask), ir.Constant(vector, None)]
            return self._tagged(
                intrinsic(builder, "masked.gather", vector, args, [vector, places.type])
            )
        found = ir.Constant(vector, None)
        for lane, address in enumerate(self._each_address(mask)):
            found = builder.insert_element(found, self.read(address), I32(lane), "gathered")
        return self._zero_unless(mask, found)

    def _load_masked(self, pattern: list[int], mask: ir.Value) -> ir.Value:
        builder, spread = self._builder, self._spread(pattern)
        vector, wanted = ir.VectorType(self._type, len(spread)), shuffled(builder, mask, spread)
        start, size = self._window_start(pattern), I32(self._load.dtype.itemsize)
        is_constant = mask is self._frame.prefix and self._frame.prefix_length is not None
        if self._frame.machine.is_narrow_x86 and not is_constant:
            wanted = fenced_mask(builder, wanted, self._load.dtype.itemsize)
        # Even with no lane wanted, an x86 takes hundreds of cycles over a page not yet touched.
        # So a load that indices rule out, or whose lanes all fail alike, is aimed at a constant.
        guard = [each for each in conjuncts(self._load.args[0]) if not ends_a_tile(each)]
        if any(self._frame.varies(each) and not each.reads for each in guard):
            start = builder.select(any_lane(builder, mask), start, zero(builder.module))
        elif common := [each for each in guard if not self._frame.varies(each)]:
            start = builder.select(self._value(all_of(common)), start, zero(builder.module))
        args = [start, size, wanted, ir.Constant(vector, None)]
        found = self._tagged(intrinsic(builder, "masked.load", vector, args, [vector, POINTER]))
        return shuffled(builder, found, [each - min(pattern) for each in pattern])

    def _load_inside(self, pattern: list[int], mask: ir.Value) -> ir.Value:
        """With no masked load to hand, all lanes are read, unless one lies outside the buffer."""
        frame, builder, base = self._frame, self._builder, self._value(self._base)
        ends = [builder.add(base, I64(end(pattern))) for end in (min, max)]
        is_inside = builder.and_(
            *[builder.icmp_unsigned("<", end, self._memory.elements) for end in ends]
        )
        vector = ir.VectorType(self._type, frame.lanes)
        slot, start = frame.slot(vector, CACHE_LINE), self.address(base)
        with builder.if_else(is_inside, likely=True) as (inside, outside):
            with inside, frame.nested():
                whole, first = self._load_window(pattern), builder.block
            with outside:
                builder.store(ir.Constant(vector, None), slot)
                if self._is_cut_short(mask):
                    copy_running_lanes(frame, start, slot, self._load.dtype)
                else:
                    places = LaneReader(frame, [integers(pattern)])
                    with frame.each_lane(mask) as lane:
                        one = self.read(self.address(places[lane], start))
                        builder.store(one, self.address(lane, slot))
                some, second = builder.load(slot, typ=vector), builder.block
        found = builder.phi(vector)
        found.add_incoming(whole, first)
        found.add_incoming(some, second)
        # What idle lanes hold does not matter, unless it is a denormal, which may be slow.
        is_harmless = self._load.args[0] is TRUE and not is_float(self._load.dtype)
        return found if is_harmless else self._zero_unless(mask, found)

    def _is_clustered(self, pattern: list[int]) -> bool:
        """Lanes may also take turns between a few runs, however far apart those are."""
        lanes = len(pattern)
        return self._is_short(pattern) or len(pieces(pattern, lanes)) * LANES_PER_PIECE <= lanes

    def _mask(self, predicate: ir.Value | None) -> ir.Value | None:
        if predicate is None:
            return self._frame.mask
        return splat(self._builder, self._frame.masked(predicate), self._frame.lanes)
