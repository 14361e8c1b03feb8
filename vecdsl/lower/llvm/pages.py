"""How a block from the heap is aligned: to a cache line, or to a page if huge pages can back it."""

from llvmlite import ir

from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm.abi import I32, I64
from vecdsl.lower.llvm.instructions import external

_PAGE, _LEAST_FOR_HUGE_PAGES, _MADV_HUGEPAGE = 4 << 10, 4 << 20, 14


def is_huge(builder: ir.IRBuilder, size: ir.Value) -> ir.Value:
    return builder.icmp_signed(">=", size, I64(_LEAST_FOR_HUGE_PAGES))


def alignment_of(builder: ir.IRBuilder, size: ir.Value) -> ir.Value:
    return builder.select(is_huge(builder, size), I64(_PAGE), I64(CACHE_LINE))


def ask_for_huge_pages(builder: ir.IRBuilder, block: ir.Value, size: ir.Value) -> None:
    external(builder, "madvise", I32, [block, size, I32(_MADV_HUGEPAGE)])
