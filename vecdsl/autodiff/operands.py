"""Give a stage to each operand that a sum works out in its terms, as `tanh(x[i, k])` in a product.

Its cotangent is then one plain product, which everything in the operand shares. Otherwise each of
its reads would have a sum over all the terms, with the derivative inside.
"""

from collections.abc import Callable
from dataclasses import replace

from vecdsl.analysis import sites
from vecdsl.analysis.lifting import lifted
from vecdsl.analysis.shifts import apart, shifts_in
from vecdsl.autodiff.activity import carries, leaves
from vecdsl.autodiff.graph import Graph
from vecdsl.lang.build import sub, substitute
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import Expr, accesses, walk
from vecdsl.lang.stages import Func, Reduce, Stage, expressions, transformed

_SHORT = 32


def lift_operands(stage: Stage, is_active: Callable[[Expr], bool], graph: Graph) -> None:
    """None has more elements than something that it reads, but for short ranges."""
    if not isinstance(stage, Func) or not _is_a_plain_sum(stage):
        return
    loops, terms = sites.loop_variables(stage), sites.terms(stage)
    short = {each.var for each in stage.ranges if _is_short(sub(each.stop, each.start))}

    def is_an_operand(node: Expr) -> bool:
        inner = node.args[0] if node.op == "cast" else node
        if not (carries(node) and inner.args and inner.op != "read" and node.variables < {*loops}):
            return False
        is_bounded = any(node.variables - short <= each.variables for each in accesses([node]))
        return is_bounded and any(map(is_active, leaves([node])))

    reads = {}
    for node in filter(is_an_operand, walk(terms, lambda e: _is_open(e) and not is_an_operand(e))):
        shifts = apart(e for e in shifts_in([node], loops) if node in e.unchanged([node]))
        name = graph.stage_name(f"{stage.name}.operand")
        own, (reads[node],) = lifted(name, [node], stage, shifts, graph.stages)
        graph.add(own)
    if reads:
        reduction = transformed(stage.reduction, lambda roots: substitute(roots, reads))
        graph.add(replace(stage, reduction=reduction))


def _is_short(length: Expr) -> bool:
    return length.op == "const" and length.attr <= _SHORT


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
