"""Temporaries that outgrow a call's arrays, as attention's scores do, and set its peak memory."""

from collections import Counter
from collections.abc import Iterable

from vecdsl.autoschedule.boxes import box_bytes
from vecdsl.autoschedule.members import Candidate
from vecdsl.autoschedule.model import Model, standing_in
from vecdsl.lang.expr import Expr, walk
from vecdsl.target import Machine

# How many times a temporary's bytes count if they are more than all the arrays', and if it has an
# element for each pair of things whose numbers are only guessed.
_FOR_ITS_SIZE, _FOR_ITS_GROWTH = 8, 32


def weight_of_bytes(candidate: Candidate, model: Model[Machine], room: float) -> int:
    """More than 1 if tiles keep such a temporary small. Up to `room` bytes do not matter."""
    stage = candidate.stage
    axes = zip(stage.axes, model.remembered(_sizes_of_axes, stage.name), strict=True)
    sizes = {axis.var: own for axis, own in axes}
    if _has_pairs(sizes.values(), model):
        in_a_tile = [own for var, own in sizes.items() if var not in candidate.cut]
        return 1 if _has_pairs(in_a_tile, model) else _FOR_ITS_GROWTH
    size, given = model.size(stage.name), sum(map(model.size, model.remembered(_arrays)))
    is_spared = model.target.cores * box_bytes(stage, candidate.box) < size
    return _FOR_ITS_SIZE if is_spared and size > max(room, given) else 1


def _has_pairs(axes: Iterable[set[Expr]], model: Model[Machine]) -> bool:
    """Whether `axes` multiply run-time sizes that no array has together.

    An array's last axis counts features, such as a layer's, which stay few. So it is left out,
    unless it also counts the rows of a batch's items, as that of transposed keys does.
    """
    arrays = model.remembered(_arrays).values()
    features = {size for each in arrays if len(each) > 1 for size in each[-1]}
    features -= {size for each in arrays if len(each) > 2 and each[0] for size in each[-2]}
    counts = _product(each - features for each in axes)
    return counts.total() > 1 and not any(counts <= _product(each) for each in arrays)


def _product(axes: Iterable[set[Expr]]) -> Counter[Expr]:
    return Counter(size for axis in axes for size in axis)


def _arrays(model: Model[Machine]) -> dict[str, list[set[Expr]]]:
    names = {*model.inputs, *model.outputs} & model.safe.domains.keys()
    return {name: _sizes_of_axes(model, name) for name in names}


def _sizes_of_axes(model: Model[Machine], name: str) -> list[set[Expr]]:
    """The run-time sizes that each axis grows with."""
    same = model.remembered(standing_in)
    stops = [walk([span.stop] if span.stop else []) for span in model.safe.domains[name].spans]
    return [{same.get(each, each) for each in stop if each.op == "size"} for stop in stops]
