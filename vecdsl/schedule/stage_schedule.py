"""The directives as users call them. Only their arguments' types are checked here."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, Self, SupportsIndex

import numpy as np

from vecdsl.errors import ScheduleError, concise_methods, located, user_line
from vecdsl.schedule import directives
from vecdsl.schedule.directives import LARGEST_FACTOR, Directive

_MOST_BYTES = 1 << 48


@concise_methods
class StageSchedule:
    """What `s["stage"]` gives. Each method adds a directive to `s` and returns this object.

    The examples show a stage's loops before, on the left, and after.
    """

    __slots__ = ("_record", "_stage")

    def __init__(self, stage: str, record: Callable[[Directive], None]) -> None:
        self._stage, self._record = stage, record

    def __repr__(self) -> str:
        return f"<the directives of the stage {self._stage!r}>"

    def split(self, loop: str, factor: SupportsIndex, into: tuple[str, str] | None = None) -> Self:
        """Make `x` two loops, `xo` and `xi` or the two in `into`. Any factor suits any extent.

        `split("x", 8)`:

            for x in 0..n:              for xo in 0..ceil(n / 8):
                                            for xi in 0..min(8, n - 8 * xo):
                f[x] = ...                      f[8 * xo + xi] = ...
        """
        loop = self._loop(loop)
        if into is not None:
            if not isinstance(into, tuple | list) or len(into) != 2:
                raise self._refusal(f"`into` is a pair of names, outer first, not {into!r}")
            into = self._loop(into[0]), self._loop(into[1])
        return self._add(directives.Split, loop, self._factor(factor, loop), into)

    def tile(self, /, **factors: SupportsIndex) -> Self:
        """Split each loop, then put the outer halves first, in the places that the loops held.

        `tile(y=8, x=64)`:

            for y:                      for yo:
                for x:                      for xo:
                                                for yi in 0..8:
                                                    for xi in 0..64:
        """
        return self._add(directives.Tile, self._pairs("tile", factors))

    def reorder(self, *loops: str) -> Self:
        """Put these loops, outermost first, in the places that they held.

        Index loops inside a reduction loop get a tile of accumulators. `reorder("k", "j")`:

            for i:                      for i:
                for j:                      sum[:] = 0
                    sum = 0                 for k:
                    for k:                      for j:
                        sum += ...                  sum[j] += ...
                    f[i, j] = sum           f[i, :] = sum[:]
        """
        return self._add(directives.Reorder, tuple(map(self._loop, loops)))

    def fuse(self, outer: str, inner: str, into: str = "t") -> Self:
        """Make two adjacent loops one.

        `fuse("y", "x", into="t")`:

            for y in 0..n:              for t in 0..n * m:
                for x in 0..m:
                    f[y, x] = ...           f[t // m, t % m] = ...
        """
        return self._add(directives.Fuse, self._loop(outer), self._loop(inner), self._loop(into))

    def vectorize(self, loop: str, width: SupportsIndex | None = None) -> Self:
        """Run a loop's iterations as the lanes of a vector. With `width`, split it and mark `xi`.

        The lanes of a reduction's loop hold partial results. `vectorize("x", 8)`:

            for x in 0..n:              for xo in 0..ceil(n / 8):
                f[x] = g[x]                 f[8 * xo : 8 * xo + 8] = g[8 * xo : 8 * xo + 8]
        """
        loop = self._loop(loop)
        lanes = None if width is None else self._factor(width, loop)
        return self._add(directives.Vectorize, loop, lanes)

    def unroll(self, loop: str, factor: SupportsIndex | None = None) -> Self:
        """Write out each of a loop's iterations. With `factor`, split it and mark `xi`.

        `unroll("x", 2)`:

            for x in 0..n:              for xo in 0..ceil(n / 2):
                f[x] = ...                  f[2 * xo] = ...
                                            f[2 * xo + 1] = ...
        """
        loop = self._loop(loop)
        copies = None if factor is None else self._factor(factor, loop)
        return self._add(directives.Unroll, loop, copies)

    def parallel(self, loop: str) -> Self:
        """Share a loop's iterations among threads.

        On a reduction's or a scatter's loop, partial results are combined. `parallel("y")`:

            for y:                      parallel for y:
                for x:                      for x:
        """
        return self._add(directives.Parallel, self._loop(loop))

    def gpu_blocks(self, *loops: str) -> Self:
        """Make up to three loops a GPU's grid. They are put outermost first: the last is CUDA's x.

        A serial loop around them launches once for each step. On a reduction's or a scatter's
        loop, partial results are combined. `gpu_blocks("y")`:

            for y:                      block for y:
                for x:                      for x:
        """
        return self._add(directives.GpuBlocks, self._some("gpu_blocks", loops))

    def gpu_threads(self, *loops: str) -> Self:
        """Share loops among a block's threads. They are put outermost first: the last is CUDA's x.

        On a reduction's or a scatter's loop, partial results are combined. `gpu_threads("x")`:

            block for y:                block for y:
                for x:                      thread for x:
        """
        return self._add(directives.GpuThreads, self._some("gpu_threads", loops))

    def gpu_tile(self, /, **factors: SupportsIndex) -> Self:
        """`tile`, with the outer halves as blocks and the inner ones as threads.

        `gpu_tile(y=8, x=32)`:

            for y:                      block for yo:
                for x:                      block for xo:
                                                thread for yi in 0..8:
                                                    thread for xi in 0..32:
        """
        return self._add(directives.GpuTile, self._pairs("gpu_tile", factors))

    def inline(self) -> Self:
        """Compute this stage wherever it is read, and store nothing.

        `s["f"].inline()`:

            for x:                      for x:
                f[x] = 2 * a[x]             g[x] = 2 * a[x] + 2 * a[x + 1]
            for x:
                g[x] = f[x] + f[x + 1]
        """
        return self._add(directives.Inline)

    def compute_root(self) -> Self:
        """Compute all that is read of this stage before its readers start.

        A mentioned stage with no other placement is computed so. `s["f"].compute_root()`:

            for x in 0..n:                          for x in 0..n + 1:
                g[x] = 2 * a[x] + 2 * a[x + 1]          f[x] = 2 * a[x]
                                                    for x in 0..n:
                                                        g[x] = f[x] + f[x + 1]
        """
        return self._add(directives.ComputeRoot)

    def compute_at(self, stage: str, loop: str) -> Self:
        """In each iteration of `stage`'s `loop`, compute what that iteration reads of this stage.

        `s["f"].compute_at("g", "y")`, where `g[y, x]` reads `f[y, x]` and `f[y + 1, x]`:

            allocate f[n + 1, m]        for y in 0..n:
            compute f[0..n + 1, :]          allocate f[2, m]
            for y in 0..n:                  compute f[y..y + 2, :]
                compute g[y, :]             compute g[y, :]
        """
        return self._add(directives.ComputeAt, checked_name(stage, "a stage"), self._loop(loop))

    def store_at(self, stage: str, loop: str) -> Self:
        """Keep this stage's storage further out than its computation, to reuse earlier values.

        `store_at("g", "yo")`, after `s["f"].compute_at("g", "yi")`:

            for yo:                         for yo:
                for yi:                         allocate f[2, m]
                    allocate f[2, m]            for yi:
                    compute f[y..y + 2, :]          compute the rows of f that are new
                    compute g[y, :]                 compute g[y, :]
        """
        return self._add(directives.StoreAt, checked_name(stage, "a stage"), self._loop(loop))

    def compute_with(self, stage: str, loop: str) -> Self:
        """Share this stage's loops with those of `stage`, from the outermost down to `loop`.

        `s["g"].compute_with("f", "y")`:

            for y:                      for y:
                compute f[y, :]             compute f[y, :]
            for y:                          compute g[y, :]
                compute g[y, :]
        """
        return self._add(directives.ComputeWith, checked_name(stage, "a stage"), self._loop(loop))

    def join(self, stage: str) -> Self:
        """Become a part of `stage`, which has the same loops, and take its whole schedule.

        What the two have in common is computed once, if it is inlined. `s["g"].join("f")`:

            for y, k:                   for y, k:
                f[y] += w[y, k]             f[y] += w[y, k]
            for y, k:                       g[y] += w[y, k] * x[k]
                g[y] += w[y, k] * x[k]
        """
        return self._add(directives.Join, checked_name(stage, "a stage"))

    def cache_read(self, source: str, at: str) -> Self:
        """Read a packed copy of what the body of the loop `at` reads of a parameter or a stage.

        The copy of `w` is a stage itself, `w_cache`; a second one is `w_cache_1`.
        `cache_read("w", at="jo")`:

            for jo:                             for jo:
                                                    w_cache[:, :] = w[:, 64 * jo : 64 * jo + 64]
                for i, k, ji:                       for i, k, ji:
                    ... w[k, 64 * jo + ji]              ... w_cache[k, ji]
        """
        source = checked_name(source, "a parameter or a stage")
        return self._add(directives.CacheRead, source, self._loop(at))

    def cache_write(self) -> Self:
        """Give an output a buffer of its own, so that it can be placed like any other stage.

        The stage `f_out` copies it to the result. If this is all that the schedule says of `f`,
        the rest is automatic. With `s["f"].cache_write().compute_at("f_out", "y")`:

            for y:                      for y:
                compute f[y, :]             allocate f[m]
                                            compute f[y, :]
                                            f_out[y, :] = f[y, :]
        """
        return self._add(directives.CacheWrite)

    def defer(self) -> Self:
        """Let a recurrence's steps lie inside a reduction that reads it.

        They share the terms that read earlier tiles. The others wait for each element's turn.
        `split("i", 4).reorder("k", "ii").defer()`, where `x[i]` sums over `x[k]` for `k < i`:

            for i:                      for io:
                for k in 0..i:              for k in 0..4 * io:
                    sum += ...                  for ii: sum[ii] += ...
                x[i] = ...                  for ii:
                                                for k in 4 * io..i: sum[ii] += ...
                                                x[i] = ...
        """
        return self._add(directives.Defer)

    def store_along(self, axis: str) -> Self:
        """Make a temporary contiguous along this index, whichever loop is vectorized.

        `store_along("y")`:

            allocate f[h, w]            allocate f[w, h]
            f[y, x] = ...               f[x, y] = ...
        """
        return self._add(directives.StoreAlong, self._loop(axis))

    def stream(self, above: SupportsIndex = 0) -> Self:
        """Store an output past the caches, when it has more than `above` bytes.

        That saves reading its lines first, for each whole vector that is aligned. A recurrence
        reads itself from a temporary, which holds the steps that it still needs.
        """
        return self._add(directives.Stream, self._bytes(above, "above"))

    def prefetch(self, source: str, ahead: SupportsIndex) -> Self:
        """Wherever the innermost loop reads `source`, ask for the memory `ahead` bytes further on.

        A stage that computes much can so fetch the next row for one that computes little.
        Where an argument picks the rows, it asks for the one that is picked so many bytes later.
        """
        source = checked_name(source, "a parameter or a stage")
        return self._add(directives.Prefetch, source, self._bytes(ahead, "ahead"))

    def _add(self, kind: Callable[..., Directive], *arguments: object) -> Self:
        self._record(kind(self._stage, *arguments, line=user_line()))
        return self

    def _loop(self, name: object) -> str:
        return checked_name(name, f"a loop of {self._stage!r}")

    def _some(self, method: str, loops: tuple[str, ...]) -> tuple[str, ...]:
        if not loops:
            raise self._refusal(f'{method} needs loops, as in {method}("y", "x")')
        return tuple(map(self._loop, loops))

    def _pairs(self, method: str, factors: Mapping[str, Any]) -> tuple[tuple[str, int], ...]:
        if not factors:
            example = f"{method}(y=8, x=32)"
            raise self._refusal(f"{method} needs loops and their factors, as in {example}")
        return tuple((self._loop(loop), self._factor(n, loop)) for loop, n in factors.items())

    def _factor(self, factor: Any, loop: str) -> int:
        return self._number(factor, f"the factor for {loop!r}", 1, LARGEST_FACTOR)

    def _bytes(self, count: Any, name: str) -> int:
        return self._number(count, f"`{name}`", 0, _MOST_BYTES)

    def _number(self, given: Any, what: str, least: int, most: int) -> int:
        try:
            number = -1 if isinstance(given, bool | np.bool_) else operator.index(given)
        except TypeError:
            number = -1
        if not least <= number <= most:
            raise self._refusal(f"{what} is a whole number from {least} to {most}, not {given!r}")
        return number

    def _refusal(self, cause: str) -> ScheduleError:
        return ScheduleError(located(f"cannot schedule {self._stage!r}: {cause}."))


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not name:
        message = f"{what} is named by a string that is not empty, not by {name!r}."
        raise ScheduleError(located(f"{message}\n  `kernel.stages(*arguments)` lists the names."))
    # A subclass, such as NumPy's, would not print as plain text.
    return str.__str__(name)
