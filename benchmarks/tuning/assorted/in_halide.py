"""The programs in Halide, with hand schedules."""

from functools import reduce
from operator import add
from types import SimpleNamespace

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import in_registers
from benchmarks.tuning.assorted import programs
from benchmarks.tuning.assorted.programs import FAR, HEIGHT, ITERATIONS, TAPS, WIDTH
from benchmarks.workload import Array, Function
from benchmarks.workloads.matmul import ROWS, columns
from vecdsl.runtime.threads import thread_count

# Halide calls the C library's `sin` and `cos` an element at a time. Its own have vectors.
_LIBRARY = SimpleNamespace(sin=hl.fast_sin, cos=hl.fast_cos, arcsin=hl.asin, sqrt=hl.sqrt)


def _haversine(*arrays: Array) -> Function:
    inputs, (i, task), out = parameters(*arrays), variables("i task"), hl.Func("out")
    out[i] = programs.haversine_in(_LIBRARY, *(each[i] for each in inputs), number=hl.f32)
    out.split(i, task, i, 1 << 14, GUARD).parallel(task).vectorize(i, LANES, GUARD)
    return compiled({out: arrays[0].shape}, inputs)


def _divergence(*arrays: Array) -> Function:
    """Each reduction along a row has one vector of accumulators."""
    p, q = inputs = parameters(*arrays)
    (j, i, io, task, lane), k = variables("j i io task lane"), hl.RDom([(0, arrays[0].shape[1])]).x
    most_p, most_q, total_p, total_q, gap = reductions = funcs("most_p most_q total_p total_q gap")
    e, out = funcs("e out")
    for most, x in (most_p, p), (most_q, q):
        most[i] = hl.Float(32).min()
        most[i] = hl.max(most[i], x[k, i])
    e[j, i] = hl.exp(p[j, i] - most_p[i]), hl.exp(q[j, i] - most_q[i])
    terms = e[k, i][0], e[k, i][1], e[k, i][0] * (p[k, i] - q[k, i])
    for total, term in zip((total_p, total_q, gap), terms, strict=True):
        total[i] = hl.f32(0)
        total[i] += term
    out[i] = gap[i] / total_p[i] + most_q[i] - most_p[i] + hl.log(total_q[i] / total_p[i])

    out.split(i, io, i, LANES).vectorize(i).split(io, task, io, 16, GUARD).parallel(task)
    e.compute_at(out, io).vectorize(j, LANES)
    for each in reductions:
        outer, inner = hl.RVar("outer"), hl.RVar("inner")
        each.compute_at(out, io).update().split(k, outer, inner, LANES)
        lanes = each.update().rfactor(inner, lane).compute_at(each, i).vectorize(lane)
        lanes.update().reorder(lane, outer).vectorize(lane).unroll(outer)
        each.update().atomic().vectorize(inner)
    return compiled({out: arrays[0].shape[:1]}, inputs)


def _short_convolution_vjp(*arrays: Array) -> Function:
    x, w, dy = inputs = parameters(*arrays)
    (count, steps, _), (c, t, k, b) = arrays[2].shape, variables("c t k b")
    (dx, parts, dw), (s, n) = funcs("dx parts dw"), (hl.RDom([(0, n)]).x for n in (steps, count))
    padded = hl.BoundaryConditions.constant_exterior(dy, 0, [(hl.Expr(), hl.Expr()), (0, steps)])
    dx[c, t, b] = reduce(add, [padded[c, t - tap, b] * w[c, tap] for tap in range(TAPS)])
    parts[c, k, b] = hl.f32(0)
    parts[c, k, b] += x[c, s + k, b] * dy[c, s, b]
    dw[c, k] = hl.sum(parts[c, k, n])

    dx.vectorize(c, LANES).unroll(c).parallel(b)
    own = parts.in_().compute_root().vectorize(c, LANES).unroll(c).unroll(k).parallel(b)
    parts.compute_at(own, b).vectorize(c, 8, GUARD).unroll(c).unroll(k)
    parts.update().reorder(c, k, s).vectorize(c, 8, GUARD).unroll(c).unroll(k)
    dw.vectorize(c, LANES)
    return compiled({dx: arrays[0].shape, dw: arrays[1].shape}, inputs)


