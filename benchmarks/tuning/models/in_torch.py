"""The programs in PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.in_torch import Stepped
from benchmarks.tuning.models import programs
from benchmarks.tuning.models.programs import REACH
from benchmarks.workload import Function

_UNROLLED = 8


def _acoustic_wave(now: Tensor, before: Tensor, courant: Tensor) -> Tensor:
    return programs.leapfrog(functional.pad(now, (REACH,) * 6), before, courant)


def _reflected(raw: Tensor) -> Tensor:
    return functional.pad(raw[None], (1,) * 4, "reflect")[0]


def _skinning(points: Tensor, joints: Tensor, weights: Tensor, bones: Tensor) -> Tensor:
    bag = functional.embedding_bag(joints, bones.flatten(1), mode="sum", per_sample_weights=weights)
    blend = bag.view(-1, 3, 4)
    return (blend[:, :, :3] * points[:, None]).sum(2) + blend[:, :, 3]


def _steps(a: Tensor, h: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The state after a few steps, and their outputs."""
    ys = []
    for t in range(inputs[0].shape[1]):
        h, y = programs.scan_step_in(torch, a, h, *(each[:, t] for each in inputs))
        ys.append(y)
    return h, torch.stack(ys, 1)


def _selective_scan(
    steps: Function, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor
) -> Tensor:
    a, parts = a.T.contiguous(), []
    h = x.new_zeros(len(x), *a.shape)
    for inputs in zip(*(each.split(_UNROLLED, 1) for each in (x, dt, b, c)), strict=True):
        h, part = steps(a, h, *inputs)
        parts.append(part)
    return torch.cat(parts, 1)


def _skinning_by_terms(*tensors: Tensor) -> Tensor:
    return programs.skinning_by_terms(lambda x, at: x.index_select(0, at), *tensors)


def _linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return programs.linear_attention_in(torch, lambda x: functional.elu(x) + 1, q, k, v)


# Not `partial`s: all of those share one allowance of compilations in a process.
FORMULAS: dict[str, Function] = {
    "box-overlaps": lambda a, b: programs.box_overlaps_in(torch, a, b),
    "detrend": lambda x: programs.detrend_in(torch, x),
    "detrend: products": lambda x: programs.detrend_by_products_in(torch, x),
    "snake-vjp": lambda *tensors: programs.snake_vjp_in(torch, *tensors),
    "keypoints-vjp": lambda *tensors: programs.keypoints_vjp_in(torch, *tensors),
    "acoustic-wave": _acoustic_wave,
    "demosaic": lambda raw: programs.demosaic_in(torch, _reflected(raw)),
    "demosaic: masks": lambda raw: programs.demosaic_by_masks_in(torch, _reflected(raw)),
    "skinning": _skinning,
    "skinning: terms": _skinning_by_terms,
    "selective-scan": Stepped(_selective_scan, _steps),
    "linear-attention": _linear_attention,
}
