"""`vecdsl info`: this machine, and each back end, tried on a tiny kernel."""

import argparse
import functools
import platform
import subprocess
import sys
from collections.abc import Callable
from importlib import metadata

import llvmlite.binding as llvm
import numpy as np

from vecdsl.cli.problems import FAILED, Failure, one_line
from vecdsl.cli.subject import Commands
from vecdsl.jit.checking import check
from vecdsl.jit.kernel import kernel
from vecdsl.runtime import cache
from vecdsl.target import host
from vecdsl.tuning.bench import machine_for

_DESCRIPTION = """\
Describe this machine, try each back end, and say why those that fail do.

The exit status is 1 only if kernels do not run on the CPU."""

_DOUBLED = kernel(lambda x: 2 * x)
_DATA = np.arange(5, dtype=np.float32)


def add_to(commands: Commands) -> None:
    summary = "describe this machine, and say which back ends work"
    commands.add_parser("info", help=summary, description=_DESCRIPTION).set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    libraries = f"NumPy {np.__version__}, LLVM {'.'.join(map(str, llvm.llvm_version_info))}"
    print(f"vecdsl {metadata.version('vecdsl')}, Python {platform.python_version()}, {libraries}")
    _row("machine", f"{host().cpu}, {host().triple}")
    _row("cache", str(cache.directory()))
    works = _tried("cpu", functools.partial(_ran, "cpu"))
    _tried("cuda", functools.partial(_ran, "cuda"))
    _tried("cuda-emulator", functools.partial(_ran, "cuda-emulator"))
    _tried("nvrtc", _compiled)
    _tried("tensorflow", functools.partial(_imported, "vecdsl.tf", "tensorflow"))
    _tried("dask", functools.partial(_imported, "distributed", "distributed"))
    return 0 if works else FAILED


def _tried(name: str, attempt: Callable[[], str]) -> bool:
    try:
        detail = attempt()
    except Exception as error:
        _row(name, f"does not work: {one_line(error)}")
        return False
    _row(name, f"works: {detail}")
    return True


def _row(name: str, text: str) -> None:
    print(f"{name:<15}{text}", flush=True)


def _ran(target: str) -> str:
    check(_DOUBLED.on(target), _DATA)
    return machine_for(target)


def _compiled() -> str:
    ptx = _DOUBLED.on("cuda").lower(_DATA).assembly
    return f"compiles for {ptx.partition('.target')[2].split()[0]}"


def _imported(module: str, package: str) -> str:
    """In a process of its own, since an import may print much, or crash."""
    source = f"import {module}, {package}; print({package}.__version__)"
    process = subprocess.run([sys.executable, "-P", "-c", source], capture_output=True, text=True)
    if process.returncode:
        # The error is what follows the last frame of the traceback, whose lines are indented.
        lines = process.stderr.splitlines()
        starts = [at for at, line in enumerate(lines) if not line.startswith(" ")]
        raise Failure("\n".join(lines[max(starts, default=0) :]) or "importing it crashes.")
    return f"version {process.stdout.split()[-1]}"
