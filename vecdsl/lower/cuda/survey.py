"""Where a function's thread loops lie, and which of them use each of its own buffers.

A path is the variables of the thread loops around a statement. Loops with the same path give each
iteration to the same threads, so what one leaves in registers the next can find there.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import rebuild
from vecdsl.lang.dtypes import DType
from vecdsl.lang.expr import Expr, accesses, evaluate, node
from vecdsl.lower.printing import label
from vecdsl.lower.scoping import assuming, declaring, inside
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Let,
    Merge,
    Statement,
    own_expressions,
    targets_of,
    with_expressions,
)

Path: TypeAlias = tuple[Expr, ...]


@dataclass
class Usage:
    """Of a buffer that is allocated at `path`, in each of `places`, with those extents.

    `axes` gives, for a thread loop's variable, the axes along which it is every access's index.
    """

    original: Buffer
    dtype: DType
    path: Path
    places: list[tuple[Scope, tuple[Expr, ...]]] = field(default_factory=list)
    writers: set[Path] = field(default_factory=set)
    users: set[Path] = field(default_factory=set)
    axes: dict[Expr, set[int]] = field(default_factory=dict)
    is_merged: bool = False
    has_vectors: bool = False


@dataclass(frozen=True)
class _Place:
    scope: Scope
    path: Path
    names: dict[Buffer, Buffer]
    lanes: frozenset[Expr] = frozenset()


class Survey:
    """In `body`, the buffers that have one name can have one place."""

    def __init__(self, block: Block, scope: Scope) -> None:
        self.usages: dict[Buffer, Usage] = {}
        self.widths: dict[Path, float] = defaultdict(lambda: 1)
        self.merging: set[Path] = set()
        self.reducing: set[Path] = set()
        self._names: dict[tuple[Buffer, Path, int], Buffer] = {}
        self.body = self._block(block, _Place(scope, (), {}))

    def _block(self, block: Block, place: _Place) -> Block:
        result: list[Statement] = []
        for statement in block:
            if isinstance(statement, Allocate):
                name = self._allocated(statement, place)
                place = replace(place, names={**place.names, statement.buffer: name})
                result.append(replace(statement, buffer=name))
                continue
            result.append(self._statement(_renamed(statement, place.names), place))
            if isinstance(statement, Let):
                place = replace(place, scope=declaring(place.scope, statement.var))
        return tuple(result)

    def _allocated(self, allocate: Allocate, place: _Place) -> Buffer:
        buffer, key = allocate.buffer, (allocate.buffer, place.path, len(allocate.extents))
        if key not in self._names:
            another = (label(buffer[0]), "again", len(self._names)), buffer[1]
            self._names[key] = another if buffer in self.usages else buffer
            self.usages[self._names[key]] = Usage(buffer, allocate.dtype, place.path)
        self.usages[self._names[key]].places.append((place.scope, allocate.extents))
        return self._names[key]

    def _statement(self, statement: Statement, place: _Place) -> Statement:
        for access in accesses(own_expressions(statement)):
            if access.attr in self.usages:
                self._used(access, statement, place)
        if isinstance(statement, Merge):
            self.merging.add(place.path)
        elif isinstance(statement, If):
            if_so = replace(place, scope=assuming(place.scope, statement.condition))
            then, otherwise = statement.then, statement.otherwise
            return If(statement.condition, self._block(then, if_so), self._block(otherwise, place))
        elif isinstance(statement, For):
            inner = replace(place, scope=inside(place.scope, statement))
            if statement.kind == "thread":
                inner = replace(inner, path=(*place.path, statement.var))
                self.reducing |= {inner.path} if statement.width else set()
                self.widths[inner.path] = max(
                    self.widths[inner.path], _most(statement, place.scope)
                )
            elif statement.kind == "vectorized":
                inner = replace(inner, lanes=place.lanes | {statement.var})
            return replace(statement, body=self._block(statement.body, inner))
        return statement

    def _used(self, access: Expr, statement: Statement, place: _Place) -> None:
        usage, indices = self.usages[access.attr], access.args[1:]
        usage.users.add(place.path)
        usage.has_vectors |= bool(indices and indices[-1].variables & place.lanes)
        if access in targets_of(statement):
            usage.writers.add(place.path)
            usage.is_merged |= isinstance(statement, Merge)
        for var in place.path[len(usage.path) :]:
            forms = var, place.scope.simplify(var)
            found = {at for at, index in enumerate(indices) if index in forms}
            usage.axes[var] = usage.axes.get(var, found) & found


def _most(loop: For, scope: Scope) -> float:
    most = None if loop.stop.reads else scope.most(loop.stop)
    return min(loop.width or math.inf, math.inf if most is None else most)


def _renamed(statement: Statement, names: dict[Buffer, Buffer]) -> Statement:
    def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
        if old.op == "load":
            return node("load", args, old.dtype, names.get(old.attr, old.attr))
        return rebuild(old, args)

    return with_expressions(statement, evaluate(own_expressions(statement), rule))
