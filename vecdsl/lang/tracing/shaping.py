"""Whole tensors rearranged: transposed, reshaped, joined or extended."""

from collections import Counter
from collections.abc import Sequence

from vecdsl.errors import DefinitionError, ShapeError, located
from vecdsl.lang.build import (
    add,
    all_of,
    at_most,
    equal,
    floordiv,
    less,
    maximum,
    minimum,
    mod,
    mul,
    product,
    select,
    sub,
)
from vecdsl.lang.dtypes import DType
from vecdsl.lang.expr import ONE, ZERO, Expr, const
from vecdsl.lang.tracing.broadcasting import checked, same_extent
from vecdsl.lang.tracing.extents import as_axes, as_sizes, require_natural
from vecdsl.lang.tracing.promotion import astype, common_type, promote
from vecdsl.lang.tracing.recorder import recorder
from vecdsl.lang.tracing.value import Value, generate

MODES = ("constant", "edge", "wrap", "reflect", "symmetric")


def transpose(value: Value, axes: Sequence[int] | None) -> Value:
    rank = len(value.shape)
    order = as_axes(tuple(reversed(range(rank))) if axes is None else axes, rank)
    if len(order) != rank:
        raise ShapeError(located(f"transpose needs all {rank} axes, but got {axes}."))
    return generate(
        tuple(value.shape[axis] for axis in order),
        lambda point: value.at([point[order.index(axis)] for axis in range(rank)]),
    )


def reshape(value: Value, shape: Sequence[object]) -> Value:
    old, new = value.extents, list(as_sizes(shape))
    trace, total = recorder(), product(old)
    free = [axis for axis, extent in enumerate(new) if extent is const(-1)]
    if len(free) > 1:
        raise ShapeError(located("only one size of a new shape can be -1."))
    message = "the new shape must hold as many elements as the old one."
    if free:
        given = [extent for extent in new if extent is not const(-1)]
        # Without the sizes that cancel, it is known even where a batch's size is not.
        left, divisors = Counter(old) - Counter(given), Counter(given) - Counter(old)
        new[free[0]] = floordiv(product(left.elements()), product(divisors.elements()))
        others = product(given)
        if not others.variables:
            trace.require(less(ZERO, others), "-1 is ambiguous beside a size of 0.")
    for extent in new:
        require_natural(extent)
    same_extent(total, product(new), lambda: message)
    # Axes that stay as they are keep their own index, which needs no division.
    kept = 0
    while kept < min(len(old), len(new)) and old[kept] is new[kept]:
        kept += 1

    def element(point: tuple[Expr, ...]) -> Value:
        flat = ZERO
        for index, extent in zip(point[kept:], new[kept:], strict=True):
            flat = index if flat is ZERO else add(mul(flat, extent), index)
        indices: list[Expr] = []
        for axis in reversed(range(kept, len(old))):
            indices.insert(0, flat if axis == kept else mod(flat, old[axis]))
            flat = floordiv(flat, old[axis])
        return value.at(
            [checked(index, total, product(new)) for index in (*point[:kept], *indices)]
        )

    return generate(tuple(new), element)


def _common_shape(values: Sequence[Value], except_axis: int | None) -> list[Expr]:
    if len({len(value.shape) for value in values}) > 1:
        raise ShapeError(located("tensors that are joined must have the same rank."))
    shape = list(values[0].extents)
    for value in values[1:]:
        for axis, extent in enumerate(value.extents):
            if axis != except_axis:
                message = f"tensors that are joined must have the same size on axis {axis}."
                shape[axis] = same_extent(shape[axis], extent, message.__str__)
    return shape


def _pieces(index: Expr, starts: Sequence[Expr], pieces: Sequence[Value]) -> Value:
    """The piece in whose part of an axis `index` lies."""
    dtype = common_type(pieces)

    def among(first: int, last: int) -> Expr:
        if last - first == 1:
            return promote(pieces[first], dtype).expr
        middle = (first + last) // 2
        return select(less(index, starts[middle]), among(first, middle), among(middle, last))

    return Value((), dtype, "strong", among(0, len(pieces)))


def concatenate(values: Sequence[Value], axis: int) -> Value:
    (axis,) = as_axes([axis], len(values[0].shape))
    shape, starts = _common_shape(values, axis), [ZERO]
    for value in values:
        starts.append(add(starts[-1], value.extents[axis]))
    shape[axis] = starts[-1]

    def element(point: tuple[Expr, ...]) -> Value:
        pieces = [
            value.at([*point[:axis], sub(point[axis], start), *point[axis + 1 :]])
            for value, start in zip(values, starts, strict=False)
        ]
        return _pieces(point[axis], starts, pieces)

    return generate(tuple(shape), element)


def stack(values: Sequence[Value], axis: int) -> Value:
    shape = _common_shape(values, None)
    (axis,) = as_axes([axis], len(shape) + 1)
    shape.insert(axis, const(len(values)))
    starts = [const(n) for n in range(len(values))]
    return generate(
        tuple(shape),
        lambda p: _pieces(p[axis], starts, [v.at(p[:axis] + p[axis + 1 :]) for v in values]),
    )


def extend(value: Value, mode: str, fill: Value, dtype: DType | None, name: str | None) -> Value:
    if mode not in MODES:
        raise DefinitionError(located(f"extend has no mode {mode!r}. Modes: {', '.join(MODES)}."))
    extents = value.extents

    def element(point: tuple[Expr, ...]) -> Value:
        pairs = list(zip(point, extents, strict=True))
        inner = value.at(point if mode == "constant" else [_mapped(mode, *pair) for pair in pairs])
        inner = astype(inner, dtype or inner.dtype)
        if mode != "constant":
            return inner
        border = promote(fill, inner.dtype).expr
        inside = all_of(_inside(*pair) for pair in pairs)
        return Value((), inner.dtype, "strong", select(inside, inner.expr, border))

    return generate((None,) * len(extents), element, name)


def _inside(index: Expr, extent: Expr) -> Expr:
    return all_of([at_most(ZERO, index), less(index, extent)])


def _mapped(mode: str, index: Expr, extent: Expr) -> Expr:
    """The element that `index` shows. Clamps that change nothing make its range plain to see."""
    last = sub(extent, ONE)
    clamped = minimum(maximum(index, ZERO), last)
    if mode == "edge":
        return clamped
    if mode == "wrap":
        outside = mod(index, extent)
    else:
        period = mul(const(2), last if mode == "reflect" else extent)
        phase = select(equal(period, ZERO), ZERO, mod(index, period))
        mirrored = sub(period if mode == "reflect" else sub(period, ONE), phase)
        outside = minimum(maximum(minimum(phase, mirrored), ZERO), last)
    return select(_inside(index, extent), clamped, outside)
