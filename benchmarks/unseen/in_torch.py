"""The programs in PyTorch."""

from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor

from benchmarks.peers.in_torch import Stepped
from benchmarks.unseen import programs
from benchmarks.unseen.programs import DISTANCES, PERIOD
from benchmarks.workload import Function

# `torch.where` branches on each element, and arithmetic does not.
_BY_ARITHMETIC = SimpleNamespace(abs=torch.abs, where=lambda is_first, a, b: b + is_first * (a - b))


def _welch(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    def group(x: Tensor) -> tuple[Tensor, ...]:
        count = (x == x).sum(1, dtype=x.dtype)
        mean = x.nansum(1) / count
        return count, mean, (x - mean[:, None]).square_().nansum(1)

    return programs.compared(torch.sqrt, group(a), group(b))


def _welch_by_comparisons(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The compiler's `isnan` is slower than a comparison."""

    def group(x: Tensor) -> tuple[Tensor, ...]:
        count = torch.where(x == x, 1.0, 0.0).sum(1)
        mean = torch.where(x == x, x, 0.0).sum(1) / count
        return count, mean, torch.where(x == x, x - mean[:, None], 0.0).square().sum(1)

    return programs.compared(torch.sqrt, group(a), group(b))


def _modulation_vjp(x: Tensor, scale: Tensor, shift: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
    gain = 1 + scale[:, :, None, None]
    dz = torch.ops.aten.silu_backward(dy, torch.addcmul(shift[:, :, None, None], x, gain))
    return dz * gain, (dz * x).sum((2, 3)), dz.sum((2, 3))


def _adapter_vjp_with_rank_first(x: Tensor, down: Tensor, up: Tensor, dy: Tensor) -> tuple:
    d_hidden = up @ dy.T
    return d_hidden.T @ down.T, (d_hidden @ x).T.contiguous(), down.T @ x.T @ dy


def _thin_edges(step: Function, image: Tensor) -> Tensor:
    """The compiler has no vectors of int16, so it gets all but the last cast."""
    return step(image).short()


def _hough(points: Tensor, normals: Tensor) -> Tensor:
    places = programs.distance(*points.T.contiguous(), normals[:, :1], normals[:, 1:]).long()
    empty = torch.zeros(len(normals), DISTANCES, dtype=torch.int32)
    return empty.scatter_add_(1, places, empty.new_ones(()).expand_as(places))


def _days(rates: Tensor, state: tuple, days: Tensor) -> tuple[tuple, Tensor]:
    rows, forecasts = rates.unbind(), []
    for seen in days:
        state, forecast = programs.one_day(rows, state, seen)
        forecasts.append(forecast)
    return state, torch.stack(forecasts)


def _holt_winters(steps: Function, sales: Tensor, rates: Tensor) -> Tensor:
    state, parts = programs.first_state(torch.zeros_like, sales), []
    for days in sales.split(2 * PERIOD):
        state, part = steps(rates, state, days)
        parts.append(part)
    return torch.cat(parts)


def _steered_power_by_blocks(*arrays: Tensor) -> Tensor:
    """A few frequencies at a time keep the beams in the cache."""
    w, x = programs.real_factors_in(torch, *arrays)
    power = sum((a @ b).square_().sum(0) for a, b in zip(w.split(16), x.split(16), strict=True))
    return torch.add(*power.chunk(2))


FORMULAS: dict[str, Function] = {
    "shading": partial(programs.shading_by, torch.sqrt, torch.relu),
    "welch": _welch,
    "welch: comparisons": _welch_by_comparisons,
    "modulation-vjp": _modulation_vjp,
    "modulation-vjp: derived": partial(programs.modulation_vjp_by, torch.sigmoid, torch.sum),
    "adapter-vjp": partial(programs.adapter_vjp_by, torch.t),
    "adapter-vjp: rank first": _adapter_vjp_with_rank_first,
    "thin-edges": partial(programs.thin_edges_in, _BY_ARITHMETIC, Tensor.short),
    "thin-edges: int32": Stepped(_thin_edges, partial(programs.thin_edges_in, torch, Tensor.int)),
    "weno": partial(programs.weno_by, torch.cat),
    "weno: one division": partial(programs.weno_by, torch.cat, divides_once=True),
    "hough": _hough,
    "holt-winters": Stepped(_holt_winters, _days),
    "steered-power": _steered_power_by_blocks,
    "steered-power: terms": partial(programs.steered_power_by_terms_in, torch),
}
