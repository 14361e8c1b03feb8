"""The programs in PyTorch."""

from functools import partial

import torch
from torch import Tensor

from benchmarks.peers.in_torch import Stepped
from benchmarks.tuning.numerics import programs
from benchmarks.workload import Function


def _heat_step(old: Tensor, new: Tensor) -> None:
    new[1:-1, 1:-1] = programs.interior_step(old)


def _heat(step: Function, first: Tensor) -> Tensor:
    old, new = first.clone(), first.clone()
    for _ in range(programs.STEPS):
        step(old, new)
        old, new = new, old
    return old


FORMULAS: dict[str, Function] = {
    "heat": Stepped(_heat, _heat_step),
    "jacobi": programs.jacobi,
    "n-body": lambda *arrays: programs.n_body_in(torch, torch.rsqrt, *arrays),
    "tridiagonal": Stepped(partial(programs.tridiagonal_in, torch), programs.eliminated),
}
