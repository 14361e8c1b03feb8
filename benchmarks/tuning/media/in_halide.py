"""The programs in Halide, with hand schedules."""

from functools import reduce
from operator import add

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import in_registers
from benchmarks.tuning.media.programs import COSINES, GRAVITY, KNEE, RATIO, SIDE, TO_XYZ
from benchmarks.workload import Array, Function


def _sigmoid(x: hl.Expr) -> hl.Expr:
    return 1 / (1 + hl.exp(-x))


def _row_sum(term: Function, n: int, consumer: hl.Func, loop: hl.Var) -> hl.Func:
    """The sum of `term(j, i)` over `j`: whole vectors, and one that ends where the row does."""
    (i, lane), lanes, total = variables("i lane"), hl.Func(), hl.Func()
    whole, across = hl.RDom([(0, n // LANES)]).x, hl.RDom([(0, LANES)]).x
    lanes[lane, i] = hl.select(lane >= LANES - n % LANES, term(n - LANES + lane, i), 0)
    lanes[lane, i] += term(whole * LANES + lane, i)
    total[i] = hl.f32(0)
    total[i] += lanes[across, i]

    lanes.compute_at(total, i).vectorize(lane).update().vectorize(lane)
    total.compute_at(consumer, loop).update().atomic().vectorize(across)
    return total


def _cielab(array: Array) -> Function:
    """The first curve takes a row's channels as they lie."""
    flat = len(array), 3 * array.shape[1]
    (rgb,), (k, c, x, y) = parameters(array.reshape(flat)), variables("k c x y")
    (linear, curved, lab), f32 = funcs("linear curved lab"), hl.f32
    bright = hl.pow((rgb[k, y] + f32(0.055)) * f32(1 / 1.055), f32(2.4))
    linear[k, y] = hl.select(rgb[k, y] > f32(0.04045), bright, rgb[k, y] * f32(1 / 12.92))
    mixed = lambda row: reduce(add, [f32(row[n]) * linear[3 * x + n, y] for n in range(3)])
    dark = lambda t: t * f32(1 / (3 * KNEE**2)) + f32(4 / 29)
    curve = lambda t: hl.select(t > f32(KNEE**3), hl.exp(hl.log(t) * f32(1 / 3)), dark(t))
    curved[x, y] = tuple(curve(mixed(row)) for row in TO_XYZ)
    u, v, w = (curved[x, y][n] for n in range(3))
    lab[c, x, y] = hl.mux(c, [116 * v - 16, 500 * (u - v), 200 * (v - w)])

    lab.parallel(y, 8).unroll(c).vectorize(x, LANES)
    linear.compute_at(lab, y).vectorize(k, LANES)
    curved.compute_at(lab, y).vectorize(x, LANES)
    run = compiled({lab: array.shape}, [rgb])
    return lambda image: run(image.reshape(flat))


def _swiglu_vjp(*arrays: Array) -> Function:
    gate, up, dy = inputs = parameters(*arrays)
    (j, i), (out,) = variables("j i"), funcs("out")
    s = _sigmoid(gate[j, i])
    silu = gate[j, i] * s
    out[j, i] = dy[j, i] * up[j, i] * (s + silu * (1 - s)), dy[j, i] * silu

    out.parallel(i, 16).vectorize(j, LANES)
    return compiled({out: arrays[0].shape}, inputs)


def _spectral_shape(*arrays: Array) -> Function:
    power, f = inputs = parameters(*arrays)
    (frames, bins), (i, io, task), (out,) = arrays[0].shape, variables("i io task"), funcs("out")
    row_sum = lambda term: _row_sum(term, bins, out, io)
    total, moment = row_sum(lambda j, i: power[j, i]), row_sum(lambda j, i: power[j, i] * f[j])
    logs, centroid = row_sum(lambda j, i: hl.log(power[j, i])), lambda i: moment[i] / total[i]
    squares = row_sum(lambda j, i: power[j, i] * (f[j] - centroid(i)) * (f[j] - centroid(i)))
    out[i] = centroid(i), hl.sqrt(squares[i] / total[i]), hl.exp(logs[i] / bins) * bins / total[i]

    out.split(i, io, i, LANES).vectorize(i).split(io, task, io, 16, GUARD).parallel(task)
    return compiled({out: (frames,)}, inputs)


def _dice_vjp(*arrays: Array) -> Function:
    """A task takes a class, and keeps its probabilities. An image is one flat row."""
    batch, classes, height, width = shape = arrays[0].shape
    flat, size = (batch, classes, height * width), height * width
    logits, masks, dy = inputs = parameters(*(x.reshape(flat) for x in arrays[:2]), arrays[2])
    (k, c, n, lane), (p, lanes, line, out) = variables("k c n lane"), funcs("p lanes line out")
    whole, r = hl.RDom([(0, size // LANES)]).x, hl.RDom([(0, LANES), (0, batch)])
    p[k, c, n] = _sigmoid(logits[k, c, n])
    terms = lambda k: (p[k, c, n] * masks[k, c, n], p[k, c, n] + masks[k, c, n])
    is_new = lane >= LANES - size % LANES
    lanes[lane, c, n] = tuple(hl.select(is_new, each, 0) for each in terms(size - LANES + lane))
    more = terms(whole * LANES + lane)
    lanes[lane, c, n] = tuple(lanes[lane, c, n][each] + more[each] for each in range(2))
    shared, both = 2 * hl.sum(lanes[r.x, c, r.y][0]) + 1, hl.sum(lanes[r.x, c, r.y][1]) + 1
    line[c] = dy[c] * shared / (both * both), 2 * dy[c] / both
    out[k, c, n] = p[k, c, n] * (1 - p[k, c, n]) * (line[c][0] - line[c][1] * masks[k, c, n])

    out.reorder(k, n, c).parallel(c).vectorize(k, LANES)
    p.compute_at(out, c).vectorize(k, LANES)
    lanes.compute_at(out, c).vectorize(lane).update().vectorize(lane)
    line.compute_at(out, c)
    run = compiled({out: flat}, inputs)
    return lambda x, masks, dy: run(x.reshape(flat), masks.reshape(flat), dy)[0].reshape(shape)


def _shallow_water(*arrays: Array) -> Function:
    """The first and last columns, which wrap, are written afterwards."""
    inputs, (height, width) = parameters(*arrays), arrays[0].shape
    (j, i, task), (after,) = variables("j i task"), funcs("after")

    def step(j: hl.Expr, left: hl.Expr, right: hl.Expr) -> tuple[hl.Expr, ...]:
        places = (j, (i - 1) % height), (j, (i + 1) % height), (left, i), (right, i)
        cells = [[each[place] for each in inputs] for place in places]
        push = lambda h: hl.f32(GRAVITY / 2) * h * h
        n, s = ((u, u * (u / h) + push(h), v * (u / h)) for h, u, v in cells[:2])
        w, e = ((v, u * (v / h), v * (v / h) + push(h)) for h, u, v in cells[2:])
        mean = lambda k: reduce(add, [cell[k] for cell in cells]) / 4
        return tuple(mean(k) - hl.f32(RATIO / 2) * (s[k] - n[k] + e[k] - w[k]) for k in range(3))

    inner = hl.RDom([(0, LANES), (0, -(-(width - 2) // LANES))])
    at = hl.min(1 + LANES * inner.y, width - 1 - LANES) + inner.x
    after[j, i] = (hl.undef(hl.Float(32)),) * 3
    after[at, i] = step(at, at - 1, at + 1)
    after[0, i] = step(0, width - 1, 1)
    after[width - 1, i] = step(width - 1, width - 2, 0)

    after.update(0).allow_race_conditions().vectorize(inner.x)
    for stage in range(3):
        after.update(stage).split(i, task, i, 32, GUARD).parallel(task)
    return compiled({after: (height, width)}, inputs)


def _block_dct(*arrays: Array) -> Function:
    """Down a strip of blocks with vectors across it, and then along each block's rows."""
    image, steps, cosines, turned = inputs = parameters(*arrays, COSINES, COSINES)
    (x, v, u, j, i), (down, scale, out) = variables("x v u j i"), funcs("down scale out")
    down[x, u, i] = reduce(add, [cosines[k, u] * image[x, SIDE * i + k] for k in range(SIDE)])
    scale[v, u] = 1 / steps[v, u]
    along = reduce(add, [down[SIDE * j + k, u, i] * turned[v, k] for k in range(SIDE)])
    out[v, u, j, i] = along * scale[v, u]

    out.parallel(i).vectorize(v).unroll(u)
    down.compute_at(out, i).reorder(u, x).vectorize(x, LANES).unroll(u)
    scale.compute_root().vectorize(v)
    shape = *(n // SIDE for n in arrays[0].shape), SIDE, SIDE
    run, transposed = compiled({out: shape}, inputs), COSINES.T.copy()
    return lambda *arrays: run(*arrays, COSINES, transposed)


def _up_convolution(*arrays: Array) -> Function:
    """The result is seen with separate axes for a pixel's row and column in its 2x2 tile."""
    (batch, height, width, channels), filters = arrays[0].shape, len(arrays[2])
    flat = batch * height, width, channels
    x, w, bias = inputs = parameters(arrays[0].reshape(flat), *arrays[1:])
    (f, j, b, a, i, fo, jo), c = variables("f j b a i fo jo"), hl.RDom([(0, channels)]).x
    packed, total, y = funcs("packed total y")
    packed[f, j, b, a] = w[f, j, b, a]
    total[f, j, b, a, i] = bias[f]
    total[f, j, b, a, i] += x[c, j, i] * packed[f, c, b, a]
    y[f, b, j, a, i] = hl.max(total[f, j, b, a, i], 0)

    across = LANES * min(3, filters // LANES)
    y.tile(f, j, fo, jo, f, j, across, 7 if LANES > 8 else 4).reorder(f, j, jo, fo, b, a, i)
    y.vectorize(f).unroll(j).parallel(i)
    in_registers(total, y, jo)
    total.update().unroll(c, 2)
    packed.compute_root().vectorize(f, LANES)
    run = compiled({y: (batch * height, 2, width, 2, filters)}, inputs)
    shape = batch, 2 * height, 2 * width, filters
    return lambda x, *rest: run(x.reshape(flat), *rest)[0].reshape(shape)


def _volume_rendering(*arrays: Array) -> Function:
    """Vectors run along a ray, except in the running product, which interleaves several rays."""
    rays, samples = arrays[0].shape
    flat = rays, 3 * samples
    density, gaps, colours = inputs = parameters(*arrays[:2], arrays[2].reshape(flat))
    (s, c, i, group, task), r = variables("s c i group task"), hl.RDom([(1, samples - 1)]).x
    kept, light, out = funcs("kept light out")
    kept[s, i] = hl.exp(-density[s, i] * gaps[s, i])
    light[s, i] = hl.undef(hl.Float(32))
    light[0, i] = hl.f32(1)
    light[r, i] = light[r - 1, i] * kept[r - 1, i]
    term = lambda c: lambda s, i: light[s, i] * (1 - kept[s, i]) * colours[3 * s + c, i]
    out[c, i] = hl.mux(c, [_row_sum(term(k), samples, out, group)[i] for k in range(3)])

    out.split(i, group, i, 8).unroll(c).split(group, task, group, 32, GUARD).parallel(task)
    kept.compute_at(out, group).vectorize(s, LANES)
    light.compute_at(out, group).update(0).unroll(i)
    light.update(1).reorder(i, r).unroll(i)
    run = compiled({out: (rays, 3)}, inputs)
    return lambda density, gaps, colours: run(density, gaps, colours.reshape(flat))


def _link_scores(*arrays: Array) -> Function:
    entities, relations, triples = inputs = parameters(*arrays)
    (i, task), (out,) = variables("i task"), funcs("out")
    row = lambda k, i: hl.clamp(triples[k, i], 0, len(arrays[k % 2]) - 1)
    term = lambda d, i: entities[d, row(0, i)] * relations[d, row(1, i)] * entities[d, row(2, i)]
    out[i] = _row_sum(term, arrays[0].shape[1], out, i)[i]

    out.split(i, task, i, 1024, GUARD).parallel(task)
    return compiled({out: arrays[2].shape[:1]}, inputs)


FORMULAS: dict[str, Function] = {
    "cielab": _cielab,
    "swiglu-vjp": _swiglu_vjp,
    "spectral-shape": _spectral_shape,
    "dice-vjp": _dice_vjp,
    "shallow-water": _shallow_water,
    "block-dct": _block_dct,
    "up-convolution": _up_convolution,
    "volume-rendering": _volume_rendering,
    "link-scores": _link_scores,
}
