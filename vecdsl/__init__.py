"""An array language embedded in Python: write what to compute and, if you wish, how."""

import importlib
import typing

from vecdsl.errors import (
    BoundsError,
    DefinitionError,
    Error,
    Float64Warning,
    FormatError,
    ScheduleError,
    ShapeError,
    TargetError,
)
from vecdsl.jit.checking import check
from vecdsl.jit.compiled import Compiled, load
from vecdsl.jit.compiler import cache_info
from vecdsl.jit.differences import check_grad
from vecdsl.jit.gradients import grad, vjp
from vecdsl.jit.kernel import Kernel, kernel
from vecdsl.jit.lowered import Lowered
from vecdsl.jit.targets import to_device
from vecdsl.lang.tracing.forms import (
    asarray,
    concatenate,
    extend,
    func,
    recurrence,
    require,
    scatter,
    stack,
    where,
)
from vecdsl.lang.tracing.functions import (
    abs,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    ceil,
    clip,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    negative,
    power,
    reciprocal,
    rint,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    tanh,
    trunc,
)
from vecdsl.lang.tracing.gradients import stop_gradient
from vecdsl.lang.tracing.reductions import (
    all,
    any,
    argmax,
    argmin,
    fold,
    max,
    mean,
    min,
    prod,
    range,
    sum,
)
from vecdsl.lang.tracing.signature import Spec
from vecdsl.lang.tracing.tensor import Tensor
from vecdsl.runtime.cuda.card import release_device_memory
from vecdsl.runtime.device_array import DeviceArray
from vecdsl.schedule import Schedule
from vecdsl.tuning import tune

__all__ = [
    "BoundsError",
    "Compiled",
    "DefinitionError",
    "DeviceArray",
    "Error",
    "Float64Warning",
    "FormatError",
    "Kernel",
    "Lowered",
    "Schedule",
    "ScheduleError",
    "ShapeError",
    "Spec",
    "TargetError",
    "Tensor",
    "abs",
    "all",
    "any",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmin",
    "asarray",
    "cache_info",
    "ceil",
    "check",
    "check_grad",
    "clip",
    "compare",
    "concatenate",
    "cos",
    "cosh",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "extend",
    "floor",
    "fold",
    "func",
    "grad",
    "isfinite",
    "isinf",
    "isnan",
    "kernel",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "logical_and",
    "logical_not",
    "logical_or",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "negative",
    "power",
    "prod",
    "profile",
    "range",
    "reciprocal",
    "recurrence",
    "release_device_memory",
    "require",
    "rint",
    "round",
    "rsqrt",
    "scatter",
    "side_by_side",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "stack",
    "stop_gradient",
    "sum",
    "tan",
    "tanh",
    "to_device",
    "trunc",
    "tune",
    "vjp",
    "where",
]

if typing.TYPE_CHECKING:
    from vecdsl import ops as ops
    from vecdsl.display.loops import side_by_side
    from vecdsl.profiling import compare, profile
else:
    _HOMES = {"compare": "profiling", "profile": "profiling", "side_by_side": "display.loops"}

    def __dir__():
        return sorted({*globals(), *_HOMES, "ops"})

    def __getattr__(name):
        """The library, the profiler and the displays are imported at their first use."""
        if name == "ops":
            return importlib.import_module("vecdsl.ops")
        if name in _HOMES:
            return getattr(importlib.import_module(f"vecdsl.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'vecdsl' has no attribute {name!r}")
