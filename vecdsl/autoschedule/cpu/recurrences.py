"""Recurrences whose every step sums over the earlier ones, as in a triangular solve."""

from vecdsl.analysis import sites
from vecdsl.analysis.dependences import stepping_range
from vecdsl.autoschedule.boxes import length
from vecdsl.autoschedule.model import Model
from vecdsl.lang.stages import Func, Stage, is_open_ended, sources
from vecdsl.target import Machine

_LEAST_TERMS = 16


def can_defer(stage: Stage, model: Model[Machine]) -> bool:
    """Whether several steps can share most of their terms."""
    if not isinstance(stage, Func) or not stage.order or stage.step or is_open_ended(stage):
        return False
    has_steps = any(step.recurrence == stage.name for s in model.stages.values() for step in s.step)
    own = stepping_range(stage, {stage.name})
    if has_steps or own is None or stage.name in sources(sites.header(stage)):
        return False
    return length(model.whole(stage)[own.var]) >= _LEAST_TERMS
