"""Compare the lanes' indices with a scalar in 16 or 32 bits, so that fewer registers hold them.

first + lane < n            lane < clamp(n - first, -1, lanes)
"""

from collections.abc import Callable, Iterable

from llvmlite import ir

from vecdsl.lang.build import replaced
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import ZERO, Expr, walk
from vecdsl.lower.llvm.abi import I32, I64
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import integers, intrinsic, splat
from vecdsl.lower.llvm.offsets import lane_pattern

_PREDICATES = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_LONGEST_STEP, _LARGEST_CONSTANT = 1 << 14, 1 << 32


def differences(node: Expr, frame: Frame) -> list[int] | None:
    """For a comparison, how each lane's left side less its right differs from the first lane's."""
    if node.op not in _PREDICATES or node.args[0].dtype != INT64 or not frame.varies(node):
        return None
    if frame.lanes * INT64.itemsize <= frame.machine.vector_bytes:
        return None
    if any(frame.varies(side) and may_wrap(side) for side in node.args):
        return None
    left, right = (lane_pattern(side, frame) for side in node.args)
    found = left and right and [a - b for a, b in zip(left, right, strict=True)]
    return found if found and max(map(abs, found)) < _LONGEST_STEP else None


def compared(
    node: Expr, steps: list[int], frame: Frame, value: Callable[[Expr], ir.Value]
) -> ir.Value:
    """`steps` are the `differences` of `node`."""
    assert frame.lane is not None
    builder = frame.builder
    left, right = (value(replaced(side, {frame.lane: ZERO})) for side in node.args)
    room = intrinsic(builder, "ssub.sat", I64, [right, left])
    room = intrinsic(builder, "smax", I64, [room, I64(-_LONGEST_STEP)])
    room = intrinsic(builder, "smin", I64, [room, I64(_LONGEST_STEP)])
    # Without registers for masks, one is best as wide as the values that it will choose from.
    is_wide = frame.machine.has_masked_memory and frame.lanes > frame.machine.vector_bytes // 4
    narrow = ir.IntType(16) if is_wide else I32
    bound = splat(builder, builder.trunc(room, narrow), frame.lanes)
    return builder.icmp_signed(_PREDICATES[node.op], integers(steps, narrow), bound)


def may_wrap(index: Expr) -> bool:
    """Sums of indices are taken not to, but one with data in it does as it would in NumPy."""
    if not index.reads:
        return _casts_widely([index])
    parts = walk([index], lambda e: e.op in ("add", "sub") and bool(e.reads))
    if any(each.op == "const" and abs(each.attr) > _LARGEST_CONSTANT for each in parts):
        return True
    data = [each for each in parts if each.reads and each.op not in ("add", "sub")]
    return not all(map(_is_widened, data)) or _casts_widely(e for e in parts if not e.reads)


def _casts_widely(roots: Iterable[Expr]) -> bool:
    nodes = walk(roots, lambda e: not _is_widened(e))
    return any(each.op == "cast" and not _is_widened(each) for each in nodes)


def _is_widened(value: Expr) -> bool:
    """Whether it is a narrow integer, cast."""
    source = value.args[0].dtype if value.op == "cast" else INT64
    return source.kind in "iub" and source.itemsize < INT64.itemsize
