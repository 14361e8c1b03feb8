"""Statements: the loops, buffers and stores that an algorithm and its schedule become.

An element of a buffer is named by the `load` that would read it. A buffer is a load's `attr`: a
stage's name and a component. Lowering's own buffers and variables are named by tuples, which no
name of a user's can equal. `Allocate` and `Let` hold until the end of the block that they are in.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeGuard

from vecdsl.lang.build import all_of
from vecdsl.lang.dtypes import DType
from vecdsl.lang.expr import TRUE, ZERO, Expr, accesses, node
from vecdsl.lang.stages import Combiner
from vecdsl.schedule.directives import Kind

Buffer: TypeAlias = tuple[Hashable, int]


@dataclass(frozen=True)
class For:
    """`var` runs from `start` up to `stop`: if vectorized or unrolled, within 0 up to `width`.

    Its kind aside, a block of statements always means what it would if run in order.
    """

    var: Expr
    start: Expr
    stop: Expr
    body: "Block"
    kind: Kind = "serial"
    width: int = 0

    @property
    def lanes(self) -> tuple[Expr, Expr, int]:
        """What copies of a vectorized loop from 0 have in common."""
        return self.var, self.stop, self.width


@dataclass(frozen=True)
class If:
    condition: Expr
    then: "Block"
    otherwise: "Block" = ()


@dataclass(frozen=True)
class Let:
    """Names a value that comes from data, so that bounds can be written in terms of it."""

    var: Expr
    value: Expr


@dataclass(frozen=True)
class Store:
    """All the values are computed before any is stored."""

    targets: tuple[Expr, ...]
    values: tuple[Expr, ...]


@dataclass(frozen=True)
class Update:
    """Combines `value` into `target`, which several lanes of a vector may share.

    The values `beside` it go into the next elements. Only the writer of LLVM IR makes those.
    """

    target: Expr
    combiner: Combiner
    value: Expr
    beside: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Merge:
    """Each thread of the loops before this has added to a copy of `targets`, which have no axes.

    Those copies are combined. `values` are `targets` combined with `others`, which hold a copy.
    """

    targets: tuple[Expr, ...]
    others: tuple[Expr, ...]
    values: tuple[Expr, ...]


@dataclass(frozen=True)
class Allocate:
    """The last axis is contiguous. A negative extent counts as 0."""

    buffer: Buffer
    dtype: DType
    extents: tuple[Expr, ...]


@dataclass(frozen=True)
class Free:
    """The buffer is not used again."""

    buffer: Buffer


@dataclass(frozen=True)
class Check:
    """Stops the call if `failed`. `code` is the failure's number plus one."""

    failed: Expr
    code: Expr


@dataclass(frozen=True)
class Break:
    """Says that the rest of the loop over `loop` would change nothing. It may be ignored."""

    condition: Expr
    loop: Expr


@dataclass(frozen=True)
class Site:
    """Where the stages placed at the loop `counter` go. None is the root."""

    counter: Expr | None


@dataclass(frozen=True)
class Launch:
    """The host starts the `function`th function on a GPU, with `buffers` and then `numbers`."""

    function: int
    grid: tuple[Expr, ...]
    buffers: tuple[Buffer, ...]
    numbers: tuple[Expr, ...]


@dataclass(frozen=True)
class Barrier:
    """`threads` adjacent threads wait for each other, and then see what each has written."""

    threads: int = 0


@dataclass(frozen=True)
class Copy:
    """`count` elements from `source` on go to `target` at once. Both are aligned to their size."""

    target: Expr
    source: Expr
    count: int


@dataclass(frozen=True)
class Turn:
    """Copies `rows` rows of `columns` elements to `buffer`, transposed, or if it `stores`, back.

    The rows start at `first`, `stride` apart. A column of `buffer` has room for `width` of them.
    Unless `ahead` is 0, the memory that many bytes after each row is asked for, as by a `Fetch`.
    """

    first: Expr
    stride: Expr
    rows: Expr
    columns: int
    width: int
    buffer: Buffer
    stores: bool
    ahead: int = 0


@dataclass(frozen=True)
class Fetch:
    """A hint that the memory `ahead` bytes after `place` will soon be read. It may not exist."""

    place: Expr
    ahead: int


Statement: TypeAlias = (
    For | If | Let | Store | Update | Allocate | Free | Check | Break | Site | Turn | Fetch
) | (Merge | Launch | Barrier | Copy)
Block: TypeAlias = tuple[Statement, ...]


