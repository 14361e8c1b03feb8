"""The automatic schedule: an ordinary `Schedule` for the stages that a user's does not mention."""

from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.autoschedule.cpu.scheduler import CpuScheduler
from vecdsl.autoschedule.gpu.scheduler import GpuScheduler
from vecdsl.autoschedule.model import Model
from vecdsl.autoschedule.scheduler import Scheduler
from vecdsl.errors import ScheduleError
from vecdsl.lower.variant import Variant
from vecdsl.schedule import Schedule
from vecdsl.schedule.plan import resolve
from vecdsl.target import Gpu, Target

__all__ = ["complete"]


def complete(schedule: Schedule, safe: SafeAlgorithm, variant: Variant, target: Target) -> Schedule:
    """A copy of `schedule` that also mentions every other stage that is computed."""

    def scheduler(inlines_confined: bool) -> Scheduler[Target]:
        if isinstance(target, Gpu):
            return GpuScheduler(schedule, Model(safe, variant, target), inlines_confined)
        return CpuScheduler(schedule, Model(safe, variant, target), inlines_confined)

    usual = scheduler(inlines_confined=False)
    if not usual.given.confined:
        return usual.completed()
    # A stage between a producer and its loop may have readers elsewhere. Inlined, it is with each.
    try:
        found = usual.completed()
        resolve(found, safe, target)
    except ScheduleError:
        return scheduler(inlines_confined=True).completed()
    return found
