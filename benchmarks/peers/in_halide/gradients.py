"""Gradients, derived by hand."""

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.rows import (
    LIBRARY,
    ROWS_A_TASK,
    along_the_row,
    by_rows,
    standardized,
)
from benchmarks.workload import Array, Function

_PARTS = 16


def layer_norm(*arrays: Array) -> Function:
    """One pass over the rows gives the input's gradient, and another those of the parameters."""
    x, gain, _, dy = inputs = parameters(*arrays)
    (rows, n), (j, i, part) = arrays[0].shape, variables("j i part")
    drift, tilt, dx, partial, sums = funcs("drift tilt dx partial sums")
    (z, scale, moments), k = standardized(x, n), hl.RDom([(0, n)]).x
    drift[i] = hl.f32(0)
    drift[i] += dy[k, i] * gain[k]
    tilt[i] = hl.f32(0)
    tilt[i] += dy[k, i] * gain[k] * z[k, i]
    dx[j, i] = scale[i] * (dy[j, i] * gain[j] - drift[i] / n - z[j, i] * (tilt[i] / n))
    by_rows(dx, *moments, drift, tilt)

    (z, _, moments), height = standardized(x, n), -(-rows // _PARTS)
    r, parts = hl.RDom([(0, height)]), hl.RDom([(0, _PARTS)]).x
    r.where(part * height + r.x < rows)
    row = hl.min(part * height + r.x, rows - 1)
    partial[j, part] = hl.f32(0), hl.f32(0)
    of_gain, of_bias = (partial[j, part][at] for at in range(2))
    partial[j, part] = of_gain + dy[j, row] * z[j, row], of_bias + dy[j, row]
    sums[j] = tuple(hl.sum(partial[j, parts][at]) for at in range(2))

    partial.compute_root().vectorize(j, LANES)
    partial.update().reorder(j, r.x, part).vectorize(j, 2 * LANES, GUARD).parallel(part)
    for each in moments:
        along_the_row(each, partial, r.x)
    sums.vectorize(j, LANES)
    return compiled({dx: (rows, n), sums: (n,)}, inputs)


def lstm(*arrays: Array) -> Function:
    """Both results are views of one array, so that one loop writes them."""
    gates, c, d_c, d_h = inputs = parameters(*arrays)
    (rows, units), (j, k, b, jo) = arrays[1].shape, variables("j k b jo")
    parts, out = funcs("parts out")
    i, f, g, o = (gates[j + at * units, b] for at in range(4))
    i, f, g, o = LIBRARY.sigmoid(i), LIBRARY.sigmoid(f), LIBRARY.tanh(g), LIBRARY.sigmoid(o)
    t = LIBRARY.tanh(f * c[j, b] + i * g)
    d = d_c[j, b] + d_h[j, b] * o * (1 - t * t)
    of_gates = d * g * i * (1 - i), d * c[j, b] * f * (1 - f), d * i * (1 - g * g)
    parts[j, b] = *of_gates, d_h[j, b] * t * o * (1 - o), d * f
    out[j, k, b] = hl.mux(k, [parts[j, b][at] for at in range(5)])

    out.split(j, jo, j, 2 * LANES).reorder(j, k, jo, b).vectorize(j).unroll(k)
    out.parallel(b, ROWS_A_TASK)
    parts.compute_at(out, jo).vectorize(j)
    run = compiled({out: (rows, 5, units)}, inputs)

    def function(*arrays: Array) -> tuple[Array, Array]:
        (found,) = run(*arrays)
        return found[:, :4].reshape(rows, -1), found[:, 4]

    return function
