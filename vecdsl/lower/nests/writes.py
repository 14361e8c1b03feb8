"""What a scatter does at one point of its domain, and at one element of its result."""

from collections.abc import Callable, Sequence

from vecdsl.lang.build import cast, substitute
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Scatter
from vecdsl.lower.nests.counting import Point
from vecdsl.lower.nests.header import Header
from vecdsl.lower.statements import Block, Store, Update, element, when


def written(header: Header, point: Point, n: int, index: Sequence[Expr]) -> Expr:
    """The element of the `n`th component that a write to `index` reaches from `point`."""
    stage = header.stage
    captured = point.put([axis.var for axis in stage.indices])
    return element((stage.name, n), [*captured, *index], stage.dtypes[n])


def updates(header: Header, place: Callable[[int, Sequence[Expr]], Expr]) -> list[Block]:
    """Each write of one point. `place` gives a target for a component and an index."""
    assert isinstance(header.stage, Scatter)
    blocks = []
    for n, write in enumerate(header.stage.writes):
        condition, value, *index = header.point.put([write.condition, write.value, *write.index])
        target = place(n, index)
        update = Update(target, write.combiner, cast(value, target.dtype))
        blocks.append(when([condition], (update,)))
    return blocks


def filled(header: Header, index: Sequence[Expr]) -> Block:
    stage, start = header.stage, header.element(header.first)
    assert isinstance(stage, Scatter)
    own = [axis.var for axis in stage.axes[len(stage.indices) :]]
    here = {**start.variables, **dict(zip(own, index, strict=True))}
    targets = tuple(written(header, start, n, index) for n in range(len(stage.writes)))
    return (Store(targets, substitute([write.fill for write in stage.writes], here)),)
