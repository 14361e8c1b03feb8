"""Complete a schedule for a GPU: give each stage a grid, or a place in the blocks of another."""

from collections.abc import Sequence

from vecdsl.autoschedule import inlining
from vecdsl.autoschedule.boxes import Box, length, tile_of
from vecdsl.autoschedule.gpu.contractions import contraction_for
from vecdsl.autoschedule.gpu.fusion import fusion_for
from vecdsl.autoschedule.gpu.loops import Shaper
from vecdsl.autoschedule.gpu.sharing import FEW_TERMS, THREADS_PER_CORE, sharing_for
from vecdsl.autoschedule.gpu.traffic import Traffic, power_of_two
from vecdsl.autoschedule.scheduler import Scheduler
from vecdsl.autoschedule.traits import advancing
from vecdsl.lang.stages import Func, Reduce, Stage, is_open_ended
from vecdsl.schedule import directives as d
from vecdsl.schedule.caches import cache_names
from vecdsl.schedule.placement import advancing_loops
from vecdsl.schedule.widths import USUAL_THREADS
from vecdsl.target import Gpu

# In the units of `Model.work`: a step that one thread does well, and one that is worth a launch.
_SMALL_STEP, _LARGE_STEP = 128, 1 << 19
_MOST_HELPERS = 16


