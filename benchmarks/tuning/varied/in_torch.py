"""The programs in PyTorch."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.in_torch import Stepped
from benchmarks.tuning.varied import programs
from benchmarks.tuning.varied.programs import BINS, DILATION
from benchmarks.workload import Function

_UNROLLED = 16


def _density_vjp_with_examples_last(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Vectors then run across the examples, and not along the few components."""
    turned = [x.T.contiguous().T for x in arrays[:3]]
    softmax = lambda x: x.T.softmax(0).T
    gradients = programs.density_vjp_by(torch.exp, softmax, *turned, *arrays[3:])
    return tuple(each.contiguous() for each in gradients)


def _padded(image: Tensor) -> Tensor:
    return functional.pad(image[None], (1, 1, 1, 1), "replicate")[0]


def _split_sums(bins: Tensor, *values: Tensor) -> tuple[Tensor, ...]:
    columns = bins.T.contiguous().long()
    empty = torch.zeros(len(columns), BINS)
    return tuple(empty.scatter_add(1, columns, x.expand_as(columns)) for x in values)


def _samples(b: Tensor, a: Tensor, state: tuple, samples: Tensor) -> tuple[tuple, Tensor]:
    taps, outputs = (b.unbind(), a.unbind()), []
    for sample in samples:
        state, y = programs.one_sample(*taps, state, sample)
        outputs.append(y)
    return state, torch.stack(outputs)


def _biquad(steps: Function, x: Tensor, b: Tensor, a: Tensor) -> Tensor:
    state, parts = (torch.zeros(len(x)), torch.zeros(len(x))), []
    for samples in x.T.contiguous().split(_UNROLLED):
        state, part = steps(b, a, state, samples)
        parts.append(part)
    return torch.cat(parts).T.contiguous()


def _dilated_convolution(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """As an image of one row, the input keeps its channels last in memory."""
    image, taps = x[:, None].permute(0, 3, 1, 2), w[None].permute(3, 2, 0, 1)
    y = functional.conv2d(image, taps, bias, 1, (0, (len(w) - 1) * DILATION), (1, DILATION))
    return x + y.relu_()[:, :, 0, : x.shape[1]].mT


FORMULAS: dict[str, Function] = {
    "neurons": partial(programs.neurons_in, torch),
    "neurons: exponentials": partial(programs.neurons_by_exponentials_in, torch),
    "vibration": partial(programs.vibration_in, torch),
    "density-loss-vjp": partial(programs.density_vjp_by, torch.exp, partial(torch.softmax, dim=1)),
    "density-loss-vjp: examples last": _density_vjp_with_examples_last,
    "contrastive-vjp": partial(programs.contrastive_vjp_in, torch),
    "perona-malik": partial(programs.perona_malik_by_masks_in, torch, torch.nn.ZeroPad2d(1)),
    "perona-malik: fluxes": partial(programs.perona_malik_by_fluxes, _padded),
    "median": partial(programs.median_in, torch),
    "split-sums": _split_sums,
    "biquad": Stepped(_biquad, _samples),
    "dilated-convolution": _dilated_convolution,
    "dilated-convolution: product": partial(programs.dilated_by_product_in, torch, torch.relu),
}
