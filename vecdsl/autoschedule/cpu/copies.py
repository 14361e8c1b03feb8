"""Place and shape the stages that `cache_read` adds, once their readers have their loops."""

from collections.abc import Callable, Mapping

from vecdsl.autoschedule.boxes import hull, length
from vecdsl.autoschedule.cpu.cores import Core, Layouts
from vecdsl.autoschedule.cpu.prefetches import ahead_of_a_copy, ahead_of_turning
from vecdsl.autoschedule.model import Model
from vecdsl.schedule import Schedule
from vecdsl.schedule.caches import cache_names
from vecdsl.schedule.directives import CacheRead
from vecdsl.schedule.nests import Nest
from vecdsl.target import Machine


class Copier:
    def __init__(self, model: Model[Machine], schedule: Schedule) -> None:
        self._model, self._schedule = model, schedule
        # For a stage in a reduction's own loop, the place for copies that serve all its terms.
        self.packed_at: dict[str, tuple[str, str]] = {}
        # For a leader and a source, the axis of the lanes in a copy that serves the members.
        self.turned_along: dict[tuple[str, str], int] = {}
        # Those pairs whose copy is made at root, and serves the leader's terms instead.
        self.turned_once: set[tuple[str, str]] = set()

    def shape_all(
        self, cores: Mapping[str, Core], layouts: Layouts, nest_of: Callable[[str], Nest]
    ) -> None:
        model = self._model
        for name, asked in cache_names(self._schedule.directives, model.safe).items():
            is_known = asked.stage in model.stages and asked.source in model.safe.domains
            if is_known and name not in self._schedule:
                self._shape(name, asked, cores.get(asked.stage), nest_of(asked.stage), layouts)

    def _shape(
        self, name: str, asked: CacheRead, reader: Core | None, nest: Nest, layouts: Layouts
    ) -> None:
        model, own, source = self._model, self._schedule[name], asked.source
        is_turned = (asked.stage, source) in self.turned_once
        if is_at_root := is_turned or (reader and source in reader.packed_once):
            own.compute_root()
        elif reader and source in reader.packed and asked.stage in self.packed_at:
            own.compute_at(*self.packed_at[asked.stage])
        rank = len(model.safe.domains[source].spans)
        if rank and model.safe.domains[source].is_bounded:
            axis = self.turned_along.get((asked.stage, source), self._along(asked, nest, rank))
            outermost = self._shape_loops(name, source, axis, layouts)
            if is_at_root and rank > 1 and model.size(source) > model.target.l2_bytes / 2:
                own.parallel(outermost)
        if reader and (ahead := ahead_of_a_copy(model.stages[asked.stage], reader, source, model)):
            own.prefetch(source, ahead)

    def _along(self, asked: CacheRead, nest: Nest, rank: int) -> int:
        """A copy is contiguous along the axis that its reader's lanes move along."""
        loops = [loop for loop in nest.loops if loop.kind == "vectorized"]
        lanes = {var for loop in loops for var in loop.indices | loop.ranges}
        reads = [read for read in self._model.reads_by[asked.stage] if read.source == asked.source]
        axes = [at for r in reads for at, index in enumerate(r.indices) if index.variables & lanes]
        return max(axes, default=rank - 1)

    def _shape_loops(self, name: str, source: str, axis: int, layouts: Layouts) -> str:
        """Gives the outermost loop. Rows are turned in squares, if the lanes run across them."""
        model, own = self._model, self._schedule[name]
        unit, ends = model.unit_axis(source, layouts.get(source)), model.ends(source)
        others = [f"i{at}" for at in range(len(ends)) if at not in (axis, unit)]
        if unit == axis or length(ends[unit]) == 1:
            own.vectorize(f"i{axis}")
            if axis < len(ends) - 1:
                own.reorder(*[f"i{at}" for at in range(len(ends)) if at != axis], f"i{axis}")
            return "i0" if axis else "i1"
        lanes = min(model.target.vector_bytes // model.dtype(source).itemsize, 16)
        row, count = f"i{unit}", length(ends[unit])
        if axis < unit - 1 and count < lanes and self._takes_whole_rows(source, unit):
            own.fuse(others.pop(others.index(f"i{unit - 1}")), row, into="row")
            row, count = "row", count * length(ends[unit - 1])
        own.vectorize(f"i{axis}", lanes).unroll(row, count if count < 2 * lanes else lanes)
        own.reorder(*others, f"i{axis}o", f"{row}o", f"{row}i", f"i{axis}i")
        if ahead := ahead_of_turning(source, axis, lanes, model):
            own.prefetch(source, ahead)
        return others[0] if others else f"i{axis}o"

    def _takes_whole_rows(self, source: str, unit: int) -> bool:
        """Whether the copy of a dense argument runs on from one short row into the next."""
        model = self._model
        spans, ends = model.safe.domains[source].spans, model.ends(source)[unit]
        if not model.is_dense(source) or not (stop := spans[unit].stop) or stop.op != "const":
            return False
        reads = model.reads_of[source]
        parts = [model.footprint(read, model.whole(model.stages[read.host])) for read in reads]
        return bool(parts) and hull(parts)[unit] == ends
