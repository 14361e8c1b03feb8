"""Stencils in parallel strips with sliding windows, pooling, and a histogram with private bins."""

from functools import reduce
from itertools import product

import halide as hl

from benchmarks.peers.in_halide.buffers import LANES, compiled, funcs, parameters, variables
from benchmarks.workload import Array, Function
from benchmarks.workloads.blur import STRIP, THIRD
from benchmarks.workloads.harris import response, sobel
from benchmarks.workloads.histogram import BINS
from benchmarks.workloads.pooling import STRIDE, WINDOW, taps


def blur(array: Array, *, per_vector: bool = False) -> Function:
    (image,), (x, y, yo, yi) = parameters(array), variables("x y yo yi")
    (rows, out), third = funcs("rows out"), hl.f32(THIRD)
    rows[x, y] = (image[x, y] + image[x + 1, y] + image[x + 2, y]) * third
    out[x, y] = (rows[x, y] + rows[x, y + 1] + rows[x, y + 2]) * third

    out.split(y, yo, yi, STRIP).parallel(yo).vectorize(x, LANES)
    rows.store_at(out, yo).compute_at(out, x if per_vector else yi).vectorize(x, LANES)
    return compiled({out: (array.shape[0] - 2, array.shape[1] - 2)}, [image])


def harris(array: Array) -> Function:
    (image,), (x, y, yo, yi) = parameters(array), variables("x y yo yi")
    gx, gy, out = funcs("gx gy out")
    gx[x, y] = sobel(lambda dy, dx: image[x + dx, y + dy])
    gy[x, y] = sobel(lambda dx, dy: image[x + dx, y + dy])
    out[x, y] = response(lambda dy, dx: gx[x + dx, y + dy], lambda dy, dx: gy[x + dx, y + dy])

    out.split(y, yo, yi, STRIP).parallel(yo).vectorize(x, LANES)
    for gradient in gx, gy:
        gradient.store_at(out, yo).compute_at(out, yi).vectorize(x, LANES)
    gy.compute_with(gx, x)
    return compiled({out: (array.shape[0] - 4, array.shape[1] - 4)}, [image])


def max_pool(array: Array) -> Function:
    (x,), (c, j, i, b), y = parameters(array), variables("c j i b"), hl.Func("y")
    places = product(range(WINDOW), repeat=2)
    y[c, j, i, b] = reduce(hl.max, (x[c, STRIDE * j + v, STRIDE * i + u, b] for u, v in places))
    y.vectorize(c, LANES).unroll(c).parallel(b)
    return compiled({y: taps(array)[0].shape}, [x])


def histogram(array: Array) -> Function:
    (x,), (value, part), counts = parameters(array), variables("value part"), hl.Func("counts")
    k, outer, inner = hl.RDom([(0, array.size)]).x, hl.RVar("outer"), hl.RVar("inner")
    counts[value] = 0
    counts[hl.i32(x[k])] += 1

    private = counts.update().split(k, outer, inner, 2**18).rfactor(outer, part)
    private.compute_root().vectorize(value, LANES).update().parallel(part).unroll(inner, 4)
    return compiled({counts: (BINS,)}, [x])
