"""What is known of the offsets that the lanes of a vector have in one buffer."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from vecdsl.lang.build import add, apply, cast, mul, replaced
from vecdsl.lang.dtypes import INT32, INT64
from vecdsl.lang.expr import Expr, const, walk
from vecdsl.lower.llvm.frame import FEW_ELEMENTS, Frame

# A load and a shuffle are worth it for this many lanes.
LANES_PER_PIECE = 4


def lane_pattern(offset: Expr, frame: Frame) -> list[int] | None:
    """How far each lane's value of `offset` is from the first lane's, if that is constant."""
    if not frame.varies(offset):
        return [0] * frame.lanes
    if offset is frame.lane:
        return list(range(frame.lanes))
    if offset.op in ("add", "sub"):
        first, second = (lane_pattern(arg, frame) for arg in offset.args)
        sign = 1 if offset.op == "add" else -1
        return first and second and [a + sign * b for a, b in zip(first, second, strict=True)]
    if offset.op == "mul" and offset.args[1].op == "const":
        inner = lane_pattern(offset.args[0], frame)
        return inner and [each * offset.args[1].attr for each in inner]
    if offset.reads or offset.variables != {frame.lane}:
        return None
    assert frame.lane is not None
    return [*_of_the_lane(offset, frame.lane, frame.lanes)] or None


@lru_cache(maxsize=256)
def _of_the_lane(offset: Expr, lane: Expr, lanes: int) -> tuple[int, ...]:
    each = [replaced(offset, {lane: const(at)}) for at in range(lanes)]
    return tuple(e.attr - each[0].attr for e in each) if all(e.op == "const" for e in each) else ()


def pieces(places: Sequence[int], lanes: int) -> list[tuple[int, int]]:
    """The start and length of loads that cover `places`, and stay between those of a cluster.

    LLVM loads any length but a power of two a few elements at a time, so the last two may overlap.
    """
    ordered, found = sorted(places), []
    breaks = [at for at in range(1, len(ordered)) if ordered[at] - ordered[at - 1] > lanes]
    for begin, end in pairwise([0, *breaks, len(ordered)]):
        first, stop = ordered[begin], ordered[end - 1] + 1
        count = 1 << min(stop - first, lanes).bit_length() - 1
        found += [(at, count) for at in (*range(first, stop - count, count), stop - count)]
    return found


def less_a_constant(offset: Expr, is_small: bool) -> tuple[Expr, int]:
    """An integer and a small constant whose sum is `offset`. Neighbours share the integer.

    If the buffer `is_small`, that is an int32, and the two sides are equal modulo 2**32.
    """
    dtype, parts = INT32 if is_small else INT64, dict[Expr, tuple[Expr, int]]()

    def is_opened(node: Expr) -> bool:
        is_wide = all(each.dtype in (dtype, INT64) for each in (node, *node.args))
        return is_wide and node.op in ("add", "sub", "mul", "cast", "column")

    def wrapped(value: int) -> Expr:
        half = 1 << 8 * dtype.itemsize - 1
        return const((value + half) % (2 * half) - half, dtype)

    for node in walk([offset], is_opened):
        if node.op == "const":
            parts[node] = const(0, dtype), node.attr
        elif not is_opened(node):
            parts[node] = cast(node, dtype), 0
        elif node.op in ("cast", "column"):
            parts[node] = parts[node.args[0]]
        else:
            (a, m), (b, n) = (parts[arg] for arg in node.args)
            if node.op != "mul":
                parts[node] = apply(node.op, a, b), m + n if node.op == "add" else m - n
            elif node.args[1].op == "const":
                parts[node] = mul(a, wrapped(n)), m * n
            else:
                parts[node] = mul(add(a, wrapped(m)), add(b, wrapped(n))), 0
    rest, constant = parts[offset]
    return (rest, constant) if abs(constant) < FEW_ELEMENTS else (add(rest, wrapped(constant)), 0)
