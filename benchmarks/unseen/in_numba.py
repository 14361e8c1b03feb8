"""The programs as loops in numba.

A tuple's length is part of its type, so a loop over an argument such as `ranks` is unrolled.
"""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import HALF, ONE, TWO, ZERO, in_parts, serial, span, threaded
from benchmarks.unseen import programs
from benchmarks.unseen.programs import BITS, CENTRE, DISTANCES, PERIOD
from benchmarks.workload import Array, Function

f32, i16, i32 = np.float32, np.int16, np.int32
REFLECTANCE, COURANT, EPSILON = f32([programs.REFLECTANCE, programs.COURANT, programs.EPSILON])


@serial
def _light_row(x: Array, y: Array, z: Array, roughness: Array, light: Array, out: Array) -> None:
    """`out` gets the albedo's factor, and the highlight."""
    a, b, c, diffuse, highlight = light[0], light[1], light[2], out[0], out[1]
    between = math.sqrt(HALF * (ONE + c))
    fresnel = REFLECTANCE + (ONE - REFLECTANCE) * f32((ONE - between) ** 5)
    for j in range(len(x)):
        over, r = ONE / math.sqrt(x[j] * x[j] + y[j] * y[j] + z[j] * z[j]), roughness[j]
        to_light, to_eye = (x[j] * a + y[j] * b + z[j] * c) * over, z[j] * over
        halfway, facing = (to_light + to_eye) * (HALF / between), max(to_light, ZERO)
        width, k = (r * r) * (r * r), (r + ONE) * (r + ONE) * f32(1 / 8)
        spread = halfway * halfway * (width - ONE) + ONE
        hidden = (facing * (ONE - k) + k) * (to_eye * (ONE - k) + k)
        diffuse[j] = (ONE - fresnel) * f32(1 / math.pi) * facing
        highlight[j] = fresnel * f32(0.25 / math.pi) * width * facing / (spread * spread * hidden)


@serial
def _colour_row(albedo: Array, diffuse: Array, highlight: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] = albedo[j] * diffuse[j] + highlight[j]


@threaded
def _shading(albedo: Array, n: Array, roughness: Array, light: Array, parts: int) -> Array:
    colours = np.empty_like(albedo)
    for part in prange(parts):
        own, terms = span(len(roughness), part, parts), np.empty((2, n.shape[2]), f32)
        for i in range(own.start, own.stop):
            _light_row(n[0, i], n[1, i], n[2, i], roughness[i], light, terms)
            for c in range(3):
                _colour_row(albedo[c, i], terms[0], terms[1], colours[c, i])
    return colours


@serial
def _is_known(x: float) -> bool:
    """Fast-math takes it that no float is a NaN."""
    return i32(f32(x).view(i32) & 0x7FFFFFFF) <= i32(0x7F800000)


@serial
def _group(x: Array, i: int, columns: tuple) -> tuple[float, float, float]:
    """The count, the mean and the mean's variance."""
    count, total, squares = ZERO, ZERO, ZERO
    for j in range(len(columns)):
        is_known = _is_known(x[i, j])
        count += ONE if is_known else ZERO
        total += x[i, j] if is_known else ZERO
    mean = total / count
    for j in range(len(columns)):
        centred = (x[i, j] if _is_known(x[i, j]) else mean) - mean
        squares += centred * centred
    return count, mean, squares / (count * (count - ONE))


@threaded
def _welch(a: Array, b: Array, of_a: tuple, of_b: tuple) -> tuple[Array, Array]:
    t, freedom = np.empty(len(a), f32), np.empty(len(a), f32)
    for i in prange(len(a)):
        m, first, p = _group(a, i, of_a)
        n, second, q = _group(b, i, of_b)
        t[i] = (first - second) / math.sqrt(p + q)
        freedom[i] = (p + q) * (p + q) / (p * p / (m - ONE) + q * q / (n - ONE))
    return t, freedom


