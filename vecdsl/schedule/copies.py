"""`cache_write` and `stream`: how a result gets to the caller's array."""

from collections.abc import Iterable
from dataclasses import replace

from vecdsl.lang.expr import read
from vecdsl.lang.stages import Algorithm, Func, Output
from vecdsl.schedule.directives import CacheWrite, Directive, Stream


def written_through(directives: Iterable[Directive]) -> list[str]:
    return list(dict.fromkeys(each.stage for each in directives if isinstance(each, CacheWrite)))


def with_copies(algorithm: Algorithm, names: Iterable[str]) -> Algorithm:
    """The stages `names` are outputs no longer. Any that was not one has its own buffer anyway."""
    for name in names:
        parts = [each.component for each in algorithm.outputs if each.stage == name]
        if not parts:
            continue
        taken = {e.name for e in (*algorithm.stages, *algorithm.parameters, *algorithm.constants)}
        copy, stage = f"{name}_out", algorithm.by_name[name]
        while copy in taken:
            copy += "_"
        point = [axis.var for axis in stage.axes]
        values = tuple(read(name, point, stage.dtypes[n], n) for n in parts)
        outputs = tuple(
            Output(copy, parts.index(each.component)) if each.stage == name else each
            for each in algorithm.outputs
        )
        stages = (*algorithm.stages, Func(copy, stage.axes, values, line=stage.line))
        algorithm = replace(algorithm, stages=stages, outputs=outputs)
    return algorithm


def streamed(directives: Iterable[Directive]) -> dict[str, int]:
    return {each.stage: each.above for each in directives if isinstance(each, Stream)}


def with_mirrors(algorithm: Algorithm, names: Iterable[str]) -> Algorithm:
    """Those of `names` that are recurrences store their results twice, and read the first copy."""
    for name in names:
        stage = algorithm.by_name.get(name)
        parts = [each.component for each in algorithm.outputs if each.stage == name]
        if not isinstance(stage, Func) or not stage.order or not parts:
            continue
        twice = replace(stage, values=(*stage.values, *[stage.values[n] for n in parts]))
        outputs = tuple(
            Output(name, len(stage.values) + parts.index(e.component)) if e.stage == name else e
            for e in algorithm.outputs
        )
        stages = tuple(twice if each is stage else each for each in algorithm.stages)
        algorithm = replace(algorithm, stages=stages, outputs=outputs)
    return algorithm
