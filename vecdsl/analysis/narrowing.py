"""Work on integers in a narrower type where they are sure to fit, so that a vector holds more.

A sum of nine bytes has the type int64, but needs only 16 bits. So does a blur of bytes in int32.
Nothing is ever cut down: a cast that widens only moves later, past operations and into readers.

    h(i) = int32(a(i)) + 2 * int32(a(i + 1))        h(i) = int16(a(i)) + 2 * int16(a(i + 1))
    y(i) = h(i) * w(i)                              y(i) = int32(h(i)) * w(i)
"""

import math
from dataclasses import replace
from functools import partial
from typing import TypeVar

from vecdsl.analysis.magnitudes import Magnitude, Magnitudes
from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import apply, cast, rebuild, select, sub, substitute
from vecdsl.lang.dtypes import INT16, INT32, UINT8, UINT16, DType, limits
from vecdsl.lang.expr import COMPARISONS, ONE, Expr, accesses, evaluate, read, state
from vecdsl.lang.stages import Algorithm, Func, Reduce, Scatter, Stage, expressions, transformed

S = TypeVar("S", bound=Stage)

_CHOOSING = frozenset(("min", "max", "select", "and", *COMPARISONS))
_ARITHMETIC = frozenset(("add", "sub", "mul", "neg", "abs", "floordiv", "shl", "shr"))
_COUNTING = frozenset(("var", "add", "sub", "mul"))
_SHORTEST_SHIFTED = 16


def with_narrow_integers(algorithm: Algorithm, only_sums: bool) -> Algorithm:
    """`only_sums` is for a machine on which narrow arithmetic is no quicker."""
    loads = accesses([root for stage in algorithm.stages for root in expressions(stage)])
    has_integers = any(load.dtype.kind in "iub" for load in loads)
    if not has_integers and not any(map(_integer_sums, algorithm.stages)):
        return algorithm
    narrower = _Narrower(algorithm, loads, only_sums)
    return replace(algorithm, stages=tuple(map(narrower.stage, algorithm.stages)))


def _integer_sums(stage: Stage) -> list[int]:
    """Their places among the accumulators."""
    reduction = stage.reduction if isinstance(stage, Func) else None
    parts = reduction.accumulators if isinstance(reduction, Reduce) else ()
    return [
        at for at, p in enumerate(parts) if p.combiner == "add" and p.terms[0].dtype.kind in "iu"
    ]


def _spread_by(stage: Stage) -> set[str]:
    """What it reads again all along a loop, as a product does, and had better be widened once."""
    loops = {axis.var for axis in stage.axes if axis.extent is not ONE}
    return {e.attr[0] for e in accesses(list(expressions(stage))) if not loops <= e.variables}


