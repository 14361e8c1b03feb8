"""The programs in Halide, with hand schedules."""

from functools import partial, reduce
from operator import add

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.unseen import programs
from benchmarks.unseen.programs import COURANT, DISTANCES, PERIOD
from benchmarks.workload import Array, Function
from vecdsl.runtime.threads import thread_count

f32 = hl.f32
_ROUND_UP = hl.TailStrategy.RoundUp


def _shading(*arrays: Array) -> Function:
    albedo, normals, roughness, light = inputs = parameters(*arrays)
    (j, i, c, jo, task), (terms, out) = variables("j i c jo task"), funcs("terms out")
    n, direction = [normals[j, i, k] for k in range(3)], [light[k] for k in range(3)]
    terms[j, i] = programs.lit(hl.sqrt, lambda x: hl.max(x, 0), n, roughness[j, i], direction, f32)
    out[j, i, c] = albedo[j, i, c] * terms[j, i][0] + terms[j, i][1]

    out.split(j, jo, j, LANES).reorder(j, c, jo, i).vectorize(j).unroll(c)
    out.split(i, task, i, 32, GUARD).parallel(task)
    terms.compute_at(out, jo).vectorize(j)
    return compiled({out: arrays[0].shape}, inputs)


def _welch(*arrays: Array, lanes: int, rows: int) -> Function:
    """A row's last vector ends where the row does, and its lanes that repeat count as gaps.

    The lanes of several rows are added up together.
    """
    inputs, (i, block, task) = parameters(*arrays), variables("i block task")
    out, lane = hl.Func("out"), hl.RDom([(0, lanes)]).x
    means, totals = list[hl.Func](), list[hl.Func]()

    def total(x: hl.ImageParam, length: int, term: Function) -> hl.Expr:
        terms, sums = [], hl.Func()
        for first in range(0, length, lanes):
            at = min(first, length - lanes) + lane
            terms.append(hl.select(~hl.is_nan(x[at, i]) & (at >= first), term(x[at, i]), 0))
        sums[i] = f32(0)
        sums[i] += reduce(add, terms)
        totals.append(sums)
        return sums[i]

    def group(x: hl.ImageParam, length: int) -> tuple[hl.Expr, ...]:
        count, mean = total(x, length, lambda _: f32(1)), hl.Func()
        mean[i] = total(x, length, lambda x: x) / count
        means.append(mean)
        return count, mean[i], total(x, length, lambda x: (x - mean[i]) * (x - mean[i]))

    groups = [group(x, array.shape[1]) for x, array in zip(inputs, arrays, strict=True)]
    out[i] = programs.compared(hl.sqrt, *groups)

    out.split(i, block, i, LANES).vectorize(i).split(block, task, block, 32, GUARD).parallel(task)
    for each in *means, *totals:
        each.compute_at(out, block).vectorize(i)
    for each in totals:
        each.update().atomic().vectorize(lane).vectorize(i, rows)
    return compiled({out: arrays[0].shape[:1]}, inputs)


