"""Which recurrences can keep step with a reader, and so be computed a row at a time."""

from collections.abc import Iterable

from vecdsl.analysis.dependences import resuming_axis
from vecdsl.autoschedule.cpu.recurrences import can_defer
from vecdsl.autoschedule.model import Model, Read, stepped
from vecdsl.autoschedule.traits import advancing, is_shifted
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Func, Stage
from vecdsl.target import Machine


def paces(reader: Stage, model: Model[Machine]) -> list[Expr]:
    """The axes of `reader` along which it goes forwards through the steps of a recurrence."""
    if isinstance(reader, Func) and reader.order and reader.order.reverse:
        return []
    found = [
        axis.var
        for read in model.reads_by[reader.name]
        if read.source != reader.name and (at := _steps(read.source, model)) is not None
        for axis in reader.indices
        if is_shifted(read.indices[at], axis.var)
    ]
    return [var for var in dict.fromkeys(found) if advancing(reader) in ([], [var])]


def keep_step(leader: Stage, var: Expr, members: Iterable[str], model: Model[Machine]) -> bool:
    """Whether each recurrence among `members`, readers first, is read a step further at each `var`.

    One that had to go back would start again from its first step.
    """
    clocks = {leader.name: var}
    for name in members:
        stage, reads = model.stages[name], [r for r in model.reads_of[name] if r.host != name]
        at, *others = {_moving(read, clocks[read.host], model) for read in reads}
        if at is None or others or not isinstance(stage, Func):
            return False
        if advancing(stage) and _steps(name, model) != at:
            return False
        clocks[name] = stage.indices[at].var
    return True


def _moving(read: Read, clock: Expr, model: Model[Machine]) -> int | None:
    """The axis along which `read` follows `clock`, if nothing else about it does."""
    ends = [end for each in model.stages[read.host].ranges for end in (each.start, each.stop)]
    moving = [at for at, index in enumerate(read.indices) if clock in index.variables]
    if read.is_guarded or len(moving) != 1 or any(clock in end.variables for end in ends):
        return None
    return moving[0] if is_shifted(read.indices[moving[0]], clock) else None


def _steps(name: str, model: Model[Machine]) -> int | None:
    stage = model.stages.get(name)
    if stage is None or not advancing(stage) or name in model.remembered(stepped):
        return None
    return None if can_defer(stage, model) else resuming_axis(stage, model.independent(stage))
