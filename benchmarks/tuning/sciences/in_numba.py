"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import ONE, TWO, ZERO, in_parts, serial, span, threaded
from benchmarks.tuning.sciences import programs
from benchmarks.tuning.sciences.programs import ACROSS, DOWN, NODES
from benchmarks.workload import Array, Function

FAR, FLOOR, RELAXATION = np.float32([programs.FAR, programs.FLOOR, programs.RELAXATION])
LINEAR, QUADRATIC, KINETIC = np.float32([3, 4.5, 1.5])
WEIGHTS = np.float32(programs.WEIGHTS)
BLOCK = 128


@serial
def _byte(fixed: int) -> int:
    return np.uint8(min(max(np.int32(fixed) >> 8, 0), 255))


@serial
def _rgb_row(luma: Array, chroma: Array, rgb: Array) -> None:
    for j in range(len(luma) // 2):
        u, v = np.int32(chroma[2 * j]) - 128, np.int32(chroma[2 * j + 1]) - 128
        for k in range(2):
            grey = 298 * (np.int32(luma[2 * j + k]) - 16) + 128
            rgb[6 * j + 3 * k] = _byte(grey + 409 * v)
            rgb[6 * j + 3 * k + 1] = _byte(grey - 100 * u - 208 * v)
            rgb[6 * j + 3 * k + 2] = _byte(grey + 516 * u)


@threaded
def _nv12(luma: Array, chroma: Array) -> Array:
    rgb = np.empty((len(luma), luma.shape[1], 3), np.uint8)
    for i in prange(len(luma)):
        _rgb_row(luma[i], chroma[np.int64(i) // 2].reshape(-1), rgb[i].reshape(-1))
    return rgb


@serial
def _fluid_row(f: Array, i: int, out: Array) -> None:
    _, height, width = f.shape
    density, u, v = np.zeros(width, f.dtype), np.zeros(width, f.dtype), np.zeros(width, f.dtype)
    for q in range(9):
        source, row = f[q, (i - DOWN[q]) % height], out[q, i]
        inner, shifted = row[1:], source[1 - ACROSS[q] :]
        for j in range(width - 2):
            inner[j] = shifted[j]
        row[0], row[-1] = source[-ACROSS[q]], source[(-1 - ACROSS[q]) % width]
        across, down = np.float32(ACROSS[q]), np.float32(DOWN[q])
        for j in range(width):
            density[j] += row[j]
            u[j] += across * row[j]
            v[j] += down * row[j]
    u /= density
    v /= density
    for q in range(9):
        row, across, down = out[q, i], np.float32(ACROSS[q]), np.float32(DOWN[q])
        for j in range(width):
            along, rest = across * u[j] + down * v[j], ONE - KINETIC * (u[j] * u[j] + v[j] * v[j])
            share = rest + along * (LINEAR + QUADRATIC * along)
            row[j] += RELAXATION * (WEIGHTS[q] * density[j] * share - row[j])


@threaded
def _lattice_boltzmann(f: Array) -> Array:
    out = np.empty_like(f)
    for i in prange(f.shape[1]):
        _fluid_row(f, np.int64(i), out)
    return out


@serial
def _align(a: Array, b: Array, out: Array) -> None:
    """Vectors run across pairs."""
    x, y, last = a.T.copy(), b.T.copy(), np.full((b.shape[1] + 1, len(b)), FAR, np.float32)
    new = last.copy()
    last[0] = 0
    for i in range(len(x)):
        for j in range(len(y)):
            cell, left, up, corner = new[j + 1], new[j], last[j + 1], last[j]
            for p in range(len(out)):
                cell[p] = abs(x[i, p] - y[j, p]) + min(up[p], corner[p], left[p])
        last[0] = FAR
        last, new = new, last
    out[:] = last[-1]


@threaded
def _time_warping(a: Array, b: Array) -> Array:
    out = np.empty(len(a), np.float32)
    for number in prange((len(a) + BLOCK - 1) // BLOCK):
        own = slice(number * BLOCK, (number + 1) * BLOCK)
        _align(a[own], b[own], out[own])
    return out


@serial
def _elements(u: Array, metric: Array, d: Array, out: Array) -> None:
    flux, turned = np.empty((3, NODES, NODES, NODES)), d.T.copy()
    for e in range(len(u)):
        for i in range(NODES):
            for j in range(NODES):
                for k in range(NODES):
                    r, s, t = 0.0, 0.0, 0.0
                    for m in range(NODES):
                        r += d[i, m] * u[e, m, j, k]
                        s += d[j, m] * u[e, i, m, k]
                        t += turned[m, k] * u[e, i, j, m]
                    g = metric[e, i, j, k]
                    flux[0, i, j, k], flux[1, i, j, k], flux[2, i, j, k] = g * r, g * s, g * t
        for i in range(NODES):
            for j in range(NODES):
                for k in range(NODES):
                    r, s, t = 0.0, 0.0, 0.0
                    for m in range(NODES):
                        r += d[m, i] * flux[0, m, j, k]
                        s += d[m, j] * flux[1, i, m, k]
                        t += d[m, k] * flux[2, i, j, m]
                    out[e, i, j, k] = r + s + t


@threaded
def _spectral_laplacian(u: Array, metric: Array, d: Array, parts: int) -> Array:
    out = np.empty_like(u)
    for part in prange(parts):
        own = span(len(u), part, parts)
        _elements(u[own], metric[own], d, out[own])
    return out


@serial
def _moments(centre: float, inverse: float, grid: Array, dy: Array) -> tuple[float, float, float]:
    first, second, third = ZERO, ZERO, ZERO
    for t in range(len(grid)):
        z = (grid[t] - centre) * inverse
        line = ONE / (ONE + z * z)
        slope = dy[t] * line * line * z
        first, second, third = first + dy[t] * line, second + slope, third + slope * z
    return first, second, third


@threaded
def _peaks_vjp(
    heights: Array, centres: Array, widths: Array, grid: Array, dy: Array
) -> tuple[Array, Array, Array]:
    dh, dc, dw = np.empty_like(heights), np.empty_like(centres), np.empty_like(widths)
    for s in prange(len(dy)):
        for k in range(heights.shape[1]):
            first, second, third = _moments(centres[s, k], ONE / widths[s, k], grid, dy[s])
            scale = TWO * heights[s, k] / widths[s, k]
            dh[s, k], dc[s, k], dw[s, k] = first, scale * second, scale * third
    return dh, dc, dw


@serial
def _add_normals(v: Array, faces: Array, total: Array) -> None:
    total[:] = 0
    for f in range(len(faces)):
        a, b, c = np.uint32(faces[f, 0]), np.uint32(faces[f, 1]), np.uint32(faces[f, 2])
        px, py, pz = v[b, 0] - v[a, 0], v[b, 1] - v[a, 1], v[b, 2] - v[a, 2]
        qx, qy, qz = v[c, 0] - v[a, 0], v[c, 1] - v[a, 1], v[c, 2] - v[a, 2]
        x, y, z = py * qz - pz * qy, pz * qx - px * qz, px * qy - py * qx
        for corner in (a, b, c):
            total[corner, 0] += x
            total[corner, 1] += y
            total[corner, 2] += z


@threaded
def _vertex_normals(vertices: Array, faces: Array, parts: int) -> Array:
    totals, out = np.empty((parts, len(vertices), 3), np.float32), np.empty_like(vertices)
    for part in prange(parts):
        _add_normals(vertices, faces[span(len(faces), part, parts)], totals[part])
    for i in prange(len(out)):
        x, y, z = ZERO, ZERO, ZERO
        for k in range(parts):
            x, y, z = x + totals[k, i, 0], y + totals[k, i, 1], z + totals[k, i, 2]
        scale = ONE / math.sqrt(x * x + y * y + z * z)
        out[i, 0], out[i, 1], out[i, 2] = x * scale, y * scale, z * scale
    return out


@threaded
def _backprojection(sinogram: Array, cos: Array, sin: Array, side: int) -> Array:
    image, middle = np.zeros((side, side), np.float32), np.float32(side // 2)
    for i in prange(side):
        for a in range(len(sinogram)):
            step = cos[a]
            start = (np.float32(i) - middle) * sin[a] + np.float32(sinogram.shape[1] // 2)
            for j in range(side):
                t = start + (np.float32(j) - middle) * step
                k = np.uint32(t)
                near, far = sinogram[a, k], sinogram[a, k + np.uint32(1)]
                image[i, j] += near + (t - np.float32(k)) * (far - near)
    return image


@serial
def _scores(members: Array, observed: Array, out: Array) -> None:
    """Vectors run across ensembles."""
    x, n = members.T.copy(), np.float32(members.shape[1])
    error, spread = np.zeros_like(out), np.zeros_like(out)
    for a in range(len(x)):
        for i in range(len(out)):
            error[i] += abs(x[a, i] - observed[i])
        for b in range(a):
            for i in range(len(out)):
                spread[i] += abs(x[a, i] - x[b, i])
    for i in range(len(out)):
        out[i] = (error[i] - spread[i] / n) / n


@threaded
def _crps(members: Array, observed: Array) -> Array:
    out, rows = np.empty_like(observed), 2 * BLOCK
    for number in prange((len(out) + rows - 1) // rows):
        own = slice(number * rows, (number + 1) * rows)
        _scores(members[own], observed[own], out[own])
    return out


@serial
def _bands(real: Array, imaginary: Array, turned: Array, out: Array) -> None:
    power = np.empty(real.shape[1], np.float32)
    for i in range(len(real)):
        for k in range(len(power)):
            power[k] = real[i, k] * real[i, k] + imaginary[i, k] * imaginary[i, k]
        for band in range(len(turned)):
            total = ZERO
            for k in range(len(power)):
                total += power[k] * turned[band, k]
            out[i, band] = math.log(total + FLOOR)


@threaded
def _log_mel(real: Array, imaginary: Array, filters: Array, parts: int) -> Array:
    out, turned = np.empty((len(real), filters.shape[1]), np.float32), filters.T.copy()
    for part in prange(parts):
        own = span(len(real), part, parts)
        _bands(real[own], imaginary[own], turned, out[own])
    return out


FORMULAS: dict[str, Function] = {
    "nv12": _nv12,
    "lattice-boltzmann": _lattice_boltzmann,
    "time-warping": _time_warping,
    "spectral-laplacian": in_parts(_spectral_laplacian),
    "peaks-vjp": _peaks_vjp,
    "vertex-normals": in_parts(_vertex_normals),
    "backprojection": lambda s, *turns: _backprojection(s, *turns, programs.image_side(s.shape[1])),
    "crps": _crps,
    "log-mel": in_parts(_log_mel),
}