@serial
def _one_plane(x: Array, gain: float, shift: float, dy: Array, dx: Array) -> tuple[float, float]:
    """The calls have a loop of their own, so that the arithmetic takes vectors."""
    d_scale, d_shift = ZERO, ZERO
    for p in range(len(x)):
        dx[p] = math.exp(-(x[p] * gain + shift))
    for p in range(len(x)):
        gate = ONE / (ONE + dx[p])
        dz = dy[p] * gate * (ONE + (x[p] * gain + shift) * (ONE - gate))
        dx[p], d_scale, d_shift = dz * gain, d_scale + dz * x[p], d_shift + dz
    return d_scale, d_shift


@threaded
def _modulation_vjp(x: Array, scale: Array, shift: Array, dy: Array) -> tuple[Array, Array, Array]:
    dx, d_scale, d_shift = np.empty_like(x), np.empty_like(scale), np.empty_like(shift)
    for plane in prange(scale.size):
        n, c = divmod(np.int64(plane), scale.shape[1])
        d_scale[n, c], d_shift[n, c] = _one_plane(
            x[n, c].ravel(), ONE + scale[n, c], shift[n, c], dy[n, c].ravel(), dx[n, c].ravel()
        )
    return dx, d_scale, d_shift


@serial
def _four_rows(x: Array, blank: Array) -> tuple:
    row = lambda n: x[n] if n < len(x) else blank
    return row(0), row(1), row(2), row(3)


@serial
def _dots(rows: tuple, w: Array) -> tuple[float, float, float, float]:
    a, b, c, d = rows
    p = q = r = s = ZERO
    for k in range(len(w)):
        p, q, r, s = p + a[k] * w[k], q + b[k] * w[k], r + c[k] * w[k], s + d[k] * w[k]
    return p, q, r, s


@serial
def _add_rows(rows: tuple, weights: tuple, out: Array) -> None:
    (a, b, c, d), (p, q, r, s) = rows, weights
    for k in range(len(out)):
        out[k] += p * a[k] + q * b[k] + r * c[k] + s * d[k]


@serial
def _mix_rows(weights: Array, rows: Array, ranks: tuple, out: Array) -> None:
    for k in range(len(out)):
        total = ZERO
        for r in range(len(ranks)):
            total += weights[r] * rows[r, k]
        out[k] = total


@serial
def _some_tokens(
    x: Array, down: Array, up: Array, dy: Array, ranks: tuple, dx: Array, sums: Array
) -> None:
    """Four tokens at a time. Those past the end are rows of zeros."""
    blank, d_hidden = np.zeros(x.shape[1], f32), np.empty((4, len(up)), f32)
    for n in range(0, len(x), 4):
        xs, dys = _four_rows(x[n:], blank), _four_rows(dy[n:], blank)
        for r in range(len(ranks)):
            slopes = _dots(dys, up[r])
            d_hidden[0, r], d_hidden[1, r], d_hidden[2, r], d_hidden[3, r] = slopes
            _add_rows(xs, slopes, sums[0, r])
            _add_rows(dys, _dots(xs, down[r]), sums[1, r])
        for i in range(min(4, len(x) - n)):
            _mix_rows(d_hidden[i], down, ranks, dx[n + i])


@threaded
def _adapter_vjp(
    x: Array, down: Array, up: Array, dy: Array, ranks: tuple, parts: int
) -> tuple[Array, Array, Array]:
    dx, turned = np.empty_like(x), down.T.copy()
    sums = np.zeros((parts, 2, len(up), x.shape[1]), f32)
    for part in prange(parts):
        own = span(len(x), part, parts)
        _some_tokens(x[own], turned, up, dy[own], ranks, dx[own], sums[part])
    total = sums.sum(0)
    return dx, total[0].T.copy(), total[1]


@serial
def _adapter_vjp_by_products(x: Array, down: Array, up: Array, dy: Array) -> tuple:
    """The threads are the BLAS's."""
    d_hidden = dy @ up.T
    return d_hidden @ down.T, x.T @ d_hidden, (x @ down).T @ dy


