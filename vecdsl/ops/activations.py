"""The activations of `tf.nn`, and a chain of unary ops by name.

A kink is a `where`, which gives it TensorFlow's gradient, and is tested so that NaN passes through.
"""

import math
from collections.abc import Sequence

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.ops import elementwise
from vecdsl.ops.calling import Op, op
from vecdsl.ops.options import flag, number, refuse, several

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _between(x: Tensor, low: int, high: int) -> Tensor:
    return vd.where(x <= low, low, vd.where(x >= high, high, x))


@op
def relu(features: Tensor) -> Tensor:
    """`max(features, 0)`."""
    return vd.where(features <= 0, 0, features)


@op
def relu1(features: Tensor) -> Tensor:
    """`features` within 0 and 1."""
    return _between(features, 0, 1)


@op
def relu6(features: Tensor) -> Tensor:
    """`features` within 0 and 6."""
    return _between(features, 0, 6)


@op
def leaky_relu(features: Tensor, *, alpha: float = 0.2) -> Tensor:
    """`features`, times `alpha` where it is not positive."""
    return vd.where(features > 0, features, features * number("alpha", alpha))


@op
def elu(features: Tensor) -> Tensor:
    """`exp(features) - 1` below 0, and `features` above."""
    return vd.where(features < 0, vd.expm1(features), features)


@op
def selu(features: Tensor) -> Tensor:
    """The scaled `elu` that keeps a mean of 0 and a variance of 1."""
    below = vd.expm1(features) * (_SELU_SCALE * _SELU_ALPHA)
    return vd.where(features < 0, below, features * _SELU_SCALE)


@op
def gelu(features: Tensor, *, approximate: bool = False) -> Tensor:
    """`features` times the normal distribution function at it, or that function's `tanh` form."""
    x = features
    if flag("approximate", approximate):
        # (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel in the lower tail.
        return x * vd.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * (1 + vd.erf(x * math.sqrt(0.5)))


@op
def softplus(features: Tensor) -> Tensor:
    """`log(1 + exp(features))`, without overflow."""
    # Both terms take the same side at 0, so every derivative is right there.
    return relu(features) + vd.log1p(vd.exp(vd.where(features <= 0, features, -features)))


@op
def softsign(features: Tensor) -> Tensor:
    """`features / (1 + abs(features))`."""
    return features / (1 + vd.abs(features))


@op
def silu(features: Tensor, *, beta: float = 1.0) -> Tensor:
    """`features * sigmoid(beta * features)`."""
    return features * vd.sigmoid(number("beta", beta) * features)


_MATH = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log1p negative "
    "reciprocal rint round rsqrt sigmoid sign sin sinh sqrt square tan tanh"
)
_ACTIVATIONS = elu, gelu, leaky_relu, relu, relu1, relu6, selu, silu, softplus, softsign
UNARY: dict[str, Op] = {
    **{name: getattr(elementwise, name) for name in _MATH.split()},
    **{each.__name__: each for each in _ACTIVATIONS},
}


@op
def chain(x: Tensor, *, names: Sequence[str]) -> Tensor:
    """The unary ops in `names`, first to last, in one pass. A name's case does not matter."""
    if not several(names):
        refuse("names", "the names of one or more unary ops", names)
    for name in several(names):
        if not isinstance(name, str) or name.lower() not in UNARY:
            refuse("names", f"among {', '.join(sorted(UNARY))}", name)
        x = UNARY[name.lower()](x)
    return x
