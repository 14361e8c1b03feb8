"""Where a function's own buffers live: in registers, in shared memory or in global scratch space.

A buffer is in registers if each thread reads only what its own team wrote. Every thread of that
team then computes the writes, and has a copy. Any other buffer is shared if it has a known size
that fits. The rest go to global memory, with a part for each block of a launch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import maximum, rebuild
from vecdsl.lang.expr import ONE, Expr, const, evaluate
from vecdsl.lower.cuda.function import BLOCKS, bytes_of, count_of
from vecdsl.lower.cuda.grids import Grid
from vecdsl.lower.cuda.survey import Path, Usage
from vecdsl.lower.cuda.teams import Team
from vecdsl.lower.printing import label
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Buffer,
    Free,
    Statement,
    own_expressions,
    with_blocks,
    with_expressions,
)
from vecdsl.schedule.refusals import refusal
from vecdsl.target import Gpu

_MOST_PRIVATE_BYTES, _MOST_COPIED_ELEMENTS = 4 << 10, 16
_BANK_BYTES, _HALF_THE_BANKS = 4, 64


@dataclass(frozen=True)
class Home:
    """`room` has the axes that `slots` index, and then the buffer's own `axes`.

    The team at `path` has the buffer to itself. In registers, it is the one that writes it.
    """

    space: Literal["registers", "shared", "global"]
    path: Path
    room: Allocate
    slots: tuple[Expr, ...]
    axes: tuple[int, ...]


def homes_for(
    usages: Mapping[Buffer, Usage], teams: Mapping[Path, Team], grid: Grid, gpu: Gpu
) -> dict[Buffer, Home]:
    """A global `room` lacks its first extents, which are those of the grid."""
    homes: dict[Buffer, Home] = {}
    candidates: dict[Buffer, Home] = {}
    for buffer, usage in usages.items():
        extents = _fixed_extents(usage)
        if home := _in_registers(Allocate(buffer, usage.dtype, ()), extents, usage, teams):
            homes[buffer] = home
        elif None not in extents and (not usage.path or teams[usage.path].size > 1):
            room = Allocate(buffer, usage.dtype, tuple(filter(None, extents)))
            candidates[buffer] = _for_each_team(_padded(room, usage), usage.path, teams)
    asked = [each for each in candidates if grid.rank and _is_asked_for(usages[each])]
    merged = [each.dtype.itemsize * gpu.warp for each in usages.values() if each.is_merged]
    left = gpu.shared_bytes - sum(merged)
    if sum(bytes_of(candidates[each].room) for each in asked) > left:
        raise _too_large(
            grid, {usages[each].original: candidates[each].room for each in asked}, left
        )
    for buffer in sorted(candidates, key=lambda e: (e not in asked, bytes_of(candidates[e].room))):
        if (size := bytes_of(candidates[buffer].room)) <= left:
            homes[buffer], left = candidates[buffer], left - size
    for buffer, usage in usages.items():
        if buffer not in homes:
            home = _for_each_team(
                Allocate(buffer, usage.dtype, _bounds(usage, grid)), usage.path, teams
            )
            slots = (*reversed(BLOCKS[: grid.rank]), *home.slots)
            homes[buffer] = replace(home, space="global", slots=slots)
    return homes


def housed(block: Block, homes: Mapping[Buffer, Home]) -> Block:
    """`block` with the indices of the `homes`. It allocates only what is in registers."""

    def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
        if old.op == "load" and (home := homes.get(old.attr)):
            args = (args[0], *home.slots, *[args[1 + axis] for axis in home.axes])
        return rebuild(old, args)

    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Allocate):
            home = homes[statement.buffer]
            result += [home.room] if home.space == "registers" else []
        elif not isinstance(statement, Free):
            changed = with_expressions(statement, evaluate(own_expressions(statement), rule))
            result.append(with_blocks(changed, lambda inner: housed(inner, homes)))
    return tuple(result)


def _fixed_extents(usage: Usage) -> list[Expr | None]:
    """A constant bound for each axis that has one."""
    bounds = [[scope.most(each) for each in extents] for scope, extents in usage.places]
    return [None if None in axis else const(max(*axis, 1)) for axis in zip(*bounds, strict=True)]


def _in_registers(
    scalar: Allocate, extents: Sequence[Expr | None], usage: Usage, teams: Mapping[Path, Team]
) -> Home | None:
    if usage.is_merged:
        return Home("registers", usage.path, scalar, (), ())
    owner, *others = usage.writers or [usage.path]
    if others or any(path[: len(owner)] != owner for path in usage.users):
        return None
    axes = list(range(len(extents)))
    for depth in range(len(usage.path), len(owner)):
        own = sorted(usage.axes[owner[depth]].intersection(axes))
        if not own or teams[owner[: depth + 1]].takes_turns:
            return None
        axes.remove(own[0])
    room = replace(scalar, extents=tuple(filter(None, [extents[axis] for axis in axes])))
    if teams[owner].size > 1:
        fits = count_of(room) <= _MOST_COPIED_ELEMENTS
    else:
        fits = bytes_of(room) <= _MOST_PRIVATE_BYTES
    is_fixed = len(room.extents) == len(axes)
    return Home("registers", owner, room, (), tuple(axes)) if fits and is_fixed else None


def _padded(room: Allocate, usage: Usage) -> Allocate:
    """Rows of some lengths would put a column in one bank or two. Vectors must stay aligned."""
    size = room.dtype.itemsize
    if len(room.extents) < 2 or room.extents[-1].attr * size % _HALF_THE_BANKS:
        return room
    extra = max((Gpu.vector_bytes if usage.has_vectors else _BANK_BYTES) // size, 1)
    return replace(room, extents=(*room.extents[:-1], const(room.extents[-1].attr + extra)))


def _for_each_team(room: Allocate, path: Path, teams: Mapping[Path, Team]) -> Home:
    axes = tuple(range(len(room.extents)))
    if not path:
        return Home("shared", path, room, (), axes)
    count = const(teams[()].size // teams[path].size)
    return Home(
        "shared", path, replace(room, extents=(count, *room.extents)), (teams[path].slot,), axes
    )


def _is_asked_for(usage: Usage) -> bool:
    """Whether a schedule put a stage here, and with it a known amount of memory."""
    is_fixed = all(each.op == "const" for _, extents in usage.places for each in extents)
    return is_fixed and isinstance(usage.original[0], str)


def _bounds(usage: Usage, grid: Grid) -> tuple[Expr, ...]:
    def bound(extent: Expr, scope: Scope) -> Expr:
        if (found := grid.bound(extent, scope)) is None:
            raise refusal(
                "",
                f"cannot compute {label(usage.original[0])!r} inside a GPU's block:",
                "data decides its size, and a block cannot allocate memory.",
                "Inline it, or compute it at root.",
            )
        return found

    each = [[bound(extent, scope) for extent in extents] for scope, extents in usage.places]
    return tuple(reduce(maximum, axis, ONE) for axis in zip(*each, strict=True))


def _too_large(grid: Grid, rooms: Mapping[Buffer, Allocate], limit: int) -> Exception:
    parts = ", ".join(f"{bytes_of(room)} for {buffer[0]!r}" for buffer, room in rooms.items())
    total = sum(map(bytes_of, rooms.values()))
    return refusal(
        "",
        f"a block of {grid.stage!r} would need {total} bytes of shared memory: {parts}.",
        f"The limit is {limit}. Use smaller tiles, or compute these further in or at root.",
    )
