"""The programs in PyTorch."""

from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.in_torch import Stepped
from benchmarks.tuning.signals import programs
from benchmarks.tuning.signals.programs import RADIUS
from benchmarks.workload import Function

_LIBRARY = SimpleNamespace(
    clip=torch.clip,
    min=torch.amin,
    sqrt=torch.sqrt,
    stack=torch.stack,
    sum=torch.sum,
    take=lambda x, at: x[at],
    vecdot=torch.linalg.vecdot,
    where=torch.where,
)


def _dense_vjp(x: Tensor, w: Tensor, b: Tensor, dy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return torch.func.vjp(lambda x, w, b: torch.addmm(b, x, w).tanh(), x, w, b)[1](dy)


def _elman(step: Function, inputs: Tensor, w: Tensor) -> Tensor:
    states = [torch.zeros_like(inputs[0])]
    for x in inputs.unbind():
        states.append(step(x, states[-1], w))
    return torch.stack(states[1:])


def _bilateral(image: Tensor) -> Tensor:
    return programs.bilateral_in(torch, functional.pad(image[None], (RADIUS,) * 4, "replicate")[0])


def _stereo(left: Tensor, right: Tensor) -> Tensor:
    return programs.stereo_by_keys(torch, left.short(), right.short(), lambda costs: costs.int())


FORMULAS: dict[str, Function] = {
    "rotary": partial(programs.rotary_in, torch),
    "dense-vjp": _dense_vjp,
    "elman": Stepped(_elman, lambda x, h, w: torch.addmm(x, h, w).tanh_()),
    "bilateral": _bilateral,
    "stereo": _stereo,
    "lennard-jones": partial(programs.forces_by_axes_in, _LIBRARY),
    "mixture": lambda *tensors: programs.scores_by_products_in(torch, *tensors).softmax(1),
    "autocorrelation": partial(programs.autocorrelation_in, _LIBRARY),
    "signed-distance": partial(programs.signed_distance_in, _LIBRARY),
}
