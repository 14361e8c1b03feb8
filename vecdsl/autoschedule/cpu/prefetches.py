"""Which stage asks for each large array before it is read, and how far ahead."""

import math
from collections.abc import Iterator, Mapping, Set

from vecdsl.analysis.estimates import Ends
from vecdsl.autoschedule.boxes import Box, length
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.gains import CROWDING
from vecdsl.autoschedule.cpu.sources import FAR_BYTES, STREAMS, is_a_far_operand
from vecdsl.autoschedule.cpu.timing import window_along
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.traits import advancing
from vecdsl.lang.expr import accesses
from vecdsl.lang.stages import Scatter, Stage
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.target import Machine

# As a rule, a request is at least a page ahead.
_PAGE, MOST_AHEAD = 4 << 10, 128 << 10
_NEXT_STRIPS, _NEXT_COLUMNS = 512, 256
# A strip of rows this short is fetched several rows ahead.
_NARROW_STRIP = 1200
_AHEAD = (0, 512, 2 << 10, 8 << 10, 32 << 10)
# Lanes whose rows lie further apart than this are not taken to go through memory in order.
_LONGEST_PITCH = 1 << 10


def prefetches(
    cores: Mapping[str, Core], boxes: Mapping[str, Box], model: Model[Machine]
) -> Iterator[tuple[str, str, int]]:
    """For each large array, the stage of a group that has most time to fetch it, and how far."""
    readers: dict[str, dict[str, Read]] = {}
    for name, core in cores.items():
        stage = model.stages[name]
        found = dict.fromkeys(_taken_in_strips(stage, core, boxes[name], model), _NEXT_STRIPS)
        found |= _under_windows(stage, core, model)
        found = dict(_next_operands(stage, core, model)) | found
        found |= dict.fromkeys(_along_far_rows(stage, core, model), _NEXT_COLUMNS)
        found = {each: ahead for each, ahead in found.items() if each not in cores}
        found |= dict.fromkeys(_picked_rows(stage, core, cores.keys(), model), _PAGE)
        for source in found:
            if ahead := model.unless_set(stage, f"prefetch {source}", _AHEAD, found[source]):
                yield name, source, ahead
        for read in model.reads_by[name]:
            is_far = read.source not in cores and _may_be_large(read.source, model)
            if is_far and (
                _is_swept(read, core, model) or _is_turned(read, core, boxes[name], model)
            ):
                readers.setdefault(read.source, {})[name] = read
    for reads in [part for each in readers.values() for part in _by_slice([*each.values()], model)]:
        # Under a guard, it would be fetched in one burst.
        read = max(reads, key=lambda r: (not r.is_guarded, _time_to_spare(r.host, boxes, model)))
        name, source, size = read.host, read.source, model.dtype(read.source).itemsize
        part = model.footprint(read, boxes[name])
        is_run = len(part) == 1 or part[-1] == model.ends(source)[-1]
        if len(reads) > 1 and is_run:
            ahead = size * math.prod(map(length, part))
        elif not is_run and size * length(part[-1]) <= _NARROW_STRIP:
            row = size * length(model.ends(source)[-1])
            ahead = row * (2 * _NARROW_STRIP // (size * length(part[-1])))
        else:
            steps = [
                size * model.stride_in(read, axis.var, None) for axis in model.stages[name].axes
            ]
            ahead = int(min((n for n in steps if _PAGE <= n <= MOST_AHEAD / 2), default=0))
        pitch = _pitch(read, cores[name], model)
        ahead = max(ahead, _ahead_of_rows(pitch, cores[name].lanes)) if ahead <= MOST_AHEAD else 0
        if ahead := model.unless_set(model.stages[name], f"prefetch {source}", _AHEAD, ahead):
            yield name, source, ahead


def _picked_rows(stage: Stage, core: Core, group: Set[str], model: Model[Machine]) -> Iterator[str]:
    """Large arrays whose rows an argument picks, which the hardware cannot foresee."""
    places = {r.source: r.indices for r in model.reads_by[stage.name] if r.source not in group}
    if isinstance(stage, Scatter) and not stage.indices:
        places[stage.name] = stage.writes[0].index
    for source, indices in places.items() if core.vector else ():
        picks = accesses(indices)
        if not picks or any(e.attr[0] in model.stages or core.vector in e.variables for e in picks):
            continue
        row = length(model.ends(source)[-1]) * model.dtype(source).itemsize
        is_row = core.vector in indices[-1].variables and not indices[-1].reads
        if is_row and row >= CACHE_LINE and model.size(source) > model.target.l2_bytes:
            yield source


def _time_to_spare(name: str, boxes: Mapping[str, Box], model: Model[Machine]) -> float:
    """A stage that writes several outputs keeps memory busy as it is."""
    stage = model.stages[name]
    return model.work(stage, boxes[name]) / (len(stage.dtypes) if name in model.outputs else 1)


def _by_slice(reads: list[Read], model: Model[Machine]) -> list[list[Read]]:
    """Stages that take different parts of each row, as a cell's gates do, each fetch their own."""
    found: dict[Ends, list[Read]] = {}
    for read in sorted(reads, key=lambda each: each.is_guarded):
        low, high = model.footprint(read, model.whole(model.stages[read.host]))[-1]
        met = (ends for ends in found if ends[0] <= high and low <= ends[1])
        found.setdefault(next(met, (low, high)), []).append(read)
    return list(found.values())


def ahead_of_turning(source: str, axis: int, lanes: int, model: Model[Machine]) -> int:
    """How far a copy fetches, if its `lanes` along `axis` take rows that follow each other."""
    pitch = model.dtype(source).itemsize * math.prod(map(length, model.ends(source)[axis + 1 :]))
    is_far = model.is_dense(source) and _may_be_large(source, model)
    return _ahead_of_rows(pitch, lanes) if is_far and pitch <= _LONGEST_PITCH else 0


def ahead_of_a_copy(stage: Stage, core: Core, source: str, model: Model[Machine]) -> int:
    """How far the copy of a strip fetches along its rows, where the next strips lie."""
    reads = [read for read in model.reads_by[stage.name] if read.source == source]
    is_packed = source in core.packed and source not in core.packed_once
    is_far = is_packed and source not in model.stages and _is_far(reads[0], core, model)
    return _NEXT_STRIPS if is_far else 0


def _may_be_large(source: str, model: Model[Machine]) -> bool:
    return model.size(source) > 2 * model.target.l2_bytes or not model.is_known(source)


def _ahead_of_rows(pitch: float, lanes: int) -> int:
    return max(int(2 * lanes * pitch), _PAGE)


def _pitch(read: Read, core: Core, model: Model[Machine]) -> float:
    """The bytes from one lane's element to the next one's."""
    along = next(iter(core.short), core.vector)
    return model.stride_in(read, along, None) * model.dtype(read.source).itemsize if along else 0


def _is_far(read: Read, core: Core, model: Model[Machine]) -> bool:
    """Whether a register tile takes runs of an array that the caches do not keep."""
    if not core.is_contraction or core.vector is None:
        return False
    is_large = model.size(read.source) > CROWDING * model.target.last_cache_bytes
    return is_large and model.stride_in(read, core.vector, None) == 1


def _taken_in_strips(stage: Stage, core: Core, box: Box, model: Model[Machine]) -> Iterator[str]:
    """Far arrays, of which a register tile takes more rows than the hardware follows."""
    if stage.step or advancing(stage):
        return
    for source, read in {each.source: each for each in model.reads_by[stage.name]}.items():
        if source not in core.packed and _is_far(read, core, model):
            size, ranges = model.element_bytes(source), [each.var for each in stage.ranges]
            apart = [
                v for v in ranges if FAR_BYTES <= size * model.stride_in(read, v, None) < math.inf
            ]
            yield from [source] * (math.prod(length(box[var]) for var in apart) > STREAMS)


def _next_operands(stage: Stage, core: Core, model: Model[Machine]) -> Iterator[tuple[str, int]]:
    """Large operands of a register tile whose rows share pages, which the hardware cannot follow.

    Those are the rows that give an element for each term, the small matrices of a batch, and the
    short rows that are each a term, as in a weight's gradient.
    """
    axes = [axis.var for axis in stage.indices if axis.var is not core.vector]
    reads = model.reads_by[stage.name] if core.is_contraction else {}
    for read in [each for each in reads if is_a_far_operand(each, model)]:
        name, size = read.source, model.dtype(read.source).itemsize
        pitches = {v: size * model.stride_in(read, v, None) for v in axes if v in read.variables}
        terms = [size * model.stride_in(read, each.var, None) for each in stage.ranges]
        rows = [var for var in pitches if var in core.unrolled]
        item = min(pitches.values(), default=math.inf)
        is_run = _pitch(read, core, model) == size and name not in core.packed
        if core.vector not in read.variables and rows and size in terms:
            pitch, height = pitches[rows[-1]], core.step(rows[-1])
            yield name, max(int(pitch * height), _PAGE) if pitch <= _PAGE else _NEXT_STRIPS
        elif is_run and max(terms) < item <= MOST_AHEAD / 2:
            yield name, max(int(item), _PAGE)
        elif name not in core.packed and size < min(filter(None, terms), default=0) <= _PAGE / 4:
            yield name, _PAGE


def _under_windows(stage: Stage, core: Core, model: Model[Machine]) -> Iterator[tuple[str, int]]:
    """The hardware does not follow a window's rows, if several lie in one page."""
    rows = [axis.var for axis in stage.indices if axis.var in core.unrolled]
    for read in model.reads_by[stage.name] if core.vector and not core.is_contraction else ():
        is_far = model.size(read.source) > model.target.last_cache_bytes / 2
        for row in rows if is_far and not _is_swept(read, core, model) else ():
            pitch = model.stride_in(read, row, None) * model.element_bytes(read.source)
            if pitch <= _PAGE / 2 and window_along(row, read, core.unrolled, stage, model) > 1:
                yield read.source, max(int(core.step(row) * pitch), _PAGE)


def _along_far_rows(stage: Stage, core: Core, model: Model[Machine]) -> Iterator[str]:
    """Large arrays in which each lane of a recurrence steps along a long row of its own."""
    along = core.unrolled.keys() & {*advancing(stage)}
    for source, read in {each.source: each for each in model.reads_by[stage.name]}.items():
        is_large = source not in model.stages and model.size(source) > 2 * model.target.l2_bytes
        is_apart = _LONGEST_PITCH < _pitch(read, core, model) < math.inf and not core.packed
        if is_large and is_apart and any(model.stride_in(read, v, None) == 1 for v in along):
            yield source


def _is_swept(read: Read, core: Core, model: Model[Machine]) -> bool:
    """Whether the innermost statement reads it in whole vectors, and about once."""
    is_run = _pitch(read, core, model) == model.dtype(read.source).itemsize
    is_plain = is_run and not core.is_contraction
    return is_plain and _is_read_once(read, _taps(read, core, model), model)


def _taps(read: Read, core: Core, model: Model[Machine]) -> int:
    """Those of a window that share one request. Unrolled rows hide all but a trip to memory."""
    stage = model.stages[read.host]
    axes = [axis.var for axis in stage.indices]
    is_far = model.size(read.source) > CROWDING * model.target.last_cache_bytes
    if core.copies(axes) > 1 and not is_far:
        return 1
    return max((window_along(var, read, core.unrolled, stage, model) for var in axes), default=1)


def _is_turned(read: Read, core: Core, box: Box, model: Model[Machine]) -> bool:
    """Whether each lane takes all of a short row of an argument, which is read about once."""
    size, is_given = model.dtype(read.source).itemsize, read.source not in model.stages
    is_near = size < _pitch(read, core, model) <= _LONGEST_PITCH and not core.short
    sharing = core.copies(core.unrolled.keys() - read.variables)
    is_direct = is_given and read.source not in core.packed
    is_whole = model.footprint(read, box)[-1:] == model.ends(read.source)[-1:]
    return is_direct and is_near and is_whole and _is_read_once(read, sharing, model)


def _is_read_once(read: Read, sharing: int, model: Model[Machine]) -> bool:
    """About once, in the innermost statement, if each load serves so many copies of that."""
    stage = model.stages[read.host]
    if read.in_terms != bool(stage.ranges) or any(index.reads for index in read.indices):
        return False
    loads = model.evaluations(stage, model.whole(stage), read.in_terms) / sharing
    return loads * model.dtype(read.source).itemsize <= 4 * model.size(read.source)
