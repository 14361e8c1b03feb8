"""`cache_read`: the stages that copy what a loop reads."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.lang.dtypes import DType
from vecdsl.lang.expr import load, var
from vecdsl.lang.stages import ArrayParameter, Axis, Func, Stage, sources
from vecdsl.schedule.directives import CacheRead, Directive
from vecdsl.schedule.refusals import listed, refusal


@dataclass(frozen=True)
class Cache:
    """`recurrences` are those whose unfinished elements the copy depends on."""

    stage: Func
    directive: CacheRead
    recurrences: tuple[str, ...]


def cache_names(directives: Iterable[Directive], safe: SafeAlgorithm) -> dict[str, CacheRead]:
    taken = {*safe.domains, *[parameter.name for parameter in safe.algorithm.parameters]}
    return named_copies(directives, taken)


def named_copies(directives: Iterable[Directive], taken: Container[str]) -> dict[str, CacheRead]:
    found: dict[str, CacheRead] = {}
    for directive in directives:
        if isinstance(directive, CacheRead):
            name, repeats = f"{directive.source}_cache", 0
            while name in taken or name in found:
                repeats += 1
                name = f"{directive.source}_cache_{repeats}"
            found[name] = directive
    return found


def caches_of(directives: Iterable[Directive], safe: SafeAlgorithm) -> dict[str, Cache]:
    found: dict[str, Cache] = {}
    for name, directive in cache_names(directives, safe).items():
        if directive.source not in safe.domains:
            raise refusal(
                directive.line,
                f"there is no array or stage {directive.source!r} to cache.",
                f"{directive.stage!r} reads: {listed(upstream(directive.stage, safe))}",
            )
        copy = copy_of(directive.source, name, safe, directive.line)
        found[name] = Cache(copy, directive, _unfinished(directive, safe))
    return found


def with_caches(safe: SafeAlgorithm, caches: Mapping[str, Cache]) -> list[Stage]:
    """All the stages, producers first. A copy comes as early as it can."""
    after: dict[str | None, list[Stage]] = {}
    for cache in caches.values():
        source = cache.directive.source
        waits = source in safe.algorithm.by_name and source not in cache.recurrences
        after.setdefault(source if waits else None, []).append(cache.stage)
    stages = after.get(None, [])
    for stage in safe.algorithm.stages:
        stages += [stage, *after.get(stage.name, [])]
    return stages


def upstream(name: str, safe: SafeAlgorithm) -> list[str]:
    """What a stage reads, directly or through other stages."""
    found: dict[str, None] = {}
    pending = [name]
    while pending:
        stage = safe.algorithm.by_name.get(pending.pop())
        new = [source for source in sources(stage) if source not in found]
        found.update(dict.fromkeys(new))
        pending += new
    return list(found)


def copy_of(source: str, name: str, safe: SafeAlgorithm, line: str) -> Func:
    algorithm = safe.algorithm
    stage = algorithm.by_name.get(source)
    dtypes: tuple[DType, ...]
    if stage is None:
        arrays = {p.name: p.dtype for p in algorithm.parameters if isinstance(p, ArrayParameter)}
        dtypes = ((arrays | {c.name: c.data.dtype for c in algorithm.constants})[source],)
        point = [var(f"i{n}") for n in range(len(safe.domains[source].spans))]
    else:
        dtypes = stage.dtypes
        point = [var(f"i{n}", axis.var.dtype) for n, axis in enumerate(stage.axes)]
    values = tuple(load(source, point, dtype, n) for n, dtype in enumerate(dtypes))
    return Func(name, tuple(Axis(index, None) for index in point), values, line=line)


def _unfinished(directive: CacheRead, safe: SafeAlgorithm) -> tuple[str, ...]:
    source, reader = map(safe.algorithm.by_name.get, (directive.source, directive.stage))
    if source is None:
        return ()
    around = [step.recurrence for step in source.step]
    if isinstance(source, Func) and source.order and reader is not None:
        is_inside = reader is source or source.name in [step.recurrence for step in reader.step]
        around += [source.name] if is_inside else []
    return tuple(around)
