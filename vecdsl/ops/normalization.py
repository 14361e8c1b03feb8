"""Biases, moments and normalizations. Statistics of half-precision data are held in float32."""

from collections.abc import Sequence
from typing import Any

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.ops import options
from vecdsl.ops.axes import axes_of, require_rank, require_shape, spread
from vecdsl.ops.calling import op
from vecdsl.ops.elementwise import maximum
from vecdsl.ops.options import as_type, number, require_floats, widened

_CHANNEL_AXES = {
    **dict.fromkeys(["N...C", "NWC", "NHWC", "NDHWC"], -1),
    **dict.fromkeys(["NC...", "NCW", "NCHW", "NCDHW"], 1),
}


@op
def bias_add(value: Tensor, bias: Tensor, *, data_format: str | None = None) -> Tensor:
    """`value` plus one number for each channel. Channels are last unless the format has "NC"."""
    require_rank("value", value, 2, or_more=True)
    layout = "N...C" if data_format is None else data_format
    axis = _CHANNEL_AXES[options.one_of("data_format", layout, _CHANNEL_AXES)] % value.ndim
    require_shape("bias", bias, [value.shape[axis]], "one element for each channel of `value`")
    return vd.func(value.shape, lambda *i: value[i] + bias[i[axis]], name="bias_add")


@op
def moments(
    x: Tensor, *, axes: Sequence[int], shift: None = None, keepdims: bool = False
) -> tuple[Tensor, Tensor]:
    """The mean and the variance over `axes`. As in TensorFlow, `shift` is not used."""
    require_floats(x=x)
    wide, over = widened(x), axes_of(axes, x.ndim, "axes")
    mean = wide.mean(over, options.flag("keepdims", keepdims))
    kept = [at for at in range(x.ndim) if keepdims or at not in over]
    variance = vd.square(wide - spread(mean, kept, x.ndim)).mean(over, keepdims)
    return as_type(mean, x.dtype), as_type(variance, x.dtype)


@op
def batch_normalization(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    offset: Tensor | None,
    scale: Tensor | None,
    *,
    variance_epsilon: float,
) -> Tensor:
    """`(x - mean) / sqrt(variance + variance_epsilon) * scale + offset`, with broadcasting."""
    require_floats(x=x)
    gain = vd.rsqrt(variance + number("variance_epsilon", variance_epsilon))
    y = (x - mean) * (gain if scale is None else gain * scale)
    return as_type(y if offset is None else y + offset, x.dtype)


@op
def layer_normalization(
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-3,
) -> Tensor:
    """`x` with mean 0 and variance 1 over `axis`, times `gamma`, plus `beta`, as in Keras."""
    require_floats(x=x)
    wide, axes = widened(x), sorted(axes_of(axis, x.ndim))

    def weight(name: str, given: Tensor) -> Tensor:
        require_shape(name, given, [x.shape[at] for at in axes], "the sizes of `x` on `axis`")
        return spread(given, axes, x.ndim)

    centred = wide - wide.mean(axes, keepdims=True)
    variance = vd.square(centred).mean(axes, keepdims=True)
    y = centred * vd.rsqrt(variance + number("epsilon", epsilon))
    y = y if gamma is None else y * weight("gamma", gamma)
    return as_type(y if beta is None else y + weight("beta", beta), x.dtype)


@op
def l2_normalize(
    x: Tensor, *, axis: int | Sequence[int] | None = None, epsilon: float = 1e-12
) -> Tensor:
    """`x` over its length along `axis`, which counts as at least `sqrt(epsilon)`."""
    require_floats(x=x)
    squares = vd.square(widened(x)).sum(axes_of(axis, x.ndim), keepdims=True)
    return as_type(x * vd.rsqrt(maximum(squares, number("epsilon", epsilon))), x.dtype)


@op
def local_response_normalization(
    input: Tensor,
    *,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
) -> Tensor:
    """`input / (bias + alpha * s) ** beta`, where `s` sums the squares of the nearby channels."""
    require_floats(input=input)
    require_rank("input", input, 4)
    radius = options.integer("depth_radius", depth_radius, least=0)
    squares = vd.extend(vd.square(widened(input)))

    @vd.func(input.shape)
    def nearby(b: Any, i: Any, j: Any, c: Any) -> Tensor:
        return vd.sum(2 * radius + 1, lambda k: squares[b, i, j, c + k - radius])

    base = number("bias", bias) + number("alpha", alpha) * nearby
    return as_type(input * _inverse_power(base, number("beta", beta)), input.dtype)


def _inverse_power(base: Tensor, exponent: float) -> Tensor:
    """The usual exponents need only square roots."""
    if isinstance(exponent, float) and exponent in (0.5, 0.75):
        root = vd.rsqrt(base)
        return root if exponent == 0.5 else root * vd.sqrt(root)
    return base**-exponent
