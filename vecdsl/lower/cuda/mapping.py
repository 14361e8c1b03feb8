"""The order of the passes that lead from the loops of one launch to the code of one thread."""

from dataclasses import dataclass, replace

from vecdsl.analysis.scope import Scope
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import const
from vecdsl.lower.cuda import uses
from vecdsl.lower.cuda.barriers import Barriers
from vecdsl.lower.cuda.function import BLOCKS, THREAD, Function, carried, count_of
from vecdsl.lower.cuda.grids import Grid
from vecdsl.lower.cuda.homes import homes_for, housed
from vecdsl.lower.cuda.leaders import led
from vecdsl.lower.cuda.merging import merged
from vecdsl.lower.cuda.offsets import Strides, flat
from vecdsl.lower.cuda.packing import packed
from vecdsl.lower.cuda.survey import Survey
from vecdsl.lower.cuda.teams import teams_for
from vecdsl.lower.flatten import dense_strides
from vecdsl.lower.scoping import declaring
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Buffer,
    Launch,
    statements,
    targets_of,
)
from vecdsl.target import Gpu

# By the grid's rank, the most blocks in a launch that needs global memory for each.
_MOST_WITH_SCRATCH = ((), (256,), (32, 8), (16, 4, 4))


@dataclass(frozen=True)
class Host:
    """What is known where a launch is made. `aligned` buffers start at a multiple of 16 bytes."""

    gpu: Gpu
    scope: Scope
    strides: Strides
    aligned: frozenset[Buffer]


@dataclass(frozen=True)
class _Threaded:
    body: Block
    threads: int
    shared: list[Allocate]
    scratch: list[Allocate]


def mapped(block: Block, host: Host, number: int) -> tuple[Function, Block]:
    """The function that runs `block`, and the statements that launch it as the `number`th."""
    grid = Grid(block, host.scope)
    threaded = _threaded(grid, host.gpu)
    limits = _MOST_WITH_SCRATCH[grid.rank] if threaded.scratch else Gpu.most_blocks
    rooms = grid.rooms(limits)
    scratch = [replace(each, extents=(*rooms[::-1], *each.extents)) for each in threaded.scratch]
    own = {each.buffer: dense_strides(each.extents) for each in (*threaded.shared, *scratch)}
    scope = declaring(grid.scope, THREAD)
    body = packed(flat(threaded.body, {**host.strides, **own}), scope, host.aligned | own.keys())
    body = grid.around(body, limits)

    inside = {e.buffer for e in (*statements(body), *threaded.shared) if isinstance(e, Allocate)}
    arrays = {each.attr: each.dtype for each in uses.elements(body) if each.attr not in inside}
    numbers = [each for each in uses.numbers(body) if each not in (THREAD, *BLOCKS)]
    facts = host.scope.facts
    ranges = {
        each: (facts.least(term), facts.most(term))
        for each in numbers
        if each.dtype == INT64 and (term := host.scope.term(each))
    }
    for index, room, limit in zip(BLOCKS, rooms, limits, strict=False):
        ranges[index] = 0, (host.scope.most(room) or limit) - 1
    shared = tuple(replace(each, extents=(const(count_of(each)),)) for each in threaded.shared)
    stage = grid.stage or _last_stage(block)
    function = Function(stage, arrays, tuple(numbers), ranges, threaded.threads, shared, body)
    launching = grid.launching(
        lambda counts: Launch(number, counts, tuple(arrays), tuple(map(carried, numbers))), limits
    )
    return function, (*scratch, *launching)


def _threaded(grid: Grid, gpu: Gpu) -> _Threaded:
    """A team with a barrier must lie in one warp. Making it smaller may call for more barriers."""
    survey = Survey(grid.body, grid.scope)
    waiting = {(), *survey.merging}
    while True:
        teams = teams_for(survey, grid.stage, waiting)
        homes = homes_for(survey.usages, teams, grid, gpu)
        shared = {buffer: home.room for buffer, home in homes.items() if home.space == "shared"}
        body = merged(led(housed(survey.body, homes), teams, homes), teams, shared)
        barriers = Barriers(body, teams, homes)
        if barriers.waiting <= waiting:
            scratch = [home.room for home in homes.values() if home.space == "global"]
            return _Threaded(barriers.body, teams[()].size, list(shared.values()), scratch)
        waiting |= barriers.waiting


def _last_stage(block: Block) -> str:
    name = [e.attr[0] for each in statements(block) for e in targets_of(each)][-1]
    return str(name[0] if isinstance(name, tuple) else name)
