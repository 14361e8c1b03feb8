"""Reductions over axes, and the softmax family."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.ops.axes import axes_of, axis_of
from vecdsl.ops.calling import op
from vecdsl.ops.options import (
    as_type,
    element_type,
    flag,
    is_float,
    refuse,
    require_floats,
    require_numbers,
    widened,
)

Axes: TypeAlias = int | Sequence[int] | None


def _over(x: Tensor, axis: Axes, keepdims: bool) -> tuple[tuple[int, ...], bool]:
    return axes_of(axis, x.ndim), flag("keepdims", keepdims)


@op
def reduce_sum(input_tensor: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, by default over all axes, in the type of `input_tensor`."""
    require_numbers(input_tensor=input_tensor)
    return input_tensor.sum(*_over(input_tensor, axis, keepdims), dtype=input_tensor.dtype)


@op
def reduce_prod(input_tensor: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The product over `axis`, in the type of `input_tensor`."""
    return input_tensor.prod(*_over(input_tensor, axis, keepdims), dtype=input_tensor.dtype)


@op
def reduce_mean(input_tensor: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`. That of integers is cut towards zero."""
    require_numbers(input_tensor=input_tensor)
    x, (axes, keepdims) = input_tensor, _over(input_tensor, axis, keepdims)
    if is_float(x):
        return x.mean(axes, keepdims)
    total, count = x.sum(axes, keepdims), math.prod(x.shape[at] for at in axes)
    return (vd.sign(total) * (vd.abs(total) // count)).astype(x.dtype)


@op
def reduce_max(input_tensor: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The greatest element over `axis`. Ties share the gradient."""
    return input_tensor.max(*_over(input_tensor, axis, keepdims))


@op
def reduce_min(input_tensor: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The least element over `axis`. Ties share the gradient."""
    return input_tensor.min(*_over(input_tensor, axis, keepdims))


@op
def reduce_any(input_tensor: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element over `axis` is true."""
    return input_tensor.any(*_over(input_tensor, axis, keepdims))


@op
def reduce_all(input_tensor: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every element over `axis` is true."""
    return input_tensor.all(*_over(input_tensor, axis, keepdims))


def _searched(input: Tensor, axis: int | None, output_type: Any) -> dict[str, Any]:
    axis = axis_of(0 if axis is None else axis, input.ndim)
    dtype = element_type("output_type", output_type)
    if dtype.kind not in "iu":
        refuse("output_type", "an integer type", output_type)
    if dtype.itemsize < 8:
        fits = input.shape[axis] <= np.iinfo(dtype).max + 1
        vd.require(fits, "`output_type` must hold every position of `input` along `axis`.")
    vd.require(input.shape[axis] > 0, "`input` cannot be empty along `axis`.")
    return {"axis": axis, "dtype": dtype}


@op
def argmax(input: Tensor, *, axis: int | None = None, output_type: Any = np.int64) -> Tensor:
    """The position of the first greatest element along `axis`, by default the first axis."""
    return input.argmax(**_searched(input, axis, output_type))


@op
def argmin(input: Tensor, *, axis: int | None = None, output_type: Any = np.int64) -> Tensor:
    """The position of the first least element along `axis`, by default the first axis."""
    return input.argmin(**_searched(input, axis, output_type))


def finite_peak(x: Tensor, axes: Axes) -> Tensor:
    """What to take off `x` so that `exp` cannot overflow, even if all of `x` is -inf."""
    peak = vd.stop_gradient(x).max(axes, keepdims=True)
    return vd.where(vd.isfinite(peak), peak, 0)


@op
def reduce_logsumexp(input_tensor: Tensor, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(input_tensor)))` over `axis`, without overflow."""
    require_floats(input_tensor=input_tensor)
    x, (axes, keepdims) = widened(input_tensor), _over(input_tensor, axis, keepdims)
    peak = finite_peak(x, axes)
    result = vd.log(vd.exp(x - peak).sum(axes, keepdims=True)) + peak
    if not keepdims:
        result = result[tuple(0 if at in axes else slice(None) for at in range(x.ndim))]
    return as_type(result, input_tensor.dtype)


def _shifted(logits: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """The shift changes no result, so it needs no gradient."""
    require_floats(logits=logits)
    x, axis = widened(logits), axis_of(-1 if axis is None else axis, logits.ndim)
    return x - vd.stop_gradient(x).max(axis, keepdims=True), axis


@op
def softmax(logits: Tensor, *, axis: int | None = None) -> Tensor:
    """`exp(logits)`, scaled to add up to 1 along `axis`, by default the last."""
    shifted, axis = _shifted(logits, axis)
    weights = vd.exp(shifted)
    return as_type(weights / weights.sum(axis, keepdims=True), logits.dtype)


@op
def log_softmax(logits: Tensor, *, axis: int | None = None) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    shifted, axis = _shifted(logits, axis)
    return as_type(shifted - vd.log(vd.exp(shifted).sum(axis, keepdims=True)), logits.dtype)
