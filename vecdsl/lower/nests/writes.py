"""What a scatter does at one point of its domain, and at one element of its result."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from vecdsl.analysis.faults import Fault
from vecdsl.lang.build import cast, equal, mul, select, substitute
from vecdsl.lang.dtypes import FLOAT32, FLOAT64, INT64, DType
from vecdsl.lang.expr import ZERO, Expr, const
from vecdsl.lang.stages import Scatter, Write
from vecdsl.lower.nests.combining import wide
from vecdsl.lower.nests.counting import Point
from vecdsl.lower.nests.header import Header
from vecdsl.lower.statements import Block, Store, Update, element, when


def written(header: Header, point: Point, n: int, index: Sequence[Expr]) -> Expr:
    """The element of the `n`th component that a write to `index` reaches from `point`."""
    stage = header.stage
    captured = point.put([axis.var for axis in stage.indices])
    return element((stage.name, n), [*captured, *index], stage.dtypes[n])


def is_a_count(write: Write) -> bool:
    """Whether it adds one float to elements that data picks. Integers are quicker to add so."""
    value, is_picked = write.value, any(index.reads for index in write.index[-1:])
    is_constant = value.op == "const" and value.dtype in (FLOAT32, FLOAT64)
    return write.combiner == "add" and is_picked and is_constant and math.isfinite(value.attr)


def copy_type(write: Write, dtype: DType) -> DType:
    """That of a copy of the result which takes any number of terms."""
    return INT64 if is_a_count(write) else wide(write.combiner, dtype)


def value_in_copy(write: Write, held: Expr) -> Expr:
    """Where nothing was counted, it is the zero that leaves even a negative one alone."""
    if not is_a_count(write) or held.dtype != INT64:
        return held
    total = mul(cast(held, FLOAT64), cast(write.value, FLOAT64))
    return select(equal(held, ZERO), const(-0.0, FLOAT64), total)


def term_for(write: Write, value: Expr, held: DType) -> Expr:
    """What an element of type `held` takes in, where `write` has this `value`."""
    return const(1, held) if is_a_count(write) and held == INT64 else cast(value, held)


def unchecked(condition: Expr) -> Expr:
    return condition.args[0] if condition.op == "checked" else condition


def updates(header: Header, place: Callable[[int, Sequence[Expr]], Expr]) -> dict[int, Block]:
    """Each write of one point, without its condition. `place` gives its target for an index."""
    assert isinstance(header.stage, Scatter)
    found = dict[int, Block]()
    for n, write in enumerate(header.stage.writes):
        value, *index = header.point.put([write.value, *write.index])
        target = place(n, index)
        found[n] = (Update(target, write.combiner, term_for(write, value, target.dtype)),)
    return found


def guarded(header: Header, blocks: Mapping[int, Block]) -> Block:
    """The blocks of some writes, under their conditions. Those with the same one share its test."""
    stage, alike = header.stage, defaultdict[Expr, list[int]](list)
    assert isinstance(stage, Scatter)
    for n in blocks:
        alike[unchecked(stage.writes[n].condition)].append(n)
    found: Block = ()
    for condition, group in alike.items():
        own = [stage.writes[n].condition for n in group]
        checks = {each.args[1]: each.args[2] for each in reversed(own) if each.op == "checked"}
        test = condition
        for failed, code in checks.items():
            test = Fault(failed, code).checking(test)
        found += when(header.point.put([test]), sum((blocks[n] for n in group), ()))
    return found


def filled(header: Header, index: Sequence[Expr]) -> Block:
    stage, start = header.stage, header.element(header.first)
    assert isinstance(stage, Scatter)
    own = [axis.var for axis in stage.axes[len(stage.indices) :]]
    here = {**start.variables, **dict(zip(own, index, strict=True))}
    targets = tuple(written(header, start, n, index) for n in range(len(stage.writes)))
    return (Store(targets, substitute([write.fill for write in stage.writes], here)),)
