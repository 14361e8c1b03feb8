"""Axes, ranks and broadcasting, for sizes that may be known only at run time."""

from collections.abc import Sequence
from typing import Any, TypeVar

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.errors import located
from vecdsl.ops.options import Size, integer, several

T = TypeVar("T")


def known(size: Size) -> int | None:
    """The value of a size, to which the trace is then pinned, or None if it has none yet."""
    try:
        return int(size)
    except vd.DefinitionError:
        return None


def pinned(size: Size) -> Size:
    """`size` as a constant if it can be one, so that each of its values gets code of its own."""
    value = known(size)
    return size if value is None else value


def is_one(size: Size) -> bool:
    """Whether `size` is known to be 1. All other values share a trace."""
    return bool(known(size == 1))


def require_rank(name: str, x: Tensor, rank: int, *, or_more: bool = False) -> None:
    if x.ndim < rank or (x.ndim > rank and not or_more):
        wanted = f"{rank} or more" if or_more else rank
        raise vd.ShapeError(located(f"`{name}` must have rank {wanted}, not {x.ndim}."))


def require_shape(name: str, x: Tensor, shape: Sequence[Size], meaning: str) -> None:
    require_rank(name, x, len(shape))
    for own, wanted in zip(x.shape, shape, strict=True):
        vd.require(own == wanted, f"`{name}` must have {meaning}.")


def axis_of(given: object, rank: int, name: str = "axis") -> int:
    axis = integer(name, given)
    if not -rank <= axis < rank:
        raise vd.ShapeError(located(f"`{name}` is {axis}, which is out of range for rank {rank}."))
    return axis % rank


def axes_of(given: object, rank: int, name: str = "axis") -> tuple[int, ...]:
    """None stands for all the axes."""
    if given is None:
        return tuple(range(rank))
    axes = tuple(axis_of(each, rank, name) for each in several(given))
    if len(set(axes)) < len(axes):
        raise vd.ShapeError(located(f"`{name}` is {given}, which repeats an axis."))
    return axes


def replaced(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """A shape or a point with `new`, which may be nothing, in place of one axis."""
    return (*items[:axis], *new, *items[axis + 1 :])


def spread(x: Tensor, axes: Sequence[int], rank: int) -> Tensor:
    """`x` along `axes`, which are in order, and with size 1 along the others of `rank`."""
    return x[tuple(slice(None) if axis in axes else None for axis in range(rank))]


def swapped(x: Tensor) -> Tensor:
    """Each matrix of `x` transposed."""
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)


def common_shape(what: str, *shapes: Sequence[Size]) -> tuple[Size, ...]:
    """The shape to which `shapes` broadcast. `what` names their owners."""
    common = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis]
        first, *others = sizes if len(sizes) == 1 else [n for n in sizes if not is_one(n)] or [1]
        for other in others:
            vd.require(first == other, f"{what} must broadcast together.")
        common.append(first)
    return tuple(common)


def stretched(x: Tensor, shape: Sequence[Size], what: str) -> Tensor:
    """`x` broadcast to `shape`. `what` is the message if it cannot be."""
    vd.require(x.ndim <= len(shape), what)
    added = len(shape) - x.ndim
    moves = [not is_one(own) for own in x.shape]
    for own, wanted, must_match in zip(x.shape, shape[added:], moves, strict=True):
        vd.require(own == wanted if must_match else True, what)

    def broadcast(*i: Any) -> Tensor:
        return x[tuple(at if moving else 0 for at, moving in zip(i[added:], moves, strict=True))]

    return vd.func(tuple(shape), broadcast)
