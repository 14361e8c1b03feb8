"""Attention and an LSTM cell."""

import math
from typing import Any

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.ops.axes import require_rank, require_shape, stretched
from vecdsl.ops.calling import op
from vecdsl.ops.options import as_type, flag, number, require_floats, widened
from vecdsl.ops.parts import split
from vecdsl.ops.products import matmul
from vecdsl.ops.reductions import finite_peak, softmax


@op
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
) -> Tensor:
    """`softmax(query @ key.T * scale) @ value`, on tensors of [..., positions, features].

    `scale` is by default `1 / sqrt(features)`. A query sees the keys at which `mask`, of
    [..., queries, keys], is true, and if `is_causal` none after its own position. One that sees
    no key gives zeros. A `mask` of floats is added to the scores.
    """
    require_floats(query=query, key=key, value=value)
    for name, x in {"query": query, "key": key, "value": value}.items():
        require_rank(name, x, 2, or_more=True)
    features = query.shape[-1]
    vd.require(features == key.shape[-1], "`key` must have the features of `query`.")
    vd.require(key.shape[-2] == value.shape[-2], "`value` must have the positions of `key`.")
    factor = vd.rsqrt(vd.maximum(features, 1)) if scale is None else number("scale", scale)
    scores = matmul(widened(query), widened(key), transpose_b=True) * factor
    if flag("is_causal", is_causal):
        is_earlier = vd.func(scores.shape[-2:], lambda i, j: j <= i, name="is_earlier")
        scores = vd.where(is_earlier, scores, -math.inf)
    weights = softmax(scores) if mask is None else _masked_softmax(scores, mask)
    return as_type(matmul(weights, widened(value)), query.dtype)


def _masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    mask = stretched(mask, scores.shape, "`mask` must broadcast to [..., queries, keys].")
    if mask.dtype.kind in "biu":
        scores = vd.where(mask, scores, -math.inf)
    else:
        scores = scores + as_type(mask, scores.dtype)
    weights = vd.exp(scores - finite_peak(scores, -1))
    total = weights.sum(-1, keepdims=True)
    return weights / vd.where(total == 0, 1, total)


@op
def lstm_cell(
    x: Tensor,
    h: Tensor,
    c: Tensor,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None = None,
) -> tuple[Any, Any]:
    """One step of an LSTM, with the weights of Keras's `LSTMCell`. Gives the new `h` and `c`."""
    require_floats(x=x, h=h, c=c)
    require_rank("x", x, 2)
    require_rank("h", h, 2)
    (batch, features), units = x.shape, h.shape[1]
    require_shape("h", h, (batch, units), "the batch of `x`")
    require_shape("c", c, (batch, units), "the shape of `h`")
    require_shape("kernel", kernel, (features, 4 * units), "the shape [features, 4 * units]")
    shape = units, 4 * units
    require_shape("recurrent_kernel", recurrent_kernel, shape, "the shape [units, 4 * units]")
    gates = x @ kernel + h @ recurrent_kernel
    if bias is not None:
        require_shape("bias", bias, shape[1:], "the shape [4 * units]")
        gates = gates + bias
    admit, keep, candidate, show = split(gates.named("gates"), [units] * 4, axis=1)
    new_c = vd.sigmoid(keep) * c + vd.sigmoid(admit) * vd.tanh(candidate)
    return vd.sigmoid(show) * vd.tanh(new_c), new_c
