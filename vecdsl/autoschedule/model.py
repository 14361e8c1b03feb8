"""What the automatic schedule knows of an algorithm: guessed sizes, costs, and who reads what."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from vecdsl.analysis import sites
from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.analysis.dependences import dependences, free_axes
from vecdsl.analysis.estimates import UNKNOWN_DATA, Ends, guess, spread
from vecdsl.analysis.scope import Scope
from vecdsl.analysis.sites import Span
from vecdsl.autoschedule.boxes import Box, element_bytes, hull, length, middle
from vecdsl.autoschedule.sizes import assumed
from vecdsl.autoschedule.steering import S, Steering
from vecdsl.autoschedule.traits import (
    advancing,
    computed_with,
    cost,
    costs_by_variables,
    has_function,
    is_shifted,
    pieces_of,
)
from vecdsl.forking import cached_property
from vecdsl.lang.build import sub, substitute
from vecdsl.lang.dtypes import DType, is_float
from vecdsl.lang.expr import TRUE, Expr, accesses, indices_of, walk
from vecdsl.lang.sizes import stand_ins
from vecdsl.lang.stages import Func, Range, Scatter, Stage
from vecdsl.lower import arguments
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.variant import DENSE, Variant
from vecdsl.schedule.plan import is_map
from vecdsl.target import Machine, Target

R = TypeVar("R")
T_co = TypeVar("T_co", bound=Target, covariant=True)

# A longer axis that chooses between reads is no stack's.
_MOST_PIECES = 16
# In cycles: a batch of items with this much work each may well have only a few.
_LARGE_ITEM = 20_000
# A remainder of what moves faster than this wraps around within most vectors.
_LONGEST_WRAPPED_STEP = 4


@dataclass(frozen=True)
class Read:
    """`host` reads `source`, perhaps through inlined stages. `indices` use the host's variables.

    If it `is_guarded`, `in_guard` has those of them that the guard uses.
    """

    host: str
    source: str
    indices: tuple[Expr, ...]
    in_terms: bool
    is_guarded: bool
    in_guard: frozenset[Expr] = frozenset()

    @cached_property
    def variables(self) -> frozenset[Expr]:
        return frozenset().union(*[index.variables for index in self.indices])


class Model(Generic[T_co]):
    """Stages are entered readers first, each with `keep` or with `inline`."""

    def __init__(
        self, safe: SafeAlgorithm, variant: Variant, target: T_co, steering: Steering | None = None
    ) -> None:
        self.safe, self.variant, self.target, self.steering = safe, variant, target, steering
        self.stages = safe.algorithm.by_name
        self.positions = {name: at for at, name in enumerate(self.stages)}
        self.sizes = assumed(safe.algorithm, variant)
        self.reads_of: dict[str, dict[Read, None]] = defaultdict(dict)
        self.reads_by: dict[str, dict[Read, None]] = defaultdict(dict)
        self.inlined: set[str] = set()
        # For each stage that has loops of its own at every read, the number of those.
        self.per_read: dict[str, int] = {}
        # For a read in one piece of a stack, the axis that chooses the piece.
        self.choosers: dict[Read, Expr] = {}
        # Those that several pieces have in common, and the stacks in which one has been inlined.
        self.shared: set[Read] = set()
        self.unrolling: set[str] = set()
        # For a stack, what more an element costs if its lanes must compute all the pieces.
        self.unchosen: dict[tuple[str, Expr], float] = defaultdict(float)
        # The variables that a stage computes with, other than in the indices of its reads.
        self.operands: dict[str, set[Expr]] = defaultdict(set)
        # The stages whose terms go through a function, such as `exp`, and those whose results do.
        self.with_functions: set[str] = set()
        self.maps_with_functions: set[str] = set()
        self._costs: dict[tuple[str, bool], float] = defaultdict(float)
        self._boxes: dict[str, list[Ends]] = {}
        self._independent: dict[str, list[Expr]] = {}
        self._remembered: dict[Hashable, Any] = {}
        self.outputs = {each.stage for each in safe.algorithm.outputs}
        self._layouts = {**variant.inputs}
        for at, output in enumerate(safe.algorithm.outputs):
            self._layouts[output.stage] = variant.outputs.get(at, DENSE)
        self._arrays = {a.buffer[0]: a.dtype for a in arguments.inputs(safe.algorithm, variant)}

    def remembered(self, function: Callable[..., R], *arguments: Hashable) -> R:
        """`function(self, *arguments)`, worked out once."""
        key = function, *arguments
        if key not in self._remembered:
            self._remembered[key] = function(self, *arguments)
        return self._remembered[key]  # type: ignore[no-any-return]

    def pick(self, stage: Stage, choice: str, options: Sequence[S]) -> S | None:
        """What a tuner has set for a choice, if anything. The plainest option comes first."""
        return self.steering.pick(stage.name, choice, options) if self.steering else None

    def unless_set(self, stage: Stage, choice: str, options: Sequence[S], usual: S) -> S:
        picked = self.pick(stage, choice, options)
        return usual if picked is None else picked

    def keep(self, stage: Stage) -> None:
        outside = (*sites.results(stage), *sites.header(stage))
        pieces = pieces_of(stage)
        if has_function(sites.terms(stage)):
            self.with_functions.add(stage.name)
        if has_function(sites.results(stage)):
            self.maps_with_functions.add(stage.name)
        for roots, in_terms in ((outside, False), (sites.terms(stage), True)):
            self._costs[stage.name, in_terms] += cost(roots)
            self.operands[stage.name] |= computed_with(roots)
            for access in accesses(roots):
                source, indices, guard = access.attr[0], indices_of(access), access.args[0]
                read = Read(
                    stage.name, source, indices, in_terms, guard is not TRUE, guard.variables
                )
                self._add(read, pieces.get(access))

    def inline(self, stage: Stage) -> None:
        own, loads = cost(sites.results(stage)), accesses(sites.results(stage))
        reads = self.reads_of.pop(stage.name, {})
        self.inlined.add(stage.name)
        pieces, operands = pieces_of(stage), computed_with(sites.results(stage))
        if has_function(sites.results(stage)):
            self.with_functions.update(read.host for read in reads if read.in_terms)
            self.maps_with_functions.update(read.host for read in reads if not read.in_terms)
        for read in reads:
            del self.reads_by[read.host][read]
            self._costs[read.host, read.in_terms] += (own - 1) * self.share(read)
            if chooser := self.choosers.get(read):
                self.unchosen[read.host, chooser] += (own - 1) * (1 - self.share(read))
                if read in self.shared and own > 1:
                    self.unrolling.add(read.host)
            point = dict(zip([axis.var for axis in stage.axes], read.indices, strict=True))
            self.operands[read.host] |= {v for own in operands for v in point[own].variables}
            for access in loads:
                indices = tuple(
                    self.moved(read.host, read.in_terms, index, point)
                    for index in indices_of(access)
                )
                is_guarded = read.is_guarded or access.args[0] is not TRUE
                used = read.in_guard.union(*[point[v].variables for v in access.args[0].variables])
                new = Read(read.host, access.attr[0], indices, read.in_terms, is_guarded, used)
                self._add(new, chooser or (point.get(pieces[access]) if access in pieces else None))
                if read in self.shared:
                    self.shared.add(new)

    def moved(self, host: str, in_terms: bool, index: Expr, point: Mapping[Expr, Expr]) -> Expr:
        """`index` at `point`. A window's reads have few different indices along each axis."""
        used = tuple(each for each in point.items() if each[0] in index.variables)
        return self.remembered(Model._within, host, in_terms, index, used)

    def share(self, read: Read) -> float:
        """Of its host's elements, those for which a read counts."""
        chooser = self.choosers.get(read)
        return 1 / length(self.whole(self.stages[read.host])[chooser]) if chooser else 1

    def cost(self, name: str, in_terms: bool) -> float:
        """Of one element's results, or of one term."""
        return self._costs[name, in_terms] + 1

    def common_cost(self, name: str, along: Iterable[Expr], within: Expr | None = None) -> float:
        """Of a map's or a term's own arithmetic, what does not move `along`, but with `within`."""
        parts = self.remembered(_arithmetic, name)
        moving = [used for used in parts if within is None or within in used]
        return sum(parts[used] for used in moving if used.isdisjoint(along))

    def ends(self, name: str) -> list[Ends]:
        """The first and last index along each axis of an array or a stage."""
        if name not in self._boxes:
            found: list[Ends] = []
            for span in self.safe.domains[name].spans:
                start, stop = 0, UNKNOWN_DATA
                if span.start and span.stop:
                    start, stop = (guess(end, self.sizes) for end in (span.start, span.stop))
                found.append((start, max(stop - 1, start)))
            self._boxes[name] = found
        return self._boxes[name]

    @property
    def kept(self) -> list[Stage]:
        """The stages entered with `keep` that read anything, producers first."""
        return [stage for name, stage in self.stages.items() if self.reads_by[name]]

    @property
    def inputs(self) -> Iterable[str]:
        """The arrays that a call is given, and its constants."""
        return map(str, self._arrays)

    def dtype(self, name: str) -> DType:
        return self.stages[name].dtypes[0] if name in self.stages else self._arrays[name]

    def element_bytes(self, name: str) -> int:
        """Of all the components together."""
        dtypes = self.stages[name].dtypes if name in self.stages else [self._arrays[name]]
        return sum(dtype.itemsize for dtype in dtypes)

    def distance(self, a: Expr, b: Expr, box: Box) -> int:
        """Between two indices, at the middle of `box`."""
        return guess(sub(a, b), {**self.sizes, **middle(box)})

    def is_known(self, name: str) -> bool:
        """Whether the size of an array or a stage is no guess."""
        ends = [end for span in self.safe.domains[name].spans for end in (span.start, span.stop)]
        return all(end is not None and end.op == "const" for end in ends)

    def is_fixed(self, stage: Stage, var: Expr) -> bool:
        """Whether the length of the loop over `var` is known, and is no guess."""
        return self.remembered(Model._is_fixed, stage.name, var)

    def _is_fixed(self, name: str, var: Expr) -> bool:
        span = self.span(name, var)
        if span.start is None or span.stop is None or span.start.reads or span.stop.reads:
            return False
        return self._canonical(sub(span.stop, span.start)).op == "const"

    def may_be_few(self, stage: Stage, var: Expr, others: Iterable[str] = ()) -> bool:
        """Whether `var` counts items that are large with the `others`' work, and is a guess."""
        work = self.total_work([stage.name, *others])
        return not self.is_fixed(stage, var) and work >= _LARGE_ITEM * length(
            self.whole(stage)[var]
        )

    def span(self, name: str, var: Expr) -> Span:
        """Of a stage's axis or range."""
        stage = self.stages[name]
        axes = zip([axis.var for axis in stage.axes], self.safe.domains[name].spans, strict=True)
        return {**dict(axes), **{r.var: Span(r.start, r.stop) for r in stage.ranges}}[var]

    def is_dense(self, name: str) -> bool:
        """Whether it is an argument or an output, and is C-contiguous."""
        is_given = name not in self.stages or name in self.outputs
        return is_given and self._layouts.get(name, DENSE).dense

    def independent(self, stage: Stage) -> list[Expr]:
        """The axes along which a part of the stage can be computed without the rest."""
        if stage.name not in self._independent:
            axes: Sequence[int] = range(len(stage.indices))
            if isinstance(stage, Func) and stage.order:
                axes = free_axes(stage, dependences(stage, self.safe))
            self._independent[stage.name] = [stage.axes[axis].var for axis in axes]
        return self._independent[stage.name]

    def ahead_of_steps(self, recurrence: Stage) -> list[Expr]:
        """Its independent axes that come before all those along which it advances."""
        axes = [axis.var for axis in recurrence.axes]
        first = min(map(axes.index, advancing(recurrence)))
        return [var for var in self.independent(recurrence) if axes.index(var) < first]

    def whole(self, stage: Stage) -> Box:
        return self.remembered(Model._whole, stage.name)

    def _whole(self, name: str) -> Box:
        stage = self.stages[name]
        return self.with_ranges(
            stage, dict(zip([a.var for a in stage.axes], self.ends(stage.name), strict=True))
        )

    def one_step(self, stage: Stage) -> Box:
        """A stage in a recurrence's body is computed once for each step."""
        box = dict(self.whole(stage))
        for var in [stage.axes[axis].var for step in stage.step for axis in step.axes]:
            box[var] = (sum(box[var]) // 2,) * 2
        return self.with_ranges(stage, box)

    def with_ranges(self, stage: Stage, box: Box) -> Box:
        """`box` and the stage's ranges, as they are at its middle."""
        known = {**self.sizes, **middle(box)}
        ranges = {}
        for each in stage.ranges:
            start = 0 if each.start.reads else guess(each.start, known)
            count = self._segment(stage, each) if each.start.reads and each.stop.reads else None
            count = count or max(guess(sub(each.stop, each.start), known), 1)
            ranges[each.var] = start, start + count - 1
        return {**box, **ranges}

    def _segment(self, stage: Stage, own: Range) -> int | None:
        """The mean length, if a range runs from one boundary to the next through a known array."""
        starts, stops = ([e.attr for e in accesses([end])] for end in (own.start, own.stop))
        moving = [
            n
            for a, n in zip(stage.axes, self.ends(stage.name), strict=True)
            if a.var in own.start.variables
        ]
        for read in accesses(sites.terms(stage)) if starts[0] == stops[0] else ():
            name, indices = read.attr[0], indices_of(read)
            if own.var in indices and self.is_known(name) and self.is_known(stage.name):
                total = length(self.ends(name)[indices.index(own.var)])
                return math.ceil(total / math.prod(map(length, moving)))
        return None

    def footprint(self, read: Read, box: Box) -> list[Ends]:
        """What `read` covers of its source, while its host's variables range over `box`.

        A piece of a concatenation may lie beside `box`, which then stands for one that meets it.
        """
        found = []
        for index, (first, last) in zip(read.indices, self.ends(read.source), strict=True):
            low, high = spread(index, self.sizes, box)
            if any(is_shifted(index, var) for var in read.in_guard):
                shift = max(first - low, min(last - high, 0))
                low, high = low + shift, high + shift
            found.append((min(max(low, first), last), max(min(high, last), first)))
        return found

    def bytes_read(self, read: Read, box: Box) -> int:
        """An index from data covers a row, a cache line or a stretch for each of its values."""
        lengths = list(map(length, self.footprint(read, box)))
        size = self.element_bytes(read.source)
        for at, index in enumerate(read.indices):
            if index.reads:
                shifts = dict.fromkeys(accesses([index]), (0.0, 0.0))
                low, high = spread(index, self.sizes, {**box, **shifts})
                if not computed_with((index,)):
                    low, high = 1, max(CACHE_LINE // size, 1) if index is read.indices[-1] else 1
                own = {var for each in shifts for var in each.variables}
                moving = self.moving_with(read.host, own) & box.keys()
                most = (high - low + 1) * math.prod(length(box[var]) for var in moving)
                lengths[at] = int(min(lengths[at], most))
        return size * math.prod(lengths)

    def moving_with(self, name: str, variables: Set[Expr]) -> set[Expr]:
        """`variables`, and the axes of the stage along which data moves the ranges among them."""
        starts = [r.start for r in self.stages[name].ranges if r.var in variables and r.start.reads]
        return {*variables, *[var for start in starts for var in start.variables]}

    def evaluations(self, stage: Stage, box: Box, in_terms: bool) -> int:
        ranges = [each.var for each in stage.ranges if in_terms]
        return math.prod([length(box[var]) for var in (*[a.var for a in stage.indices], *ranges)])

    def work(self, stage: Stage, box: Box) -> float:
        """Roughly the cycles that `box` of a stage takes."""
        parts = (False, True) if stage.ranges else (False,)
        total = sum(
            self.cost(stage.name, part) * self.evaluations(stage, box, part) for part in parts
        )
        # A narrow result, such as a comparison's, takes as many vectors as its operands.
        reads = self.reads_by.get(stage.name, ()) if isinstance(self.target, Machine) else ()
        widest = max([element_bytes(stage), *[self.dtype(each.source).itemsize for each in reads]])
        return total * widest / self.target.vector_bytes

    def total_work(self, names: Iterable[str]) -> float:
        stages = map(self.stages.__getitem__, names)
        return math.fsum(self.work(stage, self.whole(stage)) for stage in stages)

    def needed(self, name: str, boxes: Mapping[str, Box], resumes: bool = False) -> Box:
        """What the `boxes` of its readers read of a stage. A recurrence is whole, or `resumes`."""
        stage = self.stages[name]
        each = [self.footprint(r, boxes[r.host]) for r in self.reads_of[name] if r.host != name]
        box = dict(self.whole(stage))
        for axis, ends in zip(stage.axes, hull(each), strict=True):
            if resumes or axis.var in self.independent(stage):
                box[axis.var] = ends
        return self.with_ranges(stage, box)

    def stride(self, read: Read, var: Expr, box: Box, unit_axis: int | None = None) -> float:
        """By how many elements `read` moves in memory when `var` moves by one.

        A temporary's `unit_axis` is the one along which it is contiguous, if not its last.
        """
        point, total = {**self.sizes, **middle(box)}, 0.0
        for index, step in self._steps(read, unit_axis):
            if var in index.variables:
                if index.reads and any(var in each.variables for each in accesses([index])):
                    return math.inf
                total += _slope(index, var, point) * step
        return abs(total)

    def places(self, read: Read, var: Expr, count: int, unit_axis: int | None) -> list[int]:
        """Where `read` is in memory, less a constant, for the first `count` values of `var`."""
        point = {**self.sizes, **middle(self.whole(self.stages[read.host]))}
        steps = [(index, n) for index, n in self._steps(read, unit_axis) if var in index.variables]
        return [sum(guess(i, {**point, var: at}) * n for i, n in steps) for at in range(count)]

    def _steps(self, read: Read, unit_axis: int | None) -> Iterator[tuple[Expr, int]]:
        """Each index, with the elements by which one step of it moves."""
        layout, step = self._layouts.get(read.source, DENSE), 1
        for axis in sorted(range(len(read.indices)), key=lambda at: (at != unit_axis, -at)):
            strided = 1 if axis == layout.unit_axis else 1 << 20
            yield read.indices[axis], step if layout.dense else strided
            step *= length(self.ends(read.source)[axis])

    def stride_in(self, read: Read, var: Expr, unit_axis: int | None) -> float:
        """The same, in the middle of the read's host."""
        return (
            self.remembered(Model._stride_in, read, var, unit_axis) if var in read.variables else 0
        )

    def _stride_in(self, read: Read, var: Expr, unit_axis: int | None) -> float:
        return self.stride(read, var, self.whole(self.stages[read.host]), unit_axis)

    def slope(self, read: Read, index: Expr, var: Expr) -> float:
        """How far one of the indices of `read` moves when `var` moves by one."""
        point = {**self.sizes, **middle(self.whole(self.stages[read.host]))}
        return abs(_slope(index, var, point))

    def unit_axis(self, name: str, chosen: int | None) -> int:
        """Along which an array or a stage is contiguous. A temporary's may have been `chosen`."""
        known = self._layouts.get(name, DENSE).unit_axis
        long = [at for at, ends in enumerate(self.ends(name)) if length(ends) > 1]
        return next(
            at for at in (known, chosen, *long[::-1], 0) if at in long or (at == 0 and not long)
        )

    def size(self, name: str) -> int:
        """Of an array or a stage, in bytes."""
        return self.element_bytes(name) * math.prod(map(length, self.ends(name)))

    def _add(self, read: Read, chooser: Expr | None) -> None:
        host = self.stages[read.host]
        is_plain = is_map(host) or isinstance(host, Scatter)
        if read in self.reads_by[read.host]:
            # Several pieces need it. Those along a last axis are unrolled, and share it.
            is_last = is_map(host) and bool(host.axes) and chooser is host.axes[-1].var
            if is_last and self.choosers.get(read) is chooser:
                self.shared.add(read)
            else:
                self.choosers.pop(read, None)
        elif chooser and isinstance(self.target, Machine) and is_plain:
            is_axis = chooser in self.whole(host) and self.is_fixed(host, chooser)
            if is_axis and length(self.whole(host)[chooser]) <= _MOST_PIECES:
                self.choosers[read] = chooser
        self.reads_of[read.source][read] = self.reads_by[read.host][read] = None

    def _within(
        self, host: str, in_terms: bool, index: Expr, point: Iterable[tuple[Expr, Expr]]
    ) -> Expr:
        """The quotients and remainders of a reshape may go once the host's bounds are known."""
        (index,) = substitute([index], dict(point))
        if index.reads or not any(each.op in ("floordiv", "mod") for each in walk([index])):
            return self._canonical(index)
        return self.remembered(Model._scopes, host)[in_terms].simplify(index)

    def _scopes(self, name: str) -> tuple[Scope, Scope]:
        return sites.scopes(self.stages[name], self.safe.domains[name], self.safe.sizes)

    def _canonical(self, index: Expr) -> Expr:
        return index if index.reads or not index.args else self.safe.sizes.simplify(index)


def _arithmetic(model: Model[Target], name: str) -> Counter[frozenset[Expr]]:
    return costs_by_variables(model.stages[name])


def standing_in(model: Model[Target]) -> Mapping[Expr, Expr]:
    return stand_ins(model.safe.algorithm)


def stepped(model: Model[Target]) -> set[str]:
    """The recurrences that have stages in their bodies, other than inlined ones."""
    return {step.recurrence for stage in model.kept for step in stage.step}


def _slope(index: Expr, var: Expr, point: Mapping[Expr, int]) -> float:
    """Taken at the first of a few steps at which the index moves, so as to see past a clamp."""
    if index is var:
        return 1
    if any(is_float(each.dtype) and var in each.variables for each in walk([index])):
        return math.inf
    if index.reads:
        loads = dict.fromkeys(accesses([index]), (0.0, 0.0))
        here, there = (spread(index, {**point, var: point[var] + n}, loads)[0] for n in (0, 1))
        return there - here if math.isfinite(here - there) else math.inf
    wrapped = [e.args[0] for e in walk([index]) if e.op == "mod" and var in e.variables]
    if any(abs(_slope(each, var, point)) > _LONGEST_WRAPPED_STEP for each in wrapped):
        return math.inf
    here = guess(index, point)
    steps = (guess(index, {**point, var: point[var] + n}) - here for n in (1, -1, 2))
    step = next((step for step in steps if step), 1)
    if abs(step) > 1 and (period := period_in([index], var)) > 1:
        # At the end of a group, `i // n * n` jumps.
        mean = (guess(index, {**point, var: point[var] + period}) - here) / period
        return min(step, mean or 1, key=abs)
    return step


def period_in(indices: Iterable[Expr], var: Expr) -> int:
    """The least common multiple of the constants that they divide `var` by."""
    found = [e.args[1] for e in walk(indices) if e.op in ("floordiv", "mod") and e.args[0] is var]
    return math.lcm(*[each.attr for each in found if each.op == "const"])
