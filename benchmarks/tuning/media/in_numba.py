"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import ONE, TWO, ZERO, serial, threaded
from benchmarks.tuning.media import programs
from benchmarks.tuning.media.programs import COSINES, KNEE, SIDE
from benchmarks.workload import Array, Function

TO_XYZ = np.array(programs.TO_XYZ, np.float32)
QUARTER, PRESSURE, STEP = np.float32([0.25, programs.GRAVITY / 2, programs.RATIO / 2])


@serial
def _linear_light(x: float) -> float:
    if x > np.float32(0.04045):
        return ((x + np.float32(0.055)) / np.float32(1.055)) ** np.float32(2.4)
    return x / np.float32(12.92)


@serial
def _curve(row: int, red: float, green: float, blue: float) -> float:
    """The C library's `exp` and `log` together are faster than its `cbrt`."""
    t = TO_XYZ[row, 0] * red + TO_XYZ[row, 1] * green + TO_XYZ[row, 2] * blue
    if t > np.float32(KNEE**3):
        return math.exp(math.log(t) * np.float32(1 / 3))
    return t / np.float32(3 * KNEE**2) + np.float32(4 / 29)


@threaded
def _cielab(rgb: Array) -> Array:
    lab = np.empty_like(rgb)
    for i in prange(len(rgb)):
        for j in range(rgb.shape[1]):
            r, g = _linear_light(rgb[i, j, 0]), _linear_light(rgb[i, j, 1])
            b = _linear_light(rgb[i, j, 2])
            x, y, z = _curve(0, r, g, b), _curve(1, r, g, b), _curve(2, r, g, b)
            lab[i, j, 0] = np.float32(116) * y - np.float32(16)
            lab[i, j, 1], lab[i, j, 2] = np.float32(500) * (x - y), np.float32(200) * (y - z)
    return lab


@threaded
def _swiglu_vjp(gate: Array, up: Array, dy: Array) -> tuple[Array, Array]:
    d_gate, d_up = np.empty_like(gate), np.empty_like(up)
    for i in prange(len(gate)):
        for j in range(gate.shape[1]):
            s = ONE / (ONE + math.exp(-gate[i, j]))
            silu = gate[i, j] * s
            d_gate[i, j], d_up[i, j] = dy[i, j] * up[i, j] * (s + silu * (ONE - s)), dy[i, j] * silu
    return d_gate, d_up


@threaded
def _spectral_shape(power: Array, frequencies: Array) -> tuple[Array, Array, Array]:
    out, bins = np.empty((3, len(power)), np.float32), len(frequencies)
    for i in prange(len(power)):
        total, moment, squares, logs = ZERO, ZERO, ZERO, ZERO
        for j in range(bins):
            total += power[i, j]
            moment += power[i, j] * frequencies[j]
        centroid = moment / total
        for j in range(bins):
            offset = frequencies[j] - centroid
            squares += power[i, j] * offset * offset
        for j in range(bins):
            logs += math.log(power[i, j])
        out[0, i], out[1, i] = centroid, math.sqrt(squares / total)
        out[2, i] = math.exp(logs / bins) * bins / total
    return out[0], out[1], out[2]


@serial
def _one_class(logits: Array, masks: Array, c: int, dy: float, out: Array) -> None:
    batch, _, height, width = logits.shape
    shared, both = 1.0, 1.0
    for n in range(batch):
        for i in range(height):
            p, mask, products, sums = out[n, c, i], masks[n, c, i], ZERO, ZERO
            for j in range(width):
                p[j] = math.exp(-logits[n, c, i, j])
            for j in range(width):
                p[j] = ONE / (ONE + p[j])
                products += p[j] * mask[j]
                sums += p[j] + mask[j]
            shared, both = shared + TWO * products, both + sums
    level, slope = np.float32(dy * shared / (both * both)), np.float32(TWO * dy / both)
    for n in range(batch):
        for i in range(height):
            p, mask = out[n, c, i], masks[n, c, i]
            for j in range(width):
                p[j] *= (ONE - p[j]) * (level - slope * mask[j])


@threaded
def _dice_vjp(logits: Array, masks: Array, dy: Array) -> Array:
    out = np.empty_like(logits)
    for c in prange(len(dy)):
        _one_class(logits, masks, c, dy[c], out)
    return out


@serial
def _wrap(row: Array, wide: Array) -> None:
    for j in range(len(row)):
        wide[j + 1] = row[j]
    wide[0], wide[-1] = row[-1], row[0]


