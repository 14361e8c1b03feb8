"""Choose a stage's core. Lanes are tried along each loop, and each is given its best tile."""

import math
from dataclasses import replace
from itertools import pairwise

from vecdsl.analysis.estimates import Ends
from vecdsl.autoschedule.boxes import Box, length
from vecdsl.autoschedule.cpu.cores import Core, Layouts
from vecdsl.autoschedule.cpu.maps import MapProposer
from vecdsl.autoschedule.cpu.proposing import FEW_TERMS, MOST_AT_ONCE, MOST_COPIED_COST, MOST_ROWS
from vecdsl.autoschedule.cpu.reaches import Reacher, always_runs_on, natural_axis, runs_on
from vecdsl.autoschedule.cpu.registers import TileProposer
from vecdsl.autoschedule.cpu.steered import steered_cores
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.traits import advancing, drops_points, has_even_ranges
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Func, Scatter, Stage, is_open_ended
from vecdsl.schedule.plan import is_map
from vecdsl.schedule.widths import MOST_LANES
from vecdsl.target import Machine

# Beside this few operations, a scatter's counting shows, and most of all in a bare count.
_CHEAP_UPDATE, _COUNTING = 12, 3
# The rows of a recurrence that scalar code interleaves.
_MOST_CHAINS = 4
# What it takes to store a vector of a temporary across its rows.
_TURNED_STORE = 4
# More rows read more places at once, and an unusual choice needs a clear gain.
_DOUBT_PER_ROW, _DOUBT_OF_TWO_SIDES, _DOUBT = 0.03, 0.08, 0.1
# Lanes along a batch that may not fill them are doubted much more.
_DOUBT_OF_A_BATCH = 3
# What is saved by taking a row from the second cache once for several windows.
_SHARED_ROWS = 0.25
# The partial vector at the end of a row this long does not matter.
_LONG_ROW, _STEPS_PER_CORE = 1024, 4
_FEW_VECTORS = 4
# What is lost when values go to the stack and back.
_SPILLING = 0.5


def cores_of(stage: Stage, box: Box, model: Model[Machine], layouts: Layouts) -> list[Core]:
    """One for each choice of lanes, the best first."""
    found = _by_themselves(stage, box, model, layouts)
    if model.steering or not found[0].burden:
        return found
    # A reduction that has to be turned may lose its register tile, which costs more than stores.
    best, least = found[0], math.inf
    for core in found:
        if core.time + core.burden < least:
            toll = _share(stage, box, model) * _toll_on_reductions(stage, core, model, layouts)
            if (time := core.time + max(core.burden, toll)) < least:
                best, least = core, time
    return [best, *[core for core in found if core is not best]]


def _toll_on_reductions(stage: Stage, core: Core, model: Model[Machine], layouts: Layouts) -> float:
    """How much longer those that `stage` reads take in the layouts that `core` wishes for."""
    toll = 0.0
    for name, axis in core.wishes.items():
        source, natural = model.stages[name], natural_axis(name, model)
        if source is not stage and source.ranges and axis != natural:
            for each, sign in (axis, 1), (natural, -1):
                own = _by_themselves(source, model.whole(source), model, {**layouts, name: each})
                toll += sign * (own[0].time + own[0].burden)
    return toll


def _share(stage: Stage, box: Box, model: Model[Machine]) -> float:
    """How much of a stage's elements lie in `box`."""
    count = model.evaluations(stage, box, False)
    return count / model.evaluations(stage, model.whole(stage), False)


def _by_themselves(stage: Stage, box: Box, model: Model[Machine], layouts: Layouts) -> list[Core]:
    names = dict.fromkeys([stage.name, *[read.source for read in model.reads_by[stage.name]]])
    own = tuple((name, layouts[name]) for name in names if name in layouts)
    return model.remembered(_cores, stage.name, tuple(box.items()), own)


def _cores(
    model: Model[Machine],
    name: str,
    box: tuple[tuple[Expr, Ends], ...],
    layouts: tuple[tuple[str, int], ...],
) -> list[Core]:
    return _Chooser(model.stages[name], dict(box), model, dict(layouts)).cores()


