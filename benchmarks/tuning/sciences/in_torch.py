"""The programs in PyTorch."""

from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.in_torch import Stepped
from benchmarks.tuning.sciences import programs
from benchmarks.workload import Function

_LIBRARY = SimpleNamespace(
    clip=torch.clip,
    int32=torch.int32,
    repeat=torch.repeat_interleave,
    reshape=torch.reshape,
    stack=torch.stack,
    uint8=torch.uint8,
)


def _time_warping(step: Function, a: Tensor, b: Tensor) -> Tensor:
    a, n, m = a.T.contiguous(), a.shape[1], b.shape[1]
    padded = functional.pad(b.T.flip(0).contiguous(), (0, 0, n - 1, n - 1))
    state = programs.borders_in(torch, a)
    for first in reversed(range(n + m - 1)):
        state = step(a, padded[first : first + n], *state)
    return state[0][-1]


def _vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    axes, corners = vertices.T.contiguous(), faces.T.contiguous().long()
    normals = torch.stack(programs.cross(*(axes.index_select(1, each) for each in corners)))
    total = torch.zeros_like(axes)
    for each in corners:
        total.scatter_add_(1, each.expand(3, -1), normals)
    return (total * (total * total).sum(0).rsqrt()).T.contiguous()


def _backprojection(sinogram: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    side = programs.image_side(sinogram.shape[1])
    offsets = torch.arange(side, dtype=cos.dtype) - side // 2
    rows = offsets[:, None] * sin[:, None, None] + sinogram.shape[1] // 2
    t = (offsets * cos[:, None, None] + rows).flatten(1)
    k = t.long()
    return (
        torch.lerp(sinogram.gather(1, k), sinogram[:, 1:].gather(1, k), t - k)
        .sum(0)
        .view(side, side)
    )


FORMULAS: dict[str, Function] = {
    "nv12": partial(programs.nv12_in, _LIBRARY, lambda x, dtype: x.to(dtype)),
    "lattice-boltzmann": partial(programs.lattice_boltzmann_in, torch),
    "time-warping": Stepped(_time_warping, partial(programs.antidiagonal_in, torch)),
    "spectral-laplacian": programs.spectral_laplacian,
    "peaks-vjp": partial(programs.peaks_vjp_in, torch),
    "vertex-normals": _vertex_normals,
    "backprojection": _backprojection,
    "crps": lambda members, y: programs.crps_by_shifts_in(torch, members.T.contiguous(), y),
    "log-mel": partial(programs.log_mel_in, torch),
}
