"""The programs in PyTorch."""

from functools import partial
from math import inf

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.in_torch import Stepped
from benchmarks.unseen import programs
from benchmarks.workload import Function


def _summary(table: Tensor, is_known: Tensor) -> tuple[Tensor, ...]:
    filled = partial(torch.where, is_known, table)
    mean = filled(0).sum(0) / is_known.sum(0, dtype=table.dtype)
    return mean, filled(inf).amin(0), filled(-inf).amax(0)


def _variation_vjp(images: Tensor, d_loss: Tensor) -> tuple[Tensor]:
    return torch.func.vjp(partial(programs.variation_in, torch), images)[1](d_loss)


def _fir(signals: Tensor, taps: Tensor) -> Tensor:
    return functional.conv1d(signals, taps.expand(len(signals), 1, -1), groups=len(signals))


def _sampled(image: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    height, width = image.shape
    grid = torch.stack([xs * (2 / (width - 1)) - 1, ys * (2 / (height - 1)) - 1], 2)
    # Threads share only the batch, so each row is an item of it.
    images = image.expand(len(grid), 1, -1, -1)
    return functional.grid_sample(images, grid[:, None], align_corners=True)[:, 0, 0]


FORMULAS: dict[str, Function] = {
    "adam": partial(programs.adam_in, torch),
    "correlation": partial(programs.correlation_in, torch),
    "summary": _summary,
    "variation-vjp": _variation_vjp,
    "fir": _fir,
    "fir: slices": programs.fir_by_slices,
    "life": lambda cells: programs.life_in(torch.cat, cells).to(torch.uint8),
    "mahalanobis": programs.mahalanobis,
    "viterbi": Stepped(programs.viterbi_in, partial(programs.advanced, torch.amax)),
    "warp": _sampled,
    "warp: take": partial(programs.warp_in, torch, lambda x: x.long()),
}
