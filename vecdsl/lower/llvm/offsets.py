"""What is known of the offsets that the lanes of a vector have in one buffer."""

from vecdsl.lang.build import add, apply, cast, mul, replaced
from vecdsl.lang.dtypes import INT32, INT64
from vecdsl.lang.expr import Expr, const, walk
from vecdsl.lower.llvm.frame import Frame

# In a buffer with fewer elements, an offset less a constant that is smaller too fits in 32 bits.
FEW_ELEMENTS = 1 << 30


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
    each = [replaced(offset, {frame.lane: const(lane)}) for lane in range(frame.lanes)]
    return [e.attr - each[0].attr for e in each] if all(e.op == "const" for e in each) else None


def in_32_bits(offset: Expr) -> tuple[Expr, int]:
    """An int32 and a small constant whose sum is `offset`, if that is below `FEW_ELEMENTS`.

    Both sides are equal modulo 2**32. Neighbouring elements share the int32.
    """
    parts: dict[Expr, tuple[Expr, int]] = {}
    for node in walk([offset], _is_opened):
        if node.op == "const":
            parts[node] = const(0, INT32), node.attr
        elif not _is_opened(node):
            parts[node] = cast(node, INT32), 0
        elif node.op == "cast":
            parts[node] = parts[node.args[0]]
        else:
            (a, m), (b, n) = (parts[arg] for arg in node.args)
            if node.op != "mul":
                parts[node] = apply(node.op, a, b), m + n if node.op == "add" else m - n
            elif node.args[1].op == "const":
                parts[node] = mul(a, _wrapped(n)), m * n
            else:
                parts[node] = mul(add(a, _wrapped(m)), add(b, _wrapped(n))), 0
    rest, constant = parts[offset]
    return (rest, constant) if abs(constant) < FEW_ELEMENTS else (add(rest, _wrapped(constant)), 0)


def _is_opened(node: Expr) -> bool:
    is_wide = all(each.dtype in (INT32, INT64) for each in (node, *node.args))
    return is_wide and node.op in ("add", "sub", "mul", "cast")


def _wrapped(value: int) -> Expr:
    return const((value + (1 << 31)) % (1 << 32) - (1 << 31), INT32)
