"""The contest against the peers, from the options to the tables and the chart."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from unittest import mock

from benchmarks.cpu import figures, limits, ranking
from benchmarks.cpu.contenders import BY_HAND, OURS, PEERS, is_installed
from benchmarks.cpu.contest import Contest, Outcome
from benchmarks.cpu.options import Options
from benchmarks.cpu.sets import SET_OF
from benchmarks.processes import Failure, in_new_process
from benchmarks.report import Table
from vecdsl import target

# Left alone, glibc gives large blocks back to the system or keeps them, according to what the
# process did before, and only NumPy asks for huge pages. With these no contender pays for faults.
KEPT_HEAP = {"mmap_max": 0, "trim_threshold": 2**40, "arena_max": 1, "hugetlb": 1}


def against_peers(options: Options) -> Iterator[Table]:
    peers = list(filter(is_installed, options.peers))
    before = in_new_process(limits.measure, options.threads, options.small)

    ours = dict.fromkeys([OURS, BY_HAND] if options.hand else [OURS])
    entrants = {name: ours | ranking.best(name, peers, options.best) for name in options.workloads}
    sets: dict[str, list[Outcome]] = defaultdict(list)
    for outcome in _outcomes(entrants, options):
        sets[SET_OF[outcome.name]].append(outcome)
        if not options.small:
            ranking.record(outcome)

    machine = before.best(in_new_process(limits.measure, options.threads, options.small))
    yield figures.machine(machine)
    for title, outcomes in sets.items():
        if shown := [each for each in outcomes if each.name in options.shown]:
            yield figures.times(title, shown)
            yield figures.speeds(title, shown, machine, options.scale)
            if options.write and any(each.speed for each in shown):
                from benchmarks.cpu import chart

                chart.draw(shown, description(options, shown), options.write / f"{title}.svg")
    yield figures.summary(sets)
    if failed := figures.failed(each for outcomes in sets.values() for each in outcomes):
        raise Failure(f"{failed} failed")


def description(options: Options, outcomes: Sequence[Outcome] = ()) -> str:
    machine = target.current()
    vectors, heap = f"{8 * machine.vector_bytes}-bit vectors", ", heap kept" * options.keep_heap
    absent = ", ".join(peer for peer in PEERS if not (peer in options.peers and is_installed(peer)))
    gaps = {"left out": absent, "FAILED": figures.failed(outcomes)}
    notes = "".join(f" ({title}: {names})" for title, names in gaps.items() if names)
    return f"{machine.cpu}, {vectors}, {options.threads} threads{heap}{notes}"


def _outcomes(
    entrants: Mapping[str, Mapping[str, str | None]], options: Options
) -> Iterator[Outcome]:
    tunables = ":".join(f"glibc.malloc.{name}={value}" for name, value in KEPT_HEAP.items())
    settings = {"GLIBC_TUNABLES": tunables} if options.keep_heap else {}
    with mock.patch.dict(os.environ, settings), Contest(options.scale, options.rounds) as contest:
        for name, contenders in entrants.items():
            outcome, is_shown = contest.run(name, contenders), name in options.shown
            print(figures.progress(outcome) if is_shown else "an unseen workload", file=sys.stderr)
            for contender, cause in outcome.failures.items():
                cause = cause.splitlines()[0][:500] if is_shown else "--reveal says why"
                print(f"  {contender} FAILED: {cause}", file=sys.stderr)
            yield outcome
