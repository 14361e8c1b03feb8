"""A picture of the order in which a schedule stores elements, and of what one tile computes."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from vecdsl.autoschedule import complete
from vecdsl.display.grids import Cell, Grid
from vecdsl.display.markup import Display, Markup, note, shortened, tag, title
from vecdsl.display.walking import Iteration, Visit, Walk, coordinates, marked, walked
from vecdsl.errors import ShapeError, located
from vecdsl.jit.arguments import Example
from vecdsl.jit.lowered import Lowered
from vecdsl.jit.pipeline import prepared, with_added_stages
from vecdsl.lang.expr import Expr
from vecdsl.lang.runnable import phases
from vecdsl.lang.stages import Algorithm, Scatter, Stage
from vecdsl.lang.tracing.signature import Spec, known_sizes
from vecdsl.lower.printing import label
from vecdsl.lower.realize import placed
from vecdsl.lower.variant import Variant
from vecdsl.runtime import native
from vecdsl.schedule.plan import Plan, resolve

_MOST_ROWS, _MOST_COLUMNS, _MOST_STAGES, _MOST_TILES = 32, 48, 8, 3
_NOW, _EARLIER = Cell("#f59e2e", "#"), Cell("#2f81f755", "-")


class _Section(NamedTuple):
    heading: str
    grids: list[Grid]
    key: str
    text_key: str


def visits_display(algorithm: Algorithm, examples: Sequence[Example], lowered: Lowered) -> Display:
    """`lowered` is `algorithm`, lowered for `examples`."""
    if any(isinstance(each, Spec) and None in each.shape for each in examples):
        raise ShapeError(located("a picture needs every size. Give small ones in place of None."))
    plan, walk = _walked(Variant(algorithm, known_sizes(algorithm.parameters, examples)), lowered)
    stages = {name: each.nest.stage for name, each in plan.stages.items()}
    drawn = list(walk.visits)[-_MOST_STAGES:]
    planes = {name: _Plane(stages[name], walk.visits[name]) for name in drawn}
    sections = [_order([plane.order() for plane in planes.values()])]
    sites = dict.fromkeys(plan.stages[name].compute for name in reversed(drawn))
    tiles = filter(None, (_tile(site, planes) for site in sites if site))
    sections += islice(tiles, _MOST_TILES)
    lines, body = list[str](), list[Markup]()
    for heading, grids, key, text_key in [each for each in sections if each.grids]:
        lines += [f"{heading}. {text_key}", *[line for g in grids for line in g.text()], ""]
        body += [title(heading), tag("div", *[g.markup() for g in grids], kind="panes"), note(key)]
    remarks = list(_remarks(plan, walk, planes))
    return Display("\n".join([*lines, *remarks]), *body, *map(note, remarks))


def _walked(variant: Variant, lowered: Lowered) -> tuple[Plan, Walk]:
    """The loops are taken before their indices are counted from the starts of their buffers."""
    target = lowered._gpu or lowered._machine
    with native.LOCK:
        variant = with_added_stages(variant, lowered.schedule, target)
        algorithm = phases(prepared(variant, lowered.schedule, target))[-1]
        schedule, safe = complete(lowered.schedule, algorithm, variant, target)
        plan = resolve(schedule, marked(safe), target)
        nest = placed(plan, target)
    return plan, walked(nest, plan.safe.algorithm.by_name)


class _Plane:
    """The visits to a stage's last two axes, where those before them are as at its first visit."""

    def __init__(self, stage: Stage, visits: Sequence[Visit]) -> None:
        fixed = visits[0].point[:-2]
        axes = ", ".join([*map(str, fixed), *[v.attr for v in coordinates(stage)[len(fixed) :]]])
        is_scatter = isinstance(stage, Scatter)
        name = f"{stage.name}, over ({axes})" if is_scatter else f"{stage.name}[{axes}]"
        self._name, self._unit = shortened(name, 60), "update" if is_scatter else "element"
        self.visits = [
            each._replace(point=(0, 0, *each.point)[-2:])
            for each in visits
            if each.point[:-2] == fixed
        ]
        rows, columns = (
            range(min(n), max(n) + 1) for n in zip(*[v.point for v in self.visits], strict=True)
        )
        self.is_cropped = len(rows) > _MOST_ROWS or len(columns) > _MOST_COLUMNS
        self._empty = Grid("", rows[:_MOST_ROWS], columns[:_MOST_COLUMNS], {})

    def is_drawn(self, visit: Visit) -> bool:
        return visit.point[0] in self._empty.rows and visit.point[1] in self._empty.columns

    def order(self) -> Grid:
        counts = Counter(each.point for each in self.visits)
        shown = list(filter(self.is_drawn, self.visits))
        steps = {time: n for n, time in enumerate(sorted({each.time for each in self.visits}))}
        last, cells = max([1, *[steps[each.time] for each in shown]]), {}
        for each in reversed(shown):
            step, is_repeated = steps[each.time], counts[each.point] > 1
            colour = f"hsl({235 - 190 * step / last:.0f} 75% {80 - 12 * step / last:.0f}%)"
            text, number = "*" * is_repeated + str(step), str(step) * (step < 1000)
            cells[each.point] = Cell(colour, text, number, each.task, is_repeated)
        caption = f"{self._name}: {_count(len(counts), self._unit)}"
        again = len(self.visits) - len(counts)
        return replace(
            self._empty, caption=caption + f", and {again:,} again" * bool(again), cells=cells
        )

    def during(self, chosen: Iteration) -> Grid | None:
        """What one iteration stores, and what those before it in the same task have."""
        own = [at for at, each in enumerate(self.visits) if each.iteration[: len(chosen)] == chosen]
        if not own:
            return None
        now = {self.visits[at].point: _NOW for at in own}
        first = self.visits[own[0]]
        task = set(first.task) & set(chosen)
        earlier = [each for each in self.visits if each.time < first.time and task <= {*each.task}]
        cells = {each.point: _EARLIER for each in earlier} | now
        return replace(
            self._empty, caption=f"{self._name}: {_count(len(now), self._unit)}", cells=cells
        )


