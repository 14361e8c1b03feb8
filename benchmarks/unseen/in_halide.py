"""The programs in Halide, where a hand schedule may win."""

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import in_registers
from benchmarks.unseen import programs
from benchmarks.workload import Array, Function

_EPSILON = hl.f32(programs.EPSILON)


def _adam(*arrays: Array) -> Function:
    weights, gradient, mean, square = inputs = parameters(*arrays)
    (i, task), (new,) = variables("i task"), funcs("new")
    mix = lambda old, value, share: hl.f32(share) * old + hl.f32(1 - share) * value
    m = mix(mean[i], gradient[i], programs.MOMENTUM)
    v = mix(square[i], gradient[i] * gradient[i], programs.MEMORY)
    new[i] = weights[i] - programs.RATE * m / (hl.sqrt(v) + _EPSILON), m, v

    new.split(i, task, i, 1 << 15, GUARD).parallel(task).vectorize(i, LANES, GUARD)
    return compiled({new: arrays[0].shape}, inputs)


def _correlation(*arrays: Array) -> Function:
    a, b = inputs = parameters(*arrays)
    (rows, n), (i, lane, task) = arrays[0].shape, variables("i lane task")
    k, (sums, moments, r) = hl.RDom([(0, n)]).x, funcs("sums moments r")
    sums[i] = (hl.f32(0),) * 2
    sums[i] = sums[i][0] + a[k, i], sums[i][1] + b[k, i]
    u, v = a[k, i] - sums[i][0] / n, b[k, i] - sums[i][1] / n
    moments[i] = (hl.f32(0),) * 3
    moments[i] = moments[i][0] + u * v, moments[i][1] + u * u, moments[i][2] + v * v
    r[i] = moments[i][0] / hl.sqrt(moments[i][1] * moments[i][2])

    r.split(i, task, i, 512, GUARD).parallel(task)
    outer, inner = hl.RVar("outer"), hl.RVar("inner")
    for each in sums, moments:
        each.compute_at(r, i).update().split(k, outer, inner, LANES)
        lanes = each.update().rfactor(inner, lane).compute_at(r, i).vectorize(lane)
        lanes.update().reorder(lane, outer).vectorize(lane)
    return compiled({r: (rows,)}, inputs)


def _summary(*arrays: Array) -> Function:
    table, is_known = inputs = parameters(*arrays)
    (rows, columns), (j, part) = arrays[0].shape, variables("j part")
    k, (found, out) = hl.RDom([(0, rows)]).x, funcs("found out")
    low, high = hl.Float(32).min(), hl.Float(32).max()
    filled = lambda fill: hl.select(is_known[j, k], table[j, k], fill)
    found[j] = hl.f32(0), hl.f32(0), high, low
    found[j] = (
        found[j][0] + filled(hl.f32(0)),
        found[j][1] + hl.f32(is_known[j, k]),
        hl.min(found[j][2], filled(high)),
        hl.max(found[j][3], filled(low)),
    )
    out[j] = found[j][0] / found[j][1], found[j][2], found[j][3]

    outer, inner = hl.RVar("outer"), hl.RVar("inner")
    found.compute_root().update().split(k, outer, inner, min(rows, 4096))
    parts = found.update().rfactor(outer, part).compute_root().align_storage(j, 32)
    parts.update().reorder(j, inner, part).vectorize(j, LANES, GUARD).parallel(part)
    return compiled({out: (columns,)}, inputs)


