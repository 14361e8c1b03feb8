"""Divide a loop nest between the host and the functions that it launches.

Each nest of block loops is a function. So is each run of statements between them, in one block.
What lies around block loops stays on the host, which allocates the buffers that launches share.
"""

from dataclasses import dataclass, replace

from vecdsl.lang.build import substitute
from vecdsl.lang.expr import Expr, const
from vecdsl.lower.cuda import failures, uses
from vecdsl.lower.cuda.function import Function, bytes_of
from vecdsl.lower.cuda.mapping import Host, mapped
from vecdsl.lower.cuda.offsets import with_offsets
from vecdsl.lower.flatten import dense_strides
from vecdsl.lower.scoping import assuming, declaring, inside
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Buffer,
    For,
    Free,
    If,
    Let,
    Merge,
    Statement,
    Store,
    element,
    rewritten,
    statements,
    variable,
)

_MOST_BYTES_KEPT_INSIDE = 16 << 10


@dataclass(frozen=True)
class _Run:
    """Statements for a function of one block."""

    body: Block


def divided(nest: Block, host: Host, functions: list[Function]) -> Block:
    """The host's flat statements. What they launch is added to `functions`."""
    if failures.has_checks(nest):
        nest = (*failures.CLEARING, *nest)
    from_data = {each.var for each in statements(nest) if isinstance(each, Let)}
    return _Divider(functions, from_data).block(nest, host)


class _Divider:
    def __init__(self, functions: list[Function], from_data: set[Expr]) -> None:
        self._functions, self._from_data = functions, from_data

    def block(self, block: Block, host: Host) -> Block:
        result: list[Statement] = []
        for part in _parts(block):
            if isinstance(part, _Run):
                result += self._launched(_with_own_totals(part.body), host)
            elif isinstance(part, For) and part.kind == "block":
                result += self._grid(part, host)
            else:
                result.append(self._statement(part, host))
            if isinstance(part, Let):
                host = replace(host, scope=declaring(host.scope, part.var))
            elif isinstance(part, Allocate):
                strides = {**host.strides, part.buffer: dense_strides(part.extents)}
                host = replace(host, strides=strides, aligned=host.aligned | {part.buffer})
        return tuple(result)

    def _statement(self, statement: Statement, host: Host) -> Statement:
        flat = with_offsets(statement, host.strides)
        if isinstance(statement, For) and isinstance(flat, For):
            body = self.block(statement.body, replace(host, scope=inside(host.scope, statement)))
            return replace(flat, body=body, kind="serial")
        if isinstance(statement, If) and isinstance(flat, If):
            if_so = replace(host, scope=assuming(host.scope, statement.condition))
            then, otherwise = statement.then, statement.otherwise
            return If(flat.condition, self.block(then, if_so), self.block(otherwise, host))
        return flat

    def _grid(self, loop: For, host: Host) -> Block:
        if not loop.start.reads and not loop.stop.reads:
            return self._launched((loop,), host)
        start, stop = (
            Let(variable((*loop.var.attr, role), end.dtype), end)
            for role, end in (("start", loop.start), ("stop", loop.stop))
        )
        return self.block((start, stop, replace(loop, start=start.var, stop=stop.var)), host)

    def _launched(self, body: Block, host: Host) -> Block:
        function, launching = mapped(
            failures.recording(body, self._from_data), host, len(self._functions)
        )
        self._functions.append(function)
        if not failures.has_checks(body):
            return launching
        return (*launching, with_offsets(failures.CHECKING, host.strides))


def _parts(block: Block) -> list[Statement | _Run]:
    """Read from the end, so that it is known what is needed after each run."""
    parts: list[Statement | _Run] = []
    later: set[Expr | Buffer] = {failures.STATUS.attr}
    run: list[Statement] = []
    before: list[Statement] = []

    def end_run() -> None:
        body = tuple(reversed(run))
        later.update(uses.numbers(body), uses.buffers(body))
        parts.extend(
            [*[_Run(body)] * bool(uses.written(body) or failures.has_checks(body)), *before]
        )
        run.clear()
        before.clear()

    for statement in reversed(block):
        if isinstance(statement, Free):
            if not run:
                end_run()
            parts.append(statement)
        elif isinstance(statement, Allocate) and not _stays_inside(statement, later):
            before.append(statement)
            later.update(uses.numbers((statement,)))
        elif _is_for_the_host(statement, later):
            end_run()
            parts.append(statement)
            later.update(uses.numbers((statement,)), uses.buffers((statement,)))
        else:
            run.append(statement)
    end_run()
    return parts[::-1]


def _stays_inside(allocate: Allocate, later: set[Expr | Buffer]) -> bool:
    is_ours = isinstance(allocate.buffer[0], tuple) and allocate.buffer not in later
    is_fixed = all(extent.op == "const" for extent in allocate.extents)
    return is_ours and is_fixed and bytes_of(allocate) <= _MOST_BYTES_KEPT_INSIDE


def _is_for_the_host(statement: Statement, later: set[Expr | Buffer]) -> bool:
    if isinstance(statement, Let):
        return statement.var in later
    return uses.has_loop(statement, "block") or uses.breaks_out(statement)


def _with_own_totals(body: Block) -> Block:
    """Each thread needs a copy of what is merged, even if later launches read the result."""
    inner = list(statements(body))
    own = {each.buffer for each in inner if isinstance(each, Allocate)}
    merged = [e for each in inner if isinstance(each, Merge) for e in each.targets]
    copies = {
        e: element(((*e.attr[0], "own"), e.attr[1]), (), e.dtype)
        for e in merged
        if e.attr not in own
    }
    if not copies:
        return body
    return (
        *[Allocate(each.attr, each.dtype, ()) for each in copies.values()],
        Store(tuple(copies.values()), tuple(const(0, each.dtype) for each in copies)),
        *rewritten(body, lambda roots: substitute(roots, copies)),
        Store(tuple(copies), tuple(copies.values())),
    )
