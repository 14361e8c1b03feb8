"""The inequalities that would make one statement simpler if they were known to hold."""

from collections.abc import Iterator

from vecdsl.analysis.scope import Scope
from vecdsl.index.facts import cases
from vecdsl.index.terms import Term
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import TRUE, Expr, accesses, indices_of
from vecdsl.lang.guards import literals
from vecdsl.lower.statements import Block, For, If, Statement, own_expressions, statements


def wishes(statement: Statement, scope: Scope, fastest: Expr | None) -> Iterator[Term]:
    """Terms that would best not be negative. `fastest` is the variable that changes most often."""
    if isinstance(statement, For) and statement.kind in ("vectorized", "unrolled"):
        yield -scope.term(statement.start)
        yield scope.term(statement.stop) - statement.width
    if isinstance(statement, If):
        yield from _to_hold(statement.condition, scope)
    loads = accesses(own_expressions(statement))
    for predicate in dict.fromkeys(each.args[0] for each in loads if each.args[0] is not TRUE):
        yield from _to_hold(predicate, scope)
    for index in dict.fromkeys(index for each in loads for index in indices_of(each)):
        if index.dtype == INT64 and fastest is not None and fastest in index.variables:
            yield from to_be_linear(scope.term(index), scope, fastest)


def has_columns(block: Block, unrolled: frozenset[Expr] = frozenset()) -> bool:
    """Whether lanes run across the rows of an array, and unrolled copies along them."""
    for each in block:
        if isinstance(each, For) and each.kind == "vectorized":
            roots = [root for inner in statements(each.body) for root in own_expressions(inner)]
            for *row, last in [indices_of(e) for e in accesses(roots) if indices_of(e)]:
                if last.variables & unrolled and any(each.var in at.variables for at in row):
                    return True
        elif isinstance(each, For):
            if has_columns(
                each.body, unrolled | {each.var} if each.kind == "unrolled" else unrolled
            ):
                return True
        elif isinstance(each, If) and has_columns(each.then, unrolled):
            return True
    return False


def _to_hold(condition: Expr, scope: Scope) -> Iterator[Term]:
    for part in literals(condition):
        yield from () if part.reads else scope.inequalities(part)


def to_be_linear(index: Term, scope: Scope, fastest: Expr) -> Iterator[Term]:
    """For each clamp, wrap or choice in `index`, that it leaves the moving part as it is."""
    for atom in index.atoms:
        moving = [part for part in atom.parts if fastest in part.variables]
        if not moving or atom.volatile:
            continue
        if atom.kind == "choice":
            yield from _to_hold(atom.key.key, scope)
            moving = list(atom.parts[:1])
        elif atom.kind in ("min", "max") and len(moving) == 1:
            sign = 1 if atom.kind == "max" else -1
            yield from ((moving[0] - part) * sign for part in atom.parts if part is not moving[0])
        elif atom.kind == "mod" and moving[0] is atom.parts[0]:
            dividend, divisor = atom.parts
            # A step back, as in `(x - 1) % 100`, has become `(x + 99) % 100`.
            is_back = not divisor.body and 2 * dividend.constant > divisor.constant
            dividend -= divisor * is_back
            yield from (dividend, divisor - 1 - dividend)
        for part in moving:
            yield from to_be_linear(part, scope, fastest)


def each_case(term: Term) -> Iterator[Term]:
    """Terms of which `term` is the least."""
    for monomial, coefficient in term.body.items():
        if len(monomial) == 1 and monomial[0].kind == ("min" if coefficient > 0 else "max"):
            for case in cases(term, monomial[0]):
                yield from each_case(case)
            return
    yield term
