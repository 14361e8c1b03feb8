"""How many registers a map needs at once. Each vector that is interleaved needs its own."""

from collections import Counter

from vecdsl.analysis import sites
from vecdsl.autoschedule.model import Model
from vecdsl.lang.build import rebuild
from vecdsl.lang.dtypes import BOOL, widened
from vecdsl.lang.expr import Expr, evaluate, indices_of, load, walk
from vecdsl.target import Machine


def bytes_per_lane(model: Model[Machine], name: str, vector: Expr) -> int:
    """The most that are held at one time, if operands are worked out in order."""
    roots = _written_out(name, model)
    nodes = walk(roots, lambda each: each.op != "load" or any(arg.reads for arg in each.args))
    nodes = [each for each in nodes if each.reads and vector in each.variables]
    uses = Counter([*roots, *[arg for each in nodes for arg in each.args]])
    sizes, held, most = dict[Expr, int](), 0, 0
    for node in nodes:
        for arg in node.args:
            uses[arg] -= 1
            held -= 0 if uses[arg] else sizes.pop(arg, 0)
        sizes[node] = _size(node, uses[node], model.target)
        held += sizes[node]
        most = max(most, held)
    return most


def _size(node: Expr, uses: int, machine: Machine) -> int:
    if node.op == "load" and uses == 1:
        # It is loaded by the instruction that takes it.
        return 0
    if node.dtype != BOOL:
        return widened(node.dtype).itemsize
    widest = max(widened(arg.dtype).itemsize for arg in node.args)
    return 0 if machine.has_masked_memory else widest


def _written_out(name: str, model: Model[Machine]) -> tuple[Expr, ...]:
    """A map's results, with the stages that are inlined in it. Loads have lost their guards."""
    done, bodies = dict[Expr, Expr](), dict[Expr, Expr]()
    # A stack, since a chain of inlined stages may be longer than Python's recursion limit.
    stack = list(roots := sites.results(model.stages[name]))
    while stack:
        current = stack[-1]
        if current in done or not current.reads:
            done.setdefault(stack.pop(), current)
        elif missing := [arg for arg in current.args if arg not in done]:
            stack += missing
        elif current.op != "load" or current.attr[0] not in model.inlined:
            done[current] = rebuild(current, tuple(done[arg] for arg in current.args))
        elif current not in bodies:
            stack.append(bodies.setdefault(current, _body(current, name, model)))
        else:
            done[current] = done[bodies[current]]
    return tuple(done[root] for root in roots)


def _body(access: Expr, host: str, model: Model[Machine]) -> Expr:
    source = model.stages[access.attr[0]]
    point = dict(zip([axis.var for axis in source.axes], indices_of(access), strict=True))

    def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
        if old.op != "load":
            return rebuild(old, args)
        indices = [model.moved(host, False, index, point) for index in indices_of(old)]
        return load(old.attr[0], indices, old.dtype, old.attr[1])

    return evaluate([sites.results(source)[access.attr[1]]], rule, point)[0]
