"""The programs in PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.tuning.media import programs
from benchmarks.workload import Function

_COSINES = torch.tensor(programs.COSINES)


def _swiglu_vjp(gate: Tensor, up: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    return torch.ops.aten.silu_backward(dy * up, gate), dy * functional.silu(gate)


def _joined(fields: tuple[Tensor, ...]) -> list[Tensor]:
    tall = [torch.cat([x[-1:], x, x[:1]]) for x in fields]
    return [torch.cat([x[:, -1:], x, x[:, :1]], 1) for x in tall]


def _up_convolution(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    y = functional.conv_transpose2d(x.permute(0, 3, 1, 2), w.permute(2, 3, 0, 1), bias, stride=2)
    return y.relu_().permute(0, 2, 3, 1)


def _link_scores(*tensors: Tensor) -> Tensor:
    return programs.link_scores_in(torch, lambda x, at: x.index_select(0, at), *tensors)


# Not `partial`s: all of those share one allowance of compilations in a process.
FORMULAS: dict[str, Function] = {
    "cielab": lambda rgb: programs.cielab_in(torch, rgb),
    "cielab: logarithms": lambda rgb: programs.cielab_by_logarithms_in(torch, rgb),
    "swiglu-vjp": _swiglu_vjp,
    "spectral-shape": lambda *tensors: programs.spectral_shape_in(torch, *tensors),
    "spectral-shape: products": lambda *tensors: programs.spectral_shape_by_products_in(
        torch, *tensors
    ),
    "dice-vjp": lambda *tensors: programs.dice_vjp_in(torch, torch.sigmoid, *tensors),
    "shallow-water: rolls": lambda *fields: programs.water_step_by_rolls_in(torch, *fields),
    "shallow-water": lambda *fields: programs.water_step(_joined(fields)),
    "block-dct": lambda *tensors: programs.block_dct_in(torch, _COSINES, *tensors),
    "block-dct: one product": lambda *tensors: programs.block_dct_by_one_product_in(
        torch, _COSINES, *tensors
    ),
    "up-convolution": _up_convolution,
    "up-convolution: product": lambda *tensors: programs.up_convolution_in(
        torch, torch.relu_, *tensors
    ),
    "volume-rendering": lambda *tensors: programs.volume_rendering_in(torch, *tensors),
    "volume-rendering: sums": lambda *tensors: programs.volume_rendering_by_sums_in(
        torch, *tensors
    ),
    "link-scores": _link_scores,
}
