"""The programs in PyTorch."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.in_torch import Stepped
from benchmarks.tuning.mixed import programs
from benchmarks.tuning.mixed.programs import LEVELS
from benchmarks.workload import Function


def _router(logits: Tensor) -> tuple[Tensor, Tensor]:
    gates, experts = logits.softmax(1).topk(2)
    return experts, gates


def _padded(x: Tensor) -> Tensor:
    return functional.pad(x[None], (1,) * 4, "replicate")[0]


def _cooccurrence(patches: Tensor) -> Tensor:
    codes = programs.pair_codes(patches).flatten(1).long()
    counts = torch.zeros(len(codes), LEVELS**2).scatter_add_(
        1, codes, torch.ones(1).expand_as(codes)
    )
    return programs.frequencies_in(torch, counts, patches)


def _grouped_convolution(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    groups = len(bias) // w.shape[2]
    y = functional.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), bias, 1, 1, 1, groups)
    return y.relu_().permute(0, 2, 3, 1)


FORMULAS: dict[str, Function] = {
    "theta-e": partial(programs.theta_e_in, torch),
    "theta-e: logarithms": partial(programs.theta_e_by_logarithms_in, torch),
    "router": _router,
    "router: masked": partial(programs.router_in, torch, torch.amax),
    "interactions-vjp": partial(programs.interactions_vjp_in, torch),
    "interactions-vjp: products": partial(programs.interactions_vjp_by_products_in, torch),
    "response-norm-vjp": partial(programs.response_norm_vjp_in, torch),
    "optical-flow": partial(programs.optical_flow_by, _padded),
    "cooccurrence": _cooccurrence,
    "runoff": Stepped(partial(programs.runoff_in, torch), partial(programs.one_day_in, torch)),
    "late-interaction": partial(programs.late_interaction_in, torch, torch.amax),
    "grouped-convolution": _grouped_convolution,
}
