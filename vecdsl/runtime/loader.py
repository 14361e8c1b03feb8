"""Load object code into this process."""

import ctypes
from collections.abc import Mapping

import llvmlite.binding as llvm

import vecdsl.target  # noqa: F401 (it makes calls into LLVM safe across a fork)
from vecdsl.errors import TargetError, located
from vecdsl.runtime.elf import global_symbols


class Library:
    """Linked machine code. Its addresses are valid for as long as this object lives.

    A symbol that `code` does not define comes from `imports`, or else from the process, which
    has the C library, libm and the interpreter.
    """

    def __init__(self, code: bytes, imports: Mapping[str, int] | None = None) -> None:
        imports = imports or {}
        symbols = global_symbols(code)
        defined = [each.name for each in symbols if each.is_defined]
        undefined = [each.name for each in symbols if not each.is_defined]
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in defined:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        llvm.initialize_native_target()
        # A shared LLJIT never gives a library's memory back. JITLink keeps the sections together,
        # within reach of the small code model's 32-bit offsets.
        self._jit = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        try:
            self._linked = builder.link(self._jit, "library")
        except RuntimeError as error:
            # LLVM's message names the symbols that it failed to define, not the cause.
            process = ctypes.CDLL(None)
            missing = [
                name for name in undefined if not (name in imports or hasattr(process, name))
            ]
            cause = f"this process does not define {', '.join(missing)}" if missing else error
            raise TargetError(located(f"cannot load compiled code: {cause}")) from None

    def address(self, symbol: str) -> int:
        try:
            return int(self._linked[symbol])
        except KeyError:
            raise TargetError(located(f"the compiled code does not define {symbol}")) from None
