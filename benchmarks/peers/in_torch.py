"""The workloads in PyTorch, with its own operator wherever it has one."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.runner import Runner
from benchmarks.workload import Function
from benchmarks.workloads import (
    attention,
    blur,
    harris,
    histogram,
    layer_norm,
    lstm,
    maps,
    moving_average,
    nearest,
    pooling,
)


class Stepped(NamedTuple):
    """A loop that takes its step first. The compiler would unroll it, so it gets only the step."""

    loop: Function
    step: Function

    def __call__(self, *arguments: Tensor) -> Any:
        return self.loop(self.step, *arguments)


def runner(formula: Function, device: str = "cpu", *, compiled: bool = False) -> Runner:
    """`device` is "cpu" or "cuda"."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.cuda.empty_cache()
    return Runner(
        _compiled(formula) if compiled else formula,
        upload=lambda array: torch.tensor(array, device=device),
        download=lambda tensor: tensor.cpu().numpy(),
        wait=lambda _: torch.get_device_module(device).synchronize(),
    )


def _compiled(formula: Function) -> Function:
    if isinstance(formula, Stepped):
        return formula._replace(step=_compiled(formula.step))
    # All `partial`s count as one function, and past its limit that would quietly run eagerly.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    return torch.compile(formula, dynamic=False)


def _gelu(x: Tensor, bias: Tensor, residual: Tensor) -> Tensor:
    return functional.gelu(x + bias, approximate="tanh") + residual


def _layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, gain.shape, gain, bias, layer_norm.EPSILON)


def _layer_norm_vjp(x: Tensor, gain: Tensor, bias: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
    return torch.func.vjp(_layer_norm, x, gain, bias)[1](dy)


def _lstm(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    return lstm.cell_in(torch, gates.chunk(4, 1), c)


def _lstm_vjp(gates: Tensor, c: Tensor, d_c: Tensor, d_h: Tensor) -> tuple[Tensor, ...]:
    return torch.func.vjp(_lstm, gates, c)[1]((d_c, d_h))


def _steps(row: Tensor, x: Tensor) -> Tensor:
    """The averages that follow `row`."""
    rows = []
    for each in x:
        row = torch.lerp(each, row, moving_average.DECAY)
        rows.append(row)
    return torch.stack(rows)


def _moving_average(steps: Function, x: Tensor) -> Tensor:
    parts = [x[:1]]
    for part in x.split(moving_average.UNROLLED):
        parts.append(steps(parts[-1][-1], part))
    return torch.cat(parts[1:])


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    """On a CPU, `min` finds the place sooner than `argmin` does."""
    return torch.addmm((centres * centres).sum(1), points, centres.T, alpha=-2).min(1).indices


def _convolution(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """The permutations move no data: PyTorch sees that the channels are last in memory."""
    y = functional.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), bias)
    return y.relu_().permute(0, 2, 3, 1)


def _max_pool(x: Tensor) -> Tensor:
    y = functional.max_pool2d(x.permute(0, 3, 1, 2), pooling.WINDOW, pooling.STRIDE)
    return y.permute(0, 2, 3, 1)


def _attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The fused kernels take only four axes."""
    attend = functional.scaled_dot_product_attention
    return attend(q[None], k[None], v[None], scale=attention.SCALE)[0]


def _solve(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(a, b, upper=False)


FORMULAS: dict[str, Function] = {
    "launch": lambda a, b: a + b,
    "chain": lambda x: maps.chain_in(torch, x),
    "gelu": _gelu,
    "softmax": lambda x: torch.softmax(x, -1),
    "layer-norm": _layer_norm,
    "layer-norm-vjp": _layer_norm_vjp,
    "lstm": _lstm,
    "lstm-vjp": _lstm_vjp,
    "blur": blur.formula,
    "harris": harris.formula,
    "histogram": lambda x: torch.bincount(x, minlength=histogram.BINS),
    "moving-average": Stepped(_moving_average, _steps),
    "nearest": nearest.formula,
    "nearest: addmm": _nearest,
    "matmul": lambda a, b: a @ b,
    "convolution": _convolution,
    "max-pool": _max_pool,
    "attention": _attention,
    "attention: bmm": lambda q, k, v: torch.softmax(q * attention.SCALE @ k.mT, -1) @ v,
    "solve": _solve,
    "batched-solve": _solve,
}
