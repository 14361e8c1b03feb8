"""What a stage tells by itself, with no sizes and no readers: its axes' roles, and its cost."""

import math
from collections import Counter
from collections.abc import Callable

from vecdsl.analysis import sites
from vecdsl.analysis.costs import cost_of, is_function
from vecdsl.lang.build import negation
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import FALSE, Expr, accesses, evaluate, walk
from vecdsl.lang.guards import literals
from vecdsl.lang.stages import Func, Reduce, Scatter, Stage, used_by_terms


def advancing(stage: Stage) -> list[Expr]:
    """The axes along which a recurrence advances, most significant first."""
    order = stage.order if isinstance(stage, Func) else None
    return [stage.axes[axis].var for axis in order.over] if order else []


def ignored(stage: Stage) -> list[Expr]:
    """The axes along which a stage's reduction does not change."""
    if not isinstance(stage, Func) or not stage.ranges or stage.order:
        return []
    used = used_by_terms(stage)
    return [axis.var for axis in stage.axes if axis.var not in used]


def has_even_ranges(stage: Stage) -> bool:
    """Whether all its elements have the same ranges, and no data decides them."""
    ends = [end for each in stage.ranges for end in (each.start, each.stop)]
    return not any(end.variables or end.reads for end in ends)


def ends_alike(stage: Stage, var: Expr | None) -> bool:
    """Whether it is a plain reduction whose ranges are the same all along its axis `var`."""
    ends = [end for each in stage.ranges for end in (each.start, each.stop)]
    is_plain = isinstance(stage, Func) and isinstance(stage.reduction, Reduce)
    is_axis = any(axis.var is var for axis in stage.axes)
    return is_plain and is_axis and all(var not in end.variables for end in ends)


def drops_points(stage: Stage) -> bool:
    """Whether data decides which of a scatter's points count. A test that raises is no choice."""
    for write in stage.writes if isinstance(stage, Scatter) else ():
        condition, failed = write.condition, FALSE
        if condition.op == "checked":
            condition, failed, _ = condition.args
        if any(each.reads for each in {*literals(condition)} - {*literals(negation(failed))}):
            return True
    return False


def has_one_target(stage: Scatter, var: Expr) -> bool:
    """Whether the points along a range go to the same element, and can be combined first."""
    places = [index for write in stage.writes for index in write.index]
    is_range = any(each.var is var for each in stage.ranges)
    is_combined = all(write.combiner != "set" for write in stage.writes)
    return is_range and is_combined and all(var not in index.variables for index in places)


def picks_places(stage: Scatter, var: Expr | None) -> bool:
    """Whether data sends each point along `var` to a place of its own."""
    places = accesses([index for write in stage.writes for index in write.index])
    return any(var in each.variables for each in places)


def waited_for(stage: Stage) -> float:
    """The cost of the functions that lie between a recurrence's last step and its next."""
    return _between_steps(stage, lambda node: cost_of(node) * (cost_of(node) > 1))


def links_of(stage: Stage) -> float:
    """How many instructions a recurrence's step waits for. Products are fused with sums."""

    def count(node: Expr) -> int:
        is_free = node.op == "select" and not node.args[0].reads
        return node.op not in ("mul", "neg", "checked") and not is_free

    return _between_steps(stage, count)


def _between_steps(stage: Stage, weight: Callable[[Expr], int]) -> float:
    def rule(node: Expr, args: tuple[float, ...]) -> float:
        if node.op == "load" and node.attr[0] == stage.name:
            return 0
        return max(args, default=-math.inf) + weight(node)

    return max(0, *evaluate(sites.results(stage), rule))


def pieces_of(stage: Stage) -> dict[Expr, Expr]:
    """If a stage is a stack or scatters one, the reads that are its pieces, and what chooses."""
    value = stage.writes[0].value if isinstance(stage, Scatter) else stage.values[0]
    chooser = value.args[0].variables if value.op == "select" else frozenset()

    def is_choice(e: Expr) -> bool:
        return e.op == "select" and not e.args[0].reads and e.args[0].variables == chooser

    found = walk([value], is_choice) if len(chooser) == 1 else []
    loads = [e for e in found if e.op == "load" and e.variables.isdisjoint(chooser)]
    return {load: axis for load in loads for axis in chooser}


def is_shifted(index: Expr, var: Expr) -> bool:
    return index is var or (
        index.op in ("add", "sub") and index.args[0] is var and not index.args[1].variables
    )


def computed_with(roots: tuple[Expr, ...]) -> set[Expr]:
    return {each for each in walk(roots, lambda e: e.op != "load") if each.op == "var"}


def cost(roots: tuple[Expr, ...]) -> float:
    return sum(map(cost_of, _counted(roots)))


def has_function(roots: tuple[Expr, ...]) -> bool:
    return any(map(is_function, _counted(roots)))


def costs_by_variables(stage: Stage) -> Counter[frozenset[Expr]]:
    """The cost of a stage's terms or else of its results, by the variables that they depend on."""
    found = Counter[frozenset[Expr]]()
    for each in _counted(sites.innermost(stage)):
        found[each.variables] += cost_of(each) * (each.op != "load")
    return found


def _counted(roots: tuple[Expr, ...]) -> list[Expr]:
    """Index arithmetic is taken to be free."""
    nodes = walk(roots, lambda e: e.op != "load" or any(arg.reads for arg in e.args))
    return [e for e in nodes if e.args and (e.reads or (e.variables and is_float(e.dtype)))]
