"""What the compiler knows about the CPU or the GPU that it generates code for."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, TypeAlias

import llvmlite.binding as llvm

from vecdsl.errors import TargetError, located
from vecdsl.forking import cached_property, lock

# llvmlite makes every call into LLVM under one lock. A child forked while another thread held it
# would wait for ever, so a fork waits for it. Every module that calls LLVM imports this one.
lock(llvm.ffi.lib._lock._lock)

_KB, _MB = 1 << 10, 1 << 20
# A few cores of a large server share its last cache with all the others.
_MOST_CACHE_PER_CORE = 16 * _MB
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_AVX2 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
# The bytes that a permutation of registers moves as one.
WORD = 4


@dataclass(frozen=True)
class Machine:
    """A CPU. The first three fields are in LLVM's spelling; only the last cache is shared."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    cores: int
    l1_bytes: int
    l2_bytes: int
    last_cache_bytes: int

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @cached_property
    def enabled_features(self) -> frozenset[str]:
        return frozenset(name[1:] for name in self.features.split(",") if name.startswith("+"))

    @property
    def has_fma(self) -> bool:
        return self.architecture == "aarch64" or "fma" in self.enabled_features

    @property
    def has_half_conversion(self) -> bool:
        """Whether instructions convert between float16 and float32."""
        return self.architecture == "aarch64" or "f16c" in self.enabled_features

    @property
    def has_avx512(self) -> bool:
        return self.enabled_features.issuperset(_AVX512)

    @property
    def has_byte_products(self) -> bool:
        """Whether one instruction adds four products of bytes to each lane."""
        own = self.enabled_features
        return "avx512vnni" in own if self.has_avx512 else "avxvnni" in own

    @property
    def is_narrow_x86(self) -> bool:
        """Whether it is an x86 without AVX-512."""
        return self.architecture == "x86_64" and not self.has_avx512

    def permutes(self, count: int, itemsize: int) -> bool:
        """Whether a table of `count` elements is quicker to permute in registers than to gather."""
        if self.has_avx512:
            return 0 < count * itemsize <= 16 * self.vector_bytes
        has_permute = "avx2" in self.enabled_features and itemsize <= WORD
        return has_permute and 0 < count * itemsize <= 4 * self.vector_bytes

    def masks_loads(self, itemsize: int) -> bool:
        """Whether a masked load is cheap. AVX2's take words, and are microcode on the first Zen."""
        has_avx2_loads = self.architecture == "x86_64" and self.cpu != "znver1"
        return self.has_avx512 or (has_avx2_loads and itemsize >= WORD)

    @property
    def has_masked_memory(self) -> bool:
        """Whether masked loads and stores are cheap, at every element size.

        AVX2's do not count: they take only 4- and 8-byte elements, and AMD's stores are slow.
        """
        return self.has_avx512


@dataclass(frozen=True)
class Gpu:
    """An NVIDIA GPU. `cores` are its multiprocessors, and `shared_bytes` is one block's limit."""

    architecture: str
    cores: int
    shared_bytes: int

    vector_bytes: ClassVar[int] = 16
    warp: ClassVar[int] = 32
    most_threads: ClassVar[int] = 1024
    most_blocks: ClassVar[tuple[int, ...]] = (2**31 - 1, 65_535, 65_535)


Target: TypeAlias = Machine | Gpu

GPUS: dict[str, Gpu] = {
    "sm_80": Gpu("sm_80", 108, 163 * _KB),
    "sm_90": Gpu("sm_90", 132, 227 * _KB),
}


def named_gpu() -> Gpu:
    """The GPU to compile for where there is none: the one that VECDSL_GPU names, or an H100."""
    name = os.environ.get("VECDSL_GPU") or "sm_90"
    if name not in GPUS:
        way_out = f"Unset it, or choose from: {', '.join(GPUS)}"
        raise TargetError(located(f"VECDSL_GPU is {name!r}, which is not known.\n  {way_out}"))
    return GPUS[name]


