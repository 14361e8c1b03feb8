"""Ops that take parts of a tensor: slices, splits and gathers, and sums over segments."""

import builtins
import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.errors import located
from vecdsl.ops import options
from vecdsl.ops.axes import axis_of, known, replaced, require_rank, require_shape
from vecdsl.ops.calling import Call, op, op_with
from vecdsl.ops.options import Size, refuse


def _box(x: Tensor, starts: Sequence[Size], shape: Sequence[Size]) -> Tensor:
    """Unlike a Python slice it clamps nothing, so its size stays a plain formula."""

    def part(*i: Any) -> Tensor:
        return x[tuple(at + start for at, start in zip(i, starts, strict=True))]

    return vd.func(tuple(shape), part)


def _is_the_rest(size: Size) -> bool:
    return isinstance(size, int) and size == -1


@op
def slice(input_: Tensor, *, begin: Sequence[Size], size: Sequence[Size]) -> Tensor:
    """The box of the shape `size` that starts at `begin`. A size of -1 takes all that is left."""
    starts = options.sizes("begin", begin, input_.ndim)
    shape = options.sizes("size", size, input_.ndim)
    for axis, (n, start) in enumerate(zip(input_.shape, starts, strict=True)):
        vd.require((start >= 0) & (start <= n), f"`begin` must lie in `input_` on axis {axis}.")
        length = shape[axis] = n - start if _is_the_rest(shape[axis]) else shape[axis]
        fits = (length >= 0) & (start + length <= n)
        vd.require(fits, f"`size` must fit in `input_`, after `begin`, on axis {axis}.")
    return _box(input_, starts, shape)


