"""Running g++ and its binary utilities."""

import functools
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

from vecdsl.errors import TargetError, located
from vecdsl.runtime import cache

# A kernel asks for the runtime by this name, and so finds the one that is already loaded.
RUNTIME_NAME = "libvecdsl-emulator.so"
KERNEL_FILE = "kernel.cu"

_OLDEST = 11
_INSTALL = f"Install g++ {_OLDEST} or later, for example with `apt install g++`."
_MOST_LOCAL_BYTES = 512 << 10

_NATIVE = {
    file.name: file.read_bytes()
    for file in sorted((resources.files(__package__) / "native").iterdir(), key=str)
    if file.name.endswith((".h", ".cpp"))
}

_COMMON = (
    *("-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions", "-fno-omit-frame-pointer"),
    *("-fno-strict-aliasing", "-fwrapv", "-fsigned-char", "-ffp-contract=off"),
)
_RUNTIME = (
    *("-O2", "-pthread", f"-Wl,-soname,{RUNTIME_NAME}", "-Wl,-Bsymbolic-functions"),
    # Fortified jumps refuse to go from one stack to another.
    "-U_FORTIFY_SOURCE",
    # Kernels find the math library through the runtime.
    *("runtime.cpp", "-Wl,--no-as-needed", "-lm"),
)
_KERNEL = (
    # An optimizer would take long, drop accesses, and merge or copy barriers.
    *("-O0", "-g1", "-fno-stack-protector", "-fno-asynchronous-unwind-tables"),
    *("-fsanitize=thread,bounds-strict,alignment,integer-divide-by-zero", "-nostdlib"),
    # Beside -fwrapv, this checks only division.
    "-fsanitize=signed-integer-overflow",
    *("--param=tsan-distinguish-volatile=1", "--param=tsan-instrument-func-entry-exit=0"),
    *("-fvisibility=hidden", "-fno-gnu-unique", "-fno-extern-tls-init"),
    *(f"-Werror=frame-larger-than={_MOST_LOCAL_BYTES}", "-Werror=return-type", "-fmax-errors=3"),
    *("-include", "shim.h", "-x", "c++", KERNEL_FILE, "-x", "none"),
    *("-Wl,--no-as-needed", "-Wl,--allow-shlib-undefined", RUNTIME_NAME),
)


@functools.cache
def runtime_library() -> bytes:
    return _built(_RUNTIME, {})


def kernel_library(source: str) -> bytes:
    # An unset local variable should not happen to hold 0.
    poison = ["-ftrivial-auto-var-init=pattern"] if _major(_compiler()) >= 12 else []
    files = {KERNEL_FILE: source.encode(), RUNTIME_NAME: runtime_library()}
    return _built([*poison, *_KERNEL], files)


def source_lines(library: bytes, offset: int) -> list[int]:
    """The lines that the code at `offset` comes from: its own, then those that inlined it."""
    program = shutil.which("addr2line")
    if program is None:
        return []
    with folder_of({"library": library}) as folder:
        _, text = _run([program, "--inlines", "--exe", str(folder / "library"), hex(offset)])
    lines = (place.partition(f"{KERNEL_FILE}:")[2].partition(" ")[0] for place in text.splitlines())
    return [int(line) for line in lines if line.isdigit()]


@contextmanager
def folder_of(files: Mapping[str, bytes]) -> Iterator[Path]:
    # A `TemporaryDirectory` would also be removed by a forked child, when that exits.
    folder = Path(tempfile.mkdtemp(prefix="vecdsl-"))
    try:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _built(arguments: Sequence[str], inputs: Mapping[str, bytes]) -> bytes:
    compiler, files = _compiler(), {**_NATIVE, **inputs}
    key = cache.key("emulator", _version(compiler), *arguments, *files.values())
    if (library := cache.get(key)) is not None:
        return library
    with folder_of(files) as folder:
        placed = [str(folder / word) if word in files else word for word in arguments]
        succeeded, text = _run([compiler, *_COMMON, *placed, "-o", str(folder / "built")])
        if not succeeded:
            text = text.replace(f"{folder}/", "")
            raise TargetError(located(f"g++ cannot compile for the CUDA emulator:\n{text}"))
        library = (folder / "built").read_bytes()
    cache.put(key, library)
    return library


def _compiler() -> str:
    compiler = shutil.which("g++")
    if compiler is None:
        raise TargetError(located(f"the CUDA emulator needs g++, and finds none.\n  {_INSTALL}"))
    if _major(compiler) < _OLDEST:
        raise TargetError(located(f"the CUDA emulator cannot use {compiler}.\n  {_INSTALL}"))
    return compiler


@functools.cache
def _version(compiler: str) -> str:
    """As in `12.2.0 x86_64-linux-gnu`."""
    answers = (_run([compiler, question])[1] for question in ("-dumpfullversion", "-dumpmachine"))
    return " ".join(answer.strip() for answer in answers)


def _major(compiler: str) -> int:
    number = _version(compiler).partition(".")[0]
    return int(number) if number.isdigit() else 0


def _run(command: Sequence[str]) -> tuple[bool, str]:
    """Whether it succeeded, and what it printed."""
    # A child that another thread forks would hold a pipe open. With these arguments there is none.
    with tempfile.TemporaryFile() as output:
        status = subprocess.call(command, stdout=output, stderr=output, close_fds=False)
        output.seek(0)
        return status == 0, output.read().decode(errors="replace")
