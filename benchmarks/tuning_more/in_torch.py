"""The programs in PyTorch."""

from functools import partial
from math import prod

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.in_torch import Stepped
from benchmarks.tuning_more import programs
from benchmarks.tuning_more.programs import BINS, EPSILON, GROUPS, STRIDE
from benchmarks.workload import Function


def _group_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return functional.silu(functional.group_norm(x, GROUPS, gain, bias, EPSILON), inplace=True)


def _rms_norm_vjp(x: Tensor, gain: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    norm = lambda x, gain: functional.rms_norm(x, gain.shape, gain, EPSILON)
    return torch.func.vjp(norm, x, gain)[1](dy)


def _stem(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    y = functional.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), bias, STRIDE)
    return y.relu_().permute(0, 2, 3, 1)


def _deposit(points: Tensor, weights: Tensor) -> Tensor:
    numbers = programs.bin_numbers(lambda x: x.long(), points)
    return weights.new_zeros(prod(BINS)).scatter_add_(0, numbers, weights).reshape(BINS)


FORMULAS: dict[str, Function] = {
    "group-norm": _group_norm,
    "rms-norm-vjp": _rms_norm_vjp,
    "stem": _stem,
    "opening": lambda image: programs.opening_in(torch, image),
    "jacobi": programs.jacobi,
    "similarities": lambda a, b: torch.einsum("ink,jnk->nij", a, b),
    "log-sum-exp": lambda x: torch.logsumexp(x, 1),
    "deposit": _deposit,
    "tridiagonal": Stepped(partial(programs.tridiagonal_in, torch), programs.eliminated),
}
