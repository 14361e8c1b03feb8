"""The programs in Halide, with hand schedules."""

from functools import partial, reduce
from operator import add

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import in_registers
from benchmarks.tuning.varied import programs
from benchmarks.tuning.varied.programs import BINS, DILATION, TEMPERATURE
from benchmarks.workload import Array, Function
from benchmarks.workloads.matmul import ROWS, columns

f32 = hl.f32


def _neurons(*arrays: Array) -> Function:
    """Halide vectorizes `exp`, but neither `tanh` nor `cosh`."""
    inputs, (i, task), (out,) = parameters(*arrays), variables("i task"), funcs("out")
    out[i] = programs.neurons_by_exponentials_in(hl, *(x[i] for x in inputs), f32)

    out.split(i, task, i, min(2**14, len(arrays[0]))).parallel(task).vectorize(i, 2 * LANES)
    return compiled({out: arrays[0].shape}, inputs)


def _vibration(array: Array) -> Function:
    """A row's last vector ends where the row does, and its lanes that repeat count as zero."""
    (x,), (count, length) = parameters(array), array.shape
    (v, i, task), lane = variables("v i task"), hl.RDom([(0, LANES)]).x
    sums, mean, powers, totals, out = funcs("sums mean powers totals out")
    r, last = hl.RDom([(0, length // LANES)]).x, length - LANES + v
    is_new = last >= length // LANES * LANES
    sums[v, i] = hl.select(is_new, x[last, i], 0)
    sums[v, i] += x[r * LANES + v, i]
    mean[i] = f32(0)
    mean[i] += sums[lane, i] * f32(1 / length)
    terms = lambda c: (c * c, c * c * c, (c * c) * (c * c), c * c)
    joined = lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2], hl.max(a[3], b[3]))
    powers[v, i] = terms(hl.select(is_new, x[last, i] - mean[i], 0))
    powers[v, i] = joined(powers[v, i], terms(x[r * LANES + v, i] - mean[i]))
    totals[i] = (f32(0),) * 4
    totals[i] = joined(totals[i], powers[lane, i])
    second, third, fourth, most = (totals[i][n] for n in range(4))
    variance = second * f32(1 / length)
    deviation, crest = hl.sqrt(variance), hl.sqrt(most / variance)
    out[i] = deviation, crest, third / (second * deviation), fourth / (second * variance)

    block = hl.Var("block")
    out.split(i, block, i, LANES).vectorize(i).split(block, task, block, 8, GUARD).parallel(task)
    for across, along in (mean, sums), (totals, powers):
        across.compute_at(out, block).update().atomic().vectorize(lane)
        along.compute_at(across, i).vectorize(v).update().vectorize(v).unroll(r, 4)
    return compiled({out: (count,)}, [x])


def _density_vjp(*arrays: Array) -> Function:
    """Vectors run across examples. With the components unrolled, shuffles transpose them."""
    *tables, targets, dy = inputs = parameters(*arrays)
    (k, n, block, task), count = variables("k n block task"), arrays[0].shape[1]
    logits, means, log_scales = turned = funcs("logits means log_scales")
    precision, score, results = funcs("precision score results")
    stages, over = [*turned, precision, score], lambda f, x: reduce(f, map(x, range(count)))
    for each, table in zip(turned, tables, strict=True):
        each[n, k] = table[k, n]

    def weighted_softmax(x: hl.Func) -> hl.Expr:
        most, e, scale = hl.Func(), hl.Func(), hl.Func()
        most[n] = over(hl.max, lambda k: x[n, k])
        e[n, k] = hl.exp(x[n, k] - most[n])
        scale[n] = dy[n] / over(add, lambda k: e[n, k])
        stages.extend([most, e, scale])
        return e[n, k] * scale[n]

    precision[n, k] = hl.exp(-log_scales[n, k])
    z = (targets[n] - means[n, k]) * precision[n, k]
    score[n, k] = logits[n, k] - log_scales[n, k] - f32(0.5) * z * z
    prior, blame = weighted_softmax(logits), weighted_softmax(score)
    results[n, k] = prior - blame, -blame * z * precision[n, k], blame * (1 - z * z)
    outputs = funcs("d_logits d_means d_log_scales")
    for place, each in enumerate(outputs):
        each[k, n] = results[n, k][place]

    for each in outputs:
        each.split(n, block, n, LANES).vectorize(n).unroll(k)
        each.split(block, task, block, 64, GUARD).parallel(task)
    for each in outputs[1:]:
        each.compute_with(outputs[0], block)
    for each in *stages, results:
        each.compute_at(outputs[0], block).vectorize(n)
    for each in turned:
        each.unroll(k)
    return compiled(dict.fromkeys(outputs, arrays[0].shape), inputs)


def _contrastive_vjp(*arrays: Array, rows: int = 4) -> Function:
    """The exponentials are stored between the products. Cosines need no maximum taken off."""
    a, b, dy = inputs = parameters(*arrays)
    (count, width), (d, i, j, io, jo, task) = arrays[0].shape, variables("d i j io jo task")
    k, r = hl.RDom([(0, width)]).x, hl.RDom([(0, count)]).x
    lanes = min(LANES, width)
    within = lambda i: hl.min(i, count - 1)

    def dot(x: hl.Func, y: hl.Func) -> hl.Func:
        total = hl.Func()
        total[i] = f32(0)
        total[i] += x[k, i] * y[k, i]
        total.update().atomic().vectorize(k, lanes)
        return total

    def directions(x: hl.ImageParam) -> tuple[hl.Func, hl.Func]:
        over, units, squares = hl.Func(), hl.Func(), dot(x, x)
        over[i] = 1 / hl.sqrt(squares[i])
        units[d, i] = x[d, i] * over[i]
        over.compute_root()
        units.compute_root().vectorize(d, lanes).parallel(i, 64, GUARD)
        return over, units

    (over_a, p), (over_b, q) = directions(a), directions(b)
    turned, logits, e, sums, share, shared = funcs("turned logits e sums share shared")
    turned[j, d] = q[d, within(j)] * f32(1 / TEMPERATURE)
    logits[j, i] = f32(0)
    logits[j, i] += p[k, i] * turned[j, k]
    e[j, i] = hl.exp(logits[j, i])
    scale = dy[i] * f32(1 / TEMPERATURE)
    sums[i] = f32(0)
    sums[i] += e[r, i]
    share[i] = scale / sums[i]
    shared[d, i] = share[i] * p[d, i]

    e.compute_root().align_storage(j, LANES).tile(j, i, jo, io, j, i, columns(), ROWS)
    e.reorder(j, i, io, jo).vectorize(j).parallel(jo)
    in_registers(logits, e, io)
    turned.compute_at(e, jo).vectorize(j, LANES)
    share.compute_root().parallel(i, 64, GUARD)
    sums.update().atomic().vectorize(r, 2 * LANES)
    shared.compute_root().vectorize(d, lanes)

    def gradient(term: hl.Expr, finish: Function, units: hl.Func, over: hl.Func) -> hl.Func:
        total, d_units, out = hl.Func(), hl.Func(), hl.Func()
        total[d, i] = f32(0)
        total[d, i] += term
        d_units[d, i] = finish(total[d, i])
        along = dot(d_units, units)
        out[d, i] = (d_units[d, i] - along[i] * units[d, i]) * over[i]

        across = min(width, 6 * LANES if LANES > 8 else 3 * LANES)
        out.split(i, io, i, rows).split(io, task, io, 8, GUARD).parallel(task).vectorize(d, lanes)
        along.compute_at(out, i)
        d_units.compute_at(out, io).split(d, jo, d, across).reorder(d, i, jo)
        total.compute_at(d_units, jo).update().reorder(d, i, r)
        for stage in d_units, total, total.update():
            stage.vectorize(d, lanes).unroll(d).unroll(i)
        return out

    da = gradient(e[r, i] * q[d, r], lambda x: share[i] * x - scale * q[d, i], p, over_a)
    db = gradient(e[i, r] * shared[d, r], lambda x: x - scale * p[d, i], q, over_b)
    return compiled({da: (count, width), db: (count, width)}, inputs)


def _perona_malik(array: Array, shares_fluxes: bool = False) -> Function:
    (image,), (j, i, strip) = parameters(array), variables("j i strip")
    wide, (down, smooth) = hl.BoundaryConditions.repeat_edge(image), funcs("down smooth")
    flow = lambda a, b: programs.flux(wide[j + b, i + a] - wide[j, i], f32)
    down[j, i] = flow(1, 0)
    total = down[j, i] - down[j, i - 1] + flow(0, -1) + flow(0, 1)
    smooth[j, i] = image[j, i] + f32(programs.RATE) * total

    smooth.split(i, strip, i, 32).parallel(strip).vectorize(j, LANES)
    if shares_fluxes:
        down.store_at(smooth, strip).compute_at(smooth, i).vectorize(j, LANES)
    return compiled({smooth: array.shape}, [image])


def _median(array: Array, shares_columns: bool = False) -> Function:
    (slices,), (count, height, width) = parameters(array), array.shape
    (j, i, n, task), (ranks, out) = variables("j i n task"), funcs("ranks out")
    ranks[j, i, n] = programs.ordered(hl.min, hl.max, *(slices[j, i + a, n] for a in range(3)))
    triples = ([ranks[j + b, i, n][rank] for rank in range(3)] for b in range(3))
    out[j, i, n] = programs.median_of_columns(hl.min, hl.max, *triples)

    out.split(i, task, i, 64, GUARD).fuse(task, n, task).parallel(task).vectorize(j, 2 * LANES)
    if shares_columns:
        ranks.compute_at(out, i).vectorize(j, 2 * LANES)
    return compiled({out: (count, height - 2, width - 2)}, [slices])


def _split_sums(*arrays: Array, parts: int = 8) -> Function:
    """Each task has sums of its own. A bin's two lie side by side, and are added as a vector."""
    bins, gradients, hessians = inputs = parameters(*arrays)
    (count, features), (v, b, f, n, part) = arrays[0].shape, variables("v b f n part")
    (pair, sums, stored, out), size = funcs("pair sums stored out"), -(-count // parts)
    r, each = hl.RDom([(0, features), (0, size)]), hl.RDom([(0, parts)]).x
    example = hl.min(n, count - 1)
    pair[v, n] = hl.select(n < count, hl.mux(v, [gradients[example], hessians[example]]), 0)
    at = part * size + r.y
    place = hl.unsafe_promise_clamped(hl.i32(bins[r.x, hl.min(at, count - 1)]), 0, BINS - 1)
    sums[v, b, f, part] = f32(0)
    sums[v, place, r.x, part] += pair[v, at]
    stored[v, b, f, part] = sums[v, b, f, part]
    out[b, f] = tuple(hl.sum(stored[v, b, f, each]) for v in range(2))

    out.vectorize(b, LANES)
    stored.compute_root().parallel(part).vectorize(v)
    sums.compute_at(stored, part).vectorize(v)
    sums.update().reorder(v, r.x, r.y).vectorize(v).unroll(r.x)
    pair.compute_at(sums, r.y).vectorize(v)
    return compiled({out: (features, BINS)}, inputs)


def _biquad(*arrays: Array, rows: int = LANES) -> Function:
    """Vectors run across rows, which are transposed in square tiles on the way in and out."""
    x, b, a = inputs = parameters(*arrays)
    (c, t, task, tile), length = variables("c t task tile"), arrays[0].shape[1]
    fed, turned, y, back, out = funcs("fed turned y back out")
    wide, r = hl.BoundaryConditions.constant_exterior(x, 0), hl.RDom([(0, length)]).x
    fed[t, c] = b[0] * x[t, c] + b[1] * wide[t - 1, c] + b[2] * wide[t - 2, c]
    turned[c, t] = fed[t, c]
    y[c, t] = hl.undef(hl.Float(32))
    y[c, -2], y[c, -1] = f32(0), f32(0)
    y[c, r] = turned[c, r] - a[2] * y[c, r - 2] - a[1] * y[c, r - 1]
    back[c, t] = y[c, t]
    out[t, c] = back[c, t]

    out.tile(t, c, tile, task, t, c, rows, rows).vectorize(t).unroll(c).parallel(task)
    back.compute_at(out, tile).reorder_storage(t, c).vectorize(c).unroll(t)
    y.compute_at(out, task)
    for step in range(3):
        y.update(step).vectorize(c)
    turned.compute_at(out, task).split(t, tile, t, rows).vectorize(c).unroll(t)
    fed.compute_at(turned, tile).reorder_storage(c, t).vectorize(t).unroll(c)
    return compiled({out: arrays[0].shape}, inputs)


def _dilated_convolution(*arrays: Array, steps: int) -> Function:
    """The filters are padded to whole vectors, and a task copies its steps with their past."""
    x, w, bias = inputs = parameters(*arrays)
    (length, channels), taps = arrays[0].shape[1:], len(arrays[1])
    f, t, n, c, k, tile, task = variables("f t n c k tile task")
    r = hl.RDom([(0, channels), (0, taps)])
    (wide, packed, total, y), padded = funcs("wide packed total y"), -(-channels // LANES) * LANES
    lanes = min(LANES, channels)
    wide[c, t, n] = hl.select(t < 0, 0, x[c, hl.max(t, 0), n])
    packed[f, c, k] = w[hl.min(f, channels - 1), c, k]
    total[f, t, n] = f32(0)
    total[f, t, n] += wide[r.x, t - (taps - 1 - r.y) * DILATION, n] * packed[f, r.x, r.y]
    y[f, t, n] = x[f, t, n] + hl.max(total[f, t, n] + bias[f], 0)

    y.split(t, task, t, min(16, length // steps) * steps).split(t, tile, t, steps)
    y.fuse(task, n, task).parallel(task)
    total.compute_at(y, tile).bound(f, 0, padded).bound_extent(t, steps)
    total.store_in(hl.MemoryType.Stack).update().reorder(f, t, r.x, r.y)
    for stage, width in (y, lanes), (total, LANES), (total.update(), LANES):
        stage.vectorize(f, width).unroll(f).unroll(t)
    wide.compute_at(y, task).vectorize(c, lanes).unroll(c)
    packed.compute_root()
    return compiled({y: arrays[0].shape}, inputs)


FORMULAS: dict[str, Function] = {
    "neurons": _neurons,
    "vibration": _vibration,
    "density-loss-vjp": _density_vjp,
    "contrastive-vjp": _contrastive_vjp,
    "contrastive-vjp: 3 rows": partial(_contrastive_vjp, rows=3),
    "perona-malik": _perona_malik,
    "perona-malik: fluxes": partial(_perona_malik, shares_fluxes=True),
    "median": _median,
    "median: columns": partial(_median, shares_columns=True),
    "split-sums": _split_sums,
    "biquad": _biquad,
    "biquad: half vectors": partial(_biquad, rows=LANES // 2),
    "dilated-convolution": partial(_dilated_convolution, steps=LANES // 4),
    "dilated-convolution: more steps": partial(_dilated_convolution, steps=LANES // 2),
}
