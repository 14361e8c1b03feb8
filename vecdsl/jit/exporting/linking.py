"""Write an object to a file: as it is, or linked into a shared library."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from llvmlite import ir

from vecdsl.errors import DefinitionError, TargetError, located
from vecdsl.lower.llvm.codegen import object_code
from vecdsl.runtime import native
from vecdsl.target import Machine, host

_SYSTEM_LIBRARIES = ("libm.so.6", "libpthread.so.0", "libc.so.6")


class Destination:
    """It is checked as it is made, so that a mistake is found before anything is compiled."""

    def __init__(self, path: str | os.PathLike[str], machine: Machine) -> None:
        self.path, self._machine = Path(path), machine
        if self.path.suffix not in (".o", ".so"):
            way_out = "End it in .o for an object file, or in .so for a shared library."
            raise DefinitionError(located(f"cannot export to {str(self.path)!r}. {way_out}"))
        if not self.path.parent.is_dir():
            raise FileNotFoundError(located(f"there is no directory {str(self.path.parent)!r}."))
        self._linker = _linker_for(machine) if self.path.suffix == ".so" else None

    def write(self, code: bytes, libraries: Sequence[str] = ()) -> None:
        """`libraries` are those that the code needs beside the system's, by their sonames."""
        # The file is replaced whole: a process that has the old one mapped would crash otherwise.
        with tempfile.TemporaryDirectory(dir=self.path.parent) as name:
            work = Path(name)
            made = work / "code.o"
            made.write_bytes(code)
            if self._linker:
                made = self._linked(self._linker, made, (*libraries, *_SYSTEM_LIBRARIES))
            made.replace(self.path)

    def _linked(self, linker: str, code: Path, libraries: Sequence[str]) -> Path:
        """Empty libraries of the same names stand for the real ones.

        So none has to be installed for the machine, and the result asks for no release of them.
        """
        work = code.parent
        with native.LOCK:
            (work / "empty.o").write_bytes(object_code(str(ir.Module()), self._machine))
        for name in libraries:
            _link(linker, work, name, "empty.o", f"-soname={name}")
        options = f"-soname={self.path.name}", "--eh-frame-hdr", "-z", "now", "--no-as-needed"
        _link(linker, work, "linked.so", code.name, *options, *libraries)
        return work / "linked.so"


def _linker_for(machine: Machine) -> str:
    names = [f"{machine.architecture}-linux-gnu-ld", "ld.lld"]
    if machine.architecture == host().architecture:
        names.insert(0, "ld")
    for name in names:
        if found := shutil.which(name):
            return os.path.abspath(found)
    raise TargetError(
        located(
            f"a shared library for {machine.architecture} needs a linker, and PATH has none of "
            f"{', '.join(names)}.\n  Install binutils for it, or export an object file (.o)."
        )
    )


def _link(linker: str, directory: Path, output: str, *arguments: str) -> None:
    command = [linker, "-shared", "-o", output, *arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, errors="replace")
    if process.returncode:
        way_out = "Export an object file (.o), and link it yourself."
        raise TargetError(located(f"{linker} failed: {process.stderr.strip()}\n  {way_out}"))
