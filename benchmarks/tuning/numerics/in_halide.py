"""The programs in Halide, where a hand schedule may win."""

import halide as hl

from benchmarks.peers.in_halide.buffers import LANES, compiled, funcs, parameters, variables
from benchmarks.tuning.numerics.programs import CENTRE, SIDES, SOFTENING, STEPS, diffused
from benchmarks.workload import Array, Function
from vecdsl.runtime.threads import thread_count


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


FORMULAS: dict[str, Function] = {"heat": _heat, "jacobi": _jacobi, "n-body": _n_body}
