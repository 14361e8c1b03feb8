"""The programs in Halide, where a hand schedule may win."""

import halide as hl

from benchmarks.peers.in_halide.buffers import LANES, compiled, funcs, parameters, variables
from benchmarks.peers.in_halide.contractions import in_registers
from benchmarks.workload import Array, Function


def _fir(*arrays: Array) -> Function:
    signals, taps = inputs = parameters(*arrays)
    (channels, length), (t, c, block) = arrays[0].shape, variables("t c block")
    k, (total, y) = hl.RDom([(0, len(arrays[1]))]).x, funcs("total y")
    total[t, c] = hl.f32(0)
    total[t, c] += signals[t + k, c] * taps[k]
    y[t, c] = total[t, c]

    y.split(t, block, t, 8 * LANES).vectorize(t).parallel(c)
    in_registers(total, y, block)
    return compiled({y: (channels, length - len(arrays[1]) + 1)}, inputs)


FORMULAS: dict[str, Function] = {"fir": _fir}
