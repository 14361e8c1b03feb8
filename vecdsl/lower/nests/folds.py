"""Folds: a state that each step replaces, in loops that end once every element is done."""

from collections.abc import Mapping
from dataclasses import replace

from vecdsl.lang.build import negation
from vecdsl.lang.dtypes import BOOL
from vecdsl.lang.expr import FALSE, TRUE, Expr, const
from vecdsl.lang.stages import Fold
from vecdsl.lower.nests.counting import vectors_last
from vecdsl.lower.nests.header import Header
from vecdsl.lower.nests.results import at_point, results
from vecdsl.lower.nests.skeleton import Skeleton
from vecdsl.lower.statements import Allocate, Block, Break, Store, Update, element, when
from vecdsl.schedule.directives import ON_GPU


def folding(header: Header, fold: Fold) -> Skeleton:
    counting, tile = header.counting, header.tile(header.first)
    state = _state(header, fold, header.point.counts)
    until, *step = at_point([fold.until, *fold.step], header.point, state)
    skeleton = header.skeleton(when([negation(until)], (Store(state, tuple(step)),)))

    start = header.element(header.first)
    state, rooms = _state(header, fold, start.counts), tuple(map(counting.room, vectors_last(tile)))
    # The overhang gets a state too, so that no lane computes on undefined values.
    zeros = Store(state, tuple(const(0, each.dtype) for each in state))
    first = skeleton.layers[header.first]
    first.before += (
        *[Allocate(each.attr, each.dtype, rooms) for each in state],
        *(counting.across(tile, (zeros,)) if tile else ()),
        *counting.around(tile, (Store(state, start.put(fold.init)),), start.guards),
    )
    first.after = results(header, (), state)
    for at, loop in enumerate(counting.nest.loops):
        if fold.until is not FALSE and not loop.indices and loop.kind == "serial":
            skeleton.layers[at].leaving = _leaving(header, fold, at)
    return skeleton


def _state(header: Header, fold: Fold, counts: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    index = [counts[loop.key] for loop in vectors_last(header.tile(header.first))]
    label = (header.stage.name, "state", 0)
    return tuple(element((label, n), index, each.dtype) for n, each in enumerate(fold.init))


def _leaving(header: Header, fold: Fold, position: int) -> Block:
    """Leave the loop at `position` if all the elements inside it are done."""
    if any(loop.indices and loop.ranges for loop in header.counting.nest.loops[position:]):
        return ()
    point, tile = header.element(position), header.tile(position)
    counter = header.counting.nest.loops[position].counter
    (until,) = at_point([fold.until], point, _state(header, fold, point.counts))
    if not tile and not point.guards:
        return (Break(until, counter),)
    done = element(((header.stage.name, "done", position), 0), (), BOOL)
    loops = [replace(loop, kind="serial") if loop.kind == "parallel" else loop for loop in tile]
    is_shared = any(loop.kind in ON_GPU for loop in loops)
    goes_on = Update(done, "set", FALSE) if is_shared else Store((done,), (FALSE,))
    test = when([header.wanted(point), negation(until)], (goes_on,))
    probe = header.counting.around(loops, test, point.guards)
    return (Allocate(done.attr, BOOL, ()), Store((done,), (TRUE,)), *probe, Break(done, counter))
