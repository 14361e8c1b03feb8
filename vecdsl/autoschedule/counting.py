"""Refuse an inlining that makes too many copies, long before their indices could be written out.

Copies that are at different places for one element of their host are different, so numbers will do.
"""

from collections import ChainMap
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from vecdsl.analysis import sites
from vecdsl.autoschedule.boxes import middle
from vecdsl.autoschedule.model import Model
from vecdsl.lang.expr import Expr, accesses, evaluate, indices_of, walk
from vecdsl.schedule.limits import check_inlined
from vecdsl.target import Target

_OPERATIONS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
}


def check_copies(inlined: Container[str], model: Model[Target]) -> None:
    """`inlined` are maps. Reads at indices that are not plain arithmetic go uncounted."""
    onward, branching = dict[str, list[Expr]](), set[str]()
    for name, stage in model.stages.items():
        loads = accesses([root for part in sites.PARTS for root in part(stage)])
        counted = [each for each in loads if each.attr[0] in onward and _is_plain(each)]
        if name in inlined and len(loads) > 1:
            branching.add(name)
        if name in inlined and (counted or name in branching):
            onward[name] = counted
        elif counted:
            _count(name, ChainMap({name: counted}, onward), branching, model)


def _count(
    host: str, onward: Mapping[str, list[Expr]], branching: Container[str], model: Model[Target]
) -> None:
    """Follow the reads in `onward` from one element of `host`, readers first."""
    places: dict[str, set[tuple[int, ...]]] = {host: set()}
    while places:
        stage = model.stages[max(places, key=model.positions.__getitem__)]
        own = places.pop(stage.name)
        point: Mapping[Expr, Any] = middle(model.whole(stage))
        if stage.name != host:
            point = dict(zip([a.var for a in stage.axes], np.array([*own]).T, strict=True))
        for load in onward[stage.name]:
            found = places.setdefault(load.attr[0], set())
            found.update(_places(load, {**model.sizes, **point}))
            if load.attr[0] in branching:
                check_inlined(load.attr[0], {host: len(found)})


def _places(load: Expr, known: Mapping[Expr, Any]) -> Iterable[tuple[int, ...]]:
    def rule(node: Expr, args: tuple[Any, ...]) -> Any:
        return _OPERATIONS[node.op](*args) if args else node.attr if node.op == "const" else 0

    with np.errstate(all="ignore"):
        columns = np.broadcast_arrays(*evaluate(indices_of(load), rule, known))
    return zip(*[each.ravel().tolist() for each in columns], strict=True) if columns else [()]


def _is_plain(load: Expr) -> bool:
    return all(not each.args or each.op in _OPERATIONS for each in walk(indices_of(load)))
