"""A schedule as text: Python for people, and JSON for files.

    {"version": 1, "target": "cpu", "stages": [
        {"stage": "y", "directives": [{"directive": "parallel", "loop": "i"}]}]}

A directive's JSON fields are those of its dataclass. Order is held only by lists, so a tool that
sorts keys changes nothing. A stage appears again where that keeps the `cache_read`s in order.
"""

import json
import keyword
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, TypeAlias

from vecdsl import parsing
from vecdsl.errors import FormatError, located
from vecdsl.schedule.directives import (
    CacheRead,
    CacheWrite,
    Defer,
    Directive,
    Fuse,
    GpuBlocks,
    GpuThreads,
    GpuTile,
    Join,
    Prefetch,
    Reorder,
    Split,
    StoreAlong,
    Stream,
    Tile,
)

Chain: TypeAlias = tuple[str, Sequence[Directive]]

VERSION = 3
# A schedule is written in the earliest version that has all its directives.
_SINCE: dict[type[Directive], int] = {
    **dict.fromkeys((CacheWrite, Defer, Prefetch, StoreAlong, Stream), 2),
    Join: 3,
}

_WIDTH = 100
_KINDS = {kind.method: kind for kind in Directive.__subclasses__()}
_BY_KEYWORD = {Split: "into", Fuse: "into", CacheRead: "at", Stream: "above", Prefetch: "ahead"}


def call_of(directive: Directive) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments with which a user's call makes `directive`."""
    match directive:
        case Tile() | GpuTile():
            return (), dict(directive.factors)
        case Reorder() | GpuBlocks() | GpuThreads():
            return directive.loops, {}
    given = list(_fields(directive).items())
    if given and given[-1][1] is None and getattr(type(directive), given[-1][0], ...) is None:
        given.pop()
    named = _BY_KEYWORD.get(type(directive))
    return (
        tuple(value for name, value in given if name != named),
        {name: value for name, value in given if name == named},
    )


def to_python(target: str, chains: Sequence[Chain]) -> str:
    lines = [f"s = vd.Schedule({'' if target == 'cpu' else _literal(target)})"]
    for stage, directives in chains:
        parts = [f"s[{_literal(stage)}]", *map(_call_text, directives)]
        line = "".join(parts)
        lines.append(line if len(line) <= _WIDTH else "\n    ".join(["(", *parts]) + "\n)")
    return "\n".join(lines)


def to_json(target: str, chains: Sequence[Chain]) -> str:
    stages = [
        {"stage": stage, "directives": [{"directive": d.method, **_fields(d)} for d in directives]}
        for stage, directives in chains
    ]
    version = max((_SINCE.get(type(d), 1) for _, each in chains for d in each), default=1)
    text = json.dumps({"version": version, "target": target, "stages": stages})
    if excess := parsing.excess(text):
        raise FormatError(located(f"cannot write the schedule: {excess}"))
    return text


def from_json(text: str | bytes) -> tuple[Any, list[Chain]]:
    """The target and the chains. Their form is checked, and their values are not."""
    if not isinstance(text, str | bytes | bytearray):
        raise FormatError(located(f"a schedule's JSON is text, not {type(text).__name__}."))
    if excess := parsing.excess(text):
        raise FormatError(located(f"the text is too large to be a schedule: {excess}"))
    try:
        data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise _damaged(f"it is not JSON ({error})") from None
    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise _damaged("it has no version")
    if version > VERSION:
        raise FormatError(
            located(
                f"the schedule has format version {version}, and this release of vecdsl reads "
                f"up to {VERSION}. Upgrade vecdsl."
            )
        )
    _, target, stages = _values(data, "the schedule", ("version", "target", "stages"))
    chains: list[Chain] = []
    for chain in _items(stages, "stages"):
        stage, directives = _values(chain, "a stage", ("stage", "directives"))
        chains.append((stage, [_directive(stage, d) for d in _items(directives, "directives")]))
    return target, chains


def _field_names(kind: type[Directive]) -> list[str]:
    return [each.name for each in fields(kind)[len(fields(Directive)) :]]


def _fields(directive: Directive) -> dict[str, Any]:
    return {name: getattr(directive, name) for name in _field_names(type(directive))}


def _call_text(directive: Directive) -> str:
    arguments, keywords = call_of(directive)
    parts = [_literal(each) for each in arguments]
    if all(map(_is_keyword_name, keywords)):
        parts += [f"{name}={_literal(value)}" for name, value in keywords.items()]
    else:
        pairs = ", ".join(f"{_literal(name)}: {_literal(n)}" for name, n in keywords.items())
        parts.append(f"**{{{pairs}}}")
    return f".{directive.method}({', '.join(parts)})"


def _is_keyword_name(name: str) -> bool:
    # Python normalizes identifiers outside ASCII, which could change the name.
    plain = name.isascii() and name.isidentifier()
    return plain and not keyword.iskeyword(name) and name != "__debug__"


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))})"
    if isinstance(value, str) and '"' not in value:
        return f'"{repr(value)[1:-1]}"'
    return repr(value)


def _directive(stage: Any, data: object) -> Directive:
    method = data.get("directive") if isinstance(data, dict) else None
    if not isinstance(method, str) or method not in _KINDS:
        raise _damaged(f"{method!r:.40} is not one of the directives, {', '.join(_KINDS)}")
    kind = _KINDS[method]
    _, *values = _values(data, method, ("directive", *_field_names(kind)))
    if kind in (Reorder, GpuBlocks, GpuThreads):
        _items(values[0], "loops")
    if kind in (Tile, GpuTile):
        pairs = [_items(pair, "each of factors") for pair in _items(values[0], "factors")]
        if len({p[0] for p in pairs if len(p) == 2 and isinstance(p[0], str)}) != len(pairs):
            raise _damaged(f"{method} needs pairs of a loop and a factor, each loop once")
    return kind(stage, *values)


def _values(data: object, what: str, names: Sequence[str]) -> list[Any]:
    if not isinstance(data, dict) or data.keys() != set(names):
        raise _damaged(f"{what} needs exactly the fields {', '.join(names)}")
    return [data[name] for name in names]


def _items(data: object, what: str) -> list[Any]:
    if not isinstance(data, list):
        raise _damaged(f"{what} must be a list")
    return data


def _damaged(problem: str) -> FormatError:
    return FormatError(located(f"damaged schedule: {problem}."))
