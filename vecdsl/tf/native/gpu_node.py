"""A node on a GPU. It compiles inside its op, where the context of its card is current."""

import ctypes
import functools
from collections.abc import Callable, Sequence

from vecdsl.jit.compiler import code_for
from vecdsl.jit.executable import Loaded
from vecdsl.jit.variants import variant_of
from vecdsl.lang.stages import Algorithm
from vecdsl.lower.variant import DENSE, Layout, Variant
from vecdsl.runtime.cuda.nvrtc import binary_of
from vecdsl.schedule import Schedule
from vecdsl.target import Gpu, current
from vecdsl.tf.native import cuda
from vecdsl.tf.native.node import Node, Sizes
from vecdsl.tf.native.records import GPU_CODE, Refusal, mirror
from vecdsl.tf.program import KEPT, Program

_GpuCode = mirror(GPU_CODE)


class _GpuExecutable(Loaded):
    def __init__(self, variant: Variant, schedule: Schedule) -> None:
        gpu = cuda.current_gpu()
        code = code_for(variant, schedule, current(), gpu)
        super().__init__(variant, code)
        cubin = binary_of(code.cuda_source, gpu.architecture).cubin if code.functions else b""
        self.module = cuda.Module(cubin, code.functions, self._constants)


class GpuNode(Node[_GpuExecutable]):
    def __init__(self, program: Program, publish: Callable[[int, int], None]) -> None:
        super().__init__(program, publish)
        cuda.connect()
        # Until code is chosen a constant has no place on the card, and 0 passes for aligned.
        for slot in self.slots:
            slot.data = 0

    def consult(self, arrays: int, code: int | None, status: int) -> None:
        if status < Refusal.DRIVER:
            raise cuda.failure(Refusal.DRIVER - status)
        super().consult(arrays, code, status)

    def _executable(
        self, algorithm: Algorithm, sizes: Sizes, data: Sequence[int]
    ) -> _GpuExecutable:
        """Dense code needs aligned arrays, which the points of a batch need not be."""
        is_aligned = not (self._program.batch_rank or any(at % Gpu.vector_bytes for at in data))
        return _executable(self._program, algorithm, sizes, is_aligned, cuda.current_context())

    def _record(self, executable: _GpuExecutable, shapes: int, run: int) -> ctypes.Structure:
        functions = ctypes.addressof(executable.module.functions)
        constants = ctypes.addressof(executable.module.constants)
        return _GpuCode(shapes, run, donor=-1, functions=functions, constants=constants)


@functools.lru_cache(KEPT)
def _executable(
    program: Program, algorithm: Algorithm, sizes: Sizes, is_aligned: bool, context: int
) -> _GpuExecutable:
    """Nodes share code that is loaded into the same `context`."""
    ranks = [len(getattr(each, "shape", ())) for each in (*algorithm.parameters, *program.results)]
    layouts = [DENSE if is_aligned else Layout(unit_axis=n - 1 if n else None) for n in ranks]
    pair = program.schedules.get("cuda")
    schedule = pair.forward if pair else Schedule("cuda")
    return _GpuExecutable(variant_of(algorithm, dict(sizes), tuple(layouts)), schedule)