@op
def strided_slice(
    input_: Tensor,
    *,
    begin: Sequence[Size],
    end: Sequence[Size],
    strides: Sequence[int] | None = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """`input_[begin[0]:end[0]:strides[0], ...]`. Bit `k` of a mask changes what item `k` means."""
    starts = options.sizes("begin", begin)
    count = len(starts)
    stops = options.sizes("end", end, count)
    steps = [1] * count if strides is None else options.sizes("strides", strides, count)
    if 0 in steps:
        refuse("strides", "other than 0 everywhere", strides)
    no_start, no_stop = _bits("begin_mask", begin_mask, count), _bits("end_mask", end_mask, count)
    dots = _bits("ellipsis_mask", ellipsis_mask, count)
    new = _bits("new_axis_mask", new_axis_mask, count) - dots
    shrunk = _bits("shrink_axis_mask", shrink_axis_mask, count) - dots - new
    if len(dots) > 1:
        refuse("ellipsis_mask", "a mask with at most one bit", ellipsis_mask)
    indexed = [k for k in range(count) if k not in dots | new]
    vd.require(len(indexed) <= input_.ndim, "`begin` has more items than `input_` has axes.")

    key: list[Any] = [Ellipsis if k in dots else None for k in range(count)]
    for place, k in enumerate(indexed):
        if k in shrunk:
            n = input_.shape[place - len(indexed) if any(k > dot for dot in dots) else place]
            is_inside = (-n <= starts[k]) & (starts[k] < n)
            vd.require(is_inside, f"`begin[{k}]` must be an index of its axis of `input_`.")
            key[k] = starts[k] + n * (starts[k] < 0)
        else:
            ends = None if k in no_start else starts[k], None if k in no_stop else stops[k]
            key[k] = builtins.slice(*ends, steps[k])
    return input_[tuple(key)]


def _bits(name: str, mask: int, count: int) -> set[int]:
    return {k for k in range(count) if options.integer(name, mask) >> k & 1}


@op
def split(
    value: Tensor,
    *,
    num_or_size_splits: int | Sequence[Size],
    axis: int = 0,
    num: int | None = None,
) -> tuple[Tensor, ...]:
    """`value` cut along `axis` into so many equal parts, or into these sizes. One may be -1."""
    axis, name = axis_of(axis, value.ndim), "num_or_size_splits"
    n = value.shape[axis]
    if isinstance(num_or_size_splits, tuple):
        lengths = options.sizes(name, num_or_size_splits)
        rest = [at for at, length in enumerate(lengths) if _is_the_rest(length)]
        if not lengths or len(rest) > 1:
            refuse(name, "one or more sizes, with -1 at most once", num_or_size_splits)
        for at in rest:
            lengths[at] = n - sum(replaced(lengths, at))
        for fits in sum(lengths) == n, *[length >= 0 for length in lengths]:
            vd.require(fits, f"`{name}` must be sizes that add up to that of `value` on `axis`.")
    else:
        count = options.integer(name, num_or_size_splits, least=1)
        vd.require(n % count == 0, f"`{name}` must divide the size of `value` on `axis`.")
        lengths = [n // count] * count
    if num is not None and num != len(lengths):
        refuse("num", f"the number of parts, {len(lengths)}", num)
    return tuple(
        _box(value, replaced([0] * value.ndim, axis, start), replaced(value.shape, axis, length))
        for start, length in zip(itertools.accumulate([0, *lengths]), lengths, strict=False)
    )


@op
def unstack(value: Tensor, *, num: int | None = None, axis: int = 0) -> tuple[Tensor, ...]:
    """The `num` tensors that lie along `axis`."""
    axis = axis_of(axis, value.ndim)
    count = known(value.shape[axis]) if num is None else options.integer("num", num)
    if not count:
        refuse("num", "the size of `value` on `axis`, which must be at least 1", num)
    vd.require(value.shape[axis] == count, "`num` must be the size of `value` on `axis`.")
    return tuple(value[(*[builtins.slice(None)] * axis, k)] for k in range(count))


@op
def gather(
    params: Tensor,
    indices: Tensor,
    *,
    validate_indices: None = None,
    axis: int | None = None,
    batch_dims: int = 0,
) -> Tensor:
    """The slices of `params` at `indices` along `axis`. The first `batch_dims` axes are shared.

    Indices are always checked: one out of range raises `BoundsError`.
    """
    options.require_integers(indices=indices)
    shared = options.integer("batch_dims", batch_dims)
    shared += indices.ndim * (shared < 0)
    along = axis_of(shared if axis is None else axis, params.ndim)
    if not 0 <= shared <= min(along, indices.ndim):
        refuse("batch_dims", "at most `axis` and the rank of `indices`", batch_dims)
    picked = indices.shape[shared:]
    batch = (*params.shape[:shared], *picked)
    require_shape("indices", indices, batch, "the sizes of `params` on the first `batch_dims` axes")
    after = along + len(picked)

    def gather(*i: Any) -> Tensor:
        return params[(*i[:along], indices[(*i[:shared], *i[along:after])], *i[after:])]

    return vd.func(replaced(params.shape, along, *picked), gather)


def _at_hand(given: Any) -> NDArray[Any] | None:
    """The values of an argument, if it has any before the call."""
    if isinstance(given, np.ndarray | np.generic | list | tuple) or hasattr(given, "numpy"):
        with suppress(NotImplementedError, TypeError, ValueError):
            return np.asarray(given)
    return None


def _sizing_segments(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
    """A count such as `ids.max() + 1` is an array, and only a Python int can set a shape."""

    def as_size(count: Any) -> Any:
        value = _at_hand(count)
        return count if value is None or value.ndim or value.dtype.kind not in "iu" else int(value)

    keywords = {k: as_size(v) if k == "num_segments" else v for k, v in keywords.items()}
    return (*arguments[:2], *map(as_size, arguments[2:3]), *arguments[3:]), keywords


@op_with(rewrite=_sizing_segments)
def unsorted_segment_sum(data: Tensor, segment_ids: Tensor, num_segments: Tensor) -> Tensor:
    """For each segment, the sum of the slices of `data` with its id. A negative id is left out."""
    options.require_integers(segment_ids=segment_ids, num_segments=num_segments)
    options.require_numbers(data=data)
    rank = segment_ids.ndim
    require_rank("data", data, rank, or_more=True)
    require_shape("segment_ids", segment_ids, data.shape[:rank], "the first sizes of `data`")
    try:
        vd.require(num_segments >= 0, "`num_segments` cannot be negative.")
    except vd.DefinitionError:
        message = "`num_segments` sets a shape, so it must be a Python int or a size, not data."
        raise vd.DefinitionError(located(message)) from None

    def segments(*k: Any) -> tuple[Any, ...]:
        segment = segment_ids[k[:rank]]
        return (segment, *k[rank:]), data[k], segment >= 0

    return vd.scatter((num_segments, *data.shape[rank:]), data.shape, segments)


def _counting_segments(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
    """A shape cannot depend on data, but ids that are at hand can give the size before the call."""
    given = dict(zip(["data", "segment_ids", "num_segments"], arguments, strict=False)) | keywords
    ids = _at_hand(given.get("segment_ids")) if given.get("num_segments") is None else None
    if ids is None:
        return _sizing_segments(arguments, keywords)
    count = max(int(ids.max()) + 1, 0) if ids.size and ids.dtype.kind in "iu" else 0
    return (*arguments[:2], *arguments[3:]), keywords | {"num_segments": count}


@op_with(rewrite=_counting_segments)
def segment_sum(data: Tensor, segment_ids: Tensor, num_segments: Tensor | None = None) -> Tensor:
    """For each segment, the sum of the rows of `data` with its id.

    `num_segments` is by default one more than the last id, which only a call on arrays can know.
    """
    require_rank("segment_ids", segment_ids, 1)
    if num_segments is None:
        refuse("num_segments", "given where `segment_ids` has no values yet", None)
    return unsorted_segment_sum(data, segment_ids, num_segments)
