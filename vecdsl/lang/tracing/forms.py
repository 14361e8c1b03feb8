"""The forms that define tensors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from vecdsl.errors import DefinitionError, ShapeError, concise, located
from vecdsl.lang.build import cast
from vecdsl.lang.dtypes import BOOL, INT64, widened
from vecdsl.lang.expr import TRUE, Expr
from vecdsl.lang.sizes import is_size
from vecdsl.lang.stages import Axis, Combiner, Func, Order, Scatter, Write
from vecdsl.lang.tracing import shaping
from vecdsl.lang.tracing.arithmetic import choose, truth
from vecdsl.lang.tracing.bodies import (
    Body,
    as_dtypes,
    as_indices,
    as_result,
    as_scalars,
    index_names,
    naming_of,
)
from vecdsl.lang.tracing.broadcasting import checked, elementwise, same_extent
from vecdsl.lang.tracing.extents import as_axes, as_domain, as_shape, as_tuple
from vecdsl.lang.tracing.indexing import position
from vecdsl.lang.tracing.promotion import astype, common_type, promote
from vecdsl.lang.tracing.recorder import new_index, recorder
from vecdsl.lang.tracing.reducing import ranges_over
from vecdsl.lang.tracing.tensor import Tensor
from vecdsl.lang.tracing.value import (
    Shape,
    Value,
    as_dtype,
    as_value,
    checked_name,
    results_of,
    tensor,
)

_COMBINERS: tuple[Combiner, ...] = ("add", "max", "min", "set")


@concise
def func(
    shape: Any = None, f: Body | None = None, *, name: str | None = None, dtype: Any = None
) -> Any:
    """The tensor whose element `[i, j]` is `f(i, j)`, or a tuple of them if `f` returns a tuple.

    Write `vd.func(shape, f)`, or `@vd.func(shape)` above `f`. Without a shape the tensor is defined
    at all integers, and only what is read of it is computed.
    """
    if f is None and callable(shape):
        shape, f = None, shape
    if f is None:
        return lambda body: func(shape, body, name=name, dtype=dtype)
    extents: Shape | None = None if shape is None else as_shape(shape)
    names = index_names(f, None if extents is None else len(extents))
    extents = (None,) * len(names) if extents is None else extents
    with recorder().drafting(*naming_of(f, name)) as draft:
        point = [new_index(each) for each in names]
        returned = f(*as_indices(point))
        values = as_scalars(returned, dtype)
        axes = tuple(map(Axis, point, extents))
        draft.stage = Func(draft.key, axes, tuple(v.stored for v in values), line=draft.line)
    return as_result(results_of(draft, extents, values), isinstance(returned, tuple))


@concise
def recurrence(
    shape: object, dtype: Any, over: object = 0, *, reverse: bool = False, name: str | None = None
) -> Callable[[Body], Any]:
    """Decorate `f(x, i, j)` to give a tensor `x` that reads itself at points earlier in `over`.

    `over` is an index's name or number, or a tuple of them, most significant first. With a tuple
    of dtypes, `x` and the result are tuples.
    """

    def define(f: Body) -> Any:
        extents = as_shape(shape)
        names = index_names(f, len(extents), skip=1)
        order = Order(_axes_named(over, names), bool(reverse))
        dtypes = [as_dtype(each) for each in (dtype if isinstance(dtype, tuple) else [dtype])]
        with recorder().drafting(*naming_of(f, name)) as draft:
            own = [tensor(draft.key, n, extents, each) for n, each in enumerate(dtypes)]
            itself = as_result(own, isinstance(dtype, tuple))
            point = [new_index(each) for each in names]
            values = as_scalars(f(itself, *as_indices(point)), tuple(dtypes))
            axes, stored = tuple(map(Axis, point, extents)), tuple(v.stored for v in values)
            draft.stage = Func(draft.key, axes, stored, order=order, line=draft.line)
        return itself

    return define


def _axes_named(over: object, names: list[str]) -> tuple[int, ...]:
    given = as_tuple(over)
    if not given or any(isinstance(each, str) and each not in names for each in given):
        raise DefinitionError(
            located(f"over={over!r} must name indices of the recurrence: {', '.join(names)}.")
        )
    return as_axes([names.index(n) if isinstance(n, str) else n for n in given], len(names))


@concise
def scatter(
    shape: object,
    domain: object,
    f: Body,
    combine: str = "add",
    fill: object = 0,
    *,
    name: str | None = None,
    dtype: Any = None,
) -> Tensor:
    """Start from `fill`, and for each point `k` of `domain` combine a value into one element.

    `f(*k)` returns `(index, value)` or `(index, value, condition)`. `combine` is "add", "max",
    "min" or "set", for which any one of an element's writers wins.
    """
    if combine not in _COMBINERS:
        raise DefinitionError(
            located(f"combine is one of {', '.join(_COMBINERS)}, not {combine!r}.")
        )
    extents, spans, start = as_shape(shape), as_domain(domain), as_value(fill)
    ranges = ranges_over(spans, index_names(f, len(spans)))
    with recorder().drafting(*naming_of(f, name)) as draft:
        index, value, condition = _update(f(*as_indices([r.var for r in ranges])), extents)
        (wanted,) = as_dtypes(dtype, 1)
        wanted = wanted or _scatter_type(value, start, combine)
        combiner: Combiner = "max" if combine == "add" and wanted == BOOL else combine
        held = wanted if combiner == "set" else widened(wanted)
        point = [new_index(f"o{axis}") for axis in range(len(extents))]
        first = promote(_fill_at(start, point, extents), wanted).expr
        term = value.expr if combiner == "add" else cast(value.expr, wanted)
        write = Write(combiner, cast(first, held), index, cast(term, held), condition)
        axes = tuple(map(Axis, point, extents))
        draft.stage = Scatter(draft.key, axes, ranges, (write,), line=draft.line)
    result = tensor(draft.key, 0, extents, held)
    return Tensor(result) if held == wanted else Tensor(result).astype(wanted)


def _scatter_type(value: Value, fill: Value, combine: str) -> Any:
    if value.dtype != BOOL:
        return common_type([value, fill])
    if combine == "add":
        return common_type([astype(value, INT64), fill])
    holds_fill = (
        isinstance(fill.content, Expr) and fill.strength == "weak" and fill.content.attr in (0, 1)
    )
    return BOOL if holds_fill else common_type([value, fill])


def _fill_at(fill: Value, point: Sequence[Expr], extents: Sequence[Expr]) -> Value:
    message = "a scatter's fill must be a scalar or have the scatter's shape."
    if fill.shape and len(fill.shape) != len(extents):
        raise ShapeError(located(message))
    for own, extent in zip(fill.extents, extents, strict=False):
        same_extent(own, extent, lambda: message)
    return fill.at(list(map(checked, point, fill.extents, extents)))


def _update(returned: object, extents: Sequence[Expr]) -> tuple[tuple[Expr, ...], Value, Expr]:
    if not isinstance(returned, tuple) or len(returned) not in (2, 3):
        raise DefinitionError(
            located("a scatter's function returns (index, value) or (index, value, condition).")
        )
    index = as_tuple(returned[0])
    if len(index) != len(extents):
        raise ShapeError(located(f"{len(index)} indices for a scatter of rank {len(extents)}."))
    value, *condition = as_scalars(returned[1:])
    return tuple(map(position, index, extents)), value, truth(condition[0]) if condition else TRUE


@concise
def extend(
    t: object,
    mode: str = "constant",
    fill: object = 0,
    *,
    name: str | None = None,
    dtype: Any = None,
) -> Tensor:
    """`t` at all integers. Modes are `numpy.pad`'s: constant, edge, wrap, reflect, symmetric."""
    (wanted,) = as_dtypes(dtype, 1)
    name = None if name is None else checked_name(name)
    return Tensor(shaping.extend(as_value(t), mode, as_value(fill), wanted, name))


