"""What the machine can do on all threads, measured without vecdsl's compiler."""

import ctypes
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from benchmarks.workload import Array, Scale, Workload
from vecdsl import target

# The bytes that a copy reads and writes. Much of a workload may stay in the last cache.
FOOTPRINTS = [2**power for power in (22, 24, 25, 26, 28)]
_BYTES_A_TRY, _STEPS_A_TRY, _TRIES = 2**28, 2**20, 20
# Enough to hide a multiply-add's latency, and few enough for 16 registers.
_CHAINS = 12


class Limits(NamedTuple):
    """A copy's bytes a second, read and written, by its footprint; float32 operations a second."""

    bandwidths: Mapping[int, float]
    flops: float

    def best(self, other: "Limits") -> "Limits":
        """A busy spell can only lower a measurement."""
        rates = {size: max(rate, other.bandwidths[size]) for size, rate in self.bandwidths.items()}
        return Limits(rates, max(self.flops, other.flops))

    def least_seconds(self, workload: Workload, scale: Scale) -> tuple[float, str]:
        """The time that the tighter limit allows, and which it is."""
        work, sizes = workload.work(scale), np.log(list(self.bandwidths))
        bandwidth = np.interp(np.log(work.bytes), sizes, list(self.bandwidths.values()))
        flops = self.flops / 2 if workload.dtype == np.float64 else self.flops
        return max((work.bytes / float(bandwidth), "copy"), (work.flops / flops, "FMA"))


def measure(threads: int, small: bool) -> Limits:
    tries = 1 if small else _TRIES
    with ThreadPoolExecutor(threads) as pool:
        timed = partial(_best_time, pool, tries)
        footprints = FOOTPRINTS[:1] if small else FOOTPRINTS
        bandwidths = {size: _bandwidth(size, threads, timed) for size in footprints}
        return Limits(bandwidths, _flops(threads, timed))


def _best_time(pool: ThreadPoolExecutor, tries: int, jobs: Sequence[Callable[[], None]]) -> float:
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        list(pool.map(lambda job: job(), jobs))
        times.append(time.perf_counter() - start)
    return min(times)


def _bandwidth(footprint: int, threads: int, timed: Callable[..., float]) -> float:
    """The better of `memcpy`, which may bypass the caches, and a loop of ordinary stores."""

    def repeat(copy: Callable[[Array, Array], object], pair: Array) -> None:
        for _ in range(_BYTES_A_TRY // footprint):
            copy(*pair)

    pairs = np.ones((threads, 2, footprint // (8 * threads)), np.int32)
    copies = np.copyto, lambda to, source: np.invert(source, out=to)
    return _BYTES_A_TRY / min(timed([partial(repeat, c, pair) for pair in pairs]) for c in copies)


def _flops(threads: int, timed: Callable[..., float]) -> float:
    machine = target.current()
    lanes = machine.vector_bytes // 4
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    generator = llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, machine.features
    )
    with llvm.create_mcjit_compiler(llvm.parse_assembly(_chains(lanes)), generator) as engine:
        engine.finalize_object()
        address = engine.get_function_address("chains")
        chains = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
        states = np.full((threads, _CHAINS + 1, lanes), 0.5, np.float32)
        seconds = timed([partial(chains, state.ctypes.data) for state in states])
    return 2 * lanes * _CHAINS * _STEPS_A_TRY * threads / seconds


def _chains(lanes: int) -> str:
    """A function that repeats `x = x * c + c` on each of several vectors, which follow `c`."""
    module, vector, integer = ir.Module(), ir.VectorType(ir.FloatType(), lanes), ir.IntType(64)
    fma = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32")
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [vector.as_pointer()]), "chains")
    entry, loop, end = (function.append_basic_block() for _ in range(3))
    b = ir.IRBuilder(entry)
    places = [b.gep(function.args[0], [integer(k)]) for k in range(_CHAINS + 1)]
    constant, *firsts = (b.load(place, align=4) for place in places)
    b.branch(loop)

    b.position_at_end(loop)
    step, *values = phis = [b.phi(each) for each in (integer, *[vector] * _CHAINS)]
    nexts = [b.add(step, integer(1)), *(b.call(fma, [x, constant, constant]) for x in values)]
    for phi, first, following in zip(phis, [integer(0), *firsts], nexts, strict=True):
        phi.add_incoming(first, entry)
        phi.add_incoming(following, loop)
    b.cbranch(b.icmp_signed("<", nexts[0], integer(_STEPS_A_TRY)), loop, end)

    b.position_at_end(end)
    for value, place in zip(nexts[1:], places[1:], strict=True):
        b.store(value, place, align=4)
    b.ret_void()
    return str(module)
