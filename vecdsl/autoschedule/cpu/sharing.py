"""Whether threads should share each step of a recurrence, as strips of its columns.

Side by side they take cache lines from each other, and each fetches much of what the other reads.
So a strip must be wide, unless its arithmetic hides that.
"""

import math

from vecdsl.autoschedule.boxes import element_bytes, length
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.model import Model, stepped
from vecdsl.autoschedule.traits import advancing
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Stage
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.target import Machine

# A strip is contested if each step reads back a line that another thread has written to.
_STRIP_BYTES, _CONTESTED_STRIP_BYTES = 1 << 10, 3 << 10
# With so much work for each vector, any strip will do.
_HIDING_WORK, _CONTESTED_HIDING_WORK = 20, 45


def columns_of_a_step(stage: Stage, core: Core, model: Model[Machine]) -> list[Expr]:
    """The last axes of a recurrence, if each step is a plain map along them, of known size."""
    axes, free = [axis.var for axis in stage.indices], model.independent(stage)
    after = axes[axes.index(advancing(stage)[-1]) + 1 :]
    is_plain = not stage.ranges and stage.name not in model.remembered(stepped)
    is_plain &= all(var in free and model.is_fixed(stage, var) for var in after)
    return after if is_plain and core.vector in after else []


def most_strips(stage: Stage, columns: list[Expr], model: Model[Machine], is_alone: bool) -> float:
    """Of a recurrence that `is_alone`, or else of a reader with which recurrences keep step."""
    if not all(model.is_fixed(stage, var) for var in columns):
        return math.inf
    whole = model.whole(stage)
    row = element_bytes(stage) * math.prod(length(whole[var]) for var in columns)
    sources = [] if is_alone else [read.source for read in model.reads_by[stage.name]]
    stages = [model.stages[name] for name in {stage.name, *sources} if name in model.stages]
    work = model.total_work(each.name for each in stages if advancing(each))
    vectors = model.size(stage.name) / model.target.vector_bytes
    if is_alone and row % CACHE_LINE:
        least, hiding = _CONTESTED_STRIP_BYTES, _CONTESTED_HIDING_WORK
    else:
        least, hiding = _STRIP_BYTES, _HIDING_WORK
    return max(row // (CACHE_LINE if work >= hiding * vectors else least), 1)
