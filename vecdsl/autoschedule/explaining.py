"""What a completed schedule does with each stage that the user left open, and why, in words."""

import math
from collections.abc import Collection, Iterator, Mapping

from vecdsl.autoschedule import inlining
from vecdsl.autoschedule.directing import adds_floats
from vecdsl.autoschedule.model import Model
from vecdsl.autoschedule.traits import advancing
from vecdsl.lower.statements import Allocate, Block, statements
from vecdsl.lower.variant import Variant
from vecdsl.schedule import Schedule
from vecdsl.schedule import directives as d
from vecdsl.schedule.joins import joins_in
from vecdsl.schedule.nests import Halved, Loop, Nest
from vecdsl.schedule.plan import Plan, is_map
from vecdsl.target import Gpu, Target

_LONG_BLOCK = 64


def explained(
    schedule: Schedule,
    given: Collection[str],
    plan: Plan,
    nest: Block,
    variant: Variant,
    target: Target,
) -> str:
    """A line for each choice, producers first. The user scheduled the stages in `given`."""
    model, lines = Model(plan.safe, variant, target), dict[str, list[str]]()
    buffers = _buffer_bytes(nest)
    for name, stage in reversed(list(model.stages.items())):
        if name not in plan.stages:
            continue
        own = [each for each in schedule.directives if each.stage == name]
        is_inlined = any(isinstance(each, d.Inline) for each in own)
        if is_inlined:
            lines[name] = [_inlined(name, model)]
        else:
            lines[name] = [
                *_placed(name, own, buffers, model),
                *_looped(plan.stages[name].nest, own, target),
            ]
            lines[name] += filter(None, map(_extra, own))
        (model.inline if is_inlined and is_map(stage) else model.keep)(stage)
    joins = joins_in(schedule.directives)
    for name, join in joins.items():
        lines[name] = [f"is a part of {join.host!r}, since their terms have work in common"]
    return "".join(
        f"{name if name.isprintable() else ascii(name)}: {line}.\n"
        for name in sorted(lines, key=lambda n: model.positions[joins[n].host if n in joins else n])
        for line in (["scheduled by you"] if name in given else lines[name])
    )


def _buffer_bytes(nest: Block) -> dict[object, int]:
    """Of each stage whose buffers have constant sizes."""
    sizes = {
        each.buffer: each.dtype.itemsize * math.prod(extent.attr for extent in each.extents)
        for each in statements(nest)
        if isinstance(each, Allocate) and all(extent.op == "const" for extent in each.extents)
    }
    found: dict[object, int] = {}
    for (name, _), size in sizes.items():
        found[name] = found.get(name, 0) + size
    return found


def _inlined(name: str, model: Model[Target]) -> str:
    stage = model.stages[name]
    if inlining.must_inline(stage, model):
        return "inlined, since no box bounds what is read of it"
    repeats = inlining.count_reads(stage, model) / model.evaluations(
        stage, model.whole(stage), False
    )
    if repeats < 0.5:
        return "inlined, since few of its elements are read"
    if repeats < 1.5:
        return "inlined, since each element is read about once"
    return f"inlined, since computing an element {repeats:.0f} times costs less than storing it"


def _placed(
    name: str, own: list[d.Directive], buffers: Mapping[object, int], model: Model[Target]
) -> Iterator[str]:
    at = next((each for each in own if isinstance(each, d.ComputeAt)), None)
    kept = next((each for each in own if isinstance(each, d.StoreAt)), None)
    whole = _bytes(model.size(name))
    if at:
        home = "on the chip" if isinstance(model.target, Gpu) else "in cache"
        sizes = f": {_bytes(buffers[name])} in place of {whole}" if name in buffers else ""
        yield f"computed inside the loop {at.loop!r} of {at.host!r}, to stay {home}{sizes}"
    elif model.stages[name].step:
        yield "computed at each step of its recurrence"
    elif name not in model.outputs:
        size = _bytes(buffers[name]) if name in buffers else f"about {whole}"
        yield f"stored ({size}), since fusing it into its readers' tiles would not pay"
    if kept:
        yield f"kept over the loop {kept.loop!r}, so that no element is computed twice there"


def _looped(nest: Nest, own: list[d.Directive], target: Target) -> Iterator[str]:
    kinds = {kind: [each for each in nest.loops if each.kind == kind] for kind in d.CONCURRENT}
    for loop in kinds["parallel"]:
        how = ", and combine their results" if loop.ranges else ""
        yield f"threads share {_along(loop)}{how}"
    if kinds["block"]:
        yield f"blocks share {_along(*kinds['block'])}"
    if threads := kinds["thread"]:
        how = ", and combine their results" * any(each.ranges for each in threads)
        yield f"the threads of a block share {_along(*threads)}{how}"
    is_at_root = not nest.stage.step and not any(isinstance(each, d.ComputeAt) for each in own)
    if is_at_root and not (kinds["parallel"] or kinds["block"] or isinstance(target, Gpu)):
        cause = "its steps depend on each other" if advancing(nest.stage) else "more would not pay"
        yield f"runs on one thread, since {cause}"
    for loop in kinds["vectorized"]:
        how = ", each with an accumulator of its own" if loop.ranges else ""
        yield f"{loop.width} lanes along {_along(loop)}{how}"
    blocks = [r.factor for r in nest.relations if isinstance(r, Halved) and r.whole.ranges]
    if adds_floats(nest.stage) and max(blocks, default=0) >= _LONG_BLOCK:
        yield "adds its terms in blocks, which keeps a long sum accurate"
    for at, loop in enumerate(nest.loops):
        if loop.kind == "unrolled":
            is_tile = not loop.ranges and at > nest.first_reducing
            why = "to make a tile of accumulators in registers" if is_tile else "to save counting"
            why = why if loop.ranges or is_tile else "so that neighbours share their loads"
            yield f"{loop.width} copies along {_along(loop)}, {why}"


def _extra(directive: d.Directive) -> str | None:
    match directive:
        case d.CacheRead(source=source):
            return f"reads {source!r} from a compact copy, since it uses each element many times"
        case d.ComputeWith(host=host, loop=loop):
            return f"shares the loops of {host!r} down to {loop!r}, since they read the same data"
        case d.CacheWrite():
            return "goes through a buffer, which stays in cache and is laid out to suit its reads"
        case d.Defer():
            return "several steps take in their earlier terms together, as a matrix product would"
        case d.Stream(above=above):
            return f"is stored past the caches if it has over {_bytes(above)}, which would not fit"
        case d.StoreAlong(axis=axis):
            return f"is contiguous along {axis!r}, where its reader has its lanes"
        case d.Prefetch(source=source, ahead=ahead):
            return f"asks for {source!r} {_bytes(ahead)} ahead, since that comes from memory"
    return None


def _along(*loops: Loop) -> str:
    names = {var.attr for loop in loops for var in loop.indices | loop.ranges}
    return ", ".join(map(repr, sorted(names)))


def _bytes(size: int) -> str:
    if size < 10 << 10:
        return f"{size} bytes"
    return f"{size / 2**10:.0f} KB" if size < 1 << 20 else f"{size / 2**20:.1f} MB"
