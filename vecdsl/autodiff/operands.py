"""Give a stage to each operand that a sum works out in its terms, as `tanh(x[i, k])` in a product.

Its cotangent is then one plain product, which everything in the operand shares. Otherwise each of
its reads would have a sum over all the terms, with the derivative inside.
"""

from dataclasses import replace
from functools import cache

from vecdsl.analysis import sites
from vecdsl.analysis.lifting import lifted, unspanned
from vecdsl.analysis.shifts import apart, shifts_in
from vecdsl.autodiff.activity import carries
from vecdsl.autodiff.graph import Graph
from vecdsl.lang.build import sub, substitute
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import Expr, walk
from vecdsl.lang.stages import Func, Reduce, Stage, expressions, transformed

_SHORT = 32


def lift_operands(stage: Stage, graph: Graph) -> None:
    """Also those that need no gradient, so that one schedule suits any choice of inputs.

    None has more elements than something that it reads, but for one short range.
    """
    if not isinstance(stage, Func) or not _is_a_plain_sum(stage):
        return
    loops, terms = sites.loop_variables(stage), sites.terms(stage)
    lengths = {each.var: sub(each.stop, each.start) for each in stage.ranges}
    short = [{var} for var, n in lengths.items() if n.op == "const" and n.attr <= _SHORT]

    def by_itself(name: str, node: Expr) -> tuple[Func, list[Expr]]:
        shifts = apart(e for e in shifts_in([node], loops) if node in e.unchanged([node]))
        return lifted(name, [node], stage, shifts, graph.stages)

    @cache
    def is_an_operand(node: Expr) -> bool:
        inner = node.args[0] if node.op == "cast" else node
        is_partial = inner.reads and inner.op != "read" and node.variables < {*loops}
        return carries(node) and is_partial and unspanned(by_itself("", node)[0]) in (set(), *short)

    reads = {}
    for node in filter(is_an_operand, walk(terms, lambda e: _is_open(e) and not is_an_operand(e))):
        own, (reads[node],) = by_itself(graph.stage_name(f"{stage.name}.operand"), node)
        graph.add(own)
    if reads:
        reduction = transformed(stage.reduction, lambda roots: substitute(roots, reads))
        graph.add(replace(stage, reduction=reduction))


def _is_open(node: Expr) -> bool:
    return carries(node) and node.op != "read"


def _is_a_plain_sum(stage: Func) -> bool:
    """A gate must see the cotangent that its value is a multiple of."""
    if not isinstance(stage.reduction, Reduce):
        return False
    return (
        all(each.combiner == "add" for each in stage.reduction.accumulators)
        and all(var.dtype == INT64 for var in sites.loop_variables(stage))
        and not any(each.reads for each in sites.header(stage))
        and not any(each.op == "gate" for each in walk(expressions(stage.reduction)))
    )