def _gray_scott(*arrays: Array) -> Function:
    u, v = inputs = parameters(*arrays)
    (height, width), (x, y, task), after = arrays[0].shape, variables("x y task"), hl.Func("after")
    tori = (hl.BoundaryConditions.repeat_image(each, [(0, width), (0, height)]) for each in inputs)
    around = (t[x, y - 1] + t[x, y + 1] + t[x - 1, y] + t[x + 1, y] for t in tori)
    after[x, y] = programs.reacted(u[x, y], v[x, y], *around)
    after.split(y, task, y, 32).parallel(task).vectorize(x, LANES)
    return compiled({after: arrays[0].shape}, inputs)


def _pyramid(array: Array) -> Function:
    (planes,), (x, y, c, task) = parameters(array), variables("x y c task")
    rows, level = funcs("rows level")
    rows[x, y, c] = programs.binomial(lambda k: planes[x, 2 * y + k, c])
    level[x, y, c] = programs.binomial(lambda k: rows[2 * x + k, y, c])

    level.split(y, task, y, 16).fuse(task, c, task).parallel(task).vectorize(x, LANES)
    rows.compute_at(level, y).vectorize(x, LANES)
    return compiled({level: programs.halved(array.shape)}, [planes])


def _perceptron(*arrays: Array) -> Function:
    """Vectors run across a panel of samples, whose hidden layer stays in the cache."""
    x, w, b, v, c = inputs = parameters(*arrays)
    (i, j, io, jo, task), (count, _) = variables("i j io jo task"), arrays[0].shape
    k, h = (hl.RDom([(0, len(arrays[n]))]).x for n in (1, 3))
    turned, first, hidden, second, scores, y = funcs("turned first hidden second scores y")
    turned[i, j] = x[j, i]
    first[i, j] = b[j]
    first[i, j] += turned[i, k] * w[j, k]
    hidden[i, j] = hl.max(first[i, j], 0)
    second[i, j] = c[j]
    second[i, j] += hidden[i, h] * v[j, h]
    scores[i, j] = second[i, j]
    y[j, i] = scores[i, j]

    y.split(i, io, i, columns()).split(io, task, io, 16, GUARD).parallel(task)
    y.unroll(j).vectorize(i, LANES)
    turned.compute_at(y, io).vectorize(i, LANES)
    hidden.compute_at(y, io).split(j, jo, j, ROWS).vectorize(i).unroll(j)
    scores.compute_at(y, io).split(i, jo, i, 2 * LANES).reorder(i, j, jo).vectorize(i).unroll(j)
    in_registers(first, hidden, jo)
    in_registers(second, scores, jo)
    return compiled({y: (count, len(arrays[4]))}, inputs)


