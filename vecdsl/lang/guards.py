"""The conditions under which each part of an expression counts."""

from collections.abc import Iterable
from dataclasses import dataclass

from vecdsl.lang.build import negation
from vecdsl.lang.expr import Expr, walk

# Dropping a condition only weakens a guard, and keeps a long chain of selects linear.
_MOST_CONDITIONS = 24


@dataclass(frozen=True)
class Guard:
    """Conditions that hold whenever a node counts. If `exact`, it counts whenever they hold."""

    conditions: tuple[Expr, ...] = ()
    exact: bool = True

    def given(self, condition: Expr) -> "Guard":
        more = tuple(dict.fromkeys((*self.conditions, *literals(condition))))
        return Guard(more[-_MOST_CONDITIONS:], self.exact and len(more) <= _MOST_CONDITIONS)

    def either(self, other: "Guard") -> "Guard":
        if self is other:
            return self
        common = tuple(c for c in self.conditions if c in other.conditions)
        exact = any(g.exact and len(g.conditions) == len(common) for g in (self, other))
        return Guard(common, exact)


ALWAYS = Guard()


def literals(condition: Expr) -> list[Expr]:
    """Conditions whose conjunction is `condition`, seeing through `not (a or b)`."""
    found: dict[Expr, None] = {}
    seen: set[Expr] = set()
    stack = [condition]
    while stack:
        part = stack.pop()
        if part in seen or (part.op == "const" and part.attr):
            continue
        seen.add(part)
        if part.op == "and":
            stack.extend(reversed(part.args))
        elif part.op == "not" and part.args[0].op == "or":
            stack.extend(negation(arg) for arg in reversed(part.args[0].args))
        else:
            found[part] = None
    return list(found)


def is_all_data(condition: Expr) -> bool:
    """Whether each of its parts reads. Lowering leaves loads their guards only under such a one."""
    return condition.reads and all(each.reads for each in literals(condition))


def guards(roots: Iterable[Expr]) -> dict[Expr, Guard]:
    """The guard of every node under `roots` that reads memory or state.

    No condition in a node's guard depends on that node.
    """
    found = dict.fromkeys(roots, ALWAYS)
    for user in reversed(walk(found, lambda e: e.reads)):
        if not user.reads:
            continue
        for position, operand in enumerate(user.args):
            if operand.reads:
                guard = found[user]
                if user.op == "select" and position:
                    guard = guard.given(user.args[0] if position == 1 else negation(user.args[0]))
                elif user.op == "attempt":
                    guard = Guard(guard.conditions, exact=False)
                found[operand] = found[operand].either(guard) if operand in found else guard
    return found
