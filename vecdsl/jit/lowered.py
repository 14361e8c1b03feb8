"""What the compiler makes of a kernel, as text."""

from vecdsl.autoschedule.explaining import explained
from vecdsl.errors import concise_methods
from vecdsl.jit.compiler import translated
from vecdsl.jit.records.record import Record
from vecdsl.lower.llvm import codegen
from vecdsl.lower.variant import Variant
from vecdsl.runtime import native
from vecdsl.runtime.cuda.nvrtc import Resources, binary_of
from vecdsl.schedule import Schedule
from vecdsl.showing import Listing, Shown
from vecdsl.target import Gpu, current


@concise_methods
class Lowered(Shown):
    """What `Kernel.lower` gives."""

    def __init__(
        self, variant: Variant, schedule: Schedule, gpu: Gpu | None = None, target: str = "cpu"
    ) -> None:
        self._name, self._machine, self._gpu = variant.algorithm.name, current(), gpu
        self._given = frozenset(schedule.mentioned)
        self._translation, self._record = translated(
            variant, schedule, gpu or self._machine, is_emulated=target == "cuda-emulator"
        )

    @property
    def record(self) -> Record | None:
        """The tuning record that the schedule comes from, if it comes from one."""
        return self._record

    @property
    def schedule(self) -> Schedule:
        """The complete schedule, with the automatic choices."""
        return self._translation.schedule.copy()

    @property
    def explanation(self) -> str:
        """A line for each choice of the automatic schedule, or the tuning record that made them."""
        if self._record:
            return Listing(f"The schedule is from the tuning record of {self._record}.\n")
        own, target = self._translation, self._gpu or self._machine
        with native.LOCK:
            lines = explained(own.schedule, self._given, own.plan, own.nest, own.variant, target)
        return Listing(lines)

    @property
    def loops(self) -> str:
        """The loop nest, for people."""
        return Listing(self._translation.loops, "loops")

    @property
    def source(self) -> str:
        """LLVM IR, or CUDA C for a GPU."""
        if self._gpu:
            return Listing(self._translation.sources.cuda, "cuda")
        return Listing(self._translation.sources.llvm, "llvm")

    @property
    def assembly(self) -> str:
        """The machine code as text, or PTX for a GPU."""
        if self._gpu:
            return Listing(binary_of(self.source, self._gpu.architecture).ptx, "ptx")
        return Listing(codegen.assembly(self.source, self._machine), "gas")

    @property
    def resources(self) -> tuple[Resources, ...]:
        """The registers and memory of each CUDA function, by NVRTC's report. A CPU has none."""
        if not self._gpu:
            return ()
        binary = binary_of(self.source, self._gpu.architecture)
        return tuple(map(binary.resources, self._translation.sources.functions))

    def __repr__(self) -> str:
        return f"<the kernel {self._name!r}, lowered{' with a tuning record' * bool(self._record)}>"
