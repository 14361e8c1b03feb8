"""The programs in Halide, with hand schedules."""

from functools import reduce
from operator import add
from types import SimpleNamespace

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import in_registers
from benchmarks.tuning.models import programs
from benchmarks.tuning.models.programs import INFLUENCES
from benchmarks.workload import Array, Function

_LIBRARY = SimpleNamespace(
    clip=lambda x, least, _: hl.max(x, least), maximum=hl.max, minimum=hl.min
)
_ROUND_UP = hl.TailStrategy.RoundUp


def _box_overlaps(*arrays: Array) -> Function:
    a, b = inputs = parameters(*arrays)
    (j, i, k), (sides, out) = variables("j i k"), funcs("sides out")
    sides[j, k] = b[k, j]
    first, second = [a[n, i] for n in range(4)], [sides[j, n] for n in range(4)]
    out[j, i] = programs.overlap_in(_LIBRARY, first, second)

    out.parallel(i, 64).vectorize(j, LANES)
    sides.compute_root()
    return compiled({out: (len(arrays[0]), len(arrays[1]))}, inputs)


def _detrend(array: Array) -> Function:
    """A row is summed in whole vectors, and then in one that ends where the row does."""
    (x,), n = parameters(array), array.shape[1]
    (j, i, lane), (lanes, sums, out) = variables("j i lane"), funcs("lanes sums out")
    whole, across = hl.RDom([(0, n // LANES)]).x, hl.RDom([(0, LANES)]).x
    t = lambda j: hl.f32(j) - (n - 1) / 2
    last, at = n - LANES + lane, whole * LANES + lane
    rest = hl.select(last >= n - n % LANES, x[last, i], 0)
    lanes[lane, i] = (rest, rest * t(last))
    lanes[lane, i] = (lanes[lane, i][0] + x[at, i], lanes[lane, i][1] + x[at, i] * t(at))
    sums[i] = (hl.f32(0), hl.f32(0))
    sums[i] = tuple(sums[i][k] + lanes[across, i][k] for k in range(2))
    out[j, i] = x[j, i] - sums[i][0] / n - sums[i][1] * hl.f32(12 / (n**3 - n)) * t(j)

    out.parallel(i, 32).vectorize(j, LANES)
    lanes.compute_at(out, i).vectorize(lane).update().vectorize(lane)
    sums.compute_at(out, i).update().atomic().vectorize(across)
    return compiled({out: array.shape}, [x])


def _snake_vjp(*arrays: Array) -> Function:
    """Halide's plain `sin` and `cos` take an element at a time."""
    x, alpha, dy = inputs = parameters(*arrays)
    (batch, length, _), (c, t, n, task) = arrays[0].shape, variables("c t n task")
    (dx, shares, d_alpha), r = funcs("dx shares d_alpha"), hl.RDom([(0, length)]).x
    angle = lambda t: 2 * alpha[c] * x[c, t, n]
    dx[c, t, n] = dy[c, t, n] * (1 + hl.fast_sin(angle(t)))
    shares[c, n] = hl.f32(0)
    shares[c, n] += dy[c, r, n] * (angle(r) * hl.fast_sin(angle(r)) + hl.fast_cos(angle(r)) - 1)
    d_alpha[c] = hl.sum(shares[c, hl.RDom([(0, batch)]).x]) / (2 * alpha[c] * alpha[c])

    dx.fuse(t, n, task).parallel(task, 64).vectorize(c, LANES)
    shares.compute_root().update().reorder(c, r, n).parallel(n).vectorize(c, LANES, GUARD)
    return compiled({dx: arrays[0].shape, d_alpha: arrays[1].shape}, inputs)


def _keypoints_vjp(*arrays: Array) -> Function:
    """Vectors run along `k`, a row's pixels and channels together, so rows are reduced first."""
    batch, height, width, channels = shape = arrays[0].shape
    flat = batch, height, width * channels
    maps, d_row, d_column = inputs = parameters(arrays[0].reshape(flat), *arrays[1:])
    k, c, i, n = variables("k c i n")
    y, x = hl.RDom([(0, height)]).x, hl.RDom([(0, width)]).x
    tops, most, wide, e, sums, totals, line, out = funcs("tops most wide e sums totals line out")
    tops[k, n] = hl.maximum(maps[k, y, n])
    most[c, n] = hl.maximum(tops[x * channels + c, n])
    wide[k, n] = most[k % channels, n]
    e[k, i, n] = hl.exp(maps[k, i, n] - wide[k, n])
    sums[k, n] = (hl.sum(e[k, y, n]), hl.sum(y * e[k, y, n]))
    mass, moment = (sums[x * channels + c, n][each] for each in range(2))
    totals[c, n] = (hl.sum(mass), hl.sum(d_row[c, n] * moment + d_column[c, n] * x * mass))
    total, weighted = (totals[k % channels, n][each] for each in range(2))
    level = (k // channels) * d_column[k % channels, n] - weighted / total
    line[k, n] = (d_row[k % channels, n] / total, level / total)
    out[k, i, n] = e[k, i, n] * (i * line[k, n][0] + line[k, n][1])

    out.parallel(n).vectorize(k, LANES)
    for each in tops, wide, e, sums, line:
        each.compute_at(out, n).vectorize(k, LANES)
    for each in most, totals:
        each.compute_at(out, n).vectorize(c, min(LANES, channels))
    run = compiled({out: flat}, inputs)
    return lambda maps, *rest: run(maps.reshape(flat), *rest)[0].reshape(shape)


def _acoustic_wave(*arrays: Array) -> Function:
    """The padded planes slide along a task's slab."""
    now, before, courant = inputs = parameters(*arrays)
    (k, j, i, task), (wide, after) = variables("k j i task"), funcs("wide after")
    wide[k, j, i] = hl.BoundaryConditions.constant_exterior(now, 0)[k, j, i]
    curvature = programs.laplacian(lambda a, b, c: wide[k + c, j + b, i + a], hl.f32)
    speed = courant[k, j, i]
    after[k, j, i] = 2 * wide[k, j, i] - before[k, j, i] + speed * speed * curvature

    after.split(i, task, i, -(-len(arrays[0]) // 4), GUARD).parallel(task).vectorize(k, LANES)
    wide.store_at(after, task).compute_at(after, i).vectorize(k, LANES)
    return compiled({after: arrays[0].shape}, inputs)


def _demosaic(array: Array) -> Function:
    """Pairs of rows are unrolled, which settles the choice between them."""
    (raw,), (c, x, y, pair, task) = parameters(array), variables("c x y pair task")
    wide, rgb = funcs("wide rgb")
    wide[x, y] = hl.BoundaryConditions.mirror_interior(raw)[x, y]
    sites = programs.bayer_sites(lambda a, b: wide[x + b, y + a])
    row = lambda i: hl.select(x % 2 == 0, *(hl.mux(c, list(each)) for each in sites[i]))
    rgb[c, x, y] = hl.select(y % 2 == 0, row(0), row(1))

    rgb.split(y, pair, y, 2, _ROUND_UP).split(pair, task, pair, 16, GUARD).parallel(task)
    rgb.unroll(y).unroll(c).vectorize(x, LANES)
    wide.store_at(rgb, task).compute_at(rgb, pair).vectorize(x, LANES)
    return compiled({rgb: (*array.shape, 3)}, [raw])


def _skinning(*arrays: Array) -> Function:
    """A bone's matrix is a vector, column by column, with each column padded to four."""
    points, joints, weights, bones = inputs = parameters(*arrays)
    (c, m, n), (turned, blend, moved, out) = variables("c m n"), funcs("turned blend moved out")
    (task,), count = variables("task"), len(arrays[3])
    turned[m, n] = bones[m // 4, hl.min(m % 4, 2), n]
    term = lambda k: weights[k, n] * turned[m, hl.clamp(joints[k, n], 0, count - 1)]
    blend[m, n] = reduce(add, map(term, range(INFLUENCES)))
    moved[c, n] = reduce(
        add, [blend[4 * k + c, n] * points[k, n] for k in range(3)], blend[12 + c, n]
    )
    out[c, n] = moved[c, n]

    out.split(n, task, n, 4096, GUARD).parallel(task).unroll(c)
    turned.compute_root().bound(m, 0, 16)
    blend.compute_at(out, n).bound(m, 0, 16).vectorize(m)
    moved.compute_at(out, n).bound(c, 0, 4).vectorize(c)
    return compiled({out: arrays[0].shape}, inputs)


def _selective_scan(*arrays: Array) -> Function:
    """Vectors run across channels, and a task holds the states of one vector of them."""
    x, dt, a, b, c = inputs = parameters(*arrays)
    length, states = arrays[3].shape[1:]
    (d, s, t, n, do, task), r = variables("d s t n do task"), hl.RDom([(0, length)]).x
    turned, h, y = funcs("turned h y")
    turned[d, s] = a[s, d]
    h[d, s, t, n] = hl.undef(hl.Float(32))
    h[d, s, -1, n] = hl.f32(0)
    step = dt[d, r, n]
    h[d, s, r, n] = hl.exp(step * turned[d, s]) * h[d, s, r - 1, n] + step * x[d, r, n] * b[s, r, n]
    y[d, t, n] = reduce(add, [h[d, k, t, n] * c[k, t, n] for k in range(states)])

    y.split(d, do, d, LANES).reorder(d, t, do, n).fuse(do, n, task).parallel(task).vectorize(d)
    turned.compute_at(y, task).vectorize(d)
    h.compute_at(y, task).update(0).vectorize(d)
    h.update(1).reorder(d, s, r).vectorize(d).unroll(s, 4 if states % 4 == 0 else 1)
    return compiled({y: arrays[0].shape}, inputs)


def _linear_attention(*arrays: Array) -> Function:
    """The values are padded to whole vectors with ones, whose products are the denominators."""
    q, k, v = inputs = parameters(*arrays)
    (_, length, width), (e, d, i, h, do, io) = arrays[0].shape, variables("e d i h do io")
    token, along = hl.RDom([(0, length)]).x, hl.RDom([(0, width)]).x
    queries, keys, values, total = funcs("queries keys values total")
    memory, mixed, out = funcs("memory mixed out")
    feature = lambda x: hl.select(x > 0, x + 1, hl.exp(x))
    queries[d, i, h] = feature(q[d, i, h])
    keys[d, i, h] = feature(k[d, i, h])
    values[e, i, h] = hl.f32(1)
    column = hl.RDom([(0, width)]).x
    values[column, i, h] = v[column, i, h]
    total[e, d, h] = hl.f32(0)
    total[e, d, h] += keys[d, token, h] * values[e, token, h]
    memory[e, d, h] = total[e, d, h]
    mixed[e, i, h] = hl.f32(0)
    mixed[e, i, h] += queries[along, i, h] * memory[e, along, h]
    out[e, i, h] = mixed[e, i, h] * (1 / mixed[width, i, h])

    padded, rows = (width // LANES + 1) * LANES, 5 if LANES > 8 else 2
    out.split(i, io, i, rows).parallel(h).vectorize(e, LANES).unroll(e).unroll(i)
    queries.compute_at(out, h).vectorize(d, LANES)
    keys.compute_at(out, h).vectorize(d, LANES)
    values.compute_at(out, h).vectorize(e).update().vectorize(column)
    memory.compute_at(out, h).split(d, do, d, rows).vectorize(e).unroll(d)
    in_registers(total, memory, do)
    in_registers(mixed.bound(e, 0, padded), out, io)
    return compiled({out: arrays[0].shape}, inputs)


FORMULAS: dict[str, Function] = {
    "box-overlaps": _box_overlaps,
    "detrend": _detrend,
    "snake-vjp": _snake_vjp,
    "keypoints-vjp": _keypoints_vjp,
    "acoustic-wave": _acoustic_wave,
    "demosaic": _demosaic,
    "skinning": _skinning,
    "selective-scan": _selective_scan,
    "linear-attention": _linear_attention,
}
