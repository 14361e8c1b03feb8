"""Which stages are computed afresh wherever they are read."""

import math
from collections import Counter
from dataclasses import replace

from vecdsl.analysis import sites
from vecdsl.autoschedule.boxes import hull, length
from vecdsl.autoschedule.directing import adds_floats
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.traits import cost, is_shifted
from vecdsl.lang.expr import Expr, accesses, indices_of, walk
from vecdsl.lang.stages import Func, Scatter, Stage, is_open_ended, sources
from vecdsl.schedule.plan import is_map
from vecdsl.target import Gpu, Machine, Target

# What storing an element costs: in a tile that stays in cache, and between separate loop nests.
_STORES = {Machine: (2, 16), Gpu: (32, 64)}
# Under a map, a buffer also costs a loop of its own, and rows that push others out of the cache.
_UNDER_A_MAP = 4
# With more operations, it does not matter which of a map's loads its reader has anyway.
_CHEAP = 16
# Each read of an inlined stage is a copy to compile.
MOST_READS = 64
# Under a larger window, too many vectors would touch an edge, where lanes gather.
_MOST_READS_OF_EDGES = 12
# An element computed by itself may take this many times as long as one of a tile.
_THIN, _SMALL_BOX, _HUGE_BOX = 32, 1024, 1 << 30
_LARGE_BUFFER = 64 << 20
# An expression much larger than this takes longer to compile than it could save.
_MOST_COST = 2000
# A stack's unrolled pieces are one vector wide. With more work they wait, and loops of their own,
# which take several vectors at once, are faster.
_MOST_IN_PIECES = 100
# So many uses of each element pay for a copy of a product's operand.
_LEAST_REUSE = 96
# The vectors at the ends of a shorter piece would compute its neighbours too much of the time.
_LEAST_PIECE_BYTES = 512
_LEAST_ROW_BYTES, _MOST_LOOK_UPS = 64, 4


def must_inline(stage: Stage, model: Model[Target]) -> bool:
    if not model.safe.domains[stage.name].is_bounded:
        return True
    return stage.name in model.safe.endless and any(
        read.is_guarded
        or any(index.op != "var" for index in read.indices)
        or len(set(read.indices)) < len(read.indices)
        for read in model.reads_of[stage.name]
    )


def is_view(stage: Stage) -> bool:
    """Whether a stage only renames the elements of another, so that as a rule it is inlined."""
    return is_map(stage) and cost(sites.results(stage)) <= 1 and not _has_edges(stage)


def pays_to_inline(stage: Stage, model: Model[Target]) -> bool:
    reads = model.reads_of[stage.name]
    if is_view(stage):
        return not _is_second_operand(stage, model)
    if not is_map(stage):
        return False
    own = cost(sites.results(stage))
    if isinstance(model.target, Machine) and own <= 2 and _has_edges(stage):
        return _repeats(stage, model) <= _MOST_READS_OF_EDGES
    if own <= 1 or _is_a_summed_square(stage, model) or _is_a_product_at_hand(stage, model):
        return True
    if _is_a_look_up_of_rows(stage, model):
        return True
    if len(reads) > MOST_READS or any(model.cost(r.host, r.in_terms) > _MOST_COST for r in reads):
        return False
    repeats, own = _repeats(stage, model), chain_cost(stage, model)
    for read in model.shared.intersection(reads):
        pieces, choosing = 1 / model.share(read), cost(sites.results(model.stages[read.host]))
        if own + pieces * (model.cost(read.host, False) - choosing) > _MOST_IN_PIECES:
            repeats += pieces - 1
    near, far = _STORES[type(model.target)]
    if all(is_map(model.stages[read.host]) for read in reads):
        near = max(near, _UNDER_A_MAP)
    is_near = len({read.host for read in reads}) == 1
    stored = own + repeats + (near if is_near else far)
    if repeats * own > stored and is_near and own <= _CHEAP and isinstance(model.target, Machine):
        own -= sum(_loads_at_hand(stage, read, model) for read in reads) / len(reads)
    return repeats * own <= stored


