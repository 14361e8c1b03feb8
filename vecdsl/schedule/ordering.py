"""Check that a stage's loops keep the order that its recurrence or its fold needs.

A dependence is a sign for each loop: where the later point lies from the earlier. The outermost
loop with a sign carries it. That sign must be positive, and that loop must run in order.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from vecdsl.analysis import sites
from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.analysis.dependences import dependences
from vecdsl.lang.expr import Expr
from vecdsl.lang.notation import text
from vecdsl.lang.stages import Fold, Func
from vecdsl.schedule.directives import CONCURRENT
from vecdsl.schedule.nests import Halved, Loop, Nest, Relation
from vecdsl.schedule.refusals import listed, refusal

# None is a sign that is not known.
Signs: TypeAlias = Mapping[Expr, int | None]

_WORDS = {
    "parallel": ("parallel", "parallel"),
    "vectorized": ("vectors", "vectorized"),
    "block": ("GPU blocks", "blocks"),
    "thread": ("GPU threads", "threads"),
}


@dataclass(frozen=True)
class _Carried:
    loop: Loop
    forwards: bool
    reason: str
    blocker: Loop | None = None
    """A reduction loop around `loop` that finishes no element until it has finished them all."""


def check_order(nest: Nest, safe: SafeAlgorithm) -> None:
    name, found = nest.stage.name, list(_carried(nest, safe))
    for each in found:
        if not each.forwards or each.blocker:
            original = listed(loop.name for loop in _safe_order(nest))
            place = f"inside {each.blocker.name!r}" if each.blocker else "so far out"
            raise refusal(
                nest.line,
                f"cannot put loop {each.loop.name!r} of {name!r} {place}:",
                f"{each.reason}.",
                f"An order that works, with each split's outer half first: {original}",
            )
    ordered = {each.loop.key for each in found}
    for each in found:
        if each.loop.kind in CONCURRENT:
            how, marked = _WORDS[each.loop.kind]
            free = [loop.name for loop in nest.loops if loop.key not in ordered and not loop.hidden]
            raise refusal(
                each.loop.line,
                f"cannot run loop {each.loop.name!r} of {name!r} in {how}:",
                f"{each.reason}.",
                f"Loops that can be {marked}: {listed(free)}",
            )


def _safe_order(nest: Nest) -> list[Loop]:
    """The axes along which a recurrence advances, and then the other loops."""
    order = nest.stage.order if isinstance(nest.stage, Func) else None
    first = [nest.origins[axis] for axis in order.over] if order else []
    return [*first, *[loop for loop in nest.origins if loop not in first]]


def _carried(nest: Nest, safe: SafeAlgorithm) -> Iterator[_Carried]:
    stage = nest.stage
    if not isinstance(stage, Func):
        return
    keys = [loop.key for loop in nest.origins]
    if isinstance(stage.reduction, Fold):
        reason = "each step of a fold needs the one before it"
        for first in range(len(stage.axes), len(keys)):
            signs = dict(zip(keys, [*[0] * first, 1, *[None] * len(keys)], strict=False))
            for loop, forwards in _carriers(signs, nest.relations, nest.loops):
                yield _Carried(loop, forwards, reason)
    if stage.order is None:
        return
    outside = nest.loops[: nest.first_reducing]
    elements = [*outside, *nest.tile_inside(nest.first_reducing)]
    relations = [relation for relation in nest.relations if not relation.whole.ranges]
    point = ", ".join(axis.var.attr for axis in stage.axes)
    for dependence in dependences(stage, safe):
        reason = f"{stage.name}[{point}] reads {text(dependence.access, predicates=False)}"
        signs = dict(zip(keys, dependence.signs, strict=False))
        for loop, forwards in _carriers(signs, relations, elements):
            waits = dependence.part is sites.terms and nest.defers
            is_blocked = dependence.part is not sites.results and not waits and loop not in outside
            yield _Carried(loop, forwards, reason, nest.loops[len(outside)] if is_blocked else None)


def _carriers(
    signs: Signs, relations: Iterable[Relation], loops: Sequence[Loop]
) -> Iterator[tuple[Loop, bool]]:
    cases = [signs]
    for relation in relations:
        cases = [{**case, **more} for case in cases for more in _through(relation, case)]
    for case in cases:
        loop = next(loop for loop in loops if case[loop.key] != 0)
        yield loop, case[loop.key] == 1


def _through(relation: Relation, signs: Signs) -> list[Signs]:
    whole, outer, inner = relation.whole.key, relation.outer.key, relation.inner.key
    if not isinstance(relation, Halved):
        return [{whole: signs[inner] if signs[outer] == 0 else signs[outer]}]
    sign = signs[whole]
    if relation.factor == 1:
        return [{outer: sign, inner: 0}]
    if not sign:
        return [{outer: sign, inner: sign}]
    return [{outer: sign, inner: None}, {outer: 0, inner: sign}]