def _variation_vjp(*arrays: Array) -> Function:
    images, d_loss = inputs = parameters(*arrays)
    (_, height, width), (x, y, b) = arrays[0].shape, variables("x y b")
    pulls, d_images = funcs("pulls d_images")
    down, across = images[x, y + 1, b] - images[x, y, b], images[x + 1, y, b] - images[x, y, b]
    scale = d_loss[b] / hl.sqrt(down * down + across * across + _EPSILON)
    pulls[x, y, b] = down * scale, across * scale
    for axis, each in enumerate(parts := funcs("downward sideways")):
        each[x, y, b] = pulls[x, y, b][axis]
    box = [hl.Range(0, width - 1), hl.Range(0, height - 1)]
    u, v = (hl.BoundaryConditions.constant_exterior(each, hl.f32(0), box) for each in parts)
    d_images[x, y, b] = u[x, y - 1, b] - u[x, y, b] + v[x - 1, y, b] - v[x, y, b]

    d_images.parallel(b).vectorize(x, LANES)
    pulls.store_at(d_images, b).compute_at(d_images, y).vectorize(x, LANES)
    return compiled({d_images: arrays[0].shape}, inputs)


def _fir(*arrays: Array) -> Function:
    signals, taps = inputs = parameters(*arrays)
    (channels, length), (t, c, block) = arrays[0].shape, variables("t c block")
    k, (total, y) = hl.RDom([(0, len(arrays[1]))]).x, funcs("total y")
    total[t, c] = hl.f32(0)
    total[t, c] += signals[t + k, c] * taps[k]
    y[t, c] = total[t, c]

    y.split(t, block, t, 8 * LANES).vectorize(t).parallel(c)
    in_registers(total, y, block)
    return compiled({y: (channels, length - len(arrays[1]) + 1)}, inputs)


def _life(array: Array) -> Function:
    (cells,), (x, y, task), (new,) = parameters(array), variables("x y task"), funcs("new")
    torus = hl.BoundaryConditions.repeat_image(cells)
    new[x, y] = hl.u8(programs.lives(lambda u, v: torus[x + v - 1, y + u - 1]))

    new.split(y, task, y, 64).parallel(task).vectorize(x, 4 * LANES)
    return compiled({new: array.shape}, [cells])


def _mahalanobis(*arrays: Array) -> Function:
    """Vectors run across points."""
    points, centre, whitening = inputs = parameters(*arrays)
    (count, width), (i, j, io, task) = arrays[0].shape, variables("i j io task")
    k, r, ro, ri = hl.RDom([(0, width)]).x, hl.RDom([(0, width)]).x, hl.RVar("ro"), hl.RVar("ri")
    turned, z, total, distance = funcs("turned z total distance")
    turned[i, j] = points[j, i] - centre[j]
    z[i, j] = hl.f32(0)
    z[i, j] += turned[i, k] * whitening[j, k]
    total[i] = hl.f32(0)
    total[i] += z[i, r] * z[i, r]
    distance[i] = total[i]

    distance.split(i, io, i, 2 * LANES).vectorize(i).split(io, task, io, 64, GUARD).parallel(task)
    total.compute_at(distance, io).vectorize(i)
    total.update().split(r, ro, ri, 5 if width % 5 == 0 else 1).reorder(i, ri, ro)
    total.update().vectorize(i).unroll(ri)
    in_registers(z, total, ro)
    turned.compute_at(distance, io).vectorize(i)
    return compiled({distance: (count,)}, inputs)


def _warp(*arrays: Array) -> Function:
    image, ys, xs = inputs = parameters(*arrays)
    (height, width), (j, i, task), sampled = arrays[0].shape, variables("j i task"), hl.Func()
    top, left = hl.floor(ys[j, i]), hl.floor(xs[j, i])
    y, x = hl.clamp(hl.i32(top), 0, height - 2), hl.clamp(hl.i32(left), 0, width - 2)
    at = lambda u, v: image[x + v, y + u]
    sampled[j, i] = programs.blended(at, ys[j, i] - top, xs[j, i] - left)

    sampled.split(i, task, i, 32).parallel(task).vectorize(j, LANES)
    return compiled({sampled: arrays[1].shape}, inputs)


FORMULAS: dict[str, Function] = {
    "adam": _adam,
    "correlation": _correlation,
    "summary": _summary,
    "variation-vjp": _variation_vjp,
    "fir": _fir,
    "life": _life,
    "mahalanobis": _mahalanobis,
    "warp": _warp,
}
