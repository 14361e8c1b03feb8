"""Put a barrier wherever a team's threads could otherwise race for a buffer.

Barriers lie between a team's own statements, never inside the thread loops that cut it up. So the
bounds of a partial tile, which only those loops have, cannot keep a thread from one.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

from vecdsl.lower.cuda import uses
from vecdsl.lower.cuda.homes import Home
from vecdsl.lower.cuda.leaders import Led
from vecdsl.lower.cuda.survey import Path
from vecdsl.lower.cuda.teams import Team
from vecdsl.lower.statements import (
    Barrier,
    Block,
    Buffer,
    For,
    If,
    Statement,
    Update,
    loads_of,
    targets_of,
)


class _Touch(NamedTuple):
    buffer: Buffer
    how: Literal["read", "write", "update"]
    by_leader: bool


_Touches: TypeAlias = frozenset[_Touch]


class Barriers:
    """`body` has them. `waiting` are the paths of the teams that they are for."""

    def __init__(self, block: Block, teams: Mapping[Path, Team], homes: Mapping[Buffer, Home]):
        self._teams, self._homes = teams, homes
        self.waiting: set[Path] = set()
        # Each element of a stage is stored once, so one that is not read here has no races.
        self._unread = {each for each in uses.written(block) if isinstance(each[0], str)}
        self._unread -= uses.read(block) | homes.keys()
        self.body = self._block(block, (), frozenset())[0]

    def _block(self, block: Block, path: Path, pending: _Touches) -> tuple[Block, _Touches]:
        """`pending` is what has been touched since the last barrier, before `block` and after."""
        if self._teams[path].size == 1:
            return block, pending
        result: list[Statement] = []
        for statement in block:
            touches = self._touches(statement, path)
            if self._conflict(pending, touches):
                result.append(self._barrier(path))
                pending = frozenset()
            changed, left = self._statement(statement, path, touches)
            result.append(changed)
            pending |= touches if uses.breaks_out(statement) else left
        return tuple(result), pending

    def _statement(
        self, statement: Statement, path: Path, touches: _Touches
    ) -> tuple[Statement, _Touches]:
        if isinstance(statement, Led) or not isinstance(statement, For | If):
            return statement, touches
        header = frozenset(self._own(statement, path, False))
        if isinstance(statement, If):
            then, left = self._block(statement.then, path, header)
            otherwise, more = self._block(statement.otherwise, path, header)
            return If(statement.condition, then, otherwise), left | more
        if statement.kind == "thread":
            inside = (*path, statement.var)
            body, left = self._block(statement.body, inside, frozenset())
            # The team's own buffers will be used again, for another iteration.
            is_busy = any(self._depth(each.buffer) == len(inside) for each in left)
            return replace(statement, body=body + self._barrier_if(is_busy, inside)), touches
        body, left = self._block(statement.body, path, header)
        if self._conflict(left, touches):
            body, left = (*body, self._barrier(path)), header
        leaves = any(map(uses.breaks_out, statement.body))
        return replace(statement, body=body), touches if leaves else left | header

    def _barrier_if(self, is_needed: bool, path: Path) -> Block:
        return (self._barrier(path),) if is_needed else ()

    def _barrier(self, path: Path) -> Barrier:
        self.waiting.add(path)
        return Barrier(self._teams[path].size if path else 0)

    def _conflict(self, earlier: _Touches, later: _Touches) -> bool:
        return any(
            a.how != b.how or (a.how == "write" and a.buffer not in self._unread)
            for a in earlier
            for b in later
            if a.buffer == b.buffer and not (a.by_leader and b.by_leader)
        )

    def _touches(self, statement: Statement, path: Path, by_leader: bool = False) -> _Touches:
        by_leader |= (
            isinstance(statement, Led) and statement.condition is self._teams[path].is_leader
        )
        inner: Block = ()
        if isinstance(statement, For):
            inner = statement.body
        elif isinstance(statement, If):
            inner = (*statement.then, *statement.otherwise)
        found = [self._touches(each, path, by_leader) for each in inner]
        return frozenset(self._own(statement, path, by_leader)).union(*found)

    def _own(self, statement: Statement, path: Path, by_leader: bool) -> Iterable[_Touch]:
        found = [_Touch(each.attr, "read", by_leader) for each in loads_of(statement)]
        found += [
            _Touch(each.attr, "update" if isinstance(statement, Update) else "write", by_leader)
            for each in targets_of(statement)
        ]
        return [each for each in found if self._depth(each.buffer) <= len(path)]

    def _depth(self, buffer: Buffer) -> float:
        """The length of the path of the team that shares `buffer`."""
        home = self._homes.get(buffer)
        return 0 if home is None else math.inf if home.space == "registers" else len(home.path)