def _order(grids: list[Grid]) -> _Section:
    """Its key explains only the marks that the grids have."""
    shared = "Lanes and threads share a step."
    key, text_key = f"A number is the step at which an element is stored. {shared}", shared
    if any(len({cell.group for cell in grid.cells.values()}) > 1 for grid in grids):
        key += " Blue lines part the tasks that run in parallel."
    if any(cell.is_dotted for grid in grids for cell in grid.cells.values()):
        key += " A red corner marks what is computed again."
        text_key += " A * marks what is computed again."
    return _Section("The order of the stores", grids, key, text_key)


def _tile(counter: Expr, planes: Mapping[str, _Plane]) -> _Section | None:
    """A typical iteration of the loop over `counter`, from the middle of the picture."""
    work: dict[Iteration, Counter[str]] = defaultdict(Counter)
    hidden = set()
    for name, plane in planes.items():
        for visit in plane.visits:
            loops = [variable for variable, _ in visit.iteration]
            if counter in loops:
                work[tile := visit.iteration[: loops.index(counter) + 1]][name] += 1
                hidden.update([] if plane.is_drawn(visit) else [tile])
    if not work:
        return None
    amounts = {
        tile: tuple(work[tile].items()) for tile in [t for t in work if t not in hidden] or work
    }
    most = max(map(len, amounts.values()))
    usual = statistics.mode(each for each in amounts.values() if len(each) == most)
    typical = [tile for tile, amount in amounts.items() if amount == usual]
    chosen = typical[len(typical) // 2]
    where = ", ".join(f"{label(variable.attr)} = {n}" for variable, n in chosen)
    grids = [grid for plane in planes.values() if (grid := plane.during(chosen))]
    key = "Orange is computed in this iteration, and blue earlier in the same task."
    return _Section(f"One tile: {where}", grids, key, "# is computed in it, and - earlier.")


def _remarks(plan: Plan, walk: Walk, planes: Mapping[str, _Plane]) -> Iterator[str]:
    groups = {
        "Inlined into their readers": [
            n for n, p in plan.stages.items() if p.mode == "substituted"
        ],
        "Data decides where these store": sorted(walk.undecided),
        "Not drawn": [n for n in walk.visits if n not in planes],
    }
    for remark, names in groups.items():
        if names:
            yield f"{remark}: {shortened(', '.join(names), 200)}."
    if walk.is_cut_short or any(each.is_cropped for each in planes.values()):
        yield f"This is only a part. Pass arrays of at most {_MOST_ROWS} by {_MOST_COLUMNS}."
    elif not walk.visits and not walk.undecided:
        yield "Nothing is stored for these sizes."


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"
