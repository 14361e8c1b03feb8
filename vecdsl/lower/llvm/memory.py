"""Loads and stores: of one element, of a run, of a short pattern, or of scattered lanes."""

from collections.abc import Callable

from llvmlite import ir

from vecdsl.lang.build import all_of, conjuncts, replaced
from vecdsl.lang.dtypes import BOOL, is_float
from vecdsl.lang.expr import TRUE, ZERO, Expr
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm.abi import I1, I8, I32, I64, POINTER
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import (
    any_lane,
    fenced,
    fenced_mask,
    integers,
    intrinsic,
    lanes_of,
    like,
    memory_type,
    shuffled,
    splat,
    widened,
)
from vecdsl.lower.llvm.lanes import (
    LaneReader,
    apart,
    copy_in_pieces,
    copy_running_lanes,
    running_count,
)
from vecdsl.lower.llvm.offsets import LANES_PER_PIECE, lane_pattern, less_a_constant, pieces
from vecdsl.lower.llvm.tables import looked_up

# Lanes spread over at most this many vectors are reached by whole loads and a shuffle.
_MOST_VECTORS = 4
# Fewer lanes are read one by one as quickly as a table is permuted.
_LEAST_FOR_A_TABLE = 8


class Access:
    """The element, or the lanes' elements, that the flat load `load` names."""

    def __init__(self, frame: Frame, load: Expr, value: Callable[[Expr], ir.Value]) -> None:
        self._frame, self._builder, self._load, self._value = frame, frame.builder, load, value
        self._memory, self._type = frame.buffers[load.attr], memory_type(load.dtype)
        self._offset = load.args[1]
        self._pattern = lane_pattern(self._offset, frame) if frame.varies(self._offset) else None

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
        if column.op == "column" and self._load.args[0] is TRUE and not self._frame.varies(row):
            return row, column, column.attr
        return ZERO, offset, self._memory.count or 0

    @property
    def lanes_are_apart(self) -> bool:
        """Whether there are lanes, each known to have an element of its own."""
        return self._pattern is not None and len(set(self._pattern)) == len(self._pattern)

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

    def store(self, value: ir.Value) -> None:
        frame, builder = self._frame, self._builder
        value = self.for_memory(value)
        if not frame.varies(self._offset) and not lanes_of(value):
            self.write(value, self.address(self._value(self._offset)))
            return
        value, mask, pattern = splat(builder, value, frame.lanes), frame.mask, self._pattern
        if pattern == list(range(frame.lanes)) and (mask is None or self._is_private):
            if mask is not None:
                # LLVM makes a shuffle of a select on a constant, in place of a free masking.
                mask = self._hidden(mask) if mask is frame.prefix else mask
                value = builder.select(mask, value, self._load_window(pattern))
            self.write(value, self._window_start(pattern))
        elif (first := self._first_lanes(mask)) and first == list(range(len(first))):
            # LLVM 22 can abort on a shuffle that takes a vector of one lane out of a select.
            lone = builder.extract_element(value, I32(0))
            part = lone if len(first) == 1 else shuffled(builder, value, first)
            self._write_plainly(part, self._window_start(first))
        elif self._is_cut_short(mask):
            self._write_running_lanes(value, self.address(self._value(self._base)))
        elif pattern is not None and self._can_mask_window(pattern):
            lanes = self._spread(pattern)
            value, mask = (shuffled(builder, each, lanes) for each in (value, self._all(mask)))
            size = I32(self._load.dtype.itemsize)
            # For AVX-512, LLVM 22 merges a `trunc` into a masked store. If the mask then turns out
            # to be one lane, it stores that lane at its old width, over the elements after it.
            is_narrow = self._type in (I8, ir.IntType(16), I32)
            args = [
                value,
                self._window_start(pattern),
                size,
                self._hidden(mask) if is_narrow else mask,
            ]
            self._tagged(
                intrinsic(builder, "masked.store", ir.VoidType(), args, [value.type, POINTER])
            )
        elif mask is None and not frame.machine.has_masked_memory:
            # LLVM would work out a vector of addresses, only to take it apart.
            for lane, address in enumerate(self._each_address()):
                self._write_plainly(builder.extract_element(value, I32(lane)), address)
        else:
            places = self._addresses()
            args = [value, places, I32(self._load.dtype.itemsize), self._all(mask)]
            self._tagged(
                intrinsic(builder, "masked.scatter", ir.VoidType(), args, [value.type, places.type])
            )

    def prefetch(self, ahead: int) -> None:
        """Each line that the lanes cover, unless they are scattered."""
        builder, pattern = self._builder, self._pattern
        if not self._frame.varies(self._offset):
            first, span = self.address(self._value(self._offset)), 1
        elif pattern is not None and self._is_short(pattern):
            first, span = self._window_start(pattern), max(pattern) - min(pattern) + 1
        else:
            return
        for line in range(ahead, ahead + span * self._load.dtype.itemsize, CACHE_LINE):
            args = [builder.gep(first, [I64(line)], source_etype=I8), I32(0), I32(3), I32(1)]
            intrinsic(builder, "prefetch", ir.VoidType(), args)

    def offsets(self) -> tuple[ir.Value, int]:
        """Each lane's offset less a constant, and that. They are narrow if the buffer is small."""
        lanes = self._frame.lanes
        is_split = self._memory.is_small and lanes
        rest, constant = less_a_constant(self._offset, True) if is_split else (self._offset, 0)
        return splat(self._builder, self._value(rest), lanes), constant

    def address(self, offset: ir.Value, first: ir.Value | None = None) -> ir.Value:
        found = self._builder.gep(first or self._memory.pointer, [offset], source_etype=self._type)
        found.type = widened(POINTER, lanes_of(offset))
        return found

    def for_memory(self, value: ir.Value) -> ir.Value:
        return (
            self._builder.zext(value, widened(I8, lanes_of(value)))
            if self._load.dtype == BOOL
            else value
        )

    def read(self, address: ir.Value, lanes: int = 0) -> ir.Value:
        size = self._load.dtype.itemsize
        return self._tagged(self._builder.load(address, typ=widened(self._type, lanes), align=size))

    def write(self, value: ir.Value, address: ir.Value) -> None:
        builder, size, misfit = self._builder, self._load.dtype.itemsize, self._memory.misfit
        # A line that is partly streamed and partly stored as usual takes ten times as long.
        if misfit is None or not lanes_of(value) or size * lanes_of(value) % CACHE_LINE:
            self._write_plainly(value, address)
            return
        self._frame.has_streamed = True
        fits = builder.icmp_unsigned(
            "==", builder.and_(builder.ptrtoint(address, I64), misfit), I64(0)
        )
        with builder.if_else(fits) as (streaming, usual):
            with streaming:
                store = self._tagged(builder.store(value, address, align=CACHE_LINE))
                store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
            with usual:
                self._write_plainly(value, address)

    def _write_plainly(self, value: ir.Value, address: ir.Value) -> None:
        self._tagged(self._builder.store(value, address, align=self._load.dtype.itemsize))

    def _is_cut_short(self, mask: ir.Value | None) -> bool:
        """Whether the lanes in `mask` are one stretch of a run, and masking them would be slow."""
        frame = self._frame
        is_run = self._pattern == list(range(frame.lanes))
        return is_run and mask is frame.running.mask and not frame.machine.has_masked_memory

    def _write_running_lanes(self, value: ir.Value, address: ir.Value) -> None:
        """A row at an edge has many full vectors, but no loop of their own."""
        frame, builder = self._frame, self._builder
        is_full = builder.icmp_signed("==", running_count(frame), I64(frame.lanes))
        with builder.if_else(is_full) as (full, partial):
            with full:
                self._write_plainly(value, address)
            with partial:
                builder.store(value, slot := frame.slot(value.type, CACHE_LINE), align=CACHE_LINE)
                copy_in_pieces(frame, slot, address, self._load.dtype)

    def _load_one(self, predicate: ir.Value | None) -> ir.Value:
        builder, address = self._builder, self.address(self._value(self._offset))
        is_safe = self._offset.op == "const" and 0 <= self._offset.attr < self._memory.private
        if predicate is None or is_safe:
            return self._zero_unless(predicate, self.read(address))
        wanted = (
            any_lane(builder, self._frame.masked(predicate)) if lanes_of(predicate) else predicate
        )
        found = self.read(builder.select(wanted, address, _zero(builder.module)))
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
        vector = ir.VectorType(self._type, frame.lanes)
        if self.is_table:
            (start, place, count), size = self._table, self._load.dtype.itemsize
            rest, constant = less_a_constant(place, True)
            offsets = splat(builder, self._value(rest), frame.lanes)
            places = builder.add(offsets, like(offsets, constant))
            table = self.address(self._value(start))
            return self._zero_unless(mask, looked_up(frame, table, count, self._type, size, places))
        if frame.machine.has_masked_memory:
            places, size = self._addresses(), I32(self._load.dtype.itemsize)
            args = [places, size, self._all(mask), ir.Constant(vector, None)]
            return self._tagged(
                intrinsic(builder, "masked.gather", vector, args, [vector, places.type])
            )
        found = ir.Constant(vector, None)
        for lane, address in enumerate(self._each_address(mask)):
            found = builder.insert_element(found, self.read(address), I32(lane), "gathered")
        return self._zero_unless(mask, found)

    def _each_address(self, mask: ir.Value | None = None) -> list[ir.Value]:
        """The lanes outside `mask` get one that is safe to read."""
        builder = self._builder
        if self._pattern is not None and mask is None:
            first = self.address(self._value(self._base))
            return [self.address(I64(each), first) for each in self._pattern]
        offsets, constant = self.offsets()
        first = self.address(I64(constant))
        if mask is not None:
            # LLVM would branch on each lane. If any is wanted, the buffer has a first element.
            offsets = self._zero_unless(mask, builder.add(offsets, like(offsets, constant)))
            some = any_lane(builder, mask)
            first = builder.select(some, self._memory.pointer, _zero(builder.module))
        return [self.address(place, first) for place in apart(self._frame, offsets)]

    def _load_masked(self, pattern: list[int], mask: ir.Value) -> ir.Value:
        builder, spread = self._builder, self._spread(pattern)
        vector, wanted = ir.VectorType(self._type, len(spread)), shuffled(builder, mask, spread)
        start, size = self._window_start(pattern), I32(self._load.dtype.itemsize)
        is_constant = mask is self._frame.prefix and self._frame.prefix_length is not None
        if self._frame.machine.is_narrow_x86 and not is_constant:
            wanted = fenced_mask(builder, wanted, self._load.dtype.itemsize)
        # Even with no lane wanted, an x86 takes hundreds of cycles over a page not yet touched.
        # So a load whose guard fails for all the lanes alike is aimed at a constant.
        if common := [e for e in conjuncts(self._load.args[0]) if not self._frame.varies(e)]:
            start = builder.select(self._value(all_of(common)), start, _zero(builder.module))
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
                    places = LaneReader(frame, integers(pattern))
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

    def _load_window(self, pattern: list[int]) -> ir.Value:
        """Pieces that cover these lanes' elements, and then them out of those.

        The lanes beyond `pattern` get 0.
        """
        builder, lanes, start = self._builder, self._frame.lanes, self._window_start(pattern)
        places = [each - min(pattern) for each in pattern]
        if places == list(range(len(places))):
            found, rest = self.read(start, len(places)), lanes - len(places)
            return shuffled(builder, found, places + [len(places)] * rest) if rest else found
        found = ir.Constant(ir.VectorType(self._type, lanes), None)
        for first, count in pieces(places, lanes):
            piece = self.read(builder.gep(start, [I64(first)], source_etype=self._type), count)
            whole = shuffled(builder, piece, [min(at, count - 1) for at in range(lanes)])
            own = {n: lanes + at - first for n, at in enumerate(places) if 0 <= at - first < count}
            found = shuffled(builder, found, [own.get(n, n) for n in range(lanes)], whole)
        return found

    def _first_lanes(self, mask: ir.Value | None) -> list[int] | None:
        """The pattern of the lanes in `mask`, if they are known and masking them would be slow."""
        frame, count = self._frame, self._frame.prefix_length
        is_known = mask is not None and mask is frame.prefix and count is not None and count > 0
        is_wanted = is_known and not frame.machine.has_masked_memory
        return self._pattern[:count] if self._pattern and is_wanted else None

    @property
    def _is_private(self) -> bool:
        """Whether every lane, in the mask or not, is at a known place on this function's stack."""
        if self._pattern != list(range(self._frame.lanes)):
            return False
        base = self._base
        return base.op == "const" and 0 <= base.attr <= self._memory.private - self._frame.lanes

    @property
    def _base(self) -> Expr:
        assert self._frame.lane is not None
        return replaced(self._offset, {self._frame.lane: ZERO})

    def _window_start(self, pattern: list[int]) -> ir.Value:
        base, least = self._value(self._base), min(pattern)
        return self.address(self._builder.add(base, I64(least)) if least else base)

    def _is_short(self, pattern: list[int]) -> bool:
        return max(pattern) - min(pattern) < _MOST_VECTORS * len(pattern)

    def _is_clustered(self, pattern: list[int]) -> bool:
        """Lanes may also take turns between a few runs, however far apart those are."""
        lanes = len(pattern)
        return self._is_short(pattern) or len(pieces(pattern, lanes)) * LANES_PER_PIECE <= lanes

    def _can_mask_window(self, pattern: list[int], may_share: bool = False) -> bool:
        """Lanes may share an element if the first of them is in the mask whenever any is."""
        is_run = max(pattern) - min(pattern) < len(pattern)
        is_cheap = is_run or (self._frame.machine.has_masked_memory and self._is_short(pattern))
        return is_cheap and (may_share or len(set(pattern)) == len(pattern))

    def _spread(self, pattern: list[int]) -> list[int]:
        """For each element of a window of whole vectors, its first lane, or one past the last."""
        lanes, least = len(pattern), min(pattern)
        owners = {each - least: lane for lane, each in reversed(list(enumerate(pattern)))}
        return [owners.get(at, lanes) for at in range((max(owners) // lanes + 1) * lanes)]

    def _addresses(self) -> ir.Value:
        offsets, constant = self.offsets()
        return self.address(offsets, self.address(I64(constant)))

    def _mask(self, predicate: ir.Value | None) -> ir.Value | None:
        if predicate is None:
            return self._frame.mask
        return splat(self._builder, self._frame.masked(predicate), self._frame.lanes)

    def _hidden(self, mask: ir.Value) -> ir.Value:
        """`mask`, kept from being a constant on a machine with registers for masks."""
        builder = self._builder
        if not self._frame.machine.has_masked_memory:
            return mask
        true = builder.trunc(_unknown_one(builder), I1)
        return builder.and_(mask, splat(builder, true, lanes_of(mask)))

    def _all(self, mask: ir.Value | None) -> ir.Value:
        return mask or splat(self._builder, I1(1), self._frame.lanes)

    def _zero_unless(self, predicate: ir.Value | None, value: ir.Value) -> ir.Value:
        if predicate is None:
            return value
        value = splat(self._builder, value, lanes_of(predicate))
        return self._builder.select(predicate, value, ir.Constant(value.type, None))

    def _tagged(self, instruction: ir.Instruction) -> ir.Instruction:
        """Tells LLVM that a store to one buffer changes no other."""
        module = self._builder.module
        kind = module.add_metadata(
            [ascii(self._load.attr), module.add_metadata(["vecdsl"]), I64(0)]
        )
        instruction.set_metadata("tbaa", module.add_metadata([kind, kind, I64(0)]))
        return instruction


def _zero(module: ir.Module) -> ir.Value:
    """What a load reads in place of an element that it must not touch."""
    return _constant(module, "zero", 0, "private")


def _unknown_one(builder: ir.IRBuilder) -> ir.Value:
    """A linker may replace a weak symbol, so LLVM cannot use its value."""
    return builder.load(_constant(builder.module, "vecdsl_one", 1, "weak"), typ=I64)


def _constant(module: ir.Module, name: str, value: int, linkage: str) -> ir.Value:
    if name not in module.globals:
        made = ir.GlobalVariable(module, I64, name)
        made.linkage, made.global_constant, made.initializer = linkage, True, I64(value)
        made.type = POINTER
    return module.globals[name]
