"""The allocator for kernels' temporaries in this process, in LLVM IR.

The C library often gives large blocks back to the system, and then each call pays for fresh pages.
So a few are kept. Whoever swaps a block out of its slot owns it, which needs no lock.
"""

from llvmlite import ir

from vecdsl.lower.llvm.abi import I64, POINTER
from vecdsl.runtime.routine import NULL, VOID, Place, Routine

# What kernels call, and the functions here that stand in for those.
STAND_INS = {"aligned_alloc": "vecdsl_take", "free": "vecdsl_give"}
MOST_KEPT, LEAST_BYTES, MOST_BYTES = 4, 1 << 20, 64 << 20


def define_temporaries(module: ir.Module) -> None:
    slots = ir.GlobalVariable(module, ir.ArrayType(I64, MOST_KEPT), "temporaries")
    slots.initializer, slots.linkage, slots.type = slots.value_type(None), "internal", POINTER
    _define_take(module, slots)
    _define_give(module, slots)


def _define_take(module: ir.Module, slots: ir.Value) -> None:
    """What is kept is given back if there is no room."""
    b = Routine(module, STAND_INS["aligned_alloc"], POINTER, [I64, I64], exported=True)
    alignment, size = b.parameters
    with b.if_then(b.test(size, ">=", LEAST_BYTES)), b.loop(I64(MOST_KEPT)) as index:
        slot = b.element(I64, slots, index)
        block = _swapped(b, slot, NULL)
        fits = b.icmp_unsigned("<=", b.sub(b.block_size(block), size), b.lshr(size, I64(1)))
        is_aligned = b.test(b.urem(b.ptrtoint(block, I64), alignment), "==", 0)
        b.return_if(b.and_(fits, is_aligned), block)
        b.call_c("free", VOID, _swapped(b, slot, block))
    fresh = b.call_c("aligned_alloc", POINTER, alignment, size)
    b.return_if(b.test(fresh, "!=", NULL), fresh)
    with b.loop(I64(MOST_KEPT)) as index:
        b.call_c("free", VOID, _swapped(b, b.element(I64, slots, index), NULL))
    b.ret(b.call_c("aligned_alloc", POINTER, alignment, size))


def _define_give(module: ir.Module, slots: ir.Value) -> None:
    """The newest block goes first, and the others move back as far as a gap."""
    b = Routine(module, STAND_INS["free"], VOID, [POINTER], exported=True)
    moving, size = b.variable(b.parameters[0]), b.block_size(b.parameters[0])
    is_kept = b.and_(b.test(size, ">=", LEAST_BYTES), b.test(size, "<=", MOST_BYTES))
    with (
        b.if_then(is_kept),
        b.loop(I64(MOST_KEPT)) as index,
        b.if_then(b.test(moving.get(), "!=", NULL)),
    ):
        moving.set(_swapped(b, b.element(I64, slots, index), moving.get()))
    b.call_c("free", VOID, moving.get())
    b.ret_void()


def _swapped(b: Routine, slot: Place, block: ir.Value) -> ir.Value:
    return b.inttoptr(slot.atomic_swap(b.ptrtoint(block, I64)), POINTER)
