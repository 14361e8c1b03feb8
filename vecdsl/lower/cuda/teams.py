"""How a block's threads are divided among its thread loops.

A team is a run of adjacent threads that go through the same statements. The block is one. A thread
loop cuts a team into smaller ones, and gives each some of its iterations:

    thread for y in 0..8:             8 teams of 32
        thread for x in 0..100:       each cut into 32 teams of 1, which take 4 turns
"""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass

from vecdsl.lang.build import equal, floordiv, less, mod, sub
from vecdsl.lang.expr import TRUE, ZERO, Expr, const
from vecdsl.lower.cuda.function import THREAD
from vecdsl.lower.cuda.survey import Path, Survey
from vecdsl.schedule.widths import USUAL_THREADS
from vecdsl.target import Gpu


@dataclass(frozen=True)
class Team:
    """One of `count`, of which it is number `lane` if it `is_real`. `rank` counts its threads."""

    size: int
    rank: Expr
    count: int = 1
    lane: Expr = ZERO
    is_real: Expr = TRUE
    takes_turns: bool = False

    @property
    def is_leader(self) -> Expr:
        return equal(self.rank, ZERO)

    @property
    def slot(self) -> Expr:
        """A number that no other team of this path has, below the block's size over this one's."""
        return floordiv(sub(THREAD, self.rank), const(self.size))


def teams_for(survey: Survey, stage: str | None, waiting: Set[Path]) -> dict[Path, Team]:
    """The block is as large as `stage` and the reductions need. `waiting` teams have barriers."""
    return _Sizer(survey.widths, waiting).teams(stage, survey.reducing)


class _Sizer:
    def __init__(self, widths: Mapping[Path, float], waiting: Set[Path]) -> None:
        self._widths, self._waiting = widths, waiting

    def teams(self, stage: str | None, reducing: Set[Path]) -> dict[Path, Team]:
        loops = self._inside(())
        own = [path for path in loops if path[0].attr[0] == stage or path in reducing] or loops
        size = min(max(map(self._wanted, own), default=1), Gpu.most_threads)
        size = _rounded(size, Gpu.warp) if loops else 1
        found: dict[Path, Team] = {(): Team(size, THREAD if loops else ZERO)}
        for path in sorted(self._widths, key=len):
            found[path] = self._cut(found[path[:-1]], path)
        return found

    def _cut(self, whole: Team, path: Path) -> Team:
        size = min(self._size(path), whole.size)
        count = whole.size // size
        lane = floordiv(whole.rank, const(size)) if size < whole.size else ZERO
        rank = (
            ZERO
            if size == 1
            else whole.rank
            if size == whole.size
            else mod(whole.rank, const(size))
        )
        is_real = less(lane, const(count)) if whole.size % size else TRUE
        return Team(size, rank, count, lane, is_real, self._widths[path] > count)

    def _inside(self, path: Path) -> list[Path]:
        return [each for each in self._widths if each[:-1] == path]

    def _wanted(self, path: Path) -> int:
        """The threads that all of a loop's iterations could use."""
        size, width = self._size(path), self._widths[path]
        if width > Gpu.most_threads:
            width = max(USUAL_THREADS // size, 1)
        return int(width) * size

    def _size(self, path: Path) -> int:
        """Only a block, or an aligned part of a warp, can wait for its threads."""
        size = max(map(self._wanted, self._inside(path)), default=1)
        if path in self._waiting:
            return min(1 << (size - 1).bit_length(), Gpu.warp)
        return _rounded(size, self._unit(path))

    def _unit(self, path: Path) -> int:
        """What a team's size must be a multiple of, so that the teams inside it are aligned."""
        inside = self._inside(path)
        return max(
            [self._size(p) if p in self._waiting else self._unit(p) for p in inside], default=1
        )


def _rounded(size: int, unit: int) -> int:
    return math.ceil(size / unit) * unit