class GpuScheduler(Scheduler[Gpu]):
    def _schedule_stages(self, kept: list[Stage], free: set[str]) -> None:
        model, given = self._model, self.given
        sinks = [Traffic(stage, model.whole(stage), model) for stage in self._sinks(kept)]
        for each in sinks:
            if each.stage.name not in self._schedule and not advancing(each.stage):
                rest = [s for s in sinks if s is not each and s.stage.name not in self._schedule]
                self._lead(each, free, rest)
        for stage in kept:
            name, box = stage.name, model.one_step(stage)
            if name in self._schedule and name not in model.per_read:
                continue
            free.discard(name)
            is_confined = name in given.confined and name not in self._outputs
            if is_confined:
                self._confine(stage)
            if name in given.named_loops:
                self._shape_host(stage, is_confined)
            elif name in model.per_read:
                self._shape_inside(stage, box, 1)
            elif (threads := self._threads_for(name)) is not None:
                self._shape_inside(stage, box, threads)
            elif advancing(stage):
                self._shape_recurrence(Traffic(stage, box, model), kept)
            else:
                self._lead(Traffic(stage, box, model), set() if stage.step else free)
        self._shape_caches()

    def _pays_to_inline(self, stage: Stage) -> bool:
        """A thread can add up a few terms where they are needed."""
        model, whole = self._model, self._model.whole(stage)
        if super()._pays_to_inline(stage):
            return True
        if not isinstance(stage, Func) or not isinstance(stage.reduction, Reduce):
            return False
        elements = model.evaluations(stage, whole, False)
        is_few = model.evaluations(stage, whole, True) <= FEW_TERMS * elements
        is_few &= all(model.is_fixed(stage, each.var) for each in stage.ranges)
        is_read_once = len(model.reads_of[stage.name]) == 1
        is_read_once &= inlining.count_reads(stage, model) <= elements
        return is_few and is_read_once and not (stage.order or stage.step)

    def _lead(self, traffic: Traffic, free: set[str], siblings: Sequence[Traffic] = ()) -> None:
        shaper, name = Shaper(traffic, self._schedule), traffic.stage.name
        if contraction := contraction_for(traffic):
            shaper.contracting(contraction)
            return
        sharing = sharing_for(traffic)
        fusion = fusion_for(traffic, sharing, free, siblings)
        if not fusion.members or sharing.team > 1:
            site = shaper.on_a_grid(sharing)
        elif fusion.is_by_rows:
            site = shaper.by_rows(list(fusion.factors), fusion.threads)
        else:
            site = shaper.by_tiles(fusion.factors)
        for each in siblings:
            if rows := fusion.partners.get(each.stage.name):
                assert site is not None
                Shaper(each, self._schedule).by_rows(list(rows), fusion.threads)
                self._schedule[each.stage.name].compute_with(name, site)
        for member, box in fusion.members.items():
            assert site is not None
            free.remove(member)
            self._schedule[member].compute_at(name, site)
            self._shape_inside(self._model.stages[member], box, fusion.threads)

    def _shape_inside(self, stage: Stage, box: Box, threads: int) -> None:
        shaper = Shaper(Traffic(stage, box, self._model), self._schedule)
        if threads == 1:
            shaper.serial()
        else:
            shaper.in_a_team(threads)

    def _shape_recurrence(self, traffic: Traffic, kept: list[Stage]) -> None:
        """Its independent parts each get a thread or a block, unless each step can fill a grid."""
        stage, model = traffic.stage, self._model
        free = [var for var in traffic.axes if var in model.independent(stage)]
        inside = [s for s in kept if stage.name in [step.recurrence for step in s.step]]
        work = model.total_work(each.name for each in (stage, *inside))
        step, parts = work / traffic.count(advancing(stage)), traffic.count(free)
        gpu = model.target
        is_plain = free == traffic.axes and not inside
        if is_plain and free and (parts >= Gpu.warp or traffic.terms <= FEW_TERMS):
            helpers = min(gpu.cores * THREADS_PER_CORE // parts, traffic.terms // FEW_TERMS)
            can_help = traffic.is_orderless and helpers > 1 and not is_open_ended(stage)
            team = min(power_of_two(helpers), _MOST_HELPERS) if can_help else 1
            Shaper(traffic, self._schedule).stepping(team)
        elif step / min(parts, gpu.cores) > _LARGE_STEP:
            self._lead(traffic, set())
        elif step / parts <= _SMALL_STEP and free == traffic.axes and free:
            Shaper(traffic, self._schedule).stepping()
        else:
            one = tile_of(traffic.box, dict.fromkeys(free, 1))
            Shaper(Traffic(stage, one, model), self._schedule).in_a_team(USUAL_THREADS, free)

    def _threads_for(self, name: str) -> int | None:
        """How many threads can share a stage where it is placed. None if it can have a grid."""
        kinds = self._around(name)
        return 1 if "thread" in kinds else USUAL_THREADS if "block" in kinds else None

    def _around(self, name: str) -> set[d.Kind]:
        """The kinds of the loops that hold a stage, as far as directives and recurrences tell."""
        stages, directives = self._model.stages, self._schedule.directives
        placed = [each for each in directives if isinstance(each, d.ComputeAt | d.ComputeRoot)]
        last = next((each for each in reversed(placed) if each.stage == name), None)
        places = [(last.host, last.loop)] if isinstance(last, d.ComputeAt) else []
        for step in stages[name].step if not places else ():
            loops = advancing_loops(self._nest(step.recurrence))
            places += [(step.recurrence, loop.name) for loop in loops[-1:]]
        return {kind for host, at in places for kind in self._down_to(host, at, name)}

    def _down_to(self, host: str, at: str, inner: str) -> set[d.Kind]:
        """The kinds of the loops down to `at`. A bad placement is refused later."""
        positions = self._model.positions
        if host not in positions or host == inner:
            return set()
        if host in self._model.per_read:
            return {"thread"}
        loops = self._nest(host).loops
        names = [loop.name for loop in loops]
        own = {loop.kind for loop in loops[: names.index(at) + 1]} if at in names else set()
        is_outwards = positions[host] > positions.get(inner, -1)
        return own | self._around(host) if is_outwards else own

    def _shape_host(self, stage: Stage, is_confined: bool) -> None:
        """The loops that the user named keep their names and their order."""
        own, names = self._schedule[stage.name], [axis.var.attr for axis in stage.indices]
        if advancing(stage):
            self._steps_first_if_needed(stage)
        elif names and not is_confined and not stage.step and stage.name not in self.given.shared:
            own.gpu_blocks(names[0])
            if names[-1] not in (names[0], *self.given.named_loops[stage.name]):
                outer, inner = (f"{names[-1]}.{half}" for half in ("strip", "thread"))
                own.split(names[-1], USUAL_THREADS, (outer, inner)).gpu_threads(inner)

    def _shape_caches(self) -> None:
        """A block's threads copy together, 16 bytes each where the rows allow."""
        model = self._model
        for name, asked in cache_names(self._schedule.directives, model.safe).items():
            domain = model.safe.domains.get(asked.source)
            if name in self._schedule or domain is None or asked.stage not in model.stages:
                continue
            own, loops = self._schedule[name], [f"i{at}" for at in range(len(domain.spans))]
            kinds = self._down_to(asked.stage, asked.at, name)
            if not loops or not domain.is_bounded or "thread" in kinds:
                continue
            lanes = Gpu.vector_bytes // model.element_bytes(asked.source)
            if lanes > 1 and length(model.ends(asked.source)[-1]) % lanes == 0:
                own.vectorize(loops[-1], lanes)
                loops[-1] += "o"
            if "block" in kinds:
                own.gpu_threads(*loops)
