"""The programs in Halide, with hand schedules. A scatter over a mesh does not suit it."""

from functools import reduce
from itertools import combinations
from operator import add

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import in_registers
from benchmarks.tuning.sciences import programs
from benchmarks.tuning.sciences.programs import ACROSS, DOWN, FAR, FLOOR, NODES
from benchmarks.workload import Array, Function


def _nv12(*arrays: Array) -> Function:
    luma, chroma = inputs = parameters(*arrays)
    (c, x, y, task), (wide, rgb) = variables("c x y task"), funcs("wide rgb")
    wide[x, y, c] = chroma[c, x, y]
    samples = luma[x, y], wide[x // 2, y // 2, 0], wide[x // 2, y // 2, 1]
    rgb[c, x, y] = hl.u8(hl.clamp(hl.mux(c, programs.colours(*map(hl.i32, samples))), 0, 255))

    rgb.split(y, task, y, 16).parallel(task).unroll(c).vectorize(x, 2 * LANES)
    wide.compute_at(rgb, task).reorder(c, x, y).unroll(c).vectorize(x, 2 * LANES)
    return compiled({rgb: (*arrays[0].shape, 3)}, inputs)


def _lattice_boltzmann(array: Array) -> Function:
    """Each row is copied with a cell of its other end on each side."""
    (f,), (_, height, width) = parameters(array), array.shape
    (x, y, q, task), (padded, out) = variables("x y q task"), funcs("padded out")
    row = (y - hl.mux(q, [hl.i32(each) for each in DOWN])) % height
    padded[x, y, q] = f[hl.clamp(hl.likely(x), 0, width - 1), row, q]
    padded[-1, y, q] = f[width - 1, row, q]
    padded[width, y, q] = f[0, row, q]
    out[x, y, q] = hl.mux(
        q, programs.collide([padded[x - ACROSS[k], y, k] for k in range(9)], hl.f32)
    )

    out.reorder(q, x, y).split(y, task, y, 8).parallel(task).unroll(q).vectorize(x, LANES)
    padded.compute_at(out, y).unroll(q).vectorize(x, LANES)
    for end in range(2):
        padded.update(end).unroll(q)
    return compiled({out: array.shape}, [f])


def _time_warping(*arrays: Array) -> Function:
    """Vectors run across pairs."""
    a, b = inputs = parameters(*arrays)
    (count, n), m = arrays[0].shape, arrays[1].shape[1]
    (p, i, j, task), r = variables("p i j task"), hl.RDom([(0, m), (0, n)])
    x, y, cost, out = funcs("x y cost out")
    x[p, i] = a[i, p]
    y[p, j] = b[j, p]
    cost[p, j, i] = hl.select((i == -1) & (j == -1), hl.f32(0), hl.f32(FAR))
    above = hl.min(cost[p, r.x, r.y - 1], cost[p, r.x - 1, r.y - 1])
    cost[p, r.x, r.y] = hl.abs(x[p, r.y] - y[p, r.x]) + hl.min(above, cost[p, r.x - 1, r.y])
    out[p] = cost[p, m - 1, n - 1]

    out.split(p, task, p, 2 * LANES).parallel(task).vectorize(p)
    for each in x, y, cost:
        each.compute_at(out, task).vectorize(p)
    cost.update().reorder(p, r.x, r.y).vectorize(p)
    return compiled({out: (count,)}, inputs)


def _spectral_laplacian(*arrays: Array) -> Function:
    """A row of nodes is a vector."""
    u, metric, d = inputs = parameters(*arrays)
    k, j, i, e, task = variables("k j i e task")
    turned, r, s, t, out = funcs("turned r s t out")
    total = lambda term: reduce(add, map(term, range(NODES)))
    turned[k, j] = d[j, k]
    r[k, j, i, e] = metric[k, j, i, e] * total(lambda m: d[m, i] * u[k, j, m, e])
    s[k, j, i, e] = metric[k, j, i, e] * total(lambda m: d[m, j] * u[k, m, i, e])
    t[k, j, i, e] = metric[k, j, i, e] * total(lambda m: turned[k, m] * u[m, j, i, e])
    out[k, j, i, e] = total(
        lambda m: d[i, m] * r[k, j, m, e] + d[j, m] * s[k, m, i, e] + d[k, m] * t[m, j, i, e]
    )

    out.split(e, task, e, 8).parallel(task).vectorize(k, 4).unroll(k)
    turned.compute_root()
    for each in r, s, t:
        each.compute_at(out, e).vectorize(k, 4).unroll(k)
    return compiled({out: arrays[0].shape}, inputs)


def _peaks_vjp(*arrays: Array) -> Function:
    """Vectors run across spectra."""
    heights, centres, widths, grid, dy = inputs = parameters(*arrays)
    (k, i, which, io, task), t = variables("k i which io task"), hl.RDom([(0, len(arrays[3]))]).x
    lines, sums, out = funcs("lines sums out")
    lines[i, k] = (centres[k, i], 1 / widths[k, i])
    z = (grid[t] - lines[i, k][0]) * lines[i, k][1]
    line = 1 / (1 + z * z)
    weighted = dy[t, i] * line
    terms = weighted, weighted * line * z, weighted * line * z * z
    sums[i, k] = (hl.f32(0),) * 3
    sums[i, k] = tuple(sums[i, k][n] + term for n, term in enumerate(terms))
    scale = 2 * heights[k, i] * lines[i, k][1]
    out[k, i, which] = hl.mux(which, [sums[i, k][0], scale * sums[i, k][1], scale * sums[i, k][2]])

    out.split(i, io, i, LANES).reorder(k, i, which, io)
    out.split(io, task, io, 2, GUARD).parallel(task).unroll(k).vectorize(i).unroll(which)
    lines.compute_at(out, io).vectorize(i).unroll(k)
    in_registers(sums, out, io)
    run = compiled({out: (3, *arrays[0].shape)}, inputs)
    return lambda *arrays: tuple(run(*arrays)[0])


def _backprojection(*arrays: Array) -> Function:
    sinogram, cos, sin = inputs = parameters(*arrays)
    views, detectors = arrays[0].shape
    side, a = programs.image_side(detectors), hl.RDom([(0, views)]).x
    (x, y), (total, image) = variables("x y"), funcs("total image")
    t = (x - side // 2) * cos[a] + ((y - side // 2) * sin[a] + detectors // 2)
    k = hl.clamp(hl.i32(t), 0, detectors - 2)
    total[x, y] = hl.f32(0)
    total[x, y] += sinogram[k, a] + (t - k) * (sinogram[k + 1, a] - sinogram[k, a])
    image[x, y] = total[x, y]

    image.parallel(y, 4).vectorize(x, LANES)
    total.compute_at(image, x).vectorize(x).update().vectorize(x)
    return compiled({image: (side, side)}, inputs)


def _crps(*arrays: Array) -> Function:
    """Vectors run across ensembles."""
    members, observed = inputs = parameters(*arrays)
    (count, n), (i, k, io, task) = arrays[0].shape, variables("i k io task")
    x, out = funcs("x out")
    x[i, k] = members[k, i]
    total = lambda terms: reduce(add, [reduce(add, terms[first::4]) for first in range(4)])
    error = total([hl.abs(x[i, a] - observed[i]) for a in range(n)])
    spread = total([hl.abs(x[i, a] - x[i, b]) for a, b in combinations(range(n), 2)])
    out[i] = (error - spread / n) / n

    out.split(i, io, i, LANES).split(io, task, io, 64, GUARD).parallel(task).vectorize(i)
    x.compute_at(out, io).vectorize(i).unroll(k)
    return compiled({out: (count,)}, inputs)


def _log_mel(*arrays: Array) -> Function:
    """Vectors run along the bands, which are padded to whole ones."""
    real, imaginary, filters = inputs = parameters(*arrays)
    (bins, bands), (j, i, io, task) = arrays[2].shape, variables("j i io task")
    (wide, power, total, logs, out), k = funcs("wide power total logs out"), hl.RDom([(0, bins)]).x
    wide[j, i] = filters[hl.min(j, bands - 1), i]
    power[j, i] = real[j, i] * real[j, i] + imaginary[j, i] * imaginary[j, i]
    total[j, i] = hl.f32(0)
    total[j, i] += power[k, i] * wide[j, k]
    logs[j, i] = hl.log(total[j, i] + hl.f32(FLOOR))
    out[j, i] = logs[j, i]

    out.split(i, io, i, 6).split(io, task, io, 16, GUARD).parallel(task).vectorize(j, 8)
    wide.compute_root()
    power.compute_at(out, io).vectorize(j, LANES)
    logs.compute_at(out, io).vectorize(j, LANES, hl.TailStrategy.RoundUp)
    in_registers(total.bound(j, 0, -(-bands // LANES) * LANES), out, io)
    return compiled({out: (len(arrays[0]), bands)}, inputs)


FORMULAS: dict[str, Function] = {
    "nv12": _nv12,
    "lattice-boltzmann": _lattice_boltzmann,
    "time-warping": _time_warping,
    "spectral-laplacian": _spectral_laplacian,
    "peaks-vjp": _peaks_vjp,
    "backprojection": _backprojection,
    "crps": _crps,
    "log-mel": _log_mel,
}
