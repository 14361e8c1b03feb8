"""The programs in Halide, with hand schedules."""

from functools import reduce
from operator import add

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import in_registers
from benchmarks.tuning.signals import programs
from benchmarks.tuning.signals.programs import DISPARITIES, LAGS, RADIUS
from benchmarks.workload import Array, Function


def _whole_vectors(extent: int) -> int:
    return -(-extent // LANES) * LANES


def _tanh(x: hl.Expr) -> hl.Expr:
    """Halide calls the C library's `tanh` an element at a time. Its `exp` has vectors."""
    return 2 / (1 + hl.exp(-2 * x)) - 1


def _rotary(*arrays: Array) -> Function:
    """The two halves of a head's features are an axis, which is unrolled."""
    x, cos, sin = inputs = parameters(*arrays)
    shape, half, y = arrays[0].shape, arrays[1].shape[1], hl.Func("y")
    j, side, h, t, b, jo, task = variables("j side h t b jo task")
    first, second, c, s = x[j, h, t, b], x[j + half, h, t, b], cos[j, t], sin[j, t]
    y[j, side, h, t, b] = hl.mux(side, [first * c - second * s, first * s + second * c])

    y.split(t, task, t, 16).fuse(task, b, task).parallel(task)
    y.split(j, jo, j, min(LANES, half)).vectorize(j).unroll(jo).unroll(side)
    run = compiled({y: (*shape[:3], 2, half)}, inputs)
    return lambda *arrays: run(*arrays)[0].reshape(shape)


def _dense_vjp(*arrays: Array) -> Function:
    """Vectors run along rows, which are padded to whole ones."""
    x, w, b, dy = inputs = parameters(*arrays)
    (count, n), m, rows = arrays[0].shape, len(arrays[2]), 256
    j, i, p, io, task = variables("j i p io task")
    k, c, s, q = (hl.RDom([(0, each)]).x for each in (n, m, rows, -(-count // rows)))
    wide, turned, z, dz, back, dx = funcs("wide turned z dz back dx")
    dw_part, db_part, dw, db = funcs("dw_part db_part dw db")
    padded = lambda each: hl.BoundaryConditions.constant_exterior(each, 0)
    row = lambda index: hl.min(index, count - 1)
    wide[j, i] = padded(w)[j, i]
    turned[j, i] = padded(w)[i, j]
    z[j, i] = padded(b)[j]
    z[j, i] += x[k, row(i)] * wide[j, k]
    y = _tanh(z[j, i])
    dz[j, i] = padded(dy)[j, i] * (1 - y * y)
    back[j, i] = hl.f32(0)
    back[j, i] += dz[c, i] * turned[j, c]
    dx[j, i] = back[j, i]
    dw_part[j, i, p] = hl.f32(0)
    dw_part[j, i, p] += x[i, row(p * rows + s)] * dz[j, p * rows + s]
    db_part[j, p] = hl.f32(0)
    db_part[j, p] += dz[j, p * rows + s]
    dw[j, i] = hl.sum(dw_part[j, i, q])
    db[j] = hl.sum(db_part[j, q])

    for each in wide, turned:
        each.compute_root()
    for each, total, width in (dz.compute_root(), z, m), (dx, back, n):
        each.split(i, io, i, 6).split(io, task, io, 32, GUARD).parallel(task)
        each.vectorize(j).unroll(i)
        in_registers(total.bound(j, 0, _whole_vectors(width)), each, io)
    dz.bound(j, 0, _whole_vectors(m))
    own = dw_part.in_().compute_root().bound(j, 0, _whole_vectors(m))
    own.split(i, io, i, 9).vectorize(j).unroll(i).parallel(p)
    in_registers(dw_part, own, io)
    own = db_part.in_().compute_root().bound(j, 0, _whole_vectors(m)).vectorize(j).parallel(p)
    db_part.compute_at(own, p).vectorize(j).update().vectorize(j)
    dw.vectorize(j, 8)
    db.vectorize(j, 8)
    return compiled({dx: (count, n), dw: (n, m), db: (m,)}, inputs)


def _elman(*arrays: Array) -> Function:
    """Vectors run across sequences. A step cannot have stages, so its sum is written out."""
    x, w = inputs = parameters(*arrays)
    (steps, count, n), (j, b, t, task) = arrays[0].shape, variables("j b t task")
    (h, states), r = funcs("h states"), hl.RDom([(0, n), (1, steps - 1)])
    h[b, j, t] = x[j, hl.min(b, count - 1), t]
    h[b, j, 0] = _tanh(h[b, j, 0])
    terms = [h[b, k, r.y - 1] * w[r.x, k] for k in range(n)]
    fed_back = reduce(add, [reduce(add, terms[first::4]) for first in range(4)])
    h[b, r.x, r.y] = _tanh(h[b, r.x, r.y] + fed_back)
    states[j, b, t] = h[b, j, t]

    states.split(b, task, b, min(LANES, count)).reorder(j, b, t, task).parallel(task)
    states.vectorize(j, LANES)
    h.compute_at(states, task).vectorize(b).update(0).vectorize(b)
    h.update(1).reorder(b, r.x, r.y).vectorize(b)
    return compiled({states: arrays[0].shape}, inputs)


def _bilateral(array: Array) -> Function:
    (image,), (x, y, task) = parameters(array), variables("x y task")
    padded, smooth = funcs("padded smooth")
    padded[x, y] = hl.BoundaryConditions.repeat_edge(image)[x - RADIUS, y - RADIUS]
    smooth[x, y] = programs.bilateral_by_taps(hl.exp, lambda a, b: padded[x + b, y + a])

    smooth.split(y, task, y, 16).parallel(task).vectorize(x, LANES)
    padded.compute_at(smooth, task).vectorize(x, LANES)
    return compiled({smooth: array.shape}, [image])


def _stereo(*arrays: Array) -> Function:
    """The shift rides in the low digits of the least cost."""
    left, right = inputs = parameters(*arrays)
    (x, y, d, task), r = variables("x y d task"), hl.RDom([(0, DISPARITIES)]).x
    columns, key, disparity = funcs("columns key disparity")
    columns[x, y, d] = programs.box(lambda k: hl.u16(hl.absd(left[x + d, y + k], right[x, y + k])))
    key[x, y] = hl.Int(32).max()
    key[x, y] = hl.min(key[x, y], hl.i32(programs.box(lambda k: columns[x + k, y, r])) * 32 + r)
    disparity[x, y] = hl.i64(key[x, y] & 31)

    disparity.split(y, task, y, 8).parallel(task).vectorize(x, LANES)
    key.compute_at(disparity, y).vectorize(x, LANES)
    key.update().reorder(x, r).vectorize(x, 2 * LANES, GUARD)
    columns.compute_at(key, r).vectorize(x, 2 * LANES)
    return compiled({disparity: programs.matched(arrays[0].shape)}, inputs)


def _forces(*arrays: Array) -> Function:
    """Vectors run across atoms."""
    places, neighbours = inputs = parameters(*arrays)
    (count, listed), (c, i, io, task) = arrays[1].shape, variables("c i io task")
    (own, total, out), k = funcs("own total out"), hl.RDom([(0, listed)]).x
    own[i, c] = places[c, i]
    other = hl.clamp(neighbours[k, i], 0, count - 1)
    x, y, z = apart = [own[i, axis] - places[axis, other] for axis in range(3)]
    strength = programs.repulsion(x * x + y * y + z * z)
    total[i] = (hl.f32(0),) * 3
    total[i] = tuple(total[i][axis] + strength * apart[axis] for axis in range(3))
    out[c, i] = hl.mux(c, [total[i][axis] for axis in range(3)])

    out.split(i, io, i, LANES).split(io, task, io, 64, GUARD).parallel(task).unroll(c).vectorize(i)
    own.compute_at(out, io).vectorize(i).unroll(c)
    total.compute_at(out, io).vectorize(i).update().vectorize(i)
    return compiled({out: arrays[0].shape}, inputs)


def _mixture(*arrays: Array) -> Function:
    """Vectors run across points."""
    x, means, precisions, priors = inputs = parameters(*arrays)
    (c, i, io, task), (count, _) = variables("c i io task"), arrays[0].shape
    r, k = (hl.RDom([(0, extent)]).x for extent in arrays[1].shape)
    offsets, turned, scores, most, e, scale, out = funcs("offsets turned scores most e scale out")
    offsets[c] = priors[c] + 0.5 * hl.sum(hl.log(precisions[k, c]))
    turned[i, c] = x[c, i]
    apart = turned[i, k] - means[k, c]
    scores[i, c] = offsets[c]
    scores[i, c] += apart * apart * (-0.5 * precisions[k, c])
    most[i] = hl.maximum(scores[i, r])
    e[i, c] = hl.exp(scores[i, c] - most[i])
    scale[i] = 1 / hl.sum(e[i, r])
    out[c, i] = e[i, c] * scale[i]

    out.split(i, io, i, LANES).split(io, task, io, 64, GUARD).parallel(task).unroll(c).vectorize(i)
    offsets.compute_root()
    turned.compute_at(out, io).vectorize(i).unroll(c)
    in_registers(scores, out, io)
    for each in most, e, scale:
        each.compute_at(out, io).vectorize(i)
    return compiled({out: (count, len(arrays[1]))}, inputs)


def _autocorrelation(*arrays: Array) -> Function:
    """Each lag has a vector of accumulators. Zeros follow the frame."""
    frames, window = inputs = parameters(*arrays)
    (count, length), (t, f, lag, task) = arrays[0].shape, variables("t f lag task")
    s, k, lane = (hl.RDom([(0, n)]).x for n in (length, -(-length // LANES), LANES))
    tapered, lanes, total, out = funcs("tapered lanes total out")
    tapered[t, f] = hl.f32(0)
    tapered[s, f] = frames[s, f] * window[s]
    lanes[t, lag, f] = hl.f32(0)
    lanes[t, lag, f] += tapered[k * LANES + t, f] * tapered[k * LANES + t + lag, f]
    total[lag, f] = hl.f32(0)
    total[lag, f] += lanes[lane, lag, f]
    out[lag, f] = total[lag, f]

    out.split(f, task, f, 32).parallel(task).unroll(lag)
    tapered.compute_at(out, f).vectorize(t, LANES).update().vectorize(s, LANES, GUARD)
    in_registers(lanes, out, f)
    total.compute_at(out, f).unroll(lag).update().atomic().vectorize(lane).unroll(lag)
    return compiled({out: (count, LAGS)}, inputs)


def _signed_distance(*arrays: Array) -> Function:
    """Vectors run across points."""
    x, y, outline = inputs = parameters(*arrays)
    (i, e, io, task), k = variables("i e io task"), hl.RDom([(0, len(arrays[2]) - 1)]).x
    edges, found, out = funcs("edges found out")
    run, rise = (outline[axis, e + 1] - outline[axis, e] for axis in range(2))
    edges[e] = (run, rise, 1 / (run * run + rise * rise))
    ex, ey, scale = (edges[k][each] for each in range(3))
    px, py = x[i] - outline[0, k], y[i] - outline[1, k]
    along = hl.clamp((px * ex + py * ey) * scale, 0, 1)
    dx, dy = px - along * ex, py - along * ey
    above, below, left = py >= 0, y[i] < outline[1, k + 1], ex * py > ey * px
    found[i] = (hl.f32(1e30), hl.f32(1))
    least, sign = found[i][0], found[i][1]
    crosses = (above == below) & (below == left)
    found[i] = (hl.min(least, dx * dx + dy * dy), hl.select(crosses, -sign, sign))
    out[i] = sign * hl.sqrt(least)

    out.split(i, io, i, 2 * LANES).split(io, task, io, 64, GUARD).parallel(task).vectorize(i)
    edges.compute_root()
    found.compute_at(out, io).vectorize(i).update().vectorize(i)
    return compiled({out: arrays[0].shape}, inputs)


FORMULAS: dict[str, Function] = {
    "rotary": _rotary,
    "dense-vjp": _dense_vjp,
    "elman": _elman,
    "bilateral": _bilateral,
    "stereo": _stereo,
    "lennard-jones": _forces,
    "mixture": _mixture,
    "autocorrelation": _autocorrelation,
    "signed-distance": _signed_distance,
}
