"""Fill up a partial tile of accumulators.

Each term would be blended into its state, behind a test of its own. Even with registers for masks,
LLVM blends and spills once terms are unrolled. But what lies beyond the tile's edge is never read,
so it may hold anything. Runs after `partition`, which leaves such tiles only at the edges, and
before `flatten` writes out the rows.

    unrolled for i in 0..m of 4:                unrolled for i in 0..4:
        vectorized for j in 0..n of 16:             vectorized for j in 0..16:
            s[i, j] += a[i, k] * b[k, j]                s[i, j] += a[min(i, m - 1), k]
                                                                   * b[k, j, when=j < n]
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from vecdsl.analysis.scope import Scope, positive
from vecdsl.lang.build import all_of, at_most, cast, less, minimum, rebuild, select, sub, substitute
from vecdsl.lang.dtypes import INT32
from vecdsl.lang.expr import ONE, TRUE, ZERO, Expr, const, evaluate, indices_of
from vecdsl.lower.scoping import assuming, declaring, inside
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Buffer,
    Fetch,
    For,
    If,
    Let,
    Statement,
    Store,
    Update,
    is_straight_vector,
    loads_of,
    statements,
    targets_of,
    when,
)
from vecdsl.target import Machine


@dataclass(frozen=True)
class _Room:
    """A temporary, with the statements for which it lives and what is known before them."""

    extents: tuple[Expr, ...]
    life: Block
    scope: Scope


@dataclass(frozen=True)
class _Place:
    machine: Machine
    scope: Scope
    rooms: Mapping[Buffer, _Room]


def filled(block: Block, scope: Scope, machine: Machine) -> Block:
    return _block(block, _Place(machine, scope, {}))


def _block(block: Block, place: _Place) -> Block:
    result: list[Statement] = []
    for at, statement in enumerate(block, 1):
        if isinstance(statement, Allocate):
            room = _Room(statement.extents, block[at:], place.scope)
            place = replace(place, rooms={**place.rooms, statement.buffer: room})
        elif isinstance(statement, Let):
            place = replace(place, scope=declaring(place.scope, statement.var))
        has_any = any(map(_is_partial, statements((statement,))))
        result += _statement(statement, place) if has_any else (statement,)
    return tuple(result)


def _statement(statement: Statement, place: _Place) -> Block:
    if isinstance(statement, If):
        then = _block(statement.then, _under(place, statement.condition))
        return (If(statement.condition, then, _block(statement.otherwise, place)),)
    assert isinstance(statement, For)
    if statement.kind == "vectorized":
        return _with_all_lanes(statement, place) or (statement,)
    inner, (only, *others) = replace(place, scope=inside(place.scope, statement)), statement.body
    if statement.kind == "unrolled" and not others and isinstance(only, For):
        match _with_all_lanes(only, inner):
            case [For() as lanes] if _has_idle_rows(statement, lanes, place):
                return _with_all_rows(statement, lanes, place.scope)
    return (replace(statement, body=_block(statement.body, inner)),)


def _under(place: _Place, condition: Expr) -> _Place:
    return replace(place, scope=assuming(place.scope, condition))


def _is_partial(loop: Statement) -> bool:
    """Whether it only takes terms into states, from runs of elements, and may lack some lanes."""
    if not is_straight_vector(loop) or loop.stop is const(loop.width):
        return False
    stores = [each for each in loop.body if not _is_plain_fetch(each)]
    if not stores or not all(isinstance(each, Store) for each in stores):
        return False
    loads = {load for each in stores for load in loads_of(each)}
    return loads.issuperset(_states(loop)) and all(_is_a_run(load, loop.var) for load in loads)


def _is_plain_fetch(statement: Statement) -> bool:
    """Any place may be fetched, but its indices may not be read from just anywhere."""
    return isinstance(statement, Fetch) and len(loads_of(statement)) <= 1


def _is_a_run(load: Expr, lane: Expr) -> bool:
    """Other loads are turned or gathered, which a guard of their own would spoil."""
    *row, last = indices_of(load) or (ZERO,)
    if any(lane in each.variables for each in row) or lane not in last.variables:
        return lane not in load.variables
    return not last.reads and lane not in Scope().simplify(sub(last, lane)).variables


def _with_all_lanes(loop: For, place: _Place) -> Block:
    """Nothing, unless the lanes that `loop` lacks are idle. A known number is only rounded up."""
    if not _is_partial(loop) or not _is_idle_beyond(loop, _states(loop), place):
        return ()
    width, states = loop.width, _states(loop)
    if loop.stop.op == "const":
        native = place.machine.vector_bytes // min(each.dtype.itemsize for each in states)
        unit = min(native, 1 << (loop.stop.attr - 1).bit_length())
        width = min(-(-loop.stop.attr // unit) * unit, width)
    whole = replace(loop, stop=const(width), width=width)
    scope = inside(place.scope, whole)
    # A mask of 64-bit comparisons would be packed at each use.
    is_real = less(cast(loop.var, INT32), cast(loop.stop, INT32))

    def guarded(old: Expr, args: tuple[Expr, ...]) -> Expr:
        new = rebuild(old, args)
        if new.op != "load" or loop.var not in old.variables or old in states:
            return new
        if args[0] is TRUE and _is_inside(old, scope, place.rooms):
            # What was never written may be denormal, and so slow.
            return select(is_real, new, const(0, new.dtype))
        return rebuild(old, (all_of([args[0], is_real]), *args[1:]))

    body = [
        replace(each, values=evaluate(each.values, guarded))
        if isinstance(each, Store) and loop.stop is not whole.stop
        else each
        for each in loop.body
    ]
    return when([place.scope.simplify(positive(loop.stop))], (replace(whole, body=tuple(body)),))


def ends_a_tile(guard: Expr) -> bool:
    """Whether a load's `guard` is the kind that filling adds. A real lane is then close by."""
    return guard.op == "lt" and guard.args[0].op == "cast" and guard.args[0].dtype == INT32


