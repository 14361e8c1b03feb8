"""Find the kernel that `FILE.py:KERNEL` or `MODULE:KERNEL` names."""

import importlib
import operator
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

from vecdsl.cli.problems import Failure, Misuse
from vecdsl.jit.kernel import Kernel


def kernel_at(place: str) -> Kernel:
    source, _, name = place.rpartition(":")
    if not source or not all(each.isidentifier() for each in name.split(".")):
        raise Misuse(f"{place!r} does not name a kernel. Write FILE.py:KERNEL or MODULE:KERNEL.")
    is_module = not source.endswith(".py") and all(map(str.isidentifier, source.split(".")))
    try:
        home = _module(source) if is_module and not Path(source).is_file() else _file(Path(source))
    except SystemExit:
        way_out = 'Put what it does as a script under `if __name__ == "__main__":`.'
        raise Failure(f"{source} exits while it is loaded. {way_out}") from None
    try:
        found = operator.attrgetter(name)(home)
    except AttributeError:
        known = ", ".join(key for key, value in vars(home).items() if isinstance(value, Kernel))
        raise Failure(f"{source} has no kernel {name!r}. Its kernels: {known or 'none'}.") from None
    if not isinstance(found, Kernel):
        raise Failure(f"{name!r} in {source} is not a kernel. Decorate it with @vd.kernel.")
    return found


def _module(name: str) -> object:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise Failure(f"there is no module {name!r}. For a file, write {name}.py.") from None


def _file(path: Path) -> object:
    """It can import its neighbours, as a script can, but it is not `__main__`."""
    if not path.is_file():
        raise Failure(f"there is no file {path}.")
    sys.path.insert(0, str(path.resolve().parent))
    return SimpleNamespace(**runpy.run_path(str(path)))
