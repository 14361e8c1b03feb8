"""The conditions that one read must meet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vecdsl.analysis.sites import Domain
from vecdsl.lang.build import all_of, any_of, at_most, conjuncts, less, replaced
from vecdsl.lang.expr import FALSE, ZERO, Expr
from vecdsl.lang.stages import Algorithm, Func, Scatter, Stage, recurrences_around


@dataclass(frozen=True)
class Failure:
    """What to tell the user when the stage `stage` is out of range."""

    stage: str
    message: str


def obligations(
    access: Expr, reader: Stage, algorithm: Algorithm, domains: Mapping[str, Domain]
) -> dict[Expr, Failure]:
    """What the language demands of `access`, each with the failure that breaking it is."""
    name = access.attr[0]
    source = algorithm.by_name.get(name)
    extents = [span.stop for span in domains[name].spans]
    if source is not None:
        point = dict(zip([axis.var for axis in source.axes], access.args, strict=True))
        extents = [axis.extent and replaced(axis.extent, point) for axis in source.axes]
    is_write = source is reader and isinstance(reader, Scatter)
    action, way_out = f"reads {name!r}", "Guard the read with vd.where, use vd.extend"
    if is_write:
        action, way_out = "writes", "Give the write a condition"
    found: dict[Expr, Failure] = {}
    sized = [(index, extent) for index, extent in zip(access.args, extents, strict=True) if extent]
    for axis, (index, extent) in enumerate(sized):
        sides = {"before the start": at_most(ZERO, index), "past the end": less(index, extent)}
        for side, bound in sides.items():
            message = (
                f"{reader.name!r} {action} out of range, {side} of axis {axis}. "
                f"{way_out}, or check the arguments."
            )
            found.setdefault(bound, Failure(reader.name, message))
    if isinstance(source, Func) and (now := recurrences_around(reader).get(name)):
        message = (
            f"{reader.name!r} reads an element of the recurrence {name!r} that is not earlier. "
            "Guard the read with vd.where, or change `over` or `reverse`."
        )
        found.setdefault(is_earlier(access.args, now, source), Failure(reader.name, message))
    return found


def step_axes(reader: Stage, recurrence: Func) -> tuple[int, ...] | None:
    """The axes of `reader` that hold the recurrence's current point, if it is part of a step."""
    if recurrence.order and reader.name == recurrence.name:
        return recurrence.order.over
    return next((step.axes for step in reader.step if step.recurrence == recurrence.name), None)


def is_earlier(point: Sequence[Expr], step: Sequence[Expr], recurrence: Func) -> Expr:
    """Whether the element `point` comes before `step`, which has the axes that advance."""
    order, earlier = recurrence.order, FALSE
    assert order is not None
    for axis, now in reversed(list(zip(order.over, step, strict=True))):
        pair = (now, point[axis]) if order.reverse else (point[axis], now)
        # The prover splits no cases, so a guard such as `j <= i` must match a conjunct.
        not_after = [] if earlier is FALSE else [at_most(*pair)]
        earlier = all_of([*not_after, any_of([less(*pair), earlier])])
    return earlier


def inside(indices: tuple[Expr, ...], domain: Domain) -> list[Expr]:
    """The conditions for a point to lie in `domain`."""
    if domain.live is FALSE:
        return [FALSE]
    conditions = conjuncts(domain.live)
    for index, span in zip(indices, domain.spans, strict=True):
        if span.start is not None:
            conditions.append(at_most(span.start, index))
        if span.stop is not None:
            conditions.append(less(index, span.stop))
    return conditions
