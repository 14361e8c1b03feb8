"""Ops that rearrange a tensor's elements, or join tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.ops import options
from vecdsl.ops.axes import (
    axes_of,
    axis_of,
    is_one,
    known,
    replaced,
    require_shape,
    spread,
    stretched,
)
from vecdsl.ops.calling import listed, op, op_with, unlisted
from vecdsl.ops.options import Size, refuse


@op
def reshape(tensor: Tensor, *, shape: Sequence[Size]) -> Tensor:
    """The same elements, in row-major order, in `shape`. One size may be -1."""
    sizes = options.sizes("shape", shape)
    negative = [n for n in sizes if isinstance(n, int) and n < 0]
    if negative not in ([], [-1]):
        refuse("shape", "sizes of at least 0, and -1 at most once", shape)
    if negative and known(math.prod(sizes) == 0) != 0:
        sizes, negative = _completed(sizes, tensor.shape), []
    given = math.prod(sizes)
    fits = tensor.size % vd.maximum(-given, 1) == 0 if negative else tensor.size == given
    vd.require(fits, "`shape` must hold as many elements as `tensor`.")
    return tensor.reshape(sizes)


def _completed(sizes: Sequence[Size], old: Sequence[Size]) -> list[Size]:
    """`sizes` without their -1, where another may be 0. TensorFlow then counts every 0 as a 1."""
    free = next(at for at, n in enumerate(sizes) if isinstance(n, int) and n < 0)
    given, left = replaced(sizes, free), list(old)
    divisor: Size = 1
    for n in given:
        # Without the sizes that cancel, it is known even where a batch's size is not.
        same = next((at for at, other in enumerate(left) if known(other == n)), None)
        if same is None:
            divisor *= vd.maximum(n, 1)
        else:
            del left[same]
    is_empty = math.prod(given) == 0
    rest = math.prod(vd.where(is_empty, vd.maximum(n, 1), n) for n in left)
    return list(replaced(sizes, free, rest // divisor))


@op
def squeeze(input: Tensor, *, axis: int | Sequence[int] | None = None) -> Tensor:
    """`input` without the axes in `axis`, or by default without all those of size 1."""
    if axis is None or axis == ():
        gone = tuple(at for at, n in enumerate(input.shape) if is_one(n))
        for at in set(range(input.ndim)) - set(gone):
            vd.require(input.shape[at] != 1, "give `axis` to squeeze a size of None.")
    else:
        gone = axes_of(axis, input.ndim)
    for at in gone:
        vd.require(input.shape[at] == 1, f"`axis` has {at}, along which `input` must have size 1.")
    return input[tuple(0 if at in gone else slice(None) for at in range(input.ndim))]


@op
def expand_dims(input: Tensor, *, axis: int) -> Tensor:
    """`input` with a new axis of size 1."""
    rank = input.ndim + 1
    return spread(input, replaced(range(rank), axis_of(axis, rank)), rank)


@op
def transpose(a: Tensor, *, perm: Sequence[int] | None = None, conjugate: bool = False) -> Tensor:
    """`a` with its axes in the order `perm`, by default reversed. Reals are their conjugates."""
    options.flag("conjugate", conjugate)
    if perm is None:
        return a.T
    return a.transpose(axes_of(tuple(options.sizes("perm", perm, a.ndim)), a.ndim, "perm"))


@op
def reverse(tensor: Tensor, *, axis: Sequence[int]) -> Tensor:
    """`tensor` backwards along each axis in `axis`."""
    axes = axes_of(tuple(options.sizes("axis", axis)), tensor.ndim)
    return tensor[tuple(slice(None, None, -1 if at in axes else 1) for at in range(tensor.ndim))]


@op
def broadcast_to(input: Tensor, *, shape: Sequence[Size]) -> Tensor:
    """`input` repeated along its axes of size 1, and along new first axes."""
    sizes = options.sizes("shape", shape)
    for n in sizes:
        vd.require(n >= 0, "`shape` cannot have a negative size.")
    return stretched(input, sizes, "`input` must broadcast to `shape`.")


@op_with(rewrite=listed("values", "axis"))
def concat(*values: Tensor, axis: int) -> Tensor:
    """A list of tensors one after another along `axis`."""
    first, *others = unlisted("values", values)
    axis = axis_of(axis, first.ndim)
    for each in others:
        shape = replaced(first.shape, axis, each.shape[axis] if each.ndim > axis else 0)
        require_shape("values", each, shape, "the same sizes except along `axis`")
    return vd.concatenate([first, *others], axis)


@op_with(rewrite=listed("values", "axis"))
def stack(*values: Tensor, axis: int = 0) -> Tensor:
    """A list of tensors of one shape along a new axis."""
    first, *others = unlisted("values", values)
    for each in others:
        require_shape("values", each, first.shape, "one shape")
    return vd.stack([first, *others], axis_of(axis, first.ndim + 1))


@op
def pad(
    tensor: Tensor,
    *,
    paddings: Sequence[Sequence[Size]],
    mode: str = "CONSTANT",
    constant_values: float = 0,
) -> Tensor:
    """`tensor` with `paddings[axis]` more elements before and after it along each axis."""
    mode = options.one_of("mode", mode, ("CONSTANT", "REFLECT", "SYMMETRIC"))
    sides = options.pairs("paddings", paddings, tensor.ndim)
    axes = list(zip(tensor.shape, sides, strict=True))
    shape = tuple(before + n + after for n, (before, after) in axes)
    if mode == "CONSTANT":
        wide = vd.extend(tensor, fill=_fill(constant_values, tensor))
        element = lambda *i: wide[tuple(at - pair[0] for at, pair in zip(i, sides, strict=True))]
    else:
        skipped = int(mode == "REFLECT")
        for n, (before, after) in axes:
            message = f"`paddings` must be at most the size{' less 1' * skipped} in {mode} mode."
            vd.require(vd.maximum(before, after) <= vd.maximum(n - skipped, 0), message)
        element = lambda *i: tensor[
            tuple(_mirrored(at, n, pair, skipped) for at, (n, pair) in zip(i, axes, strict=True))
        ]
    return vd.func(shape, element, name="pad")


def _fill(given: Any, tensor: Tensor) -> Tensor:
    options.number("constant_values", given)
    if not isinstance(given, Tensor) and not options.is_float(tensor):
        is_bool = tensor.dtype.kind == "b"
        low, high = (0, 1) if is_bool else (np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max)
        if not low <= given <= high or given != int(given):
            refuse("constant_values", f"a value that {tensor.dtype} can hold", given)
    return vd.asarray(given, tensor.dtype)


def _mirrored(at: Any, n: Size, sides: Sequence[Size], skipped: int) -> Any:
    """The element that `at` shows. One reflection is enough, and has a simpler gradient."""
    before, after = sides
    index = inside = at - before
    if not isinstance(after, int) or after:
        index = vd.where(inside < n, index, 2 * n - 1 - skipped - inside)
    if not isinstance(before, int) or before:
        index = vd.where(inside >= 0, index, skipped - 1 - inside)
    return index