class _Narrower:
    """Takes the stages in order.

    What reads a source of indices stays as it is, since proofs of bounds must recognise it.
    """

    def __init__(self, algorithm: Algorithm, loads: list[Expr], only_sums: bool) -> None:
        indices = [index for load in loads for index in load.args]
        for stage in algorithm.stages:
            indices += expressions((stage.axes, stage.ranges))
            indices += (
                [i for w in stage.writes for i in w.index] if isinstance(stage, Scatter) else []
            )
        self._indexing = {load.attr[0] for load in accesses(indices)}
        self._fixed = {*self._indexing, *[output.stage for output in algorithm.outputs]}
        # An integer sum can take several narrow terms at once.
        self._fixed.update(*[_spread_by(e) for e in algorithm.stages if not _integer_sums(e)])
        self._magnitudes, self._only_sums = Magnitudes(), only_sums
        self._types: dict[tuple[str, int], DType] = {}
        # Operations as they were, if by themselves they would only widen one operand in two steps.
        self._lone: dict[Expr, Expr] = {}

    def stage(self, stage: Stage) -> Stage:
        self._magnitudes.next_stage(stage)
        stage = self._rewritten(stage)
        if not isinstance(stage, Func):
            return stage
        if _integer_sums(stage):
            stage = self._rewritten(self._with_narrow_sums(stage))
            stage = self._with_wide_products(stage) if _spread_by(stage) else stage
        if stage.name not in self._fixed and not (self._only_sums or stage.order or stage.step):
            stage = replace(stage, values=tuple(map(self._bare, stage.values)))
        for component, value in enumerate(stage.values):
            self._magnitudes.known[stage.name, component] = self._magnitudes.of(value)
            self._types[stage.name, component] = value.dtype
        return stage

    def _with_narrow_sums(self, stage: Func) -> Func:
        assert isinstance(stage.reduction, Reduce)
        lengths = [Scope().most(sub(each.stop, each.start)) for each in stage.ranges]
        count = math.prod(math.inf if n is None else max(n, 1) for n in lengths)
        parts, states = list(stage.reduction.accumulators), dict[Expr, Expr]()
        self._magnitudes.next_stage(stage)
        for at in _integer_sums(stage):
            (term,), number = parts[at].terms, sum(len(each.terms) for each in parts[:at])
            low, high = self._magnitudes.of(term)
            most = count * max(-low, high, 1)
            # Lanes that come from wide elements would have to be packed first.
            is_wide = any(each.dtype.itemsize > INT16.itemsize for each in accesses([term]))
            dtypes = (INT32,) if is_wide else (INT16, INT32)
            dtype = next((each for each in dtypes if most <= limits(each)[1]), term.dtype)
            if dtype.itemsize < term.dtype.itemsize:
                parts[at], held = (
                    replace(parts[at], terms=(cast(term, dtype),)),
                    state(number, dtype),
                )
                states[state(number, term.dtype)] = cast(held, term.dtype)
                self._magnitudes.hold(held, Magnitude(count * min(low, 0), count * max(high, 0)))
        reduction = replace(stage.reduction, accumulators=tuple(parts))
        return replace(stage, reduction=reduction, values=substitute(stage.values, states))

    def _with_wide_products(self, stage: Func) -> Func:
        """To widen each factor once is less work than to widen all the products that it is in."""
        assert isinstance(stage.reduction, Reduce)
        parts, bare = list(stage.reduction.accumulators), self._bare
        for at in _integer_sums(stage):
            (term,) = parts[at].terms
            product, is_wide = bare(term), term.dtype.itemsize >= INT32.itemsize
            if is_wide and product.op == "mul" and product.dtype in (INT16, UINT16):
                factors = [bare(each) for each in product.args]
                if Magnitude.times(*map(self._magnitudes.of, factors)).fits(product.dtype):
                    wide = apply("mul", *[cast(each, INT32) for each in factors])
                    parts[at] = replace(parts[at], terms=(cast(wide, term.dtype),))
        return replace(stage, reduction=replace(stage.reduction, accumulators=tuple(parts)))

    def _rewritten(self, stage: S) -> S:
        def change(roots: list[Expr]) -> tuple[Expr, ...]:
            return tuple(new for new, _ in evaluate(roots, self._rule))

        return stage if self._only_sums else transformed(stage, change)

    def _rule(self, old: Expr, operands: tuple[tuple[Expr, bool], ...]) -> tuple[Expr, bool]:
        """The new expression, and whether it must stay as it is."""
        if not old.reads:
            return old, False
        new = rebuild(old, tuple(each for each, _ in operands))
        if old.op == "read":
            name, component = old.attr
            own = read(name, new.args, self._types.get(old.attr, old.dtype), component)
            return cast(own, old.dtype), name in self._indexing
        if any(stays for _, stays in operands):
            return new, True
        if new.op == "cast":
            return cast(self._bare(new.args[0]), new.dtype), False
        if narrow := self._narrowed(new):
            return narrow, False
        return self._wide(new), False

    def _wide(self, node: Expr) -> Expr:
        return rebuild(node, tuple(self._lone.get(each, each) for each in node.args))

    def _narrowed(self, node: Expr) -> Expr | None:
        """`node` in the narrowest type that holds it, and that no operand is wider than."""
        values = node.args[node.op == "select" :]
        if node.op not in _CHOOSING | _ARITHMETIC or values[0].dtype.kind not in "iu":
            return None
        if node.op == "floordiv" and (values[1].op != "const" or values[1].attr <= 0):
            return None
        if node.op in ("shl", "shr") and not self._is_a_short_shift(values[1]):
            return None
        if node.op in COMPARISONS and any(e.op in _COUNTING and not e.reads for e in values):
            # A loop can end at a length from data only if its counter is compared as it is.
            return None
        bare = [self._bare(each) for each in values]
        sizes = [each.dtype.itemsize for each in bare if each.reads]
        for dtype in (*[UINT8] * (node.op in _CHOOSING), INT16, UINT16, INT32) if sizes else ():
            is_narrower = max(sizes) <= dtype.itemsize < values[0].dtype.itemsize
            if is_narrower and all(self._magnitudes.of(e).fits(dtype) for e in (node, *bare)):
                build = (
                    partial(select, node.args[0])
                    if node.op == "select"
                    else partial(apply, node.op)
                )
                found = cast(build(*[cast(each, dtype) for each in bare]), node.dtype)
                is_lone = sizes[0] < dtype.itemsize or not self._lone.keys().isdisjoint(values)
                self._lone |= {found: self._wide(node)} if is_lone and len(sizes) == 1 else {}
                return found
        return None

    def _is_a_short_shift(self, count: Expr) -> bool:
        """Whether it is the same for all data, and within the narrowest type that is shifted."""
        low, high = self._magnitudes.of(count)
        return not count.reads and low >= 0 and 0 < high < _SHORTEST_SHIFTED

    def _bare(self, value: Expr) -> Expr:
        """Without the casts that only widen an integer."""
        while value.op == "cast" and value.dtype.kind in "iu" and value.reads:
            (inner,) = value.args
            is_wider = inner.dtype.kind in "iu" and inner.dtype.itemsize < value.dtype.itemsize
            if not is_wider or not self._magnitudes.of(inner).fits(value.dtype):
                break
            value = inner
        return value