def _enabling(features: tuple[str, ...]) -> str:
    return ",".join(f"+{name}" for name in features)


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"

MACHINES: dict[str, Machine] = {
    "avx512": Machine(_X86, "x86-64-v4", _enabling(_AVX512), 64, 32, 8, 32 * _KB, _MB, 32 * _MB),
    "avx2": Machine(_X86, "x86-64-v3", _enabling(_AVX2), 32, 16, 8, 32 * _KB, _MB // 2, 32 * _MB),
    "neon": Machine(_ARM, "generic", "+neon", 16, 32, 8, 64 * _KB, _MB, 32 * _MB),
}


@functools.cache
def host() -> Machine:
    """The part of the machine that a container's limits leave to this process."""
    whole = hardware()
    cores = min([whole.cores, *_cpu_quotas(Path("/"))])
    last_cache_bytes = min(whole.last_cache_bytes, cores * _MOST_CACHE_PER_CORE)
    return replace(whole, cores=cores, last_cache_bytes=last_cache_bytes)


@functools.cache
def hardware() -> Machine:
    """The machine that this process runs on, with the cores in its affinity."""
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    enabled = {name for name, present in features.items() if present}
    vector_bytes, vector_registers = _vector_unit(triple, enabled)
    caches, cores = _data_cache_bytes(), len(os.sched_getaffinity(0))
    return Machine(
        triple=triple,
        cpu=llvm.get_host_cpu_name(),
        features=features.flatten(),
        vector_bytes=vector_bytes,
        vector_registers=vector_registers,
        cores=cores,
        l1_bytes=caches.get(1) or 32 * _KB,
        l2_bytes=caches.get(2) or 512 * _KB,
        last_cache_bytes=min(caches.get(3) or 32 * _MB, cores * _MOST_CACHE_PER_CORE),
    )


def current() -> Machine:
    """The machine to compile for: the host, unless VECDSL_MACHINE names one that it can run."""
    name = os.environ.get("VECDSL_MACHINE")
    if not name:
        return host()
    usable = [known for known, machine in MACHINES.items() if _runs_on_host(machine)]
    if name not in usable:
        cause = "which this CPU cannot run" if name in MACHINES else "which is not a known machine"
        way_out = f"Unset it, or choose from: {', '.join(usable)}" if usable else "Unset it."
        raise TargetError(located(f"VECDSL_MACHINE is {name!r}, {cause}.\n  {way_out}"))
    return MACHINES[name]


def usable_cpus() -> int:
    """As many as affinity and container limits allow."""
    return min([len(os.sched_getaffinity(0)), *_cpu_quotas(Path("/"))])


def _cpu_quotas(root: Path) -> Iterator[int]:
    """The quota of each control group around this process that has one, in CPUs, rounded up."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mount, files = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may see its own group at the mount point, which is the last of the parents.
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            # "No limit" is spelled `max` in version 2 and -1 in version 1.
            with suppress(OSError, ValueError):
                text = " ".join((mount / level / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _runs_on_host(machine: Machine) -> bool:
    return (
        machine.architecture == host().architecture
        and machine.enabled_features <= host().enabled_features
    )


def _vector_unit(triple: str, features: set[str]) -> tuple[int, int]:
    """The size and the number of the vector registers."""
    if triple.startswith("aarch64"):
        return 16, 32
    if features.issuperset(_AVX512):
        return 64, 32
    return 32 if "avx2" in features else 16, 16


def _data_cache_bytes() -> dict[int, int]:
    """The size of each level of cache that Linux reports. Virtual machines may report none."""
    sizes = {}
    for cache in _CACHES.glob("index*"):
        try:
            kind, level, size = ((cache / name).read_text() for name in ("type", "level", "size"))
            if kind.strip() != "Instruction":
                sizes[int(level)] = int(size.strip().removesuffix("K")) * _KB
        except (OSError, ValueError):
            continue
    return sizes
