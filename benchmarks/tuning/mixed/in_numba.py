"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import HALF, ONE, ZERO, in_parts, serial, span, threaded
from benchmarks.tuning.mixed import programs
from benchmarks.tuning.mixed.programs import LEVELS, SHADES
from benchmarks.workload import Array, Function

f32 = np.float32
EPSILON, SMOOTHNESS, THAW = f32([programs.EPSILON, programs.SMOOTHNESS, programs.THAW])
# Fast-math assumes that nothing is infinite.
LEAST = np.finfo(f32).min


@serial
def _theta_e_row(kelvin: Array, vapour: Array, pressure: float, out: Array) -> None:
    """The arithmetic has loops apart from the calls, so that it takes vectors."""
    lift = math.log(f32(1000) / pressure)
    for j in range(len(out)):
        t, r = kelvin[j], vapour[j]
        out[j] = t * t * t * math.sqrt(t) * (f32(0.622) + r) / (pressure * r)
    for j in range(len(out)):
        out[j] = math.log(out[j])
    for j in range(len(out)):
        r, condensing = vapour[j], f32(2840) / (out[j] - f32(4.805)) + f32(55)
        latent = (f32(3376) / condensing - f32(2.54)) * r * (ONE + f32(0.81) * r)
        out[j] = lift * f32(0.2854) * (ONE - f32(0.28) * r) + latent
    for j in range(len(out)):
        out[j] = kelvin[j] * math.exp(out[j])


@threaded
def _theta_e(kelvin: Array, vapour: Array, pressure: Array) -> Array:
    out = np.empty_like(kelvin)
    for i in prange(kelvin.shape[1]):
        for level in range(len(pressure)):
            _theta_e_row(kelvin[level, i], vapour[level, i], pressure[level], out[level, i])
    return out


@serial
def _route(logits: Array, experts: Array, gates: Array) -> None:
    first, second, top, runner_up, total = 0, 0, LEAST, LEAST, ZERO
    for e in range(len(logits)):
        x = logits[e]
        second = first if x > top else (e if x > runner_up else second)
        first = e if x > top else first
        runner_up, top = max(runner_up, min(top, x)), max(top, x)
    for e in range(len(logits)):
        total += math.exp(logits[e] - top)
    experts[0], experts[1] = first, second
    gates[0], gates[1] = ONE / total, math.exp(runner_up - top) / total


@threaded
def _router(logits: Array) -> tuple[Array, Array]:
    experts, gates = np.empty((len(logits), 2), np.int64), np.empty((len(logits), 2), f32)
    for t in prange(len(logits)):
        _route(logits[t], experts[t], gates[t])
    return experts, gates


@threaded
def _interactions_vjp(factors: Array, values: Array, dy: Array, rank: tuple) -> tuple[Array, Array]:
    """A tuple's length is part of its type, so `rank` has the short loops unrolled."""
    d_factors, d_values = np.empty_like(factors), np.empty_like(values)
    for n in prange(len(dy)):
        total = np.empty(len(rank), f32)
        for k in range(len(rank)):
            total[k] = ZERO
        for f in range(values.shape[1]):
            x = values[n, f]
            for k in range(len(rank)):
                total[k] += factors[n, f, k] * x
        for f in range(values.shape[1]):
            x, scale, along = values[n, f], dy[n], ZERO
            for k in range(len(rank)):
                v = factors[n, f, k]
                d_term = scale * (total[k] - v * x)
                d_factors[n, f, k] = d_term * x
                along += d_term * v
            d_values[n, f] = along
    return d_factors, d_values


@serial
def _one_response(x: Array, gain: Array, dy: Array, dx: Array, parts: Array) -> None:
    """The arrays are pixels by channels. `parts` gets this image's terms of the two sums."""
    channels = len(gain)
    squares, along, plain = (
        np.zeros(channels, f32),
        np.zeros(channels, f32),
        np.zeros(channels, f32),
    )
    for p in range(len(x)):
        for c in range(channels):
            a, b = x[p, c], dy[p, c]
            squares[c] += a * a
            along[c] += a * b
            plain[c] += b
    norms = np.sqrt(squares)
    mean = f32(norms.mean()) + EPSILON
    shares, d_shares = norms / mean, along * gain
    scale, slope = gain * shares + ONE, (d_shares - f32((d_shares * shares).mean())) / mean / norms
    for p in range(len(x)):
        for c in range(channels):
            dx[p, c] = dy[p, c] * scale[c] + x[p, c] * slope[c]
    parts[0], parts[1] = along * shares, plain


