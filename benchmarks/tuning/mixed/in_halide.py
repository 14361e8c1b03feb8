"""The programs in Halide, with hand schedules."""

from functools import partial, reduce
from operator import add

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import in_registers
from benchmarks.tuning.mixed.programs import EPSILON, LEVELS, SHADES, SMOOTHNESS, THAW
from benchmarks.workload import Array, Function
from vecdsl.runtime.threads import thread_count

f32 = hl.f32


def _theta_e(*arrays: Array, log: Function = hl.log) -> Function:
    """A level is one flat row."""
    shape, flat = arrays[0].shape, (len(arrays[0]), arrays[0][0].size)
    inputs = parameters(*(x.reshape(flat) for x in arrays[:2]), arrays[2])
    kelvin, vapour, pressure = inputs
    k, level, block, task = variables("k level block task")
    lift, logs, out = funcs("lift logs out")
    t, r = kelvin[k, level], vapour[k, level]
    lift[level] = f32(0.2854) * hl.log(1000 / pressure[level])
    logs[k, level] = log(t * t * t * hl.sqrt(t) * (f32(0.622) + r) / (pressure[level] * r))
    condensing = 2840 / (logs[k, level] - f32(4.805)) + 55
    latent = (3376 / condensing - f32(2.54)) * r * (1 + f32(0.81) * r)
    out[k, level] = t * hl.exp(lift[level] * (1 - f32(0.28) * r) + latent)

    out.split(k, block, k, 16 * LANES).vectorize(k, LANES)
    out.split(block, task, block, 32, GUARD).fuse(task, level, task).parallel(task)
    logs.compute_at(out, block).vectorize(k, LANES)
    lift.compute_root()
    run = compiled({out: flat}, inputs)
    return lambda t, r, p: run(t.reshape(flat), r.reshape(flat), p)[0].reshape(shape)


def _router(array: Array) -> Function:
    """Vectors run across tokens, whose logits are first transposed."""
    (logits,), (tokens, count) = parameters(array), array.shape
    (t, e, k, block, task), r = variables("t e k block task"), hl.RDom([(0, count)]).x
    turned, best, total, out = funcs("turned best total out")
    turned[t, e] = logits[e, t]
    best[t] = hl.Float(32).min(), hl.Float(32).min(), 0, 0
    x, (top, runner_up, first, second) = turned[t, r], (best[t][n] for n in range(4))
    best[t] = (
        hl.max(top, x),
        hl.max(runner_up, hl.min(top, x)),
        hl.select(x > top, r, first),
        hl.select(x > top, first, x > runner_up, r, second),
    )
    total[t] = f32(0)
    total[t] += hl.exp(x - top)
    gate = hl.mux(k, [f32(1), hl.exp(runner_up - top)]) / total[t]
    out[k, t] = hl.i64(hl.mux(k, [first, second])), gate

    out.split(t, block, t, 2 * LANES).vectorize(t).unroll(k)
    out.split(block, task, block, 32, GUARD).parallel(task)
    turned.compute_at(out, block).vectorize(t)
    for each in best, total:
        each.compute_at(out, block).vectorize(t).update().reorder(t, r).vectorize(t)
    return compiled({out: (tokens, 2)}, [logits])


def _interactions_vjp(*arrays: Array) -> Function:
    """Vectors run along a field's factors for their gradient, and across fields for the other."""
    factors, values, dy = inputs = parameters(*arrays)
    (batch, fields, rank), (k, f, n, task) = arrays[0].shape, variables("k f n task")
    total, d_factors, d_values = funcs("total d_factors d_values")
    r = hl.RDom([(0, fields)]).x
    total[k, n] = f32(0)
    total[k, n] += factors[k, r, n] * values[r, n]
    d_term = lambda k: dy[n] * (total[k, n] - factors[k, f, n] * values[f, n])
    d_factors[k, f, n] = d_term(k) * values[f, n]
    d_values[f, n] = reduce(add, [d_term(k) * factors[k, f, n] for k in range(rank)])

    for each in d_factors, d_values:
        each.split(n, task, n, min(64, batch)).parallel(task)
    d_factors.vectorize(k, 8 if rank >= 8 else 4).unroll(k)
    d_values.vectorize(f, LANES).compute_with(d_factors, n)
    total.compute_at(d_factors, n).vectorize(k).update().reorder(k, r).vectorize(k).unroll(r)
    return compiled({d_factors: arrays[0].shape, d_values: arrays[1].shape}, inputs)


