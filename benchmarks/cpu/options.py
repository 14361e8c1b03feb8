"""The command line."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cpu.contenders import PEERS
from benchmarks.cpu.sets import SET_OF, SETS, UNSEEN
from benchmarks.workload import Scale
from vecdsl.runtime.threads import thread_count


@dataclass(frozen=True)
class Options:
    cases: Sequence[str]
    workloads: Sequence[str]
    peers: Sequence[str]
    best: int | None
    hand: bool
    rounds: int
    threads: int
    small: bool
    reveal: bool
    keep_heap: bool
    write: Path | None

    @property
    def scale(self) -> Scale:
        return "small" if self.small else "cpu"

    @property
    def shown(self) -> list[str]:
        """The workloads that may be named, and have figures of their own."""
        return [name for name in self.workloads if self.reveal or SET_OF[name] != UNSEEN]


def parse(description: str, cases: Sequence[str]) -> Options:
    """The first case is the one that naming only workloads asks for."""
    seen = [name for name, title in SET_OF.items() if title != UNSEEN]
    known = f"Cases: {', '.join(cases)}. Sets: {', '.join(SETS)}. Workloads: {', '.join(seen)}."
    parser = argparse.ArgumentParser("python -m benchmarks", description=description, epilog=known)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="cases, sets and workloads (default: all)")
    add("--peers", nargs="*", default=list(PEERS), choices=PEERS, help="(default: all)")
    add("--best", type=int, metavar="N", help="of the peers timed before, race the N fastest")
    add("--hand", action="store_true", help="also time vecdsl's hand schedules")
    add("--rounds", type=int, default=7, help="(default: %(default)s)")
    add("--threads", type=int, default=thread_count(), help="for all (default: %(default)s)")
    add("--small", action="store_true", help="check that it all runs; the times mean nothing")
    add("--reveal", action="store_true", help="name the unseen workloads, and show their figures")
    add("--keep-heap", action="store_true", help="tune malloc so that nobody pays for page faults")
    add("--write", type=Path, metavar="FOLDER", help="for the tables in Markdown, and the chart")
    given = vars(parser.parse_args())
    names = given.pop("names") or cases
    if unknown := [name for name in names if name not in (*cases, *SETS, *SET_OF)]:
        parser.error(f"{unknown[0]!r} is not known. {known}")
    best = given["best"]
    if given["rounds"] < 2 or given["threads"] < 1 or (best is not None and best < 1):
        parser.error("it takes at least 2 rounds, 1 thread and the 1 best peer")
    workloads = [name for name, title in SET_OF.items() if name in names or title in names]
    chosen = [case for case in cases if case in names]
    return Options(chosen or cases[:1], workloads or list(SET_OF), **given)
