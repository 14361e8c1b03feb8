"""NumPy's allocator for large results, in LLVM IR.

A result starts on a cache line, so that no vector straddles two and stores can stream. A huge one
starts on a page, and so just behind NumPy's own large arrays: a load waits for an earlier store
whose address ends in the same 12 bits, which a result just ahead of them would make the rule.

A few that were dropped are kept for the next calls, since fresh pages cost as much as a copy does.
They are given back if a result finds no room. NumPy calls `malloc` and `free` with the GIL held,
which guards what is kept.
"""

from llvmlite import ir

from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm import pages
from vecdsl.lower.llvm.abi import I8, I32, I64, POINTER, Struct
from vecdsl.runtime.routine import NULL, VOID, Place, Routine, constant

LEAST_BYTES = 1 << 16
MOST_KEPT, MOST_KEPT_BYTES = 8, 256 << 20

_NAME = ir.ArrayType(I8, 127)
HANDLER = Struct(
    {"name": _NAME, "version": I8}
    | dict.fromkeys(("context", "malloc", "calloc", "realloc", "free"), POINTER)
)


def define_handler(module: ir.Module) -> ir.Function:
    """PyObject *handler(void) gives a borrowed capsule for `PyDataMem_SetHandler`, or null."""
    kept = _variable(module, "kept", ir.ArrayType(POINTER, MOST_KEPT))
    functions = [_define_malloc(module, kept), *_define_plain(module), _define_free(module, kept)]
    name = _NAME(bytearray(b"vecdsl".ljust(_NAME.count, b"\0")))
    handler = constant(module, "allocator", HANDLER.type([name, I8(1), NULL, *functions]))
    b = Routine(module, "handler", POINTER, [])
    capsule = Place(b, _variable(module, "capsule", POINTER), POINTER)
    with b.if_then(b.test(capsule.get(), "==", NULL)):
        capsule.set(b.call_c("PyCapsule_New", POINTER, handler, b.text("mem_handler"), NULL))
    b.ret(capsule.get())
    return b.function


def _define_malloc(module: ir.Module, kept: ir.Value) -> ir.Function:
    b = Routine(module, "result_malloc", POINTER, [POINTER, I64])
    size = b.parameters[1]
    alignment = pages.alignment_of(b, size)
    with b.loop(I64(MOST_KEPT)) as index:
        slot = b.element(POINTER, kept, index)
        block = slot.get()
        spare = b.sub(b.block_size(block), size)
        fits = b.icmp_unsigned("<=", spare, b.lshr(size, I64(3)))
        is_aligned = b.test(b.urem(b.ptrtoint(block, I64), alignment), "==", 0)
        with b.if_then(b.and_(fits, is_aligned)):
            slot.set(NULL)
            b.ret(block)
    rounded = b.and_(b.add(size, b.sub(alignment, I64(1))), b.neg(alignment))
    attempt = b.variable(b.call_c("aligned_alloc", POINTER, alignment, rounded))
    with b.if_then(b.test(attempt.get(), "==", NULL)):
        with b.loop(I64(MOST_KEPT)) as index:
            slot = b.element(POINTER, kept, index)
            b.call_c("free", VOID, slot.get())
            slot.set(NULL)
        attempt.set(b.call_c("aligned_alloc", POINTER, alignment, rounded))
    fresh = attempt.get()
    with b.if_then(b.and_(pages.is_huge(b, size), b.test(fresh, "!=", NULL))):
        pages.ask_for_huge_pages(b, fresh, rounded)
    b.ret(fresh)
    return b.function


def _define_free(module: ir.Module, kept: ir.Value) -> ir.Function:
    """The newest block goes first, and the others move back as far as a gap."""
    b = Routine(module, "result_free", VOID, [POINTER, POINTER, I64])
    block = b.parameters[1]
    # A result that was resized has a block from `realloc`, which may start anywhere.
    with b.if_then(b.has_any(b.ptrtoint(block, I32), CACHE_LINE - 1)):
        b.call_c("free", VOID, block)
        b.ret_void()
    moving, total = b.variable(block), b.variable(I64(0))
    with b.loop(I64(MOST_KEPT)) as index:
        slot = b.element(POINTER, kept, index)
        with b.if_then(b.test(moving.get(), "!=", NULL)):
            following = slot.get()
            slot.set(moving.get())
            moving.set(following)
        with_it = b.add(total.get(), b.block_size(slot.get()))
        with b.if_else(b.test(with_it, "<=", MOST_KEPT_BYTES)) as (fits, too_large):
            with fits:
                total.set(with_it)
            with too_large:
                b.call_c("free", VOID, slot.get())
                slot.set(NULL)
    b.call_c("free", VOID, moving.get())
    b.ret_void()
    return b.function


def _define_plain(module: ir.Module) -> list[ir.Function]:
    """`calloc` and `realloc` are the C library's."""
    functions = []
    for name, first in ("calloc", I64), ("realloc", POINTER):
        b = Routine(module, f"result_{name}", POINTER, [POINTER, first, I64])
        b.ret(b.call_c(name, POINTER, *b.parameters[1:]))
        functions.append(b.function)
    return functions


def _variable(module: ir.Module, name: str, of: ir.Type) -> ir.Value:
    made = ir.GlobalVariable(module, of, name)
    made.initializer, made.linkage, made.type = of(None), "internal", POINTER
    return made
