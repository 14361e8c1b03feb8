"""The programs in Halide, where a hand schedule may win."""

from functools import reduce

import halide as hl

from benchmarks.peers.in_halide.buffers import LANES, compiled, funcs, parameters, variables
from benchmarks.tuning.images import programs
from benchmarks.tuning.images.programs import AMOUNT, SIDE, TAPS
from benchmarks.workload import Array, Function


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


def _life(array: Array) -> Function:
    (cells,), (x, y, task), (new,) = parameters(array), variables("x y task"), funcs("new")
    torus = hl.BoundaryConditions.repeat_image(cells)
    new[x, y] = hl.u8(programs.lives(lambda u, v: torus[x + v - 1, y + u - 1]))

    new.split(y, task, y, 64).parallel(task).vectorize(x, 4 * LANES)
    return compiled({new: array.shape}, [cells])


def _warp(*arrays: Array) -> Function:
    image, ys, xs = inputs = parameters(*arrays)
    (height, width), (j, i, task), sampled = arrays[0].shape, variables("j i task"), hl.Func()
    top, left = hl.floor(ys[j, i]), hl.floor(xs[j, i])
    y, x = hl.clamp(hl.i32(top), 0, height - 2), hl.clamp(hl.i32(left), 0, width - 2)
    at = lambda u, v: image[x + v, y + u]
    sampled[j, i] = programs.blended(at, ys[j, i] - top, xs[j, i] - left)

    sampled.split(i, task, i, 32).parallel(task).vectorize(j, LANES)
    return compiled({sampled: arrays[1].shape}, inputs)


def _variation_vjp(*arrays: Array) -> Function:
    images, d_loss = inputs = parameters(*arrays)
    (_, height, width), (x, y, b) = arrays[0].shape, variables("x y b")
    pulls, d_images = funcs("pulls d_images")
    down, across = images[x, y + 1, b] - images[x, y, b], images[x + 1, y, b] - images[x, y, b]
    scale = d_loss[b] / hl.sqrt(down * down + across * across + hl.f32(programs.EPSILON))
    pulls[x, y, b] = down * scale, across * scale
    for axis, each in enumerate(parts := funcs("downward sideways")):
        each[x, y, b] = pulls[x, y, b][axis]
    box = [hl.Range(0, width - 1), hl.Range(0, height - 1)]
    u, v = (hl.BoundaryConditions.constant_exterior(each, hl.f32(0), box) for each in parts)
    d_images[x, y, b] = u[x, y - 1, b] - u[x, y, b] + v[x - 1, y, b] - v[x, y, b]

    d_images.parallel(b).vectorize(x, LANES)
    pulls.store_at(d_images, b).compute_at(d_images, y).vectorize(x, LANES)
    return compiled({d_images: arrays[0].shape}, inputs)


FORMULAS: dict[str, Function] = {
    "unsharp": _unsharp,
    "opening": _opening,
    "life": _life,
    "warp": _warp,
    "variation-vjp": _variation_vjp,
}
