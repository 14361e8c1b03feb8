"""The programs in Halide, where a hand schedule may win."""

import halide as hl

from benchmarks.peers.in_halide.buffers import LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.rows import by_rows
from benchmarks.tuning.programs import AMOUNT, SOFTENING, STEPS, TAPS, diffused
from benchmarks.workload import Array, Function
from vecdsl.runtime.threads import thread_count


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


def _unsharp(array: Array) -> Function:
    """A row's pixels and channels are one axis."""
    (height, width, _), flat = array.shape, lambda image: image.reshape(len(image), -1)
    (image,), (x, y, yo) = parameters(flat(array)), variables("x y yo")
    columns, out = funcs("columns out")
    columns[x, y] = sum(hl.f32(tap) * image[x, y + k] for k, tap in enumerate(TAPS))
    blurred = sum(hl.f32(tap) * columns[x + 3 * k, y] for k, tap in enumerate(TAPS))
    out[x, y] = (1 + AMOUNT) * image[x + 6, y + 2] - AMOUNT * blurred

    out.split(y, yo, y, 32).parallel(yo).vectorize(x, LANES)
    columns.store_at(out, yo).compute_at(out, y).vectorize(x, LANES)
    run = compiled({out: (height - 4, 3 * (width - 4))}, [image])
    return lambda image: run(flat(image))[0].reshape(height - 4, width - 4, 3)


def _heat(array: Array) -> Function:
    """A call takes several steps, which follow one another down a strip in sliding windows."""
    (first,), (x, y, yo), (height, width) = parameters(array), variables("x y yo"), array.shape
    fused, steps = 4, [hl.BoundaryConditions.repeat_edge(first)]
    is_border = (x <= 0) | (x >= width - 1) | (y <= 0) | (y >= height - 1)
    for _ in range(fused):
        steps.append(hl.Func())
        inside = diffused(lambda a, b: steps[-2][x + b, y + a])
        steps[-1][x, y] = hl.select(is_border, steps[-2][x, y], hl.likely(inside))

    steps[-1].split(y, yo, y, -(-height // thread_count())).parallel(yo).vectorize(x, LANES)
    for each in steps[:-1]:
        each.store_at(steps[-1], yo).compute_at(steps[-1], y).vectorize(each.args()[0], LANES)
    run = compiled({steps[-1]: array.shape}, [first])

    def function(u: Array) -> Array:
        for _ in range(STEPS // fused):
            (u,) = run(u)
        return u

    return function


def _n_body(*arrays: Array) -> Function:
    places, masses = inputs = parameters(*arrays)
    (k, i, io), j = variables("k i io"), hl.RDom([(0, len(arrays[1]))]).x
    turned, total, out = funcs("turned total out")
    turned[i, k] = places[k, i]
    x, y, z = apart = [places[axis, j] - turned[i, axis] for axis in range(3)]
    nearness = 1 / hl.sqrt(x * x + y * y + z * z + SOFTENING)
    pull = masses[j] * nearness * nearness * nearness
    total[i] = (hl.f32(0),) * 3
    total[i] = tuple(total[i][axis] + apart[axis] * pull for axis in range(3))
    out[k, i] = hl.mux(k, [total[i][axis] for axis in range(3)])

    out.split(i, io, i, 2 * LANES).unroll(k).vectorize(i).parallel(io)
    turned.compute_at(out, io).vectorize(i)
    total.compute_at(out, io).vectorize(i).update().reorder(i, j).vectorize(i)
    return compiled({out: arrays[0].shape}, inputs)


FORMULAS: dict[str, Function] = {
    "cross-entropy-vjp": _cross_entropy_vjp,
    "depthwise": _depthwise,
    "unsharp": _unsharp,
    "heat": _heat,
    "n-body": _n_body,
}
