"""A stage's elements as a grid of cells, in SVG and in text."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from vecdsl.display.markup import Markup, note, tag

_SIDE = 20


class Cell(NamedTuple):
    """`text` is for a terminal. A line parts cells of different `group`s."""

    colour: str
    text: str
    label: str = ""
    group: Hashable = None
    is_dotted: bool = False


@dataclass(frozen=True)
class Grid:
    caption: str
    rows: range
    columns: range
    cells: Mapping[tuple[int, ...], Cell]

    def text(self) -> list[str]:
        width = max((len(each.text) for each in self.cells.values()), default=1)
        rows = [[self.cells.get((y, x)) for x in self.columns] for y in self.rows]
        spelled = [" ".join((each.text if each else ".").rjust(width) for each in r) for r in rows]
        return [self.caption, *[f"  {each}" for each in spelled]]

    def markup(self) -> Markup:
        shapes, borders = list[Markup](), ""
        for row, y in enumerate(self.rows):
            for column, x in enumerate(self.columns):
                left, top, cell = column * _SIDE, row * _SIDE, self.cells.get((y, x))
                shapes += _shapes(cell, left, top)
                for before, line in ((y, x - 1), "v"), ((y - 1, x), "h"):
                    if cell and self.cells.get(before, cell).group != cell.group:
                        borders += f"M{left - 0.5} {top - 0.5}{line}{_SIDE}"
        size = {"width": len(self.columns) * _SIDE, "height": len(self.rows) * _SIDE}
        picture = tag(
            "svg",
            *shapes,
            tag("path", d=borders),
            kind="grid",
            role="img",
            aria_label=self.caption,
            **size,
        )
        return tag("div", note(self.caption), tag("div", picture, kind="wide"))


def _shapes(cell: Cell | None, left: int, top: int) -> Sequence[Markup]:
    square: dict[str, Any] = {"x": left, "y": top, "width": _SIDE - 1, "height": _SIDE - 1}
    if cell is None:
        return [tag("rect", **square)]
    shapes = [tag("rect", fill=cell.colour, **square)]
    if cell.label:
        shapes.append(tag("text", cell.label, x=left + _SIDE / 2 - 0.5, y=top + _SIDE / 2 - 0.5))
    if cell.is_dotted:
        shapes.append(
            tag("path", d=f"M{left + _SIDE - 6} {top}h5v5z", style="fill: #c00; stroke: none")
        )
    return shapes
