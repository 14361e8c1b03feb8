"""Write inlined stages into the expressions that read them, and contract multiplies and adds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from vecdsl.analysis import sites
from vecdsl.lang.build import all_of, apply, conjuncts, rebuild, select
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import TRUE, ZERO, Expr, const, evaluate, node
from vecdsl.lang.stages import Fold, Func, Reduce, Scatter, Stage, transformed
from vecdsl.schedule.plan import Plan


class Inliner:
    """Expands a part of `stage`. `copies` gives the cache to read in place of a source."""

    def __init__(self, plan: Plan, stage: Stage, copies: Mapping[str, str]) -> None:
        self._plan, self._stage, self._copies = plan, stage, copies
        self._bodies: dict[Expr, Expr] = {}
        self._done: dict[Expr, Expr] = {}
        self._rounded: set[Expr] = set()

    def expanded(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        # A stack, since a chain of inlined stages may be longer than Python's recursion limit.
        done, stack = self._done, list(roots)
        while stack:
            current = stack[-1]
            if current in done:
                stack.pop()
            elif not current.reads:
                done[current] = current
            elif missing := [arg for arg in current.args if arg not in done]:
                stack.extend(missing)
            elif (body := self._body(current)) is None:
                result = done[current] = self._kept(current)
                done.setdefault(result, result)
            elif body in done:
                done[current] = done[body]
                if len(self._plan.safe.readers[current.attr[0]]) > 1:
                    self._rounded.add(done[body])
            else:
                stack.append(body)
        return evaluate([done[root] for root in roots], self._contracted)

    def _kept(self, old: Expr) -> Expr:
        args = tuple([self._done[arg] for arg in old.args])
        if old.op == "load" and old.attr[0] in self._copies:
            old = node("load", old.args, old.dtype, (self._copies[old.attr[0]], old.attr[1]))
        return rebuild(old, args)

    def _body(self, access: Expr) -> Expr | None:
        """What an inlined stage gives for `access`, in terms of the stages that it reads."""
        if access.op != "load" or access.attr[0] in self._copies:
            return None
        planned = self._plan.stages.get(access.attr[0])
        if planned is None or planned.mode != "substituted":
            return None
        if access not in self._bodies:
            stage = planned.nest.stage
            assert isinstance(stage, Func)
            wanted, *indices = (self._done[arg] for arg in access.args)
            point = dict(zip([axis.var for axis in stage.axes], indices, strict=True))
            (value,) = evaluate([stage.values[access.attr[1]]], self._guard(wanted), point)
            self._bodies[access] = select(wanted, value, const(0, access.dtype))
        return self._bodies[access]

    def _guard(self, wanted: Expr) -> Callable[[Expr, tuple[Expr, ...]], Expr]:
        def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
            if old.op == "load":
                parts = [*conjuncts(wanted), *conjuncts(args[0])]
                predicate = all_of(map(self._canonical, parts))
                args = (predicate, *map(self._canonical, args[1:]))
            elif old.op == "checked" and wanted is not TRUE:
                args = (args[0], all_of([wanted, args[1]]), args[2])
            return rebuild(old, args)

        return rule

    def _canonical(self, index: Expr) -> Expr:
        """So that `x + 1 - 1` and `x` are one read, and a chain of stencils does not explode."""
        return index if index.reads or not index.args else self._plan.safe.sizes.simplify(index)

    def _contracted(self, old: Expr, args: tuple[Expr, ...]) -> Expr:
        """Contracting here, and not in LLVM, gives an element the same bits in every loop version.

        A product that other stages see too stays rounded, as does one set against a maximum:
        `exp(s - max(s))` needs the difference to be exactly 0 at the maximum.
        """
        if old.op in ("add", "sub") and is_float(old.dtype):
            for at in (1, 0):
                product, other = args[at], args[1 - at]
                if product.op != "mul" or old.args[at] in self._rounded or self._is_extreme(other):
                    continue
                a, b = product.args
                if old.op == "sub":
                    a, other = (apply("neg", a), other) if at else (a, apply("neg", other))
                return node("muladd", (a, b, other), old.dtype)
        return rebuild(old, args)

    def _is_extreme(self, value: Expr) -> bool:
        stage = self._stage if value.op == "state" else None
        if value.op == "load":
            stage = self._plan.safe.algorithm.by_name.get(value.attr[0])
        reduction = stage.reduction if isinstance(stage, Func) else None
        parts = reduction.accumulators if isinstance(reduction, Reduce) else ()
        return any(part.combiner in ("max", "min") for part in parts)


def deferred_terms(plan: Plan, name: str) -> Reduce:
    """The reduction of `name` as it is evaluated beside the stage's results."""
    planned = plan.stages[name]
    stage = planned.nest.stage
    assert isinstance(stage, Func)
    assert isinstance(stage.reduction, Reduce)
    return transformed(
        stage.reduction, Inliner(plan, stage, planned.copies[sites.results]).expanded
    )


def inlined(plan: Plan, name: str) -> Stage:
    """The stage `name` with everything that is inlined into it written out."""
    planned = plan.stages[name]
    stage = planned.nest.stage
    in_results, in_header, in_terms = (
        Inliner(plan, stage, planned.copies[part]).expanded for part in sites.PARTS
    )
    ranges = transformed(stage.ranges, in_header)
    if isinstance(stage, Scatter):
        writes = transformed(tuple(replace(w, fill=ZERO) for w in stage.writes), in_terms)
        filled = zip(writes, in_results([write.fill for write in stage.writes]), strict=True)
        return replace(stage, ranges=ranges, writes=tuple(replace(w, fill=f) for w, f in filled))
    reduction = stage.reduction
    if isinstance(reduction, Reduce):
        (guard,) = in_header([reduction.guard])
        reduction = Reduce(ranges, guard, transformed(reduction.accumulators, in_terms))
    elif isinstance(reduction, Fold):
        guard, until, *init = in_header([reduction.guard, reduction.until, *reduction.init])
        reduction = Fold(ranges, guard, tuple(init), in_terms(reduction.step), until)
    return replace(stage, values=in_results(stage.values), reduction=reduction)
