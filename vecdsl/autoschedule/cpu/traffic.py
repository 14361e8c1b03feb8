"""How large outputs get to memory: through a buffer of their own, or by streaming stores."""

import math

from vecdsl.analysis import sites
from vecdsl.analysis.dependences import dependences
from vecdsl.autoschedule.boxes import Box, element_bytes, length
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.reaches import period_of
from vecdsl.autoschedule.cpu.recurrences import can_defer
from vecdsl.autoschedule.model import Model, stepped
from vecdsl.autoschedule.steering import NO_YES
from vecdsl.autoschedule.traits import advancing
from vecdsl.lang.expr import accesses
from vecdsl.lang.stages import Func, Stage, sources
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.schedule.plan import is_map
from vecdsl.target import Machine

_LEAST_ROW_BYTES, _MOST_STEPS_KEPT = 512, 8
# A shifted row has two partial vectors.
_LEAST_SHIFTED_BYTES = 2048
# Of the last cache, arrays that take this share push each other out.
_FULL = 0.75
# With less work than this for each vector of results, a kernel that streams waits for memory. Then
# it is better off with whatever part of its arrays the cache still holds.
_HIDING_WORK, _OVERFULL = 24, 1.25


def worth_a_buffer(model: Model[Machine]) -> list[str]:
    """Outputs that would be read back from memory, in strips that clash, or against the grain."""
    stages, found = model.stages, []
    readers = {name: [s for s in stages.values() if name in sources(s)] for name in model.outputs}
    for name in dict.fromkeys(output.stage for output in model.safe.algorithm.outputs):
        stage = stages[name]
        if can_defer(stage, model) and stage.axes[-1].var in model.independent(stage):
            row = length(model.ends(name)[-1]) * element_bytes(stage)
            found += [name] * model.unless_set(stage, "buffer", NO_YES, row >= _LEAST_ROW_BYTES)
        elif _wants_its_batch_last(stage, model):
            found += [name] * model.unless_set(stage, "buffer", NO_YES, True)
        elif is_map(stage) and readers[name] and model.size(name) > model.target.l2_bytes / 2:
            is_alike = all(
                is_map(s) and model.ends(s.name) == model.ends(name) for s in readers[name]
            )
            found += [name] * model.unless_set(stage, "buffer", NO_YES, is_alike)
    return found


def _wants_its_batch_last(stage: Stage, model: Model[Machine]) -> bool:
    """Whether a recurrence that steps along its rows, and sums over itself, has a batch for lanes.

    Each core needs some vectors of the batch, and one vector's elements must stay in cache.
    """
    if not stage.ranges or not advancing(stage) or stage.axes[-1].var not in advancing(stage):
        return False
    whole, free, machine = model.whole(stage), model.independent(stage), model.target
    lanes = machine.vector_bytes // element_bytes(stage)
    batch = [var for var in free if length(whole[var]) >= 2 * lanes * machine.cores]
    item = model.size(stage.name) // math.prod(length(whole[var]) for var in free)
    if not batch or lanes * item > machine.l2_bytes or can_defer(stage, model):
        return False
    moving = [each for each in accesses(sites.terms(stage)) if batch[-1] in each.variables]
    return {each.attr[0] for each in moving} == {stage.name}


def stream_above(stage: Stage, core: Core, box: Box, model: Model[Machine]) -> int | None:
    """The size of an output at which all the arrays together no longer fit in cache."""
    name, machine = stage.name, model.target
    if name not in model.outputs or not isinstance(stage, Func) or not stage.axes:
        return None
    if any(read.host != name for read in model.reads_of[name]) or not _forgets(stage, core, model):
        return None
    last, row = stage.axes[-1].var, length(model.ends(name)[-1]) * element_bytes(stage)
    is_whole = core.step(last) * element_bytes(stage) >= CACHE_LINE or core.short
    is_turned = last in core.unrolled and core.step(last) * element_bytes(stage) == row
    is_aligned = len(stage.axes) == 1 or row % CACHE_LINE == 0
    is_aligned |= len(stage.axes) == 2 and bool(core.short or is_turned)
    is_aligned |= not stage.ranges and len(core.flat) + 1 == len(stage.axes)
    if not is_aligned and any(period_of(read, last) > 1 for read in model.reads_by[name]):
        # Shifted lanes would be out of step with the quotients, and would gather.
        return None
    is_plain = not (stage.ranges or stage.order or core.unrolled)
    rows = math.prod(length(model.whole(stage)[var]) for var in core.flat)
    run = rows * row if core.flat else element_bytes(stage) * length(box[last])
    is_aligned |= is_plain and core.vector is last and run >= _LEAST_SHIFTED_BYTES
    if core.vector is None or not (is_whole or is_turned):
        return None
    if not is_aligned and model.is_fixed(stage, last):
        return None
    if (streams := model.pick(stage, "stream", NO_YES)) is not None:
        return 0 if streams else None
    own = model.size(name) // len(stage.values)
    full = _OVERFULL if model.remembered(_would_wait_for_stores) else _FULL
    above = int(full * machine.last_cache_bytes * own / model.remembered(_all_bytes))
    is_small = own <= above and model.is_known(name)
    return None if is_small or above < machine.l2_bytes else above


def _forgets(stage: Func, core: Core, model: Model[Machine]) -> bool:
    """Whether a stage reads none of itself but its last few steps, which lie in rows."""
    if not stage.order:
        return True
    is_in_rows = core.vector is stage.axes[-1].var and advancing(stage) == [stage.axes[0].var]
    reach = max((each.reach for each in dependences(stage, model.safe)), default=0)
    return is_in_rows and reach < _MOST_STEPS_KEPT and stage.name not in stepped(model)


def _would_wait_for_stores(model: Model[Machine]) -> bool:
    """Whether results are much of the traffic, and take little work."""
    work = model.total_work(stage.name for stage in model.kept)
    written = sum(map(model.size, model.outputs))
    is_light = work * model.target.vector_bytes < _HIDING_WORK * written
    return is_light and 3 * written > model.remembered(_all_bytes)


def _all_bytes(model: Model[Machine]) -> int:
    return sum(map(model.size, {*model.inputs, *model.outputs}))
