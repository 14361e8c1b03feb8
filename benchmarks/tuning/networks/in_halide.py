"""The programs in Halide, where a hand schedule may win."""

from functools import partial

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import convolution
from benchmarks.peers.in_halide.rows import by_rows
from benchmarks.tuning.networks import programs
from benchmarks.tuning.networks.programs import EPSILON, GROUPS, STRIDE
from benchmarks.workload import Array, Function


def _group_norm(*arrays: Array) -> Function:
    """A channel's pixels are one axis."""
    shape, flat = arrays[0].shape, lambda x: x.reshape(*x.shape[:2], -1)
    x, gain, bias = inputs = parameters(flat(arrays[0]), *arrays[1:])
    (p, c, b, g, lane), size = variables("p c b g lane"), shape[1] // GROUPS
    r, (sums, y) = hl.RDom([(0, shape[2] * shape[3]), (0, size)]), funcs("sums y")
    value, count = x[r.x, g * size + r.y, b], size * shape[2] * shape[3]
    sums[g, b] = hl.f32(0), hl.f32(0)
    sums[g, b] = sums[g, b][0] + value, sums[g, b][1] + value * value
    mean, square = (sums[c / size, b][k] / count for k in range(2))
    z = (x[p, c, b] - mean) * (gain[c] / hl.sqrt(square - mean * mean + hl.f32(EPSILON))) + bias[c]
    y[p, c, b] = z / (1 + hl.exp(-z))

    y.split(c, g, c, size).vectorize(p, 2 * LANES).fuse(g, b, g).parallel(g)
    outer, inner = hl.RVar("outer"), hl.RVar("inner")
    sums.compute_at(y, g).update().split(r.x, outer, inner, 2 * LANES)
    lanes = sums.update().rfactor(inner, lane).compute_at(y, g).vectorize(lane)
    lanes.update().reorder(lane, outer).vectorize(lane)
    run = compiled({y: flat(arrays[0]).shape}, inputs)
    return lambda x, *rest: run(flat(x), *rest)[0].reshape(shape)


def _cross_entropy_vjp(*arrays: Array) -> Function:
    x, labels, d_loss = inputs = parameters(*arrays)
    (j, i), k = variables("j i"), hl.RDom([(0, arrays[0].shape[1])]).x
    most, e, total, d = funcs("most e total d")
    most[i] = hl.Float(32).min()
    most[i] = hl.max(most[i], x[k, i])
    e[j, i] = hl.exp(x[j, i] - most[i])
    total[i] = hl.f32(0)
    total[i] += e[k, i]
    d[j, i] = e[j, i] * (d_loss[i] / total[i]) - hl.select(j == hl.i32(labels[i]), d_loss[i], 0)

    by_rows(d, most, total)
    e.compute_at(d, i).vectorize(j, 2 * LANES)
    return compiled({d: arrays[0].shape}, inputs)


def _depthwise(*arrays: Array) -> Function:
    x, w = inputs = parameters(*arrays)
    (c, j, i, b), y, (_, height, width, _) = variables("c j i b"), hl.Func("y"), arrays[0].shape
    bounds = [(hl.Expr(), hl.Expr()), (0, width), (0, height)]
    wide = hl.BoundaryConditions.constant_exterior(x, 0, [hl.Range(*each) for each in bounds])
    terms = [wide[c, j + v - 1, i + u - 1, b] * w[c, v, u] for u in range(3) for v in range(3)]
    y[c, j, i, b] = sum(terms[1:], terms[0])
    y.vectorize(c, LANES).unroll(c).fuse(i, b, i).parallel(i, 8)
    return compiled({y: arrays[0].shape}, inputs)


def _adam(*arrays: Array) -> Function:
    weights, gradient, mean, square = inputs = parameters(*arrays)
    (i, task), (new,) = variables("i task"), funcs("new")
    mix = lambda old, value, share: hl.f32(share) * old + hl.f32(1 - share) * value
    m = mix(mean[i], gradient[i], programs.MOMENTUM)
    v = mix(square[i], gradient[i] * gradient[i], programs.MEMORY)
    new[i] = weights[i] - programs.RATE * m / (hl.sqrt(v) + hl.f32(programs.DAMPING)), m, v

    new.split(i, task, i, 1 << 15, GUARD).parallel(task).vectorize(i, LANES, GUARD)
    return compiled({new: arrays[0].shape}, inputs)


FORMULAS: dict[str, Function] = {
    "group-norm": _group_norm,
    "cross-entropy-vjp": _cross_entropy_vjp,
    "depthwise": _depthwise,
    "stem": partial(convolution, pixels=8, stride=STRIDE),
    "adam": _adam,
}