@concise
def where(
    condition: object, a: object, b: object, *, name: str | None = None, dtype: Any = None
) -> Any:
    """`a` where `condition` holds and `b` elsewhere. Both may be tuples.

    Only the chosen branch counts: the other may read out of range.
    """
    if isinstance(a, tuple) or isinstance(b, tuple):
        if not (isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b)):
            raise DefinitionError(located("the branches of where must be tuples of one length."))
        parts = zip(a, b, as_dtypes(dtype, len(a)), strict=True)
        return tuple(where(condition, x, y, name=name, dtype=each) for x, y, each in parts)
    (wanted,) = as_dtypes(dtype, 1)

    def element(*operands: Value) -> Value:
        return choose(*operands) if wanted is None else astype(choose(*operands), wanted)

    result = Tensor(elementwise(element, condition, a, b))
    return result if name is None else result.named(name)


def _joined(tensors: Sequence[object]) -> list[Value]:
    if not isinstance(tensors, Iterable):
        raise DefinitionError(located(f"expected a list of tensors to join, not {tensors!r}."))
    values = [as_value(each) for each in tensors]
    if not values:
        raise ShapeError(located("there must be at least one tensor to join."))
    return values


@concise
def concatenate(tensors: Sequence[object], axis: int | None = 0) -> Tensor:
    """The tensors one after another along `axis`, or flattened if it is None."""
    values = _joined(tensors)
    if axis is None:
        values, axis = [shaping.reshape(value, [-1]) for value in values], 0
    return Tensor(shaping.concatenate(values, axis))


@concise
def stack(tensors: Sequence[object], axis: int = 0) -> Tensor:
    """The tensors, all of one shape, along a new axis."""
    return Tensor(shaping.stack(_joined(tensors), axis))


@concise
def asarray(array: object, dtype: Any = None) -> Tensor:
    """A NumPy array as a constant tensor that indices can read. It is copied when first traced."""
    value = as_value(array)
    if value.strength != "strong" and not value.shape:
        value = astype(value, value.dtype)
    return Tensor(value) if dtype is None else Tensor(value).astype(dtype)


@concise
def require(condition: object, message: str = "a requirement on sizes failed") -> None:
    """Make the call raise `ShapeError` with `message` unless `condition`, on sizes, holds."""
    value = as_value(condition)
    if value.shape or not is_size(value.expr):
        raise DefinitionError(
            located("require takes a condition on sizes. For data or indices, use vd.where.")
        )
    recorder().require(truth(value), str(message))
