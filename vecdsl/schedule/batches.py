"""A scatter whose first ranges only say which row is written is a scatter for each row.

Those ranges become indices under the same names. A row is then filled just before it is written,
threads need no copies of it, and it can be computed inside its reader's tiles.

    y = scatter((n, bins), (n, m), lambda i, k: ((i, x[i, k]), 1))
    y(i) = scatter(bins, m, lambda k: (x[i, k], 1))
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from vecdsl.analysis.domains import known_of_sizes
from vecdsl.lang.build import equal, substitute
from vecdsl.lang.expr import TRUE, ZERO
from vecdsl.lang.stages import Algorithm, Scatter, Stage, transformed
from vecdsl.schedule.directives import Directive, StoreAlong


def with_batches(algorithm: Algorithm, directives: Iterable[Directive]) -> Algorithm:
    """An axis that one of `directives` names stays as it is."""
    named = {(each.stage, each.axis) for each in directives if isinstance(each, StoreAlong)}

    def batched(stage: Stage) -> Stage:
        while isinstance(stage, Scatter) and _starts_with_a_batch(stage, algorithm):
            if (stage.name, stage.axes[len(stage.indices)].var.attr) in named:
                break
            stage = _with_one_more_index(stage)
        return stage

    return replace(algorithm, stages=tuple(map(batched, algorithm.stages)))


def _starts_with_a_batch(stage: Scatter, algorithm: Algorithm) -> bool:
    if min(len(stage.ranges), len(stage.writes[0].index)) < 2 or stage.step:
        return False
    first, extent = stage.ranges[0], stage.axes[len(stage.indices)].extent
    if extent is None or first.start is not ZERO or first.stop.reads or first.stop.variables:
        return False
    is_own = all(write.index[0] is first.var for write in stage.writes)
    return is_own and known_of_sizes(algorithm).simplify(equal(first.stop, extent)) is TRUE


def _with_one_more_index(stage: Scatter) -> Scatter:
    first, *others = stage.ranges
    writes = tuple(replace(write, index=write.index[1:]) for write in stage.writes)
    renamed = partial(substitute, replacements={stage.axes[len(stage.indices)].var: first.var})
    return transformed(replace(stage, ranges=tuple(others), writes=writes), renamed)