def _kalman(*arrays: Array) -> Function:
    """A row is a vector, padded to a whole one, and a product's rows are all in registers."""
    f, p, noise = inputs = parameters(*arrays)
    n, (j, i, b, task) = len(arrays[2]), variables("j i b task")
    (turned, wide, left, total, out), k = funcs("turned wide left total out"), hl.RDom([(0, n)]).x
    turned[j, i, b] = hl.f32(0)
    turned[k, i, b] = f[i, k, b]
    wide[j, i, b] = hl.f32(0)
    wide[k, i, b] = p[k, i, b]
    left[j, i, b] = hl.f32(0)
    left[j, i, b] += f[k, i, b] * wide[j, k, b]
    total[j, i, b] = hl.f32(0)
    total[j, i, b] += left.in_()[k, i, b] * turned[j, k, b]
    out[j, i, b] = total[j, i, b] + noise[j, i]

    padded = -(-n // LANES) * LANES
    out.split(b, task, b, 128, GUARD).parallel(task).vectorize(j).unroll(i)
    for each in turned, wide:
        each.compute_at(out, b).vectorize(j).unroll(i).update().vectorize(k).unroll(i)
    left.in_().compute_at(out, b).bound(j, 0, padded).vectorize(j).unroll(i)
    in_registers(left, left.in_(), b)
    in_registers(total.bound(j, 0, padded), out, b)
    return compiled({out: arrays[0].shape}, inputs)


def _seams(array: Array) -> Function:
    """Only the rows depend on each other, which Halide cannot prove."""
    (energy,), (_, height, width) = parameters(array), array.shape
    (x, y, b), cost = variables("x y b"), hl.Func("cost")
    r = hl.RDom([(0, width), (1, height - 1)])
    above = lambda j: cost[hl.clamp(hl.likely(j), 0, width - 1), r.y - 1, b]
    cost[x, y, b] = hl.undef(hl.Float(32))
    cost[x, 0, b] = energy[x, 0, b]
    cost[r.x, r.y, b] = energy[r.x, r.y, b] + hl.min(*(above(r.x + k) for k in (-1, 0, 1)))

    cost.update(0).vectorize(x, LANES, GUARD)
    cost.update(1).allow_race_conditions().vectorize(r.x, LANES, GUARD).parallel(b)
    return compiled({cost: array.shape}, [energy])


def _depth_map(*arrays: Array) -> Function:
    rows, across, depths = inputs = parameters(*arrays)
    (x, y, part), (maps, nearest) = variables("x y part"), funcs("maps nearest")
    count, parts = len(arrays[0]), thread_count()
    share = -(-count // parts)
    r = hl.RDom([(0, share)]).x
    # The last part may draw the last point again, which changes nothing.
    k = hl.min(part * share + r, count - 1)
    i, j = hl.clamp(rows[k], -1, HEIGHT), hl.clamp(across[k], -1, WIDTH)
    maps[x, y, part] = hl.f32(FAR)
    maps[j, i, part] = hl.min(maps[j, i, part], depths[k])
    nearest[x, y] = reduce(hl.min, [maps[x, y, each] for each in range(parts)])

    maps.compute_root().vectorize(x, LANES).parallel(part).update().parallel(part)
    nearest.vectorize(x, LANES)
    return compiled({nearest: (HEIGHT, WIDTH)}, inputs)


def _power_iteration(*arrays: Array) -> Function:
    """Vectors run across matrices."""
    matrices, starts = inputs = parameters(*arrays)
    (i, j, b, bo, task), k = variables("i j b bo task"), hl.RDom([(0, arrays[1].shape[1])]).x
    a, v, out = funcs("a v out")
    a[b, j, i] = matrices[j, i, b]
    v[b, i] = starts[i, b]
    products, others = [], [a, v]
    for step in range(ITERATIONS):
        u, scale, unit = funcs(f"u{step} scale{step} unit{step}")
        u[b, i] = hl.f32(0)
        u[b, i] += a[b, k, i] * v[b, k]
        scale[b] = 1 / hl.sqrt(hl.sum(u[b, k] * u[b, k]))
        unit[b, i] = u[b, i] * scale[b]
        products, others, v = [*products, u], [*others, scale, unit], unit
    out[i, b] = v[b, i]

    out.split(b, bo, b, LANES).split(bo, task, bo, 32, GUARD).parallel(task).unroll(i).vectorize(b)
    for each in products:
        in_registers(each, out, bo)
    for each in others:
        each.compute_at(out, bo).vectorize(b)
    return compiled({out: arrays[1].shape}, inputs)


FORMULAS: dict[str, Function] = {
    "haversine": _haversine,
    "divergence": _divergence,
    "short-convolution-vjp": _short_convolution_vjp,
    "gray-scott": _gray_scott,
    "pyramid": _pyramid,
    "perceptron": _perceptron,
    "kalman": _kalman,
    "seams": _seams,
    "depth-map": _depth_map,
    "power-iteration": _power_iteration,
}
