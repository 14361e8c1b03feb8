"""Schedules written as text, and what can be read off the loops that they give."""

import math
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from vecdsl import target

# Choices depend on the number of cores, and a named machine has the same on every host.
each_machine = pytest.mark.parametrize("machine", ["", "avx2"], ids=["host", "avx2"])


def spec(*shape):
    return vd.Spec(shape, "float32")


class _Stages:
    def __init__(self, schedule):
        self._schedule = schedule

    def __getitem__(self, name):
        return self._schedule if name == "s" else self._schedule[name]


def scheduled(kernel, text):
    """`kernel` under the directives of the file `plan.py`, in which `f` stands for `s["f"]`."""
    schedule = vd.Schedule()
    exec(compile(text, "plan.py", "exec"), {}, _Stages(schedule))
    return kernel.with_schedule(schedule)


def open_sizes(*arrays):
    return [vd.Spec((None,) * array.ndim, array.dtype) for array in arrays]


def agrees(kernel, numpy, *cases):
    """Check code for the first case's exact sizes, and code for any sizes on every case.

    A case is a tuple of arrays or of shapes. Gives the lowering for the exact sizes.
    """
    cases = [[data(*a) if isinstance(a, tuple) else a for a in case] for case in cases]
    exact, general = kernel.compile(*cases[0]), kernel.compile(*open_sizes(*cases[0]))
    for compiled, case in [(exact, cases[0]), *[(general, case) for case in cases]]:
        wanted = numpy(*case)
        wanted = wanted if isinstance(wanted, tuple) else (np.asarray(wanted),)
        # A result that is allocated afresh may still hold the last call's right answer.
        out = tuple(np.full_like(each, 77, order="C") for each in wanted)
        compiled(*case, out=out if len(out) > 1 else out[0])
        for got, want in zip(out, wanted, strict=True):
            same(got, want)
    return exact


def use_machine(monkeypatch, name, cores=None):
    """Compile for the machine `name`, perhaps with other `cores`. An empty name is the host."""
    if name and cores:
        monkeypatch.setitem(target.MACHINES, name, replace(target.MACHINES[name], cores=cores))
    monkeypatch.setenv("VECDSL_MACHINE", name)
    try:
        return target.current()
    except vd.TargetError:
        pytest.skip(f"this CPU cannot run {name} code")


def nests(lowered, buffer):
    """For each store to `buffer`, the loops around it, as in `parallel g.y, g.x`."""
    found, around = [], []
    for line in lowered.loops.splitlines():
        del around[(len(line) - len(line.lstrip())) // 2 :]
        loop = re.match(r" *(\w+ )?for (\S+) in ", line)
        if _stored(line) == buffer:
            found.append(", ".join(filter(None, around)))
        around.append(loop and (loop[1] or "") + loop[2])
    return found


def innermost_loops(assembly):
    """The text of each x86 loop that has no label inside it."""
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1$", assembly, re.MULTILINE)
    return [body for _, body in loops]


def buffers(lowered):
    """The extents of each temporary: numbers, or text where they are not constants."""
    found = re.findall(r"allocate (\S+?)\[(.*)\]: \w+", lowered.loops)
    return {
        name: tuple(int(n) if n.isdigit() else n for n in extents.split(", ") if n)
        for name, extents in found
    }


def largest_buffer(lowered):
    return max(map(math.prod, buffers(lowered).values()), default=0)


def stores(lowered):
    """How many stores each buffer gets, found by running loops whose bounds are all known."""
    program = []
    for line in lowered.loops.splitlines():
        indent, text = line[: -len(line.lstrip())], re.sub(r"(?<=\w)[.#](?=\w)", "_", line.strip())
        if loop := re.fullmatch(r"(?:\w+ )?for (\S+) in (.*)\.\.(.*):", text):
            text = "for {} in range({}, {}):".format(*loop.groups())
        elif not text.endswith(":"):
            text = f"counts[{_stored(line)!r}] += 1" if _stored(line) else "pass"
        program.append(indent + text)
    counts = Counter()
    exec("\n".join(program), {"counts": counts, "where": lambda c, a, b: a if c else b})
    return counts


def _stored(line):
    found = re.match(r" *([\w.#]+)\[", line) or re.search(r" into ([\w.#]+)\[", line)
    return found and found[1]
