"""Find what a stage works out again and again, which a stage of its own could hold.

f(i) = sum(x[i + k] * exp(-k * k))        f.of_k(k) = exp(-k * k)
                                          f(i) = sum(x[i + k] * f.of_k[k])

f(i) = sum(w[k] * exp(x[i + k]))          f.of_ik(i) = exp(x[i])
                                          f(i) = sum(w[k] * f.of_ik[i + k])
"""

from collections.abc import Sequence
from typing import NamedTuple

from vecdsl.analysis import sites
from vecdsl.analysis.costs import cost_of
from vecdsl.analysis.shifts import Shift, apart, shifts_in
from vecdsl.lang.dtypes import BOOL, INT64, is_float
from vecdsl.lang.expr import Expr, accesses, walk
from vecdsl.lang.stages import Scatter, Stage

# What takes fewer reads and operations than this is not worth a load.
_LEAST_COST = 2


class Table(NamedTuple):
    """For what depends on just these `variables`, and on some only through their `shifts`."""

    variables: tuple[Expr, ...]
    shifts: tuple[Shift, ...]

    @property
    def label(self) -> str:
        """The two variables of a shift are written as one word."""
        later = {each.first: each.second for each in self.shifts}
        own = [var for var in self.variables if var not in later.values()]
        return "of_" + "_".join(var.attr + (later[var].attr if var in later else "") for var in own)


def tables_in(stage: Stage) -> dict[Table, list[Expr]]:
    """The largest expressions for each. Those with fewer variables come first."""
    roots, loops = sites.innermost(stage), sites.loop_variables(stage)
    unchanged = {each: each.unchanged(roots) for each in shifts_in(roots, loops)}
    places = [index for each in accesses(roots) for index in each.args]
    places += [i for w in stage.writes for i in w.index] if isinstance(stage, Scatter) else []
    # Proofs of bounds must see what is in an index.
    fixed = {*walk([*places, *sites.header(stage)])}
    costs, stateful, tables = dict[Expr, int](), set[Expr](), dict[Expr, Table]()
    for node in walk(roots):
        inner = 0 if node.op == "read" else sum(costs[arg] for arg in {*node.args})
        costs[node] = min(inner + _own_cost(node), _LEAST_COST)
        is_a_state = node.op == "state" or (node.op == "var" and node.dtype != INT64)
        if is_a_state or not stateful.isdisjoint(node.args):
            stateful.add(node)
        elif costs[node] == _LEAST_COST and node.dtype != BOOL and node not in fixed:
            own = [s for s, same in unchanged.items() if node in same and s.first in node.variables]
            if own or node.variables < {*loops}:
                used = tuple(var for var in loops if var in node.variables)
                tables[node] = Table(used, tuple(apart(own)))

    def largest(table: Table) -> list[Expr]:
        return [e for e in walk(roots, lambda e: tables.get(e) != table) if tables.get(e) == table]

    found = sorted(dict.fromkeys(tables.values()), key=lambda each: len(each.variables))
    return {each: largest(each) for each in found if each.variables}


def cost_in(roots: Sequence[Expr]) -> int:
    """Operations and reads, without the arithmetic of indices."""
    return sum(map(_own_cost, walk(roots, lambda each: each.op != "read")))


def _own_cost(node: Expr) -> int:
    is_a_value = node.reads or is_float(node.dtype)
    return cost_of(node) if is_a_value and node.variables and node.op != "cast" else 0