@threaded
def _response_norm_vjp(x: Array, gain: Array, _: Array, dy: Array) -> tuple[Array, Array, Array]:
    dx, parts, flat = np.empty_like(x), np.empty((len(x), 2, len(gain)), f32), (-1, len(gain))
    for n in prange(len(x)):
        _one_response(x[n].reshape(flat), gain, dy[n].reshape(flat), dx[n].reshape(flat), parts[n])
    totals = parts.sum(0)
    return dx, totals[0], totals[1]


@serial
def _row_means(x: Array, i: int, means: Array) -> None:
    up, row, down = x[max(i - 1, 0)], x[i], x[min(i + 1, len(x) - 1)]
    last = len(row) - 1
    for j in range(last - 1):
        sides = up[j + 1] + down[j + 1] + row[j] + row[j + 2]
        means[j + 1] = sides * f32(1 / 6) + (up[j] + up[j + 2] + down[j] + down[j + 2]) * f32(
            1 / 12
        )
    for j, left, right in ((0, 0, 1), (last, last - 1, last)):
        sides = up[j] + down[j] + row[left] + row[right]
        means[j] = sides / f32(6) + (up[left] + up[right] + down[left] + down[right]) / f32(12)


@serial
def _correct(u: Array, v: Array, ix: Array, iy: Array, it: Array) -> None:
    for j in range(len(u)):
        a, b, p, q = ix[j], iy[j], u[j], v[j]
        error = (a * p + b * q + it[j]) / (SMOOTHNESS + a * a + b * b)
        u[j], v[j] = p - a * error, q - b * error


@threaded
def _optical_flow(u: Array, v: Array, ix: Array, iy: Array, it: Array) -> tuple[Array, Array]:
    new_u, new_v = np.empty_like(u), np.empty_like(v)
    for i in prange(len(u)):
        _row_means(u, np.int64(i), new_u[i])
        _row_means(v, np.int64(i), new_v[i])
        _correct(new_u[i], new_v[i], ix[i], iy[i], it[i])
    return new_u, new_v


@serial
def _one_patch(patch: Array, codes: Array, counts: Array, out: Array) -> None:
    """The codes are made in vectors, through the whole patch. Those between rows go unread."""
    (height, width), pixels = patch.shape, patch.reshape(-1)
    for k in range(len(pixels) - 1):
        codes[k] = pixels[k] // SHADES * LEVELS + pixels[k + 1] // SHADES
    counts[:] = 0
    for i in range(height):
        row = codes[i * width :]
        for j in range(width - 1):
            counts[row[j]] += 1
    share = f32(0.5 / (height * (width - 1)))
    for a in range(LEVELS):
        for b in range(LEVELS):
            out[a, b] = f32(counts[a * LEVELS + b] + counts[b * LEVELS + a]) * share


@threaded
def _cooccurrence(patches: Array, parts: int) -> Array:
    out = np.empty((len(patches), LEVELS, LEVELS), f32)
    for part in prange(parts):
        own = span(len(patches), part, parts)
        codes, counts = np.empty(patches[0].size, np.uint8), np.empty(LEVELS**2, np.int32)
        for n in range(own.start, own.stop):
            _one_patch(patches[n], codes, counts, out[n])
    return out


@serial
def _one_day(snow: Array, soil: Array, capacity: Array, weather: tuple, out: Array) -> None:
    fallen, celsius, demand = weather
    for c in range(len(out)):
        snowfall = fallen[c] if celsius[c] < ZERO else ZERO
        melt = min(snow[c], THAW * max(celsius[c], ZERO))
        water, wetness = fallen[c] - snowfall + melt, soil[c] / capacity[c]
        quick = water * wetness * wetness
        filled = soil[c] + water - quick - demand[c] * wetness
        kept = min(filled, capacity[c])
        snow[c], soil[c], out[c] = snow[c] + snowfall - melt, kept, quick + (filled - kept)


