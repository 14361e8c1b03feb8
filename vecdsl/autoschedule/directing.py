"""Write one stage's directives, and keep track of the names and lengths of its loops."""

import itertools
import math
from collections.abc import Sequence

from vecdsl.autoschedule.boxes import Box, length
from vecdsl.autoschedule.model import Model
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Func, Reduce, Stage, loop_names
from vecdsl.lower.nests.reductions import SHORTEST_BLOCK
from vecdsl.schedule import Schedule
from vecdsl.target import Target


class Directing:
    """`_rest` names what is left of each variable's loop. `_open` loops' lengths are guesses."""

    def __init__(self, stage: Stage, box: Box, model: Model[Target], schedule: Schedule) -> None:
        self._stage, self._box, self._s = stage, box, schedule[stage.name]
        self._order = list(loop_names(stage))
        self._taken = set(self._order)
        self._halves: dict[str, tuple[str, str]] = {}
        self._ranges = [each.var for each in stage.ranges]
        self._rest: dict[Expr, str] = {
            v: v.attr for v in (*[a.var for a in stage.indices], *self._ranges)
        }
        self._lengths = {name: length(box[var]) for var, name in self._rest.items()}
        self._open = {name for var, name in self._rest.items() if not model.is_fixed(stage, var)}
        # A loop that is marked without a split takes its width from the whole stage.
        whole = model.whole(stage)
        self._open |= {a.var.attr for a in stage.indices if box[a.var] != whole[a.var]}

    def _split(self, name: str, factor: int) -> tuple[str, str]:
        usual = f"{name}o", f"{name}i"
        outer, inner = halves = self._fresh(usual[0]), self._fresh(usual[1])
        self._halves[name] = halves
        self._s.split(name, factor, None if halves == usual else halves)
        at = self._order.index(name)
        self._order[at : at + 1] = halves
        self._lengths |= {outer: math.ceil(self._lengths[name] / factor), inner: factor}
        self._open |= {outer} if name in self._open else set()
        return halves

    def _blocked(self, names: list[str], block: int, at_once: int = 1) -> list[str]:
        """Split a long float sum, since the inner half of a split is summed by itself.

        Each step of these loops adds `at_once` terms in a row.
        """
        if not adds_floats(self._stage):
            return names
        run, most = at_once, max(block, SHORTEST_BLOCK * at_once)
        for at, name in reversed(list(enumerate(names))):
            is_last = at == len(names) - 1
            if name in self._open or run * self._lengths[name] > (most if is_last else block):
                # The loop inside may be block enough. Splitting it marks it as one.
                is_enough = not is_last and run >= block // 8
                factor = most // at_once if is_enough else max(block // run, SHORTEST_BLOCK)
                at += is_enough
                return [*names[:at], *self._split(names[at], factor), *names[at + 1 :]]
            run *= self._lengths[name]
        return names

    def _reorder(self, order: Sequence[str]) -> None:
        """Put these loops in the places that they hold."""
        pending = iter(order)
        wanted = [next(pending) if name in order else name for name in self._order]
        if wanted != self._order:
            self._s.reorder(*order)
            self._order = wanted

    def _fused(self, names: Sequence[str], into: str) -> str:
        """`names` are adjacent, and in order."""
        whole = names[0]
        for name in names[1:]:
            outer, whole = whole, self._fresh(into)
            self._s.fuse(outer, name, into=whole)
            at = self._order.index(outer)
            self._order[at : at + 2] = [whole]
            self._lengths[whole] = self._lengths[outer] * self._lengths[name]
            self._open |= {whole} if self._open & {outer, name} else set()
        return whole

    def _fresh(self, name: str) -> str:
        names = (f"{name}{n or ''}" for n in itertools.count())
        fresh = next(each for each in names if each not in self._taken)
        self._taken.add(fresh)
        return fresh


def adds_floats(stage: Stage) -> bool:
    reduction = stage.reduction if isinstance(stage, Func) else None
    parts = reduction.accumulators if isinstance(reduction, Reduce) else ()
    return any(part.combiner == "add" and is_float(part.terms[0].dtype) for part in parts)