def _loads_at_hand(stage: Stage, read: Read, model: Model[Target]) -> int:
    """Of what a map and the maps behind it read, how much a map that reads it has anyway."""
    if not is_map(model.stages[read.host]) or read.is_guarded:
        return 0
    count, pending = 0, [(stage, read.indices)]
    for each, indices in pending:
        point = dict(zip([axis.var for axis in each.axes], indices, strict=True))
        for load in accesses(sites.results(each)):
            moved = tuple(model.moved(read.host, False, i, point) for i in indices_of(load))
            if replace(read, source=load.attr[0], indices=moved) in model.reads_by[read.host]:
                count += 1
            elif load.attr[0] in model.remembered(_private_maps):
                pending.append((model.stages[load.attr[0]], moved))
    return count


def _is_a_look_up_of_rows(stage: Stage, model: Model[Target]) -> bool:
    """Whether data picks long rows, as of an embedding, which a scatter had better pick again."""
    (value, *others), last = sites.results(stage), stage.axes[-1].var if stage.axes else None
    value = value.args[0] if value.op == "checked" else value
    if others or value.op != "load" or last is None or not isinstance(model.target, Machine):
        return False
    *row, column = indices_of(value) or (value,)
    is_long = length(model.whole(stage)[last]) * value.dtype.itemsize >= _LEAST_ROW_BYTES
    is_row = column is last and not any(last in index.variables for index in row)
    hosts = [model.stages[read.host] for read in model.reads_of[stage.name]]
    is_far = len(hosts) > 1 and any(isinstance(each, Scatter) for each in hosts)
    return is_long and is_row and is_far and _repeats(stage, model) <= _MOST_LOOK_UPS


def _is_a_summed_square(stage: Stage, model: Model[Target]) -> bool:
    """Whether it squares a dense argument for sums, which each add that in one instruction."""
    (value, *others), reads = sites.results(stage), model.reads_of[stage.name]
    if others or value.op != "mul" or (root := value.args[0]) is not value.args[1]:
        return False
    point = tuple(axis.var for axis in stage.axes)
    if root.op != "load" or indices_of(root) != point or root.attr[0] in model.stages:
        return False

    def is_a_term(read: Read) -> bool:
        host = model.stages[read.host]
        loads = [term.attr[0] for term in sites.terms(host) if term.op == "load"]
        return read.in_terms and adds_floats(host) and stage.name in loads

    return model.is_dense(root.attr[0]) and all(map(is_a_term, reads))


def _is_a_product_at_hand(stage: Stage, model: Model[Target]) -> bool:
    """Whether sums load its factors anyway, as a window's moments do. To multiply is no slower."""
    (value, *others), point = sites.results(stage), tuple(axis.var for axis in stage.axes)
    if others or value.op != "mul" or not isinstance(model.target, Machine):
        return False
    if not all(each.op == "load" and indices_of(each) == point for each in value.args):
        return False
    return all(
        read.in_terms and replace(read, source=factor.attr[0]) in model.reads_by[read.host]
        for read in model.reads_of[stage.name]
        for factor in value.args
    )


def _is_second_operand(view: Stage, model: Model[Target]) -> bool:
    """Whether a large product of an array with itself, as `x.T @ x`, reads it once through `view`.

    A packed copy serves all the reads of its source, so each operand must be one of its own.
    """
    (read, *others), given = model.reads_of[view.name], sources(view)
    host = model.stages[read.host]
    if others or not read.in_terms or not isinstance(model.target, Machine) or host.step:
        return False
    # Overlapping windows of an argument could be many times as large as it is.
    if model.size(view.name) > max(map(model.size, model.inputs), default=0):
        return False
    # Lengths that are only guessed could be far too short to pay for the copy.
    whole = model.whole(host)
    axes = {axis.var for axis in host.indices if model.is_fixed(host, axis.var)}

    def count(variables: frozenset[Expr]) -> int:
        return math.prod(length(whole[var]) for var in axes & variables)

    return any(
        min(count(read.variables - other), count(other - read.variables)) >= _LEAST_REUSE
        and model.size(view.name) > count(read.variables & other) * model.target.l2_bytes
        for other in [r.variables for r in model.reads_by[host.name] if r.source in given]
    )


def chain_cost(stage: Stage, model: Model[Target]) -> float:
    """What a map costs with the maps that only it reads, which would be repeated with it."""
    return model.remembered(_chain_costs)[stage.name]


