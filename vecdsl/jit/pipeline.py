"""From one variant of an algorithm to LLVM IR, and for a GPU to CUDA C too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from vecdsl.analysis.accesses import Failure
from vecdsl.analysis.derived import with_derived_sizes
from vecdsl.analysis.estimates import guess
from vecdsl.analysis.narrowing import with_narrow_integers
from vecdsl.analysis.offset_tables import with_offsets_spelled_out
from vecdsl.autoschedule import complete
from vecdsl.autoschedule.cpu.overlaps import Judge
from vecdsl.autoschedule.sizes import assumed
from vecdsl.autoschedule.steering import Steering
from vecdsl.forking import cached_property
from vecdsl.lang.expr import Expr
from vecdsl.lang.runnable import phases
from vecdsl.lang.stages import Algorithm
from vecdsl.lower import passes
from vecdsl.lower.cuda.function import Function
from vecdsl.lower.cuda.text.source import source_of
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.lower.llvm.clocks import Clock
from vecdsl.lower.llvm.kernel import Phase, emit
from vecdsl.lower.printing import show
from vecdsl.lower.statements import Block
from vecdsl.lower.variant import Variant
from vecdsl.runtime import native
from vecdsl.schedule import Schedule
from vecdsl.schedule.copies import streamed
from vecdsl.schedule.directives import CacheRead, Prefetch
from vecdsl.schedule.operands import operands_of, stage_names
from vecdsl.schedule.overlaps import owner_of, with_overlaps
from vecdsl.schedule.plan import Plan, resolve
from vecdsl.schedule.schedule import without
from vecdsl.target import Gpu, Target


class Sources(NamedTuple):
    """For a GPU, the LLVM IR launches the `functions` of the CUDA C."""

    llvm: str
    cuda: str = ""
    functions: tuple[DeviceFunction, ...] = ()


class _Part(NamedTuple):
    """One phase of an algorithm."""

    schedule: Schedule
    plan: Plan
    nest: Block


@dataclass(frozen=True)
class Translation:
    """`schedule` includes the automatic choices, which were made for the guesses in `variant`.

    The code numbers its failures from `Status.FIRST_FAILURE`: first the algorithm's requirements,
    in order, and then `failures`, each of which is an access out of range.
    """

    schedule: Schedule
    plan: Plan
    variant: Variant
    nest: Block
    failures: tuple[Failure, ...]
    write: Callable[[], Sources]

    @cached_property
    def sources(self) -> Sources:
        """They take most of the time, and whoever looks at a schedule does not need them."""
        with native.LOCK:
            return self.write()

    @cached_property
    def loops(self) -> str:
        return show(self.nest)


def translate(
    variant: Variant, schedule: Schedule, target: Target, clocks: list[Clock] | None = None
) -> Translation:
    written = variant.algorithm
    variant, derived, wishes = _phases(variant, schedule, target)
    parts = []
    for phase, wish in wishes:
        schedule, safe = complete(wish, phase, variant, target)
        plan = resolve(schedule, safe, target)
        parts.append(_Part(schedule, plan, passes.loops(plan, target)))
    nest = tuple(statement for part in parts for statement in part.nest)
    failures = tuple(_as_written(e, written) for part in parts for e in part.plan.safe.failures)
    write = partial(_sources, parts, variant, derived, target, clocks)
    if isinstance(target, Gpu):
        # Only now may it turn out that a schedule needs more of a GPU's memory than there is.
        sources = write()
        return Translation(schedule, plan, variant, nest, failures, lambda: sources)
    return Translation(schedule, plan, variant, nest, failures, write)


def _sources(
    parts: list[_Part],
    variant: Variant,
    derived: Mapping[Expr, Expr],
    target: Target,
    clocks: list[Clock] | None,
) -> Sources:
    flat, functions = [], list[Function]()
    for schedule, plan, nest in parts:
        body = passes.flat_loops(nest, plan.safe, variant, target, functions)
        flat.append(Phase(plan.safe, body, streamed(schedule.directives)))
    llvm = emit(flat, variant, derived, target, clocks)
    return Sources(llvm, *source_of(functions)) if isinstance(target, Gpu) else Sources(llvm)


def steered(variant: Variant, schedule: Schedule, target: Target, steering: Steering) -> Schedule:
    """`schedule`, completed under `steering`. It has not been checked."""
    variant, _, (*_, (phase, wish)) = _phases(variant, schedule, target)
    return complete(wish, phase, variant, target, steering)[0]


def prepared(variant: Variant, schedule: Schedule, target: Target) -> Algorithm:
    """The algorithm as `schedule` finds it: with its sizes put in, and its integers made cheap."""
    algorithm = variant.specialized()
    if isinstance(target, Gpu):
        return with_narrow_integers(algorithm, only_sums=True)
    named = {each.source for each in schedule.directives if isinstance(each, CacheRead | Prefetch)}
    if schedule.mentioned:
        named |= {each.source for each in operands_of(algorithm) if each.name in schedule}
    return with_narrow_integers(with_offsets_spelled_out(algorithm, named), only_sums=False)


def with_added_stages(variant: Variant, schedule: Schedule, target: Target) -> Variant:
    """With the stages for common work that `schedule` mentions, or else with those that pay."""
    named = schedule.mentioned
    pays = None if named or isinstance(target, Gpu) else Judge(variant, target).is_worth_a_stage
    return replace(variant, algorithm=with_overlaps(variant.algorithm, named, pays))


def _as_written(failure: Failure, algorithm: Algorithm) -> Failure:
    """It names the stage of `algorithm` that had the read."""
    owner = owner_of(failure.stage, algorithm.by_name)
    return Failure(owner, failure.message.replace(repr(failure.stage), repr(owner), 1))


def _phases(
    variant: Variant, schedule: Schedule, target: Target
) -> tuple[Variant, Mapping[Expr, Expr], list[tuple[Algorithm, Schedule]]]:
    """`variant` with guesses of the sizes that are derived, those, and each phase's schedule."""
    variant = with_added_stages(variant, schedule, target)
    plain = prepared(variant, schedule, target)
    algorithm, derived = with_derived_sizes(plain)
    if derived:
        guesses = assumed(plain, variant)
        for each, value in derived.items():
            guesses[each] = guess(value, guesses)
        estimates = {**variant.estimates, **{each: guesses[each] for each in derived}}
        variant = replace(variant, estimates=estimates)
    *earlier, last = phases(algorithm)
    gone = stage_names(algorithm) - stage_names(last) if earlier else set()
    wishes = [(phase, Schedule(schedule.target)) for phase in earlier]
    return variant, derived, [*wishes, (last, without(schedule, gone))]