def _response_norm_vjp(*arrays: Array) -> Function:
    """A task takes an image, as pixels by channels. NumPy adds up the images' few terms."""
    batch, height, width, channels = shape = arrays[0].shape
    flat = batch, height * width, channels
    x, gain, dy = inputs = parameters(arrays[0].reshape(flat), arrays[1], arrays[3].reshape(flat))
    (c, p, n), pixel = variables("c p n"), hl.RDom([(0, flat[1])]).x
    channel = hl.RDom([(0, channels)]).x
    sums, norms, mean, lean, line, dx, terms = funcs("sums norms mean lean line dx terms")
    a, b = x[c, pixel, n], dy[c, pixel, n]
    sums[c, n] = f32(0), f32(0), f32(0)
    sums[c, n] = sums[c, n][0] + a * a, sums[c, n][1] + a * b, sums[c, n][2] + b
    norms[c, n] = hl.sqrt(sums[c, n][0])
    mean[n] = hl.sum(norms[channel, n]) / channels + f32(EPSILON)
    share, d_share = lambda c: norms[c, n] / mean[n], lambda c: sums[c, n][1] * gain[c]
    lean[n] = hl.sum(d_share(channel) * share(channel)) / channels
    line[c, n] = gain[c] * share(c) + 1, (d_share(c) - lean[n]) / (mean[n] * norms[c, n])
    dx[c, p, n] = dy[c, p, n] * line[c, n][0] + x[c, p, n] * line[c, n][1]
    terms[c, p, n] = hl.mux(p, [sums[c, n][1] * share(c), sums[c, n][2]])

    dx.parallel(n).vectorize(c, LANES).unroll(c)
    terms.parallel(n).vectorize(c, LANES).compute_with(dx, n)
    for each in sums, norms, line:
        each.compute_at(dx, n).vectorize(c, LANES)
    sums.update().reorder(c, pixel).vectorize(c, LANES, GUARD)
    mean.compute_at(dx, n)
    lean.compute_at(dx, n)
    run = compiled({dx: flat, terms: (batch, 2, channels)}, inputs)

    def gradients(x: Array, gain: Array, _: Array, dy: Array) -> tuple[Array, ...]:
        dx, terms = run(x.reshape(flat), gain, dy.reshape(flat))
        return dx.reshape(shape), *terms.sum(0)

    return gradients


def _optical_flow(*arrays: Array, lanes: int = LANES) -> Function:
    u, v, ix, iy, it = inputs = parameters(*arrays)
    (j, i), (flow,), (height, width) = variables("j i"), funcs("flow"), arrays[0].shape

    def mean(x: hl.ImageParam) -> hl.Expr:
        wide = hl.BoundaryConditions.repeat_edge(x)
        at = lambda a, b: wide[j + b, i + a]
        sides = at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1)
        return sides * f32(1 / 6) + (at(-1, -1) + at(-1, 1) + at(1, -1) + at(1, 1)) * f32(1 / 12)

    p, q, a, b = mean(u), mean(v), ix[j, i], iy[j, i]
    error = (a * p + b * q + it[j, i]) / (f32(SMOOTHNESS) + a * a + b * b)
    flow[j, i] = p - a * error, q - b * error

    flow.parallel(i, 32).vectorize(j, lanes)
    return compiled({flow: (height, width)}, inputs)


def _cooccurrence(array: Array) -> Function:
    """The codes of the pairs are made in vectors, and then counted."""
    (patches,), (count, height, width) = parameters(array), array.shape
    (j, i, n, a, b, task), r = variables("j i n a b task"), hl.RDom([(0, width - 1), (0, height)])
    codes, counts, out = funcs("codes counts out")
    codes[j, i, n] = patches[j, i, n] // SHADES * LEVELS + patches[j + 1, i, n] // SHADES
    counts[a, n] = 0
    counts[hl.i32(codes[r.x, r.y, n]), n] += 1
    both = counts[a * LEVELS + b, n] + counts[b * LEVELS + a, n]
    out[b, a, n] = f32(both) * f32(0.5 / (height * (width - 1)))

    out.split(n, task, n, 32, GUARD).parallel(task).vectorize(b).unroll(a)
    codes.compute_at(out, n).vectorize(j, 32)
    counts.compute_at(out, n).vectorize(a, LANES).update().unroll(r.x)
    return compiled({out: (count, LEVELS, LEVELS)}, [patches])


