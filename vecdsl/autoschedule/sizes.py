"""Values to assume for sizes that are known only at run time.

They are large: code made for a large array loses little on a small one, and the reverse is false.
Only the width of a window is taken to be small.
"""

import math
from itertools import islice

from vecdsl.analysis import sites
from vecdsl.analysis.estimates import guess
from vecdsl.lang.expr import Expr, accesses, indices_of, walk
from vecdsl.lang.sizes import required_equal, value_of
from vecdsl.lang.stages import Algorithm, ScalarParameter
from vecdsl.lower import arguments
from vecdsl.lower.variant import Variant

_ELEMENTS, _LEAST, _WINDOW = 1 << 20, 32, 4
# A stage with an element for each pair of things would otherwise be beyond any machine.
_PAIRED = 1 << 12
_PARTS, _MOST_TRIALS = (2, 3, 4, 8), 16


def assumed(algorithm: Algorithm, variant: Variant) -> dict[Expr, int]:
    """Every array gets about a million elements, or fewer if it must match one with more axes."""
    found: dict[Expr, int] = {}
    for array in (*arguments.inputs(algorithm, variant), *arguments.outputs(algorithm, variant)):
        known = math.prod(max(extent.attr, 1) for extent in array.shape if extent.op == "const")
        open_axes = sum(extent.op != "const" for extent in array.shape)
        for size in [node for node in walk(array.shape) if node.op == "size"]:
            share = max(round((_ELEMENTS / known) ** (1 / open_axes)), _LEAST)
            found[size] = min(found.get(size, share), share)
    for stage in algorithm.stages:
        extents = [axis.extent for axis in stage.axes]
        found |= {n: min(found[n], _PAIRED) for n in extents if n in found and extents.count(n) > 1}
    found |= dict.fromkeys(_windows(algorithm), _WINDOW)
    for a, b in required_equal(algorithm) * 2:
        sizes = [each for each in (a, b) if each in found]
        fixed = [each.attr for each in (a, b) if each.op == "const"]
        if len(sizes) + len(fixed) == 2:
            found |= dict.fromkeys(sizes, min(fixed or [found[each] for each in sizes]))
    return _permitted(found, algorithm) | dict(variant.estimates)


def _permitted(found: dict[Expr, int], algorithm: Algorithm) -> dict[Expr, int]:
    """If a requirement fails, as one on slices of a row may, a part of one size may meet it."""
    conditions = list(dict.fromkeys(each.condition for each in algorithm.requirements))

    def failing(sizes: dict[Expr, int]) -> list[Expr]:
        return [each for each in conditions if value_of(each, sizes) == 0]

    suspects = [each for each in walk(failing(found)) if each in found]
    trials = (_divided(found, size, n, algorithm) for n in _PARTS for size in suspects)
    return next((each for each in islice(trials, _MOST_TRIALS) if not failing(each)), found)


def _divided(
    sizes: dict[Expr, int], size: Expr, parts: int, algorithm: Algorithm
) -> dict[Expr, int]:
    """With a part of `size`, and so of those that must equal it, or an expression in it."""
    moved = {size: max(sizes[size] // parts, 1)}
    for pair in required_equal(algorithm) * 2:
        for own, other in (pair, pair[::-1]):
            used = walk([other])
            if own in sizes and own not in (*moved, *used) and not moved.keys().isdisjoint(used):
                # A slice that is guessed to be empty would make a requirement hold for nothing.
                moved[own] = int(value_of(other, sizes | moved) or 0) or sizes[own]
    return sizes | moved


def _windows(algorithm: Algorithm) -> set[Expr]:
    """The sizes that set how far a reduction reads around each element."""
    ints = {each.value for each in algorithm.parameters if isinstance(each, ScalarParameter)}
    shapes = [algorithm.by_name[each.stage].axes for each in algorithm.outputs]
    found, results = set(), [axis.extent for axes in shapes for axis in axes if axis.extent]
    for stage in algorithm.stages:
        axes = {axis.var for axis in stage.axes}
        indices = [i for access in accesses(sites.terms(stage)) for i in indices_of(access)]
        sliding = {v for i in indices if not axes.isdisjoint(i.variables) for v in i.variables}
        for size in walk(
            [end for r in stage.ranges if r.var in sliding for end in (r.start, r.stop)]
        ):
            extents = [axis.extent for axis in stage.axes if axis.extent] or results
            trends = [
                guess(each, {size: _LEAST}) - guess(each, {size: _WINDOW}) for each in extents
            ]
            if size.op == "size" and max(trends, default=0) <= 0 and (size in ints or any(trends)):
                found.add(size)
    return found
