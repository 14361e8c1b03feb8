"""`compute_with`: which loops stages share, and an order in which the groups can be computed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from vecdsl.lang.expr import Expr
from vecdsl.lang.ordering import producers_first
from vecdsl.schedule.directives import ComputeWith
from vecdsl.schedule.nests import Loop, Nest
from vecdsl.schedule.refusals import refusal


def share_loops(nests: dict[str, Nest], directive: ComputeWith) -> None:
    """Pair the two stages' loops from the outside in. A serial loop takes its partner's mark."""
    own, host = nests[directive.stage], nests[directive.host]
    depth = host.position(directive.loop, directive.line) + 1
    subject = f"cannot compute {directive.stage!r} with {directive.host!r}"
    if own is host:
        raise refusal(directive.line, f"{subject}: name another stage.")
    if len(own.loops) < depth:
        raise refusal(
            directive.line,
            f"{subject} down to {directive.loop!r}:",
            f"that is {depth} loops deep, and {directive.stage!r} has {len(own.loops)}.",
        )
    common: dict[Expr, Loop] = {}
    for ours, theirs in zip(own.loops[:depth], host.loops[:depth], strict=True):
        if "serial" not in (ours.kind, theirs.kind) and ours.kind != theirs.kind:
            raise refusal(
                directive.line,
                f"{subject}: loop {ours.name!r} is {ours.kind} and {theirs.name!r} {theirs.kind}.",
                "Mark shared loops alike, or mark only one of them.",
            )
        marked = ours if theirs.kind == "serial" else theirs
        common[ours.counter] = common[theirs.counter] = replace(marked, counter=theirs.counter)

    def shared(loop: Loop) -> Loop:
        like = common.get(loop.counter, loop)
        return replace(loop, counter=like.counter, kind=like.kind, line=like.line)

    for name, nest in nests.items():
        if any(loop.counter in common for loop in nest.loops):
            nests[name] = replace(nest, loops=tuple(map(shared, nest.loops)))


def ordered_groups(
    nests: Mapping[str, Nest], needs: Mapping[str, Iterable[str]], pairs: Sequence[ComputeWith]
) -> list[tuple[str, ...]]:
    """The stages that share an outermost loop, producers first and otherwise as in `nests`."""
    by_loop: dict[object, list[str]] = {}
    for name, nest in nests.items():
        by_loop.setdefault(nest.loops[0].counter if nest.loops else name, []).append(name)
    groups = [tuple(names) for names in by_loop.values()]
    number = {name: at for at, group in enumerate(groups) for name in group}
    reads = [(number[name], number[source]) for name in nests for source in needs[name]]
    order = producers_first(len(groups), reads)
    waiting = {*range(len(groups))} - {*order}
    for pair in pairs:
        if number.get(pair.stage) in waiting:
            raise refusal(
                pair.line,
                f"cannot compute {pair.stage!r} with {pair.host!r}:",
                "stages that share loops must not need each other's results.",
                "Place a producer inside its consumer with compute_at.",
            )
    return [groups[at] for at in order]
