"""The programs in PyTorch."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.in_torch import Stepped
from benchmarks.tuning.assorted import programs
from benchmarks.tuning.assorted.programs import BINOMIAL, FAR, HEIGHT, WIDTH
from benchmarks.workload import Function


def _divergence(teacher: Tensor, student: Tensor) -> Tensor:
    log_p, log_q = teacher.log_softmax(1), student.log_softmax(1)
    return (log_p.exp() * (log_p - log_q)).sum(1)


def _short_convolution(x: Tensor, w: Tensor) -> Tensor:
    """The permutations move no data: PyTorch sees that the channels are last in memory."""
    y = functional.conv2d(x[:, None].permute(0, 3, 1, 2), w.T[:, None, None], groups=w.shape[1])
    return y.permute(0, 2, 3, 1).squeeze(1)


def _vjp(convolution: Function, x: Tensor, w: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    return torch.func.vjp(convolution, x, w)[1](dy)


def _wrap(grid: Tensor) -> Tensor:
    return functional.pad(grid[None], (1, 1, 1, 1), "circular")[0]


def _pyramid(planes: Tensor) -> Tensor:
    taps = torch.tensor(BINOMIAL)
    window = taps.outer(taps).expand(len(planes), 1, -1, -1)
    return functional.conv2d(planes, window, stride=2, groups=len(planes))


def _seams(step: Function, energy: Tensor) -> Tensor:
    rows = [energy[:, 0].contiguous()]
    for row in energy.unbind(1)[1:]:
        rows.append(step(rows[-1], row))
    return torch.stack(rows, 1)


def _depth_map(rows: Tensor, columns: Tensor, depths: Tensor) -> Tensor:
    far = depths.new_full((HEIGHT * WIDTH + 1,), FAR)
    pixels = programs.pixels_in(torch, rows, columns)
    return far.scatter_reduce_(0, pixels.long(), depths, "amin")[:-1].view(HEIGHT, WIDTH)


FORMULAS: dict[str, Function] = {
    "haversine": partial(programs.haversine_in, torch),
    "divergence": _divergence,
    "short-convolution-vjp": partial(_vjp, _short_convolution),
    "short-convolution-vjp: slices": partial(_vjp, programs.short_convolution),
    "gray-scott": partial(programs.gray_scott_by_rolls, torch.roll),
    "gray-scott: slices": partial(programs.gray_scott_by_slices, _wrap),
    "pyramid": _pyramid,
    "pyramid: slices": programs.pyramid_by_slices,
    "perceptron": lambda x, w, b, v, c: torch.addmm(c, torch.addmm(b, x, w).relu_(), v),
    "kalman": programs.kalman_by_products,
    "seams": Stepped(_seams, partial(programs.seam_row, torch.minimum, torch.cat)),
    "depth-map": _depth_map,
    "power-iteration": partial(programs.power_iteration_in, torch),
    "power-iteration: products": partial(programs.power_iteration_by_products_in, torch),
}