@serial
def _sobel_row(up: Array, row: Array, down: Array, strength: Array, sector: Array) -> None:
    """The sectors are level, upright, rising and falling. The casts keep the lanes narrow."""
    for j in range(len(strength)):
        falling, rising = i16(down[j + 2]) - i16(up[j]), i16(up[j + 2]) - i16(down[j])
        x = i16(falling + rising + 2 * (i16(row[j + 2]) - i16(row[j])))
        y = i16(falling - rising + 2 * (i16(down[j + 1]) - i16(up[j + 1])))
        a, b = max(x, i16(-x)), max(y, i16(-y))
        slanted = i16(2) if i16(x ^ y) < 0 else i16(3)
        steep = i16(1) if i16(12 * a) < i16(5 * b) else slanted
        strength[j], sector[j] = a + b, i16(0) if i16(12 * b) < i16(5 * a) else steep


@serial
def _pick(sector: int, level: int, upright: int, rising: int, falling: int) -> int:
    straight, slanted = level if sector == 0 else upright, rising if sector == 2 else falling
    return straight if sector < 2 else slanted


@serial
def _thin_row(up: Array, row: Array, down: Array, sector: Array, out: Array) -> None:
    for j in range(len(out)):
        before = _pick(sector[j + 1], row[j], up[j + 1], up[j + 2], up[j])
        after = _pick(sector[j + 1], row[j + 2], down[j + 1], down[j], down[j + 2])
        here = row[j + 1]
        out[j] = here if (here > before) & (here >= after) else i16(0)


@serial
def _thin_strip(image: Array, out: Array) -> None:
    """Only the last three rows of strengths and sectors are kept."""
    shape = 3, image.shape[1] - 2
    strength, sector = np.empty(shape, i16), np.empty(shape, i16)
    for i in range(len(out) + 2):
        a, b, c = (i + 1) % 3, (i + 2) % 3, i % 3
        _sobel_row(image[i], image[i + 1], image[i + 2], strength[c], sector[c])
        if i >= 2:
            _thin_row(strength[a], strength[b], strength[c], sector[b], out[i - 2])


@threaded
def _thin_edges(image: Array, parts: int) -> Array:
    edges = np.empty((len(image) - 4, image.shape[1] - 4), i16)
    for part in prange(parts):
        own = span(len(edges), part, parts)
        _thin_strip(image[own.start :], edges[own])
    return edges


@serial
def _rough(bend: float, slope: float) -> float:
    rough = EPSILON + f32(13 / 12) * bend * bend + f32(0.25) * slope * slope
    return rough * rough


@serial
def _advect_rows(rows: Array, moved: Array) -> None:
    width = rows.shape[1]
    wide, faces = np.empty(width + 5, f32), np.empty(width + 1, f32)
    for i in range(len(rows)):
        row, out = rows[i], moved[i]
        for j in range(width):
            wide[j + 3] = row[j]
        wide[0], wide[1], wide[2], wide[-2], wide[-1] = row[-3], row[-2], row[-1], row[0], row[1]
        for j in range(width + 1):
            a, b, c, d, e = wide[j], wide[j + 1], wide[j + 2], wide[j + 3], wide[j + 4]
            p = _rough(a - TWO * b + c, a - f32(4) * b + f32(3) * c)
            q = _rough(b - TWO * c + d, b - d)
            r = _rough(c - TWO * d + e, f32(3) * c - f32(4) * d + e)
            u, v, w = q * r, f32(6) * p * r, f32(3) * p * q
            total = u * (TWO * a - f32(7) * b + f32(11) * c) + v * (f32(5) * c - b + TWO * d)
            faces[j] = (total + w * (TWO * c + f32(5) * d - e)) / (u + v + w)
        for j in range(width):
            out[j] = row[j] - COURANT / f32(6) * (faces[j + 1] - faces[j])


@threaded
def _weno(u: Array, parts: int) -> Array:
    moved = np.empty_like(u)
    for part in prange(parts):
        own = span(len(u), part, parts)
        _advect_rows(u[own], moved[own])
    return moved