def _has_idle_rows(rows: For, lanes: For, place: _Place) -> bool:
    """With masks they are skipped instead, so that rows still share the loads of a window."""
    is_open = rows.start is ZERO and rows.stop.op != "const" and not place.machine.has_masked_memory
    return is_open and _is_idle_beyond(rows, _states(lanes), place)


def _with_all_rows(rows: For, lanes: For, scope: Scope) -> Block:
    """The idle ones repeat the terms of the last that is real."""
    states = {each: each for each in _states(lanes)}
    clamped = {**states, rows.var: minimum(rows.var, sub(rows.stop, ONE))}
    body = [
        replace(each, values=substitute(each.values, clamped)) if isinstance(each, Store) else each
        for each in lanes.body
    ]
    whole = replace(rows, stop=const(rows.width), body=(replace(lanes, body=tuple(body)),))
    return when([scope.simplify(positive(rows.stop))], (whole,))


def _states(loop: For) -> list[Expr]:
    return [target for each in loop.body for target in targets_of(each)]


def _is_idle_beyond(loop: For, states: Sequence[Expr], place: _Place) -> bool:
    """Whether each state has an element for all of the loop's width, and none is read past it."""
    for state in states:
        room, indices = place.rooms.get(state.attr), indices_of(state)
        axes = [at for at, index in enumerate(indices) if loop.var in index.variables]
        if room is None or len(axes) != 1 or indices[axes[0]] is not loop.var or loop.stop.reads:
            return False
        if not room.scope.proves(at_most(const(loop.width), room.extents[axes[0]])):
            return False
        inner = [each.var for each in statements(room.life) if isinstance(each, For | Let)]
        if not loop.stop.variables.isdisjoint(inner):
            return False
        reads = _reads(state.attr, room.life, room.scope)
        if not all(scope.proves(less(indices_of(e)[axes[0]], loop.stop)) for e, scope in reads):
            return False
    return True


def _reads(buffer: Buffer, block: Block, scope: Scope) -> Iterator[tuple[Expr, Scope]]:
    for statement in block:
        own = [*loads_of(statement), *targets_of(statement) * isinstance(statement, Update)]
        yield from ((load, scope) for load in own if load.attr == buffer)
        if isinstance(statement, Let):
            scope = declaring(scope, statement.var)
        elif isinstance(statement, For):
            yield from _reads(buffer, statement.body, inside(scope, statement))
        elif isinstance(statement, If):
            yield from _reads(buffer, statement.then, assuming(scope, statement.condition))
            yield from _reads(buffer, statement.otherwise, scope)


def _is_inside(load: Expr, scope: Scope, rooms: Mapping[Buffer, _Room]) -> bool:
    """Whether the lanes of a run, of which the first is real, end within a temporary's row."""
    room = rooms.get(load.attr)
    return room is not None and scope.proves(less(load.args[-1], room.extents[-1]))
