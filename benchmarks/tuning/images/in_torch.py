"""The programs in PyTorch."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.tuning.images import programs
from benchmarks.workload import Function


def _sampled(image: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    height, width = image.shape
    grid = torch.stack([xs * (2 / (width - 1)) - 1, ys * (2 / (height - 1)) - 1], 2)
    # Threads share only the batch, so each row is an item of it.
    images = image.expand(len(grid), 1, -1, -1)
    return functional.grid_sample(images, grid[:, None], align_corners=True)[:, 0, 0]


def _variation_vjp(images: Tensor, d_loss: Tensor) -> tuple[Tensor]:
    return torch.func.vjp(partial(programs.variation_in, torch), images)[1](d_loss)


FORMULAS: dict[str, Function] = {
    "unsharp": programs.unsharp,
    "opening": lambda image: programs.opening_in(torch, image),
    "life": lambda cells: programs.life_in(torch.cat, cells).to(torch.uint8),
    "warp": _sampled,
    "warp: take": partial(programs.warp_in, torch, lambda x: x.long()),
    "variation-vjp": _variation_vjp,
}
