"""Equations as MathML, which a browser typesets by itself."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from vecdsl.display.equations import Equation
from vecdsl.display.markup import Markup, joined, shortened, tag
from vecdsl.lang.dtypes import BOOL
from vecdsl.lang.expr import ZERO, Expr, evaluate
from vecdsl.lang.notation import number

_MINUS, _PRODUCT, _TIGHTEST = "\N{MINUS SIGN}", 10, 13
_INFIX = {
    **{op: (sign, 4) for op, sign in {"lt": "<", "le": "≤", "eq": "=", "ne": "≠"}.items()},
    "or": ("|", 5),
    "xor": ("⊕", 6),
    "and": ("&", 7),
    "shl": ("≪", 8),
    "shr": ("≫", 8),
    "add": ("+", 9),
    "sub": (_MINUS, 9),
    "mul": ("⋅", _PRODUCT),
    "mod": ("mod", _PRODUCT),
}
_LOGICAL = {"or": ("\N{LOGICAL OR}", 1), "and": ("∧", 2)}
_FENCES = {"abs": "||", "floor": "⌊⌋", "ceil": "⌈⌉"}
_LARGE = {"add": "∑", "mul": "∏"}


class _Part(NamedTuple):
    """A part that binds less tightly than its place needs is put in brackets."""

    markup: Markup
    binding: int = _TIGHTEST
    is_tall: bool = False


def typeset(equation: Equation) -> Markup:
    """The equation, and then what qualifies it."""
    relation = tag("mo", "←" if equation.updates else "=")
    parts = [_math(_of(equation.left), relation, _of(equation.right))]
    if equation.ranges:
        ranges = [_within(*map(_of, (r.var, r.start, r.stop))) for r in equation.ranges]
        parts.append(_math(_listed(ranges, rspace="0.6em")))
    if equation.clause:
        parts.append(_math(_word(equation.clause[0]), _of(equation.clause[1])))
    parts += [tag("span", equation.remark)] if equation.remark else []
    return tag("div", *parts, kind="line")


def _math(*children: Markup) -> Markup:
    return tag("math", *children, displaystyle="true")


def _of(expr: Expr) -> Markup:
    return evaluate([expr], _part)[0].markup


def _part(e: Expr, args: tuple[_Part, ...]) -> _Part:
    parts, is_tall = [each.markup for each in args], any(each.is_tall for each in args)

    def operand(at: int, binding: int) -> Markup:
        return parts[at] if args[at].binding >= binding else _fenced(parts[at], args[at].is_tall)

    if infix := (e.dtype == BOOL and _LOGICAL.get(e.op)) or _INFIX.get(e.op):
        sign, binding = infix
        # A sum takes in all that follows it, so nothing may.
        is_open = e.args[1].op == "over" and e.op != "mod"
        right = parts[1] if is_open else operand(1, binding + 1)
        spaced = (
            tag("mo", sign, lspace="0.22em", rspace="0.22em") if e.op == "mod" else tag("mo", sign)
        )
        return _Part(
            _row(operand(0, binding), spaced, right),
            min(binding, 9) if is_open else binding,
            is_tall,
        )
    match e.op:
        case "const":
            return _number(e)
        case "var" | "size" | "scalar":
            return _Part(_name(e.attr))
        case "read":
            name = _name(e.attr[0] + (f".{e.attr[1]}" if e.attr[1] else ""))
            return _Part(_row(name, _fenced(_listed(parts), is_tall, "[]")) if parts else name)
        case "neg" | "not":
            sign = tag("mo", _MINUS if e.op == "neg" else "¬")
            return _Part(_row(sign, operand(0, _PRODUCT)), 9, is_tall)
        case "div":
            return _Part(tag("mfrac", *parts), 12, True)
        case "floordiv":
            return _Part(_fenced(tag("mfrac", *parts), True, _FENCES["floor"]), is_tall=True)
        case "pow":
            return _Part(tag("msup", operand(0, _TIGHTEST), parts[1]), 12, is_tall)
        case "sqrt":
            return _Part(tag("msqrt", *parts), 12, is_tall)
        case "rsqrt":
            return _Part(tag("mfrac", tag("mn", 1), tag("msqrt", *parts)), 12, True)
        case "abs" | "floor" | "ceil":
            return _Part(_fenced(parts[0], is_tall, _FENCES[e.op]), is_tall=is_tall)
        case "select":
            return _Part(_cases(*parts), 0, True)
        case "over":
            signs = [_large(e, parts, at) for at in range(1, len(parts), 3)]
            term = parts[0] if e.args[0].op == "select" else operand(0, _PRODUCT)
            return _Part(_row(*signs, term), 0 if e.args[0].op == "select" else 9, True)
    name = tag("mi", e.dtype.name if e.op == "cast" else e.op)
    return _Part(_row(name, _fenced(_listed(parts), is_tall)), is_tall=is_tall)


def _number(e: Expr) -> _Part:
    spelled = number(e).replace("inf", "∞").replace("nan", "NaN").replace("-", _MINUS)
    if match := re.fullmatch(r"(.*\d)e\+?(\D?)0*(\d+)", spelled):
        power = tag("msup", tag("mn", 10), tag("mn", match[2] + match[3]))
        scaled = _Part(_row(tag("mn", match[1]), tag("mo", "⋅"), power), 9)
        return _Part(power, 12) if match[1] == "1" else scaled
    return _Part(tag("mn", spelled), 9 if spelled.startswith(_MINUS) else _TIGHTEST)


def _name(name: str) -> Markup:
    if match := re.fullmatch(r"([A-Za-z])(\d{1,6})", name):
        return tag("msub", tag("mi", match[1]), tag("mn", match[2]))
    return tag("mi", shortened(name, 40))


def _row(*children: Markup) -> Markup:
    return tag("mrow", *children)


def _word(word: str) -> Markup:
    return tag("mtext", f"{word}\N{NO-BREAK SPACE}")


def _listed(items: Sequence[Markup], **spacing: str) -> Markup:
    return _row(Markup(tag("mo", ",", **spacing).join(items)))


def _fenced(inner: Markup, is_tall: bool, fences: str = "()") -> Markup:
    left, right = (tag("mo", each, stretchy=str(is_tall).lower()) for each in fences)
    return _row(left, inner, right)


def _within(variable: Markup, start: Markup, stop: Markup) -> Markup:
    return _row(start, tag("mo", "≤"), variable, tag("mo", "<"), stop)


def _large(over: Expr, parts: Sequence[Markup], at: int) -> Markup:
    """The sign of a reduction, above the range whose variable is its `at`th operand."""
    (variable, start, stop), combiner = parts[at : at + 3], over.attr
    is_from_0 = over.args[at + 1] is ZERO
    limits = _row(variable, tag("mo", "<"), stop) if is_from_0 else _within(variable, start, stop)
    sign = tag(
        "mo", _LARGE.get(combiner, combiner), movablelimits="false", lspace=0, rspace="0.2em"
    )
    return tag("munder", sign, limits)


def _cases(condition: Markup, yes: Markup, no: Markup) -> Markup:
    rows = (yes, joined(_word("if"), condition)), (no, _word("otherwise"))
    table = [tag("mtr", *[tag("mtd", cell) for cell in row]) for row in rows]
    return _row(tag("mo", "{"), tag("mtable", *table, columnalign="left", displaystyle="true"))
