"""Where one stage is computed and stored, given the loops that enclose everything that reads it."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Func
from vecdsl.schedule import directives as d
from vecdsl.schedule.nests import Loop, Nest
from vecdsl.schedule.refusals import refusal

# A stage is written into its readers' expressions, or run afresh for each read, or has a buffer.
Mode: TypeAlias = Literal["substituted", "per read", "stored"]


@dataclass(frozen=True)
class Place:
    """The body of the loop `loop` of the stage `host`."""

    host: str
    loop: Loop

    def spelled(self, method: str) -> str:
        return f"{method}({self.host!r}, {self.loop.name!r})"


Enclosure: TypeAlias = tuple[Place, ...]


def common(enclosures: Sequence[Enclosure]) -> Enclosure:
    first, *others = enclosures
    counters = [{place.loop.counter for place in other} for other in others]
    return tuple(p for p in first if all(p.loop.counter in each for each in counters))


def advancing_loops(nest: Nest) -> list[Loop]:
    """The loops along which a recurrence advances."""
    stage = nest.stage
    assert isinstance(stage, Func)
    over = {stage.axes[axis].var for axis in stage.order.over} if stage.order else set()
    return [loop for loop in nest.loops if loop.indices & over]


@dataclass(frozen=True)
class Options:
    """The stage `name` can be computed inside the first n loops of `enclosure`, for n in `depths`.

    `recurrences` are those in whose steps it takes part. The stages in `inlined` have no loops.
    """

    name: str
    enclosure: Enclosure
    depths: range
    is_output: bool
    recurrences: tuple[str, ...]
    readers: tuple[str, ...]
    inlined: Container[str]

    def depth_of(self, counter: Expr) -> int | None:
        found = (n for n, place in enumerate(self.enclosure, 1) if place.loop.counter is counter)
        return next(found, None)

    def depth_for(self, directive: d.ComputeRoot | d.ComputeAt, nests: Mapping[str, Nest]) -> int:
        is_root = isinstance(directive, d.ComputeRoot)
        depth = 0 if isinstance(directive, d.ComputeRoot) else self.depth_of(at(directive, nests))
        if depth is not None and depth in self.depths:
            return depth
        if self.is_output:
            cause = "it is an output, so all of it is computed, at root."
        elif isinstance(directive, d.ComputeAt) and directive.host in self.inlined:
            cause = f"{directive.host!r} is inlined, so it has no loops."
        elif depth is None:
            cause = f"that loop does not enclose every read of it, by {', '.join(self.readers)}."
        else:
            cause = f"it is part of a step of {self.recurrences[0]!r}, and must stay inside one."
        where = "root" if is_root else _named(directive)
        raise refusal(
            directive.line, f"cannot compute {self.name!r} at {where}:", cause, self._choices()
        )

    def in_each_block(self, depth: int) -> int:
        """Blocks share nothing, so a stage placed at any loop of a grid is computed by each."""
        kinds = [place.loop.kind for place in self.enclosure]
        while depth and kinds[depth - 1 : depth + 1] == ["block", "block"]:
            depth += 1
        return depth

    def storage_for(self, directive: d.StoreAt, depth: int, nests: Mapping[str, Nest]) -> int:
        """The depth of the storage of a stage that is computed at `depth`."""
        kinds = [place.loop.kind for place in self.enclosure[:depth]]
        concurrent = [n for n, kind in enumerate(kinds, 1) if kind in d.CONCURRENT]
        least, found = max(concurrent, default=1), self.depth_of(at(directive, nests))
        if found is not None and least <= found <= depth:
            return found
        if found is None or found > depth:
            cause = "storage must enclose the computation, so give a compute_at further in."
        else:
            loop = self.enclosure[least - 1].loop
            cause = f"the iterations of the {loop.kind} loop {loop.name!r} would overwrite it."
        places = [place for place in self.enclosure[least - 1 : depth] if not place.loop.hidden]
        choices = ", ".join(place.spelled("store_at") for place in places) or "none"
        raise refusal(
            directive.line,
            f"cannot store {self.name!r} at {_named(directive)}:",
            cause,
            f"Choices: {choices}",
        )

    def _choices(self) -> str:
        choices = ["compute_root()"] if 0 in self.depths else []
        places = [self.enclosure[depth - 1] for depth in self.depths if depth]
        choices += [place.spelled("compute_at") for place in places if not place.loop.hidden]
        return f"Choices: {', '.join(choices + ([] if self.is_output else ['inline()']))}"


def at(directive: d.ComputeAt | d.StoreAt, nests: Mapping[str, Nest]) -> Expr:
    """The counter of the loop that `directive` names."""
    host = nests[directive.host]
    return host.loops[host.position(directive.loop, directive.line)].counter


def _named(directive: d.Directive) -> str:
    assert isinstance(directive, d.ComputeAt | d.StoreAt)
    return f"loop {directive.loop!r} of {directive.host!r}"
