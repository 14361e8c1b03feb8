"""A lowered kernel as its loop nest, alone or beside others."""

import math
import textwrap
from collections.abc import Iterator
from itertools import zip_longest

from vecdsl.display.listings import cut, highlighted
from vecdsl.display.markup import Display, Markup, joined, shortened, tag, title
from vecdsl.errors import DefinitionError, concise, located
from vecdsl.jit.compiled import Compiled
from vecdsl.jit.lowered import Lowered
from vecdsl.lang.build import product
from vecdsl.lang.expr import const
from vecdsl.lang.notation import text
from vecdsl.lower import printing
from vecdsl.lower.statements import Allocate

_MOST_LINES, _WIDEST_COLUMN = 400, 56


def nest_display(lowered: Lowered) -> Display:
    loops, heading = cut(_lines(lowered, is_brief=False), _MOST_LINES), _heading(lowered)
    schedule, reasons = (cut(str(t).splitlines()) for t in (lowered.schedule, lowered.explanation))
    parts = [heading, loops, f"\n{schedule}"]
    body = [title(heading), highlighted(loops, "loops")]
    body.append(_folded("The schedule", highlighted(schedule, "python")))
    is_all_given = lowered._given.issuperset(lowered._translation.plan.safe.algorithm.by_name)
    if reasons and (lowered.record or not is_all_given):
        parts.append(f"\nThe automatic choices:\n{textwrap.indent(reasons, '  ')}")
        choices = tag("ul", *[tag("li", each) for each in reasons.splitlines()])
        body.append(_folded("The automatic choices", choices, open=""))
    return Display("\n".join(parts), *body)


@concise
def side_by_side(*lowered: Lowered | Compiled, **named: Lowered | Compiled) -> Display:
    """Show the schedules and the loops of several lowered kernels in columns.

    A keyword is its column's title: `side_by_side(before=f.lower(x), after=g.lower(x))`.
    """
    given = [*[(None, each) for each in lowered], *named.items()]
    if not given or not all(isinstance(each, Lowered | Compiled) for _, each in given):
        message = "side_by_side takes lowered kernels, such as `kernel.with_schedule(s).lower(x)`."
        raise DefinitionError(located(message))
    headings, nests, schedules = [], [], []
    for name, each in given:
        own = each._lowered() if isinstance(each, Compiled) else each
        headings.append(_heading(own) if name is None else shortened(name, _WIDEST_COLUMN))
        nests.append(cut(_lines(own, is_brief=True), _MOST_LINES))
        schedules.append(cut(str(own.schedule).splitlines()))
    panes = [
        tag("div", title(a), highlighted(b, "loops"), highlighted(c, "python"), kind="half")
        for a, b, c in zip(headings, nests, schedules, strict=True)
    ]
    return Display(_columns(headings, nests, schedules), tag("div", *panes, kind="panes"))


def _heading(lowered: Lowered) -> str:
    target = lowered._gpu.architecture if lowered._gpu else lowered._machine.cpu
    return f"{shortened(lowered._name, 40)} for {target}{', tuned' * bool(lowered.record)}"


def _folded(summary: str, content: Markup, **attributes: str) -> Markup:
    return tag("details", joined(tag("summary", summary), content), **attributes)


def _lines(lowered: Lowered, is_brief: bool) -> Iterator[str]:
    for line, statement in printing.lines(lowered._translation.nest, is_brief):
        yield f"{line}  # {_size(statement)} bytes" if isinstance(statement, Allocate) else line


def _size(buffer: Allocate) -> str:
    fixed = [max(each.attr, 0) for each in buffer.extents if each.op == "const"]
    varying = [each for each in buffer.extents if each.op != "const"]
    factor = buffer.dtype.itemsize * math.prod(fixed)
    return text(product([const(factor), *varying]), printing.label) if varying else f"{factor:,}"


def _columns(*bands: list[str]) -> str:
    """Each band has a text for each column. A line that is too long goes on in the next."""
    rows: list[tuple[str, ...]] = []
    for band in bands:
        wrapped = [[part for line in each.splitlines() for part in _wrapped(line)] for each in band]
        rows += [*zip_longest(*wrapped, fillvalue=""), ("",) * len(band)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(" | ".join(map(str.ljust, row, widths)).rstrip() for row in rows[:-1])


def _wrapped(line: str) -> list[str]:
    depth = min(len(line) - len(line.lstrip()) + 4, _WIDEST_COLUMN // 2)
    return textwrap.wrap(line, _WIDEST_COLUMN, subsequent_indent=" " * depth)
