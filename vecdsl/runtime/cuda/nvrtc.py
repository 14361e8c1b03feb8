"""Compile CUDA C with NVRTC, which needs no GPU, and read what it reports of each function."""

import functools
import importlib
import json
import re
from typing import Any, NamedTuple

from vecdsl.errors import TargetError, located
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.runtime import cache, native

_OPTIONS = (
    "--std=c++17",
    # The source says where a multiply and an add may contract.
    "--fmad=false",
    "--ptxas-options=--verbose",
    # NVRTC's own cache needs the driver, and ours keeps the report too.
    "--no-cache",
)


class Resources(NamedTuple):
    """What one CUDA function takes: `shared_bytes` for each block, and the rest for each thread.

    `local_bytes` is its stack, which holds spilled registers and arrays indexed at run time.
    """

    name: str
    threads: int
    registers: int
    spill_bytes: int
    local_bytes: int
    shared_bytes: int


class Binary(NamedTuple):
    cubin: bytes
    ptx: str
    report: str

    def resources(self, function: DeviceFunction) -> Resources:
        _, _, rest = self.report.partition(f"Compiling entry function '{function.name}'")
        own, _, _ = rest.partition("Compiling entry function")

        def counts(what: str) -> list[int]:
            return [int(number) for number in re.findall(rf"(\d+) {what}", own)]

        if not counts("registers"):
            raise TargetError(located(f"NVRTC reports no CUDA function '{function.name}'."))
        return Resources(
            function.name,
            function.threads,
            registers=counts("registers")[0],
            spill_bytes=sum(counts("bytes spill stores")),
            local_bytes=max(counts("bytes (?:stack frame|cumulative stack size)")),
            shared_bytes=sum(counts("bytes smem")) + function.dynamic_bytes,
        )


def binary_of(source: str, architecture: str) -> Binary:
    """`source` compiled for an `architecture` such as sm_90, from the disk cache if it is there."""
    with native.LOCK:
        key = cache.key("nvrtc", str(_nvrtc().nvrtcVersion()[1:]), architecture, source)
        if (entry := cache.get(key)) is not None:
            header, _, cubin = entry.partition(b"\n")
            return Binary(cubin, *json.loads(header))
        binary = _compiled(source, architecture)
        cache.put(key, json.dumps([binary.ptx, binary.report]).encode() + b"\n" + binary.cubin)
        return binary


def _compiled(source: str, architecture: str) -> Binary:
    options = [each.encode() for each in (f"--gpu-architecture={architecture}", *_OPTIONS)]
    (program,) = _call("CreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = _nvrtc().nvrtcCompileProgram(program, len(options), options)
        report = _text(program, "ProgramLog")
        if status:
            cause = report or status.name
            raise TargetError(located(f"NVRTC cannot compile for {architecture}:\n{cause}"))
        return Binary(_product(program, "CUBIN"), _text(program, "PTX"), report)
    finally:
        _call("DestroyProgram", program)


def _text(program: Any, kind: str) -> str:
    return _product(program, kind).rstrip(b"\0").decode(errors="replace")


def _product(program: Any, kind: str) -> bytes:
    (size,) = _call(f"Get{kind}Size", program)
    buffer = bytearray(size)
    _call(f"Get{kind}", program, buffer)
    return bytes(buffer)


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(_nvrtc(), f"nvrtc{name}")(*arguments)
    if status:
        raise TargetError(located(f"nvrtc{name} failed with {status.name}."))
    return list(results)


@functools.cache
def _nvrtc() -> Any:
    try:
        bindings = importlib.import_module("cuda.bindings.nvrtc")
        bindings.nvrtcVersion()  # The first call loads the library.
    except (ImportError, OSError, RuntimeError) as error:
        way_out = "Install it with `pip install 'vecdsl[nvrtc]'`."
        raise TargetError(located(f"compiling CUDA needs NVRTC.\n  {way_out}")) from error
    return bindings
