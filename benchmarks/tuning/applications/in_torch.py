"""The programs in PyTorch."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.tuning.applications import programs
from benchmarks.tuning.applications.programs import POOL
from benchmarks.workload import Function


def _pool_by_product(scores: Tensor, values: Tensor) -> Tensor:
    return torch.einsum("bt,btc->bc", scores.softmax(1), values)


def _pool_by_sum(scores: Tensor, values: Tensor) -> Tensor:
    return (scores.softmax(1)[:, :, None] * values).sum(1)


def _vjp(pool: Function, scores: Tensor, values: Tensor, d_mean: Tensor) -> tuple[Tensor, Tensor]:
    return torch.func.vjp(pool, scores, values)[1](d_mean)


def _sparse_product(rows: Tensor, columns: Tensor, entries: Tensor, x: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add_(0, rows, entries * x.index_select(0, columns))


def _lenet(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return functional.max_pool2d(functional.conv2d(x, w, bias).relu_(), POOL)


def _lenet_by_slices(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return programs.pool_by_slices(torch.maximum, functional.conv2d(x, w, bias)).relu_()


FORMULAS: dict[str, Function] = {
    "black-scholes": partial(programs.black_scholes_in, torch),
    "sinkhorn": programs.sinkhorn,
    "weighted-pool-vjp": partial(_vjp, _pool_by_product),
    "weighted-pool-vjp: sum": partial(_vjp, _pool_by_sum),
    "guided": programs.guided,
    "sparse-product": _sparse_product,
    "summed-area": lambda images: images.cumsum(2).cumsum_(1),
    "projection": lambda x, w, bias: functional.linear(x, w, bias).relu_(),
    "lenet": _lenet,
    "lenet: slices": _lenet_by_slices,
    "cholesky": lambda a: torch.linalg.cholesky_ex(a).L,
}
