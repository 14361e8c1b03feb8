"""Putting the runtime's report of a fault in terms of the CUDA source."""

import re

from vecdsl.runtime.emulator import toolchain


def explain(report: str, function: str, source: str, library: bytes) -> str:
    """`report`, with lines for its code offsets (`@123`) and names for its parameters (`#2`)."""
    text = source.split("\n")
    quoted: set[int] = set()

    def place(match: re.Match[str]) -> str:
        # The offset is a return address, which may already belong to the next line.
        lines = toolchain.source_lines(library, max(int(match[1]) - 1, 0))
        lines = [line for line in lines if 0 < line <= len(text)]
        quoted.update(lines)
        return " on " + ", called from ".join(f"line {line}" for line in lines) if lines else ""

    report = re.sub(r" @(\d+)", place, report)
    report = re.sub(r"#(\d+)", lambda match: _parameter(source, function, int(match[1])), report)
    quotes = "".join(f"\n  {line:>5} | {text[line - 1].strip()}" for line in sorted(quoted))
    return f"the emulator stopped CUDA function '{function}' at {report}.{quotes}"


def _parameter(source: str, function: str, position: int) -> str:
    declaration = re.search(rf"\b{function}\s*\(([^()]*)\)\s*\{{", source)
    names = re.findall(r"(\w+)\s*(?:,|$)", declaration[1]) if declaration else []
    return f"'{names[position]}'" if position < len(names) else str(position)
