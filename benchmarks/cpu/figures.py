"""What a contest's times amount to."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.cpu.contenders import BY_HAND, OURS, PEERS
from benchmarks.cpu.contest import Outcome
from benchmarks.cpu.limits import Limits
from benchmarks.cpu.sets import ALL
from benchmarks.report import Table
from benchmarks.workload import Scale

_NONE = "-"


def machine(limits: Limits) -> Table:
    copies = {
        f"copy over {size >> 20} MB, GB/s": f"{rate / 1e9:.1f}"
        for size, rate in limits.bandwidths.items()
    }
    cells = {"float32 FMA peak, GFLOP/s": f"{limits.flops / 1e9:.0f}", **copies}
    return Table("The machine's limits", ["", "measured"], list(cells.items()))


def progress(outcome: Outcome) -> str:
    times = ", ".join(
        f"{who}{f' ({outcome.forms[who]})' * bool(outcome.forms[who])} {_ms(outcome, who)}"
        for who in sorted(outcome.times, key=outcome.seconds)
    )
    speed = "" if outcome.speed is None else f" {outcome.speed:.2f}x"
    return f"{outcome.name}{speed}, in ms: {times}"


def speeds(title: str, outcomes: Sequence[Outcome], limits: Limits, scale: Scale) -> Table:
    rows = []
    for outcome in outcomes:
        workload, peer = ALL[outcome.name], outcome.fastest_peer
        least, limit = limits.least_seconds(workload, scale)
        share = (
            f"{least / outcome.seconds(OURS):.0%} of {limit}" if OURS in outcome.times else _NONE
        )
        theirs = [peer, _ms(outcome, peer)] if peer else [_NONE, _NONE]
        speed = _NONE if outcome.speed is None else f"{outcome.speed:.2f}"
        rows.append([outcome.name, workload.size(scale), _ms(outcome, OURS), share, *theirs, speed])
    header = ["", "size", "vecdsl, ms", "share of the limit", "fastest peer", "ms", "speed over it"]
    return Table(f"The {title} workloads, with no schedule", header, rows)


def times(title: str, outcomes: Sequence[Outcome]) -> Table:
    present = {who for each in outcomes for who in (*each.times, *each.failures)}
    columns = [who for who in (OURS, BY_HAND, *PEERS) if who in present]
    rows = [[each.name, *(_ms(each, who) for who in columns)] for each in outcomes]
    return Table(f"The {title} workloads, in ms", ["", *columns], rows)


def summary(sets: dict[str, list[Outcome]]) -> Table:
    rows = []
    for title, outcomes in sets.items():
        found = [each.speed for each in outcomes if each.speed is not None]
        cells = [f"{f(found):.2f}" if found else _NONE for f in (statistics.geometric_mean, min)]
        rows.append([title, f"{len(found)} of {len(outcomes)}", *cells, failed(outcomes) or _NONE])
    header = ["", "measured", "geometric mean", "least", "failed"]
    return Table("Speed over the fastest peer", header, rows)


def failed(outcomes: Iterable[Outcome]) -> str:
    """A peer's failure counts too, since it may have been the fastest."""
    return ", ".join(sorted({contender for each in outcomes for contender in each.failures}))


def _ms(outcome: Outcome, contender: str) -> str:
    if contender in outcome.times:
        return f"{1e3 * outcome.seconds(contender):.2f}"
    return "FAILED" if contender in outcome.failures else _NONE
