"""Finding a compiled source's `__shared__` arrays, which are its thread-local symbols."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

_ANCHOR = "vecdsl_anchor"

# The fields of 64-bit ELF that are needed, with the others skipped.
_HEADER = struct.Struct("=40xQ12xH")  # Where the sections are described, and their number.
_SECTION = struct.Struct("=4xI16xQQI20x")  # Kind, offset, size, and the section of its names.
_SYMBOL = struct.Struct("=IBxHQQ")  # Name, kind, section, value, size.
_SYMBOL_TABLE, _THREAD_LOCAL = 2, 6


class Declared(NamedTuple):
    """`function` is empty for an array that is not declared directly in a kernel."""

    function: str
    name: str
    from_anchor: int
    size: int


def shared_arrays(library: bytes) -> list[Declared]:
    symbols = {name: (value, size) for name, value, size in _thread_locals(library)}
    anchor, _ = symbols.pop(_ANCHOR)
    return [
        Declared(*_demangled(name), value - anchor, size) for name, (value, size) in symbols.items()
    ]


def _thread_locals(library: bytes) -> Iterator[tuple[str, int, int]]:
    start, count = _HEADER.unpack_from(library)
    sections = list(_SECTION.iter_unpack(library[start : start + count * _SECTION.size]))
    _, offset, length, link = next(each for each in sections if each[0] == _SYMBOL_TABLE)
    names = sections[link][1]
    for name, kind, section, value, size in _SYMBOL.iter_unpack(library[offset : offset + length]):
        if kind & 15 == _THREAD_LOCAL and section and size:
            yield library[names + name : library.index(0, names + name)].decode(), value, size


def _demangled(symbol: str) -> tuple[str, str]:
    """`_ZZ4blurE4rows` is `rows` in `blur`. Only a kernel's name is followed by no types."""
    if outer := re.fullmatch(r"_ZZ(\d+)(.*)", symbol):
        function, rest = outer[2][: int(outer[1])], outer[2][int(outer[1]) :]
        if inner := re.fullmatch(r"E(\d+)(.*)", rest):
            return function, inner[2][: int(inner[1])]
    for inner in re.finditer(r"E(\d+)(?=(.*))", symbol):
        if len(inner[2]) == int(inner[1]):
            return "", inner[2]
    return "", symbol