@serial
def _water_row(h: Array, hu: Array, hv: Array, i: int, out: Array) -> None:
    """A loop writes only one field, which lets it take vectors."""
    height, width = h.shape
    n, s, wide = (i - 1) % height, (i + 1) % height, np.empty((3, width + 2), np.float32)
    d, u, v = wide[0], wide[1], wide[2]
    _wrap(h[i], d)
    _wrap(hu[i], u)
    _wrap(hv[i], v)
    dn, ds, un, us, vn, vs = h[n], h[s], hu[n], hu[s], hv[n], hv[s]
    for j in range(width):
        flow = us[j] - un[j] + v[j + 2] - v[j]
        out[0, i, j] = QUARTER * (dn[j] + ds[j] + d[j] + d[j + 2]) - STEP * flow
    for j in range(width):
        flow = _along(ds[j], us[j]) - _along(dn[j], un[j])
        flow += u[j + 2] * v[j + 2] / d[j + 2] - u[j] * v[j] / d[j]
        out[1, i, j] = QUARTER * (un[j] + us[j] + u[j] + u[j + 2]) - STEP * flow
    for j in range(width):
        flow = _along(d[j + 2], v[j + 2]) - _along(d[j], v[j])
        flow += us[j] * vs[j] / ds[j] - un[j] * vn[j] / dn[j]
        out[2, i, j] = QUARTER * (vn[j] + vs[j] + v[j] + v[j + 2]) - STEP * flow


@serial
def _along(depth: float, momentum: float) -> float:
    return momentum * momentum / depth + PRESSURE * depth * depth


@threaded
def _shallow_water(h: Array, hu: Array, hv: Array) -> tuple[Array, Array, Array]:
    out = np.empty((3, h.shape[0], h.shape[1]), np.float32)
    for i in prange(len(h)):
        _water_row(h, hu, hv, np.int64(i), out)
    return out[0], out[1], out[2]


@serial
def _dct_strip(rows: Array, steps: Array, out: Array) -> None:
    line, scaled = np.empty(rows.shape[1], np.float32), np.empty((SIDE, SIDE), np.float32)
    for u in range(SIDE):
        for j in range(len(line)):
            total = ZERO
            for k in range(SIDE):
                total += COSINES[u, k] * rows[k, j]
            line[j] = total
        for k in range(SIDE):
            for v in range(SIDE):
                scaled[k, v] = COSINES[v, k] / steps[u, v]
        for block in range(len(out)):
            for v in range(out.shape[2]):
                total = ZERO
                for k in range(SIDE):
                    total += line[SIDE * block + k] * scaled[k, v]
                out[block, u, v] = total


@threaded
def _block_dct(image: Array, steps: Array) -> Array:
    out = np.empty((len(image) // SIDE, image.shape[1] // SIDE, SIDE, SIDE), np.float32)
    for i in prange(len(out)):
        _dct_strip(image[SIDE * i : SIDE * (i + 1)], steps, out[i])
    return out


@serial
def _up_row(pixels: Array, matrix: Array, biases: Array, out: Array) -> None:
    np.dot(pixels, matrix, out)
    for j in range(len(out)):
        for f in range(len(biases)):
            out[j, f] = max(out[j, f] + biases[f], ZERO)


@threaded
def _up_convolution(x: Array, w: Array, bias: Array) -> Array:
    """A row of the result is a small product, whose columns are the filters of two pixels."""
    batch, height, width, channels = x.shape
    matrices = w.transpose(0, 2, 1, 3).copy().reshape(2, channels, -1)
    rows, biases = x.reshape(-1, width, channels), np.concatenate((bias, bias))
    y = np.empty((len(rows), 2, width, len(biases)), np.float32)
    for i in prange(len(rows)):
        for a in range(2):
            _up_row(rows[i], matrices[a], biases, y[i, a])
    return y.reshape(batch, 2 * height, 2 * width, len(bias))


@threaded
def _volume_rendering(density: Array, gaps: Array, colours: Array) -> Array:
    out = np.empty((len(density), 3), np.float32)
    for ray in prange(len(density)):
        light, red, green, blue = ONE, ZERO, ZERO, ZERO
        for s in range(density.shape[1]):
            kept = math.exp(-density[ray, s] * gaps[ray, s])
            weight, light = light * (ONE - kept), light * kept
            red += weight * colours[ray, s, 0]
            green += weight * colours[ray, s, 1]
            blue += weight * colours[ray, s, 2]
        out[ray, 0], out[ray, 1], out[ray, 2] = red, green, blue
    return out


@threaded
def _link_scores(entities: Array, relations: Array, triples: Array) -> Array:
    out = np.empty(len(triples), np.float32)
    for n in prange(len(triples)):
        head, relation, tail, total = triples[n, 0], triples[n, 1], triples[n, 2], ZERO
        for d in range(entities.shape[1]):
            total += entities[head, d] * relations[relation, d] * entities[tail, d]
        out[n] = total
    return out


FORMULAS: dict[str, Function] = {
    "cielab": _cielab,
    "swiglu-vjp": _swiglu_vjp,
    "spectral-shape": _spectral_shape,
    "dice-vjp": _dice_vjp,
    "shallow-water": _shallow_water,
    "block-dct": _block_dct,
    "up-convolution": _up_convolution,
    "volume-rendering": _volume_rendering,
    "link-scores": _link_scores,
}
