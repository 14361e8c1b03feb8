"""A stage's loops as a list of layers, so that stages which share loops can be merged."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from vecdsl.lang.build import add, all_of, floordiv, less, maximum, minimum, mul, select
from vecdsl.lang.expr import ONE, ZERO, Expr, const
from vecdsl.lower.nests.counting import Counting, variable_like
from vecdsl.lower.statements import (
    Allocate,
    Block,
    For,
    Let,
    Site,
    Statement,
    Store,
    element,
    when,
)
from vecdsl.schedule.directives import Kind


@dataclass
class Layer:
    """One loop, and what lies around it:

    before
    if entry:
        parallel for chunk in 0..chunks:      only if there are chunks, as are the next two
            opening
            for counter in the chunk's share of 0..extent:
                leaving
                if guards: ...
            closing
    after
    """

    counter: Expr
    extent: Expr
    kind: Kind
    width: int
    guards: list[Expr] = field(default_factory=list)
    entry: list[Expr] = field(default_factory=list)
    before: Block = ()
    after: Block = ()
    chunks: int = 0
    opening: Block = ()
    closing: Block = ()
    leaving: Block = ()


@dataclass
class Skeleton:
    """`core` lies inside all the `layers`. Nothing is computed unless `guards` hold."""

    layers: list[Layer]
    core: Block
    guards: list[Expr] = field(default_factory=list)


def chunk_of(counter: Expr) -> Expr:
    return variable_like(counter, "chunk")


def layered(counting: Counting, core: Block, guards: Sequence[Expr]) -> Skeleton:
    """The stage's loops around `core`, with each guard as far out as it can go."""
    layers = [
        Layer(loop.counter, counting.extents[loop.key], loop.kind, loop.width)
        for loop in counting.nest.loops
    ]
    skeleton = Skeleton(layers, core)
    for guard in guards:
        owners = [layer for layer in layers if layer.counter in guard.variables]
        (owners[-1] if owners else layers[-1]).guards.append(guard)
    return skeleton


def assembled(skeletons: Sequence[Skeleton]) -> Block:
    """The stages one after another, sharing the loops that have the same counter."""
    groups: dict[object, list[Skeleton]] = {}
    for each in skeletons:
        groups.setdefault(each.layers[0].counter if each.layers else id(each), []).append(each)
    blocks = [_alone(*group) if len(group) == 1 else _shared(group) for group in groups.values()]
    return tuple(statement for block in blocks for statement in block)


def _alone(skeleton: Skeleton) -> Block:
    body = skeleton.core
    for layer in reversed(skeleton.layers):
        body = (*layer.leaving, *when(layer.guards, (Site(layer.counter), *body)))
        body = (*layer.before, *when(layer.entry, (_loop(layer, body),)), *layer.after)
    return when(skeleton.guards, body)


def _shared(group: Sequence[Skeleton]) -> Block:
    """One loop long enough for all, in which each stage keeps to its own iterations."""
    members = [
        (each.layers[0], each.guards, [*each.guards, *each.layers[0].entry]) for each in group
    ]
    first = members[0][0]
    extents = [
        select(all_of(e for e in entry if not e.reads and own.kind == "serial"), own.extent, ZERO)
        for own, _, entry in members
    ]
    merged = replace(
        first,
        extent=reduce(maximum, extents),
        kind=first.kind if all(layer.kind == first.kind for layer, _, _ in members) else "serial",
        chunks=min((layer.chunks for layer, _, _ in members if layer.chunks), default=0),
        opening=tuple(s for layer, _, entry in members for s in _guarded(entry, layer.opening)),
        closing=tuple(s for layer, _, entry in members for s in _guarded(entry, layer.closing)),
    )
    inner = [
        Skeleton(each.layers[1:], each.core, [*entry, less(own.counter, own.extent), *own.guards])
        for each, (own, _, entry) in zip(group, members, strict=True)
    ]
    return (
        *[s for layer, guards, _ in members for s in _guarded(guards, layer.before)],
        _loop(merged, (Site(first.counter), *assembled(inner))),
        *[s for layer, guards, _ in members for s in _guarded(guards, layer.after)],
    )


def _loop(layer: Layer, body: Block) -> For:
    if not layer.chunks:
        return For(layer.counter, ZERO, layer.extent, body, layer.kind, layer.width)
    chunk, count = chunk_of(layer.counter), const(layer.chunks)
    total = maximum(layer.extent, ZERO)
    start, stop = (floordiv(mul(each, total), count) for each in (chunk, add(chunk, ONE)))
    own = For(layer.counter, maximum(start, ZERO), minimum(stop, layer.extent), body)
    return For(chunk, ZERO, count, (*layer.opening, own, *layer.closing), layer.kind)


def _guarded(conditions: Sequence[Expr], block: Block) -> Block:
    """`block` run only if `conditions` hold, with what it declares still seen after it."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Let) and conditions:
            # The value may be read from a buffer that has the variable's own label.
            buffer, dtype = ((*statement.var.attr, "kept"), 0), statement.var.dtype
            held = element(buffer, (), dtype)
            result += [Allocate(buffer, dtype, ()), Store((held,), (const(0, dtype),))]
            result += [*when(conditions, (Store((held,), (statement.value,)),))]
            result.append(Let(statement.var, held))
        else:
            result += (
                [statement] if isinstance(statement, Allocate) else when(conditions, (statement,))
            )
    return tuple(result)