@threaded
def _runoff(fallen: Array, celsius: Array, demand: Array, capacity: Array, parts: int) -> Array:
    out = np.empty_like(fallen)
    for part in prange(parts):
        own = span(len(capacity), part, parts)
        snow, soil = np.zeros_like(capacity[own]), capacity[own] * HALF
        for t in range(len(out)):
            weather = fallen[t][own], celsius[t][own], demand[t][own]
            _one_day(snow, soil, capacity[own], weather, out[t][own])
    return out


@serial
def _best_of_three(query: Array, first: int, passage: Array) -> tuple[float, float, float]:
    """Nine sums at a time share their loads. A last tile overlaps, which no maximum minds."""
    p, q, r = query[first], query[first + 1], query[first + 2]
    best_p, best_q, best_r = LEAST, LEAST, LEAST
    for start in range(0, len(passage), 3):
        t = min(start, len(passage) - 3)
        a, b, c = passage[t], passage[t + 1], passage[t + 2]
        pa = pb = pc = qa = qb = qc = ra = rb = rc = ZERO
        for k in range(len(p)):
            pa, pb, pc = pa + p[k] * a[k], pb + p[k] * b[k], pc + p[k] * c[k]
            qa, qb, qc = qa + q[k] * a[k], qb + q[k] * b[k], qc + q[k] * c[k]
            ra, rb, rc = ra + r[k] * a[k], rb + r[k] * b[k], rc + r[k] * c[k]
        best_p, best_q = max(best_p, pa, pb, pc), max(best_q, qa, qb, qc)
        best_r = max(best_r, ra, rb, rc)
    return best_p, best_q, best_r


@threaded
def _late_interaction(query: Array, passages: Array) -> Array:
    best = np.empty((len(passages), len(query)), f32)
    for n in prange(len(passages)):
        for start in range(0, len(query), 3):
            q = min(start, len(query) - 3)
            best[n, q], best[n, q + 1], best[n, q + 2] = _best_of_three(query, q, passages[n])
    return best.sum(1)


@serial
def _one_group(x: Array, w: Array, bias: Array, first: int, y: Array) -> None:
    """Each channel is laid out flat with its border, so that vectors run through the image."""
    (height, width, _), group = x.shape, w.shape[2]
    pitch = width + 2
    planes = np.zeros((group, (height + 2) * pitch + 2), f32)
    sums = np.zeros((group, height * pitch), f32)
    for i in range(height):
        for j in range(width):
            source, at = x[i, j, first:], np.uint64((i + 1) * pitch + j + 1)
            for c in range(group):
                planes[c, at] = source[c]
    for f in range(group):
        for c in range(group):
            _add_window(planes[c], pitch, w[:, :, c, first + f], sums[f])
    biases = bias[first:]
    for i in range(height):
        for j in range(width):
            target, at = y[i, j, first:], np.uint64(i * pitch + j)
            for f in range(group):
                target[f] = max(sums[f, at] + biases[f], ZERO)


@serial
def _add_window(plane: Array, pitch: int, w: Array, total: Array) -> None:
    a, b, c, d, e, f = w[0, 0], w[0, 1], w[0, 2], w[1, 0], w[1, 1], w[1, 2]
    g, h, i, row, down = w[2, 0], w[2, 1], w[2, 2], plane[pitch:], plane[2 * pitch :]
    for k in range(len(total)):
        above = a * plane[k] + b * plane[k + 1] + c * plane[k + 2]
        below = g * down[k] + h * down[k + 1] + i * down[k + 2]
        total[k] += above + d * row[k] + e * row[k + 1] + f * row[k + 2] + below


@threaded
def _grouped_convolution(x: Array, w: Array, bias: Array) -> Array:
    y, groups = np.empty_like(x), len(bias) // w.shape[2]
    for task in prange(len(x) * groups):
        n, group = divmod(np.int64(task), groups)
        _one_group(x[n], w, bias, group * w.shape[2], y[n])
    return y


FORMULAS: dict[str, Function] = {
    "theta-e": _theta_e,
    "router": _router,
    "interactions-vjp": lambda v, x, dy: _interactions_vjp(v, x, dy, (0,) * v.shape[2]),
    "response-norm-vjp": _response_norm_vjp,
    "optical-flow": _optical_flow,
    "cooccurrence": in_parts(_cooccurrence),
    "runoff": in_parts(_runoff),
    "late-interaction": _late_interaction,
    "grouped-convolution": _grouped_convolution,
}
