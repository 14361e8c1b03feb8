"""The programs in PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.in_torch import Stepped
from benchmarks.tuning import programs
from benchmarks.workload import Function


def _cross_entropy_vjp(logits: Tensor, labels: Tensor, d_loss: Tensor) -> tuple[Tensor]:
    loss = lambda x: functional.cross_entropy(x, labels, reduction="none")
    return torch.func.vjp(loss, logits)[1](d_loss)


def _batch_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    y = functional.batch_norm(x.permute(0, 3, 1, 2), None, None, gain, bias, training=True)
    return y.relu_().permute(0, 2, 3, 1)


def _depthwise(x: Tensor, w: Tensor) -> Tensor:
    filters = w.permute(2, 0, 1)[:, None]
    y = functional.conv2d(x.permute(0, 3, 1, 2), filters, padding=1, groups=len(filters))
    return y.permute(0, 2, 3, 1)


def _depthwise_by_slices(x: Tensor, w: Tensor) -> Tensor:
    return programs.depthwise_in(lambda x, widths: functional.pad(x, sum(widths[::-1], ())), x, w)


def _heat_step(old: Tensor, new: Tensor) -> None:
    new[1:-1, 1:-1] = programs.interior_step(old)


def _heat(step: Function, first: Tensor) -> Tensor:
    old, new = first.clone(), first.clone()
    for _ in range(programs.STEPS):
        step(old, new)
        old, new = new, old
    return old


def _segment_sum(rows: Tensor, ids: Tensor) -> Tensor:
    return rows.new_zeros(programs.SEGMENTS, rows.shape[1]).index_add_(0, ids, rows)


def _returns(step: Function, rewards: Tensor, discounts: Tensor) -> Tensor:
    columns = [rewards[:, -1].contiguous()]
    for t in reversed(range(rewards.shape[1] - 1)):
        columns.append(step(rewards[:, t], discounts[:, t], columns[-1]))
    return torch.stack(columns[::-1], 1)


FORMULAS: dict[str, Function] = {
    "cross-entropy-vjp": _cross_entropy_vjp,
    "batch-norm": _batch_norm,
    "depthwise": _depthwise,
    "depthwise: slices": _depthwise_by_slices,
    "unsharp": programs.unsharp,
    "heat": Stepped(_heat, _heat_step),
    "gram": programs.gram,
    "segment-sum": _segment_sum,
    "returns": Stepped(_returns, torch.addcmul),
    "n-body": lambda *arrays: programs.n_body_in(torch, torch.rsqrt, *arrays),
}
