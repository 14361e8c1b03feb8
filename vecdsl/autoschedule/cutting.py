"""Where a long elementwise loop runs faster as two, with a row of temporaries between them.

With few registers, the constants of two functions do not stay in them. Nor can enough vectors be
under way to hide a long chain of products ahead of a function.
"""

import math

from vecdsl.analysis import sites
from vecdsl.analysis.costs import cost_of
from vecdsl.autoschedule.model import Model
from vecdsl.autoschedule.traits import FUNCTION, cost, is_function
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import Expr, evaluate, walk
from vecdsl.lang.stages import Stage
from vecdsl.schedule.plan import is_map
from vecdsl.target import Machine, Target

_FEW_REGISTERS, _LONG_CHAIN = 16, 4


def pays_to_cut(stage: Stage, model: Model[Target]) -> bool:
    """Whether a map that is read once is better off in a loop of its own."""
    target, (read, *others) = model.target, model.reads_of[stage.name]
    if not isinstance(target, Machine) or target.vector_registers > _FEW_REGISTERS or others:
        return False
    host = model.stages[read.host]
    is_alike = read.indices == tuple(axis.var for axis in host.axes) and not read.is_guarded
    is_large = model.size(host.name) > target.l2_bytes and not (stage.step or host.step)
    if not (is_map(host) and is_alike and is_large):
        return False
    is_dear = min(cost(sites.results(stage)), model.cost(host.name, False)) >= FUNCTION
    return is_dear or _holds_up_a_function(stage, model)


def _holds_up_a_function(stage: Stage, model: Model[Target]) -> bool:
    uses = walk([root for each in model.safe.readers[stage.name] for root in sites.results(each)])
    operands = [arg for each in uses if is_function(each) for arg in each.args]
    is_operand = any(arg.op == "load" and arg.attr[0] == stage.name for arg in operands)
    return is_operand and model.remembered(_chains)[stage.name] >= _LONG_CHAIN


def _chains(model: Model[Target]) -> dict[str, float]:
    """For each map, how many products wait for each other, if nothing slower sets the pace.

    Sums are mostly fused with them.
    """
    chains: dict[str, float] = {}

    def rule(node: Expr, args: tuple[float, ...]) -> float:
        if node.op == "load":
            return chains.get(node.attr[0], 0)
        if not node.reads:
            return 0
        if cost_of(node) > 1 or -math.inf in args:
            return -math.inf
        return max(args, default=0) + (node.op == "mul" and is_float(node.dtype))

    for name, stage in model.stages.items():
        if is_map(stage):
            chains[name] = min(evaluate(sites.results(stage), rule))
    return chains
