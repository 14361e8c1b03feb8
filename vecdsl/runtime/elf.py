"""The global symbols of an ELF object."""

import struct
from typing import NamedTuple

from vecdsl.errors import TargetError, located

# Of ELF64's records, only the fields that lead to the symbols.
_MAGIC = b"\x7fELF\x02\x01"
_FILE_HEADER = struct.Struct("<40xQ12xH")  # offset and number of the section headers
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, linked section
_SYMBOL = struct.Struct("<IBBH16x")  # name, binding and type, visibility, section
_SYMBOL_TABLE = 2

_ABI_BYTE, _GNU_ABI = 7, 3
_BINDING_BYTE, _GNU_UNIQUE = 4, 10


class Symbol(NamedTuple):
    """`offset` is where its record lies in the object."""

    name: str
    is_defined: bool
    offset: int


def global_symbols(code: bytes) -> list[Symbol]:
    """The names that an object exports, and those that it needs from elsewhere."""
    if not code.startswith(_MAGIC):
        raise TargetError(located("cannot load compiled code: it is not a 64-bit ELF object"))
    start, count = _FILE_HEADER.unpack_from(code)
    sections = list(_SECTION.iter_unpack(code[start : start + count * _SECTION.size]))
    _, first, size, link = next(section for section in sections if section[0] == _SYMBOL_TABLE)
    names, found = sections[link][1], []
    for offset in range(first, first + size, _SYMBOL.size):
        at, binding_and_type, hidden, section = _SYMBOL.unpack_from(code, offset)
        if binding_and_type >> 4 and not hidden:
            name = code[names + at : code.index(0, names + at)].decode()
            found.append(Symbol(name, bool(section), offset))
    return found


def with_unique(code: bytes, name: str) -> bytes:
    """The object, with a variable that all libraries in a process share, however they are loaded.

    LLVM IR has no linkage for this.
    """
    (at,) = [each.offset + _BINDING_BYTE for each in global_symbols(code) if each.name == name]
    changed = bytearray(code)
    changed[_ABI_BYTE], changed[at] = _GNU_ABI, _GNU_UNIQUE << 4 | code[at] & 0xF
    return bytes(changed)
