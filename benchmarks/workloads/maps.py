"""Elementwise work: a chain of five functions, and bias + tanh GELU + residual."""

import math
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Work, Workload

SLOPE, CUBIC = math.sqrt(2 / math.pi), 0.044715


def chain_in(library: Any, x: Any) -> Any:
    return library.exp(-library.tanh(library.log1p(library.sqrt(library.abs(x)))))


def gelu_in(library: Any, x: Any, bias: Any, residual: Any) -> Any:
    z = x + bias
    return 0.5 * z * (1 + library.tanh(SLOPE * (z + CUBIC * z * z * z))) + residual


@vd.kernel
def chain(x: vd.Tensor) -> vd.Tensor:
    return chain_in(vd, x)


@vd.kernel
def gelu(x: vd.Tensor, bias: vd.Tensor, residual: vd.Tensor) -> vd.Tensor:
    return gelu_in(vd, x, bias, residual)


CHAIN = Workload(
    chain,
    formula=lambda x: chain_in(np, x),
    shapes={"small": [(1031,)], "cpu": [(2**22,)], "gpu": [(2**26,)]},
    cost=lambda x: Work(4 * 2 * x[0], 6 * x[0]),
)

GELU = Workload(
    gelu,
    formula=lambda *arrays: gelu_in(np, *arrays),
    shapes={
        "small": [(13, 131), (131,), (13, 131)],
        "cpu": [(4096, 1024), (1024,), (4096, 1024)],
        "gpu": [(65536, 1024), (1024,), (65536, 1024)],
    },
    cost=lambda x, bias, _: Work(4 * (3 * math.prod(x) + bias[0]), 11 * math.prod(x)),
    batch={0: 0, 2: 0},
)
