"""The programs in JAX."""

from functools import partial

import jax
from jax import Array, lax
from jax import numpy as jnp

from benchmarks.tuning.sciences import programs
from benchmarks.workload import Function


def _time_warping(a: Array, b: Array) -> Array:
    a, n, m = a.T, a.shape[1], b.shape[1]
    padded = jnp.pad(b.T[::-1], ((n - 1, n - 1), (0, 0)))

    def step(d: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        facing = lax.dynamic_slice_in_dim(padded, n + m - 2 - d, n)
        return programs.antidiagonal_in(jnp, a, facing, *state)

    return lax.fori_loop(0, n + m - 1, step, programs.borders_in(jnp, a))[0][-1]


def _peaks_vjp(*arrays: Array) -> tuple[Array, Array, Array]:
    *lines, grid, dy = arrays
    return jax.vjp(partial(programs.peaks_in, jnp, grid=grid), *lines)[1](dy)


def _vertex_normals(vertices: Array, faces: Array) -> Array:
    a, b, c = (vertices[faces[:, k]] for k in range(3))
    total = jnp.zeros_like(vertices).at[faces].add(jnp.cross(b - a, c - a)[:, None])
    return total / jnp.linalg.norm(total, axis=1, keepdims=True)


def _backprojection(sinogram: Array, cos: Array, sin: Array) -> Array:
    side = programs.image_side(sinogram.shape[1])
    offsets = jnp.arange(side, dtype=cos.dtype) - side // 2
    pick = lambda view, at: view.take(at.astype(jnp.int32), mode="clip")
    step = lambda image, view: (image + programs.shadow_in(jnp, pick, offsets, *view), None)
    return lax.scan(step, jnp.zeros((side, side), cos.dtype), (sinogram, cos, sin))[0]


FORMULAS: dict[str, Function] = {
    "nv12": partial(programs.nv12_in, jnp, jnp.astype),
    "lattice-boltzmann": partial(programs.lattice_boltzmann_in, jnp),
    "time-warping": _time_warping,
    "spectral-laplacian": partial(programs.spectral_laplacian_in, jnp),
    "peaks-vjp": _peaks_vjp,
    "peaks-vjp: derived": partial(programs.peaks_vjp_in, jnp),
    "vertex-normals": _vertex_normals,
    "backprojection": _backprojection,
    "crps": partial(programs.crps_in, jnp),
    "crps: shifts": lambda members, observed: programs.crps_by_shifts_in(jnp, members.T, observed),
    "log-mel": partial(programs.log_mel_in, jnp),
}
