"""The programs in PyTorch."""

from functools import partial
from math import inf, prod

import torch
from torch import Tensor

from benchmarks.tuning.statistics import programs
from benchmarks.tuning.statistics.programs import BINS
from benchmarks.workload import Function


def _summary(table: Tensor, is_known: Tensor) -> tuple[Tensor, ...]:
    filled = partial(torch.where, is_known, table)
    mean = filled(0).sum(0) / is_known.sum(0, dtype=table.dtype)
    return mean, filled(inf).amin(0), filled(-inf).amax(0)


def _segment_sum(rows: Tensor, ids: Tensor) -> Tensor:
    return rows.new_zeros(programs.SEGMENTS, rows.shape[1]).index_add_(0, ids, rows)


def _deposit(points: Tensor, weights: Tensor) -> Tensor:
    numbers = programs.bin_numbers(lambda x: x.long(), points)
    return weights.new_zeros(prod(BINS)).scatter_add_(0, numbers, weights).reshape(BINS)


FORMULAS: dict[str, Function] = {
    "correlation": partial(programs.correlation_in, torch),
    "summary": _summary,
    "log-sum-exp": lambda x: torch.logsumexp(x, 1),
    "gram": programs.gram,
    "similarities": lambda a, b: torch.einsum("ink,jnk->nij", a, b),
    "mahalanobis": programs.mahalanobis,
    "segment-sum": _segment_sum,
    "deposit": _deposit,
}
