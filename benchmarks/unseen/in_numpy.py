"""Where another arrangement or a block at a time may beat the program's own formula."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks.unseen import programs
from benchmarks.unseen.programs import WORKLOADS
from benchmarks.workload import Array, Function, as_tuple


def _by_blocks(formula: Function, rows: int, *arrays: Array) -> tuple[Array, ...]:
    """The first axis of every array is cut into blocks that stay in the cache."""
    count, results = len(arrays[0]), list[Array]()
    for first in range(0, count, rows):
        own = slice(first, first + rows)
        parts = as_tuple(formula(*(each[own] for each in arrays)))
        results = results or [np.empty((count, *x.shape[1:]), x.dtype) for x in parts]
        for result, part in zip(results, parts, strict=True):
            result[own] = part
    return tuple(results)


def _shading(albedo: Array, normals: Array, roughness: Array, light: Array) -> Array:
    colours, formula = np.empty_like(albedo), WORKLOADS["shading"].formula
    for i in range(0, len(roughness), 16):
        own = slice(i, i + 16)
        colours[:, own] = formula(albedo[:, own], normals[:, own], roughness[own], light)
    return colours


def _welch(a: Array, b: Array) -> tuple[Array, Array]:
    """A product sums short rows sooner than `sum` does."""
    return programs.welch_in(np, a, b, lambda x: x @ np.ones(x.shape[1], x.dtype))


def _modulation_vjp(x: Array, scale: Array, shift: Array, dy: Array) -> tuple[Array, ...]:
    planes = (each.reshape(-1, 1, *each.shape[2:]) for each in (x, scale, shift, dy))
    dx, d_scale, d_shift = _by_blocks(WORKLOADS["modulation-vjp"].formula, 24, *planes)
    return dx.reshape(x.shape), d_scale.reshape(scale.shape), d_shift.reshape(shift.shape)


def _thin_edges(image: Array) -> Array:
    """`np.where` branches on each element, and arithmetic does not."""
    library = SimpleNamespace(abs=np.abs, where=lambda is_first, a, b: b + is_first * (a - b))
    edges = np.empty((len(image) - 4, image.shape[1] - 4), np.int16)
    for i in range(0, len(edges), 32):
        edges[i : i + 32] = programs.thin_edges_in(library, np.int16, image[i : i + 36])
    return edges


def _steered_power(*arrays: Array) -> Array:
    """A few frequencies at a time keep the beams in the cache."""
    (w, x), power = programs.real_factors_in(np, *arrays), 0
    for f in range(0, len(w), 4):
        beams = w[f : f + 4] @ x[f : f + 4]
        beams = beams.reshape(-1, w.shape[1] // 2, x.shape[2])
        power += np.einsum("fdt,fdt->dt", beams, beams)
    return power


FORMULAS: dict[str, Function] = {
    "shading: blocks": _shading,
    "welch: blocks": partial(_by_blocks, _welch, 1024),
    "modulation-vjp: blocks": _modulation_vjp,
    "thin-edges: blocks": _thin_edges,
    "weno: blocks": partial(_by_blocks, WORKLOADS["weno"].formula, 32),
    "steered-power: blocks": _steered_power,
}
