"""The programs in Halide, where a hand schedule may win."""

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import in_registers
from benchmarks.workload import Array, Function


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


def _log_sum_exp(array: Array) -> Function:
    (x,), (j, b), k = parameters(array), variables("j b"), hl.RDom([(0, array.shape[1])]).x
    most, total, out = funcs("most total out")
    most[j, b] = hl.Float(32).min()
    most[j, b] = hl.max(most[j, b], x[j, k, b])
    total[j, b] = hl.f32(0)
    total[j, b] += hl.exp(x[j, k, b] - most[j, b])
    out[j, b] = hl.log(total[j, b]) + most[j, b]

    out.vectorize(j, LANES).parallel(b)
    for each in most, total:
        each.compute_at(out, b).vectorize(j, LANES)
        each.update().reorder(j, k).vectorize(j, LANES, GUARD).unroll(j)
    return compiled({out: array.shape[::2]}, [x])


def _similarities(*arrays: Array) -> Function:
    a, b = inputs = parameters(*arrays)
    (rows, batch, depth), columns = arrays[0].shape, len(arrays[1])
    (j, i, n, io, task), k = variables("j i n io task"), hl.RDom([(0, depth)]).x
    turned, total, s = funcs("turned total s")
    turned[j, i, n] = b[i, n, j]
    total[j, i, n] = hl.f32(0)
    total[j, i, n] += a[k, n, i] * turned[j, k, n]
    s[j, i, n] = total[j, i, n]

    s.split(i, io, i, 6).unroll(i).vectorize(j, LANES).reorder(i, j, io)
    s.split(n, task, n, 16).parallel(task)
    in_registers(total, s, j)
    turned.compute_at(s, n).vectorize(i, LANES)
    return compiled({s: (batch, rows, columns)}, inputs)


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


FORMULAS: dict[str, Function] = {
    "correlation": _correlation,
    "summary": _summary,
    "log-sum-exp": _log_sum_exp,
    "similarities": _similarities,
    "mahalanobis": _mahalanobis,
}
