"""Work along rows. Halide vectorizes only `exp` and `log`, so the other functions use those."""

from types import SimpleNamespace

import halide as hl

from benchmarks.peers.in_halide.buffers import GUARD, LANES, compiled, funcs, parameters, variables
from benchmarks.workload import Array, Function
from benchmarks.workloads import maps
from benchmarks.workloads.layer_norm import EPSILON
from benchmarks.workloads.lstm import cell_in
from benchmarks.workloads.moving_average import DECAY
from vecdsl.runtime.threads import thread_count

ROWS_A_TASK = 8


def _sigmoid(x: hl.Expr) -> hl.Expr:
    return 1 / (1 + hl.exp(-x))


def _tanh(x: hl.Expr) -> hl.Expr:
    return 2 * _sigmoid(2 * x) - 1


LIBRARY = SimpleNamespace(
    abs=hl.abs,
    sqrt=hl.sqrt,
    # Looked up at each use, since `fast_exp` may stand in for it.
    exp=lambda x: hl.exp(x),
    log1p=lambda x: hl.log(1 + x),
    tanh=_tanh,
    sigmoid=_sigmoid,
)


def by_rows(out: hl.Func, *reductions: hl.Func) -> None:
    """Threads take rows."""
    (j, i), task = out.args(), hl.Var("task")
    out.split(i, task, i, ROWS_A_TASK).parallel(task).vectorize(j, 2 * LANES)
    for each in reductions:
        along_the_row(each, out, i)


def along_the_row(reduction: hl.Func, consumer: hl.Func, row: hl.Var | hl.RVar) -> None:
    """With four vectors of accumulators."""
    outer, inner, lane = hl.RVar("outer"), hl.RVar("inner"), hl.Var("lane")
    reduction.compute_at(consumer, row)
    reduction.update().split(reduction.rvars()[0], outer, inner, 4 * LANES)
    lanes = reduction.update().rfactor(inner, lane).compute_at(consumer, row).vectorize(lane)
    lanes.update().reorder(lane, outer).vectorize(lane)
    reduction.update().atomic().vectorize(inner)


def chain(array: Array) -> Function:
    (x,), i, y = parameters(array), hl.Var("i"), hl.Func("y")
    y[i] = maps.chain_in(LIBRARY, x[i])
    y.vectorize(i, 4 * LANES).parallel(i, 256, GUARD)
    return compiled({y: array.shape}, [x])


def gelu(*arrays: Array) -> Function:
    x, bias, residual = inputs = parameters(*arrays)
    (j, i), y = variables("j i"), hl.Func("y")
    z = x[j, i] + bias[j]
    inner = hl.f32(2 * maps.SLOPE) * (z + hl.f32(maps.CUBIC) * z * z * z)
    y[j, i] = z * _sigmoid(inner) + residual[j, i]
    by_rows(y)
    return compiled({y: arrays[0].shape}, inputs)


def softmax(array: Array) -> Function:
    (x,), (j, i), k = parameters(array), variables("j i"), hl.RDom([(0, array.shape[1])])
    most, e, total, y = funcs("most e total y")
    most[i] = hl.Float(32).min()
    most[i] = hl.max(most[i], x[k.x, i])
    e[j, i] = hl.exp(x[j, i] - most[i])
    total[i] = hl.f32(0)
    total[i] += e[k.x, i]
    y[j, i] = e[j, i] * (1 / total[i])

    by_rows(y, most, total)
    e.compute_at(y, i).vectorize(j, 2 * LANES)
    return compiled({y: array.shape}, [x])


def standardized(x: hl.ImageParam, n: int) -> tuple[hl.Func, hl.Func, list[hl.Func]]:
    """Each row less its mean and scaled, the scale, and the reductions that those take."""
    (j, i), k = variables("j i"), hl.RDom([(0, n)]).x
    total, squares, scale, z = funcs("total squares scale z")
    total[i] = hl.f32(0)
    total[i] += x[k, i]
    squares[i] = hl.f32(0)
    squares[i] += (x[k, i] - total[i] / n) * (x[k, i] - total[i] / n)
    scale[i] = 1 / hl.sqrt(squares[i] / n + hl.f32(EPSILON))
    z[j, i] = (x[j, i] - total[i] / n) * scale[i]
    return z, scale, [total, squares]


def layer_norm(*arrays: Array) -> Function:
    x, gain, bias = inputs = parameters(*arrays)
    (j, i), y = variables("j i"), hl.Func("y")
    z, _, moments = standardized(x, len(arrays[1]))
    y[j, i] = z[j, i] * gain[j] + bias[j]

    by_rows(y, *moments)
    return compiled({y: arrays[0].shape}, inputs)


def lstm(*arrays: Array) -> Function:
    gates, c = inputs = parameters(*arrays)
    (j, i), state, units = variables("j i"), hl.Func("state"), arrays[1].shape[1]
    state[j, i] = cell_in(LIBRARY, [gates[j + k * units, i] for k in range(4)], c[j, i])
    by_rows(state)
    return compiled({state: arrays[1].shape}, inputs)


def moving_average(array: Array) -> Function:
    (x,), (j, t, strip), y = parameters(array), variables("j t strip"), hl.Func("y")
    steps, columns = array.shape
    step = hl.RDom([(1, steps - 1)]).x
    y[j, t] = hl.undef(hl.Float(32))
    y[j, 0] = x[j, 0]
    y[j, step] = hl.f32(DECAY) * y[j, step - 1] + hl.f32(1 - DECAY) * x[j, step]

    y.update(0).vectorize(j, LANES, GUARD)
    y.update(1).split(j, strip, j, -(-columns // thread_count()), GUARD).reorder(j, step, strip)
    y.update(1).vectorize(j, LANES, GUARD).parallel(strip)
    return compiled({y: array.shape}, [x])
