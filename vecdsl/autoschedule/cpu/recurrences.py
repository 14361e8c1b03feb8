"""Recurrences whose every step sums over the earlier ones, as in a triangular solve."""

from vecdsl.analysis import sites
from vecdsl.analysis.dependences import stepping_range
from vecdsl.autoschedule.model import Model, element_bytes, length
from vecdsl.lang.stages import Func, Stage, is_open_ended, sources
from vecdsl.target import Machine

_LEAST_TERMS, _LEAST_ROW_BYTES = 16, 512


def can_defer(stage: Stage, model: Model[Machine]) -> bool:
    """Whether several steps can share most of their terms."""
    if not isinstance(stage, Func) or not stage.order or stage.step or is_open_ended(stage):
        return False
    has_steps = any(step.recurrence == stage.name for s in model.stages.values() for step in s.step)
    own = stepping_range(stage, {stage.name})
    if has_steps or own is None or stage.name in sources(sites.header(stage)):
        return False
    return length(model.whole(stage)[own.var]) >= _LEAST_TERMS


def worth_a_buffer(model: Model[Machine]) -> list[str]:
    """Outputs that read narrow strips of themselves. Far apart, those would evict each other."""
    found = []
    for name in dict.fromkeys(output.stage for output in model.safe.algorithm.outputs):
        stage = model.stages[name]
        if can_defer(stage, model) and stage.axes[-1].var in model.independent(stage):
            row = length(model.ends(name)[-1]) * element_bytes(stage)
            found += [name] * (row >= _LEAST_ROW_BYTES)
    return found
