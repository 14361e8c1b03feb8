"""Where an access lies in memory: at one element, in a run, in a short pattern, or scattered."""

from collections.abc import Callable

from llvmlite import ir

from vecdsl.lang.build import replaced
from vecdsl.lang.expr import ZERO, Expr
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm.abi import I1, I8, I32, I64, POINTER
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import (
    any_lane,
    intrinsic,
    lanes_of,
    like,
    memory_type,
    shuffled,
    splat,
    widened,
)
from vecdsl.lower.llvm.lanes import apart
from vecdsl.lower.llvm.offsets import lane_pattern, less_a_constant, pieces

# Lanes spread over at most this many vectors are reached by whole loads and a shuffle.
_MOST_VECTORS = 4


class Access:
    """The element, or the lanes' elements, that the flat load `load` names."""

    def __init__(self, frame: Frame, load: Expr, value: Callable[[Expr], ir.Value]) -> None:
        self._frame, self._builder, self._load, self._value = frame, frame.builder, load, value
        self._memory, self._type = frame.buffers[load.attr], memory_type(load.dtype)
        self._offset = load.args[1]
        self._pattern = lane_pattern(self._offset, frame) if frame.varies(self._offset) else None

    @property
    def lanes_are_apart(self) -> bool:
        """Whether there are lanes, each known to have an element of its own."""
        return self._pattern is not None and len(set(self._pattern)) == len(self._pattern)

    @property
    def short_run(self) -> int | None:
        """How many lanes run, if that is known, they are not all, and their elements adjoin."""
        frame = self._frame
        return frame.known_lanes if self._pattern == [*range(frame.lanes)] else None

    def first_lane(self) -> ir.Value:
        """The address of its element."""
        return self.address(self._value(self._base))

    def prefetch(self, ahead: int) -> None:
        """Each line that the lanes cover, unless they are scattered."""
        builder, pattern = self._builder, self._pattern
        if not self._frame.varies(self._offset):
            first, span = self.address(self._value(self._offset)), 1
        elif pattern is not None and self._is_short(pattern):
            first, span = self._window_start(pattern), max(pattern) - min(pattern) + 1
        else:
            return
        size = span * self._load.dtype.itemsize
        # No later request covers the end of a row that data picks, which may lie across lines.
        last = [ahead + size - 1] * (self._offset.reads and size >= CACHE_LINE)
        for line in [*range(ahead, ahead + size, CACHE_LINE), *last]:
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

    def read(self, address: ir.Value, lanes: int = 0) -> ir.Value:
        size = self._load.dtype.itemsize
        return self._tagged(self._builder.load(address, typ=widened(self._type, lanes), align=size))

    def _is_cut_short(self, mask: ir.Value | None) -> bool:
        """Whether the lanes in `mask` are one stretch of a run, and masking them would be slow."""
        frame = self._frame
        is_run = self._pattern == list(range(frame.lanes))
        return is_run and mask is frame.running.mask and not frame.machine.has_masked_memory

    def _each_address(self, mask: ir.Value | None = None) -> list[ir.Value]:
        """The lanes outside `mask` get one that is safe to read."""
        builder = self._builder
        if self._pattern is not None and mask is None:
            first = self.first_lane()
            return [self.address(I64(each), first) for each in self._pattern]
        offsets, constant = self.offsets()
        first = self.address(I64(constant))
        if mask is not None:
            # LLVM would branch on each lane. If any is wanted, the buffer has a first element.
            offsets = self._zero_unless(mask, builder.add(offsets, like(offsets, constant)))
            some = any_lane(builder, mask)
            first = builder.select(some, self._memory.pointer, zero(builder.module))
        return [self.address(place, first) for place in apart(self._frame, offsets)]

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
        for first, count in self._as_stored(pattern) or pieces(places, lanes):
            piece = self.read(builder.gep(start, [I64(first)], source_etype=self._type), count)
            whole = shuffled(builder, piece, [min(at, count - 1) for at in range(lanes)])
            own = {n: lanes + at - first for n, at in enumerate(places) if 0 <= at - first < count}
            found = shuffled(builder, found, [own.get(n, n) for n in range(lanes)], whole)
        return found

    def _as_stored(self, pattern: list[int]) -> list[tuple[int, int]]:
        """At a known place on the stack, whole vectors, which then need not leave the registers."""
        lanes, size = self._frame.lanes, self._memory.private
        if not size or size % lanes or (base := self._base).op != "const":
            return []
        places = [base.attr + each for each in pattern]
        firsts = sorted({each - each % lanes for each in places})
        is_inside = firsts[0] >= 0 and firsts[-1] < size
        return [(each - min(places), lanes) for each in firsts] if is_inside else []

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

    def _all(self, mask: ir.Value | None) -> ir.Value:
        return mask or splat(self._builder, I1(1), self._frame.lanes)

    def _zero_unless(self, predicate: ir.Value | None, value: ir.Value) -> ir.Value:
        if predicate is None:
            return value
        value = splat(self._builder, value, lanes_of(predicate))
        return self._builder.select(predicate, value, ir.Constant(value.type, None))

    def _tagged(self, instruction: ir.Instruction) -> ir.Instruction:
        """Tells LLVM that a store to one buffer changes no other."""
        instruction.set_metadata("tbaa", self._frame.tag(self._load.attr))
        return instruction


def zero(module: ir.Module) -> ir.Value:
    """What a load reads in place of an element that it must not touch."""
    return global_number(module, "zero", 0, "private")


def global_number(module: ir.Module, name: str, value: int, linkage: str) -> ir.Value:
    if name not in module.globals:
        made = ir.GlobalVariable(module, I64, name)
        made.linkage, made.global_constant, made.initializer = linkage, True, I64(value)
        made.type = POINTER
    return module.globals[name]
