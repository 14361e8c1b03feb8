"""Tables of figures."""

from collections.abc import Sequence
from dataclasses import dataclass

from vecdsl.display.markup import Markup, tag

_BAR_PIXELS, _BAR_LETTERS = 160, 20


@dataclass(frozen=True)
class Table:
    """The first row is the header. Each of the others may have a bar, from 0 to 1 long."""

    rows: Sequence[Sequence[str]]
    bars: Sequence[float] = ()

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
            for name, *figures in self.rows
        ]
        for at, share in enumerate(self.bars, 1):
            lines[at] += "  " + "#" * round(_BAR_LETTERS * share)
        return "\n".join(each.rstrip() for each in lines)

    def markup(self) -> Markup:
        header = [tag("th", each) for each in (*self.rows[0], *[""] * bool(self.bars))]
        rows = [[tag("td", each) for each in row] for row in self.rows[1:]]
        for row, share in zip(rows, self.bars, strict=False):
            bar = tag("div", kind="bar", style=f"width: {_BAR_PIXELS * share:.0f}px")
            row.append(tag("td", bar))
        return tag("table", *[tag("tr", *row) for row in (header, *rows)])


def duration(seconds: float) -> str:
    scale, unit = next(
        (each for each in ((1, "s"), (1e-3, "ms")) if seconds >= each[0]), (1e-6, "µs")
    )
    return f"{figure(seconds / scale)} {unit}"


def figure(value: float) -> str:
    """About three digits, and no exponent unless it is tiny."""
    return f"{value:,.0f}" if value >= 99.95 or not value else f"{value:#.3g}"
