"""Which stage reads which, as SVG: in columns from left to right, producers first."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias

from vecdsl.display.markup import Markup, shortened, tag

# A box, or the place where the edges from a box cross a column.
_Node: TypeAlias = tuple[str, int]

_LETTER, _PADDING, _BOX, _ROW, _LANE, _GAP = 7.3, 16, 24, 34, 12, 34
_SWEEPS = 3


def stage_graph(reads: Mapping[str, Sequence[str]], results: Collection[str]) -> Markup:
    """`reads` has each stage's sources. A dashed edge leads from a recurrence back to its steps."""
    order = {name: at for at, name in enumerate(reads)}
    edges = [(source, name) for name in reads for source in reads[name] if source != name]
    backward = {(b, a) for a, b in edges if order.get(a, -1) > order[b]}
    forward = [(b, a) if (b, a) in backward else (a, b) for a, b in edges]
    column = _columns(list(reads), forward)
    routes = {
        (a, b): [*[(a, at) for at in range(column[a], column[b])], (b, column[b])]
        for a, b in forward
    }
    labels = {n: shortened(n, 24) + " ↻" * (n in reads.get(n, ())) for n in column}
    widths = {(n, at): _LETTER * len(labels[n]) + _PADDING for n, at in column.items()}
    columns = _ordered(list(widths), [pair for each in routes.values() for pair in pairwise(each)])
    spans = [max(widths.get(node, 0) for node in nodes) for nodes in columns]
    lefts = list(accumulate([span + _GAP for span in spans], initial=2.0))
    heights = [[_ROW if node in widths else _LANE for node in nodes] for nodes in columns]
    height, y = max(map(sum, heights)), {}
    for nodes, own in zip(columns, heights, strict=True):
        for node, tall, bottom in zip(nodes, own, accumulate(own), strict=True):
            y[node] = (height - sum(own)) / 2 + bottom - tall / 2

    def ends(node: _Node) -> tuple[float, float]:
        at = node[1]
        return lefts[at], lefts[at] + spans[at]

    shapes = []
    for (a, b), route in routes.items():
        points = [(*ends(node), y[node]) for node in route]
        shapes += _edge(points, (a, b) in edges, (a, b) in backward)
    for name, at in column.items():
        kind = "result" if name in results else "computed" if name in reads else "given"
        left, middle = round(lefts[at]), y[name, at]
        box = {"width": round(spans[at]), "height": _BOX, "rx": 12 if kind == "given" else 4}
        shapes.append(tag("rect", x=left, y=middle - _BOX / 2, kind=kind, **box))
        shapes.append(tag("text", labels[name], x=round(left + spans[at] / 2), y=middle))
    width = round(lefts[-1] - _GAP + 2)
    # A wide graph shrinks a little before it scrolls.
    style = f"width: clamp({width * 0.7:.0f}px, 100%, {width}px); height: auto"
    frame = {"viewBox": f"0 0 {width} {height}", "style": style, "aria_label": "The stage graph"}
    return tag("svg", *shapes, kind="graph", role="img", **frame)


def _columns(stages: Sequence[str], edges: Sequence[tuple[str, str]]) -> dict[str, int]:
    """Each box lies just before the first that reads it."""
    readers, depth = defaultdict(list), dict[str, int]()
    for source, reader in edges:
        readers[source].append(reader)
    for name in reversed([*[each for each in readers if each not in stages], *stages]):
        depth[name] = max((depth[each] + 1 for each in readers[name]), default=0)
    return {name: max(depth.values()) - depth[name] for name in reversed(depth)}


def _ordered(boxes: list[_Node], links: list[tuple[_Node, _Node]]) -> list[list[_Node]]:
    """Each column's nodes, sorted by the mean place of their neighbours so that few edges cross."""
    nodes = dict.fromkeys([*boxes, *[node for link in links for node in link]])
    columns = [[n for n in nodes if n[1] == at] for at in range(1 + max(at for _, at in nodes))]
    neighbours = defaultdict(list)
    for a, b in dict.fromkeys(links):
        neighbours[a, b[1]].append(b)
        neighbours[b, a[1]].append(a)
    sweep = list(range(len(columns)))
    for before, at in [*pairwise(sweep), *pairwise(sweep[::-1])] * _SWEEPS:
        place = {n: k - len(columns[c]) / 2 for c in (before, at) for k, n in enumerate(columns[c])}
        means = {
            n: statistics.fmean(place[m] for m in neighbours[n, before] or [n]) for n in columns[at]
        }
        columns[at].sort(key=means.__getitem__)
    return columns


def _edge(points: Sequence[tuple[float, float, float]], goes: bool, returns: bool) -> list[Markup]:
    """Each point is a column's left and right, and the height at which the edge meets it."""
    path = f"M{points[0][1]:.0f} {points[0][2]}"
    for (_, x0, y0), (x1, _, y1) in pairwise(points):
        middle = (x0 + x1) / 2 - 3
        path += f"H{x0:.0f}C{middle:.0f} {y0} {middle:.0f} {y1} {x1 - 6:.0f} {y1}"
    tips = [(points[-1][0], points[-1][2], -7)] * goes + [(*points[0][1:], 7)] * returns
    corners = [f"{x:.0f},{y} {x + d:.0f},{y - 3.5} {x + d:.0f},{y + 3.5}" for x, y, d in tips]
    line = tag("path", d=path, stroke_dasharray="4 3" if returns else "none")
    return [line, *[tag("polygon", points=each) for each in corners]]
