"""The allocator for kernels' temporaries in this process, in LLVM IR.

The C library often gives blocks back to the system, and then each call pays for fresh pages. So a
few are kept: large ones on a shelf for all threads, and those of a tile's size on the thread's own,
since its core still has them in cache. Whoever swaps a block out of its slot owns it, which needs
no lock, even where two threads come to the same shelf.
"""

from llvmlite import ir

from vecdsl.lower.llvm.abi import I64, POINTER
from vecdsl.runtime.routine import NULL, VOID, Place, Routine

# What kernels call, and the functions here that stand in for those.
STAND_INS = {"aligned_alloc": "vecdsl_take", "free": "vecdsl_give"}
_LEAST_BYTES, _LARGE_BYTES, _MOST_BYTES = 32 << 10, 1 << 20, 64 << 20
# A thread's shelf fills one cache line.
_LARGE_KEPT, _SMALL_KEPT, _SHELF_BITS = 4, 8, 5
_SLOTS = (_SMALL_KEPT << _SHELF_BITS) + _LARGE_KEPT
# 2**64 over the golden ratio, which spreads the addresses of threads.
_SPREADING = -0x61C8864680B583EB


def define_temporaries(module: ir.Module) -> None:
    slots = ir.GlobalVariable(module, ir.ArrayType(I64, _SLOTS), "temporaries")
    slots.initializer, slots.linkage, slots.type = slots.value_type(None), "internal", POINTER
    slots.align = 8 * _SMALL_KEPT
    _define_take(module, slots)
    _define_give(module, slots)


def _define_take(module: ir.Module, slots: ir.Value) -> None:
    """A block may be half as large again as it need be. What is kept goes if there is no room."""
    b = Routine(module, STAND_INS["aligned_alloc"], POINTER, [I64, I64], exported=True)
    alignment, size = b.parameters
    spare = b.lshr(size, I64(1))

    def search(shelf: ir.Value, count: int) -> None:
        with b.loop(I64(count)) as index:
            slot = b.element(I64, shelf, index)
            block = _swapped(b, slot, NULL)
            fits = b.icmp_unsigned("<=", b.sub(b.block_size(block), size), spare)
            is_aligned = b.test(b.urem(b.ptrtoint(block, I64), alignment), "==", 0)
            b.return_if(b.and_(fits, is_aligned), block)
            b.call_c("free", VOID, _swapped(b, slot, block))

    most = b.add(size, spare)
    with b.if_then(b.and_(b.test(most, ">=", _LEAST_BYTES), b.test(size, "<", _LARGE_BYTES))):
        search(_own_shelf(b, slots), _SMALL_KEPT)
    with b.if_then(b.test(most, ">=", _LARGE_BYTES)):
        search(_common_shelf(b, slots), _LARGE_KEPT)
    fresh = b.call_c("aligned_alloc", POINTER, alignment, size)
    b.return_if(b.test(fresh, "!=", NULL), fresh)
    with b.loop(I64(_SLOTS)) as index:
        b.call_c("free", VOID, _swapped(b, b.element(I64, slots, index), NULL))
    b.ret(b.call_c("aligned_alloc", POINTER, alignment, size))


def _define_give(module: ir.Module, slots: ir.Value) -> None:
    """The newest block goes first, and the others move back as far as a gap."""
    b = Routine(module, STAND_INS["free"], VOID, [POINTER], exported=True)
    moving, size = b.variable(b.parameters[0]), b.block_size(b.parameters[0])
    with b.if_then(b.and_(b.test(size, ">=", _LEAST_BYTES), b.test(size, "<=", _MOST_BYTES))):
        is_large = b.test(size, ">=", _LARGE_BYTES)
        shelf = b.select(is_large, _common_shelf(b, slots), _own_shelf(b, slots))
        with (
            b.loop(b.select(is_large, I64(_LARGE_KEPT), I64(_SMALL_KEPT))) as index,
            b.if_then(b.test(moving.get(), "!=", NULL)),
        ):
            moving.set(_swapped(b, b.element(I64, shelf, index), moving.get()))
    b.call_c("free", VOID, moving.get())
    b.ret_void()


def _own_shelf(b: Routine, slots: ir.Value) -> ir.Value:
    number = b.lshr(b.mul(b.call_c("pthread_self", I64), I64(_SPREADING)), I64(64 - _SHELF_BITS))
    return b.element(I64, slots, b.mul(number, I64(_SMALL_KEPT))).address


def _common_shelf(b: Routine, slots: ir.Value) -> ir.Value:
    return b.element(I64, slots, I64(_SLOTS - _LARGE_KEPT)).address


def _swapped(b: Routine, slot: Place, block: ir.Value) -> ir.Value:
    return b.inttoptr(slot.atomic_swap(b.ptrtoint(block, I64)), POINTER)