@serial
def _vote(x: Array, y: Array, normals: Array, votes: Array) -> None:
    """The places have a loop of their own, which takes vectors."""
    places = np.empty(len(x), np.uint16)
    for a in range(len(normals)):
        cosine, sine, row = normals[a, 0], normals[a, 1], votes[a]
        row[:] = 0
        for n in range(len(x)):
            places[n] = i32(x[n] * cosine + y[n] * sine + CENTRE) >> BITS
        for n in range(len(x)):
            row[places[n]] += 1


@threaded
def _hough(points: Array, normals: Array, parts: int) -> Array:
    x, y, votes = points[:, 0].copy(), points[:, 1].copy(), np.empty((len(normals), DISTANCES), i32)
    for part in prange(parts):
        own = span(len(normals), part, parts)
        _vote(x, y, normals[own], votes[own])
    return votes


@serial
def _one_day(
    rates: tuple, level: Array, trend: Array, season: Array, seen: Array, out: Array
) -> None:
    alpha, beta, gamma = rates
    for s in range(len(out)):
        base, slope, usual = level[s] + trend[s], trend[s], season[s]
        error = seen[s] - (base + usual)
        level[s], trend[s] = base + alpha[s] * error, slope + beta[s] * error
        season[s], out[s] = usual + gamma[s] * error, base + usual


@serial
def _some_series(sales: Array, rates: Array, own: slice, forecasts: Array) -> None:
    level, rows = sales[0][own].copy(), (rates[0][own], rates[1][own], rates[2][own])
    trend, seasons = np.zeros_like(level), np.zeros((PERIOD, len(level)), f32)
    for t in range(len(sales)):
        _one_day(rows, level, trend, seasons[t % PERIOD], sales[t][own], forecasts[t][own])


@threaded
def _holt_winters(sales: Array, rates: Array, parts: int) -> Array:
    forecasts = np.empty_like(sales)
    for part in prange(parts):
        _some_series(sales, rates, span(sales.shape[1], part, parts), forecasts)
    return forecasts


@serial
def _add_bins(
    w_re: Array, w_im: Array, x_re: Array, x_im: Array, own: slice, microphones: tuple
) -> Array:
    """A frequency's spectra are copied to rows of whole vectors."""
    frames, count = x_re.shape[2], len(microphones)
    padded = (frames + 31) // 32 * 32
    x, power = np.zeros((2 * count, padded), f32), np.zeros((w_re.shape[1], padded), f32)
    w = np.empty(2 * count, f32)
    for f in range(own.start, own.stop):
        for m in range(count):
            for t in range(frames):
                x[m, t] = x_re[m, f, t]
            for t in range(frames):
                x[count + m, t] = x_im[m, f, t]
        for d in range(len(power)):
            for m in range(count):
                w[m], w[count + m] = w_re[f, d, m], w_im[f, d, m]
            for t in range(padded):
                real = imaginary = ZERO
                for m in range(count):
                    real += w[m] * x[m, t] - w[count + m] * x[count + m, t]
                    imaginary += w[m] * x[count + m, t] + w[count + m] * x[m, t]
                power[d, t] += real * real + imaginary * imaginary
    return power[:, :frames]


@threaded
def _steered_power(
    w_re: Array, w_im: Array, x_re: Array, x_im: Array, microphones: tuple, parts: int
) -> Array:
    power = np.empty((parts, w_re.shape[1], x_re.shape[2]), f32)
    for part in prange(parts):
        power[part] = _add_bins(w_re, w_im, x_re, x_im, span(len(w_re), part, parts), microphones)
    return power.sum(0)


FORMULAS: dict[str, Function] = {
    "shading": in_parts(_shading),
    "welch": lambda a, b: _welch(a, b, (0,) * a.shape[1], (0,) * b.shape[1]),
    "modulation-vjp": _modulation_vjp,
    "adapter-vjp": lambda *arrays: in_parts(_adapter_vjp)(*arrays, (0,) * len(arrays[2])),
    "adapter-vjp: products": _adapter_vjp_by_products,
    "thin-edges": in_parts(_thin_edges),
    "weno": in_parts(_weno),
    "hough": in_parts(_hough),
    "holt-winters": in_parts(_holt_winters),
    "steered-power": lambda *arrays: in_parts(_steered_power)(*arrays, (0,) * len(arrays[2])),
}
