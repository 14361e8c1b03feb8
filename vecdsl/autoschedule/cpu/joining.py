"""Which stages become one, so that what they have in common is worked out once.

The gradients of a model's parameters are such sums, as are the components of a force. The gradients
of an activation's inputs are such outputs, and the counts and sums of groups are such scatters.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from vecdsl.analysis import sites
from vecdsl.analysis.costs import FUNCTION, cost_of
from vecdsl.analysis.domains import Survey, known_of_sizes, survey
from vecdsl.analysis.scope import Scope
from vecdsl.analysis.sites import Domain, Span
from vecdsl.autoschedule.boxes import length
from vecdsl.autoschedule.cpu.proposing import FEW_TERMS
from vecdsl.autoschedule.inlining import chain_cost, is_view
from vecdsl.autoschedule.model import Model
from vecdsl.autoschedule.steering import NO_YES
from vecdsl.lang.build import substitute
from vecdsl.lang.expr import ONE, ZERO, Expr, accesses, indices_of, var, walk
from vecdsl.lang.stages import Func, Scatter, Stage, sources
from vecdsl.schedule.directives import Join
from vecdsl.schedule.joins import are_equal, can_join, long_axes, renaming, unimplied
from vecdsl.schedule.plan import is_map
from vecdsl.target import Machine

# So many states stay in registers, or else this share of those.
_STATES, _SHARE_OF_REGISTERS = 8, 0.375
# So many elements of a term's producers are looked at, and so many earlier groups.
_MOST_ELEMENTS, _MOST_GROUPS = 64, 8
# Products of fewer arrays have larger register tiles by themselves, which save as many loads.
_LEAST_OPERANDS = 3
# Scatters of longer rows take them in vectors, and spend little on finding their places.
_LONGEST_SCATTERED_ROW = 4
_POLYNOMIAL = frozenset(("load", "add", "sub", "mul", "neg"))

# An array or a stage and indices into it, or no name and a costly expression.
_Element: TypeAlias = tuple[str, tuple[Expr, ...]]


class _Group(NamedTuple):
    """`elements` are what one term of the `stages` needs."""

    stages: list[Stage]
    elements: set[Hashable]


def worth_joining(model: Model[Machine]) -> list[Join]:
    """Only those with equally many others upstream, so that no two groups need each other."""
    safe, alike, levels = model.safe, defaultdict[object, list[Stage]](list), dict[str, int]()
    scatters = _scatters_with_twins(model)
    for name, stage in model.stages.items():
        levels[name] = max([levels.get(source, 0) for source in sources(stage)], default=0)
        if stage.ranges and (isinstance(stage, Func) or name in scatters) and can_join(stage, safe):
            levels[name] += 1
            if safe.readers[name] or name in model.outputs:
                lengths = [n for n in map(length, model.whole(stage).values()) if n > 1]
                alike[levels[name], *lengths].append(stage)
        elif isinstance(stage, Func) and _is_a_plain_output(stage, model):
            alike["outputs", *map(length, model.whole(stage).values())].append(stage)
    groups = [g for stages in alike.values() if len(stages) > 1 for g in _groups(stages, model)]
    return [Join(guest.name, host.name) for (host, *guests), _ in groups for guest in guests]


def _scatters_with_twins(model: Model[Machine]) -> set[str]:
    """Those that go to the same places as another."""
    places = {n: _places(s, model) for n, s in model.stages.items() if isinstance(s, Scatter)}
    counts = Counter(place for each in places.values() for place in each)
    return {name for name, own in places.items() if any(counts[each] > 1 for each in own)}


def _places(stage: Scatter, model: Model[Machine]) -> set[Hashable]:
    """Where it goes, with variables named by position. One that sets cannot share out its terms."""
    write, whole = stage.writes[0], model.whole(stage)
    row = takewhile(lambda index: index in whole or not index.variables, reversed(write.index))
    if math.prod(length(whole[each]) for each in row if each in whole) > _LONGEST_SCATTERED_ROW:
        return set()
    # With so few terms it gets no copies, in which the results would lie side by side.
    elements = math.prod(map(length, model.ends(stage.name)))
    is_sparse = model.evaluations(stage, whole, True) <= elements * model.target.cores
    if is_sparse and model.size(stage.name) > model.target.l2_bytes / 2:
        return set()
    names = {own: var(str(at)) for at, own in enumerate(sites.loop_variables(stage))}
    return {(write.combiner == "set", len(stage.indices), substitute(write.index, names))}


def _is_a_plain_output(stage: Func, model: Model[Machine]) -> bool:
    """A map that nothing reads. A stack or a concatenation needs loops that suit its pieces."""
    if stage.name not in model.outputs or model.safe.readers[stage.name] or not stage.axes:
        return False
    copied = model.remembered(_as_traced).get(stage.name, stage)
    if copied.name != stage.name and (
        not is_map(copied) or chain_cost(model.stages[copied.name], model) > FUNCTION
    ):
        # What its readers do with it would wait for its functions.
        return False
    is_choice = _choice_by_indices(sites.results(stage), model) is not None
    return is_map(stage) and can_join(stage, model.safe) and not is_choice


def _groups(stages: list[Stage], model: Model[Machine]) -> list[_Group]:
    found: list[_Group] = []
    for stage in stages:
        shared = _places(stage, model) if isinstance(stage, Scatter) else _elements(stage, model)
        own = _Group([stage], shared)
        for other in found[-_MOST_GROUPS:]:
            both = _together(other, own, model) if own.elements & other.elements else None
            if both and model.unless_set(stage, "join sums", NO_YES, True):
                found.remove(other)
                own = both
        found.append(own)
    return found


def _together(first: _Group, second: _Group, model: Model[Machine]) -> _Group | None:
    """An output keeps its shape, so it leads."""
    both = [*first.stages, *second.stages]
    host, *guests = stages = sorted(both, key=lambda each: each.name not in model.outputs)
    most = max(_STATES, _SHARE_OF_REGISTERS * model.target.vector_registers)
    is_few = sum(map(_states, stages)) <= most
    if is_few and all(_always_fits(each, host, model) for each in guests):
        return _Group(stages, first.elements | second.elements)
    return None


def _states(stage: Stage) -> int:
    return len(stage.writes if isinstance(stage, Scatter) else sites.innermost(stage))


def _always_fits(guest: Stage, host: Stage, model: Model[Machine]) -> bool:
    """At any size, so that the schedule serves others too."""
    traced, sizes = model.remembered(_as_traced), model.remembered(_known_of_sizes)
    if guest.name not in traced or host.name not in traced:
        return False
    is_exact = guest.name in model.outputs or isinstance(guest, Scatter)
    own, other = (_domain(traced[each.name], model) for each in (guest, host))
    if not (own.is_bounded and other.is_bounded):
        return False
    if unimplied(own, other.live, sizes) or unimplied(other, own.live, sizes):
        return False
    ours, theirs = (_ends(traced[each.name], is_exact, model) for each in (guest, host))
    return are_equal(ours, theirs, sizes) and renaming(guest, host, model.safe) is not None


def _as_traced(model: Model[Machine]) -> dict[str, Stage]:
    """The stages with open sizes. An output stands for the copy that `cache_write` makes of it."""
    traced = model.variant.algorithm.by_name
    copies = {name: sources(model.stages[name]) for name in model.outputs - traced.keys()}
    return {**{name: traced[s] for name in copies for s in copies[name] if s in traced}, **traced}


def _known_of_sizes(model: Model[Machine]) -> Scope:
    return known_of_sizes(model.variant.algorithm)


def _domain(traced: Stage, model: Model[Machine]) -> Domain:
    if sites.is_shaped(traced):
        return Domain(tuple(Span(ZERO, axis.extent) for axis in traced.axes))
    return model.remembered(_survey).domains[traced.name]


def _survey(model: Model[Machine]) -> Survey:
    return survey(model.variant.algorithm, model.remembered(_known_of_sizes))


def _ends(traced: Stage, with_single_axes: bool, model: Model[Machine]) -> tuple[Expr, ...]:
    pairs = zip(traced.axes, _domain(traced, model).spans, strict=True)
    spans = {axis.var: span for axis, span in pairs if with_single_axes or span != Span(ZERO, ONE)}
    ends = [end for span in spans.values() for end in (span.start, span.stop) if end]
    names = {each: var(str(at)) for at, each in enumerate(spans)}
    return substitute([*ends, *sites.header(traced)], names)


def _elements(stage: Func, model: Model[Machine]) -> set[Hashable]:
    """What differs for each term of each result, through maps. Variables are named by position.

    There is none if indices mask the terms, since by itself the reduction skips those. A map under
    a large window is better stored, so what lies behind it does not count.
    """
    loops = [stage.axes[at].var for at in long_axes(stage, model.safe)]
    loops += [each.var for each in stage.ranges]
    names = dict.fromkeys([axis.var for axis in stage.axes], ZERO)
    names |= {own: var(str(at)) for at, own in enumerate(loops)}
    whole = model.whole(stage)
    wanted = {names[own] for own in loops if length(whole[own]) > 1}
    nodes = walk(substitute(roots := sites.innermost(stage), names))
    found: set[Hashable] = {("", (e,)) for e in nodes if cost_of(e) > 1 and wanted <= e.variables}
    pending = deque(_reads(roots, names))
    is_long = math.prod(length(whole[each.var]) for each in stage.ranges) > FEW_TERMS
    if _is_masked(sites.terms(stage), model):
        return set()
    operands = _operands(sites.terms(stage), names, model)
    if len({name for name, _ in operands}) >= _LEAST_OPERANDS:
        found.add(operands)
    while pending and len(found) < _MOST_ELEMENTS:
        name, indices = element = pending.popleft()
        source, used = model.stages.get(name), indices
        if source and is_map(source):
            own = {v for value in sites.results(source) for v in value.variables}
            used = tuple(i for i, axis in zip(indices, source.axes, strict=True) if axis.var in own)
        if element not in found and wanted <= {v for index in used for v in index.variables}:
            found.add(element)
            is_window = any(len(index.variables) > 1 for index in indices)
            if source and is_map(source) and (is_view(source) or not (is_window and is_long)):
                pending += _reads(sites.results(source), _point(source, indices))
    return found


def _operands(
    roots: tuple[Expr, ...], point: Mapping[Expr, Expr], model: Model[Machine]
) -> frozenset[_Element]:
    """All that a sum of products reads, through maps. A complex one's two parts read the same."""
    found, pending = set[_Element](), [(roots, point)]
    for at, (values, place) in enumerate(pending):
        nodes = [each for each in walk(values, lambda e: e.op != "load") if each.reads]
        if at > _MOST_ELEMENTS or any(each.op not in _POLYNOMIAL for each in nodes):
            return frozenset()
        for name, indices in _reads(values, place):
            if (source := model.stages.get(name)) and is_map(source):
                pending.append((sites.results(source), _point(source, indices)))
            else:
                found.add((name, indices))
    return frozenset(found)


def _point(stage: Stage, indices: Sequence[Expr]) -> dict[Expr, Expr]:
    return dict(zip([axis.var for axis in stage.axes], indices, strict=True))


def _is_masked(terms: tuple[Expr, ...], model: Model[Machine]) -> bool:
    """Whether a term, or a map of which it is a plain read, is a constant at some indices."""
    choice = _choice_by_indices(terms, model)
    return choice is not None and any(branch.op == "const" for branch in choice.args[1:])


def _choice_by_indices(values: tuple[Expr, ...], model: Model[Machine]) -> Expr | None:
    for value in values:
        while value.op == "load" and (source := model.stages.get(value.attr[0])) and is_map(source):
            value = sites.results(source)[value.attr[1]]
        if value.op == "select" and not value.args[0].reads:
            return value
    return None


def _reads(roots: tuple[Expr, ...], point: Mapping[Expr, Expr]) -> Iterator[_Element]:
    for access in accesses(roots):
        yield access.attr[0], substitute(indices_of(access), point)
