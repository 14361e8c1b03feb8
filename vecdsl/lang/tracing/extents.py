"""What users pass as an index, a shape, an axis or a reduction's domain."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecdsl.errors import DefinitionError, ShapeError, located
from vecdsl.lang.build import at_most, cast
from vecdsl.lang.dtypes import INT64, is_integer
from vecdsl.lang.expr import ZERO, Expr, walk
from vecdsl.lang.tracing.recorder import recorder
from vecdsl.lang.tracing.value import Value, as_value, check_rank

_MOST_SPANS = 64


@dataclass(frozen=True)
class Span:
    """What `vd.range` gives: the integers from `start` up to `stop`."""

    start: Expr
    stop: Expr


def as_integer(thing: object, role: str) -> Expr:
    value: Value = as_value(thing)
    if not is_integer(value.dtype):
        way_out = "Use vd.where for a mask." if value.dtype.kind == "b" else "Use // or astype."
        raise DefinitionError(located(f"{role} must be an integer, not {value.dtype}. {way_out}"))
    return cast(value.expr, INT64)


def as_size(thing: object, role: str) -> Expr:
    """An integer that sizes and outer indices decide."""
    expr = as_integer(thing, role)
    if (
        expr.reads
        or expr.variables & recorder().states
        or any(e.op == "scalar" for e in walk([expr]))
    ):
        raise DefinitionError(
            located(
                f"{role} cannot depend on data. Use a shape that is large enough, with vd.where "
                "or a reduction over vd.range. Pass a size as a Python int, not a NumPy one."
            )
        )
    return expr


def as_sizes(shape: object) -> tuple[Expr, ...]:
    """The rank is checked first, since what stands for a shape by mistake may be a long array."""
    parts = as_tuple(shape)
    check_rank(len(parts))
    return tuple(as_size(extent, "a shape") for extent in parts)


def as_shape(shape: object) -> tuple[Expr, ...]:
    extents = as_sizes(shape)
    for extent in extents:
        require_natural(extent)
    return extents


def require_natural(extent: Expr) -> None:
    if not extent.variables:
        way_out = "Check the arguments, or clamp it with vd.maximum(size, 0)."
        recorder().require(at_most(ZERO, extent), f"a shape cannot have a negative size. {way_out}")


def as_domain(domain: object) -> tuple[Span, ...]:
    parts = as_tuple(domain)
    if len(parts) > _MOST_SPANS:
        cause = f"a domain has at most {_MOST_SPANS} axes, not {len(parts)}"
        way_out = "Merge some axes. If an array stands for the domain, pass its .shape."
        raise DefinitionError(located(f"{cause}. {way_out}"))
    return tuple(map(_as_span, parts))


def _as_span(part: object) -> Span:
    if isinstance(part, range):
        if part.step != 1:
            raise DefinitionError(located("a domain has no step. Multiply the index instead."))
        return Span(as_integer(part.start, "a bound"), as_integer(part.stop, "a bound"))
    if isinstance(part, Span):
        return part
    if as_value(part).shape:
        raise DefinitionError(
            located("a domain is a size or a vd.range. To reduce a whole tensor, write x.sum().")
        )
    return Span(ZERO, as_integer(part, "a domain"))


def as_tuple(thing: Any) -> tuple[Any, ...]:
    is_sequence = isinstance(thing, tuple | list) or (isinstance(thing, np.ndarray) and thing.ndim)
    return tuple(thing) if is_sequence else (thing,)


def _as_axis(axis: Any) -> int:
    try:
        return operator.index(axis)
    except TypeError:
        raise DefinitionError(located(f"an axis is an integer, not {axis!r}.")) from None


def as_axes(axes: object, rank: int) -> tuple[int, ...]:
    given = [_as_axis(axis) for axis in as_tuple(axes)]
    for axis in given:
        if not -rank <= axis < rank:
            raise ShapeError(located(f"there is no axis {axis} in a tensor of rank {rank}."))
    found = tuple(axis % rank for axis in given)
    if len(set(found)) < len(found):
        raise ShapeError(located(f"an axis is repeated in {axes}."))
    return found
