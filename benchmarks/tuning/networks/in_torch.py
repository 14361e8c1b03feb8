"""The programs in PyTorch."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.tuning.networks import programs
from benchmarks.tuning.networks.programs import EPSILON, GROUPS, STRIDE
from benchmarks.workload import Function


def _batch_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    y = functional.batch_norm(x.permute(0, 3, 1, 2), None, None, gain, bias, training=True)
    return y.relu_().permute(0, 2, 3, 1)


def _group_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return functional.silu(functional.group_norm(x, GROUPS, gain, bias, EPSILON), inplace=True)


def _rms_norm_vjp(x: Tensor, gain: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    norm = lambda x, gain: functional.rms_norm(x, gain.shape, gain, EPSILON)
    return torch.func.vjp(norm, x, gain)[1](dy)


def _cross_entropy_vjp(logits: Tensor, labels: Tensor, d_loss: Tensor) -> tuple[Tensor]:
    loss = lambda x: functional.cross_entropy(x, labels, reduction="none")
    return torch.func.vjp(loss, logits)[1](d_loss)


def _depthwise(x: Tensor, w: Tensor) -> Tensor:
    filters = w.permute(2, 0, 1)[:, None]
    y = functional.conv2d(x.permute(0, 3, 1, 2), filters, padding=1, groups=len(filters))
    return y.permute(0, 2, 3, 1)


def _depthwise_by_slices(x: Tensor, w: Tensor) -> Tensor:
    return programs.depthwise_in(lambda x, widths: functional.pad(x, sum(widths[::-1], ())), x, w)


def _stem(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    y = functional.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), bias, STRIDE)
    return y.relu_().permute(0, 2, 3, 1)


FORMULAS: dict[str, Function] = {
    "batch-norm": _batch_norm,
    "group-norm": _group_norm,
    "rms-norm-vjp": _rms_norm_vjp,
    "cross-entropy-vjp": _cross_entropy_vjp,
    "depthwise": _depthwise,
    "depthwise: slices": _depthwise_by_slices,
    "stem": _stem,
    "adam": partial(programs.adam_in, torch),
}
