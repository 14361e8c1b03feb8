"""The functions whose gradient TensorFlow makes 0 for a cotangent of 0, whatever their slope.

Code relies on it to mask a pole, as in `mask * tf.sqrt(distances)` with a diagonal of zeros.
"""

from collections.abc import Callable
from typing import Any

import vecdsl as vd


def _maskable(function: Callable[[Any], Any], slope_at: Callable[[Any], Any]) -> vd.Kernel:
    @vd.kernel
    def pole(x: vd.Tensor) -> Any:
        return function(x)

    @pole.gradient
    def _(x: vd.Tensor, dy: vd.Tensor) -> Any:
        slope = slope_at(x)
        # A finite slope stays, since the cotangent may be differentiated in turn.
        return dy * vd.where((dy != 0) | vd.isfinite(slope), slope, 0)

    return pole


reciprocal = _maskable(vd.reciprocal, lambda x: -vd.square(1 / x))
rsqrt = _maskable(vd.rsqrt, lambda x: -0.5 * vd.rsqrt(x) * vd.square(vd.rsqrt(x)))
sqrt = _maskable(vd.sqrt, lambda x: 0.5 / vd.sqrt(x))