def _chain_costs(model: Model[Target]) -> dict[str, float]:
    costs, private = dict[str, float](), model.remembered(_private_maps)
    for name, stage in model.stages.items():
        if is_map(stage):
            behind = [costs[source] - 1 for source in sources(stage) if source in private]
            costs[name] = cost(sites.results(stage)) + sum(behind)
    return costs


def _private_maps(model: Model[Target]) -> set[str]:
    """Those that are read just once, by a map of the same shape."""
    maps = {name: stage for name, stage in model.stages.items() if is_map(stage)}
    readers = Counter(source for stage in model.stages.values() for source in sources(stage))
    return {
        source
        for name, stage in maps.items()
        for source, count in Counter(e.attr[0] for e in accesses(sites.results(stage))).items()
        if source in maps and source not in model.outputs and count == readers[source] == 1
        if model.ends(source) == model.ends(name)
    }


def _repeats(stage: Stage, model: Model[Target]) -> float:
    return count_reads(stage, model) / model.evaluations(stage, model.whole(stage), False)


def _has_edges(stage: Stage) -> bool:
    """Whether a map is a padded copy, which is a plain read except near the ends of its source."""
    (value, *others), loads = sites.results(stage), accesses(sites.results(stage))
    if others or len(loads) != 1:
        return False
    if value.op == "select":
        return not value.args[0].reads and loads[0] in value.args
    clamps = [each for each in walk(indices_of(loads[0])) if each.op in ("min", "max")]
    return value is loads[0] and any(each.variables and not each.reads for each in clamps)


def count_reads(stage: Stage, model: Model[Target]) -> int:
    total = 0
    for read in model.reads_of[stage.name]:
        host = model.stages[read.host]
        elements, reads = (
            model.evaluations(host, model.whole(host), t) for t in (False, read.in_terms)
        )
        if _is_a_long_piece(read, model):
            reads = min(reads, model.evaluations(stage, model.whole(stage), False))
        total += (
            round(reads * model.share(read)) * model.per_read.get(host.name, elements) // elements
        )
    return total


def _is_a_long_piece(read: Read, model: Model[Target]) -> bool:
    """Whether a map takes each element once, as a concatenation does, and whole vectors skip it."""
    host = model.stages[read.host]
    if not (read.is_guarded and is_map(host) and isinstance(model.target, Machine)):
        return False
    axes, ends = [axis.var for axis in host.axes], model.ends(read.source)
    if read in model.choosers or len(axes) != len(ends) or not axes:
        return False
    row = length(ends[-1]) * model.dtype(read.source).itemsize
    return row >= _LEAST_PIECE_BYTES and all(map(is_shifted, read.indices, axes))


def is_thinly_read(stage: Stage, model: Model[Target]) -> bool:
    """Whether the box that a buffer would hold has far more elements than there are reads."""
    reads = model.reads_of[stage.name]
    hosts = [model.stages[read.host] for read in reads]
    if not _can_be_thin(stage):
        return False
    is_padding = not sites.is_shaped(stage) and is_map(stage) and cost(sites.results(stage)) <= 2
    if is_padding and is_vast(stage, model, _THIN):
        # Only the type of an index from data pads an array so far, however many reads are guessed.
        return True
    if any(map(is_open_ended, hosts)):
        # The reads cannot be counted, but with no shape it spans all that data could ask for.
        # If its own ranges grow with its indices, so does the work at the places never read.
        grows = any(each.stop.variables and not each.stop.reads for each in stage.ranges)
        work = model.evaluations(stage, model.whole(stage), grows)
        return not sites.is_shaped(stage) and work > _HUGE_BOX
    count = count_reads(stage, model)
    if not is_thin(stage, math.prod(map(length, model.ends(stage.name))), count):
        return False
    each = [model.footprint(r, model.whole(host)) for r, host in zip(reads, hosts, strict=True)]
    return is_thin(stage, math.prod(map(length, hull(each))), count)


def is_vast(stage: Stage, model: Model[Target], times: int = 1) -> bool:
    """Whether a buffer for a stage would be `times` a large one, and `times` any argument."""
    return model.size(stage.name) > times * max([_LARGE_BUFFER, *map(model.size, model.inputs)])


def is_thin(stage: Stage, elements: int, reads: int) -> bool:
    return _can_be_thin(stage) and elements > _THIN * reads + _SMALL_BOX


def _can_be_thin(stage: Stage) -> bool:
    return isinstance(stage, Func) and not stage.order and not stage.step
