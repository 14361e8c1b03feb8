"""The programs in Halide, with hand schedules."""

from functools import reduce
from operator import add
from types import SimpleNamespace

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import in_registers
from benchmarks.peers.in_halide.rows import LIBRARY
from benchmarks.tuning.applications import programs
from benchmarks.tuning.applications.programs import FLATNESS, POOL, SIDE
from benchmarks.workload import Array, Function
from vecdsl.runtime.threads import thread_count

_LIBRARY = SimpleNamespace(abs=hl.abs, exp=LIBRARY.exp, log=hl.log, sqrt=hl.sqrt, where=hl.select)


def _in_lanes(total: hl.Func, consumer: hl.Func, loop: hl.Var) -> None:
    """A sum along a short row, with one vector of accumulators."""
    outer, inner, lane = hl.RVar("outer"), hl.RVar("inner"), hl.Var("lane")
    total.compute_at(consumer, loop).update().split(total.rvars()[0], outer, inner, LANES)
    lanes = total.update().rfactor(inner, lane).compute_at(consumer, loop).vectorize(lane)
    lanes.update().reorder(lane, outer).vectorize(lane).unroll(outer)
    total.update().atomic().vectorize(inner)


def _black_scholes(*arrays: Array) -> Function:
    inputs, (i, task), (values,) = parameters(*arrays), variables("i task"), funcs("values")
    values[i] = programs.black_scholes_in(_LIBRARY, *(each[i] for each in inputs), hl.f32)
    values.split(i, task, i, 1 << 14, GUARD).parallel(task).vectorize(i, 2 * LANES, GUARD)
    return compiled({values: arrays[0].shape}, inputs)


