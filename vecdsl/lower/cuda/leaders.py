"""Outside thread loops, all the threads of a team run the same statements. Only one may store."""

from collections.abc import Mapping
from dataclasses import dataclass

from vecdsl.lang.expr import TRUE
from vecdsl.lower.cuda import uses
from vecdsl.lower.cuda.function import Spread
from vecdsl.lower.cuda.homes import Home
from vecdsl.lower.cuda.survey import Path
from vecdsl.lower.cuda.teams import Team
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Let,
    Merge,
    Statement,
    Store,
    statements,
    variable,
    when,
    with_blocks,
)


@dataclass(frozen=True)
class Led(If):
    """Statements that only a team's first thread runs."""


def led(
    block: Block, teams: Mapping[Path, Team], homes: Mapping[Buffer, Home], path: Path = ()
) -> Block:
    """`block` as one thread runs it."""
    team = teams[path]

    def is_copied(buffer: Buffer) -> bool:
        home = homes.get(buffer)
        return home is not None and home.space == "registers" and home.path == path

    result: list[Statement] = []
    for statement in block:
        inner = list(statements((statement,)))
        own = {each.buffer for each in inner if isinstance(each, Allocate)}
        copied = set(map(is_copied, uses.written((statement,)) - own))
        needs_all = uses.has_loop(statement, "thread") or any(isinstance(e, Merge) for e in inner)
        if isinstance(statement, For) and statement.kind == "thread":
            inside = (*path, statement.var)
            result += _spread(statement, led(statement.body, teams, homes, inside), teams[inside])
        elif not needs_all and (team.size == 1 or False not in copied):
            result.append(statement)
        elif not needs_all and True not in copied and not uses.breaks_out(statement):
            if result and isinstance(earlier := result[-1], Led):
                result[-1] = Led(team.is_leader, (*earlier.then, statement))
            else:
                result.append(Led(team.is_leader, (statement,)))
        elif isinstance(statement, Store):
            result.append(If(TRUE, led(_apart(statement), teams, homes, path)))
        else:
            result.append(with_blocks(statement, lambda each: led(each, teams, homes, path)))
    return tuple(result)


def _spread(loop: For, body: Block, team: Team) -> Block:
    step = team.count if team.takes_turns else 0
    spread = Spread(loop.var, loop.start, loop.stop, body, "thread", loop.width, team.lane, step)
    return when([team.is_real] if step else [], (spread,))


def _apart(store: Store) -> Block:
    lets = [Let(variable(("stored", "value", n), e.dtype), e) for n, e in enumerate(store.values)]
    pairs = zip(store.targets, lets, strict=True)
    return (*lets, *[Store((target,), (let.var,)) for target, let in pairs])
