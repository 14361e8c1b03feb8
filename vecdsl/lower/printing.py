"""A loop nest as text for people to read."""

from collections.abc import Iterator

from vecdsl.lang.expr import TRUE, Expr
from vecdsl.lang.notation import text
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Break,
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
    return "".join(f"{line}\n" for line in _lines(block, ""))


def _lines(block: Block, indent: str) -> Iterator[str]:
    for statement in block:
        if isinstance(statement, If) and statement.condition is TRUE:
            yield from _lines(statement.then, indent)
            continue
        yield indent + _line(statement)
        if isinstance(statement, For):
            yield from _lines(statement.body, f"{indent}  ")
        elif isinstance(statement, If):
            yield from _lines(statement.then, f"{indent}  ")
            yield from [f"{indent}else:"] if statement.otherwise else []
            yield from _lines(statement.otherwise, f"{indent}  ")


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
        case Free((name, component)):
            return f"free {label(name)}{f'.{component}' if component else ''}"
        case Fetch(place, ahead):
            return f"prefetch {ahead} bytes after {_text(place)}"
        case Check(failed):
            return f"raise BoundsError if {_text(failed)}"
        case Break(condition):
            return f"break if {_text(condition)}"
    raise AssertionError(statement)


def _text(expr: Expr) -> str:
    return text(expr, label)


def label(name: object) -> str:
    """A tuple is a stage, a loop or a role, and a number that tells like ones apart."""
    if isinstance(name, tuple):
        serial = name[2] if len(name) > 2 and isinstance(name[2], int) and name[2] > 0 else ""
        name = f"{name[0]}.{name[1]}{serial and f'#{serial}'}"
    return str(name) if str(name).isprintable() else ascii(name)
