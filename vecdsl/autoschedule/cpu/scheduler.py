"""Complete a schedule for a CPU: tile and fuse, then shape each stage's loops."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from vecdsl.autoschedule.boxes import Box, tile_of
from vecdsl.autoschedule.cpu.copies import Copier
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.cutting import Cutter, feeds_one_chain
from vecdsl.autoschedule.cpu.fusion import LEAST_FOR_THREADS, Fuser, Tiling
from vecdsl.autoschedule.cpu.gains import BYTES_PER_CYCLE
from vecdsl.autoschedule.cpu.loops import Shaper, Sites
from vecdsl.autoschedule.cpu.operands import late_operands
from vecdsl.autoschedule.cpu.packing import turned_for_all, turned_for_terms
from vecdsl.autoschedule.cpu.partners import (
    are_twins,
    depths_of,
    fellow_sums,
    partner_core,
    side_sums,
)
from vecdsl.autoschedule.cpu.prefetches import prefetches
from vecdsl.autoschedule.cpu.reaches import is_pliable
from vecdsl.autoschedule.cpu.terms import feed_of
from vecdsl.autoschedule.cpu.traffic import stream_above
from vecdsl.autoschedule.cpu.vectors import core_of, cores_of, is_one_row
from vecdsl.autoschedule.inlining import is_view
from vecdsl.autoschedule.model import Model
from vecdsl.autoschedule.scheduler import Scheduler
from vecdsl.autoschedule.steering import NO_YES
from vecdsl.autoschedule.traits import advancing
from vecdsl.lang.stages import Stage
from vecdsl.schedule import Schedule
from vecdsl.schedule.plan import is_map
from vecdsl.target import Machine

# A leader's lanes decide its producers' layouts, so its next best choices are tried too.
_MOST_CORES_TRIED = 3
# Lanes that turn the members' layouts must save this share of the members' time.
_DOUBT_OF_TURNING = 0.05
# A leader may give up its lanes, if that costs this share of its members' time.
_SLIGHT, _LONG_ROW_BYTES = 0.15, 512
# A member looks for its twin among so many of those before it.
_MOST_TWINS = 6


class CpuScheduler(Scheduler[Machine]):
    def __init__(self, schedule: Schedule, model: Model[Machine], inlines_confined: bool) -> None:
        super().__init__(schedule, model, inlines_confined)
        given = self.given
        self._cutter = Cutter(model, {*schedule.mentioned, *given.named_loops, *given.confined})
        self._layouts: dict[str, int] = {}
        self._cores: dict[str, Core] = {}
        self._of_a_step: dict[str, Box] = {}
        self._copier = Copier(model, self._schedule)

    def _pays_to_inline(self, stage: Stage) -> bool:
        pays = super()._pays_to_inline(stage) and not feeds_one_chain(stage, self._model)
        return pays and not self._cutter.cuts(stage)

    def _schedule_stages(self, kept: list[Stage], free: set[str]) -> None:
        model, given = self._model, self.given
        theirs = {*self._user.mentioned, *given.named_loops}
        for name in model.stages:
            is_read = any(read.host in theirs for read in model.reads_of[name])
            if name in theirs or is_read or not is_pliable(name, model):
                self._layouts[name] = len(model.stages[name].axes) - 1
        sinks = self._sinks(kept)
        for stage in sinks:
            if stage.name not in self._schedule:
                siblings = [s for s in sinks if s is not stage and s.name not in self._schedule]
                # Two groups that both had readers might each need the other.
                if stage is sinks[0] and siblings and not theirs:
                    others = [s for s in kept if s.name in free | self._outputs and s not in sinks]
                    siblings += side_sums(stage, others, model)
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
                self._shape(stage, self._in_a_step(stage))
            else:
                others = [s for s in kept if s.name in free and not theirs] if stage.ranges else []
                self._lead(stage, whole, free, fellow_sums(stage, others, model))
        self._copier.shape_all(self._cores, self._layouts, self._nest)

    def _in_a_step(self, stage: Stage) -> Box:
        """A batch goes outside a recurrence's steps, so its body has only the rows of one pass."""
        model, boxes = self._model, self._of_a_step
        for recurrence in [model.stages[each.recurrence] for each in stage.step]:
            if recurrence.name not in boxes and (core := self._cores.get(recurrence.name)):
                rows = {var: core.step(var) for var in model.ahead_of_steps(recurrence)}
                steps = dict.fromkeys(advancing(recurrence), 1)
                boxes[recurrence.name] = tile_of(model.whole(recurrence), rows | steps)
        readers = {read.host for read in model.reads_of[stage.name]} - {stage.name}
        is_known = len(stage.step) == 1 and readers <= boxes.keys()
        boxes[stage.name] = model.needed(stage.name, boxes) if is_known else model.one_step(stage)
        return boxes[stage.name]

    def _lead(
        self, stage: Stage, whole: Box, free: set[str], siblings: Sequence[Stage] = ()
    ) -> None:
        model, schedule = self._model, self._schedule
        core, tiling = self._choice(stage, whole, free, siblings)
        core = self._for_a_tile(stage, core, tiling)
        feed = feed_of(stage, core, tiling, model, self._layouts)
        feed = feed if feed and model.unless_set(stage, "producer by terms", NO_YES, True) else None
        leading = feed.leading if feed else core
        turned = self._turned_at_root(stage, leading, tiling)
        sites = self._shape(stage, whole, leading, tiling, at_root=True, turned=turned)
        boxes = tiling.leading(stage, model)
        for at, (name, factors) in enumerate(tiling.partners.items(), 1):
            assert sites.tile is not None
            free.discard(name)
            partner = model.stages[name]
            own = self._one_row_too(partner, stage, core, tiling)
            own = own or partner_core(partner, factors, model, self._layouts)
            self._shape(
                partner, model.whole(partner), own, tiling.of_partner(name), is_partner=True
            )
            earlier = [each for each in [*boxes][:at] if model.stages[each].ranges]
            if twin := next((e for e in earlier if self._are_twins(e, name, boxes)), None):
                schedule[name].compute_with(twin, self._nest(twin).loops[-1].name)
            else:
                schedule[name].compute_with(stage.name, sites.row or sites.tile)
        late = late_operands(stage, core, tiling.factors, tiling.members, model)
        depths, levels = depths_of(tiling.members, model), defaultdict[int, list[str]](list)
        for name in tiling.members:
            assert sites.tile is not None
            free.remove(name)
            if feed and name == feed.name:
                assert sites.terms is not None
                assert sites.elements is not None
                schedule[name].compute_at(stage.name, sites.terms)
                self._shape(model.stages[name], feed.box, feed.core)
                self._copier.packed_at[name] = stage.name, sites.elements
                continue
            if name in late:
                site = sites.elements if late[name].by_pass else sites.block
                schedule[name].compute_at(stage.name, site or sites.tile)
                self._shape(model.stages[name], late[name].box)
                continue
            schedule[name].compute_at(stage.name, sites.row or sites.tile)
            if name in tiling.sliding:
                schedule[name].store_at(stage.name, sites.tile)
            beside = levels[depths[name]]
            self._shape_member(name, tiling, beside[-_MOST_TWINS:])
            beside.append(name)
        boxes |= tiling.members
        if sites.tile and not (tiling.row or tiling.partners or feed):
            cores = {name: self._cores[name] for name in boxes}
            for source, axis in turned_for_all(cores, boxes, model):
                schedule[stage.name].cache_read(source, at=sites.tile)
                self._copier.turned_along[stage.name, source] = axis
        # Streaming shifts each row's vectors, and a recurrence cannot slide if its columns move.
        self._ease_traffic(boxes, streams=not tiling.pace)

    def _for_a_tile(self, stage: Stage, core: Core, tiling: Tiling) -> Core:
        """A tile that is small for its members' sake may have too few rows to pay for a copy."""
        packs_arguments = core.packed and self._model.stages.keys().isdisjoint(core.packed)
        if not (tiling.members and packs_arguments):
            return core
        tile = tile_of(self._model.whole(stage), tiling.factors)
        for own in cores_of(stage, tile, self._model, self._layouts):
            is_alike = own.vector is core.vector and own.unrolled.keys() == core.unrolled.keys()
            if is_alike and own.lanes <= core.lanes and not own.packed:
                return replace(core, packed=(), packed_once=(), sharing=())
        return core

    def _turned_at_root(self, stage: Stage, core: Core, tiling: Tiling) -> list[str]:
        """The sources that get a turned copy. A view that is stored is such a copy itself."""
        model, found = self._model, []
        others = {r.source for n in (*tiling.members, *tiling.partners) for r in model.reads_by[n]}
        for source, axis in turned_for_terms(core, stage, model, {**core.wishes, **self._layouts}):
            is_apart = source not in tiling.members and source not in others
            if not is_apart or not model.unless_set(stage, f"turn {source}", NO_YES, True):
                continue
            is_open = source in model.stages and source not in self._layouts
            if is_open and is_view(model.stages[source]) and len(model.reads_of[source]) == 1:
                self._layouts[source] = axis
            else:
                self._copier.turned_along[stage.name, source] = axis
                self._copier.turned_once.add((stage.name, source))
                found.append(source)
        return found

    def _shape_member(self, name: str, tiling: Tiling, beside: Sequence[str]) -> None:
        """It shares all its loops, and so its loads, with a twin among those `beside` it, if any.

        A map takes the twin's lanes, if only those differ.
        """
        model, boxes = self._model, tiling.members
        stage = model.stages[name]
        own = core_of(stage, boxes[name], model, self._layouts)
        for twin in [e for e in beside if (e in tiling.sliding) == (name in tiling.sliding)]:
            core = replace(own, lanes=self._cores[twin].lanes) if is_map(stage) else own
            if are_twins(name, twin, boxes, {name: core, twin: self._cores[twin]}, model):
                self._shape(stage, boxes[name], core)
                if self._are_twins(twin, name, boxes):
                    self._schedule[name].compute_with(twin, self._nest(twin).loops[-1].name)
                return
        self._shape(stage, boxes[name], own)

    def _are_twins(self, first: str, second: str, boxes: Mapping[str, Box]) -> bool:
        model = self._model
        if not are_twins(first, second, boxes, self._cores, model):
            return False
        ours, theirs = ([l.kind for l in self._nest(name).loops] for name in (first, second))
        return ours == theirs and model.unless_set(model.stages[second], "join", NO_YES, True)

    def _choice(
        self, stage: Stage, whole: Box, free: set[str], siblings: Sequence[Stage]
    ) -> tuple[Core, Tiling]:
        model, trials = self._model, list[tuple[float, Core, Tiling]]()
        cores = cores_of(stage, whole, model, self._layouts)
        for core in [cores[0], *[each for each in cores[1:] if each.vector]][:_MOST_CORES_TRIED]:
            if trials and core.time - cores[0].time >= self._at_stake(stage, trials[0][2], free):
                break
            tiling, saved = Fuser(stage, core, model, self._layouts, free, siblings).tiling()
            # A tuner may leave no other core. The tiles are then slow, but right.
            if core is not cores[-1] and self._cannot_share_its_tiles(stage, core, tiling):
                continue
            doubt = _DOUBT_OF_TURNING * self._time_of(tiling.members) if core.burden else 0
            trials.append((core.time - saved + doubt, core, tiling))
        _, core, tiling = min(trials, key=lambda trial: trial[0])
        scalar = next((each for each in cores if each.vector is None), core)
        is_slight = scalar.time - core.time < _SLIGHT * self._time_of(tiling.members)
        if core.vector and is_slight and not tiling.row and self._has_passes(stage, tiling):
            # Row by row, later passes find their input in the first cache, and fetch the next.
            by_rows, _ = Fuser(stage, scalar, model, self._layouts, free, siblings).tiling()
            if by_rows.row and by_rows.members.keys() >= tiling.members.keys():
                return scalar, by_rows
        is_across = is_slight and [*tiling.factors] == [core.vector]
        if core.vector and is_across and model.may_be_few(stage, core.vector, tiling.members):
            # The batch may fill only one vector, which would leave cores idle.
            scalar = Core(time=scalar.time)
            by_items, _ = Fuser(stage, scalar, model, self._layouts, free, siblings).tiling()
            if by_items.members.keys() >= tiling.members.keys():
                return scalar, by_items
        return core, tiling

    def _at_stake(self, stage: Stage, tiling: Tiling, free: set[str]) -> float:
        """What other lanes might save: the members' work, and storing a reduction's terms."""
        model = self._model
        left = {read.source for read in model.reads_by[stage.name]} & free - tiling.members.keys()
        stored = sum(size for size in map(model.size, left) if size > model.target.l2_bytes)
        return self._time_of(tiling.members) / 2 + bool(stage.ranges) * stored / BYTES_PER_CYCLE

    def _cuts_one_row(self, stage: Stage, core: Core, tiling: Tiling) -> bool:
        is_cut = any(map(core.spans, tiling.factors))
        return is_cut and is_one_row(core, stage, self._model)

    def _one_row_too(
        self, partner: Stage, leader: Stage, core: Core, tiling: Tiling
    ) -> Core | None:
        """The partner's core, if its tiles and the leader's can be stretches of one long row."""
        if not self._cuts_one_row(leader, core, tiling):
            return None
        own = core_of(partner, self._model.whole(partner), self._model, {})
        is_cut = self._cuts_one_row(partner, own, Tiling(tiling.partners[partner.name]))
        return own if is_cut and len(own.flat) == len(core.flat) else None

    def _cannot_share_its_tiles(self, leader: Stage, core: Core, tiling: Tiling) -> bool:
        """A stretch of one long row suits no producer, and only partners that are one row too."""
        partners = map(self._model.stages.__getitem__, tiling.partners)
        suits = all(self._one_row_too(each, leader, core, tiling) for each in partners)
        return self._cuts_one_row(leader, core, tiling) and (bool(tiling.members) or not suits)

    def _has_passes(self, leader: Stage, tiling: Tiling) -> bool:
        """Whether several members read one large array, and a long row of it for each result."""
        model, names = self._model, tiling.members
        readers = Counter(s for name in names for s in {r.source for r in model.reads_by[name]})
        given = [source for source, count in readers.items() if count > 1 and source not in names]
        rows = model.evaluations(leader, model.whole(leader), False)
        least = max(2 * model.target.l2_bytes, _LONG_ROW_BYTES * rows)
        return any(model.size(source) >= least for source in given)

    def _time_of(self, names: Iterable[str]) -> float:
        model, stages = self._model, [self._model.stages[name] for name in names]
        return sum(core_of(s, model.whole(s), model, self._layouts).time for s in stages)

    def _shape(
        self,
        stage: Stage,
        box: Box,
        core: Core | None = None,
        tiling: Tiling | None = None,
        *,
        at_root: bool = False,
        is_partner: bool = False,
        turned: Sequence[str] = (),
    ) -> Sites:
        model, name = self._model, stage.name
        core = self._cores[name] = core or core_of(stage, box, model, self._layouts)
        shaper = Shaper(stage, box, model, self._schedule)
        sites = shaper.shape(core, tiling or Tiling(), at_root, is_partner, turned)
        axes = [axis.var for axis in stage.axes]
        own = model.unit_axis(name, None)
        own = axes.index(core.vector) if core.vector in axes and not core.short else own
        wanted = model.unit_axis(name, self._layouts.get(name, own))
        if wanted != own and name not in self._outputs:
            self._schedule[name].store_along(axes[wanted].attr)
        for source, axis in core.wishes.items():
            self._layouts.setdefault(source, axis)
        return sites

    def _ease_traffic(self, boxes: Mapping[str, Box], streams: bool) -> None:
        """`boxes` are what the stages of one group compute at a time."""
        cores = {name: self._cores[name] for name in boxes}
        for name, source, ahead in prefetches(cores, boxes, self._model):
            self._schedule[name].prefetch(source, ahead)
        for name, core in cores.items() if streams else ():
            stage = self._model.stages[name]
            if (above := stream_above(stage, core, boxes[name], self._model)) is not None:
                self._schedule[name].stream(above)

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