def element(buffer: Buffer, indices: Iterable[Expr], dtype: DType) -> Expr:
    return node("load", (TRUE, *indices), dtype, buffer)


def variable(label: tuple[Any, ...], dtype: DType) -> Expr:
    return node("var", (), dtype, label)


def when(conditions: Iterable[Expr], block: Block) -> Block:
    """A condition that reads memory is tested only after those that do not, and those before it."""
    conditions = list(conditions)
    fixed = all_of(each for each in conditions if not each.reads)
    for condition in reversed([fixed, *[each for each in conditions if each.reads]]):
        block = block if condition is TRUE or not block else (If(condition, block),)
    return block


def is_straight_vector(loop: Statement | None) -> TypeGuard[For]:
    """Whether it is a vectorized loop from 0 with no blocks or declarations, and a fixed end."""
    if not isinstance(loop, For) or loop.kind != "vectorized":
        return False
    is_plain = all(isinstance(each, Store | Update | Check | Fetch) for each in loop.body)
    return is_plain and loop.start is ZERO and not loop.stop.reads


def own_expressions(statement: Statement) -> tuple[Expr, ...]:
    """What a statement evaluates, apart from the statements inside it."""
    match statement:
        case For():
            return statement.start, statement.stop
        case If() | Break():
            return (statement.condition,)
        case Let():
            return (statement.value,)
        case Store():
            return (*statement.targets, *statement.values)
        case Update():
            return statement.target, statement.value, *statement.beside
        case Allocate():
            return statement.extents
        case Check():
            return statement.failed, statement.code
        case Merge():
            return (*statement.targets, *statement.others, *statement.values)
        case Copy():
            return statement.target, statement.source
        case Fetch():
            return (statement.place,)
        case Turn():
            return statement.first, statement.stride, statement.rows
    return ()


def targets_of(statement: Statement) -> tuple[Expr, ...]:
    """The elements that a statement itself writes. They are the first of its expressions."""
    if isinstance(statement, Store | Merge):
        return statement.targets
    return (statement.target,) if isinstance(statement, Update | Copy) else ()


def loads_of(statement: Statement) -> list[Expr]:
    """The elements that a statement itself reads, apart from the target of an `Update`."""
    targets = targets_of(statement)
    indices = [index for target in targets for index in target.args]
    return accesses([*indices, *own_expressions(statement)[len(targets) :]])


def with_expressions(statement: Statement, new: Sequence[Expr]) -> Statement:
    """`statement` with `new` in place of its own expressions."""
    match statement:
        case For():
            return replace(statement, start=new[0], stop=new[1])
        case If() | Break():
            return replace(statement, condition=new[0])
        case Let():
            return Let(statement.var, new[0])
        case Store():
            return Store(tuple(new[: len(new) // 2]), tuple(new[len(new) // 2 :]))
        case Update():
            return Update(new[0], statement.combiner, new[1], tuple(new[2:]))
        case Allocate():
            return replace(statement, extents=tuple(new))
        case Check():
            return Check(*new)
        case Merge():
            count = len(statement.targets)
            return Merge(*[tuple(new[at : at + count]) for at in range(0, len(new), count)])
        case Copy():
            return Copy(new[0], new[1], statement.count)
        case Fetch():
            return Fetch(new[0], statement.ahead)
        case Turn():
            return replace(statement, first=new[0], stride=new[1], rows=new[2])
    return statement


def with_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    if isinstance(statement, For):
        return replace(statement, body=change(statement.body))
    if isinstance(statement, If):
        return replace(
            statement, then=change(statement.then), otherwise=change(statement.otherwise)
        )
    return statement


def rewritten(block: Block, change: Callable[[Sequence[Expr]], Sequence[Expr]]) -> Block:
    """`block` with the expressions of each statement, at any depth, passed through `change`."""
    changed = [with_expressions(each, change(own_expressions(each))) for each in block]
    return tuple([with_blocks(each, lambda inner: rewritten(inner, change)) for each in changed])


def statements(block: Block) -> Iterator[Statement]:
    """Every statement of `block`, at any depth, in order."""
    pending = list(reversed(block))
    while pending:
        statement = pending.pop()
        yield statement
        if isinstance(statement, For):
            pending.extend(reversed(statement.body))
        elif isinstance(statement, If):
            pending.extend(reversed((*statement.then, *statement.otherwise)))
