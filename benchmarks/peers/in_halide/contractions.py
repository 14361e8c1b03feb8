"""Sums of products, each with a tile of accumulators in registers."""

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.workload import Array, Function
from benchmarks.workloads.attention import SCALE
from benchmarks.workloads.matmul import ROWS, columns


def in_registers(total: hl.Func, consumer: hl.Func, loop: hl.Var | hl.RVar) -> None:
    """Vectors run along `total`'s first axis, and its second is unrolled."""
    across, down, *_ = total.args()
    total.compute_at(consumer, loop).vectorize(across).unroll(down)
    total.update().reorder(across, down, *total.rvars()).vectorize(across).unroll(down)


def matmul(left: Array, right: Array) -> Function:
    a, b = inputs = parameters(left, right)
    (i, j, io, jo, ii, ji), k = variables("i j io jo ii ji"), hl.RDom([(0, len(right))]).x
    packed, total, c = funcs("packed total c")
    packed[j, i] = b[j, i]
    total[j, i] = hl.f32(0)
    total[j, i] += a[k, i] * packed[j, k]
    c[j, i] = total[j, i]

    c.tile(j, i, jo, io, ji, ii, columns(), ROWS).reorder(ji, ii, io, jo)
    c.unroll(ii).vectorize(ji).parallel(jo)
    in_registers(total, c, io)
    total.update().unroll(k, 2)
    packed.compute_at(c, jo).vectorize(j)
    return compiled({c: (left.shape[0], right.shape[1])}, inputs)


def convolution(*arrays: Array, pixels: int, stride: int = 1) -> Function:
    x, w, bias = inputs = parameters(*arrays)
    (n, height, width, channels), (rows, across, _, filters) = arrays[0].shape, arrays[1].shape
    f, j, i, b, fo, jo, row = variables("f j i b fo jo row")
    (packed, total, y), r = (
        funcs("packed total y"),
        hl.RDom([(0, channels), (0, across), (0, rows)]),
    )
    packed[f, j, i, b] = w[f, j, i, b]
    total[f, j, i, b] = bias[f]
    total[f, j, i, b] += x[r.x, stride * j + r.y, stride * i + r.z, b] * packed[f, r.x, r.y, r.z]
    y[f, j, i, b] = hl.max(total[f, j, i, b], 0)

    y.tile(f, j, fo, jo, f, j, min(columns(), filters), pixels).reorder(f, j, jo, i, fo, b)
    y.vectorize(f).unroll(j).fuse(fo, b, row).parallel(row)
    in_registers(total, y, jo)
    total.update().unroll(r.x, 2 if channels % 2 == 0 else channels)
    packed.compute_at(y, row).vectorize(f)
    shape = n, (height - rows) // stride + 1, (width - across) // stride + 1, filters
    return compiled({y: shape}, inputs)


def nearest(*arrays: Array) -> Function:
    """Vectors run across points. A point's own length does not change its nearest centre."""
    points, centres = inputs = parameters(*arrays)
    (count, width), (i, c, io, task) = arrays[1].shape, variables("i c io task")
    k, r, ro, ri = hl.RDom([(0, width)]).x, hl.RDom([(0, count)]).x, hl.RVar("ro"), hl.RVar("ri")
    turned, length, distance, best, label = funcs("turned length distance best label")
    turned[i, c] = -2 * points[c, i]
    length[c] = hl.sum(centres[k, c] * centres[k, c])
    distance[i, c] = length[c]
    distance[i, c] += turned[i, k] * centres[k, c]
    best[i] = hl.Float(32).max(), 0
    is_nearer = distance[i, r] < best[i][0]
    best[i] = hl.min(distance[i, r], best[i][0]), hl.select(is_nearer, r, best[i][1])
    label[i] = best[i][1]

    label.split(i, io, i, columns()).vectorize(i).split(io, task, io, 32, GUARD).parallel(task)
    best.compute_at(label, io).vectorize(i)
    best.update().split(r, ro, ri, 4 if count % 4 == 0 else 1).reorder(i, ri, ro)
    best.update().vectorize(i).unroll(ri)
    in_registers(distance, best, ro)
    distance.update().unroll(k, 4)
    turned.compute_at(label, io).vectorize(i)
    length.compute_root()
    return compiled({label: arrays[0].shape[:1]}, inputs)


def attention(*arrays: Array) -> Function:
    """A task takes one panel of queries, with vectors across them, and holds only their scores."""
    q, k, v = inputs = parameters(*arrays)
    (_, length, width), (i, j, d, h, io, jo, do) = arrays[0].shape, variables("i j d h io jo do")
    along, key = hl.RDom([(0, width)]).x, hl.RDom([(0, length)]).x
    turned, dot, scores, most, e, total = funcs("turned dot scores most e total")
    mixed, scaled, out = funcs("mixed scaled out")
    turned[i, d, h] = q[d, i, h] * SCALE
    dot[i, j, h] = hl.f32(0)
    dot[i, j, h] += turned[i, along, h] * k[along, j, h]
    scores[i, j, h] = dot[i, j, h]
    most[i, h] = hl.maximum(scores[i, key, h])
    e[i, j, h] = hl.exp(scores[i, j, h] - most[i, h])
    total[i, h] = hl.sum(e[i, key, h])
    mixed[i, d, h] = hl.f32(0)
    mixed[i, d, h] += e[i, key, h] * v[d, key, h]
    scaled[i, d, h] = mixed[i, d, h] / total[i, h]
    out[d, i, h] = scaled[i, d, h]

    out.split(i, io, i, min(columns(), length)).parallel(h).vectorize(d, min(LANES, width))
    for each in turned, scores, most, e, total, scaled:
        each.compute_at(out, io).vectorize(i)
    scores.split(j, jo, j, ROWS).unroll(j)
    scaled.split(d, do, d, ROWS).unroll(d)
    in_registers(dot, scores, jo)
    in_registers(mixed, scaled, do)
    return compiled({out: arrays[0].shape}, inputs)


def batched_solve(left: Array, right: Array) -> Function:
    """Each row of the solution is a func, so that the whole substitution stays in registers."""
    a, b = inputs = parameters(left, right)
    (j, i, n, task), x, rows = variables("j i n task"), hl.Func("x"), list[hl.Func]()
    for at in range(right.shape[1]):
        rest = b[j, at, n]
        for k, known in enumerate(rows):
            rest -= a[k, at, n] * known[j, n]
        rows.append(hl.Func())
        rows[at][j, n] = rest * (1 / a[at, at, n])
    x[j, i, n] = hl.mux(i, [each[j, n] for each in rows])

    x.split(n, task, n, 32).parallel(task).vectorize(j).unroll(i)
    for each in rows:
        each.compute_at(x, n).vectorize(j)
    return compiled({x: right.shape}, inputs)