def _modulation_vjp(*arrays: Array) -> Function:
    """Each plane is one row. Its slopes are stored, and all three results read them."""
    rows = lambda *arrays: [x.reshape(arrays[1].size, -1) for x in arrays]
    x, scale, shift, dy = inputs = parameters(*rows(*arrays))
    (count, size), (p, n, task) = rows(*arrays)[0].shape, variables("p n task")
    (dz, dx, lanes, totals, sums), width = funcs("dz dx lanes totals sums"), 2 * LANES
    r, lane = hl.RDom([(0, size // width)]).x, hl.RDom([(0, width)]).x
    gain, last = 1 + scale[0, n], size - width + p
    z = x[p, n] * gain + shift[0, n]
    gate = 1 / (1 + hl.exp(-z))
    dz[p, n] = dy[p, n] * gate * (1 + z * (1 - gate))
    dx[p, n] = dz[p, n] * gain
    terms = lambda p: (dz[p, n] * x[p, n], dz[p, n])
    joined = lambda a, b: (a[0] + b[0], a[1] + b[1])
    lanes[p, n] = tuple(hl.select(last >= size // width * width, each, 0) for each in terms(last))
    lanes[p, n] = joined(lanes[p, n], terms(r * width + p))
    totals[n] = f32(0), f32(0)
    totals[n] = joined(totals[n], lanes[lane, n])
    sums[n] = totals[n]

    for each in dx, sums:
        each.split(n, task, n, 8).parallel(task)
    dx.vectorize(p, LANES)
    sums.compute_with(dx, n)
    dz.compute_at(dx, n).vectorize(p, width)
    totals.compute_at(sums, n).update().atomic().vectorize(lane)
    lanes.compute_at(sums, n).vectorize(p).update().vectorize(p)
    run = compiled({dx: (count, size), sums: (count,)}, inputs)
    return lambda *arrays: tuple(
        result.reshape(x.shape) for result, x in zip(run(*rows(*arrays)), arrays, strict=False)
    )


def _adapter_vjp(*arrays: Array, tokens: int, block: int) -> Function:
    """A task does all the work on a block of tokens, and has sums of its own for the weights.

    Vectors run along the features, of which there are whole vectors.
    """
    x, down, up, dy = inputs = parameters(*arrays)
    (count, width), rank = arrays[0].shape, len(arrays[2])
    d, r, n, v, do, no, task = variables("d r n v do no task")
    turned, copied, dx, d_down, d_up = funcs("turned copied dx d_down d_up")
    k, lane = hl.RDom([(0, width // LANES)]).x, hl.RDom([(0, LANES)]).x
    inner, each = hl.RDom([(0, block)]).x, hl.RDom([(0, -(-count // block))]).x
    within = lambda n: hl.min(n, count - 1)
    across = 2 * LANES if LANES > 8 and width % (2 * LANES) == 0 else LANES
    turned[d, r], copied[d, r] = down[r, d], up[d, r]

    def projected(rows: hl.ImageParam, weights: hl.Func) -> hl.Func:
        lanes, total, out = hl.Func(), hl.Func(), hl.Func()
        lanes[v, r, n] = f32(0)
        lanes[v, r, n] += rows[k * LANES + v, within(n)] * weights[k * LANES + v, r]
        total[r, n] = f32(0)
        total[r, n] += lanes[lane, r, n]
        out[r, n] = hl.select(n < count, total[r, n], 0)

        out.compute_at(dx, task).split(n, no, n, tokens).unroll(r).unroll(n)
        total.update().atomic().vectorize(lane)
        lanes.compute_at(out, no).update().reorder(v, r, n, k)
        for stage in lanes, lanes.update():
            stage.vectorize(v).unroll(r).unroll(n)
        weights.compute_root().vectorize(d, LANES).unroll(r)
        return out

    def summed(rows: hl.ImageParam, factors: hl.Func) -> hl.Func:
        total, stored, whole, at = hl.Func(), hl.Func(), hl.Func(), task * block + inner
        total[d, r, task] = f32(0)
        total[d, r, task] += rows[d, within(at)] * factors[r, at]
        stored[d, r, task] = total[d, r, task]
        whole[d, r] = f32(0)
        whole[d, r] += stored[d, r, each]

        stored.compute_root().split(d, do, d, across).reorder(d, r, do).parallel(task)
        total.compute_at(stored, do).update().reorder(d, r, inner)
        for stage in total, total.update(), stored:
            stage.vectorize(d, LANES).unroll(d).unroll(r)
        whole.compute_root().vectorize(d, LANES)
        whole.update().reorder(d, each, r).vectorize(d, LANES).parallel(r)
        stored.compute_with(dx, task)
        return whole

    hidden, d_hidden, at = projected(x, turned), projected(dy, copied), task * block + n
    dx[d, n, task] = reduce(add, (d_hidden[r, at] * turned[d, r] for r in range(rank)))
    d_down[r, d], d_up[d, r] = summed(x, d_hidden)[d, r], summed(dy, hidden)[d, r]

    dx.tile(d, n, do, no, d, n, LANES, tokens).vectorize(d).unroll(n).parallel(task)
    d_down.reorder(r, d).vectorize(d, LANES).unroll(r)
    d_up.vectorize(d, LANES)
    shapes = (-(-count // block), block, width), (width, rank), (rank, width)
    run = compiled(dict(zip((dx, d_down, d_up), shapes, strict=True)), inputs)

    def gradients(*arrays: Array) -> tuple[Array, ...]:
        blocks, *others = run(*arrays)
        return blocks.reshape(-1, width)[:count], *others

    return gradients


def _thin_edges(array: Array) -> Function:
    """Three rows of the slopes and their strengths slide down each strip."""
    (image,), (height, width) = parameters(array), array.shape
    (j, i, strip), (slopes, edges) = variables("j i strip"), funcs("slopes edges")
    size, at = lambda x: hl.i16(hl.abs(x)), lambda a, b: slopes[j + 1 + b, i + 1 + a]
    across, down = programs.sobel(lambda a, b: hl.i16(image[j + 1 + b, i + 1 + a]))
    slopes[j, i] = across, down, size(across) + size(down)
    strength = lambda a, b: at(a, b)[2]
    edges[j, i] = programs.thinned(hl.select, size, at(0, 0)[0], at(0, 0)[1], strength)

    edges.split(i, strip, i, min(64, height - 4)).parallel(strip).vectorize(j, 2 * LANES)
    slopes.store_at(edges, strip).compute_at(edges, i).fold_storage(i, 4)
    slopes.align_storage(j, 2 * LANES).vectorize(j, 2 * LANES)
    return compiled({edges: (height - 4, width - 4)}, [image])


def _weno(array: Array) -> Function:
    """A few rows at a time are copied, with the cells that wrap around."""
    (u,), width = parameters(array), array.shape[1]
    j, i, block, task = variables("j i block task")
    wide, faces, moved = funcs("wide faces moved")
    inside, ghosts = hl.RDom([(0, width)]).x, [-3, -2, -1, width, width + 1]
    wide[j, i] = hl.undef(hl.Float(32))
    wide[inside, i] = u[inside, i]
    wide[hl.scatter(ghosts), i] = hl.gather([u[each % width, i] for each in ghosts])
    faces[j, i] = programs.face([wide[j + b, i] for b in range(-2, 3)], f32, divides_once=True)
    moved[j, i] = u[j, i] - f32(COURANT) * (faces[j, i] - faces[j - 1, i])

    moved.split(i, block, i, 4).split(block, task, block, 16, GUARD).parallel(task)
    moved.vectorize(j, LANES)
    faces.compute_at(moved, block).vectorize(j, LANES)
    wide.compute_at(moved, block).update(0).vectorize(inside, LANES)
    wide.update(1).unscheduled()
    return compiled({moved: array.shape}, [u])


def _hough(*arrays: Array) -> Function:
    """A task takes two angles, and works out the places of a block of points in vectors."""
    points, normals = inputs = parameters(*arrays)
    (b, a, n, k, task), (ro, ri) = variables("b a n k task"), (hl.RVar("ro"), hl.RVar("ri"))
    (turned, places, counts, votes), count = funcs("turned places counts votes"), len(arrays[0])
    r = hl.RDom([(0, count)]).x
    turned[n, k] = points[k, hl.min(n, count - 1)]
    places[n, a] = programs.distance(turned[n, 0], turned[n, 1], normals[0, a], normals[1, a])
    counts[b, a] = 0
    counts[hl.unsafe_promise_clamped(places[r, a], 0, DISTANCES - 1), a] += 1
    votes[b, a] = counts[b, a]

    votes.split(a, task, a, 2).parallel(task).vectorize(b, LANES)
    counts.compute_at(votes, task).vectorize(b, LANES)
    counts.update().split(r, ro, ri, 128, GUARD).reorder(a, ri, ro).unroll(a).unroll(ri, 4)
    places.compute_at(counts, ro).reorder(a, n).unroll(a).vectorize(n, LANES, _ROUND_UP)
    turned.compute_root().reorder(k, n).unroll(k).vectorize(n, LANES)
    return compiled({votes: (len(arrays[1]), DISTANCES)}, inputs)


def _holt_winters(*arrays: Array) -> Function:
    """The state lies in rows past the result's last, and is stored once a week."""
    sales, rates = inputs = parameters(*arrays)
    (days, count), (s, t, task), (out,) = arrays[0].shape, variables("s t task"), funcs("out")
    end, rows = -(-days // PERIOD) * PERIOD, 2 + PERIOD
    out[s, t] = hl.undef(hl.Float(32))
    first = [sales[s, 0], *[f32(0)] * (rows - 1)]
    out[s, hl.scatter(list(range(end, end + rows)))] = hl.gather(first)
    r, own = hl.RDom([(0, end // PERIOD)]).x, [rates[s, k] for k in range(3)]
    level, trend, places, values = out[s, end], out[s, end + 1], [], []
    for step in range(PERIOD):
        day, weekday = r * PERIOD + step, end + 2 + step
        seen = sales[s, hl.min(day, days - 1)]
        level, trend, *results = programs.corrected(own, level, trend, out[s, weekday], seen)
        places += weekday, day
        values += results
    out[s, hl.scatter([*places, end, end + 1])] = hl.gather([*values, level, trend])

    strip = -(-count // (thread_count() * LANES)) * LANES
    out.update(0).vectorize(s, LANES, GUARD)
    out.update(1).split(s, task, s, strip, GUARD).reorder(s, r, task).parallel(task)
    out.update(1).vectorize(s, LANES)
    run = compiled({out: (end + rows, count)}, inputs)
    return lambda *arrays: run(*arrays)[0][:days]


def _steered_power(*arrays: Array, parts: int) -> Function:
    """Each task sums some frequencies. A few frames' spectra are copied, and serve every beam."""
    w_re, w_im, x_re, x_im = inputs = parameters(*arrays)
    (bins, count, microphones), frames = arrays[0].shape, arrays[2].shape[2]
    t, d, f, m, tile, part = variables("t d f m tile part")
    (x, total, stored, power), size = funcs("x total stored power"), -(-bins // parts)
    r, each = hl.RDom([(0, size)]), hl.RDom([(0, parts)]).x
    r.where(part * size + r.x < bins)
    at, within = hl.min(part * size + r.x, bins - 1), hl.min(t, frames - 1)
    x[t, m, f] = x_re[within, f, m], x_im[within, f, m]
    real = imaginary = f32(0)
    for k in range(microphones):
        a, b, p, q = w_re[k, d, at], w_im[k, d, at], x[t, k, at][0], x[t, k, at][1]
        real, imaginary = real + a * p - b * q, imaginary + a * q + b * p
    total[t, d, part] = f32(0)
    total[t, d, part] = total[t, d, part] + real * real + imaginary * imaginary
    stored[t, d, part] = total[t, d, part]
    power[t, d] = hl.sum(stored[t, d, each])

    power.vectorize(t, LANES)
    stored.compute_root().parallel(part).vectorize(t, LANES)
    total.compute_at(stored, part).vectorize(t, LANES)
    total.update().split(t, tile, t, 2 * LANES, _ROUND_UP)
    total.update().reorder(t, d, r.x, tile).vectorize(t, LANES).unroll(t)
    x.compute_at(total, r.x).vectorize(t, LANES).unroll(t).unroll(m)
    return compiled({power: (count, frames)}, inputs)


FORMULAS: dict[str, Function] = {
    "shading": _shading,
    "welch": partial(_welch, lanes=8, rows=8),
    "welch: whole vectors": partial(_welch, lanes=LANES, rows=2),
    "modulation-vjp": _modulation_vjp,
    "adapter-vjp": partial(_adapter_vjp, tokens=3 if LANES > 8 else 1, block=96),
    "adapter-vjp: short blocks": partial(_adapter_vjp, tokens=2, block=32),
    "thin-edges": _thin_edges,
    "weno": _weno,
    "hough": _hough,
    "holt-winters": _holt_winters,
    "steered-power": partial(_steered_power, parts=8),
    "steered-power: halves": partial(_steered_power, parts=2),
}
