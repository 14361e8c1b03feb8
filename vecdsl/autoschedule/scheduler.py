"""What completing a schedule involves on every target: inlining, and the user's placements."""

from abc import ABC, abstractmethod
from typing import Generic

from vecdsl.analysis import sites
from vecdsl.autoschedule import inlining
from vecdsl.autoschedule.counting import Copies
from vecdsl.autoschedule.given import Given
from vecdsl.autoschedule.model import Model, T_co
from vecdsl.autoschedule.steering import NO_YES
from vecdsl.autoschedule.traits import advancing
from vecdsl.errors import ScheduleError
from vecdsl.lang.expr import accesses
from vecdsl.lang.stages import Stage, sources
from vecdsl.schedule import Schedule
from vecdsl.schedule.nests import Nest, shaped_by
from vecdsl.schedule.ordering import check_order
from vecdsl.schedule.plan import is_map


class Scheduler(ABC, Generic[T_co]):
    def __init__(self, schedule: Schedule, model: Model[T_co], inlines_confined: bool) -> None:
        self._user, self._schedule, self._model = schedule, schedule.copy(), model
        self._inlines_confined = inlines_confined
        self.given = Given(schedule, model.safe)
        self._outputs = model.outputs
        fixed = {*self._outputs, *self.given.named_loops}
        # The stages that are inlined or not as we choose.
        self._undecided = {name for name in model.stages if name not in schedule} - fixed
        self._copies = Copies(model, self._will_inline, self._undecided)

    def completed(self) -> Schedule:
        kept, given = self._inline(), self.given
        fixed = {*self._outputs, *given.named_loops, *given.confined, *self._model.per_read}
        fixed |= {step.recurrence for stage in kept for step in stage.step}
        self._schedule_stages(kept, {s.name for s in kept if s.name not in fixed and not s.step})
        if steering := self._model.steering:
            steering.work = {s.name: self._model.work(s, self._model.whole(s)) for s in kept}
        return self._schedule

    def inlined(self) -> set[str]:
        """What `completed` would inline. A scheduler answers only one of the two."""
        self._inline()
        return Given(self._schedule, self._model.safe).inlined

    @abstractmethod
    def _schedule_stages(self, kept: list[Stage], free: set[str]) -> None:
        """Readers come first in `kept`. Those that are `free` may be placed in others' loops."""

    def _pays_to_inline(self, stage: Stage) -> bool:
        return inlining.pays_to_inline(stage, self._model)

    def _chooses_to_inline(self, stage: Stage) -> bool:
        is_many = not inlining.is_view(stage) and self._copies.would_be_many(stage)
        if is_many and not inlining.is_vast(stage, self._model):
            return False
        if inlining.is_thinly_read(stage, self._model):
            # A tuner may not try the buffer either, which could be larger than the memory.
            return True
        pays = self._pays_to_inline(stage) and not self._would_multiply(stage)
        is_choice = pays or is_map(stage)
        return is_choice and self._model.unless_set(stage, "inline", NO_YES, pays)

    def _would_multiply(self, stage: Stage) -> bool:
        """Whether a padded stage would hand many reads to a stencil that the user inlines."""
        model, behind = self._model, [stage.name]
        is_much_read = len(model.reads_of[stage.name]) > inlining.MOST_READS
        if not is_much_read or inlining.is_view(stage) or stage.name in self.given.confined:
            return False
        while len(behind) == 1 and behind[0] in self._undecided:
            link = model.stages[behind[0]]
            behind = sources(link) if link is stage or inlining.is_view(link) else []
        theirs = [model.stages[name] for name in behind if name in self.given.inlined]
        return any(len(accesses(sites.results(each))) > 1 or each.ranges for each in theirs)

    def _will_inline(self, stage: Stage) -> bool:
        """Whether a stage is known to be inlined before its reads are known."""
        if stage.name not in self._undecided:
            return stage.name in self.given.inlined and stage.name not in self._outputs
        is_confined = self._inlines_confined and stage.name in self.given.confined
        is_unbounded = not self._model.safe.domains[stage.name].is_bounded
        return is_confined or is_unbounded or inlining.is_view(stage)

    def _inline(self) -> list[Stage]:
        """Gives the other stages that are ours to shape, readers first."""
        model, given, kept = self._model, self.given, []
        for name, stage in reversed(list(model.stages.items())):
            if name not in self._outputs and all(
                read.host == name for read in model.reads_of[name]
            ):
                continue
            inlined = name in given.inlined
            if name in self._undecided:
                inlined = inlining.must_inline(stage, model) or self._chooses_to_inline(stage)
                inlined |= self._inlines_confined and name in given.confined
                if inlined:
                    self._schedule[name].inline()
            if inlined and name not in self._outputs:
                self._copies.enter(stage)
                if is_map(stage):
                    model.inline(stage)
                    continue
                model.per_read[name] = inlining.count_reads(stage, model)
            model.keep(stage)
            if name not in self._user:
                kept.append(stage)
        return kept

    def _sinks(self, kept: list[Stage]) -> list[Stage]:
        """The outputs that nothing reads. The largest leads, since others may sum over its rows."""
        model, placed = self._model, {*self.given.named_loops, *self.given.confined}
        sinks = [s for s in kept if not model.reads_of[s.name] and s.name not in placed]
        return sorted(sinks, key=lambda s: -model.evaluations(s, model.whole(s), False))

    def _confine(self, stage: Stage) -> None:
        """Place a stage at the innermost of the loops that hold its producers."""

        def depth(place: tuple[str, str]) -> tuple[int, int]:
            host = self._model.stages[place[0]]
            nest = self._nest(host.name, self._user)
            names = [loop.name for loop in nest.loops]
            loop = names.index(place[1]) if place[1] in names else 0
            return -self._model.positions[host.name], loop

        if not stage.step:
            self._schedule[stage.name].compute_at(*max(self.given.confined[stage.name], key=depth))

    def _steps_first_if_needed(self, stage: Stage) -> None:
        try:
            check_order(Nest.of(stage), self._model.safe)
        except ScheduleError:
            steps = advancing(stage)
            others = [axis.var for axis in stage.indices if axis.var not in steps]
            self._schedule[stage.name].reorder(*[var.attr for var in (*steps, *others)])

    def _nest(self, name: str, schedule: Schedule | None = None) -> Nest:
        directives = (self._schedule if schedule is None else schedule).directives
        return shaped_by(self._model.stages[name], [d for d in directives if d.stage == name])
