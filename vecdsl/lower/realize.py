"""Put every stage's loops where the plan says, over the region that is read there.

A block is finished from its end to its start. What the rest of a block reads is then known when
its `Site` is reached, and the stages placed there are added one by one, readers first.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from vecdsl.analysis.dependences import dependences, free_axes, resuming_axis
from vecdsl.analysis.scope import Scope
from vecdsl.analysis.sites import Domain
from vecdsl.lang.build import all_of, at_most, conjuncts, less, rebuild, replaced
from vecdsl.lang.expr import ONE, ZERO, Expr, const, evaluate
from vecdsl.lang.stages import Func, Scatter
from vecdsl.lower.folding import steps_to_keep
from vecdsl.lower.inlining import deferred_terms, inlined
from vecdsl.lower.mirrors import unmirrored_if_small
from vecdsl.lower.nests.building import skeleton_of
from vecdsl.lower.nests.counting import Stretch
from vecdsl.lower.nests.deferring import parted
from vecdsl.lower.nests.skeleton import Skeleton, assembled
from vecdsl.lower.prefetching import prefetching
from vecdsl.lower.regions import Need, Region, between, covering, not_empty, whole
from vecdsl.lower.scoping import assuming, declaring, inside
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Break,
    Check,
    Fetch,
    For,
    Free,
    If,
    Let,
    Site,
    Statement,
    Store,
    element,
    own_expressions,
    targets_of,
    variable,
    with_expressions,
)
from vecdsl.lower.storage import Computed, Layout, layout_for, rebased
from vecdsl.lower.windows import Step, Window, slid
from vecdsl.schedule.plan import Plan, Planned
from vecdsl.target import Target


@dataclass(frozen=True)
class _Context:
    """`sites` gives the length that `path` had at each site around here.

    `open` are the stages whose own loops lie around here, with their regions.
    """

    scope: Scope
    path: tuple[Step, ...]
    sites: dict[Expr | None, int]
    open: dict[str, Region]
    own: tuple[str, ...] = ()

    def within(self, scope: Scope, *steps: Step) -> "_Context":
        return replace(self, scope=scope, path=(*self.path, *steps))


@dataclass(frozen=True)
class _Prelude:
    """What must run before a statement, and the elements of stages that this computes."""

    statements: list[Statement] = field(default_factory=list)
    elements: dict[tuple[str, tuple[Expr, ...]], tuple[Expr, ...]] = field(default_factory=dict)


def realized(plan: Plan, machine: Target) -> Block:
    return rebased(unmirrored_if_small(placed(plan, machine), plan), {})


def placed(plan: Plan, machine: Target) -> Block:
    """The loops, in which a stage's elements still have their own indices and not its buffer's."""
    return _Realizer(plan, machine).block((Site(None),), _Context(plan.safe.sizes, (), {}, {}))


class _Realizer:
    def __init__(self, plan: Plan, machine: Target) -> None:
        self._plan, self._machine = plan, machine
        self._inlined = cache(lambda name: inlined(plan, name))
        self._free_axes = cache(self._find_free_axes)
        self._outputs = {(each.stage, each.component) for each in plan.safe.algorithm.outputs}
        kept = [each for each in plan.stages.values() if each.mode != "substituted"]
        self._stepped = {name for each in kept for name in each.recurrences}
        self._needs: dict[str, list[Need]] = defaultdict(list)
        self._computed: dict[str, list[Computed]] = defaultdict(list)
        self._read: list[str] = []
        self._serials = itertools.count()
        self._groups: dict[Expr | None, list[tuple[str, ...]]] = defaultdict(list)
        self._stored: dict[Expr | None, list[str]] = defaultdict(list)
        for group in reversed(plan.groups):
            if plan.stages[group[0]].mode == "stored":
                self._groups[plan.stages[group[0]].compute].append(group)
                for name in group:
                    self._stored[plan.stages[name].store].append(name)

    def block(self, block: Block, context: _Context) -> Block:
        result: list[Statement] = []
        for at, statement in enumerate(block):
            if isinstance(statement, Site):
                return (*result, *self._site(statement.counter, block[at + 1 :], context))
            result += self._statement(statement, context)
            if isinstance(statement, Let):
                context = context.within(declaring(context.scope, statement.var), None)
        return tuple(result)

    def _statement(self, statement: Statement, context: _Context) -> list[Statement]:
        if isinstance(statement, Fetch) and statement.place.attr[0] in self._plan.stages:
            # Its place may lie outside the stage, so nothing is computed for it.
            is_stored = self._plan.stages[statement.place.attr[0]].mode != "per read"
            return [statement] if is_stored and not context.scope.facts.impossible else []
        before = _Prelude()
        roots = own_expressions(statement)
        written = targets_of(statement)

        def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
            new = rebuild(old, args)
            if new.op == old.op == "checked":
                before.statements.append(Check(*args[1:]))
                return args[0]
            if new.op == old.op == "load" and old.attr[0] in self._plan.stages:
                return self._load(new, context, before)
            return new

        indices = [arg for target in written for arg in target.args]
        changed = iter(evaluate([*indices, *roots[len(written) :]], rule))
        targets = [rebuild(target, tuple(next(changed) for _ in target.args)) for target in written]
        statement = with_expressions(statement, [*targets, *changed])
        if isinstance(statement, For):
            leaves = any(isinstance(each, Break) for each in statement.body)
            steps = [None] * (leaves or statement.start.reads or statement.stop.reads)
            inner = context.within(inside(context.scope, statement), *steps, statement)
            statement = replace(statement, body=self.block(statement.body, inner))
        elif isinstance(statement, If):
            condition = statement.condition
            inner = context.within(
                assuming(context.scope, condition), None if condition.reads else condition
            )
            if inner.scope.facts.impossible:
                return before.statements
            statement = If(condition, self.block(statement.then, inner))
        return [*before.statements, statement]

    def _load(self, access: Expr, context: _Context, before: _Prelude) -> Expr:
        name, (wanted, *indices) = access.attr[0], access.args
        if name in context.open:
            return (
                access if name in context.own else self._inside_region(access, context.open[name])
            )
        if self._plan.stages[name].mode == "per read":
            if (name, access.args) not in before.elements:
                found = self._afresh(name, access.args, context, before.statements)
                before.elements[name, access.args] = found
            return before.elements[name, access.args][int(access.attr[1])]
        scope = assuming(context.scope, wanted)
        if scope.facts.impossible:
            return const(0, access.dtype)
        self._needs[name].append(Need(scope, tuple(indices), tuple(indices)))
        self._read.append(name)
        return access

    def _inside_region(self, access: Expr, region: Region) -> Expr:
        """A step may be computed at points that nobody reads, outside its recurrence's region."""
        name, (wanted, *indices) = access.attr[0], access.args
        if self._plan.stages[name].mode == "stored":
            for axis in self._free_axes(name):
                own = [
                    at_most(region[axis].start, indices[axis]),
                    less(indices[axis], region[axis].stop),
                ]
                wanted = all_of([wanted, *own])
        return rebuild(access, (wanted, *indices))

    def _afresh(
        self, name: str, args: tuple[Expr, ...], context: _Context, before: list[Statement]
    ) -> tuple[Expr, ...]:
        """Compute the one element that a load with `args` reads, and give its components."""
        planned, serial, (wanted, *indices) = self._plan.stages[name], next(self._serials), args
        stage = planned.nest.stage
        zeros = tuple(const(0, dtype) for dtype in stage.dtypes)
        lets, point, region = [], dict[Expr, Expr](), []
        for at, (axis, index) in enumerate(zip(stage.axes, indices, strict=True)):
            if at not in self._free_axes(name):
                assert axis.extent is not None
                region.append(Stretch(ZERO, replaced(axis.extent, point)))
                continue
            point[axis.var] = (
                variable((name, axis.var.attr, serial, "at"), index.dtype) if index.reads else index
            )
            lets += [Let(point[axis.var], index)] if index.reads else []
            region.append(Stretch(point[axis.var], ONE))
        inner = context.within(assuming(context.scope, wanted), None)
        if inner.scope.facts.impossible:
            return zeros
        for let in lets:
            inner = inner.within(declaring(inner.scope, let.var))
        loops = self._loops({name: Window(tuple(region))}, inner)
        buffers = self._allocations(name, Layout(tuple(region), planned.nest, inner.scope))
        parts = list(enumerate(stage.dtypes))
        kept = tuple(element(((name, "read", serial), n), (), dtype) for n, dtype in parts)
        keep = Store(kept, tuple(element((name, n), indices, dtype) for n, dtype in parts))
        before += [*[Allocate(each.attr, each.dtype, ()) for each in kept], Store(kept, zeros)]
        before.append(If(wanted, (*lets, *buffers, *loops, keep)))
        return kept

    def _site(self, counter: Expr | None, rest: Block, context: _Context) -> Block:
        groups, stored = self._groups.get(counter, []), self._stored.get(counter, [])
        context = replace(context, sites={**context.sites, counter: len(context.path)})
        needed = {name: len(self._needs[name]) for group in groups for name in group}
        computed = {name: len(self._computed[name]) for name in stored}
        pieces, last_read = [self.block(rest, context)], dict[str, int]()
        for group in groups:
            windows = {
                name: self._window(name, self._needs[name][needed[name] :], context)
                for name in group
            }
            mark = len(self._read)
            loops = self._loops({name: each for name, each in windows.items() if each}, context)
            own = [name for name in group if self._plan.stages[name].store is counter]
            buffers = [
                each
                for name in own
                for each in self._storage(name, computed.pop(name), context.scope)
            ]
            pieces.append((*buffers, *loops))
            for name in self._read[mark:]:
                last_read.setdefault(name, len(pieces) - 1)
        pieces.append(
            tuple(
                s
                for name, mark in computed.items()
                for s in self._storage(name, mark, context.scope)
            )
        )
        for name in stored if counter is None else ():
            if name in last_read:
                pieces[last_read[name]] += tuple(Free((name, n)) for n in self._temporaries(name))
        return tuple(statement for piece in reversed(pieces) for statement in piece)

    def _window(self, name: str, needs: Sequence[Need], context: _Context) -> Window | None:
        """What to compute of a stage here, if anything."""
        planned, scope = self._plan.stages[name], context.scope
        stage, everything = planned.nest.stage, whole(planned.domain, scope)
        steps = None
        if any(each == name for each, _ in self._outputs):
            region, window = everything, Window(everything)
            if not needs and self._temporaries(name):
                steps = steps_to_keep(planned.nest, region, None, scope, self._plan.safe)
        elif not needs:
            return None
        else:
            is_apart = planned.store is not planned.compute
            resumed = self._resumed(planned) if is_apart else None
            slides = is_apart and (_can_slide(planned) or resumed is not None)
            read = covering(needs, planned.domain, scope, open_choices=slides)
            free = self._free_axes(name)
            stretches = [(read if at in free else everything)[at] for at in range(len(stage.axes))]
            if resumed is not None:
                stretches[resumed] = between(everything[resumed].start, read[resumed].stop, scope)
            region = tuple(stretches)
            path = context.path[context.sites[planned.store] :]
            window = slid(region, path, scope, resumed) if slides else Window(region)
            steps = steps_to_keep(planned.nest, region, read, scope, self._plan.safe)
        conditions = (
            *conjuncts(planned.domain.live),
            *not_empty(window.region),
            *window.conditions,
        )
        known = assuming(scope, all_of(not_empty(region)))
        self._computed[name].append(Computed(region, known, window.ring, steps))
        return replace(window, conditions=conditions)

    def _resumed(self, planned: Planned) -> int | None:
        """The axis along which a recurrence is computed only as far as it is read."""
        stage = planned.nest.stage
        is_plain = not (stage.name in self._stepped or planned.recurrences or planned.nest.defers)
        return resuming_axis(stage, self._free_axes(stage.name)) if is_plain else None

    def _loops(self, windows: dict[str, Window], context: _Context) -> Block:
        def is_finished(name: str) -> bool:
            planned = self._plan.stages.get(name)
            is_at_root = not planned or (planned.mode == "stored" and planned.compute is None)
            return is_at_root and name not in context.open and name not in windows

        def domain_of(name: str) -> Domain | None:
            if not (planned := self._plan.stages.get(name)):
                return self._plan.safe.domains[name]
            return planned.domain if planned.mode == "stored" else None

        skeletons: list[Skeleton] = []
        for name, window in windows.items():
            stage, nest = self._inlined(name), self._plan.stages[name].nest
            late = None
            if nest.defers:
                assert isinstance(stage, Func)
                within = {name, *[n for n, p in self._plan.stages.items() if name in p.recurrences]}
                terms = deferred_terms(self._plan, name)
                stage, late = parted(stage, terms, nest, window.region, within)
            is_a_host = any(self._groups.get(e.counter) for e in nest.loops if e.kind == "unrolled")
            skeletons.append(
                skeleton_of(
                    stage,
                    nest,
                    window.region,
                    self._machine,
                    is_finished,
                    domain_of,
                    late,
                    is_a_host,
                )
            )
            skeletons[-1].guards += window.conditions
            skeletons[-1].core = prefetching(skeletons[-1].core, nest, self._plan)
        regions = {name: window.region for name, window in windows.items()}
        inner = replace(context, open=context.open | regions, own=tuple(windows))
        return self.block(assembled(skeletons), inner)

    def _storage(self, name: str, mark: int, scope: Scope) -> Iterator[Allocate]:
        computed = self._computed[name][mark:]
        if not computed:
            return iter(())
        return self._allocations(name, layout_for(self._plan.stages[name], computed, scope))

    def _allocations(self, name: str, layout: Layout) -> Iterator[Allocate]:
        return map(layout.allocation, self._temporaries(name))

    def _temporaries(self, name: str) -> list[int]:
        """The components of a stage that need a buffer."""
        count = len(self._plan.stages[name].nest.stage.dtypes)
        return [n for n in range(count) if (name, n) not in self._outputs]

    def _find_free_axes(self, name: str) -> Sequence[int]:
        """The axes along which a part of the stage can be computed without the rest."""
        stage = self._plan.stages[name].nest.stage
        if isinstance(stage, Func) and stage.order:
            return free_axes(stage, dependences(stage, self._plan.safe))
        return range(len(stage.indices))


def _can_slide(planned: Planned) -> bool:
    stage = planned.nest.stage
    return not (isinstance(stage, Scatter) or stage.order or planned.recurrences)