def _sinkhorn(array: Array) -> Function:
    """Each of the two passes sums a row while it is in the cache."""
    (x,), (rows, columns), (j, i, task) = parameters(array), array.shape, variables("j i task")
    (first, second, parts, inverse, out), block = funcs("first second parts inverse out"), 512
    k, r, p = (hl.RDom([(0, n)]) for n in (columns, block, -(-rows // block)))
    for total in first, second:
        total[i] = hl.f32(0)
        total[i] += x[k.x, i]
    r.where(task * block + r.x < rows)
    row = hl.min(task * block + r.x, rows - 1)
    parts[j, task] = hl.f32(0)
    parts[j, task] += x[j, row] * (1 / first[row])
    inverse[j] = 1 / hl.sum(parts[j, p.x])
    out[j, i] = x[j, i] * (1 / second[i]) * inverse[j]

    out.split(i, task, i, min(block, rows)).parallel(task).vectorize(j, LANES).unroll(j)
    inverse.compute_root().vectorize(j, LANES)
    parts.compute_root().align_storage(j, 32).vectorize(j, LANES)
    parts.update().reorder(j, r.x).vectorize(j, LANES, GUARD).unroll(j).parallel(task)
    _in_lanes(first, parts, r.x)
    _in_lanes(second, out, i)
    return compiled({out: array.shape}, [x])


def _weighted_pool_vjp(*arrays: Array) -> Function:
    scores, values, d_mean = inputs = parameters(*arrays)
    (c, t, b), (s, k) = variables("c t b"), (hl.RDom([(0, n)]).x for n in arrays[1].shape[1:])
    most, e, total, shares = funcs("most e total shares")
    d_shares, mean, d_scores, d_values = funcs("d_shares mean d_scores d_values")
    most[b] = hl.Float(32).min()
    most[b] = hl.max(most[b], scores[s, b])
    e[t, b] = hl.exp(scores[t, b] - most[b])
    total[b] = hl.f32(0)
    total[b] += e[s, b]
    shares[t, b] = e[t, b] * (1 / total[b])
    d_shares[t, b] = hl.f32(0)
    d_shares[t, b] += values[k, t, b] * d_mean[k, b]
    mean[b] = hl.f32(0)
    mean[b] += shares[s, b] * d_shares[s, b]
    d_scores[t, b] = shares[t, b] * (d_shares[t, b] - mean[b])
    d_values[c, t, b] = shares[t, b] * d_mean[c, b]

    task, dots = hl.Var("task"), d_shares.in_()
    for each in shares.compute_root(), d_scores, d_values:
        each.split(b, task, b, 32, GUARD).parallel(task).vectorize(each.args()[0], LANES)
    d_values.unroll(c)
    e.compute_at(shares, b).vectorize(t, LANES)
    dots.compute_at(d_scores, b)
    _in_lanes(most, shares, b)
    _in_lanes(total, shares, b)
    _in_lanes(d_shares, dots, t)
    _in_lanes(mean, d_scores, b)
    return compiled({d_scores: arrays[0].shape, d_values: arrays[1].shape}, inputs)


def _guided(array: Array) -> Function:
    (image,), (x, y, yo), lost = parameters(array), variables("x y yo"), SIDE - 1
    moments, line, columns, out = funcs("moments line columns out")
    down = lambda at: reduce(add, [at(y + k) for k in range(SIDE)])
    box = lambda f, n: reduce(add, [f[x + k, y][n] for k in range(SIDE)]) * hl.f32(1 / SIDE**2)
    moments[x, y] = down(lambda v: image[x, v]), down(lambda v: image[x, v] * image[x, v])
    mean = box(moments, 0)
    variance = box(moments, 1) - mean * mean
    slope = variance / (variance + FLATNESS)
    line[x, y] = slope, mean - slope * mean
    columns[x, y] = down(lambda v: line[x, v][0]), down(lambda v: line[x, v][1])
    out[x, y] = box(columns, 0) * image[x + lost, y + lost] + box(columns, 1)

    out.split(y, yo, y, 75).parallel(yo).vectorize(x, LANES)
    line.store_at(out, yo).compute_at(out, y).vectorize(x, LANES)
    moments.compute_at(line, y).vectorize(x, LANES)
    columns.compute_at(out, y).vectorize(x, LANES)
    return compiled({out: tuple(extent - 2 * lost for extent in array.shape)}, [image])


def _sparse_product(*arrays: Array) -> Function:
    rows, columns, entries, x = inputs = parameters(*arrays)
    (i, part), k, y = variables("i part"), hl.RDom([(0, len(arrays[0]))]).x, hl.Func("y")
    inside = lambda place: hl.unsafe_promise_clamped(place, 0, len(arrays[3]) - 1)
    y[i] = hl.f32(0)
    y[inside(rows[k])] += entries[k] * x[inside(columns[k])]

    outer, inner = hl.RVar("outer"), hl.RVar("inner")
    y.vectorize(i, LANES).update().split(k, outer, inner, -(-len(arrays[0]) // thread_count()))
    parts = y.update().rfactor(outer, part).compute_root().vectorize(i, LANES)
    parts.update().parallel(part)
    return compiled({y: arrays[3].shape}, inputs)


def _summed_area(array: Array) -> Function:
    """A few rows' running sums are interleaved, so that none waits for its last addition."""
    (images,), (_, height, width) = parameters(array), array.shape
    (x, y, b, yo), (across, table), rows = variables("x y b yo"), funcs("across table"), 4
    j, r = hl.RDom([(1, width - 1)]).x, hl.RDom([(0, rows), (0, -(-height // rows))])
    pixel = lambda x: images[x, hl.min(yo * rows + y, height - 1), b]
    across[x, y, yo, b] = hl.undef(hl.Float(32))
    across[0, y, yo, b] = pixel(0)
    across[j, y, yo, b] = across[j - 1, y, yo, b] + pixel(j)
    r.where(r.y * rows + r.x < height)
    i = hl.min(r.y * rows + r.x, height - 1)
    table[x, y, b] = hl.undef(hl.Float(32))
    table[x, i, b] = across[x, r.x, r.y, b] + hl.select(i > 0, table[x, hl.max(i - 1, 0), b], 0)

    table.update().reorder(x, r.x, r.y).vectorize(x, LANES, GUARD).parallel(b)
    across.compute_at(table, r.y).bound(y, 0, rows).update(0).unroll(y)
    across.update(1).reorder(y, j).unroll(y)
    return compiled({table: array.shape}, [images])


def _projection(*arrays: Array) -> Function:
    """Vectors run across the rows of `x`, so `w` is read once, as it lies."""
    x, w, bias = inputs = parameters(*arrays)
    (rows, depth), (i, j, jo, task) = arrays[0].shape, variables("i j jo task")
    k, (turned, total, block, y) = hl.RDom([(0, depth)]).x, funcs("turned total block y")
    turned[i, j] = x[j, hl.min(i, rows - 1)]
    total[i, j] = bias[j]
    total[i, j] += turned[i, k] * w[k, j]
    block[i, j] = hl.max(total[i, j], 0)
    y[j, i] = block[i, j]

    padded = -(-rows // LANES) * LANES
    y.split(j, task, j, 32).reorder(j, i, task).parallel(task).vectorize(j, LANES)
    block.compute_at(y, task).bound(i, 0, padded).vectorize(i).split(j, jo, j, 4).unroll(j)
    in_registers(total, block, jo)
    turned.compute_root()
    return compiled({y: (rows, len(arrays[1]))}, inputs)


def _lenet(*arrays: Array) -> Function:
    """Vectors run along a row. A tile holds both rows of a pool, for five filters."""
    x, w, bias = inputs = parameters(*arrays)
    (j, i, f, b, jo, fo), (total, taller, y) = variables("j i f b jo fo"), funcs("total taller y")
    r = hl.RDom([(0, n) for n in arrays[1].shape[:0:-1]])
    total[j, i, f, b] = bias[f]
    total[j, i, f, b] += x[j + r.x, i + r.y, r.z, b] * w[r.x, r.y, r.z, f]
    taller[j, i, f, b] = hl.max(0, *(total[j, POOL * i + u, f, b] for u in range(POOL)))
    y[j, i, f, b] = hl.max(*(taller[POOL * j + v, i, f, b] for v in range(POOL)))

    y.reorder(j, f, i, b).vectorize(j, LANES).parallel(b)
    taller.compute_at(y, i).tile(j, f, jo, fo, j, f, LANES, 5).vectorize(j).unroll(f)
    total.compute_at(taller, jo).vectorize(j).unroll(i).unroll(f)
    total.update().reorder(j, i, f, r.x, r.y, r.z).vectorize(j).unroll(i).unroll(f)
    return compiled({y: programs.pooled(arrays[0].shape, arrays[1].shape)}, inputs)


def _cholesky(array: Array) -> Function:
    """Vectors run across matrices. Each column has updates of its own."""
    (a,), n, (b, j, i, bo, task) = parameters(array), array.shape[1], variables("b j i bo task")
    low, out = funcs("low out")
    low[b, j, i] = a[j, i, b]
    for column in range(n):
        r, below = hl.RDom([(column, n - column)]).x, hl.RDom([(column + 1, n - column - 1)]).x
        if column > 0:
            low[b, column, r] -= sum(low[b, k, r] * low[b, k, column] for k in range(column))
        low[b, column, column] = hl.sqrt(low[b, column, column])
        if column < n - 1:
            low[b, column, below] /= low[b, column, column]
    out[j, i, b] = hl.select(j > i, hl.f64(0), low[b, j, i])

    out.split(b, bo, b, LANES).split(bo, task, bo, 16, GUARD).parallel(task).unroll(j)
    low.compute_at(out, bo).vectorize(b)
    for update in range(low.num_update_definitions()):
        low.update(update).vectorize(b)
    return compiled({out: array.shape}, [a])


FORMULAS: dict[str, Function] = {
    "black-scholes": _black_scholes,
    "sinkhorn": _sinkhorn,
    "weighted-pool-vjp": _weighted_pool_vjp,
    "guided": _guided,
    "sparse-product": _sparse_product,
    "summed-area": _summed_area,
    "projection": _projection,
    "lenet": _lenet,
    "cholesky": _cholesky,
}
