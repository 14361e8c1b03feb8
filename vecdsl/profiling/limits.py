"""What the CPU can do on several threads, measured without vecdsl's compiler."""

import ctypes
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from vecdsl.jit.arguments import Array
from vecdsl.runtime import native
from vecdsl.target import Machine

_STEPS_A_TRY = 2**20
# Enough to hide a multiply-add's latency, and few enough for 16 registers.
_CHAINS = 12


def bandwidth(footprint: int, threads: int, tries: int, bytes_a_try: int) -> float:
    """Bytes a second, read and written, of a copy whose two arrays have `footprint` bytes.

    It is the better of `memcpy`, which may bypass the caches, and a loop of ordinary stores.
    """
    repeats = max(bytes_a_try // footprint, 1)

    def repeat(copy: Callable[[Array, Array], object], pair: Array) -> None:
        for _ in range(repeats):
            copy(*pair)

    pairs = np.ones((threads, 2, footprint // (8 * threads)), np.int32)
    copies = np.copyto, lambda to, source: np.invert(source, out=to)
    times = [_best_time([partial(repeat, copy, pair) for pair in pairs], tries) for copy in copies]
    return repeats * pairs.nbytes / min(times)


def peak_flops(machine: Machine, threads: int, tries: int) -> float:
    """Operations a second on float32, of which a multiply-add is two."""
    lanes = machine.vector_bytes // 4
    with native.LOCK:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        generator = llvm.Target.from_triple(machine.triple).create_target_machine(
            machine.cpu, machine.features
        )
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_chains(lanes)), generator)
        engine.finalize_object()
    with engine:
        chains = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("chains"))
        states = np.full((threads, _CHAINS + 1, lanes), 0.5, np.float32)
        seconds = _best_time([partial(chains, state.ctypes.data) for state in states], tries)
    return 2 * lanes * _CHAINS * _STEPS_A_TRY * threads / seconds


def _best_time(jobs: Sequence[Callable[[], None]], tries: int) -> float:
    """Of all the jobs at once. A busy spell can only make a try longer."""
    cpus, times = sorted(os.sched_getaffinity(0)), []

    def run(at: int) -> None:
        # Linux may leave two threads that have just woken on one core for the whole of a try.
        os.sched_setaffinity(0, cpus[at : at + 1] if len(jobs) == len(cpus) else cpus)
        jobs[at]()

    with ThreadPoolExecutor(len(jobs)) as pool:
        for _ in range(tries):
            start = time.perf_counter()
            list(pool.map(run, range(len(jobs))))
            times.append(time.perf_counter() - start)
    return min(times)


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
