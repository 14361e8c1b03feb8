"""The programs in Halide, where a hand schedule may win."""

from functools import partial, reduce

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import convolution, in_registers
from benchmarks.tuning_more.programs import CENTRE, EPSILON, GROUPS, SIDE, SIDES, STRIDE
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


def _opening(array: Array) -> Function:
    stages, (x, y, yo) = parameters(array), variables("x y yo")
    for pick in hl.min, hl.max:
        for dx, dy in (0, 1), (1, 0):
            window = [stages[-1][x + k * dx, y + k * dy] for k in range(SIDE)]
            stages.append(hl.Func())
            stages[-1][x, y] = reduce(pick, window)

    image, *between, out = stages
    out.split(y, yo, y, 128).parallel(yo).vectorize(x, 4 * LANES)
    for each in between:
        each.store_at(out, yo).compute_at(out, y).vectorize(x, 4 * LANES)
    return compiled({out: tuple(extent - 2 * (SIDE - 1) for extent in array.shape)}, [image])


def _jacobi(array: Array) -> Function:
    (first,), (x, y, z, zo) = parameters(array), variables("x y z zo")
    half, out = funcs("half out")
    for u, new in (first, half), (half, out):
        at = lambda dx, dy, dz, u=u: u[x + 1 + dx, y + 1 + dy, z + 1 + dz]
        around = sum(at(k, 0, 0) + at(0, k, 0) + at(0, 0, k) for k in (-1, 1))
        new[x, y, z] = CENTRE * at(0, 0, 0) + SIDES * around

    out.split(z, zo, z, 50).parallel(zo).vectorize(x, LANES // 2)
    half.store_at(out, zo).compute_at(out, z).vectorize(x, LANES // 2)
    return compiled({out: tuple(extent - 4 for extent in array.shape)}, [first])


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


FORMULAS: dict[str, Function] = {
    "group-norm": _group_norm,
    "stem": partial(convolution, pixels=8, stride=STRIDE),
    "opening": _opening,
    "jacobi": _jacobi,
    "similarities": _similarities,
    "log-sum-exp": _log_sum_exp,
}
