"""`cache_write`: the stages that copy a result to the caller's array."""

from collections.abc import Iterable
from dataclasses import replace

from vecdsl.lang.expr import read
from vecdsl.lang.stages import Algorithm, Func, Output
from vecdsl.schedule.directives import CacheWrite, Directive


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
