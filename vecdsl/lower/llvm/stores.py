"""Store the lanes of an access, leaving alone the elements of those that are masked off."""

from llvmlite import ir

from vecdsl.lang.dtypes import BOOL
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm.abi import I1, I8, I32, I64, POINTER
from vecdsl.lower.llvm.instructions import fenced, intrinsic, lanes_of, shuffled, splat, widened
from vecdsl.lower.llvm.lanes import copy_in_pieces, running_count
from vecdsl.lower.llvm.memory import Access, global_number


class Storer(Access):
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
            self._write_running_lanes(value, self.first_lane())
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

    def for_memory(self, value: ir.Value) -> ir.Value:
        if self._load.dtype != BOOL:
            return value
        machine, lanes = self._frame.machine, lanes_of(value)
        found = self._builder.zext(value, widened(I8, lanes))
        # LLVM would carry a state as a mask, and lane by lane if that needs several registers.
        is_long = lanes > machine.vector_bytes and not machine.has_masked_memory
        return fenced(self._builder, found, 1) if is_long and self._is_private else found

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

    def _hidden(self, mask: ir.Value) -> ir.Value:
        """`mask`, kept from being a constant on a machine with registers for masks."""
        builder = self._builder
        if not self._frame.machine.has_masked_memory:
            return mask
        true = builder.trunc(_unknown_one(builder), I1)
        return builder.and_(mask, splat(builder, true, lanes_of(mask)))


def _unknown_one(builder: ir.IRBuilder) -> ir.Value:
    """A linker may replace a weak symbol, so LLVM cannot use its value."""
    return builder.load(global_number(builder.module, "vecdsl_one", 1, "weak"), typ=I64)