def is_one_row(core: Core, stage: Stage, model: Model[Machine]) -> bool:
    """Whether lanes run on through rows of run-time length, which are fused before they are cut."""
    return bool(core.flat and core.vector and not model.is_fixed(stage, core.vector))


def core_of(stage: Stage, box: Box, model: Model[Machine], layouts: Layouts) -> Core:
    return cores_of(stage, box, model, layouts)[0]


class _Chooser:
    def __init__(
        self, stage: Stage, box: Box, model: Model[Machine], layouts: Layouts, pools: bool = False
    ) -> None:
        self._stage, self._box, self._model, self._layouts = stage, box, model, layouts
        self._own = (TileProposer if stage.ranges else MapProposer)(stage, box, model, pools)

    def cores(self) -> list[Core]:
        own, scalar = self._own, self._scalar()
        found = [
            replace(
                scalar, time=scalar.time + own.timer.rereading(scalar) + own.timer.waiting(scalar)
            )
        ]
        long, terms = ([*filter(own.is_long, each)] for each in (own.axes, own.ranges))
        laid = self._layouts.get(self._stage.name)
        usual = [var for var in long if laid is not None and var is self._stage.axes[laid].var]
        usual = usual or long[-1:]
        of_terms = self
        if own.timer.narrow:
            of_terms = _Chooser(self._stage, self._box, self._model, self._layouts, pools=True)
        for var in reversed([*long, *self._orderless(terms)]):
            doubt = 0 if var in (*usual, *own.ranges) else _DOUBT
            doubt += _DOUBT_OF_A_BATCH * self._is_short_batch(var, long)
            chooser = of_terms if var in own.ranges else self
            found.append(chooser._best(Core(var, chooser._own.native), doubt))
        if flat := of_terms._flat(terms if own.ranges else long):
            is_safer = self._stage.name in self._model.outputs
            is_safer |= is_one_row(flat, self._stage, self._model)
            found.append(of_terms._best(flat, -_DOUBT * is_safer))
        if planes := self._flat_results(long):
            found.append(self._best(planes, 0))
        if len(long) > 1 and self._is_short(long[-1]) and not (flat and not self._own.ranges):
            count = self._own.length(long[-1])
            lanes = self._own.native // math.gcd(self._own.native, count)
            # Fewer rows would make no whole vectors, and each lane would divide to find its place.
            if own.length(long[-2]) >= lanes or not own.is_fixed(long[-2]):
                found.append(self._best(Core(long[-2], lanes, short={long[-1]: count}), _DOUBT))
        found.sort(key=lambda core: core.time + core.burden)
        if self._model.steering:
            return steered_cores(found, self._stage, self._box, self._model, self._own.native)
        return found

    def _is_short_batch(self, var: Expr, axes: list[Expr]) -> bool:
        """Whether `var` counts large items of a known shape, and so may not fill one vector."""
        is_batch = len(axes) > 1 and var is axes[0] and all(map(self._own.is_fixed, axes[1:]))
        return is_batch and not advancing(self._stage) and self._model.may_be_few(self._stage, var)

    def _orderless(self, ranges: list[Expr]) -> list[Expr]:
        """Those that can have lanes. The last writer must win, since the gradient goes to it."""
        if not isinstance(self._stage, Scatter):
            return ranges if self._own.reduces else []
        return ranges[-1:] if any(w.combiner == "set" for w in self._stage.writes) else ranges

    def _scalar(self) -> Core:
        stage, plain = self._stage, Core(unrolled=self._updates(), time=self._own.timer.scalar())
        if isinstance(stage, Scatter) and not plain.unrolled:
            corners = next(filter(None, map(self._own.corners, self._own.ranges)), {})
            return Core(unrolled=corners, time=self._own.timer.scalar(corners=corners))
        return self._rows_by_turns(plain) if advancing(stage) else plain

    def _rows_by_turns(self, plain: Core) -> Core:
        """The steps along one row of a recurrence wait for each other. A few terms are unrolled."""
        own, model, free = self._own, self._model, self._model.independent(self._stage)
        is_short = own.reduces and own.terms <= FEW_TERMS and all(map(own.is_fixed, own.ranges))
        bulk = own.bulk(False) + (own.terms * own.bulk(True) if own.ranges else 0)
        if not free or (own.ranges and not is_short) or bulk * _MOST_CHAINS > MOST_COPIED_COST / 4:
            return plain
        is_whole = self._box == model.whole(self._stage)
        parts = model.target.cores if is_whole and len(free) == 1 else 1
        rows = min(max(own.length(free[-1]) // parts, 1), _MOST_CHAINS)
        if own.ranges:
            copies = {free[-1]: rows, **{var: own.length(var) for var in own.ranges}}
            return replace(plain, unrolled={var: n for var, n in copies.items() if n > 1})
        time = own.timer.scalar(rows)
        return Core(unrolled={free[-1]: rows}, time=time) if time < plain.time else plain

    def _flat(self, variables: list[Expr]) -> Core | None:
        """Lanes that run on from one row into the next, if rows would leave some empty."""
        stage, model = self._stage, self._model
        is_plain = isinstance(stage, Func) and not stage.order and not is_open_ended(stage)
        if len(variables) < 2 or not is_plain or (self._own.ranges and not self._own.reduces):
            return None
        *outer, last = variables
        timer = self._own.timer
        reads = timer.hot if last in self._own.ranges else [*timer.hot, *timer.cold]
        if not self._own.is_fixed(last):
            return self._flat_at_any_size(variables, reads)
        flat, row = dict[Expr, int](), 1
        for inner, var in zip([last, *reversed(outer)], reversed(outer), strict=False):
            row *= self._own.length(inner)
            joins = self._own.is_whole(inner) and all(
                runs_on(r, var, inner, model, self._layouts) for r in reads
            )
            # Each lane would have to divide to find its own indices.
            joins &= row < 2 * self._own.native or model.operands[stage.name].isdisjoint(
                (var, inner)
            )
            step = self._own.native // math.gcd(row, self._own.native)
            # Tiles take `step` whole rows at a time, so a few long rows would leave cores idle.
            is_few = self._own.length(var) < _STEPS_PER_CORE * model.target.cores * step
            if not joins or step == 1 or (is_few and row >= _LONG_ROW):
                break
            flat = {var: step, **dict.fromkeys(flat, 1)}
        return Core(last, self._own.native, flat=flat) if flat else None

    def _flat_results(self, axes: list[Expr]) -> Core | None:
        """The same for a reduction's elements. Its longer rows are better cut into tiles."""
        own = self._own
        if not (axes and own.ranges and has_even_ranges(self._stage) and own.is_fixed(axes[-1])):
            return None
        return self._flat(axes) if own.length(axes[-1]) < _FEW_VECTORS * own.native else None

    def _flat_at_any_size(self, variables: list[Expr], reads: list[Read]) -> Core | None:
        """Rows whose length is only guessed may well be short."""
        own, model, stage, flat = self._own, self._model, self._stage, dict[Expr, int]()
        for inner, var in pairwise(reversed(variables)):
            is_whole = all(self._box[each] == model.whole(stage)[each] for each in (var, inner))
            if not is_whole or not model.operands[stage.name].isdisjoint((var, inner)):
                break
            if not all(always_runs_on(read, var, inner, model) for read in reads):
                break
            flat = {var: 1, **flat}
        return Core(variables[-1], own.native, flat=flat) if flat else None

    def _best(self, plain: Core, doubt: float) -> Core:
        timer, model, name = self._own.timer, self._model, self._stage.name
        assert plain.vector is not None
        reads = [*timer.hot, *timer.cold]
        reacher = Reacher(model, self._layouts, plain.vector, self._own.native, plain.short, reads)
        timed = [(self._time(each, reacher), each) for each in self._own.candidates(plain, reacher)]
        time, core = min(timed, key=lambda each: each[0])
        wishes = {
            source: axis for source, axis in reacher.wishes.items() if source not in core.packed
        }
        burden = sum(
            self._turning(source) / (3 if source == name else 1)
            for source, axis in wishes.items()
            if axis != natural_axis(source, model)
        )
        doubt /= 3 if core.is_contraction else 1
        rough, core = core, self._own.finished(core, reacher)
        if core.unrolled.keys() - rough.unrolled.keys() - {*self._own.ranges}:
            time = min(time, self._time(core, reacher))
        return replace(core, time=time * (1 + doubt), wishes=wishes, burden=burden)

    def _time(self, core: Core, reacher: Reacher) -> float:
        timer = self._own.timer
        time = core.time + timer.vectors(core, self._own.native, reacher) + timer.rereading(core)
        time += timer.striping(core, reacher) + timer.waiting(core)
        rows = {var: n for var, n in core.unrolled.items() if var not in self._own.ranges}
        if (
            self._own.ranges
            and rows
            and not core.is_contraction
            and not timer.takes_short_rows(core, reacher)
        ):
            time *= 1 + _DOUBT_PER_ROW * min(math.prod(rows.values()), MOST_ROWS)
            time *= 1 - _SHARED_ROWS * self._shares_rows(core)
        elif core.is_contraction and rows.keys() & {*self._own.axes[:-2]}:
            time *= 1 + _DOUBT_PER_ROW * (
                len(self._own.axes) - 2 - self._own.axes.index(next(iter(rows)))
            )
        time *= 1 + _DOUBT_OF_TWO_SIDES * (core.is_contraction and len(rows) > 1)
        time *= 1 + _SPILLING * self._spills(core)
        is_odd = (core.lanes // self._own.native).bit_count() > 1
        return time * (1 + _DOUBT_PER_ROW * is_odd)

    def _spills(self, core: Core) -> bool:
        """Whether a register tile leaves no room for the terms that are turned for it."""
        terms = core.copies(self._own.ranges)
        rows = math.prod(core.unrolled.values()) // terms
        held = (rows * self._own.state_registers + terms) * core.lanes / self._own.native
        return core.is_contraction and terms > 1 and held > self._model.target.vector_registers

    def _shares_rows(self, core: Core) -> bool:
        """Whether the copies' windows overlap along an axis that the next pass does not move on."""
        outer = [var for var in self._own.axes if var is not core.vector][:-1]
        rows, terms = (core.unrolled.keys() & {*each} for each in (outer, self._own.ranges))
        indices = [index for read in self._own.timer.hot for index in read.indices]
        return any(index.variables & rows and index.variables & terms for index in indices)

    def _turning(self, source: str) -> float:
        model = self._model
        share = _share(self._stage, self._box, model)
        return _TURNED_STORE * share * math.prod(map(length, model.ends(source))) / self._own.native

    def _updates(self) -> dict[Expr, int]:
        """Counting and branching would take as long as a scatter's cheap update, or a look-up."""
        stage = self._stage
        if not is_map(stage) and not isinstance(stage, Scatter):
            return {}
        loops = self._own.axes if is_map(stage) else self._own.ranges
        # The points that are dropped wait for each other, unless each copy has a spare element.
        most = _CHEAP_UPDATE * (3 if drops_points(stage) else 1)
        cost = self._model.cost(stage.name, bool(self._own.ranges))
        if cost > most or not loops or self._own.length(loops[-1]) < FEW_TERMS:
            return {}
        is_a_count = isinstance(stage, Scatter) and cost <= _COUNTING and len(loops) == 1
        is_a_count &= self._own.length(loops[-1]) >= _LONG_ROW
        return {loops[-1]: FEW_TERMS if is_a_count else MOST_AT_ONCE}

    def _is_short(self, var: Expr) -> bool:
        """Whether a last axis would leave lanes empty, and can be fused with the one before."""
        count, stage = self._own.length(var), self._stage
        is_whole = self._own.is_whole(var)
        is_plain = isinstance(stage, Func) and not stage.order and not is_open_ended(stage)
        fits = count % self._own.native and math.lcm(count, self._own.native) <= MOST_LANES
        has_edges = any(read.is_guarded for read in self._own.timer.reads)
        return bool(
            is_whole and is_plain and fits and count < (1 if has_edges else 3) * self._own.native
        )