def _runoff(*arrays: Array) -> Function:
    """The soil and the snow are two rows past the result's last. Each thread takes a strip."""
    fallen, celsius, demand, capacity = inputs = parameters(*arrays)
    (days, count), (c, t, task), (out,) = arrays[0].shape, variables("c t task"), funcs("out")
    day = hl.RDom([(0, days)]).x
    out[c, t] = hl.undef(hl.Float(32))
    out[c, hl.scatter([days, days + 1])] = hl.gather([capacity[c] / 2, f32(0)])
    soil, snow = out[c, days], out[c, days + 1]
    snowfall = hl.select(celsius[c, day] < 0, fallen[c, day], 0)
    melt = hl.min(snow, f32(THAW) * hl.max(celsius[c, day], 0))
    water, wetness = fallen[c, day] - snowfall + melt, soil / capacity[c]
    quick = water * wetness * wetness
    filled = soil + water - quick - demand[c, day] * wetness
    kept = hl.min(filled, capacity[c])
    after = [quick + (filled - kept), kept, snow + snowfall - melt]
    out[c, hl.scatter([day, days, days + 1])] = hl.gather(after)

    strip = -(-count // (thread_count() * LANES)) * LANES
    out.update(0).vectorize(c, LANES, GUARD)
    out.update(1).split(c, task, c, strip, GUARD).reorder(c, day, task).parallel(task)
    out.update(1).vectorize(c, LANES)
    run = compiled({out: (days + 2, count)}, inputs)
    return lambda *arrays: run(*arrays)[0][:days]


def _late_interaction(*arrays: Array, rows: int = 11 if LANES > 8 else 3) -> Function:
    """Vectors run across the query's tokens. A last tile may overlap, which no maximum minds."""
    query, passages = inputs = parameters(*arrays)
    (asked, width), (count, tokens, _) = arrays[0].shape, arrays[1].shape
    (q, t, d, tile, n, task), k = variables("q t d tile n task"), hl.RDom([(0, width)]).x
    turned, match, best, out = funcs("turned match best out")
    r, wide = hl.RDom([(0, -(-tokens // rows))]).x, -(-asked // LANES) * LANES
    turned[q, d] = hl.select(q < asked, query[d, hl.min(q, asked - 1)], 0)
    match[q, t, tile, n] = f32(0)
    match[q, t, tile, n] += turned[q, k] * passages[k, hl.min(tile * rows, tokens - rows) + t, n]
    best[q, n] = hl.Float(32).min()
    best[q, n] = reduce(hl.max, [match[q, t, r, n] for t in range(rows)], best[q, n])
    lane = hl.RDom([(0, wide)]).x
    out[n] = hl.sum(best[lane, n])

    out.split(n, task, n, 16, GUARD).parallel(task)
    best.compute_at(out, n).vectorize(q).update().reorder(q, r).vectorize(q)
    in_registers(match, best, r)
    match.update().unroll(k, 4 if width % 4 == 0 else 1)
    turned.compute_root()
    return compiled({out: (count,)}, inputs)


def _grouped_convolution(*arrays: Array, pixels: int) -> Function:
    """A vector spans whole groups, and each channel is first repeated across its group's lanes.

    The last vector ends where the channels do, so two tasks may write the same values.
    """
    x, w, bias = inputs = parameters(*arrays)
    (_, height, width, channels), group = arrays[0].shape, arrays[1].shape[2]
    (f, j, i, n, c, v, jo), lanes = variables("f j i n c v jo"), max(LANES, group)
    spread, packed, total, y = funcs("spread packed total y")
    r, vectors = (
        hl.RDom([(0, 3), (0, group), (0, 3)]),
        hl.RDom([(0, lanes), (0, -(-channels // lanes))]),
    )
    first = lambda v: hl.min(v * lanes, channels - lanes)
    place = hl.clamp(hl.likely(j), 0, width - 1), hl.clamp(i, 0, height - 1), n
    value = x[first(v) + c, *place]
    for start in range(group, lanes, group):
        value = hl.select(f >= start, x[first(v) + start + c, *place], value)
    is_inside = (j >= 0) & (j < width) & (i >= 0) & (i < height)
    spread[f, c, j, i, v, n] = hl.select(is_inside, hl.likely(value), 0)
    packed[f, j, c, i, v] = w[first(v) + f, c, j, i]
    total[f, j, i, v, n] = bias[first(v) + f]
    tap = spread[f, r.y, j + r.x - 1, i + r.z - 1, v, n]
    total[f, j, i, v, n] += tap * packed[f, r.x, r.y, r.z, v]
    y[f, j, i, n] = hl.undef(hl.Float(32))
    y[first(vectors.y) + vectors.x, j, i, n] = hl.max(total[vectors.x, j, i, vectors.y, n], 0)

    stage = y.update().allow_race_conditions().split(j, jo, j, pixels, GUARD)
    stage.reorder(vectors.x, j, jo, i, vectors.y, n).vectorize(vectors.x).unroll(j)
    stage.parallel(vectors.y).parallel(n)
    in_registers(total.bound_extent(j, pixels), y, jo)
    total.update().unroll(r.x)
    spread.store_at(y, vectors.y).compute_at(y, i).fold_storage(i, 4).vectorize(f).unroll(c)
    packed.compute_at(y, vectors.y).vectorize(f)
    return compiled({y: arrays[0].shape}, inputs)


FORMULAS: dict[str, Function] = {
    "theta-e": _theta_e,
    "theta-e: fast_log": partial(_theta_e, log=hl.fast_log),
    "router": _router,
    "interactions-vjp": _interactions_vjp,
    "response-norm-vjp": _response_norm_vjp,
    "optical-flow": _optical_flow,
    "optical-flow: half vectors": partial(_optical_flow, lanes=LANES // 2),
    "cooccurrence": _cooccurrence,
    "runoff": _runoff,
    "late-interaction": _late_interaction,
    "grouped-convolution": partial(_grouped_convolution, pixels=13),
    "grouped-convolution: 10 pixels": partial(_grouped_convolution, pixels=10),
}
