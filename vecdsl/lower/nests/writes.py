"""What a scatter does at one point of its domain, and at one element of its result."""

import math
from collections.abc import Callable, Sequence

from vecdsl.lang.build import cast, equal, mul, select, substitute
from vecdsl.lang.dtypes import FLOAT32, FLOAT64, INT64, DType
from vecdsl.lang.expr import ONE, ZERO, Expr, const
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
    if not is_a_count(write):
        return held
    total = mul(cast(held, FLOAT64), cast(write.value, FLOAT64))
    return select(equal(held, ZERO), const(-0.0, FLOAT64), total)


def updates(header: Header, place: Callable[[int, Sequence[Expr]], Expr]) -> list[Block]:
    """Each write of one point. `place` gives a target for a component and an index."""
    assert isinstance(header.stage, Scatter)
    blocks = []
    for n, write in enumerate(header.stage.writes):
        condition, value, *index = header.point.put([write.condition, write.value, *write.index])
        target = place(n, index)
        is_counted = is_a_count(write) and target.dtype == INT64
        update = Update(target, write.combiner, ONE if is_counted else cast(value, target.dtype))
        blocks.append(when([condition], (update,)))
    return blocks


def filled(header: Header, index: Sequence[Expr]) -> Block:
    stage, start = header.stage, header.element(header.first)
    assert isinstance(stage, Scatter)
    own = [axis.var for axis in stage.axes[len(stage.indices) :]]
    here = {**start.variables, **dict(zip(own, index, strict=True))}
    targets = tuple(written(header, start, n, index) for n in range(len(stage.writes)))
    return (Store(targets, substitute([write.fill for write in stage.writes], here)),)
