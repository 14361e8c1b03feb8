"""A loop nest as text for people to read."""

from collections.abc import Iterator

from vecdsl.lang.expr import TRUE, Expr
from vecdsl.lang.notation import text
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Break,
    Buffer,
    Check,
    Fetch,
    For,
    Free,
    If,
    Let,
    Merge,
    Statement,
    Store,
    Update,
    element,
)


def show(block: Block) -> str:
    return "".join(f"{line}\n" for line, _ in lines(block))


def lines(
    block: Block, is_brief: bool = False, indent: str = ""
) -> Iterator[tuple[str, Statement]]:
    """Each line, and the statement that it is of. A brief one does not say what is stored."""
    for statement in block:
        if isinstance(statement, If) and statement.condition is TRUE:
            yield from lines(statement.then, is_brief, indent)
            continue
        yield indent + (_brief_line if is_brief else _line)(statement), statement
        if isinstance(statement, For):
            yield from lines(statement.body, is_brief, f"{indent}  ")
        elif isinstance(statement, If):
            yield from lines(statement.then, is_brief, f"{indent}  ")
            yield from [(f"{indent}else:", statement)] if statement.otherwise else []
            yield from lines(statement.otherwise, is_brief, f"{indent}  ")


def _brief_line(statement: Statement) -> str:
    match statement:
        case Store(targets):
            return f"{', '.join(f'{_name(each.attr)}[...]' for each in targets)} = ..."
        case Update(target, combiner):
            return f"{combiner} ... into {_name(target.attr)}[...]"
        case Fetch(place):
            return f"prefetch {_name(place.attr)}[...]"
    return _line(statement)


def _line(statement: Statement) -> str:
    match statement:
        case For(var, start, stop, _, kind):
            mark = "" if kind == "serial" else f"{kind} "
            return f"{mark}for {_text(var)} in {_text(start)}..{_text(stop)}:"
        case If(condition):
            return f"if {_text(condition)}:"
        case Let(var, value):
            return f"let {_text(var)} = {_text(value)}"
        case Store(targets, values):
            return f"{', '.join(map(_text, targets))} = {', '.join(map(_text, values))}"
        case Update(target, combiner, value):
            return f"{combiner} {_text(value)} into {_text(target)}"
        case Merge(targets):
            return f"combine {', '.join(map(_text, targets))} across threads"
        case Allocate(buffer, dtype, extents):
            return f"allocate {_text(element(buffer, extents, dtype))}: {dtype}"
        case Free(buffer):
            return f"free {_name(buffer)}"
        case Fetch(place, ahead):
            return f"prefetch {ahead} bytes after {_text(place)}"
        case Check(failed):
            return f"raise BoundsError if {_text(failed)}"
        case Break(condition):
            return f"break if {_text(condition)}"
    raise AssertionError(statement)


def _name(buffer: Buffer) -> str:
    name, component = buffer
    return f"{label(name)}{f'.{component}' if component else ''}"


def _text(expr: Expr) -> str:
    return text(expr, label)


def label(name: object) -> str:
    """A tuple is a stage, a loop or a role, and a number that tells like ones apart."""
    if isinstance(name, tuple):
        serial = name[2] if len(name) > 2 and isinstance(name[2], int) and name[2] > 0 else ""
        name = f"{name[0]}.{name[1]}{serial and f'#{serial}'}"
    return str(name) if str(name).isprintable() else ascii(name)
