"""Complete a schedule for a CPU: tile and fuse, then shape each stage's loops."""

from collections.abc import Sequence

from vecdsl.autoschedule.cpu.fusion import LEAST_FOR_THREADS, Fuser, Tiling
from vecdsl.autoschedule.cpu.loops import Shaper
from vecdsl.autoschedule.cpu.vectors import Core, core_of
from vecdsl.autoschedule.model import (
    Box,
    advancing,
    tile_of,
)
from vecdsl.autoschedule.scheduler import Scheduler
from vecdsl.lang.stages import Stage
from vecdsl.schedule.caches import cache_names
from vecdsl.target import Machine


class CpuScheduler(Scheduler[Machine]):
    def _schedule_stages(self, kept: list[Stage], free: set[str]) -> None:
        model, given = self._model, self.given
        sinks = self._sinks(kept)
        for stage in sinks:
            if stage.name not in self._schedule:
                siblings = [s for s in sinks if s is not stage and s.name not in self._schedule]
                self._lead(stage, model.whole(stage), free, siblings)
        for stage in kept:
            if stage.name in self._schedule and stage.name not in model.per_read:
                continue
            free.discard(stage.name)
            whole = model.whole(stage)
            if stage.name in given.named_loops:
                self._shape_host(stage, whole)
            elif stage.name in model.per_read:
                Shaper(stage, whole, model, self._schedule).shape(Core(), Tiling())
            elif stage.name in given.confined and stage.name not in self._outputs:
                self._shape(stage, whole)
                self._confine(stage)
            elif stage.step:
                self._shape(stage, model.one_step(stage))
            else:
                self._lead(stage, whole, free)
        self._shape_caches()

    def _lead(
        self, stage: Stage, whole: Box, free: set[str], siblings: Sequence[Stage] = ()
    ) -> None:
        model, schedule = self._model, self._schedule
        core = core_of(stage, whole, model)
        tiling = Fuser(stage, core, model, free, siblings).tiling()
        sites = Shaper(stage, whole, model, schedule).shape(core, tiling, at_root=True)
        for name, factors in tiling.partners.items():
            assert sites.tile is not None
            partner = model.stages[name]
            own = core_of(partner, tile_of(model.whole(partner), factors), model)
            shaper = Shaper(partner, model.whole(partner), model, schedule)
            shaper.shape(own, Tiling(factors), is_partner=True)
            schedule[name].compute_with(stage.name, sites.tile)
        for name, box in tiling.members.items():
            assert sites.tile is not None
            free.remove(name)
            schedule[name].compute_at(stage.name, sites.row or sites.tile)
            if name in tiling.sliding:
                schedule[name].store_at(stage.name, sites.tile)
            self._shape(model.stages[name], box)

    def _shape(self, stage: Stage, box: Box, tiling: Tiling | None = None) -> None:
        Shaper(stage, box, self._model, self._schedule).shape(
            core_of(stage, box, self._model), tiling or Tiling()
        )

    def _shape_host(self, stage: Stage, whole: Box) -> None:
        """The loops that the user named keep their names and their order."""
        own, model = self._schedule[stage.name], self._model
        names = [axis.var.attr for axis in stage.indices]
        if advancing(stage):
            self._steps_first_if_needed(stage)
        elif names and not stage.ranges and stage.name not in self.given.shared:
            is_named = names[-1] in self.given.named_loops[stage.name]
            if len(names) > 1 and not is_named:
                own.vectorize(names[-1])
            if model.work(stage, whole) >= LEAST_FOR_THREADS:
                own.parallel(names[0])
        if stage.name in self.given.confined and stage.name not in self._outputs:
            self._confine(stage)

    def _shape_caches(self) -> None:
        """A copy is contiguous along the axis that its reader's lanes move along."""
        model, directives = self._model, self._schedule.directives
        for name, asked in cache_names(directives, model.safe).items():
            if (
                name in self._schedule
                or asked.stage not in model.stages
                or asked.source not in model.safe.domains
            ):
                continue
            nest = self._nest(asked.stage)
            lanes = {
                v
                for loop in nest.loops
                if loop.kind == "vectorized"
                for v in loop.indices | loop.ranges
            }
            reads = [read for read in model.reads_by[asked.stage] if read.source == asked.source]
            rank = len(model.safe.domains[asked.source].spans)
            axes = [
                at
                for read in reads
                for at, index in enumerate(read.indices)
                if index.variables & lanes
            ]
            own = self._schedule[name]
            if rank and model.safe.domains[asked.source].is_bounded:
                axis = max(axes, default=rank - 1)
                own.vectorize(f"i{axis}")
                if axis < rank - 1:
                    own.reorder(*[f"i{at}" for at in range(rank) if at != axis], f"i{axis}")
