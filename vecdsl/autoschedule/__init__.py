"""The automatic schedule: an ordinary `Schedule` for the stages that a user's does not mention."""

from contextlib import suppress

from vecdsl.analysis.bounds import SafeAlgorithm, make_safe
from vecdsl.analysis.repeats import repeats_in, without_repeats
from vecdsl.autoschedule.cpu.joining import worth_joining
from vecdsl.autoschedule.cpu.scheduler import CpuScheduler
from vecdsl.autoschedule.cpu.traffic import worth_a_buffer
from vecdsl.autoschedule.gpu.scheduler import GpuScheduler
from vecdsl.autoschedule.model import Model
from vecdsl.autoschedule.scheduler import Scheduler
from vecdsl.autoschedule.steering import Steering
from vecdsl.autoschedule.traits import advancing
from vecdsl.errors import ScheduleError
from vecdsl.lang.stages import Algorithm, sources
from vecdsl.lower.variant import Variant
from vecdsl.schedule import Schedule
from vecdsl.schedule.batches import with_batches
from vecdsl.schedule.copies import streamed, with_copies, with_mirrors, written_through
from vecdsl.schedule.directives import CacheWrite
from vecdsl.schedule.joins import joins_in, with_joins
from vecdsl.schedule.operands import Operand, is_one_of_two, operands_of, with_operands
from vecdsl.schedule.plan import check_early, resolve
from vecdsl.schedule.schedule import leaving
from vecdsl.schedule.spelling import spellable, spelled_out, spelled_out_by
from vecdsl.target import Gpu, Machine, Target

__all__ = ["complete"]


def complete(
    schedule: Schedule,
    algorithm: Algorithm,
    variant: Variant,
    target: Target,
    steering: Steering | None = None,
) -> tuple[Schedule, SafeAlgorithm]:
    """A copy of `schedule` that mentions every stage that is computed, and what it applies to.

    A stage that repeats another is left out if `schedule` is empty, or is like one that was made
    without it. Repeats are found before any size is fixed, so that it means the same at every size.
    """
    if repeats := repeats_in(variant.algorithm):
        lean = without_repeats(algorithm, repeats)
        if not schedule.mentioned:
            return _with_all_stages(schedule, lean, variant, target, steering)
        gone, twins = algorithm.by_name.keys() - lean.by_name, {*repeats.values()}
        readers = {each.name for each in lean.stages if not twins.isdisjoint(sources(each))}
        if gone.isdisjoint(schedule.mentioned) and readers.issubset(schedule.mentioned):
            with suppress(ScheduleError):
                found, safe = _with_all_stages(schedule, lean, variant, target, steering)
                resolve(found, safe, target)
                return found, safe
    return _with_all_stages(schedule, algorithm, variant, target, steering)


def _with_all_stages(
    schedule: Schedule,
    algorithm: Algorithm,
    variant: Variant,
    target: Target,
    steering: Steering | None,
) -> tuple[Schedule, SafeAlgorithm]:
    copied = written_through(schedule.directives)
    shaped = {each.stage for each in schedule.directives if not isinstance(each, CacheWrite)}
    left = [name for name in copied if name in algorithm.by_name and name not in shaped]
    operands = operands_of(algorithm) if isinstance(target, Machine) else []
    algorithm = spelled_out(algorithm, spelled_out_by(schedule.directives, algorithm))
    if isinstance(target, Machine):
        algorithm = with_batches(algorithm, schedule.directives)
    if isinstance(target, Gpu) or schedule.mentioned:
        operands = [each for each in operands if each.name in schedule]
        safe = _prepared(algorithm, copied, schedule)
        operands = [each for each in operands if each.stage in safe.domains]
    else:
        algorithm, safe = _with_few_terms_spelled_out(algorithm, variant, target, steering)
        model, schedule = Model(safe, variant, target, steering), schedule.copy()
        if left := worth_a_buffer(model):
            safe = _prepared(algorithm, left, Schedule())
            model = Model(safe, variant, target, steering)
        for each in worth_joining(model):
            schedule[each.stage].join(each.host)
        safe = with_joins(safe, schedule.directives)
        operands = [each for each in operands if each.stage not in schedule]
        operands = _worth_a_stage(operands, safe, variant, target, steering)
    safe, joins = with_operands(safe, operands), joins_in(schedule.directives)
    if (given := leaving(schedule, [*left, *joins])).directives:
        check_early(given, safe, target)
    found = _completed(given, safe, variant, target, steering)
    for name in dict.fromkeys([*left, *filter(joins.__contains__, copied)]):
        found[name].cache_write()
    for name, each in joins.items():
        found[name].join(each.host)
    newly = streamed(found.directives).keys() - streamed(schedule.directives)
    if any(advancing(safe.algorithm.by_name[name]) for name in newly):
        safe = _prepared(algorithm, written_through(found.directives), found)
        return found, with_operands(safe, operands)
    return found, safe


def _with_few_terms_spelled_out(
    algorithm: Algorithm, variant: Variant, target: Machine, steering: Steering | None
) -> tuple[Algorithm, SafeAlgorithm]:
    """A small reduction is spelled out only if it would then be inlined."""
    inner = algorithm.by_name.keys() - {output.stage for output in algorithm.outputs}
    names = spellable(inner, algorithm)
    while names:
        found = spelled_out(algorithm, names)
        safe = make_safe(found)
        inlined = _inlined(Model(safe, variant, target, steering))
        if names <= inlined:
            return found, safe
        names &= inlined
    return algorithm, make_safe(algorithm)


def _worth_a_stage(
    operands: list[Operand],
    safe: SafeAlgorithm,
    variant: Variant,
    target: Machine,
    steering: Steering | None,
) -> list[Operand]:
    if not (found := [each for each in operands if is_one_of_two(each, safe.algorithm)]):
        return []
    model = Model(with_operands(safe, found), variant, target, steering)
    inlined = _inlined(model)
    return [each for each in found if each.name not in inlined and model.reads_of[each.name]]


def _inlined(model: Model[Machine]) -> set[str]:
    return CpuScheduler(Schedule(), model, inlines_confined=False).inlined()


def _prepared(algorithm: Algorithm, copied: list[str], schedule: Schedule) -> SafeAlgorithm:
    algorithm = with_mirrors(with_copies(algorithm, copied), streamed(schedule.directives))
    return with_joins(make_safe(algorithm), schedule.directives)


def _completed(
    schedule: Schedule,
    safe: SafeAlgorithm,
    variant: Variant,
    target: Target,
    steering: Steering | None,
) -> Schedule:
    def scheduler(inlines_confined: bool) -> Scheduler[Target]:
        if isinstance(target, Gpu):
            return GpuScheduler(schedule, Model(safe, variant, target, steering), inlines_confined)
        return CpuScheduler(schedule, Model(safe, variant, target, steering), inlines_confined)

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
