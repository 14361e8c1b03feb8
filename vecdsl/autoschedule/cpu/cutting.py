"""Where a long loop runs faster as two, with a row of temporaries between them.

With few registers, the constants of two functions do not stay in them. Nor can enough vectors be
under way to hide a long chain of products ahead of a function.
"""

import math
from collections import Counter
from collections.abc import Container

from vecdsl.analysis import sites
from vecdsl.analysis.costs import FUNCTION, cost_of, is_function
from vecdsl.autoschedule.boxes import length
from vecdsl.autoschedule.inlining import chain_cost
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.traits import advancing, cost, has_even_ranges, picks_places
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import Expr, evaluate, walk
from vecdsl.lang.stages import Fold, Func, Reduce, Scatter, Stage, is_open_ended
from vecdsl.schedule.plan import is_map
from vecdsl.target import Machine

_FEW_REGISTERS, _LONG_CHAIN, _MOST_PIECES = 16, 4, 24
_LEAST_LANES, _DEAR_IN_A_CHAIN = 4, 12


class Cutter:
    """A stage that is cut off must fit in a tile of its reader, or it would go through memory.

    So `theirs`, whose loops or place the user sets, are left whole, and a loop has few pieces.
    """

    def __init__(self, model: Model[Machine], theirs: Container[str]) -> None:
        self._model, self._theirs = model, theirs
        # For each stage that was cut off, the one in whose loop it would have been.
        self._wholes: dict[str, str] = {}
        self._pieces = Counter[str]()

    def cuts(self, stage: Stage) -> bool:
        """Ask once about each map that would otherwise be inlined, readers first."""
        host = next(iter(self._model.reads_of[stage.name])).host
        if host not in self._theirs and _feeds_updates(stage, self._model):
            return True
        whole = self._wholes.get(host, host)
        is_allowed = host not in self._theirs and self._pieces[whole] < _MOST_PIECES
        if not (is_allowed and _pays_to_cut(stage, self._model)):
            return False
        self._wholes[stage.name] = whole
        self._pieces[whole] += 1
        return True


def feeds_one_chain(stage: Stage, model: Model[Machine]) -> bool:
    """Whether a dear map would be inlined into steps that have too few elements for lanes."""

    def is_scalar(read: Read) -> bool:
        host = model.stages[read.host]
        is_fold = isinstance(host, Func) and isinstance(host.reduction, Fold) and read.in_terms
        is_scan = bool(advancing(host)) and not host.ranges
        if not (is_fold or is_scan) or is_open_ended(host) or host.name in model.per_read:
            return False
        free = math.prod(length(model.whole(host)[var]) for var in model.independent(host))
        return free < _LEAST_LANES

    is_dear = cost(sites.results(stage)) >= _DEAR_IN_A_CHAIN
    return is_dear and not stage.step and all(map(is_scalar, model.reads_of[stage.name]))


def _feeds_updates(stage: Stage, model: Model[Machine]) -> bool:
    """Whether a dear map would wait behind the updates of a scatter into a few bins."""
    read, *others = model.reads_of[stage.name]
    host = model.stages[read.host]
    if others or not isinstance(host, Scatter) or host.step or host.indices or read.is_guarded:
        return False
    if not is_map(stage) or read.indices != tuple(each.var for each in host.ranges):
        return False
    is_one_by_one = picks_places(host, host.ranges[-1].var)
    bins = model.target.cores * math.prod(map(length, model.ends(host.name)))
    # Otherwise it is not cut into tiles, and the map would be stored whole.
    is_cut = all(each.combiner != "set" for each in host.writes) and has_even_ranges(host)
    is_cut &= bins < model.evaluations(host, model.whole(host), True)
    return is_one_by_one and is_cut and chain_cost(stage, model) >= _DEAR_IN_A_CHAIN


def _pays_to_cut(stage: Stage, model: Model[Machine]) -> bool:
    """Whether a map that is read once is better off in a loop of its own."""
    target, (read, *others) = model.target, model.reads_of[stage.name]
    if target.vector_registers > _FEW_REGISTERS or others or cost(sites.results(stage)) <= 1:
        return False
    host = model.stages[read.host]
    own = (*[axis.var for axis in host.axes], *[each.var for each in host.ranges])
    if read.indices != own or read.is_guarded or stage.step or host.step:
        return False
    if is_map(host):
        is_large = model.size(host.name) > target.l2_bytes
    else:
        is_large = _is_plain_reduction(host, model) and _is_like_an_input(stage, model)
    is_dear = min(cost(sites.results(stage)), model.cost(host.name, read.in_terms)) >= FUNCTION
    return is_large and (is_dear or _holds_up_a_function(stage, model))


def _is_plain_reduction(stage: Stage, model: Model[Machine]) -> bool:
    if not isinstance(stage, Func) or stage.order or stage.name in model.per_read:
        return False
    return isinstance(stage.reduction, Reduce) and has_even_ranges(stage)


def _is_like_an_input(stage: Stage, model: Model[Machine]) -> bool:
    """A stage with an element for each pair of things might not fit, should it be stored whole."""
    most = max((model.size(n) // model.element_bytes(n) for n in model.inputs), default=0)
    size = model.size(stage.name)
    return model.target.l2_bytes < size <= most * model.element_bytes(stage.name)


def _holds_up_a_function(stage: Stage, model: Model[Machine]) -> bool:
    uses = walk([root for each in model.safe.readers[stage.name] for root in sites.results(each)])
    operands = [arg for each in uses if is_function(each) for arg in each.args]
    is_operand = any(arg.op == "load" and arg.attr[0] == stage.name for arg in operands)
    return is_operand and model.remembered(_chains)[stage.name] >= _LONG_CHAIN


def _chains(model: Model[Machine]) -> dict[str, float]:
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
